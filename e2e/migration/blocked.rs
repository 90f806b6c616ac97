//! Rollouts that something other than links keeps from going on. They are undone, and are no failure.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::Fault;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, wait_eq, wait_until};

/// The operator first gets to see what blocks the rollout, which comes to it on another watch than the policy.
fn shorten_deadline(env: &TestEnv, operator: &Operator) {
    env.force_passes(operator);
    env.patch_policy(json!({"rollout": {"progressDeadlineSeconds": 1}}));
}

/// Lets the workloads that come next have all the time that they need.
fn restore_deadline_and_resume(env: &TestEnv) {
    env.patch_policy(json!({"suspend": false, "rollout": {"progressDeadlineSeconds": 600}}));
}

#[test]
fn a_quota_that_refuses_the_surge_pod_is_named_and_does_not_stop_the_namespace() {
    let env = TestEnv::new("quota");
    let request = json!({"resources": {"requests": {"ephemeral-storage": "1Mi"}}});
    env.deploy([deployment("a").with_container(request), deployment("b")]);
    env.set_quota(json!({"requests.ephemeral-storage": "1Mi"}));
    env.create([policy("Enforce")]);
    let operator = env.start_operator("--max-failures 1");
    let status = || env.get("Deployment/a")["status"].to_string();
    wait_until("the surge pod to be refused", status, |status| status.contains("exceeded quota"));
    env.patch_policy(json!({"suspend": true}));
    shorten_deadline(&env, &operator);
    assert_contains(&env.wait_for_state("a", "RolledBack/Blocked"), "exceeded quota: team");
    assert_eq!(env.get("Deployment/a").links(), None);

    restore_deadline_and_resume(&env);
    env.wait_for_state("b", "Applied/Verified");
    env.wait_for_condition("Stalled", "False", "Reconciled");
    env.wait_for_count(&operator, "RolledBack/Blocked", 1);
}

#[test]
fn a_blocked_stateful_set_keeps_its_slot_until_as_many_pods_are_ready_as_before() {
    let env = TestEnv::new("no-registry");
    env.deploy([stateful_set("a").with_behaviour(Behaviour::CantPullWithoutLinks), stateful_set("b")]);
    env.create([policy("Enforce")]);
    // The stuck pod stays, as if its replacement could not be pulled either.
    env.proxy.inject(Fault::Fail(503), |call| call.method == "DELETE");
    let operator = env.start_operator("");
    let is_stuck = |pods: &Vec<Value>| json!(pods).to_string().contains("ImagePullBackOff");
    wait_until("a pod to be stuck", || env.pods("a"), is_stuck);
    shorten_deadline(&env, &operator);
    let message = || env.wait_for_state("a", "RollingBack");
    wait_until("the undo to outlast its deadline", message, |message| message.contains("keeps the slot"));
    env.force_passes(&operator);
    assert_eq!(env.proxy.restarts(), ["a", "a"]);

    restore_deadline_and_resume(&env);
    env.proxy.clear_faults();
    assert_contains(&env.wait_for_state("a", "RolledBack/Blocked"), "ImagePullBackOff");
    wait_eq("the restarts", || env.proxy.restarts(), ["a", "a", "b"]);
}
