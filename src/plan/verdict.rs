//! Whether a rollout has worked, judged from its pods: rollout status calls a pod with no probe
//! "rolled out" a moment before it crashes.

use super::evidence::{Lineage, PodView};
use crate::api::ledger::Run;
use crate::api::policy::Kind;
use crate::api::report::Reason;
use crate::inventory::workload::Workload;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait,
    Passed,
    Failed(Reason, String),
}

/// Records progress in `run`, and says where that leaves it. With `soaks` false, all that counts is
/// that the pods have been replaced.
pub fn judge(
    run: &mut Run,
    workload: &Workload,
    pods: &[PodView],
    soaks: bool,
    now: i64,
    steady_since: i64,
) -> Verdict {
    let new = || pods.iter().filter(|pod| pod.lineage == Lineage::Current && is_reached(workload, pod));
    // A pod that was running well long before we began to watch has a past that isn't our concern.
    let is_veteran = |pod: &PodView| pod.ready && pod.created < run.since - i64::from(run.deadline);
    if let Some(crash) = new().filter(|pod| soaks && !is_veteran(pod)).find_map(|pod| pod.crash.clone()) {
        return Verdict::Failed(Reason::Crashed, crash);
    }
    let status = &workload.status;
    let target = if status.on_delete { status.desired } else { status.pods_to_replace };
    let ready = new().filter(|pod| pod.ready).count() as i32;
    if ready > run.high {
        (run.high, run.progress_at) = (ready, now);
    }
    // Until the old pods are gone the rollout still needs its slot. `minReadySeconds` can hold them for long.
    let old_pods_remain = target == status.desired && pods.iter().any(|pod| pod.lineage != Lineage::Current);
    let is_overdue = now >= run.progress_at.max(steady_since) + i64::from(run.deadline);
    if ready >= target {
        let since = *run.ready_since.get_or_insert(now);
        // The clock counts whole seconds, so only a second more is sure to be enough.
        let has_soaked = !soaks || run.soak == 0 || now > since + i64::from(run.soak);
        return if has_soaked && (!old_pods_remain || is_overdue) { Verdict::Passed } else { Verdict::Wait };
    }
    // A long soak outlasts the deadline, and one drained node must not fail it. Pods that keep flapping do.
    if run.ready_since.take().is_some() && !std::mem::replace(&mut run.relapsed, true) {
        run.progress_at = now;
        return Verdict::Wait;
    }
    if !is_overdue {
        return Verdict::Wait;
    }
    let cause =
        new().find_map(|pod| pod.waiting.clone()).unwrap_or_else(|| format!("only {ready} of {target} new pods exist"));
    Verdict::Failed(Reason::ProgressDeadlineExceeded, format!("no progress for {}s, and {cause}", run.deadline))
}

/// For a change of spec that leaves the template as it is. An autoscaler makes those all day, so
/// they buy time only when they bring new work.
pub fn allow_for_edit(run: &mut Run, pods: &[PodView], now: i64) {
    let has_restarted = run.high > 0 && pods.iter().any(|pod| pod.lineage == Lineage::Other);
    if has_restarted {
        run.high = 0;
    }
    if has_restarted || run.ready_since.is_some() {
        run.progress_at = now;
    }
}

/// False for a StatefulSet's pod below the partition.
fn is_reached(workload: &Workload, pod: &PodView) -> bool {
    let ordinal = || pod.name.rsplit('-').next()?.parse::<i64>().ok();
    workload.kind != Kind::StatefulSet || ordinal().is_some_and(|ordinal| ordinal >= workload.status.first_ordinal)
}

/// A StatefulSet never replaces an unready pod, so those of the revision that we replaced must be deleted.
pub fn stuck<'a>(workload: &'a Workload, run: &'a Run, pods: &'a [PodView]) -> impl Iterator<Item = &'a PodView> {
    /// For clocks that differ, and for a pod that was being created as we patched.
    const SLACK: i64 = 10;
    pods.iter().filter(move |pod| {
        // The controller may make a deleted pod again from the old revision. Give that one time to start.
        let has_had_time = pod.created <= run.since + SLACK || pod.crash.is_some();
        workload.kind == Kind::StatefulSet
            && pod.lineage == Lineage::Replaced
            && !pod.ready
            && !workload.status.on_delete
            && is_reached(workload, pod)
            && has_had_time
    })
}
