//! Finds the pods of a rollout, and asks `verdict` about them.

use super::Advance;
use crate::api::migration::{Entry, Progress};
use crate::plan::Action;
use crate::plan::evidence::PodView;
use crate::plan::verdict::{self, Goal, RolloutWait, Verdict};

pub(super) struct Judged {
    pub verdict: Verdict,
    /// The latest generation of the workload that `progress` allows for.
    pub generation: i64,
    pub progress: Progress,
}

impl<'s> Advance<'s, '_> {
    /// Also asks for the deletion of pods that keep a StatefulSet's rollout from going on.
    pub(super) fn judge_our_rollout(&mut self, entry: &Entry, progress: Progress, goal: Goal) -> Judged {
        if self.workload.status.pods_to_replace == 0 {
            return Judged { verdict: Verdict::Passed, generation: entry.generation, progress };
        }
        if let Ok(pods) = self.pods() {
            for pod in verdict::stuck_pods(self.workload, &progress, pods) {
                self.effects.actions.push(Action::DeletePod { name: pod.name.clone(), uid: pod.uid.clone() });
            }
        }
        self.judge(entry, progress, goal)
    }

    /// The pods of an owner's release are never deleted.
    pub(super) fn judge_owners_release(&self, entry: &Entry, progress: Progress) -> Judged {
        self.judge(entry, progress, Goal::Soaked)
    }

    fn judge(&self, entry: &Entry, mut progress: Progress, goal: Goal) -> Judged {
        let (workload, now) = (self.workload, self.context.now());
        if self.plan.policy.is_some() {
            progress.timing = self.plan.timing();
        }
        if workload.paused {
            progress.most_ready = None;
        }
        let pods = match self.pods() {
            Ok(pods) => pods,
            Err(wait) => return Judged { verdict: Verdict::Wait(wait), generation: entry.generation, progress },
        };
        if entry.generation < workload.generation {
            verdict::allow_for_edit(&mut progress, pods, now);
        }
        let can_see_since = self.context.operator().map_or(now, |operator| operator.can_see_since);
        let verdict = verdict::judge(&mut progress, workload, pods, goal, now, can_see_since);
        Judged { verdict, generation: workload.generation, progress }
    }

    /// The workload's pods, or why it can't be judged by them now.
    fn pods(&self) -> Result<&'s [PodView], RolloutWait> {
        if self.workload.paused {
            return Err(RolloutWait::Paused);
        }
        if !self.workload.status.is_observed {
            return Err(RolloutWait::Controller);
        }
        self.context
            .operator()
            .and_then(|operator| operator.evidence.pods_of(self.workload))
            .ok_or(RolloutWait::PodList)
    }
}
