//! Whether a rollout has left its workload worse than it was. It is judged by its pods, because a
//! workload's own status calls a pod with no probe "rolled out" a moment before it crashes.

use super::pod::{Tolerance, blocked_by, why_unready};
use super::{Lineage, WorkloadPod, current};
use crate::api::ledger::{Failure, FailureCause, RolloutProgress};
use crate::inventory::container_status::MAX_BACKOFF_SECONDS;
use crate::inventory::pod::Readiness;
use crate::inventory::workload::Workload;

/// A soak may start again this many times with a fresh deadline. Pods that turn unready more often are flapping.
const INTERRUPTIONS_ALLOWED: u32 = 2;
/// Pods that keep being replaced, and never become ready, get this many deadlines in all.
const DEADLINES_FOR_REPLACEMENTS: i64 = 3;

/// What a rollout must achieve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// The new pods stay ready for the soak, and none crashes.
    Soaked,
    /// The new pods are ready, and the old ones are gone.
    PodsReplaced,
    /// The same, and past the deadline it goes on waiting until as many pods are Ready as before our change.
    ReadyAsBefore,
    /// No pod is left that only a deletion would replace. The new pods need not be ready.
    NoStuckPods,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait(VerdictWait),
    Passed,
    Failed(Failure),
}

/// Why a rollout has no verdict yet. Times are Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VerdictWait {
    Paused,
    /// The workload's controller has not seen its latest spec.
    Controller,
    /// The watch of pods is failing, or this plan only describes.
    PodsUnseen,
    ReadyPods {
        ready: i32,
        needed: i32,
        deadline: i64,
    },
    Soak {
        until: i64,
    },
    OldPods {
        deadline: i64,
    },
    /// Something other than links keeps its pods from starting.
    Blocked,
}

impl VerdictWait {
    /// When this wait ends even if no pod changes.
    pub fn ends_at(self) -> Option<i64> {
        match self {
            Self::ReadyPods { deadline, .. } | Self::OldPods { deadline } => Some(deadline),
            Self::Soak { until } => Some(until),
            _ => None,
        }
    }
}

/// Gives the verdict on one rollout, from its pods as they are now.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub workload: &'a Workload,
    pub pods: &'a [WorkloadPod<'a>],
    pub tolerance: Tolerance<'a>,
    /// Time before this doesn't run down a deadline, because we could not see the pods.
    pub can_see_since: i64,
}

impl<'a> Judge<'a> {
    /// Records in `progress` how far the pods have come, and says where that leaves the rollout.
    pub fn verdict(&self, progress: &mut RolloutProgress, goal: Goal) -> Verdict {
        match goal {
            Goal::Soaked => match self.crash(progress) {
                Some(crash) => Verdict::Failed(Failure { cause: FailureCause::Crashed, detail: Some(crash.into()) }),
                None => self.await_ready_pods(progress, progress.timing.soak_seconds),
            },
            Goal::NoStuckPods if self.unready_replaced_pods().next().is_none() => Verdict::Passed,
            Goal::PodsReplaced | Goal::NoStuckPods => self.await_ready_pods(progress, 0),
            Goal::ReadyAsBefore => match self.await_ready_pods(progress, 0) {
                Verdict::Failed(_) if self.count_ready(|_| true) < self.ready_before() => {
                    Verdict::Wait(VerdictWait::Blocked)
                }
                verdict => verdict,
            },
        }
    }

    fn crash(&self, progress: &RolloutProgress) -> Option<String> {
        current(self.pods).find_map(|pod| {
            // A pod that is ready, and was made long before we began to watch, may have crashed for other reasons.
            let is_long_running =
                pod.pod.is_ready() && pod.pod.created < progress.started_at - self.time_allowed(progress);
            self.tolerance.unexplained_crash(pod, if is_long_running { progress.started_at } else { i64::MIN })
        })
    }

    fn await_ready_pods(&self, progress: &mut RolloutProgress, soak_seconds: i32) -> Verdict {
        let (now, needed) = (self.tolerance.now, self.new_pods_needed());
        let ready = self.count_ready(|lineage| lineage == Lineage::Current);
        let is_restarting =
            |pod: &WorkloadPod| self.tolerance.is_restarting_as_before(pod, self.time_allowed(progress));
        let restarting = current(self.pods).filter(|pod| is_restarting(pod)).count() as i32;
        let has_relapse = current(self.pods).any(|pod| pod.pod.readiness == Readiness::NoLonger && !is_restarting(pod));

        if progress.most_ready.is_none_or(|most| ready > most) {
            progress.most_ready = Some(ready);
            progress.last_progress_at = now;
        }
        if ready >= needed {
            progress.all_ready_since.get_or_insert(now);
            progress.short_since = None;
        } else if has_relapse && ready + restarting < needed && progress.all_ready_since.is_some() {
            interrupt_soak(progress, now);
        } else if progress.all_ready_since.is_some() {
            // A pod is being replaced or added, or restarts as it always did. The soak goes on meanwhile.
            progress.short_since.get_or_insert(now);
        }

        let deadline = self.deadline(progress) + if restarting > 0 { MAX_BACKOFF_SECONDS } else { 0 };
        let has_enough = ready > 0 && ready + restarting >= needed;
        let Some(soak_began) = progress.all_ready_since.filter(|_| has_enough) else {
            return self.wait_until(deadline, VerdictWait::ReadyPods { ready, needed, deadline }, progress);
        };
        // The clock counts whole seconds, so only a second more is sure to be enough.
        let until = soak_began + i64::from(soak_seconds) + 1;
        if soak_seconds > 0 && now < until {
            return Verdict::Wait(VerdictWait::Soak { until });
        }
        // The rollout needs its slot until the old pods are gone. A controller that is only slow to delete
        // them, when every one has a ready replacement, fails nothing.
        let to_replace = self.workload.status.pods_to_replace;
        let has_old_pods = to_replace > 0 && self.pods.iter().any(|pod| pod.lineage == Lineage::Old);
        if !has_old_pods || (now >= deadline && ready >= to_replace) {
            return Verdict::Passed;
        }
        self.wait_until(deadline, VerdictWait::OldPods { deadline }, progress)
    }

    fn wait_until(&self, deadline: i64, wait: VerdictWait, progress: &RolloutProgress) -> Verdict {
        if self.tolerance.now < deadline {
            return Verdict::Wait(wait);
        }
        let (cause, reason) = self.why_stalled();
        let detail = format!("there was no progress for {}s, and {reason}", self.time_allowed(progress));
        Verdict::Failed(Failure { cause, detail: Some(detail.into()) })
    }

    fn count_ready(&self, is_counted: impl Fn(Lineage) -> bool) -> i32 {
        self.pods.iter().filter(|pod| pod.pod.is_ready() && is_counted(pod.lineage)).count() as i32
    }

    /// How many pods were Ready before our change, or are wanted now if that is fewer.
    fn ready_before(&self) -> i32 {
        let desired = self.workload.status.desired;
        self.tolerance.baseline.map_or(desired, |baseline| baseline.ready.min(desired))
    }

    fn new_pods_needed(&self) -> i32 {
        let status = &self.workload.status;
        let most = if status.on_delete { status.desired } else { status.pods_to_replace };
        let below_partition = self.count_ready(|lineage| lineage == Lineage::BelowPartition);
        (self.ready_before() - below_partition).min(most).max(1)
    }

    /// The policy's deadline, with what the workload's own settings add to each step.
    fn time_allowed(&self, progress: &RolloutProgress) -> i64 {
        i64::from(progress.timing.deadline_seconds) + i64::from(self.workload.status.slack_seconds)
    }

    fn deadline(&self, progress: &RolloutProgress) -> i64 {
        let allowed = self.time_allowed(progress);
        let since = progress.last_progress_at.max(self.can_see_since).max(progress.short_since.unwrap_or(0));
        // A pod that replaces an evicted one, or comes from a scale-up, has a deadline of its own. But
        // it buys no time for an older one that is stuck.
        let oldest_unready = self.unready_new_pods().map(|pod| pod.pod.created).min().unwrap_or(since);
        oldest_unready.min(since + (DEADLINES_FOR_REPLACEMENTS - 1) * allowed).max(since) + allowed
    }

    fn unready_new_pods(&self) -> impl Iterator<Item = &'a WorkloadPod<'a>> + use<'a> {
        current(self.pods).filter(|pod| !pod.pod.is_ready())
    }

    /// Whether too few pods are ready, and nothing about that points to links.
    pub fn is_blocked(&self, progress: &RolloutProgress) -> bool {
        self.count_ready(|lineage| lineage == Lineage::Current) < self.new_pods_needed()
            && self.why_stalled().0 == FailureCause::Blocked
            && self.crash(progress).is_none()
    }

    fn why_stalled(&self) -> (FailureCause, String) {
        let unready = self.unready_new_pods().count();
        if let Some(pod) = self.unready_new_pods().find(|pod| blocked_by(pod).is_none()) {
            let has_ready_new_pod = self.count_ready(|lineage| lineage == Lineage::Current) > 0;
            if has_ready_new_pod && unready <= self.tolerance.unready_before() {
                return (
                    FailureCause::Blocked,
                    format!("{}, though no more are unready than before", why_unready(pod)),
                );
            }
            return (FailureCause::ProgressDeadlineExceeded, why_unready(pod));
        }
        let status = &self.workload.status;
        let refusal = || Some(format!("its controller can't create pods: {}", status.create_failure.as_ref()?));
        let old_pod = || {
            let pod = self.unready_replaced_pods().next()?;
            Some(format!("its controller replaces no pod while {}", why_unready(pod)))
        };
        let cause =
            refusal().or_else(|| self.unready_new_pods().find_map(blocked_by)).or_else(old_pod).unwrap_or_else(|| {
                let (made, wanted) = (current(self.pods).count(), status.pods_to_replace);
                format!("its controller has made only {made} of {wanted} new pods; the workload's Events say why")
            });
        (FailureCause::Blocked, cause)
    }

    /// Allows for a change of spec that leaves the template as it is. An autoscaler makes those all day, and
    /// they buy no time. But after `kubectl rollout restart`, the pods that we counted are old ones.
    pub fn allow_for_edit(&self, progress: &mut RolloutProgress) {
        let is_superseded = |pod: &WorkloadPod| pod.lineage == Lineage::Old && !self.is_from_before_our_patch(pod);
        if progress.most_ready > Some(0) && self.pods.iter().any(is_superseded) {
            progress.most_ready = None;
        }
    }

    pub(super) fn is_from_before_our_patch(&self, pod: &WorkloadPod) -> bool {
        pod.lineage == Lineage::Old && pod.pod.origin.has_links == self.workload.links_field.is_off()
    }
}

/// A pod that was ready no longer is, so the soak starts again.
fn interrupt_soak(progress: &mut RolloutProgress, now: i64) {
    progress.all_ready_since = None;
    progress.short_since = None;
    progress.interruptions = progress.interruptions.saturating_add(1);
    if progress.interruptions <= INTERRUPTIONS_ALLOWED {
        progress.last_progress_at = now;
    }
}
