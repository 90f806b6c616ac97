//! A healthy workload is not blamed for trouble of its own, and a broken one is not excused.

use super::*;

#[test]
fn one_oom_kill_or_a_reboot_in_the_soak_is_no_failure() {
    let troubles: [fn(&mut Scenario); 2] = [|s| s.crash_once("a", 0), |s| s.reboot("a", 0, minutes(3))];
    for trouble in troubles {
        scenario(|s| {
            s.deploy(["a", "b"].map(|name| deployment(name).replicas(1)));
            s.create(policy("Enforce"));
            s.wait(seconds(30));
            trouble(s);
            s.wait_for_complete();
            assert_eq!(s.states(["a", "b"]), ["Applied/Verified"; 2]);
        });
    }
}

#[test]
fn a_member_may_take_as_long_to_start_as_its_probe_allows_or_as_the_old_ones_suggest() {
    for db in [stateful_set("db").startup_probe(1800), stateful_set("db")] {
        scenario(|s| {
            s.deploy([db.clone().replicas(2).parallel().start_seconds(680)]);
            s.create(policy("Enforce"));
            s.wait_for("db", "Applied/Verified");
            assert_eq!((s.restarts(), s.deleted_pods()), (vec!["db"], vec![]));
        });
    }
}

#[test]
fn workloads_that_wake_before_their_database_are_not_undone() {
    scenario(|s| {
        let names = ["a", "b", "c"];
        s.deploy(names.map(|name| deployment(name).replicas(0).using_database()));
        s.create(policy("Enforce"));
        s.wait_for_complete();
        s.set_database_down(true);
        names.iter().for_each(|name| s.scale(name, 1));
        s.wait(minutes(2));
        s.set_database_down(false);
        s.wait(minutes(10));
        assert_eq!(s.states(names), ["Applied/Verified"; 3]);
        assert_eq!(s.restarts(), names);
    });
}

#[test]
fn the_brake_stops_the_undo_of_a_change_that_had_ended() {
    scenario(|s| {
        s.deploy([deployment("web").replicas(0).running(Program::CRASHES_WITHOUT_LINKS)]);
        s.create(policy("Enforce"));
        s.wait_for_complete();
        s.set_brake(true);
        s.scale("web", 1);
        s.wait(minutes(10));
        assert_eq!(s.state("web"), "Applied/Failing");
        s.set_brake(false);
        s.wait_for("web", "RolledBack/Crashed");
    });
}

#[test]
fn a_controller_that_is_only_slow_blocks_nothing_however_short_the_deadline() {
    scenario(|s| {
        s.deploy([stateful_set("db").min_ready_seconds(25)]);
        s.create(policy("Enforce").with_rollout(json!({"progressDeadlineSeconds": 15})));
        s.wait(seconds(15));
        s.set_controllers_down(true);
        s.wait(minutes(2));
        s.set_controllers_down(false);
        s.wait_for("db", "Applied/Verified");
    });
}

#[test]
fn pods_that_fail_for_good_for_want_of_a_link_are_undone_at_once() {
    scenario(|s| {
        s.deploy([deployment("web").running(Program::without_links(Symptom::FailsPod, 0))]);
        s.create(policy("Enforce"));
        s.wait(seconds(30));
        assert_eq!(s.restarts(), ["web", "web"]);
        s.wait_for("web", "RolledBack/Crashed");
        s.wait(seconds(5));
        assert_eq!(s.condition("Degraded"), "False/NoneFailing");
    });
}

#[test]
fn a_program_that_always_exits_a_few_times_as_it_starts_is_migrated() {
    scenario(|s| {
        s.deploy([deployment("web").habits(Habits { exits_at_start: 3, ..Habits::default() })]);
        s.create(policy("Enforce"));
        s.wait_for("web", "Applied/Verified");
    });
}

#[test]
fn standbys_that_are_never_ready_are_no_failure_of_an_owners_false() {
    scenario(|s| {
        s.deploy([stateful_set("vault")
            .parallel()
            .on_delete()
            .habits(Habits { first_standby: Some(1), ..Habits::default() })]);
        s.create(policy("Audit"));
        s.wait(minutes(1));
        s.set_links("vault", Some(false));
        for ordinal in [2, 1, 0] {
            s.wait(minutes(12));
            s.drain("vault", ordinal, seconds(0));
        }
        s.wait(minutes(12));
        assert_eq!(s.events("FailedWithLinksOff"), [""; 0]);
    });
}
