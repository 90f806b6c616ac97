//! Which failed changes are undone now. An undo waits for no slot, window or count of failures: only for the one before it.

use super::classify::Classification;
use super::{Effects, PlanContext, WorkloadPlan, transitions};
use crate::api::ledger::{Change, FailureCause, Migration, StartedBy, Undo};
use crate::api::policy::Kind;
use crate::health::pod::{CREATION_SECONDS, Condition};
use crate::health::{baseline, current};

/// With no earlier pods to compare with, a failure must last this long. Its database may be waking up too.
const COLD_START_SECONDS: i64 = 300;
/// Failures that begin within this long of each other are taken to have one cause.
const SAME_CAUSE_SECONDS: i64 = 300;

/// Why a change of ours that has failed, or is blocked, is not undone. Times are Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UndoWait {
    /// None of its pods is failing now, though they have not yet been good for long enough.
    MayHaveRecovered,
    /// Under half of its pods are failing. It counts toward `maxFailures`.
    FewPods,
    ColdStart {
        until: i64,
    },
    /// An undo would take a Ready member from a StatefulSet that is short of one.
    MemberAway,
    OverLimit,
    /// The brake or its policy stops the undo of a change that had ended.
    Stopped,
    /// An undo did not cure a workload of this namespace that began to fail at about the same time.
    SameCause,
    /// Too many undos in the cluster have not cured.
    TooManyUncured,
    Turn,
}

pub(super) fn schedule(plans: &mut [WorkloadPlan], context: &PlanContext, effects: &mut Effects) {
    let mut is_turn_taken = plans.iter().any(|plan| has_the_turn(plan, context, effects));
    let mut uncured: Vec<_> = plans.iter().filter_map(WorkloadPlan::uncured_since).collect();
    uncured.sort_unstable();
    let mut queue: Vec<_> = plans.iter_mut().filter_map(|plan| Some((undo_for(plan, context)?, plan))).collect();
    // Those that serve nothing go first, and then those that have waited longest.
    queue.sort_by_key(|(undo, plan)| (plan.pods.iter().any(|pod| pod.pod.is_ready()), undo.failure().since));

    for (undo, plan) in queue {
        let restarts_pods = plan.workload.status.pods_to_replace > 0;
        let turn = (is_turn_taken && restarts_pods).then_some(UndoWait::Turn);
        plan.undo_wait = reason_to_wait(plan, &undo, &uncured, context).or(turn);
        match plan.undo_wait {
            Some(UndoWait::ColdStart { until }) => effects.replan_by(Some(until).filter(|time| *time > context.now())),
            Some(UndoWait::TooManyUncured) => effects.waits_for_fewer_failures = true,
            Some(_) => {}
            None if context.operator().is_some() && context.can_see_pods() => {
                effects.request_patch(plan.workload, (&undo).into(), context);
                transitions::intend_undo(plan, undo);
                plan.classification = Classification::RollingBack;
                is_turn_taken |= restarts_pods;
            }
            None => {}
        }
    }
}

/// The undo that the workload's failure calls for, if the change was ours and still stands.
fn undo_for(plan: &WorkloadPlan, context: &PlanContext) -> Option<Undo> {
    if plan.is_view_stale() || plan.workload.paused {
        return None;
    }
    let probation = plan.probation().filter(|probation| probation.started_by != StartedBy::Owner);
    let failure = probation.and_then(|probation| probation.failure.clone());
    let mut failure = match plan.migration()? {
        Migration::Rolling { change: Change::Restore(_), .. } => {
            return plan.rollout_failure.clone().map(Undo::Restore);
        }
        Migration::Rolling { .. } => failure.or_else(|| plan.rollout_failure.clone())?,
        Migration::Applied => failure?,
        _ => return None,
    };
    if failure.cause != FailureCause::Blocked {
        // The pod that failed first may be gone by now.
        let seen_now = plan.health_without_links(context).failure(0).filter(|_| plan.workload.kind != Kind::CronJob);
        failure.detail = seen_now.and_then(|seen| seen.detail).or(failure.detail);
        if probation?.started_by == StartedBy::Heal {
            failure.cause = FailureCause::StillDown;
        }
    }
    if let Some(baseline) = plan.baseline() {
        baseline::note_other_image(&mut failure, baseline, plan.pods);
    }
    Some(Undo::Disable(failure))
}

/// `uncured` has the times at which the failures began that an undo in this namespace didn't cure, in order.
fn reason_to_wait(plan: &WorkloadPlan, undo: &Undo, uncured: &[i64], context: &PlanContext) -> Option<UndoWait> {
    let (failure, is_disable) = (undo.failure(), matches!(undo, Undo::Disable(_)));
    if is_disable && context.is_over_limit {
        return Some(UndoWait::OverLimit);
    }
    if is_disable
        && failure.cause != FailureCause::Blocked
        && let Some(wait) = wait_for_evidence(plan, failure.since, context)
    {
        return Some(wait);
    }
    if would_take_a_member(plan, context) {
        return Some(UndoWait::MemberAway);
    }
    if plan.migration() != Some(&Migration::Applied) {
        return None;
    }
    let next_uncured = uncured.get(uncured.partition_point(|since| *since < failure.since - SAME_CAUSE_SECONDS));
    let cluster_allows = context.operator().map_or(i64::MAX, |operator| operator.allowance.available.uncured);
    if context.brake.is_some() || !plan.may_start() {
        Some(UndoWait::Stopped)
    } else if plan.needs_links_back() {
        None
    } else if next_uncured.is_some_and(|since| *since <= failure.since + SAME_CAUSE_SECONDS) {
        Some(UndoWait::SameCause)
    } else {
        (uncured.len() as i64 >= cluster_allows).then_some(UndoWait::TooManyUncured)
    }
}

fn wait_for_evidence(plan: &WorkloadPlan, failing_since: i64, context: &PlanContext) -> Option<UndoWait> {
    let (health, probation) = (plan.health_without_links(context), plan.probation()?);
    let clock = health.judge.clock;
    let is_out_of_time = clock.read(probation.starting) >= health.judge.start_seconds;
    let is_judged_by_pods = plan.workload.kind != Kind::CronJob && !is_out_of_time;
    let (failing, running) = (health.count(|pod| pod.is_failing()), health.count(|pod| pod.is_running()));
    let is_serving = plan.pods.iter().any(|pod| pod.pod.is_ready());
    if is_judged_by_pods && failing == 0 {
        return Some(UndoWait::MayHaveRecovered);
    }
    if is_judged_by_pods && failing * 2 < running && is_serving {
        return Some(UndoWait::FewPods);
    }
    // A pod counts as failing for a while after it has come up, but its failure has then not lasted.
    let has_come_up = is_judged_by_pods && health.pods.iter().all(|pod| !pod.is_failing() || pod.is_ready());
    let until = clock.time_after(failing_since, COLD_START_SECONDS);
    let is_cold = !probation.has_earlier_pods && !is_out_of_time;
    (is_cold && (clock.now < until || has_come_up)).then_some(UndoWait::ColdStart { until })
}

/// A StatefulSet's controller may replace a Ready member whatever the others are doing.
fn would_take_a_member(plan: &WorkloadPlan, context: &PlanContext) -> bool {
    let workload = plan.workload;
    if workload.kind != Kind::StatefulSet || workload.status.on_delete {
        return false;
    }
    let changed = plan.health(plan.baseline(), current(plan.pods), context);
    let ready = plan.pods.iter().filter(|pod| pod.pod.is_ready()).count();
    let down_by_our_change = changed.count(|pod| pod.is_failing() && !pod.is_ready());
    changed.pods.iter().any(|pod| pod.is_ready()) && ready + down_by_our_change < workload.status.desired as usize
}

/// A turn ends when the undo's first pod has been good for a soak, or is failing or blocked.
fn has_the_turn(plan: &WorkloadPlan, context: &PlanContext, effects: &mut Effects) -> bool {
    let (workload, now) = (plan.workload, context.now());
    let status = &workload.status;
    if status.pods_to_replace == 0 || workload.paused || status.create_failure.is_some() {
        return false;
    }
    let (start, started_at) = match plan.migration() {
        Some(Migration::UndoIntended { .. }) => return context.refusal(&workload.uid).is_none(),
        Some(Migration::Undoing { start, progress, .. }) => (start, progress.started_at),
        _ => return false,
    };
    let new_pods = plan.pods_like_template().filter(|_| status.is_observed);
    let health = plan.health(start.baseline.as_deref(), new_pods, context);
    if health.pods.iter().any(|pod| pod.is_failing() || pod.condition == Condition::Blocked) {
        return false;
    }
    let no_pod_comes_at =
        health.pods.is_empty().then(|| started_at + i64::from(status.slack_seconds) + CREATION_SECONDS);
    let ends_at = health.good_for(health.judge.timing.recovery_seconds(), 1).or(no_pod_comes_at);
    effects.replan_by(ends_at.filter(|time| *time > now));
    ends_at.is_none_or(|time| now < time)
}
