//! The owner of a workload always wins, whatever the operator has missed. `e2e/migration/owners.rs` has what
//! the owners' real tools do.

use super::*;

const REMOVED: [&str; 2] = ["store", "web"];

fn migrate_then_take_the_change_out(s: &mut Scenario) {
    s.deploy([stateful_set("store"), deployment("web")]);
    s.create(policy("Enforce"));
    s.wait_for_complete();
    for name in REMOVED {
        s.set_links(name, None);
    }
    s.wait(minutes(1));
}

#[track_caller]
fn assert_the_change_stays_out(s: &mut Scenario) {
    s.wait(minutes(15));
    assert_eq!(s.states(REMOVED), ["RemovedByOwner"; 2]);
    assert_eq!(s.restarts().len(), REMOVED.len());
}

#[test]
fn a_change_that_the_owner_takes_out_stays_out() {
    scenario_with_crashes(|s| {
        migrate_then_take_the_change_out(s);
        s.release("web", Program::Indifferent);
        assert_the_change_stays_out(s);
        assert_eq!(s.events("RemovedByOwner").len(), REMOVED.len());
    });
}

#[test]
fn a_report_that_is_deleted_under_a_running_operator_is_written_again_with_its_whole_ledger() {
    scenario(|s| {
        migrate_then_take_the_change_out(s);
        let ledger = s.report()["ledger"].take();
        s.delete(REPORT);
        assert_the_change_stays_out(s);
        assert_eq!(s.report()["ledger"], ledger);
    });
}

#[test]
fn with_no_operator_and_no_report_the_revisions_still_show_what_the_owner_took_out() {
    scenario(|s| {
        migrate_then_take_the_change_out(s);
        s.kill_operator();
        s.delete(REPORT);
        assert_the_change_stays_out(s);
    });
}

#[test]
fn a_stale_view_overwrites_nothing_and_breaks_no_limit() {
    scenario(|s| {
        s.deploy(["a", "b", "c"].map(deployment));
        s.watches.are_workloads_delayed = true;
        s.set_links("a", Some(true));
        s.create(policy("Enforce"));
        s.wait(minutes(5));
        assert_eq!(s.states(["a", "b", "c"]), ["Skipped/Explicit", "RollingOut", "Pending/Queued"]);
        assert_eq!((s.restarts(), s.refused_write_count()), (vec!["b"], 1));

        s.watches.are_workloads_delayed = false;
        s.wait_for_complete();
        assert_eq!(s.links("a"), Some(true));
        assert_eq!(s.restarts(), ["b", "c"]);
    });
}

/// Returns while `web` soaks in the namespace's only slot.
fn start_soak(s: &mut Scenario) {
    s.deploy([deployment("web")]);
    s.create(policy("Enforce"));
    s.wait_for_restarts(["web"]);
    s.wait(seconds(30));
}

#[test]
fn an_owners_release_that_fails_during_the_soak_is_reported_and_not_undone() {
    scenario(|s| {
        start_soak(s);
        s.release("web", Program::CRASHES_WITHOUT_LINKS);
        s.wait(minutes(15));
        assert_eq!(s.state("web"), "Applied/Failing");
        assert_eq!(s.restarts(), ["web"]);
        let events = s.events("FailedWithLinksOff");
        assert_eq!(events.len(), 1, "{events:?}");
        assert_contains(&events[0], "kubectl patch -n shop deployment/web");
    });
}

#[test]
fn a_workload_that_is_made_again_during_the_soak_inherits_no_slot() {
    scenario(|s| {
        start_soak(s);
        s.delete_workload("web");
        s.deploy([deployment("web")]);
        s.wait_for("web", "Applied/Verified");
        assert_eq!(s.restarts(), ["web", "web"]);
        let entries = s.report()["ledger"]["entries"].take();
        assert_eq!(entries.as_object().unwrap().len(), 1, "{entries}");
    });
}
