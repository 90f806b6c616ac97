//! The verdict tells a workload that is only slow or short of pods from one that our change has broken.

use super::*;

/// Tells a story about `web` twice: with a healthy program, and with one that has a hidden need for a link. That one
/// hangs and doesn't crash, so that only the deadline can catch it.
fn assert_only_the_dependent_is_rolled_back(story: fn(&mut Scenario, Program)) {
    scenario(|s| {
        story(s, Program::Indifferent);
        s.wait_for("web", "Applied/Verified");
        assert_eq!(s.restarts(), ["web"]);
    });
    scenario(|s| {
        story(s, Program::NEVER_READY_WITHOUT_LINKS);
        s.wait_for("web", "RolledBack/ProgressDeadlineExceeded");
        assert_eq!(s.restarts(), ["web", "web"]);
    });
}

#[test]
fn min_ready_seconds_may_be_longer_than_the_deadline() {
    assert_only_the_dependent_is_rolled_back(|s, program| {
        s.deploy([deployment("web").running(program).rolling_update(1, 0).min_ready_seconds(700)]);
        s.wait(minutes(12));
        s.create(policy("Enforce"));
    });
}

#[test]
fn evictions_may_come_more_than_a_deadline_apart() {
    assert_only_the_dependent_is_rolled_back(|s, program| {
        s.deploy([deployment("web").running(program).replicas(1).start_seconds(20)]);
        s.create(policy("Enforce").with_rollout(json!({"soakSeconds": 1800})));
        for gap in [1, 13] {
            s.wait(minutes(gap));
            s.evict_pods_with_links_off("web");
        }
    });
}

#[test]
fn a_daemon_set_of_ten_may_have_a_dead_node() {
    assert_only_the_dependent_is_rolled_back(|s, program| {
        s.deploy([daemon_set("web").running(program).replicas(10).rolling_update(0, 2).dead_node(1)]);
        assert_eq!(s.ready_pods("web"), 9);
        s.create(policy("Enforce"));
    });
}

/// A revision of ours on top of it would be the one that the owner's `kubectl rollout undo` leaves.
#[test]
fn nothing_starts_on_a_stalled_release_until_its_owner_has_undone_it() {
    scenario(|s| {
        s.deploy([deployment("web")]);
        s.release("web", Program::NeverReady);
        s.create(policy("Enforce"));
        s.wait(minutes(30));
        assert_eq!(s.state("web"), "Pending/OwnerRollout");
        assert_eq!(s.restarts(), NONE);
        s.undo_release("web");
        s.wait_for("web", "Applied/Verified");
    });
}

#[test]
fn a_rollout_that_is_paused_in_its_soak_gives_up_its_slot_and_says_so() {
    scenario(|s| {
        s.deploy(["a", "b"].map(deployment));
        s.create(policy("Enforce"));
        s.wait(seconds(30));
        s.set_paused("a", true);
        s.wait_for("b", "Applied/Verified");
        assert_eq!(s.state("a"), "RollingOut");
        assert_contains(&s.message("a"), "paused");
        s.set_paused("a", false);
        s.wait_for("a", "Applied/Verified");
        assert_eq!(s.restarts(), ["a", "b"]);
    });
}

#[test]
fn a_workload_that_scales_up_in_every_soak_is_still_judged() {
    scenario(|s| {
        s.deploy([deployment("web").replicas(1).start_seconds(10)]);
        s.create(policy("Enforce"));
        s.wait_for_restarts(["web"]);
        for replicas in [1, 2].repeat(5) {
            s.scale("web", replicas);
            s.wait(seconds(20));
        }
        assert_eq!(s.state("web"), "Applied/Verified");
    });
}
