//! Transitions from the states in which a change of ours, or its undo, is under way.

use super::{Advance, withdraw};
use crate::api::ledger::{
    Baseline, Change, Cure, Failure, FailureCause, LedgerEntry, Migration, Probation, RolloutProgress, RolloutStart,
    StartedBy, Undo,
};
use crate::migration::rollout::{Goal, Rollout, Verdict};
use crate::migration::workload_plan::Occurrence;
use crate::migration::{Patch, RolloutWait};

impl Advance<'_, '_> {
    pub(super) fn intended(
        &mut self,
        entry: &LedgerEntry,
        change: Change,
        mut start: RolloutStart,
    ) -> Option<LedgerEntry> {
        let patch = Patch::from(change);
        if self.workload.links_field == patch.field_after() {
            self.plan.occurrences.push(Occurrence::ChangeLanded { change, generation: entry.generation });
            let mut landed = self.once_landed(entry);
            if change == Change::Disable {
                landed.probation = Some(Box::new(Probation {
                    started_by: if start.is_heal { StartedBy::Heal } else { StartedBy::Operator },
                    has_earlier_pods: start.baseline.is_some() || start.takes_slot,
                    baseline: start.baseline.take(),
                    ..Probation::default()
                }));
            }
            landed.migration =
                Migration::Rolling { change, start, progress: RolloutProgress::starting(self.context.now()) };
            return self.next(&landed);
        }
        if self.workload.links_field != patch.field_before() {
            return None;
        }
        let Some(operator) = self.context.operator() else { return Some(entry.clone()) };
        if let Some(blocked) = operator.starts_blocked {
            // The patch may have landed unseen, so the intent keeps its slot.
            return Some(self.wait(entry.clone(), RolloutWait::StartsBlocked(blocked)));
        }
        if change == Change::Disable && self.workload.generation != entry.generation {
            // Either our patch never landed, or it did and the owner has since taken it out.
            let Some(changed_before) = operator.changed_before else {
                self.effects.needs_revisions = true;
                return Some(self.wait(entry.clone(), RolloutWait::Revisions));
            };
            if self.workload.changed_annotation.is_some() || changed_before.contains(&self.workload.uid) {
                return Some(self.hold_as_removed(Some(entry)));
            }
        }
        // Each plan withdraws an unsent intent and schedules it again, so that a closed window can still
        // stop it. The state before it is advanced too, since the owner may have released meanwhile.
        self.plan.withdrawn_intent = Some(start);
        self.next(&withdraw(entry))
    }

    pub(super) fn rolling(
        &mut self,
        entry: &LedgerEntry,
        change: Change,
        start: RolloutStart,
        mut progress: RolloutProgress,
    ) -> Option<LedgerEntry> {
        // An undo is sent even if the report can't be written. Only our own patch makes us a field manager.
        if change != Change::Disable && self.workload.ownership.is_some() && !self.is_new_release(entry) {
            let failure = Failure { cause: FailureCause::Crashed, detail: None, since: 0, cure: None };
            return self.undo_intended(entry, &Undo::Restore(Box::new(failure)), start);
        }
        let finished = if change == Change::Disable { Migration::Applied } else { Migration::Idle };
        if self.has_owner_stepped_in(entry, change.into()) {
            return self.leave_without_verdict(entry, finished);
        }
        let baseline = start.baseline.as_deref().or_else(|| entry.probation.as_ref()?.baseline.as_deref());
        let (verdict, failure) = self.follow(baseline, &mut progress, Goal::Soaked);
        let was_failing =
            change == Change::Disable && entry.probation.as_ref().is_some_and(|one| one.failure.is_some());
        let mut open = self.still_open(
            Migration::Rolling { change, start: self.with_timing(start), progress: Box::new(progress) },
            entry,
        );
        Some(match verdict {
            // `probation` finds the same failure, and `undo` decides about it.
            _ if was_failing || (failure.is_some() && change == Change::Disable) => open,
            _ if failure.is_some() => {
                self.plan.rollout_failure = failure.map(Box::new);
                open
            }
            Verdict::Wait(wait) => self.wait(open, RolloutWait::Verdict(wait)),
            Verdict::Blocked(cause) if self.plan.has_old_pods() => {
                self.plan.rollout_failure =
                    Some(Box::new(Failure::new(FailureCause::Blocked, cause, self.context.now())));
                open
            }
            // With no old pod left, an undo would restart pods and mend nothing.
            Verdict::Blocked(_) => self.finish_once_field_is_unowned(open, finished),
            Verdict::Passed => {
                if let Some(probation) = open.probation.as_mut().filter(|_| change == Change::Disable) {
                    probation.has_run_well |= self.workload.status.pods_to_replace > 0;
                }
                self.finish_once_field_is_unowned(open, finished)
            }
        })
    }

    pub(super) fn undo_intended(
        &mut self,
        entry: &LedgerEntry,
        undo: &Undo,
        start: RolloutStart,
    ) -> Option<LedgerEntry> {
        let patch = Patch::from(undo);
        if self.workload.links_field == patch.field_after() {
            let progress = RolloutProgress::starting(self.context.now());
            let migration = Migration::Undoing { undo: undo.clone(), start, progress };
            let undoing = LedgerEntry { migration, ..self.once_landed(entry) }
                .with_retry_used_up(self.workload.retry_annotation.as_deref());
            self.plan.occurrences.push(Occurrence::UndoLanded { undoing: undoing.clone() });
            return self.next(&undoing);
        }
        if self.workload.links_field != patch.field_before() {
            return None;
        }
        if self.context.operator().is_none() {
            return Some(entry.clone());
        }
        match undo {
            // The template that failed is gone, or no container with links would start.
            Undo::Disable(_) if self.is_new_release(entry) || self.context.is_over_limit => {
                self.leave_without_verdict(entry, Migration::Applied)
            }
            Undo::Restore(_) if self.is_new_release(entry) => Some(self.move_to(Migration::Idle, entry)),
            _ => {
                self.effects.request_patch(self.workload, patch, self.context);
                Some(self.wait(self.still_open(entry.migration.clone(), entry), RolloutWait::Patch))
            }
        }
    }

    /// An undo is an experiment. It ends once its pods have shown whether they run.
    pub(super) fn undoing(
        &mut self,
        entry: &LedgerEntry,
        mut undo: Undo,
        start: RolloutStart,
        mut progress: RolloutProgress,
    ) -> Option<LedgerEntry> {
        if self.has_owner_stepped_in(entry, (&undo).into()) {
            return self.leave_without_verdict(entry, Migration::Held(undo.hold()));
        }
        let (verdict, failure) = self.follow(start.baseline.as_deref(), &mut progress, Goal::Recovered);
        let (start, progress) = (self.with_timing(start), Box::new(progress));
        let open = self.still_open(Migration::Undoing { undo: undo.clone(), start, progress }, entry);
        // The undo of a blocked rollout keeps its slot, or an outage of the registry would cost every StatefulSet a pod
        // in turn. But over the limit its pods could never start, and the heals need the slot.
        let status = &self.workload.status;
        let keeps_slot =
            undo.failure().cause == FailureCause::Blocked && status.takes_pod_away && !self.context.is_over_limit;
        undo.failure_mut().cure = match verdict {
            _ if failure.is_some() => Some(Cure::StillDown),
            Verdict::Wait(wait) => return Some(self.wait(open, RolloutWait::Verdict(wait))),
            Verdict::Blocked(_) if keeps_slot => return Some(self.wait(open, RolloutWait::Blocked)),
            Verdict::Passed if status.pods_to_replace > 0 => Some(Cure::Recovered),
            Verdict::Passed | Verdict::Blocked(_) => None,
        };
        Some(self.finish_once_field_is_unowned(open, Migration::Held(undo.hold())))
    }

    /// The verdict on an open rollout, and how its new pods are failing if they are.
    fn follow(
        &mut self,
        baseline: Option<&Baseline>,
        progress: &mut RolloutProgress,
        goal: Goal,
    ) -> (Verdict, Option<Failure>) {
        if self.workload.status.pods_to_replace == 0 {
            return (Verdict::Passed, None);
        }
        let rollout = match Rollout::new(self.plan, baseline, self.context) {
            Ok(rollout) => rollout,
            Err(wait) => {
                // The deadline starts again after a pause.
                progress.stalled_since.take_if(|_| self.workload.paused);
                return (Verdict::Wait(wait), None);
            }
        };
        let (verdict, changes_at) = rollout.verdict(progress, goal);
        self.effects.replan_by(changes_at);
        self.effects.replan_by(rollout.health.changes_at);
        let health = self.plan.health(baseline, self.plan.pods_like_template(), self.context);
        (verdict, health.failure(self.plan.excused(&health)))
    }

    fn with_timing(&self, start: RolloutStart) -> RolloutStart {
        RolloutStart { timing: self.plan.timing(), ..start }
    }

    /// The entry for a change that goes on. It is still about the same template.
    fn still_open(&self, migration: Migration, entry: &LedgerEntry) -> LedgerEntry {
        LedgerEntry { migration, generation: self.workload.generation, ..entry.clone() }
    }

    /// The intent, with the template that its patch led to. Another webhook may have changed that inside our request.
    ///
    /// The reply to the patch usually tells. If that was lost, the workload does, unless it has been edited since.
    fn once_landed(&self, intent: &LedgerEntry) -> LedgerEntry {
        let workload = self.workload;
        let is_stored = || {
            let stored =
                self.context.input.namespace.ledger().ok().and_then(|ledger| ledger.get(workload.uid.as_str()));
            stored
                .is_some_and(|stored| (stored.generation, &stored.migration) == (intent.generation, &intent.migration))
        };
        // Admission makes the same changes in an owner's release. But it sets no field against a stored intent,
        // and it leaves our annotation where it takes the field out.
        let is_our_patch = if workload.links_field.is_off() {
            workload.ownership.is_some() || is_stored()
        } else {
            workload.changed_annotation.is_none()
        };
        if is_our_patch && workload.generation == intent.generation + 1 {
            LedgerEntry { template_hash: workload.template_hash, ..intent.clone() }
        } else {
            intent.clone()
        }
    }

    /// Whether the workload is no longer as our patch left it.
    fn has_owner_stepped_in(&self, entry: &LedgerEntry, patch: Patch) -> bool {
        self.workload.links_field != patch.field_after() || self.is_new_release(entry)
    }

    /// Ends a rollout that the owner has taken over, and lets the next state see what the owner did.
    fn leave_without_verdict(&mut self, entry: &LedgerEntry, migration: Migration) -> Option<LedgerEntry> {
        self.next(&self.still_open(migration, entry))
    }

    /// A rollout is finished only once the owner can set the field without a conflict.
    fn finish_once_field_is_unowned(&mut self, still_open: LedgerEntry, finished: Migration) -> LedgerEntry {
        if self.workload.ownership.is_some() {
            self.wait(still_open, RolloutWait::OwnershipRelease)
        } else {
            self.move_to(finished, &still_open)
        }
    }
}
