//! A rollout that a real quota keeps from going on. It is undone, and is no failure.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, wait_until};

#[test]
fn a_quota_that_refuses_the_surge_pod_is_named() {
    let env = TestEnv::new("quota");
    env.deploy([deployment("a")]);
    env.set_quota(json!({"pods": "1"}));
    env.create([policy("Enforce")]);
    let operator = env.start_operator("");
    let status = || env.get("Deployment/a")["status"].to_string();
    wait_until("the surge pod to be refused", status, |status| status.contains("exceeded quota"));
    // The deadline is cut short only once the operator has seen the cause, so no speed of the machine matters.
    env.wait_until_planned(&operator);
    env.patch_policy(json!({"rollout": {"progressDeadlineSeconds": 1}}));
    assert_contains(&env.wait_for_state("a", "RolledBack/Blocked"), "exceeded quota: team");
    assert_eq!(env.get("Deployment/a").links(), None);
}
