//! A restart that turns links off starts only from full health, so that whatever fails afterwards can be put down to it.

use super::classify::{Classification, Wait};
use super::{PlanContext, WorkloadPlan};
use crate::api::ledger::{LedgerEntries, LedgerEntry, Migration, StartedBy};
use crate::health::workload::{nth_latest, tolerated};

/// After a restart in one workload that we have changed, the next waits this long. It may be the first of a crash loop.
const CALM_SECONDS: i64 = 600;
/// A workload that has waited this long on its own health or its budget no longer keeps its policy from being complete.
const LONG_WAIT_SECONDS: i64 = 86_400;

/// What a workload waits for, with the words or the name that its message needs.
pub type Obstacle = (Wait, Box<str>);

/// Why the workload's pods are not whole and steady, if they aren't.
pub(super) fn wait_for_health(plan: &WorkloadPlan, context: &PlanContext) -> Option<Obstacle> {
    let (now, wanted) = (context.now(), plan.workload.status.desired as usize);
    let baseline = plan.take_baseline(true, context);
    let health = plan.health(baseline.as_deref(), plan.pods, context);
    let (excused, soak) = (tolerated(plan.workload, wanted), i64::from(health.judge.timing.soak_seconds));

    let whole_at = health.good_for(soak, wanted - excused);
    if whole_at.is_none() {
        let unwell = health.pods.iter().filter(|pod| pod.good_since().is_none()).min_by_key(|pod| pod.is_undecided());
        let cause = unwell.map_or_else(|| format!("it lacks some of its {wanted} pods"), |pod| pod.describe());
        let will_pass = health.count(|pod| pod.good_since().is_some() || pod.is_undecided()) >= wanted - excused;
        let expected_at = will_pass.then(|| now + soak.max(1));
        return Some((Wait::NotWhole { expected_at, look_again_at: health.changes_at }, cause.into()));
    }
    let steady_at = health.steady_at(excused);
    if steady_at > now {
        return Some((Wait::NotSteady { until: steady_at.max(whole_at?) }, Box::default()));
    }
    whole_at.filter(|time| *time > now).map(|until| (Wait::FirstSoak { until }, Box::default()))
}

/// The workload on probation for a change of ours that keeps the namespace from being calm, if one does.
pub(super) fn wait_for_calm(plans: &[WorkloadPlan], context: &PlanContext) -> Option<Obstacle> {
    let mut last_restart: Option<(i64, &WorkloadPlan)> = None;
    let is_ours =
        |plan: &&WorkloadPlan| plan.probation().is_some_and(|probation| probation.started_by == StartedBy::Operator);
    for plan in plans.iter().filter(|plan| plan.workload.kind.has_revisions()).filter(is_ours) {
        if plan.failure.is_some() && plan.workload.status.desired > 0 {
            return Some((Wait::NotCalm { until: None }, plan.workload.kind_and_name().into()));
        }
        let health = plan.health_without_links(context);
        let restarts = health.pods.iter().filter_map(|one| health.judge.last_restart(one.pod.pod));
        if let Some(time) = nth_latest(restarts, tolerated(plan.workload, health.pods.len()))
            && last_restart.is_none_or(|(last, _)| last < time)
        {
            last_restart = Some((time, plan));
        }
    }
    let (time, plan) = last_restart.filter(|(time, _)| context.now() < time + CALM_SECONDS)?;
    Some((Wait::NotCalm { until: Some(time + CALM_SECONDS) }, plan.workload.kind_and_name().into()))
}

/// Keeps an entry for a workload that waits on its own health or its budget, and notes when that wait will have lasted a day.
pub(super) fn time_wait(plan: &mut WorkloadPlan, stored: &LedgerEntries, now: i64) -> Option<(String, LedgerEntry)> {
    let Classification::Pending(wait) = plan.classification else { return None };
    let passes_by_itself = match wait {
        Wait::FirstSoak { .. } | Wait::NotWhole { expected_at: Some(_), .. } => true,
        Wait::Down(_) | Wait::NotWhole { .. } | Wait::NotSteady { .. } | Wait::Budget => false,
        _ => return None,
    };
    let key = format!("{}:unwell", plan.workload.kind_and_name());
    let since = match stored.get(&key).map(|entry| &entry.migration) {
        Some(Migration::Unwell(since)) => *since,
        _ if passes_by_itself => return None,
        _ => now,
    };
    plan.left_from = Some(since + LONG_WAIT_SECONDS);
    Some((key, LedgerEntry::new(Migration::Unwell(since), 0, 0)))
}
