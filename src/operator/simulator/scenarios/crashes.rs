//! A crash of the operator at any point is harmless. Each main path through a migration is here.

use super::*;

#[test]
fn a_migration_survives_a_crash_after_any_write() {
    scenario_with_crashes(|s| {
        s.deploy(["a", "b"].map(|name| deployment(name).start_seconds(20)));
        s.create(policy("Enforce"));
        s.wait_for_complete();
        assert_eq!(s.states(["a", "b"]), ["Applied/Verified"; 2]);
        assert_eq!(s.restarts(), ["a", "b"]);
        assert_eq!(s.most_rollouts_at_once(), 1);
        assert_eq!(s.events("LinksDisabled").len(), 2);
    });
}

#[test]
fn a_restore_survives_a_crash_after_any_write() {
    scenario_with_crashes(|s| {
        s.deploy(["a", "b"].map(|name| deployment(name).start_seconds(20).changed_by_our_webhook()));
        s.create(policy("Restore"));
        s.wait_for_complete();
        assert_eq!(s.states(["a", "b"]), ["Compliant"; 2]);
        assert_eq!((s.links("a"), s.links("b")), (None, None));
        assert_eq!(s.restarts(), ["a", "b"]);
        assert_eq!(s.most_rollouts_at_once(), 1);
        assert_eq!(s.events("LinksRestored").len(), 2);
    });
}

#[track_caller]
fn assert_rolled_back_once(s: &mut Scenario, state: &str) {
    s.wait_for("a", state);
    assert_eq!(s.links("a"), None);
    assert_eq!(s.restarts(), ["a", "a"]);
    s.wait(seconds(10));
    assert_eq!(s.events("RolledBack").len(), 1);
}

#[test]
fn a_rollback_survives_a_crash_after_any_write() {
    scenario_with_crashes(|s| {
        s.deploy([stateful_set("a").running(Program::CRASHES_WITHOUT_LINKS)]);
        s.create(policy("Enforce"));
        assert_rolled_back_once(s, "RolledBack/Crashed");
        assert_eq!(s.ready_pods("a"), 3);
    });
}

#[test]
fn a_late_rollback_survives_a_crash_after_any_write() {
    scenario_with_crashes(|s| {
        s.deploy([deployment("a")]);
        s.create(policy("Enforce"));
        s.wait_for("a", "Applied/Verified");
        s.set_symptom("a", 0..2, Some(Symptom::Crashes));
        assert_rolled_back_once(s, "RolledBack/Crashed");
        assert_eq!(s.ready_pods("a"), 2);
    });
}

#[test]
fn the_undo_of_a_blocked_rollout_survives_a_crash_after_any_write() {
    scenario_with_crashes(|s| {
        s.deploy([deployment("a")]);
        s.set_registry_down(true);
        s.create(policy("Enforce"));
        assert_rolled_back_once(s, "RolledBack/Blocked");
        assert_eq!(s.ready_pods("a"), 2);
    });
}

/// Turns links off in a CronJob whose last Job succeeded, and whose next will fail.
fn change_a_fragile_cron_job(s: &mut Scenario) {
    s.deploy([cron_job("a").running(Program::CRASHES_WITHOUT_LINKS)]);
    s.run_job("a");
    s.create(policy("Enforce"));
    s.wait_for_restarts(["a"]);
}

#[test]
fn the_undo_for_a_failed_job_survives_a_crash_after_any_write() {
    scenario_with_crashes(|s| {
        change_a_fragile_cron_job(s);
        s.run_job("a");
        assert_rolled_back_once(s, "RolledBack/JobFailed");
    });
}

/// An undo doesn't wait for a report that can't be written. After a crash, nothing then tells it from the owner's.
#[test]
fn an_undo_that_was_never_recorded_is_still_a_hold_after_a_crash() {
    scenario(|s| {
        change_a_fragile_cron_job(s);
        s.wait_for("a", "Applied/Unverified");
        s.set_fault(Fault::ReportRefused);
        s.run_job("a");
        s.wait_for_restarts(["a", "a"]);
        s.kill_operator();
        s.set_fault(Fault::None);
        s.wait(minutes(10));
        assert_eq!(s.state("a"), "RemovedByOwner");
        assert_eq!(s.restarts(), ["a", "a"]);
    });
}

#[test]
fn the_report_of_a_failing_release_survives_a_crash_after_any_write() {
    scenario_with_crashes(|s| {
        s.create(policy("Enforce"));
        s.deploy([deployment("a").running(Program::CRASHES_WITHOUT_LINKS).changed_by_our_webhook()]);
        s.wait_for("a", "Applied/Failing");
        assert_eq!(s.events("FailedWithLinksOff").len(), 1);
        assert_eq!(s.restarts(), NONE);
    });
}
