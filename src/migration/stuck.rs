//! Which pod of a StatefulSet to delete. Its controller never replaces an unready pod, so a patch alone can't
//! mend one. But a member that is unready may only be holding an election, and to delete it could cost the quorum.

use super::{Action, Effects, PlanContext, WorkloadPlan};
use crate::api::ledger::{Change, Migration, StartedBy};
use crate::api::policy::Kind;
use crate::health::pod::{Condition, Symptom};
use crate::health::workload::JudgedPod;
use crate::health::{Lineage, WorkloadPod, ordinal};

/// Asks for the deletion of the stuck pod with the lowest ordinal, once the last one's replacement has started.
pub(super) fn delete_next(plan: &WorkloadPlan, context: &PlanContext, effects: &mut Effects) {
    let (workload, status) = (plan.workload, &plan.workload.status);
    let can_tell =
        context.operator().is_some() && context.can_see_pods() && status.is_observed && !plan.is_view_stale();
    if workload.kind != Kind::StatefulSet || status.on_delete || !can_tell || !is_being_repaired(plan, context) {
        return;
    }
    let is_from_before = |has_links: bool| has_links == workload.links_field.is_off();
    let replaced =
        plan.pods.iter().filter(|pod| pod.lineage == Lineage::Old && is_from_before(pod.pod.origin.has_links));
    let comes_back = comes_back_unchanged(plan);
    let health = plan.health(plan.baseline(), replaced.filter(|pod| !pod.pod.is_ready() && !comes_back(pod)), context);
    effects.replan_by(health.changes_at);

    let is_known_to_fail = plan.failure.is_some() || matches!(plan.migration(), Some(Migration::Undoing { .. }));
    let mut is_stuck = |pod: &&JudgedPod| match pod.condition {
        Condition::Failing(Symptom::Unready) if !is_known_to_fail => {
            let deadline = health.judge.clock.deadline(pod.pod.pod.readiness_since, health.judge.start_seconds);
            effects.replan_by(Some(deadline).filter(|time| *time > context.now()));
            deadline <= context.now()
        }
        // A pod with no node is deleted at once. The controller may still count it, and make it from the old revision.
        Condition::Blocked => status.remade_revision.as_deref() != Some(&pod.pod.pod.origin.revision_hash),
        condition => matches!(condition, Condition::Failing(_)),
    };
    let stuck = health.pods.iter().filter(&mut is_stuck).filter_map(|one| Some((ordinal(one.pod.name)?, one.pod)));
    if let Some((ordinal, pod)) = stuck.min_by_key(|(ordinal, _)| *ordinal)
        && let Some(details) = &pod.pod.details
        && have_pods_started_below(plan, ordinal)
    {
        effects.actions.push(Action::DeletePod { name: pod.name.clone(), uid: details.uid.clone() });
    }
}

/// Says whether a pod, if deleted, would be made again from the revision that it has.
///
/// With `updateStrategy: {type: RollingUpdate}` and no more, the controller counts the pods that remain of its last whole
/// revision, and makes that many of the lowest ordinals from it. So of three such pods only the last can be replaced.
pub fn comes_back_unchanged<'p>(plan: &'p WorkloadPlan) -> impl Fn(&WorkloadPod) -> bool + use<'p> {
    let status = &plan.workload.status;
    let is_of_remade_revision =
        move |pod: &WorkloadPod| status.remade_revision.as_deref() == Some(&pod.pod.origin.revision_hash);
    let others = plan.pods.iter().filter(|pod| is_of_remade_revision(pod)).count() as i64 - 1;
    move |pod| {
        is_of_remade_revision(pod) && ordinal(pod.name).is_some_and(|ordinal| ordinal < status.first_ordinal + others)
    }
}

/// An ordinary change deletes no pod. But over the limit, one that has links and is down can never come up.
fn is_being_repaired(plan: &WorkloadPlan, context: &PlanContext) -> bool {
    match plan.migration() {
        Some(Migration::Rolling { change: Change::Disable, start, .. }) => start.is_heal || context.is_over_limit,
        Some(Migration::Rolling { .. } | Migration::Undoing { .. }) => true,
        // The template has its links again, whoever saw to that, and a pod is left from our change.
        _ => {
            !plan.workload.links_field.is_off()
                && plan.failure.is_some()
                && plan.probation().is_some_and(|probation| probation.started_by != StartedBy::Owner)
        }
    }
}

/// Whether each pod that we may have deleted before this one has a replacement that has started.
fn have_pods_started_below(plan: &WorkloadPlan, limit: i64) -> bool {
    let lower = plan.workload.status.first_ordinal..limit;
    let settled = plan.pods.iter().filter(|pod| {
        let has_started =
            pod.pod.details.as_ref().is_none_or(|details| details.first_run_at.or(pod.pod.restarted_at()).is_some());
        ordinal(pod.name).is_some_and(|ordinal| lower.contains(&ordinal))
            && (pod.lineage == Lineage::Old || has_started)
    });
    settled.count() as i64 >= lower.end - lower.start
}
