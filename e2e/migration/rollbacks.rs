//! Rollouts that fail: the rollback, the hold that follows it, and the limits on failures.
//! `node/migration.rs` shows the same with real containers.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, wait_until};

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
fn the_retry_annotation_buys_one_attempt_though_it_stays_on_the_workload() {
    let (env, operator) = fail_one_rollout("retry");
    let message = env.wait_for_state("a", "RolledBack/Crashed");
    env.run_command_in(&message, "To try once more");
    env.wait_for_events("RolledBack", 2);
    assert_contains(&env.wait_for_state("a", "RolledBack/Crashed"), "retry=3");
    env.wait_until_planned(&operator);
    let restarts = env.proxy.restarts();
    assert_eq!(restarts.iter().filter(|name| *name == "a").count(), 4, "{restarts:?}");
    assert_eq!(operator.metric("rollbacks_total"), Some(2.0));
}

#[test]
fn a_return_to_the_revision_that_failed_is_named_and_the_owner_can_still_settle_it() {
    let (env, _operator) = fail_one_rollout("returned");
    env.kubectl("rollout undo deployment/a");
    assert_contains(&env.wait_for_state("a", "Applied/Failing"), "someone has returned");
    env.patch("Deployment/a", deployment("a").with_links(true));
    env.wait_for_states(&[("a", "Skipped/Explicit"), ("b", "Applied/Verified")]);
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
