//! Which pod of a StatefulSet to delete. Its controller never replaces an unready pod, so a patch alone can't
//! mend one. But a member that is unready may only be holding an election, and to delete it could cost the quorum.

use super::pod::{Tolerance, is_unable_to_start};
use super::probation::Answer;
use super::verdict::Judge;
use super::{Lineage, WorkloadPod, ordinal};
use crate::api::ledger::RolloutProgress;
use crate::api::policy::Kind;

/// What it takes to call a pod crashing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crashing {
    /// In an undo, where the revision is known to have failed.
    OneCrash,
    CrashLoop,
}

impl<'a> Judge<'a> {
    /// The unready pods of the revision that our patch replaced, which only a deletion would replace.
    pub fn unready_replaced_pods(&self) -> impl Iterator<Item = &'a WorkloadPod<'a>> + use<'a> {
        let judge = *self;
        let needs_deletions = self.workload.kind == Kind::StatefulSet && !self.workload.status.on_delete;
        self.pods
            .iter()
            .filter(move |pod| needs_deletions && judge.is_from_before_our_patch(pod) && !pod.pod.is_ready())
    }

    /// The one pod to delete next. It is the stuck pod with the lowest ordinal.
    pub fn pod_to_delete(&self, progress: &RolloutProgress, crashing: Crashing) -> Answer<&'a WorkloadPod<'a>> {
        let now = self.tolerance.now;
        let mut pods: Vec<_> = self.unready_replaced_pods().filter_map(|pod| Some((ordinal(pod.name)?, pod))).collect();
        pods.sort_by_key(|(ordinal, _)| *ordinal);
        let overdue_at = |pod: &WorkloadPod| pod.pod.readiness_since + i64::from(progress.timing.deadline_seconds);
        for (ordinal, pod) in &pods {
            let is_crashing = match crashing {
                Crashing::OneCrash if has_just_crashed(pod) => true,
                _ => Tolerance { baseline: None, now }.unexplained_crash_loop(pod).is_some(),
            };
            if is_crashing || is_unable_to_start(pod) || overdue_at(pod) <= now {
                return if self.have_pods_started_below(*ordinal) { Answer::Yes(pod) } else { Answer::No };
            }
            // It will soon be either ready or in a crash loop, and in that case it comes first.
            if has_just_crashed(pod) {
                break;
            }
        }
        let times = pods.iter().map(|(_, pod)| overdue_at(pod));
        times.filter(|time| *time > now).min().map_or(Answer::No, Answer::NotBefore)
    }

    /// Whether each pod that we may have deleted before this one has a replacement that has started.
    fn have_pods_started_below(&self, limit: i64) -> bool {
        let lower = self.workload.status.first_ordinal..limit;
        let has_started = |pod: &WorkloadPod| pod.pod.details.as_ref().is_none_or(|details| details.has_started);
        let settled = self.pods.iter().filter(|pod| {
            ordinal(pod.name).is_some_and(|ordinal| lower.contains(&ordinal))
                && (pod.lineage == Lineage::Old || has_started(pod))
        });
        settled.count() as i64 >= lower.end - lower.start
    }
}

/// Whether it has been unready ever since a crash. One that crashed yesterday may be unready for another reason.
fn has_just_crashed(pod: &WorkloadPod) -> bool {
    /// The kubelet reports a pod as unready a moment after its container has ended.
    const LAG_SECONDS: i64 = 10;
    let mut unready = pod.pod.containers().iter().filter(|container| !container.is_ready);
    unready.any(|container| {
        container.crashes.last().is_some_and(|crash| crash.at + LAG_SECONDS >= pod.pod.readiness_since)
    })
}
