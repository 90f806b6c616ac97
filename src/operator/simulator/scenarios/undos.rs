//! If our change breaks a workload, service is restored first.

use super::*;
use crate::api::policy::Kind;
use crate::inventory::resource::Resource;

const CRASHES_AFTER_THE_SOAK: Program = Program::without_links(Symptom::Crashes, 90);

/// Waits until no pod of the workload serves, and returns how many seconds it then takes until its change is undone.
fn seconds_from_outage_to_undo(s: &mut Scenario, name: &str) -> i64 {
    s.wait_until(|s| s.ready_pods(name), 0);
    let since = s.now();
    s.wait_until(|s| s.links(name), None);
    s.now() - since
}

#[test]
fn pods_that_turn_unready_in_the_soak_or_after_it_are_undone_within_seventy_seconds() {
    for after_seconds in [15, 300] {
        scenario(|s| {
            s.deploy([deployment("web").running(Program::without_links(Symptom::TurnsUnready, after_seconds))]);
            s.create(policy("Enforce"));
            assert!(seconds_from_outage_to_undo(s, "web") <= 70);
            s.wait_for("web", "RolledBack/ProgressDeadlineExceeded");
            assert_contains(&s.message("web"), "It then recovered, so links are the likely cause.");
        });
    }
}

#[test]
fn an_undo_does_not_wait_for_the_slot_of_a_rollout_that_is_stuck() {
    scenario(|s| {
        s.deploy([deployment("a").running(CRASHES_AFTER_THE_SOAK), deployment("b").pod_quota(2)]);
        s.create(policy("Enforce"));
        s.wait_for_restarts(["a", "b"]);
        s.wait(minutes(3));
        assert_eq!((s.state("b").as_str(), s.restarts()), ("RollingOut", vec!["a", "b", "a"]));
    });
}

#[test]
fn an_undo_does_not_wait_while_other_namespaces_hold_every_slot() {
    scenario(|s| {
        s.flags.max_concurrent_rollouts = 1;
        s.deploy([deployment("a").running(CRASHES_AFTER_THE_SOAK), deployment("x").in_namespace("slow").pod_quota(2)]);
        s.create(policy("Enforce"));
        s.wait_for_restarts(["a"]);
        s.create(policy("Enforce").in_namespace("slow"));
        s.wait(minutes(5));
        assert_eq!(s.restarts(), ["a", "x", "a"]);
    });
}

#[test]
fn of_three_programs_that_fail_alike_the_third_is_never_changed_and_the_others_are_undone() {
    scenario(|s| {
        s.deploy(["a", "b", "c"].map(|name| deployment(name).running(Program::without_links(Symptom::Crashes, 80))));
        s.create(policy("Enforce"));
        s.wait_for("b", "Applied/Verified");
        assert_contains(&s.message("c"), "Deployment/");
        s.wait(minutes(15));
        assert_eq!(s.restarts(), ["a", "b", "a", "b"]);
    });
}

#[test]
fn under_on_delete_the_first_pod_that_fails_has_the_change_undone_and_is_named() {
    scenario_with_crashes(|s| {
        s.deploy([stateful_set("db").replicas(2).parallel().on_delete().running(Program::CRASHES_WITHOUT_LINKS)]);
        s.create(policy("Enforce"));
        s.wait_for("db", "Applied/TemplateOnly");
        s.wait(minutes(1));
        s.drain("db", 0, seconds(0));
        s.wait_for("db", "RolledBack/Crashed");
        s.drain("db", 1, seconds(0));
        s.wait(minutes(1));
        assert_eq!((s.ready_pods("db"), s.condition("Degraded").as_str()), (1, "True/Failing"));
        assert_contains(&s.message("db"), "kubectl delete -n shop pod/db-0");
    });
}

#[test]
fn under_on_delete_a_pod_that_is_replaced_after_hours_is_on_probation_too() {
    scenario(|s| {
        let primary = Need { symptom: Symptom::Crashes, after_seconds: 0, place: Place::Member(0) };
        s.deploy([stateful_set("db").replicas(2).on_delete().running(Program::NeedsLink(primary))]);
        s.create(policy("Enforce"));
        s.wait_for("db", "Applied/TemplateOnly");
        s.drain("db", 1, seconds(0));
        s.wait(minutes(120));
        s.drain("db", 0, seconds(0));
        s.wait_for("db", "RolledBack/Crashed");
    });
}

#[test]
fn a_stuck_member_is_deleted_when_the_owner_gives_the_links_back() {
    scenario(|s| {
        let primary = Need { symptom: Symptom::Crashes, after_seconds: 0, place: Place::Member(0) };
        s.deploy([stateful_set("db").running(Program::NeedsLink(primary))]);
        s.create(policy("Enforce"));
        s.wait_for("db", "Applied/Failing");
        s.set_links("db", Some(true));
        s.wait_for("db", "Skipped/Explicit");
        s.wait(minutes(1));
        assert_eq!((s.deleted_pods(), s.ready_pods("db")), (vec!["db-0".to_string()], 3));
        assert_eq!(s.condition("Degraded"), "False/NoneFailing");
    });
}

#[test]
fn a_watch_that_fails_every_few_minutes_starts_no_deadline_again() {
    for resource in [Resource::Service, Resource::Workload(Kind::Pod)] {
        scenario(|s| {
            s.deploy([stateful_set("db").running(Program::NEVER_READY_WITHOUT_LINKS)]);
            s.create(policy("Enforce"));
            for _ in 0..3 {
                s.wait(minutes(4));
                s.watches.failing = Some(resource);
                s.wait(seconds(10));
                s.watches.failing = None;
            }
            assert_eq!(s.restarts(), ["db", "db"]);
        });
    }
}

#[test]
fn a_change_is_undone_as_soon_as_containers_with_links_start_again_whatever_the_level() {
    scenario(|s| {
        s.flags.exec_limit = 48 << 10;
        s.create(service_with_ports("wide", 85));
        s.deploy([deployment("web").running(Program::without_links(Symptom::Crashes, 200))]);
        s.create(service_with_ports("more", 10));
        s.create(policy("Enforce"));
        s.wait_for("web", "Applied/StillDown");
        s.delete("Service/more");
        s.wait_for("web", "RolledBack/Crashed");
        assert_eq!(s.report()["status"]["level"], "OverLimit");
    });
}

#[test]
fn a_second_install_stalls_until_the_first_is_gone_and_then_undoes_its_change_at_once() {
    scenario(|s| {
        s.deploy([deployment("web").running(Program::without_links(Symptom::Crashes, 20))]);
        s.create(policy("Enforce"));
        s.wait_for_restarts(["web"]);
        s.wait(seconds(15));
        s.flags.install = "second/servicelinks";
        s.kill_operator();
        let writes = s.write_count();
        s.wait(minutes(2));
        assert_eq!((s.write_count(), s.metric("namespace_stalled", &["OtherOperator"])), (writes, Some(1.0)));
        s.see_that_install_is_gone("first/servicelinks");
        s.wait(seconds(5));
        assert_eq!(s.links("web"), None);
    });
}

/// Migrates three workloads in each of these namespaces, and then takes away the database that they all use.
fn lose_the_database(s: &mut Scenario, namespaces: &[&'static str]) {
    for namespace in namespaces {
        s.deploy(["a", "b", "c"].map(|name| deployment(name).in_namespace(namespace).using_database()));
        s.create(policy("Enforce").in_namespace(namespace));
    }
    s.wait(minutes(5));
    s.set_database_down(true);
}

#[test]
fn an_undo_that_does_not_cure_says_so_and_holds_back_the_others() {
    scenario_with_crashes(|s| {
        lose_the_database(s, &["shop"]);
        s.wait(minutes(4));
        assert_eq!(s.states(["a", "b", "c"]), ["RolledBack/StillDown", "Applied/Failing", "Applied/Failing"]);
        assert_contains(&s.message("a"), "It is still down with its links back, so links are not the cause.");
        assert_contains(&s.message("b"), "an undo did not cure another workload");
        s.set_database_down(false);
        s.wait(minutes(8));
        assert_eq!(s.states(["b", "c"]), ["Applied/Verified"; 2]);
        assert_eq!(s.restarts(), ["a", "b", "c", "a"]);
    });
}

#[test]
fn undos_that_do_not_cure_hold_back_late_ones_in_the_whole_cluster() {
    scenario(|s| {
        s.flags.max_failures = 1;
        s.deploy([deployment("late").in_namespace("other").running(Program::without_links(Symptom::Crashes, 600))]);
        s.create(policy("Enforce").in_namespace("other"));
        lose_the_database(s, &["shop"]);
        s.wait_for("other/late", "Applied/Failing");
        assert_contains(&s.message("other/late"), "--max-failures");
        s.set_links("a", Some(true));
        s.wait_for("other/late", "RolledBack/Crashed");
    });
}

#[test]
fn undos_take_turns_in_a_namespace() {
    scenario(|s| {
        s.deploy(["a", "b"].map(|name| deployment(name).running(CRASHES_AFTER_THE_SOAK)));
        s.create(policy("Enforce").with_rollout(json!({"maxConcurrent": 2})));
        s.wait_for_restarts(["a", "b", "a"]);
        s.wait(seconds(55));
        assert_eq!(s.state("b"), "Applied/Failing");
        assert_contains(&s.message("b"), "as soon as the undo of another workload");
        s.wait(minutes(3));
        assert_eq!(s.states(["a", "b"]), ["RolledBack/Crashed"; 2]);
    });
}

#[test]
fn the_example_of_the_manual_goes_as_it_is_told() {
    scenario(|s| {
        let program = Program::without_links(Symptom::TurnsUnready, 120);
        s.deploy([deployment("web").replicas(3).start_seconds(15).running(program)]);
        s.create(policy("Enforce"));
        s.wait_for("web", "Applied/Verified");
        assert_contains(&s.message("web"), "It is on probation");
        assert!(seconds_from_outage_to_undo(s, "web") <= 60);
        s.wait_for("web", "RolledBack/ProgressDeadlineExceeded");
        assert_contains(&s.message("web"), "links are the likely cause");
    });
}

#[test]
fn a_stateful_set_that_would_make_its_first_pod_again_without_links_loses_its_stuck_pods_from_the_last() {
    scenario(|s| {
        s.deploy([stateful_set("db").replicas(3).bare_strategy()]);
        s.create(policy("Enforce"));
        s.wait_for("db", "Applied/Verified");
        s.set_symptom("db", 0..3, Some(Symptom::TurnsUnready));
        s.wait_for("db", "RolledBack/ProgressDeadlineExceeded");
        assert_eq!((s.deleted_pods().join(" ").as_str(), s.ready_pods("db")), ("db-2 db-1 db-0", 3));
    });
}

#[test]
fn a_stuck_pod_that_would_be_made_again_without_links_is_not_deleted_and_the_cure_is_named() {
    scenario(|s| {
        s.deploy([stateful_set("db").bare_strategy()]);
        s.create(policy("Enforce"));
        s.wait_for("db", "Applied/Verified");
        s.set_symptom("db", 0..1, Some(Symptom::TurnsUnready));
        s.wait_for("db", "Applied/Failing");
        s.set_links("db", Some(true));
        s.wait(minutes(15));
        assert_eq!((s.deleted_pods().len(), s.state("db").as_str()), (0, "Applied/Failing"));
        assert_contains(&s.message("db"), r#"{"rollingUpdate":{"partition":0}}"#);
    });
}
