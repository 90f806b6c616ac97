//! Puts a workload's pods before the judges in `health`, and asks for a new plan when an answer may change.

use super::Advance;
use crate::api::ledger::{Baseline, Change, Hold, LedgerEntry, Migration, Outcome, RolloutProgress};
use crate::api::policy::Kind;
use crate::health::jobs;
use crate::health::pod::Tolerance;
use crate::health::probation::{Answer, PodGroup};
use crate::health::stuck::Crashing;
use crate::health::verdict::VerdictWait;
use crate::health::verdict::{Goal, Judge, Verdict};
use crate::migration::Action;
use crate::migration::workload_plan::Admitted;

pub(super) struct Judged {
    pub verdict: Verdict,
    /// The latest generation of the workload that `progress` allows for.
    pub generation: i64,
    pub progress: RolloutProgress,
}

impl<'s, 'a> Advance<'s, 'a> {
    /// Asks for the deletion of a pod that keeps a StatefulSet from taking up the template of our patch.
    pub(super) fn delete_stuck_pod(&mut self, progress: &RolloutProgress, crashing: Crashing) {
        if self.context.operator().is_none() || self.why_not_judged().is_some() {
            return;
        }
        let answer = self.judge(None).pod_to_delete(progress, crashing);
        if let Some(stuck) = self.conclude(answer)
            && let Some(details) = &stuck.pod.details
        {
            self.effects.actions.push(Action::DeletePod { name: stuck.name.clone(), uid: details.uid.clone() });
        }
    }

    pub(super) fn judge_our_rollout(
        &self,
        entry: &LedgerEntry,
        progress: RolloutProgress,
        baseline: Option<&Baseline>,
        goal: Goal,
    ) -> Judged {
        let unjudged = |verdict| Judged { verdict, generation: entry.generation, progress };
        if self.workload.status.pods_to_replace == 0 {
            return unjudged(Verdict::Passed);
        }
        // A verdict on our own rollout is followed by a patch, so only the operator gives one.
        if self.context.operator().is_none() {
            return unjudged(Verdict::Wait(VerdictWait::PodsUnseen));
        }
        self.judge_rollout(entry, progress, baseline, goal)
    }

    pub(super) fn judge_rollout(
        &self,
        entry: &LedgerEntry,
        mut progress: RolloutProgress,
        baseline: Option<&Baseline>,
        goal: Goal,
    ) -> Judged {
        if self.plan.policy.is_some() {
            progress.timing = self.plan.timing();
        }
        if self.workload.paused {
            progress.most_ready = None;
        }
        if let Some(wait) = self.why_not_judged() {
            return Judged { verdict: Verdict::Wait(wait), generation: entry.generation, progress };
        }
        let judge = self.judge(baseline);
        if entry.generation < self.workload.generation {
            judge.allow_for_edit(&mut progress);
        }
        let verdict = judge.verdict(&mut progress, goal);
        Judged { verdict, generation: self.workload.generation, progress }
    }

    fn why_not_judged(&self) -> Option<VerdictWait> {
        if self.workload.paused {
            Some(VerdictWait::Paused)
        } else if !self.workload.status.is_observed {
            Some(VerdictWait::Controller)
        } else if !self.context.can_see_pods() {
            Some(VerdictWait::PodsUnseen)
        } else {
            None
        }
    }

    pub(super) fn judge<'b>(&self, baseline: Option<&'b Baseline>) -> Judge<'b>
    where
        'a: 'b,
    {
        let now = self.context.now();
        let can_see_since = self.context.operator().map_or(now, |operator| operator.can_see_since);
        let tolerance = Tolerance::for_pods(self.plan.pods, baseline, now);
        Judge { workload: self.workload, pods: self.plan.pods, tolerance, can_see_since }
    }

    pub(super) fn current_pods<'b>(&self, baseline: Option<&'b Baseline>) -> PodGroup<'b>
    where
        'a: 'b,
    {
        self.plan.current_pods(baseline, self.context.now())
    }

    /// How the workload is failing, if it is and our `false` may be the cause. `entry` is the advanced one.
    pub(super) fn failure(&mut self, entry: Option<&LedgerEntry>) -> Option<Box<str>> {
        if let Some(Admitted::Failing(detail)) = &self.admitted {
            return Some(detail.clone());
        }
        let baseline = match &entry?.migration {
            Migration::Applied(Outcome::Failing { detail, .. }) => return Some(detail.clone()),
            Migration::Applied(Outcome::DownAtLimit { detail }) => {
                return Some(detail.clone().unwrap_or_else(|| "it failed".into()));
            }
            // Under `concurrencyPolicy: Replace`, a Job may never last long enough to be marked as failed.
            Migration::Applied(Outcome::NoPodsYet) | Migration::Observing(_) if self.workload.kind == Kind::CronJob => {
                return jobs::keeps_failing(self.plan.runs)
                    .or_else(|| self.current_pods(None).crash_loop())
                    .map(Into::into);
            }
            // A paused rollout gets no verdict, because no patch could roll it back.
            Migration::Rolling { change: Change::Disable, start, .. } if self.workload.paused => {
                start.baseline.as_deref()
            }
            Migration::Observing(_) if self.workload.paused => None,
            Migration::Held(Hold::RestoreFailed(_)) => None,
            _ => return None,
        };
        // The ledger can't store a failure for these states, so each plan looks for it afresh.
        let group = self.current_pods(baseline);
        let detail = group.crash_loop()?;
        // This asks for a plan at the time when it may have recovered.
        self.conclude(group.recovery());
        Some(detail.into())
    }

    /// Nothing is concluded from pods that we may not be seeing as they are.
    pub(super) fn conclude<T>(&mut self, answer: Answer<T>) -> Option<T> {
        match answer {
            Answer::Yes(value) if self.context.can_see_pods() => Some(value),
            Answer::NotBefore(time) => {
                self.effects.replan_by(time);
                None
            }
            _ => None,
        }
    }
}
