//! The brake, which stops every new change in the cluster.

use super::*;

/// Pulls the brake while `a` rolls, and `b` and `c` wait for it.
fn brake_halfway(s: &mut Scenario) {
    s.deploy(["a", "b", "c"].map(deployment));
    s.create(policy("Enforce"));
    s.wait_for_restarts(["a"]);
    s.set_brake(true);
    s.wait(minutes(10));
}

#[test]
fn the_brake_stops_new_changes_and_lets_an_open_one_finish() {
    scenario(|s| {
        brake_halfway(s);
        assert_eq!(s.states(["a", "b", "c"]), ["Applied/Verified", "Pending/Suspended", "Pending/Suspended"]);
        assert_eq!(s.restarts(), ["a"]);
    });
}

#[test]
fn the_brake_shows_in_the_policy_and_in_a_metric() {
    scenario(|s| {
        brake_halfway(s);
        assert_eq!(s.condition("Ready"), "True/Braked");
        assert_contains(&s.condition_message("Ready"), "servicelinks.dev/brake");
        assert_eq!(s.metric("braked", &[]), Some(1.0));
        s.set_brake(false);
        s.wait(seconds(5));
        assert_eq!(s.metric("braked", &[]), Some(0.0));
    });
}

#[test]
fn once_the_brake_is_released_the_migration_ends_with_one_restart_for_each_workload() {
    scenario(|s| {
        brake_halfway(s);
        s.set_brake(false);
        s.wait_for_complete();
        assert_eq!(s.states(["a", "b", "c"]), ["Applied/Verified"; 3]);
        assert_eq!(s.restarts(), ["a", "b", "c"]);
    });
}
