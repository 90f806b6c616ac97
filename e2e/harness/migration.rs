//! A migration of the Deployments `a`, `b` and `c` that a test can disturb halfway, and that must
//! then end as an undisturbed one does.

use serde_json::json;

use super::objects::{Manifest, deployment, policy, rollout_spec};
use super::operator::Operator;
use super::proxy::Proxy;
use super::test_env::TestEnv;
use super::wait_until;

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Returns once `a` is patched. It soaks until `end_soak`, and `b` and `c` wait for it.
pub fn start_migration(env: &TestEnv, flags: &str) -> Operator {
    env.deploy(NAMES.map(deployment));
    env.create([policy("Enforce").with(rollout_spec(json!({"soakSeconds": 3600})))]);
    let operator = env.start_operator(flags);
    wait_until("the first patch", || env.proxy.restarts(), |restarts| !restarts.is_empty());
    operator
}

/// Lets the migration end, and asserts that each Deployment restarted once. `proxies` are those of
/// all the operators that took part.
#[track_caller]
pub fn finish_migration(env: &TestEnv, proxies: &[&Proxy]) {
    env.end_soak();
    env.wait_for_states(&NAMES.map(|name| (name, "Applied/Verified")));
    env.wait_for_complete();
    env.wait_for_events("LinksDisabled", NAMES.len());
    let mut restarts: Vec<_> = proxies.iter().flat_map(|proxy| proxy.restarts()).collect();
    restarts.sort();
    assert_eq!(restarts, NAMES);
    for name in NAMES {
        assert_eq!(env.revision_count(&format!("Deployment/{name}")), 2, "{name}");
    }
}
