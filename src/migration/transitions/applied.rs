//! Transitions from the states in which our `false` stands, and no rollout of ours is under way.

use super::Advance;
use super::judging::Judged;
use crate::api::ledger::{
    Baseline, Change, Failure, FailureCause, LedgerEntry, Migration, Outcome, Probation, RolloutProgress, RolloutStart,
    Undo,
};
use crate::api::policy::Kind;
use crate::api::report::Level;
use crate::health::jobs::{self, JobsVerdict, LastJobBefore};
use crate::health::probation::Answer;
use crate::health::verdict::VerdictWait;
use crate::health::verdict::{Goal, Verdict};
use crate::inventory::container_status::CRASH_LOOP_SECONDS;
use crate::inventory::workload::LinksField;

impl Advance<'_, '_> {
    pub(super) fn observing(&mut self, entry: &LedgerEntry, progress: RolloutProgress) -> Option<LedgerEntry> {
        let status = &self.workload.status;
        if self.workload.links_field != LinksField::OurFalse {
            return self.our_false_is_gone(entry);
        }
        if self.is_new_release(entry) {
            return self.next(&self.move_to(self.start_observing(), entry));
        }
        if self.workload.kind == Kind::CronJob {
            return Some(self.judge_jobs(entry, None));
        }
        if status.desired == 0 {
            return Some(entry.clone());
        }
        if status.pods_to_replace == 0 && status.is_observed && status.updated < status.desired {
            return Some(self.move_to_applied(Outcome::TemplateOnly, entry));
        }
        if progress.most_ready.is_none() && !self.workload.paused && self.judge(None).is_blocked(&progress) {
            return Some(self.wait_for_verdict(entry.clone(), VerdictWait::Blocked));
        }
        let Judged { verdict, generation, progress } = self.judge_rollout(entry, progress, None, Goal::Soaked);
        let observing =
            |progress| LedgerEntry { migration: Migration::Observing(Box::new(progress)), generation, ..entry.clone() };
        Some(match verdict {
            Verdict::Wait(wait) => self.wait_for_verdict(observing(progress), wait),
            Verdict::Passed => self.move_to(self.state_after_pass(self.new_probation()), entry),
            // That says nothing about links. As after a pause, the deadline starts again once its pods can start.
            Verdict::Failed(Failure { cause: FailureCause::Blocked, .. }) => {
                self.wait_for_verdict(observing(RolloutProgress { most_ready: None, ..progress }), VerdictWait::Blocked)
            }
            Verdict::Failed(failure) => self.move_to_failing(failure.detail.unwrap_or_default(), None, entry),
        })
    }

    pub(super) fn applied(&mut self, entry: &LedgerEntry, outcome: &Outcome) -> Option<LedgerEntry> {
        if self.workload.links_field != LinksField::OurFalse {
            return self.our_false_is_gone(entry);
        }
        if self.is_new_release(entry)
            && !matches!(outcome, Outcome::Verified | Outcome::TemplateOnly | Outcome::Unjudged)
        {
            return self.next(&self.move_to(self.start_observing(), entry));
        }
        Some(match outcome {
            Outcome::Verified => entry.clone(),
            Outcome::NoPodsYet if self.workload.kind == Kind::CronJob => {
                self.judge_jobs(entry, Some(self.start_with_no_baseline()))
            }
            Outcome::Failing { .. } | Outcome::Unjudged if self.workload.kind == Kind::CronJob => {
                self.judge_jobs(entry, None)
            }
            Outcome::NoPodsYet => self.no_pods_yet(entry),
            Outcome::OnProbation(probation) => self.on_probation(entry, probation),
            Outcome::Failing { probation, .. } => self.failing(entry, probation.as_ref()),
            Outcome::TemplateOnly if !self.may_have_old_pods() => self.move_to(self.start_observing(), entry),
            Outcome::TemplateOnly | Outcome::Unjudged => self.look_for_early_failure(entry),
            Outcome::DownAtLimit { .. } => self.down_at_limit(entry),
        })
    }

    fn no_pods_yet(&self, entry: &LedgerEntry) -> LedgerEntry {
        if self.workload.status.desired == 0 {
            entry.clone()
        } else if self.plan.may_roll_back() {
            self.move_to(self.start_rolling(self.start_with_no_baseline()), entry)
        } else {
            self.move_to(self.start_observing(), entry)
        }
    }

    /// The scheduler decides whether a failure here is rolled back, since that takes a slot.
    fn on_probation(&mut self, entry: &LedgerEntry, probation: &Probation) -> LedgerEntry {
        let ends_at = probation.since.saturating_add(self.plan.probation_seconds());
        let group = self.current_pods(probation.baseline.as_deref());
        let is_over = self.context.now() >= ends_at && self.context.can_see_pods();
        // The operator may have been away when the probation ended, and a failure from before then still counts.
        let answer = group.failure();
        let is_in_doubt = matches!(answer, Answer::NotBefore(_)) || group.have_crashed_lately();
        let began_in_time = !is_over || group.had_trouble_begun_by(|_| ends_at);
        if let Some(detail) = self.conclude(answer).filter(|_| began_in_time) {
            return self.move_to_failing(detail.into(), Some(probation.clone()), entry);
        }
        // Trouble that began on probation gets the time that it needs to prove itself.
        let overtime = i64::from(group.timing.deadline_seconds).max(CRASH_LOOP_SECONDS);
        let until = if is_over && is_in_doubt && began_in_time { ends_at.saturating_add(overtime) } else { ends_at };
        if self.context.now() < until {
            self.effects.replan_by(until);
        } else if is_over {
            return self.move_to_applied(Outcome::Verified, entry);
        }
        entry.clone()
    }

    fn failing(&mut self, entry: &LedgerEntry, probation: Option<&Probation>) -> LedgerEntry {
        if self.workload.status.desired == 0 {
            return self.move_to(self.start_observing(), entry);
        }
        if !self.has_recovered(probation.and_then(|probation| probation.baseline.as_deref())) {
            return entry.clone();
        }
        // It has not run well through its probation, so that starts again.
        let probation = probation.cloned().unwrap_or_else(|| self.new_probation());
        self.move_to(self.state_after_pass(Probation { since: self.context.now(), ..probation }), entry)
    }

    fn has_recovered(&mut self, baseline: Option<&Baseline>) -> bool {
        let group = self.current_pods(baseline);
        let is_failing = matches!(group.failure(), Answer::Yes(_));
        self.conclude(group.recovery()).is_some() && !is_failing
    }

    /// These states have no clock of their own, so each pod's age stands in for a probation.
    fn look_for_early_failure(&mut self, entry: &LedgerEntry) -> LedgerEntry {
        match self.conclude(self.current_pods(None).early_failure(self.plan.early_failure_seconds())) {
            Some(detail) => self.move_to_failing(detail.into(), None, entry),
            None => entry.clone(),
        }
    }

    /// We could not undo the change while the namespace was `OverLimit`. Once the level falls, a failure is undone.
    fn down_at_limit(&mut self, entry: &LedgerEntry) -> LedgerEntry {
        let status = &self.workload.status;
        let is_below_limit = self.context.level < Level::OverLimit;
        if is_below_limit && status.is_rolling() && self.plan.may_roll_back() {
            self.move_to(self.start_rolling(RolloutStart { is_heal: true, ..self.start_with_no_baseline() }), entry)
        } else if status.desired == 0 {
            self.move_to(self.start_observing(), entry)
        } else if self.has_recovered(None) {
            self.move_to(self.state_after_pass(self.new_probation()), entry)
        } else {
            entry.clone()
        }
    }

    /// `our_start` is set if the change was ours, and not part of the owner's release.
    fn judge_jobs(&mut self, entry: &LedgerEntry, our_start: Option<RolloutStart>) -> LedgerEntry {
        if !self.context.can_see_pods() {
            return entry.clone();
        }
        let before = jobs::last_before(self.workload, self.plan.runs);
        let is_judged = matches!(entry.migration, Migration::Applied(Outcome::Failing { .. } | Outcome::Unjudged));
        let detail = match jobs::judge(self.workload, self.plan.runs) {
            JobsVerdict::Succeeded => return self.move_to_applied(Outcome::Verified, entry),
            _ if is_judged => return entry.clone(),
            // This is recorded at once, because the controller deletes a failed Job when the next one fails.
            _ if before == LastJobBefore::Failed => return self.move_to_applied(Outcome::Unjudged, entry),
            JobsVerdict::NoneYet => return entry.clone(),
            JobsVerdict::Failed { detail } => detail.into(),
        };
        let may_undo = self.plan.may_roll_back() && self.context.level < Level::OverLimit;
        match our_start {
            Some(start) if before == LastJobBefore::Succeeded && may_undo => {
                let failure = Failure { cause: FailureCause::JobFailed, detail: Some(detail) };
                self.intend_undo(entry, Undo::Disable(failure), start, self.plan.timing())
            }
            _ => self.move_to_failing(detail, None, entry),
        }
    }

    /// Where a workload stands once its rollout with links off has passed, or had no pods to replace.
    pub(super) fn state_after_pass(&self, probation: Probation) -> Migration {
        let status = &self.workload.status;
        Migration::Applied(if status.desired == 0 {
            Outcome::NoPodsYet
        } else if status.pods_to_replace < status.desired && self.may_have_old_pods() {
            Outcome::TemplateOnly
        } else if self.plan.probation_seconds() == 0 {
            Outcome::Verified
        } else {
            Outcome::OnProbation(probation)
        })
    }

    fn may_have_old_pods(&self) -> bool {
        let status = &self.workload.status;
        !status.is_observed || status.updated < status.desired
    }

    /// A probation in which a failure is reported, but not rolled back.
    pub(super) fn new_probation(&self) -> Probation {
        Probation { since: self.context.now(), may_roll_back: false, baseline: None }
    }

    pub(super) fn start_observing(&self) -> Migration {
        Migration::Observing(self.new_progress())
    }

    /// Takes up a rollout with links off as our own, with no patch. If it fails, it is rolled back.
    pub(super) fn start_rolling(&self, start: RolloutStart) -> Migration {
        Migration::Rolling { change: Change::Disable, start, progress: self.new_progress() }
    }

    fn new_progress(&self) -> Box<RolloutProgress> {
        Box::new(RolloutProgress::starting(self.plan.timing(), self.context.now()))
    }

    pub(super) fn start_with_no_baseline(&self) -> RolloutStart {
        RolloutStart { takes_slot: self.workload.status.pods_to_replace > 0, is_heal: false, baseline: None }
    }

    fn move_to_failing(&self, detail: Box<str>, probation: Option<Probation>, entry: &LedgerEntry) -> LedgerEntry {
        self.move_to_applied(Outcome::Failing { detail, probation }, entry)
    }

    pub(super) fn move_to_applied(&self, outcome: Outcome, entry: &LedgerEntry) -> LedgerEntry {
        self.move_to(Migration::Applied(outcome), entry)
    }
}
