//! The time after the soak: late undos, `Failing`, recovery, and CronJobs.

use serde_json::json;

use super::pods::*;
use super::setup::*;
use crate::migration::budget::Usage;

const UNDONE: &str = "UndoIntended(Disable)+Failing, patch";
const FAILING: &str = "Applied+Failing, failing";
const ON_PROBATION: &str = "Applied+OnProbation";
const VERIFIED: &str = "Applied";

fn off_in(state: &str) -> Setup {
    web().our_false().in_state(state)
}

/// Its pods have been good since time 1000.
fn on_probation() -> Setup {
    off_in("Applied(OnProbation)")
}

fn looping() -> Setup {
    on_probation().crashing()
}

/// The first pods are in a crash loop, and the rest are good.
fn looping_in(setup: Setup, looping: usize, of: usize) -> Setup {
    let pod = |index| if index < looping { looping_pod } else { ready_pod }(&format!("web-{index}"));
    setup.replicas(of as i32).pods((0..of).map(pod).collect::<Vec<_>>())
}

#[test]
fn any_failing_pod_is_reported_and_half_of_them_are_undone() {
    let lapsed = unready_pod("web-0").ready_condition(false, 1100).with(json!({"status": {"startTime": time(1000)}}));
    check_transitions([
        ("one of one", looping(), UNDONE),
        ("one of two", looping_in(on_probation(), 1, 2), UNDONE),
        ("one of three", looping_in(on_probation(), 1, 3), FAILING),
        ("one of ten", looping_in(on_probation(), 1, 10), ON_PROBATION),
        ("two of ten", looping_in(on_probation(), 2, 10), FAILING),
        (
            "one of ten members",
            looping_in(web().our_false().stateful_set().in_state("Applied(OnProbation)"), 1, 10),
            FAILING,
        ),
        ("one crash", on_probation().pods([crashing_pod("web-0")]), ON_PROBATION),
        ("between two crashes", on_probation().pods([ready_pod("web-0").exited(3, 1, 1008, 1)]), UNDONE),
        ("unready for a soak", on_probation().pods([lapsed]).at(1160), UNDONE),
        (
            "on a lost node",
            on_probation().pods([ready_pod("web-0").ready_condition(false, 1000)]).at(1600),
            ON_PROBATION,
        ),
        ("with no image", on_probation().pods([waiting_pod("web-0", "ErrImagePull")]).at(1600), ON_PROBATION),
    ]);
}

#[test]
fn a_late_failure_is_only_reported_where_an_undo_is_not_ours_to_make() {
    check_transitions([
        ("the owner's release", looping().in_state("Applied(OnProbation) after the owner's release"), FAILING),
        ("a release since", looping().then_released(), FAILING),
        ("under Audit", looping().mode("Audit"), FAILING),
        ("suspended", looping().policy(json!({"suspend": true})), FAILING),
        ("with the policy gone", looping().no_policy(), FAILING),
        ("under the brake", looping().braked(), FAILING),
        ("over the limit", looping().over_limit(), FAILING),
        ("one that the last release had left", looping().in_state("Applied(Failing) on probation"), FAILING),
    ]);
}

#[test]
fn an_undo_waits_for_no_slot_window_or_count_of_failures() {
    let nothing_left = Usage { uncured: 1, ..Usage::default() };
    check_transitions([
        ("the cluster has no room", looping().cluster_has(nothing_left), UNDONE),
        ("out of hours", looping().rollout(json!({"windows": [{"start": "12:00", "end": "13:00"}]})), UNDONE),
        ("the mode has become NextRollout", looping().mode("NextRollout"), UNDONE),
        ("another watch is failing", looping().watch_failing(), UNDONE),
    ]);
}

#[test]
fn undos_that_did_not_cure_hold_back_late_ones_until_the_budget_says_otherwise() {
    let held_back = looping().cluster_has(Usage::default()).plan();
    assert_eq!(outcome(&held_back), FAILING);
    assert!(held_back.summary.demand.has_queue);
    let open = off_in("Rolling(Disable)").crashing().cluster_has(Usage::default());
    assert_eq!(outcome(&open.plan()), UNDONE);
}

#[test]
fn a_heal_is_never_rolled_back_late() {
    let healed = off_in("Rolling(Disable) as a heal").running_well().after_a_pass();
    assert_eq!(outcome(&healed.crashing().plan()), FAILING);
}

#[test]
fn a_workload_that_has_run_well_through_its_probation_is_blamed_only_with_evidence() {
    let with_none = off_in("Rolling(Disable)").running_well().rollout(json!({"probationSeconds": 0}));
    let dependent = || web().our_false().dependent().in_state("Applied(Verified)").mode("Audit");
    check_transitions([
        ("just before its end", on_probation().running_well().at(2799), ON_PROBATION),
        ("at its end", on_probation().running_well().at(2800), VERIFIED),
        ("with none", with_none, VERIFIED),
        ("afterwards", off_in("Applied(Verified)").crashing(), VERIFIED),
        ("afterwards, and it names a link", dependent().crashing(), "Applied, failing"),
        (
            "its pod has been good for only a part of it",
            on_probation().pods([ready_pod("web-0").started_at(2000)]).at(2800),
            ON_PROBATION,
        ),
    ]);
    assert_eq!(on_probation().running_well().plan().effects.replan_at, Some(2800));
}

#[test]
fn trouble_at_the_end_of_probation_gets_as_long_again_to_prove_itself() {
    let crashed = || {
        let pod = ready_pod("web-1").exited(1, 1, 2700, 1700).ready_condition(true, 2700);
        on_probation().replicas(2).pods([ready_pod("web-0"), pod])
    };
    check_transitions([("one crash", crashed().at(4499), ON_PROBATION), ("and no more", crashed().at(4500), VERIFIED)]);
}

#[test]
fn where_we_did_not_start_from_full_health_only_a_larger_share_is_a_failure() {
    let standby = |name| unready_pod(name).started_at(100);
    let before = [steady_pod("web-0").old(), standby("web-1").old(), standby("web-2").old()];
    let released = web().our_false().replicas(3).pods(before).after_a_pass().at(2000);
    let with = |first: TestPod| released.clone().pods([first, unready_pod("web-1"), unready_pod("web-2")]);
    let halfway = [looping_pod("web-0"), standby("web-1").old(), standby("web-2").old()];
    check_transitions([
        ("its standbys are never Ready", with(ready_pod("web-0")), ON_PROBATION),
        ("now none is", with(looping_pod("web-0")), FAILING),
        ("the same, while the standbys still have links", released.clone().pods(halfway), FAILING),
    ]);
}

#[test]
fn a_failure_ends_only_when_the_pods_recover() {
    let failing = || off_in("Applied(Failing)").rollout(json!({"soakSeconds": 60}));
    let restarted = || failing().pods([ready_pod("web-0").exited(3, 1, 2000, 120)]);
    check_transitions([
        ("not yet twice as long as its last run", restarted().at(2239), FAILING),
        ("twice as long", restarted().at(2240), ON_PROBATION),
        ("a new pod that has not been good for a soak", failing().running_well().at(1059), FAILING),
        ("one that has", failing().running_well().at(1060), ON_PROBATION),
        ("some pods are still in a crash loop", looping_in(failing(), 1, 4).at(1100), FAILING),
        ("while we can't see it", restarted().at(2240).pods_unseen(), FAILING),
        ("scaled to zero", failing().replicas(0), FAILING),
        ("released again", failing().then_released(), FAILING),
    ]);
    assert_eq!(restarted().at(2100).plan().effects.replan_at, Some(2240));
}

#[test]
fn a_release_that_is_blocked_is_not_failing_and_causes_no_write() {
    let blocked = off_in("Observing").pods([waiting_pod("web-0", "ErrImagePull")]).after_a_pass();
    assert_eq!(outcome(&blocked.clone().at(9000).plan()), ON_PROBATION);
    assert_eq!(blocked.plan().ledger, blocked.at(9000).plan().ledger);
}

/// A CronJob that got our `false` at time 900.
fn cron_job(state: &str, jobs: &[(i64, bool, &str)]) -> Setup {
    let setup = web().our_false().cron_job().in_state(state);
    jobs.iter().fold(setup, |setup, (created, has_links, ending)| {
        setup.beside(job(&format!("web-{created}"), *created, *has_links, ending))
    })
}

#[test]
fn a_cron_job_is_judged_by_its_first_three_jobs() {
    let ours = |jobs| cron_job("Applied(NoPodsYet)", jobs);
    let (good_before, bad_before, bad_after) = ((800, true, "Complete"), (850, true, "Failed"), (950, false, "Failed"));
    let good_after = |created| (created, false, "Complete");
    let deleted =
        |scheduled, succeeded| json!({"lastScheduleTime": time(scheduled), "lastSuccessfulTime": time(succeeded)});
    let struggling = merged(job("web-950", 950, false, ""), json!({"status": {"failed": 3}}));
    let broke = [good_before, bad_after];
    let two_good = [good_before, good_after(910), good_after(920)];
    let three_good = [good_after(910), good_after(920), good_after(930)];
    check_transitions([
        ("it is running", ours(&[good_before, (950, false, "")]), ON_PROBATION),
        ("two have succeeded", ours(&two_good).after_a_pass().at(9000), ON_PROBATION),
        ("three have", ours(&three_good).after_a_pass().at(9000), VERIFIED),
        ("three have, within the time of a probation", ours(&three_good), ON_PROBATION),
        ("it failed", ours(&broke), UNDONE),
        ("the first had no work", ours(&[good_before, good_after(910), bad_after]), UNDONE),
        ("the last before it failed too", ours(&[good_before, bad_before, bad_after]), ON_PROBATION),
        (
            "it made up for a start that was missed before the change",
            ours(&[good_before]).beside(job("web-14", 950, false, "Failed")).status(deleted(840, 810)),
            UNDONE,
        ),
        ("its pods keep failing", ours(&[good_before]).beside(struggling), UNDONE),
        ("there was none before it", ours(&[bad_after]), FAILING),
        ("and that has lasted five minutes", ours(&[bad_after]).after_a_pass().at(NOW + 300), UNDONE),
        ("it is from an earlier attempt", ours(&[good_before, (850, false, "Failed")]), ON_PROBATION),
        ("it failed, and is not kept", ours(&[good_before]).status(deleted(950, 800)), UNDONE),
        ("it succeeded, and is not kept", ours(&[good_before]).status(deleted(950, 960)), ON_PROBATION),
        ("it failed over the limit", ours(&broke).over_limit(), FAILING),
        ("it was the owner's release", cron_job("Observing", &broke), FAILING),
        ("a later one succeeded", cron_job("Applied(Failing)", &[bad_after, good_after(990)]), ON_PROBATION),
    ]);
}

#[test]
fn a_failed_job_takes_no_slot_and_counts_as_no_failure() {
    let plan = cron_job("Applied(NoPodsYet)", &[(800, true, "Complete"), (950, false, "Failed")]).plan();
    assert_eq!(plan.summary.demand.usage, Usage::default());
    assert!(plan.report.workloads[0].message.contains("Job web-950 failed (BackoffLimitExceeded)"));
}

#[test]
fn a_workload_that_is_failing_is_restored_whatever_its_strategy_and_the_windows() {
    let closed = json!({"windows": [{"start": "12:00", "end": "13:00"}]});
    let failing = off_in("Applied(Failing)").crashing().mode("Restore").rollout(closed).strategy("Recreate");
    assert_eq!(outcome(&failing.plan()), "Intended(Restore)+Failing, patch");
}
