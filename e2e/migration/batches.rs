//! Changes that restart nothing, which the operator sends in batches. These tests share a control
//! plane with no controllers, and play the Deployment controller themselves, so that it can fall behind.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::json;

use crate::harness::cluster::{Cluster, collection};
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::Call;
use crate::harness::test_env::TestEnv;
use crate::harness::wait_eq;

const NAMESPACES: usize = 10;
const DEPLOYMENTS_EACH: usize = 24;
/// The operator keeps at most one second's worth of patches ahead of the controller.
const WRITES_PER_SECOND: usize = 20;
/// The operator waits this long for the controller to see a patch, and then sends more.
const OPERATOR_PATIENCE: Duration = Duration::from_secs(60);

static CLUSTER: LazyLock<Arc<Cluster>> = LazyLock::new(|| {
    let cluster = Cluster::start(&[("NO_CONTROLLERS", "1")]);
    cluster.install_crds();
    cluster
});

fn team_namespaces(env: &TestEnv) -> Vec<String> {
    (0..NAMESPACES).map(|number| format!("{}-{number}", env.name)).collect()
}

/// Does the Deployment controller's part: reports each Deployment of a namespace as rolled out.
fn run_controller(env: &TestEnv, namespace: &str) {
    let deployments = collection("Deployment", namespace);
    for deployment in env.cluster.get(&deployments)["items"].items() {
        let (meta, count) = (&deployment["metadata"], &deployment["spec"]["replicas"]);
        if deployment["status"]["observedGeneration"] != meta["generation"] {
            let status = json!({"observedGeneration": meta["generation"], "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count});
            let path = format!("{deployments}/{}/status", meta["name"].text());
            env.cluster.call("PATCH", &path, Some(&json!({"status": status}))).unwrap();
        }
    }
}

/// Fills the team namespaces with Deployments that have no replicas, and starts to migrate them.
/// Returns once the operator has sent as many patches as it may while the controller does nothing.
fn start_batches(name: &str) -> (TestEnv, Operator) {
    let env = TestEnv::in_cluster(CLUSTER.clone(), name);
    for namespace in team_namespaces(&env) {
        env.add_namespace(&namespace);
        let idle = (0..DEPLOYMENTS_EACH).map(|number| deployment(&format!("idle-{number}")).with_replicas(0));
        env.cluster.create_all(idle.chain([policy("Enforce")]).map(|object| (namespace.clone(), object)));
        run_controller(&env, &namespace);
    }
    let operator = env.start_operator(&format!("--max-writes-per-second {WRITES_PER_SECOND}"));
    env.proxy.wait_for_calls("the first patches", WRITES_PER_SECOND, |call| call.is_restart() && call.succeeded());
    (env, operator)
}

/// How many team namespaces have all their Deployments in the series with these labels.
fn namespaces_wholly_in(env: &TestEnv, operator: &Operator, labels: &str) -> usize {
    let count = |namespace: &str| operator.metric(&format!("workloads{{namespace=\"{namespace}\",{labels}"));
    team_namespaces(env).iter().filter(|namespace| count(namespace) == Some(DEPLOYMENTS_EACH as f64)).count()
}

/// Asserts that no more than `limit` matching calls came while the operator had to wait for the
/// controller. It goes by when each call arrived, so a slow machine can't change the outcome.
#[track_caller]
fn assert_at_most_while_waiting(env: &TestEnv, limit: usize, matches: impl Fn(&Call) -> bool) {
    // The operator stores an intent before it patches, so its own clock starts after its first write.
    let first_write = env.proxy.calls(Call::is_write).iter().map(|call| call.received_at).min().unwrap();
    let calls = env.proxy.calls(|call| matches(call) && call.received_at < first_write + OPERATOR_PATIENCE);
    let times: Vec<_> = calls.iter().map(|call| call.received_at - first_write).collect();
    assert!(calls.len() <= limit, "expected at most {limit} patches, but saw {} at {times:.1?}", calls.len());
}

#[test]
fn batches_wait_for_a_controller_that_is_behind() {
    let (env, operator) = start_batches("behind");
    // Eight namespaces may have a batch open at a time.
    let queued = || namespaces_wholly_in(&env, &operator, "state=\"Pending\",reason=\"Queued\"");
    wait_eq("the number of namespaces that wait their turn", queued, NAMESPACES - 8);
    env.force_passes(&operator);
    assert_at_most_while_waiting(&env, WRITES_PER_SECOND, |call| call.is_restart() && call.succeeded());
}

#[test]
fn from_the_eleventh_unseen_patch_on_ownership_is_given_up_at_once() {
    let (env, operator) = start_batches("ownership");
    let expected = WRITES_PER_SECOND - 10;
    env.proxy.wait_for_calls("the second patches", expected, Call::is_follow_up);
    env.force_passes(&operator);
    assert_at_most_while_waiting(&env, expected, Call::is_follow_up);
}

#[test]
fn a_rollout_starts_beside_waiting_batches_and_keeps_ownership_until_its_controller_has_seen_it() {
    let (env, operator) = start_batches("beside");
    env.create([deployment("web")]);
    run_controller(&env, &env.name);
    env.create([policy("Enforce")]);
    let is_for_web = |call: &Call| call.is_workload_write() && call.name() == "web";
    env.proxy.wait_for_calls("the patch of web", 1, |call| is_for_web(call) && call.is_restart() && call.succeeded());
    env.force_passes(&operator);
    let calls = env.proxy.calls(is_for_web);
    assert_eq!(calls.len(), 1, "{calls:#?}");
}

#[test]
fn batches_that_a_crash_interrupts_end_with_two_patches_for_each_workload() {
    let (env, operator) = start_batches("resumed");
    operator.kill();
    let operator = env.start_operator("--max-writes-per-second 0");
    let migrated = || {
        for namespace in team_namespaces(&env) {
            run_controller(&env, &namespace);
        }
        namespaces_wholly_in(&env, &operator, "state=\"Applied\"")
    };
    wait_eq("the number of migrated namespaces", migrated, NAMESPACES);
    let patches = env.proxy.calls(|call| call.is_workload_write() && call.succeeded());
    assert_eq!(patches.len(), 2 * NAMESPACES * DEPLOYMENTS_EACH);
}
