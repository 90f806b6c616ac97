//! Rollouts that fail: the rollback, the hold that follows it, and the limits on failures.

use super::*;

/// Deploys `a`, which fails with links off, and `b`, which waits behind it.
fn deploy_fragile_and_healthy(s: &mut Scenario) {
    s.deploy([deployment("a").running(Program::CRASHES_WITHOUT_LINKS), deployment("b")]);
}

/// Returns once `a` has been rolled back, which is as many failures as a policy allows by default.
fn fail_one_rollout(s: &mut Scenario) {
    deploy_fragile_and_healthy(s);
    s.create(policy("Enforce"));
    s.wait_for("a", "RolledBack/Crashed");
}

#[test]
fn a_rollout_that_crashes_is_rolled_back_and_the_crash_is_named() {
    scenario(|s| {
        fail_one_rollout(s);
        assert_eq!(s.links("a"), None);
        assert_contains(&s.message("a"), "container app of pod a-");
        assert_contains(&s.message("a"), "exited with code 1");
        assert_contains(&s.events("RolledBack")[0], "kubectl rollout undo");
    });
}

#[test]
fn a_failure_stalls_the_policy_until_the_owner_settles_it() {
    scenario_with_crashes(|s| {
        fail_one_rollout(s);
        s.wait(minutes(10));
        assert_eq!(s.state("b"), "Pending/TooManyFailures");
        assert_eq!(s.condition("Stalled"), "True/TooManyFailures");
        s.set_links("a", Some(true));
        s.wait_for_complete();
        assert_eq!(s.states(["a", "b"]), ["Skipped/Explicit", "Applied/Verified"]);
        assert_eq!(s.condition("Ready"), "True/Reconciled");
    });
}

#[test]
fn the_clusters_limit_on_failures_stops_other_namespaces() {
    scenario(|s| {
        s.flags.max_failures = 1;
        fail_one_rollout(s);
        s.deploy([deployment("c").in_namespace("bystander")]);
        s.create(policy("Enforce").in_namespace("bystander"));
        s.wait(minutes(10));
        assert_eq!(s.state("bystander/c"), "Pending/TooManyFailures");
        assert_eq!(s.restarts(), ["a", "a"]);
        s.delete_namespace("bystander");
        s.wait(seconds(5));
        assert_eq!(s.metric("", &["bystander"]), None);
    });
}

#[test]
fn the_retry_annotation_buys_one_attempt_though_it_stays_on_the_workload() {
    scenario(|s| {
        fail_one_rollout(s);
        assert_contains(&s.message("a"), "retry=2");
        s.annotate_retry("a", "2");
        s.wait(minutes(30));
        assert_eq!(s.state("a"), "RolledBack/Crashed");
        assert_contains(&s.message("a"), "retry=3");
        assert_eq!(s.restarts(), ["a"; 4]);
        assert_eq!(s.events("RolledBack").len(), 2);
        assert_eq!(s.metric("rollbacks_total", &[]), Some(2.0));
    });
}

#[test]
fn a_rollout_with_no_progress_is_rolled_back_at_its_deadline() {
    scenario(|s| {
        s.deploy([stateful_set("a").running(Program::NEVER_READY_WITHOUT_LINKS)]);
        s.create(policy("Enforce"));
        s.wait(minutes(9));
        assert_eq!(s.state("a"), "RollingOut");
        s.wait(minutes(3));
        assert_eq!(s.state("a"), "RolledBack/ProgressDeadlineExceeded");
        assert_contains(&s.message("a"), "pod a-2 is not ready");
        assert_eq!(s.ready_pods("a"), 3);
    });
}

#[test]
fn a_workload_that_was_changed_with_no_pods_is_rolled_back_if_its_first_pods_crash() {
    scenario_with_crashes(|s| {
        s.deploy([deployment("idle").running(Program::CRASHES_WITHOUT_LINKS).replicas(0)]);
        s.create(policy("Enforce"));
        s.wait_for("idle", "Applied/Unverified");
        s.scale("idle", 1);
        s.wait_for("idle", "RolledBack/Crashed");
        assert_eq!(s.ready_pods("idle"), 1);
    });
}

/// Returns once a workload that is down with links off can't be rolled back, because no container
/// would start with the links of the Service `wide`.
fn fail_over_the_limit(s: &mut Scenario) {
    s.flags.exec_limit = 36 << 10;
    s.create(service_with_ports("wide", 40));
    s.deploy([deployment("down").running(Program::AlwaysCrashes)]);
    s.create(policy("Enforce"));
    s.wait_for("down", "Applied/StillDown");
    assert_contains(&s.message("down"), "can't be given back");
}

#[test]
fn links_are_never_given_back_over_the_limit() {
    scenario(|s| {
        fail_over_the_limit(s);
        s.patch_policy(json!({"mode": "Restore"}));
        s.wait(minutes(2));
        assert_eq!(s.state("down"), "Applied/StillDown");
        s.patch_policy(json!({"mode": "Enforce"}));
        s.wait(minutes(2));
        assert_eq!(s.state("down"), "Applied/StillDown");
        assert_eq!(s.restarts(), ["down"]);
    });
}

#[test]
fn a_rollback_that_the_limit_prevented_is_made_once_there_is_room() {
    scenario(|s| {
        fail_over_the_limit(s);
        s.delete("Service/wide");
        s.wait_for("down", "RolledBack/StillDown");
        assert_eq!(s.links("down"), None);
    });
}

/// Returns once `a` is patched, and before its new pods have started.
fn start_failing_rollout(s: &mut Scenario) {
    deploy_fragile_and_healthy(s);
    s.create(policy("Enforce").with_rollout(json!({"maxFailures": 5})));
    s.wait_for_restarts(["a"]);
    s.watches.are_pods_delayed = true;
}

#[track_caller]
fn assert_only_a_is_rolled_back(s: &mut Scenario) {
    s.watches.are_pods_delayed = false;
    s.wait(minutes(10));
    assert_eq!(s.restarts(), ["a", "a"]);
    assert_eq!(s.links("a"), None);
}

#[test]
fn an_open_rollout_is_still_rolled_back_after_its_policy_is_deleted() {
    scenario(|s| {
        start_failing_rollout(s);
        s.delete(POLICY);
        s.wait(seconds(30));
        assert_eq!(s.states(["a", "b"]), ["RollingOut", "Unmanaged"]);
        assert_only_a_is_rolled_back(s);
        assert_eq!(s.state("a"), "Unmanaged");
    });
}

#[test]
fn an_open_rollout_is_still_rolled_back_after_its_policy_changes_to_audit() {
    scenario(|s| {
        start_failing_rollout(s);
        s.patch_policy(json!({"mode": "Audit"}));
        s.wait(seconds(30));
        assert_eq!(s.states(["a", "b"]), ["RollingOut", "Pending/Audit"]);
        assert_only_a_is_rolled_back(s);
        assert_eq!(s.state("a"), "RolledBack/Crashed");
    });
}
