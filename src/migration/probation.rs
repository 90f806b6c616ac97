//! Watches the pods of a workload that has lost its links, whoever set the field and whatever has become of it since.
//! This finds failures and ends them. `undo.rs` decides what is done about one.

use super::{Effects, PlanContext, WorkloadPlan};
use crate::api::ledger::{Failure, FailureCause, JobCount, LedgerEntry, Migration, Probation, StartedBy, Stopwatch};
use crate::api::policy::Kind;
use crate::health::pod::{Condition, Symptom};
use crate::health::workload::Health;
use crate::health::{current, jobs};
use crate::inventory::workload::LinksField;

/// A CronJob's first Jobs may have no work to do.
const JOBS_ON_PROBATION: u8 = 3;

/// A probation that begins now. The pods that still have links are those to compare with.
pub(super) fn begin(started_by: StartedBy, plan: &WorkloadPlan, context: &PlanContext) -> Box<Probation> {
    let baseline = plan.take_baseline(true, context);
    Box::new(Probation { started_by, has_earlier_pods: baseline.is_some(), baseline, ..Probation::default() })
}

/// Starts, carries on or ends the workload's probation, and says in `plan.failure` how it is failing.
pub(super) fn advance(plan: &mut WorkloadPlan, context: &PlanContext, effects: &mut Effects) {
    let workload = plan.workload;
    if context.can_see_pods() && !plan.is_view_stale() && workload.is_mutable() {
        let stored = plan.entry.as_ref().and_then(|entry| entry.probation.clone());
        let begun = || is_losing_links(plan, context.now()).then(|| begin(StartedBy::Owner, plan, context));
        let probation = stored.or_else(begun).and_then(|probation| carry_on(probation, plan, context, effects));
        let untouched = || LedgerEntry::new(Migration::Untouched, workload.generation, workload.template_hash);
        let entry = LedgerEntry { probation, ..plan.entry.take().unwrap_or_else(untouched) };
        plan.entry = Some(entry).filter(|entry| entry.migration != Migration::Untouched || entry.probation.is_some());
    }
    let on_probation = plan.probation().and_then(|probation| probation.failure.as_deref()).cloned();
    let failure = on_probation.or_else(|| failure_for_want_of_a_link(plan, context, effects));
    plan.failure = plan.failure.take().or(failure);
}

fn is_losing_links(plan: &WorkloadPlan, now: i64) -> bool {
    // No probation ends sooner than this, so the same loss never starts a second.
    let is_recent = plan.workload.lost_links_at.is_some_and(|time| now < time + plan.soak_and_probation_seconds());
    plan.policy.is_some() && plan.workload.links_field.is_off() && (is_recent || count_pods_with_links(plan) > 0)
}

fn count_pods_with_links(plan: &WorkloadPlan) -> u32 {
    plan.pods.iter().filter(|pod| pod.pod.origin.has_links).count() as u32
}

/// After its probation, a failure is put down to the loss of links only if the workload is known to need one.
fn failure_for_want_of_a_link(plan: &WorkloadPlan, context: &PlanContext, effects: &mut Effects) -> Option<Failure> {
    let workload = plan.workload;
    let is_watched =
        workload.links_field == LinksField::OurFalse || (workload.links_field.is_off() && plan.policy.is_some());
    if !is_watched || !workload.kind.has_revisions() || !plan.needs_links_back() {
        return None;
    }
    let health = plan.health_without_links(context);
    effects.replan_by(health.changes_at);
    health.failure(plan.excused(&health))
}

/// What the pods or the Jobs with links off show now.
enum Seen {
    Failing(Failure),
    Well,
    NotYetKnown,
}

/// `None` once the probation has ended.
fn carry_on(
    mut probation: Box<Probation>,
    plan: &WorkloadPlan,
    context: &PlanContext,
    effects: &mut Effects,
) -> Option<Box<Probation>> {
    if plan.workload.kind == Kind::CronJob && !probation.has_earlier_pods {
        // A Job with links may have been running when the template changed.
        probation.baseline = jobs::baseline(plan.workload, plan.runs);
        probation.has_earlier_pods = probation.baseline.is_some();
    }
    let baseline = probation.baseline.clone();
    let health = plan.health(baseline.as_deref(), plan.pods_without_links(), context);
    effects.replan_by(health.changes_at);
    let seen = match plan.workload.kind {
        Kind::CronJob => watch_jobs(&mut probation, plan, &health, effects),
        _ => watch_pods(&mut probation, plan, &health, effects),
    };
    let ends_at = ends_at(&probation, plan, &health);
    effects.replan_by(ends_at.filter(|time| *time > context.now()));
    let has_served_its_time = ends_at.is_some_and(|time| time <= context.now());

    let has_links_again = !plan.workload.links_field.is_off();
    match seen {
        Seen::Failing(_) if probation.failure.is_some() || has_served_its_time => {}
        Seen::Failing(failure) => probation.failure = Some(Box::new(failure)),
        // Only the operator has seen the lapses of the last minutes, so no command calls a failure over.
        _ if probation.failure.is_some() && context.operator().is_none() => {}
        _ if has_links_again => {
            if probation.failure.is_some() && have_new_pods_shown_themselves(plan, context) {
                probation.failure = None;
            }
        }
        Seen::NotYetKnown => {}
        Seen::Well => {
            (probation.has_run_well, probation.has_earlier_pods) = (true, true);
            if probation.started_by == StartedBy::Heal {
                // To undo a heal that has worked would only bring the first failure back.
                probation.started_by = StartedBy::Owner;
            }
            if probation.failure.take().is_some() {
                probation.good = Stopwatch { seconds: 0, since: Some(context.now()) };
                effects.replan_by(context.now());
            }
        }
    }
    // While pods with links remain, it is only dormant. It starts again when the next of them is replaced.
    let is_open = matches!(plan.migration(), Some(Migration::Rolling { .. }));
    let has_ended = if has_links_again {
        health.pods.is_empty()
    } else {
        has_served_its_time && probation.pods_with_links == 0 && !is_open
    };
    (probation.failure.is_some() || !has_ended).then_some(probation)
}

/// When the probation will have lasted long enough, if nothing happens.
///
/// Trouble near its end gets as long again to prove itself. With the default of 31 minutes, a program that first
/// crashes after 29 is watched until its second crash, and a healthy one is never watched for more than 62.
fn ends_at(probation: &Probation, plan: &WorkloadPlan, health: &Health) -> Option<i64> {
    /// This allows for the kubelet's backoff, and for the time that a restarted program takes to start.
    const SLACK_SECONDS: i64 = 300;
    let jobs_are_enough = probation.jobs.as_ref().is_none_or(|jobs| jobs.succeeded >= JOBS_ON_PROBATION);
    let (clock, length) = (health.judge.clock, plan.soak_and_probation_seconds());
    if !probation.has_run_well || probation.failure.is_some() || (!jobs_are_enough && plan.probation_seconds() > 0) {
        return None;
    }
    let counted = clock.read(probation.good);
    let time_when =
        |seconds: i64| (counted >= seconds || probation.good.since.is_some()).then(|| clock.now + seconds - counted);
    let has_starting_pod = health.count(|pod| pod.is_undecided() || pod.is_failing()) > plan.excused(health);
    let quiet_at = (!has_starting_pod).then(|| health.quiet_at(length, 0));
    let if_quiet = time_when(length).zip(quiet_at).map(|(served, quiet)| served.max(quiet));
    if_quiet.into_iter().chain(time_when(2 * length + SLACK_SECONDS.min(length))).min()
}

/// After links have come back, a failure ends once a pod with links has shown whether it runs.
fn have_new_pods_shown_themselves(plan: &WorkloadPlan, context: &PlanContext) -> bool {
    let health = plan.health(plan.baseline(), current(plan.pods), context);
    let status = &plan.workload.status;
    status.is_observed && (status.desired == 0 || health.pods.iter().any(|pod| !pod.is_undecided()))
}

fn watch_pods(probation: &mut Probation, plan: &WorkloadPlan, health: &Health, effects: &mut Effects) -> Seen {
    let (clock, status) = (health.judge.clock, &plan.workload.status);
    let pods_with_links = count_pods_with_links(plan);
    let good_since = health.pods.iter().filter_map(|pod| pod.good_since()).min();
    if pods_with_links < probation.pods_with_links {
        probation.good = Stopwatch::default();
    }
    probation.pods_with_links = pods_with_links;
    // Nothing vouches for the time before the present pods were good, in which no operator may have been running.
    probation.good.since = probation.good.since.map(|since| since.max(good_since.unwrap_or(since)));
    clock.run_if(good_since.is_some(), &mut probation.good);
    probation.has_earlier_pods &= status.desired > 0;

    let is_starting = |condition| matches!(condition, Condition::Starting | Condition::Failing(Symptom::OutOfTime));
    let starting = health.pods.iter().find(|pod| is_starting(pod.condition));
    clock.run_if(starting.is_some(), &mut probation.starting);
    if health.pods.iter().any(|pod| pod.is_ready()) {
        probation.starting = Stopwatch::default();
    }

    let excused = plan.excused(health);
    if let Some(failure) = health.failure(excused) {
        return Seen::Failing(failure);
    }
    if let Some(pod) = starting.filter(|_| probation.starting.since.is_some() && excused == 0) {
        let deadline = clock.deadline(clock.now, health.judge.start_seconds - clock.read(probation.starting));
        if deadline <= clock.now {
            let detail = format!("{}, and its pods have run out of time to start", pod.describe());
            return Seen::Failing(Failure::new(FailureCause::ProgressDeadlineExceeded, detail, clock.now));
        }
        effects.replan_by(deadline);
    }
    let recovers_at = health.recovers_at(excused);
    effects.replan_by(recovers_at.filter(|time| *time > clock.now));
    let is_well = recovers_at.is_some_and(|time| time <= clock.now);
    if is_well && (probation.failure.is_some() || !plan.is_in_unfinished_rollout()) {
        Seen::Well
    } else {
        Seen::NotYetKnown
    }
}

fn watch_jobs(probation: &mut Probation, plan: &WorkloadPlan, health: &Health, effects: &mut Effects) -> Seen {
    let (workload, now) = (plan.workload, health.judge.clock.now);
    let changed_at = workload.changed_annotation.as_ref().filter(|_| workload.links_field == LinksField::OurFalse);
    let changed_at = changed_at.and_then(|text| text.parse::<jiff::Timestamp>().ok());
    let first = JobCount { counted_until: changed_at.map_or(now, jiff::Timestamp::as_second), succeeded: 0 };
    let count = probation.jobs.get_or_insert_with(|| Box::new(first));
    probation.pods_with_links = count_pods_with_links(plan);
    let mut last_failure = None;
    for job in jobs::ended(workload, plan.runs, false, count.counted_until) {
        if let Ok(seconds) = job.outcome {
            // It is no longer a CronJob that fails anyway.
            if let Some(baseline) = probation.baseline.as_mut().filter(|baseline| baseline.unwell_percent > 0) {
                **baseline = jobs::baseline_of_good_job(seconds);
            }
            (count.counted_until, count.succeeded) = (job.created + 1, count.succeeded.saturating_add(1));
            probation.good.since.get_or_insert(now);
        }
        last_failure = Some(job.outcome.err());
    }
    effects.replan_by(jobs::overrun_at(health).filter(|time| *time > now));

    // A Job that has ended is history once links are back.
    let ended = last_failure.clone().flatten().filter(|_| workload.links_field.is_off());
    let was_failing_before = probation.baseline.as_ref().is_some_and(|baseline| baseline.unwell_percent > 0);
    match jobs::trouble_in_running(plan.runs, health).or(ended).filter(|_| !was_failing_before) {
        Some(detail) => Seen::Failing(Failure::new(FailureCause::JobFailed, detail, now)),
        None if last_failure == Some(None) => Seen::Well,
        None => Seen::NotYetKnown,
    }
}
