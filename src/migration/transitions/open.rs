//! Transitions from the states in which a change of ours, or its undo, is under way.

use super::judging::Judged;
use super::{Advance, withdraw};
use crate::api::ledger::{
    Change, Failure, FailureCause, LedgerEntry, Migration, Outcome, Probation, RolloutProgress, RolloutStart, Timing,
    Undo,
};
use crate::api::report::Level;
use crate::health::baseline;
use crate::health::stuck::Crashing;
use crate::health::verdict::{Goal, Verdict};
use crate::migration::workload_plan::Occurrence;
use crate::migration::{Patch, RolloutWait};

impl Advance<'_, '_> {
    pub(super) fn intended(
        &mut self,
        entry: &LedgerEntry,
        change: Change,
        start: RolloutStart,
        timing: Timing,
    ) -> Option<LedgerEntry> {
        let patch = Patch::from(change);
        if self.workload.links_field == patch.field_after() {
            self.occurrences.push(Occurrence::ChangeLanded { change, generation: entry.generation });
            let progress = Box::new(RolloutProgress::starting(timing, self.context.now()));
            return self.next(&LedgerEntry {
                migration: Migration::Rolling { change, start, progress },
                ..self.once_landed(entry)
            });
        }
        if self.workload.links_field != patch.field_before() {
            return None;
        }
        let Some(operator) = self.context.operator() else { return Some(entry.clone()) };
        if let Some(blocked) = operator.starts_blocked {
            // The patch may have landed unseen, so the intent keeps its slot.
            self.rollout_wait = Some(RolloutWait::StartsBlocked(blocked));
            return Some(entry.clone());
        }
        if change == Change::Disable && self.workload.generation != entry.generation {
            // Either our patch never landed, or it did and the owner has since taken it out.
            let Some(changed_before) = operator.changed_before else {
                self.effects.needs_revisions = true;
                self.rollout_wait = Some(RolloutWait::Revisions);
                return Some(entry.clone());
            };
            if self.workload.changed_annotation.is_some() || changed_before.contains(&self.workload.uid) {
                return Some(self.hold_as_removed(Some(entry)));
            }
        }
        // Each plan withdraws an unsent intent and schedules it again, so that a closed window can still
        // stop it. The state before it is advanced too, since the owner may have released meanwhile.
        self.withdrawn_intent = Some(start);
        self.next(&withdraw(entry))
    }

    pub(super) fn rolling(
        &mut self,
        entry: &LedgerEntry,
        change: Change,
        start: RolloutStart,
        progress: RolloutProgress,
    ) -> Option<LedgerEntry> {
        // An undo is sent even if the report can't be written. Only our own patch makes us a field manager.
        if change != Change::Disable && self.workload.ownership.is_some() && !self.is_new_release(entry) {
            let undo = Undo::Restore(Failure { cause: FailureCause::Crashed, detail: None });
            return self.undo_intended(entry, &undo, start, progress.timing);
        }
        if self.has_owner_stepped_in(entry, change.into()) {
            let migration = match change {
                Change::Disable => self.start_observing(),
                Change::Restore(_) => Migration::Idle,
            };
            return self.leave_without_verdict(entry, migration);
        }
        let Judged { verdict, generation, progress } =
            self.judge_our_rollout(entry, progress, start.baseline.as_deref(), Goal::Soaked);
        // An ordinary change deletes no pod. But at `OverLimit`, one that has links and is down can never come up.
        let is_repair = change != Change::Disable || start.is_heal || self.context.level == Level::OverLimit;
        if is_repair && matches!(verdict, Verdict::Wait(_)) {
            self.delete_stuck_pod(&progress, Crashing::CrashLoop);
        }
        let still_rolling = LedgerEntry {
            migration: Migration::Rolling { change, start: start.clone(), progress: Box::new(progress) },
            generation,
            ..entry.clone()
        };
        Some(match (verdict, change) {
            (Verdict::Wait(wait), _) => self.wait_for_verdict(still_rolling, wait),
            (Verdict::Failed(failure), Change::Disable) => self.fail_disable(entry, failure, start, progress.timing),
            (Verdict::Failed(failure), Change::Restore(_)) => {
                self.intend_undo(entry, Undo::Restore(failure), start, progress.timing)
            }
            (Verdict::Passed, Change::Disable) => {
                let probation =
                    Probation { may_roll_back: !start.is_heal, baseline: start.baseline, ..self.new_probation() };
                self.finish_once_field_is_unowned(still_rolling, self.state_after_pass(probation))
            }
            (Verdict::Passed, Change::Restore(_)) => self.finish_once_field_is_unowned(still_rolling, Migration::Idle),
        })
    }

    pub(super) fn undo_intended(
        &mut self,
        entry: &LedgerEntry,
        undo: &Undo,
        start: RolloutStart,
        timing: Timing,
    ) -> Option<LedgerEntry> {
        let patch = Patch::from(undo);
        if self.workload.links_field == patch.field_after() {
            let progress = Box::new(RolloutProgress::starting(timing, self.context.now()));
            let migration = Migration::Undoing { undo: undo.clone(), start, progress };
            let undoing = LedgerEntry { migration, ..self.once_landed(entry) }
                .with_retry_used_up(self.workload.retry_annotation.as_deref());
            self.occurrences.push(Occurrence::UndoLanded { undoing: undoing.clone() });
            return self.next(&undoing);
        }
        if self.workload.links_field != patch.field_before() {
            return None;
        }
        if self.context.operator().is_none() {
            return Some(entry.clone());
        }
        Some(match undo {
            // The template that failed is gone, and the one in its place is the owner's.
            Undo::Disable(_) if self.is_new_release(entry) => self.move_to(self.start_observing(), entry),
            Undo::Restore(_) if self.is_new_release(entry) => self.move_to(Migration::Idle, entry),
            Undo::Disable(failure) if self.context.level == Level::OverLimit => self.keep_at_limit(entry, failure),
            _ => {
                self.effects.request_patch(self.workload, patch, self.context);
                self.wait(LedgerEntry { generation: self.workload.generation, ..entry.clone() }, RolloutWait::Patch)
            }
        })
    }

    pub(super) fn undoing(
        &mut self,
        entry: &LedgerEntry,
        undo: &Undo,
        start: RolloutStart,
        progress: RolloutProgress,
    ) -> Option<LedgerEntry> {
        let held = Migration::Held(undo.hold());
        if self.has_owner_stepped_in(entry, undo.into()) {
            return self.leave_without_verdict(entry, held);
        }
        // At `OverLimit` its pods could never start, and the heals need the slot.
        let may_wait = start.baseline.is_some() && self.context.level < Level::OverLimit;
        let goal = if start.is_heal {
            // A workload that was down before we came is not expected to come up now.
            Goal::NoStuckPods
        } else if undo.failure().cause == FailureCause::Blocked && may_wait {
            // This keeps its slot, or an outage of the registry would cost every StatefulSet a pod in turn.
            Goal::ReadyAsBefore
        } else {
            Goal::PodsReplaced
        };
        let Judged { verdict, generation, progress } =
            self.judge_our_rollout(entry, progress, start.baseline.as_deref(), goal);
        self.delete_stuck_pod(&progress, Crashing::OneCrash);
        let migration = Migration::Undoing { undo: undo.clone(), start, progress: Box::new(progress) };
        let still_undoing = LedgerEntry { migration, generation, ..entry.clone() };
        Some(match verdict {
            Verdict::Wait(wait) => self.wait_for_verdict(still_undoing, wait),
            // There is nothing more to try if the undo fails too.
            Verdict::Passed | Verdict::Failed(_) => self.finish_once_field_is_unowned(still_undoing, held),
        })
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
        self.next(&LedgerEntry { migration, generation: self.workload.generation, ..entry.clone() })
    }

    /// A rollout is finished only once the owner can set the field without a conflict.
    fn finish_once_field_is_unowned(&mut self, still_open: LedgerEntry, finished: Migration) -> LedgerEntry {
        if self.workload.ownership.is_some() {
            self.wait(still_open, RolloutWait::OwnershipRelease)
        } else {
            self.move_to(finished, &still_open)
        }
    }

    fn fail_disable(
        &mut self,
        entry: &LedgerEntry,
        mut failure: Failure,
        start: RolloutStart,
        timing: Timing,
    ) -> LedgerEntry {
        if start.is_heal && failure.cause != FailureCause::Blocked {
            failure.cause = FailureCause::StillDown;
        }
        if self.context.level == Level::OverLimit {
            return self.keep_at_limit(entry, &failure);
        }
        baseline::note_other_image(&mut failure, start.baseline.as_deref(), self.plan.pods);
        self.intend_undo(entry, Undo::Disable(failure), start, timing)
    }

    /// At `OverLimit` no container with links starts, so an undo could only make things worse.
    fn keep_at_limit(&self, entry: &LedgerEntry, failure: &Failure) -> LedgerEntry {
        self.move_to_applied(Outcome::DownAtLimit { detail: failure.detail.clone() }, entry)
    }

    pub(super) fn intend_undo(
        &mut self,
        entry: &LedgerEntry,
        undo: Undo,
        start: RolloutStart,
        timing: Timing,
    ) -> LedgerEntry {
        self.effects.request_patch(self.workload, Patch::from(&undo), self.context);
        self.move_to(Migration::UndoIntended { undo, start, timing }, entry)
    }
}
