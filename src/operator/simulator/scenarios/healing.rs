//! It takes evidence to delete a pod, or to restart a workload that is down.

use super::*;

#[test]
fn members_that_are_unready_for_an_election_are_not_deleted() {
    scenario(|s| {
        s.deploy([stateful_set("db").start_seconds(60)]);
        s.create(policy("Enforce"));
        s.wait_for_restarts(["db"]);
        s.wait(seconds(5));
        s.set_symptom("db", 0..2, Some(Symptom::TurnsUnready));
        s.wait(minutes(5));
        s.set_symptom("db", 0..2, None);
        s.wait_for("db", "Applied/Verified");
        assert_eq!(s.deleted_pods(), NONE);
    });
}

#[test]
fn a_heal_deletes_crashing_members_one_at_a_time_from_the_lowest() {
    scenario_with_crashes(|s| {
        s.create(service("db"));
        s.deploy([stateful_set("store").parallel().with_gate().running(Program::Collides)]);
        s.create(policy("Enforce"));
        s.wait_for("store", "Applied/Verified");
        assert_eq!(s.deleted_pods(), ["store-0", "store-1", "store-2"]);
    });
}

#[test]
fn a_workload_that_is_down_is_not_healed_on_a_guess_or_while_it_is_only_slow() {
    scenario(|s| {
        s.create(service("db"));
        s.deploy([
            stateful_set("recovering").replicas(1).running(Program::NeverReady),
            deployment("slow").running(Program::NeverReady).with_collision(),
            deployment("guess").running(Program::AlwaysCrashes),
            deployment("proven").running(Program::Collides),
        ]);
        s.create(policy("Enforce").with_rollout(json!({"windows": closed_window(), "maxConcurrent": 4})));
        s.wait(minutes(12));
        assert_eq!(s.states(["recovering", "slow", "guess"]), ["Pending/Down"; 3]);
        assert_eq!(s.state("proven"), "Applied/Verified");
        assert_eq!(s.restarts(), ["proven"]);
        assert_eq!(s.deleted_pods(), NONE);
    });
}

#[test]
fn a_policy_can_turn_healing_off() {
    scenario(|s| {
        s.create(service("db"));
        s.deploy([deployment("web").running(Program::Collides)]);
        s.create(policy("Enforce").with_rollout(json!({"heal": false})));
        s.wait(minutes(5));
        assert_eq!(s.state("web"), "Pending/Down");
        assert_contains(&s.message("web"), "Links are the likely");
        assert_contains(&s.message("web"), "rollout.heal: false");
        assert_eq!(s.restarts(), NONE);
        s.patch_policy(json!({"rollout": {"heal": true}}));
        s.wait_for("web", "Applied/Verified");
    });
}

#[test]
fn a_workload_that_stays_down_gets_its_links_back_and_counts_as_no_failure() {
    scenario(|s| {
        s.create(service("db"));
        s.deploy([stateful_set("down").running(Program::AlwaysCrashes).with_collision()]);
        s.create(policy("Enforce"));
        s.wait_for("down", "RolledBack/StillDown");
        assert_eq!(s.links("down"), None);
        s.deploy([deployment("next")]);
        s.wait_for("next", "Applied/Verified");
    });
}
