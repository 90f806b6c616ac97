//! The time after the soak: late rollbacks, `Failing`, recovery, and CronJobs.

use serde_json::json;

use super::pods::*;
use super::setup::*;
use crate::migration::budget::{Usage, Waiting};

const ROLLED_BACK: &str = "UndoIntended(Disable), patch";
const FAILING: &str = "Applied(Failing), failing";
const ON_PROBATION: &str = "Applied(OnProbation)";

fn off_in(state: &str) -> Setup {
    web().our_false().in_state(state)
}

fn looping() -> Setup {
    off_in(ON_PROBATION).pods([looping_pod("web-0")])
}

#[test]
fn half_the_pods_in_a_crash_loop_is_a_late_failure() {
    let with_ready = |count| {
        let ready = (0..count).map(|index| ready_pod(&format!("ready-{index}")));
        off_in(ON_PROBATION).replicas(count + 1).pods(ready.chain([looping_pod("web-0")]).collect::<Vec<_>>())
    };
    let flaky = json!({"ready": 1, "restarting": [{"container": "app", "crashed": true, "runsFor": 2}]});
    let was_flaky = json!({"phase": "Changed", "reason": "Verified", "probation": {"since": 1000, "mayRollBack": true, "baseline": flaky}});
    check_transitions([
        ("one of one", looping(), ROLLED_BACK),
        ("one of two", with_ready(1), ROLLED_BACK),
        ("one of three", with_ready(2), ON_PROBATION),
        ("a crash that is no loop", off_in(ON_PROBATION).crashing(), ON_PROBATION),
        ("a loop that the baseline explains", looping().stored_as(was_flaky), ON_PROBATION),
        ("between two crashes", off_in(ON_PROBATION).pods([ready_pod("web-0").exited(3, 1, 1008, 1)]), ROLLED_BACK),
        ("unready, within the deadline", off_in(ON_PROBATION).pods([unready_pod("web-0")]).at(1599), ON_PROBATION),
        ("unready for longer, which is no proof", off_in(ON_PROBATION).pods([unready_pod("web-0")]).at(1600), FAILING),
        (
            "on a lost node",
            off_in(ON_PROBATION).pods([ready_pod("web-0").ready_condition(false, 1000)]).at(1600),
            ON_PROBATION,
        ),
        ("with no image", off_in(ON_PROBATION).pods([waiting_pod("web-0", "ErrImagePull")]).at(1600), ON_PROBATION),
    ]);
}

#[test]
fn a_late_failure_is_only_reported_where_a_rollback_is_not_ours_to_make() {
    let room = Usage { slots: 10, batches: 1, failures: 5 };
    check_transitions([
        ("the owner's release", looping().in_state("Applied(OnProbation) after the owner's release"), FAILING),
        ("a release since", looping().then_released(), FAILING),
        ("after a failed restore", looping().in_state("Held(RestoreFailed)"), "Held(RestoreFailed), failing"),
        ("outside Enforce", looping().mode("NextRollout"), FAILING),
        ("suspended", looping().policy(json!({"suspend": true})), FAILING),
        ("with the policy gone", looping().no_policy(), FAILING),
        ("under the brake", looping().braked(), FAILING),
        ("over the limit", looping().over_limit(), FAILING),
        ("the cluster's failures", looping().cluster_has(Usage { failures: 0, ..room }), FAILING),
        ("no slot", looping().cluster_has(Usage { slots: 0, ..room }), FAILING),
        ("once there is room", looping().in_state("Applied(Failing) on probation"), ROLLED_BACK),
    ]);
}

#[test]
fn a_late_rollback_that_waits_is_woken_by_the_budget() {
    let demand = |available| looping().cluster_has(available).plan().summary.demand;
    assert_eq!(demand(Usage { slots: 0, batches: 1, failures: 5 }).waiting_for, [Waiting::SlotToHeal].into());
    assert!(demand(Usage { slots: 1, batches: 1, failures: 0 }).has_queue);
}

#[test]
fn a_heal_is_never_rolled_back_late() {
    let healed = off_in("Rolling(Disable) as a heal").running_well().after_a_pass();
    assert_eq!(outcome(&healed.pods([looping_pod("web-0")]).plan()), FAILING);
}

#[test]
fn a_workload_that_has_run_well_through_its_probation_is_not_blamed() {
    let late_loop = [unready_pod("web-0").exited(3, 1, 9000, 1).backing_off()];
    check_transitions([
        ("just before its end", off_in(ON_PROBATION).running_well().at(2799), ON_PROBATION),
        ("at its end", off_in(ON_PROBATION).running_well().at(2800), "Applied(Verified)"),
        (
            "with none",
            off_in("Rolling(Disable)").running_well().rollout(json!({"probationSeconds": 0})),
            "Applied(Verified)",
        ),
        ("afterwards", off_in("Applied(Verified)").pods([looping_pod("web-0")]), "Applied(Verified)"),
        ("a loop that began in it, while the operator was away", looping().at(9000), ROLLED_BACK),
        ("a loop that began after it", off_in(ON_PROBATION).pods(late_loop).at(9000), "Applied(Verified)"),
    ]);
    assert_eq!(off_in(ON_PROBATION).running_well().plan().effects.replan_at, Some(2800));
}

#[test]
fn trouble_at_the_end_of_probation_gets_time_to_prove_itself() {
    let unready = || off_in(ON_PROBATION).pods([unready_pod("web-0").ready_condition(false, 2700)]);
    let crashed = || off_in(ON_PROBATION).pods([ready_pod("web-0").exited(1, 1, 2700, 20)]);
    check_transitions([
        ("unready", unready().at(2800), ON_PROBATION),
        ("unready for the whole deadline", unready().at(3300), FAILING),
        ("one crash", crashed().at(2800), ON_PROBATION),
        ("and no more", crashed().at(3400), "Applied(Verified)"),
    ]);
}

#[test]
fn a_pod_that_was_broken_before_excuses_only_its_own_share() {
    let baseline = json!({"ready": 1, "unready": 1, "steady": 1, "restarting": [{"container": "app", "crashed": true, "runsFor": 1}]});
    let entry = json!({"phase": "Changed", "reason": "Verified", "probation": {"since": 1000, "mayRollBack": true, "baseline": baseline}});
    let with = |second| web().our_false().replicas(2).stored_as(entry.clone()).pods([looping_pod("a"), second]);
    check_transitions([("one", with(ready_pod("b")), ON_PROBATION), ("both", with(looping_pod("b")), ROLLED_BACK)]);
}

#[test]
fn it_has_not_recovered_while_half_its_pods_are_in_a_crash_loop() {
    let pods = [ready_pod("a"), ready_pod("b"), looping_pod("c"), looping_pod("d")];
    check_transitions([(
        "after a scale-up",
        off_in("Applied(Failing) on probation").replicas(4).pods(pods).braked().at(1100),
        FAILING,
    )]);
}

#[test]
fn it_has_recovered_once_it_outlasts_its_last_run() {
    let restarted = || off_in("Applied(Failing)").pods([ready_pod("web-0").exited(3, 1, 2000, 120)]);
    check_transitions([
        ("not yet twice as long", restarted().at(2239), FAILING),
        ("twice as long", restarted().at(2240), ON_PROBATION),
        ("a new pod that has only just started", off_in("Applied(Failing)").running_well().at(1009), FAILING),
        ("while we can't see it", restarted().at(2240).pods_unseen(), FAILING),
        ("scaled to zero", off_in("Applied(Failing)").replicas(0), "Observing"),
    ]);
    assert_eq!(restarted().at(2100).plan().effects.replan_at, Some(2240));
}

#[test]
fn an_owners_release_that_is_blocked_is_not_failing_and_gets_a_new_deadline() {
    let blocked = off_in("Observing").pods([waiting_pod("web-0", "ErrImagePull")]).at(1600).after_a_pass().at(9000);
    assert_eq!(blocked.plan().ledger, blocked.clone().at(9999).plan().ledger, "it is quiet meanwhile");
    let starting = blocked.pods([unready_pod("web-0")]).after_a_pass();
    check_transitions([
        ("as it starts", starting.clone().at(9599), "Observing"),
        ("too late", starting.at(9600), FAILING),
    ]);
}

/// A CronJob that got our `false` at time 900.
fn cron_job(state: &str, jobs: &[(i64, bool, &str)]) -> Setup {
    let setup = web().our_false().cron_job().in_state(state);
    jobs.iter().fold(setup, |setup, (created, has_links, ending)| {
        setup.beside(job(&format!("web-{created}"), *created, *has_links, ending))
    })
}

#[test]
fn a_cron_job_is_judged_by_its_first_job() {
    const WAITING: &str = "Applied(NoPodsYet)";
    const WAS_FAILING: &str = "Applied(Unjudged)";
    let ours = |jobs| cron_job(WAITING, jobs);
    let (good_before, bad_before, bad_after) = ((800, true, "Complete"), (850, true, "Failed"), (950, false, "Failed"));
    let deleted =
        |scheduled, succeeded| json!({"lastScheduleTime": time(scheduled), "lastSuccessfulTime": time(succeeded)});
    let struggling = merged(job("web-950", 950, false, ""), json!({"status": {"failed": 3}}));
    let broke = [good_before, bad_after];
    check_transitions([
        ("it is running", ours(&[good_before, (950, false, "")]), WAITING),
        ("it succeeded", ours(&[bad_before, (950, false, "Complete")]), "Applied(Verified)"),
        ("it failed", ours(&broke), ROLLED_BACK),
        ("so had the last before it", ours(&[good_before, bad_before, bad_after]), WAS_FAILING),
        ("the last before it failed, and it has not run", ours(&[good_before, bad_before]), WAS_FAILING),
        ("the same, and no Job is kept", ours(&[]).status(deleted(850, 800)), WAS_FAILING),
        (
            "it made up for a start that was missed before the change",
            ours(&[good_before]).beside(job("web-14", 950, false, "Failed")).status(deleted(840, 810)),
            ROLLED_BACK,
        ),
        ("the earlier failure has since been deleted", cron_job(WAS_FAILING, &broke), WAS_FAILING),
        ("it was failing, and now succeeds", cron_job(WAS_FAILING, &[(950, false, "Complete")]), "Applied(Verified)"),
        ("its pods keep failing", ours(&[good_before]).beside(struggling), "Applied(NoPodsYet), failing"),
        ("there was none before it", ours(&[bad_after]), FAILING),
        ("it is from an earlier attempt", ours(&[good_before, (850, false, "Failed")]), WAITING),
        ("it failed, and no Job is kept", ours(&[]).status(deleted(950, 800)), ROLLED_BACK),
        ("it succeeded, and no Job is kept", ours(&[]).status(deleted(950, 960)), "Applied(Verified)"),
        ("it failed over the limit", ours(&broke).over_limit(), FAILING),
        ("it was the owner's release", cron_job("Observing", &broke), FAILING),
        (
            "a later one succeeded",
            cron_job("Applied(Failing)", &[bad_after, (990, false, "Complete")]),
            "Applied(Verified)",
        ),
    ]);
}

#[test]
fn a_failed_job_takes_no_slot_and_counts_as_no_failure() {
    let plan = cron_job("Applied(NoPodsYet)", &[(800, true, "Complete"), (950, false, "Failed")]).plan();
    assert_eq!(plan.summary.demand.usage, Usage::default());
    assert!(plan.report.workloads[0].message.contains("Job web-950 failed (BackoffLimitExceeded)"));
}

#[test]
fn a_failure_stays_in_sight_if_its_restore_is_skipped() {
    let failing = off_in("Applied(Failing)").pods([looping_pod("web-0")]).mode("Restore");
    assert_eq!(state_in(&failing.strategy("Recreate").plan()), "Applied/Failing");
}
