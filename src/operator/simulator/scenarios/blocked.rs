//! Rollouts that something other than links keeps from going on. They are undone, and are no failure.

use super::*;

/// A quota leaves `a` no room for its surge pod, and `b` waits behind it.
fn run_into_a_quota(s: &mut Scenario) {
    s.flags.max_failures = 1;
    s.deploy([deployment("a").pod_quota(2), deployment("b")]);
    s.create(policy("Enforce"));
    s.wait_for("a", "RolledBack/Blocked");
}

#[test]
fn a_rollout_that_a_quota_blocks_is_undone_and_the_quota_is_named() {
    scenario(|s| {
        run_into_a_quota(s);
        assert_contains(&s.message("a"), "exceeded quota: team");
        assert_eq!(s.links("a"), None);
        assert_eq!(s.metric("workloads", &["state=\"RolledBack\",reason=\"Blocked\""]), Some(1.0));
    });
}

#[test]
fn a_blocked_rollout_does_not_stop_the_namespace() {
    scenario(|s| {
        run_into_a_quota(s);
        s.wait_for("b", "Applied/Verified");
        assert_eq!(s.condition("Stalled"), "False/Reconciled");
    });
}

#[test]
fn a_blocked_stateful_set_keeps_its_slot_until_as_many_pods_are_ready_as_before() {
    scenario(|s| {
        s.deploy([stateful_set("a"), stateful_set("b")]);
        s.set_registry_down(true);
        s.create(policy("Enforce"));
        s.wait_for("a", "RollingBack");
        s.wait(minutes(30));
        assert_contains(&s.message("a"), "keeps the slot");
        assert_eq!(s.restarts(), ["a", "a"]);

        s.set_registry_down(false);
        s.wait_for("b", "Applied/Verified");
        assert_eq!(s.state("a"), "RolledBack/Blocked");
        assert_contains(&s.message("a"), "ImagePullBackOff");
        assert_eq!(s.restarts(), ["a", "a", "b"]);
    });
}
