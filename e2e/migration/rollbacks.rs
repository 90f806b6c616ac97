//! Rollouts that fail: the rollback, the hold that follows it, and the limits on failures.
//! `node/migration.rs` shows the same with real containers.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::{POLICY, TestEnv};
use crate::harness::{assert_contains, wait_eq, wait_until};

/// Deploys `a`, which fails with links off, and `b`, which waits behind it.
fn deploy_fragile_and_healthy(env: &TestEnv) {
    env.deploy([deployment("a").with_behaviour(Behaviour::CrashesWithoutLinks), deployment("b")]);
}

/// Returns once `a` has been rolled back, which is as many failures as the policy and the cluster allow.
fn fail_one_rollout(name: &str) -> (TestEnv, Operator) {
    let env = TestEnv::new(name);
    deploy_fragile_and_healthy(&env);
    env.create([policy("Enforce")]);
    let operator = env.start_operator("--max-failures 1");
    env.wait_for_states(&[("a", "RolledBack/Crashed"), ("b", "Pending/TooManyFailures")]);
    (env, operator)
}

#[test]
fn a_rollout_that_crashes_is_rolled_back_and_the_crash_is_named() {
    let (env, _operator) = fail_one_rollout("rollback");
    assert_eq!(env.get("Deployment/a").links(), None);
    let message = env.wait_for_state("a", "RolledBack/Crashed");
    assert_contains(&message, "container main of pod a-");
    assert_contains(&message, "exited with code 7");
    assert_contains(&env.wait_for_events("RolledBack", 1)[0], "kubectl rollout undo");
}

#[test]
fn a_failure_stalls_the_policy_until_the_owner_settles_it() {
    let (env, _operator) = fail_one_rollout("stalled");
    env.wait_for_condition("Stalled", "True", "TooManyFailures");
    env.patch("Deployment/a", deployment("a").with_links(true));
    env.wait_for_states(&[("a", "Skipped/Explicit"), ("b", "Applied/Verified")]);
    env.wait_for_condition("Ready", "True", "Reconciled");
}

#[test]
fn the_clusters_limit_on_failures_stops_other_namespaces() {
    let (env, operator) = fail_one_rollout("max-failures");
    env.add_namespace("bystander");
    env.cluster.create_all([deployment("c"), policy("Enforce")].map(|object| ("bystander".into(), object)));
    operator.wait_for_metric("workloads{namespace=\"bystander\",state=\"Pending\",reason=\"TooManyFailures\"", 1.0);
    env.delete("Namespace/bystander");
    wait_until("its series to go", || operator.series_with("bystander"), Vec::is_empty);
}

#[test]
fn the_retry_annotation_buys_one_attempt_though_it_stays_on_the_workload() {
    let (env, operator) = fail_one_rollout("retry");
    let message = env.wait_for_state("a", "RolledBack/Crashed");
    env.run_command_in(&message, "To try once more");
    env.wait_for_events("RolledBack", 2);
    assert_contains(&env.wait_for_state("a", "RolledBack/Crashed"), "retry=3");
    env.force_passes(&operator);
    let restarts = env.proxy.restarts();
    assert_eq!(restarts.iter().filter(|name| *name == "a").count(), 4, "{restarts:?}");
    assert_eq!(operator.metric("rollbacks_total"), Some(2.0));
}

#[test]
fn a_return_to_the_revision_that_failed_is_named_and_the_owner_can_still_settle_it() {
    let (env, _operator) = fail_one_rollout("returned");
    env.kubectl("rollout undo deployment/a");
    wait_until(
        "the broken revision to be named",
        || env.wait_for_state("a", "RolledBack/Crashed"),
        |message| message.contains("someone has returned"),
    );
    env.patch("Deployment/a", deployment("a").with_links(true));
    env.wait_for_states(&[("a", "Skipped/Explicit"), ("b", "Applied/Verified")]);
}

#[test]
fn a_rollout_with_no_progress_is_rolled_back_at_its_deadline() {
    let env = TestEnv::new("deadline");
    env.deploy([stateful_set("hangs").with_behaviour(Behaviour::HangsWithoutLinks)]);
    env.create([policy("Enforce").with(rollout_spec(json!({"progressDeadlineSeconds": 10})))]);
    let _operator = env.start_operator("");
    assert_contains(&env.wait_for_state("hangs", "RolledBack/ProgressDeadlineExceeded"), "pod hangs-1 is not ready");
    env.wait_for_rollout("StatefulSet/hangs");
}

#[test]
fn a_workload_that_was_changed_with_no_pods_is_rolled_back_if_its_first_pods_crash() {
    let env = TestEnv::new("scale-up");
    env.create([deployment("idle").with_behaviour(Behaviour::CrashesWithoutLinks).with_replicas(0), policy("Enforce")]);
    let _operator = env.start_operator("");
    env.wait_for_state("idle", "Applied/Unverified");
    env.kubectl("scale deployment/idle --replicas 1");
    env.wait_for_state("idle", "RolledBack/Crashed");
}

#[test]
fn a_workload_that_stays_down_gets_its_links_back_and_counts_as_no_failure() {
    let env = TestEnv::new("still-down");
    let down = with_collision(stateful_set("down")).with_behaviour(Behaviour::AlwaysCrashes);
    env.create([service("redis"), down, policy("Enforce")]);
    let _operator = env.start_operator("");
    env.wait_for_state("down", "RolledBack/StillDown");
    env.create([deployment("next")]);
    env.wait_for_state("next", "Applied/Verified");
}

/// Returns once a workload that is down with links off can't be rolled back, because no container
/// would start with the links of Service `wide`.
fn fail_over_the_limit(name: &str) -> (TestEnv, Operator) {
    let env = TestEnv::new(name);
    let down = deployment("down").with_behaviour(Behaviour::AlwaysCrashes);
    env.create([service_with_ports("wide", 700), down, policy("Enforce")]);
    let operator = env.start_operator("--exec-limit 128Ki");
    assert_contains(&env.wait_for_state("down", "Applied/StillDown"), "can't be given back");
    (env, operator)
}

#[test]
fn links_are_never_given_back_over_the_limit() {
    let (env, _operator) = fail_over_the_limit("over-limit");
    env.patch_policy(json!({"mode": "Restore"}));
    env.wait_for_state("down", "Skipped/OverLimit");
    env.patch_policy(json!({"mode": "Enforce"}));
    env.wait_for_state("down", "Applied/StillDown");
    assert_eq!(env.proxy.restarts(), ["down"]);
}

#[test]
fn a_rollback_that_the_limit_prevented_is_made_once_there_is_room() {
    let (env, _operator) = fail_over_the_limit("under-limit");
    env.delete("Service/wide");
    env.wait_for_state("down", "RolledBack/StillDown");
}

/// Returns once `a` is patched. The operator can't see its pods fail until the proxy's faults are cleared.
fn start_rollout_with_pods_hidden(name: &str) -> (TestEnv, Operator) {
    let env = TestEnv::new(name);
    deploy_fragile_and_healthy(&env);
    env.create([policy("Enforce").with(rollout_spec(json!({"maxFailures": 5})))]);
    env.proxy.delay_watches("/pods");
    let operator = env.start_operator("");
    wait_eq("the restarts", || env.proxy.restarts(), ["a"]);
    (env, operator)
}

#[track_caller]
fn assert_only_a_was_rolled_back(env: &TestEnv, operator: &Operator) {
    env.force_passes(operator);
    assert_eq!(env.proxy.restarts(), ["a", "a"]);
    assert_eq!(env.get("Deployment/a").links(), None);
}

#[test]
fn an_open_rollout_is_still_rolled_back_after_its_policy_is_deleted() {
    let (env, operator) = start_rollout_with_pods_hidden("policy-deleted");
    env.delete(POLICY);
    env.wait_for_states(&[("a", "RollingOut"), ("b", "Unmanaged")]);
    env.proxy.clear_faults();
    env.wait_for_state("a", "Unmanaged");
    assert_only_a_was_rolled_back(&env, &operator);
}

#[test]
fn an_open_rollout_is_still_rolled_back_after_its_policy_changes_to_audit() {
    let (env, operator) = start_rollout_with_pods_hidden("policy-edited");
    env.patch_policy(json!({"mode": "Audit"}));
    env.wait_for_states(&[("a", "RollingOut"), ("b", "Pending/Audit")]);
    env.proxy.clear_faults();
    env.wait_for_state("a", "RolledBack/Crashed");
    assert_only_a_was_rolled_back(&env, &operator);
}

#[test]
fn a_cron_job_is_rolled_back_if_the_job_that_makes_up_for_a_missed_start_fails() {
    let env = TestEnv::new("catch-up");
    let suspended = json!({"spec": {"suspend": true, "schedule": "0 0 1 1 *"}});
    env.create([cron_job("yearly").with_behaviour(Behaviour::FailsWithoutLinks).with(suspended), policy("Enforce")]);
    let last_run = json!({"lastScheduleTime": "2020-01-01T00:00:00Z", "lastSuccessfulTime": "2020-01-01T00:01:00Z"});
    env.patch("CronJob/yearly/status", json!({"status": last_run}));
    let operator = env.start_operator("");
    env.wait_for_state("yearly", "Applied/Unverified");
    // The next operator sees only the end: a start from before the change, which did not succeed.
    operator.stop();
    env.patch("CronJob/yearly", json!({"spec": {"suspend": false}}));
    wait_until(
        "the Job to end",
        || env.get("CronJob/yearly")["status"].take(),
        |status| status["lastScheduleTime"] != last_run["lastScheduleTime"] && status["active"].is_null(),
    );
    let _operator = env.start_operator("");
    assert_contains(&env.wait_for_state("yearly", "RolledBack/JobFailed"), "Job yearly-");
    assert_eq!(env.get("CronJob/yearly").links(), None);
}
