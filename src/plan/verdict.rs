//! Whether a rollout has worked. It is judged by its pods, because a workload's own status calls a
//! pod with no probe "rolled out" a moment before it crashes.

use super::StartsBlocked;
use super::evidence::{Lineage, PodView};
use crate::api::migration::{Failure, FailureCause, Progress};
use crate::api::policy::Kind;
use crate::inventory::workload::Workload;

/// What a rollout must achieve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// The new pods stay ready for the soak, and none crashes.
    Soaked,
    /// The new pods are ready, and the old ones are gone.
    PodsReplaced,
    /// No pod is left that only a deletion would replace. The new pods need not be ready.
    NoStuckPods,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait(RolloutWait),
    Passed,
    Failed(Failure),
}

/// Why an open rollout has not moved on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RolloutWait {
    /// Our patch has not landed.
    Patch,
    StartsBlocked(StartsBlocked),
    /// Only the workload's revisions can tell whether our patch landed.
    Revisions,
    Paused,
    /// The workload's controller has not seen its latest spec.
    Controller,
    /// The pods were not listed for this plan.
    PodList,
    ReadyPods {
        ready: i32,
        needed: i32,
    },
    Soak {
        until: i64,
    },
    OldPods,
    OwnershipRelease,
}

/// Records in `progress` how far the pods have come, and says where that leaves the rollout.
pub fn judge(
    progress: &mut Progress,
    workload: &Workload,
    pods: &[PodView],
    goal: Goal,
    now: i64,
    can_see_since: i64,
) -> Verdict {
    if goal == Goal::NoStuckPods && stuck_pods(workload, progress, pods).next().is_none() {
        return Verdict::Passed;
    }
    let new_pods = || pods.iter().filter(|pod| pod.lineage == Lineage::Current && is_above_partition(workload, pod));
    if goal == Goal::Soaked
        && let Some(crash) =
            new_pods().filter(|pod| !is_long_running(pod, progress)).find_map(|pod| pod.crash.as_deref())
    {
        return Verdict::Failed(Failure { cause: FailureCause::Crashed, detail: Some(crash.into()) });
    }

    let status = &workload.status;
    let needed = if status.on_delete { status.desired } else { status.pods_to_replace };
    let ready = new_pods().filter(|pod| pod.ready).count() as i32;
    if progress.most_ready.is_none_or(|most| ready > most) {
        progress.most_ready = Some(ready);
        progress.last_progress_at = now;
    }
    let deadline_seconds = progress.timing.deadline_seconds;
    let is_overdue = now >= progress.last_progress_at.max(can_see_since) + i64::from(deadline_seconds);

    if ready >= needed {
        let soak_seconds = i64::from(progress.timing.soak_seconds);
        // The clock counts whole seconds, so only a second more is sure to be enough.
        let until = *progress.all_ready_since.get_or_insert(now) + soak_seconds + 1;
        if goal == Goal::Soaked && soak_seconds > 0 && now < until {
            return Verdict::Wait(RolloutWait::Soak { until });
        }
        // The rollout needs its slot until the old pods are gone, and `minReadySeconds` can keep them for long.
        let old_pods_remain = needed == status.desired && pods.iter().any(|pod| pod.lineage != Lineage::Current);
        return if old_pods_remain && !is_overdue { Verdict::Wait(RolloutWait::OldPods) } else { Verdict::Passed };
    }

    // A long soak outlasts the deadline, and one drained node must not fail it. Pods that keep flapping do.
    let was_soaking = progress.all_ready_since.take().is_some();
    if was_soaking && !progress.soak_was_interrupted {
        progress.soak_was_interrupted = true;
        progress.last_progress_at = now;
    } else if is_overdue {
        let waiting = new_pods().find_map(|pod| pod.waiting.clone());
        let cause = waiting.unwrap_or_else(|| format!("only {ready} of {needed} new pods exist"));
        let detail = format!("no progress for {deadline_seconds}s, and {cause}");
        return Verdict::Failed(Failure { cause: FailureCause::ProgressDeadlineExceeded, detail: Some(detail.into()) });
    }
    Verdict::Wait(RolloutWait::ReadyPods { ready, needed })
}

/// A pod that is ready, and was made long before we began to watch, may have crashed for reasons that aren't ours.
fn is_long_running(pod: &PodView, progress: &Progress) -> bool {
    pod.ready && pod.created < progress.started_at - i64::from(progress.timing.deadline_seconds)
}

/// Allows for a change of spec that leaves the template as it is. An autoscaler makes those all day,
/// so one extends the deadline only when it brings new pods to wait for.
pub fn allow_for_edit(progress: &mut Progress, pods: &[PodView], now: i64) {
    // After `kubectl rollout restart`, the pods that we counted belong to another revision.
    let was_restarted = progress.most_ready > Some(0) && pods.iter().any(|pod| pod.lineage == Lineage::Other);
    if was_restarted {
        progress.most_ready = Some(0);
    }
    if was_restarted || progress.all_ready_since.is_some() {
        progress.last_progress_at = now;
    }
}

/// Whether a rollout reaches this pod. Only a StatefulSet has a partition.
fn is_above_partition(workload: &Workload, pod: &PodView) -> bool {
    let ordinal = || pod.name.rsplit('-').next()?.parse::<i64>().ok();
    workload.kind != Kind::StatefulSet || ordinal().is_some_and(|ordinal| ordinal >= workload.status.first_ordinal)
}

/// A StatefulSet never replaces an unready pod, so those of the revision that we replaced must be deleted.
pub fn stuck_pods<'a>(
    workload: &'a Workload,
    progress: &Progress,
    pods: &'a [PodView],
) -> impl Iterator<Item = &'a PodView> + use<'a> {
    /// This allows for clocks that differ, and for a pod that was being created as we patched.
    const SLACK_SECONDS: i64 = 10;
    let started_at = progress.started_at;
    pods.iter().filter(move |pod| {
        // The controller may make a deleted pod again from the old revision. That one gets time to start.
        let has_had_time = pod.created <= started_at + SLACK_SECONDS || pod.crash.is_some();
        workload.kind == Kind::StatefulSet
            && pod.lineage == Lineage::Replaced
            && !pod.ready
            && !workload.status.on_delete
            && is_above_partition(workload, pod)
            && has_had_time
    })
}
