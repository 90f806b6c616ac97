//! Every transition of a workload's `Migration`. `docs/architecture.md` has the diagram.
//!
//! Most transitions follow from what the workload shows now, and not from the reply to a request,
//! so a crash or a lost reply changes nothing. `advance` makes those, with one function for each
//! state: `open.rs` has the states of a change under way, `applied.rs` those in which our `false` stands,
//! `links_on.rs` those in which it doesn't, and `admitted.rs` the workloads that only our webhook can change.
//! `inheritance.rs` has what a workload passes on when it is deleted and made again.
//!
//! The other public functions here are the few transitions that follow from a decision.

mod admitted;
mod applied;
mod inheritance;
mod judging;
mod links_on;
mod open;

pub(super) use self::inheritance::{EntryFinder, left_by_absent_workload, named_if_inheritable};
use super::workload_plan::{Admitted, Occurrence};
use super::{Effects, Patch, PlanContext, RolloutWait, WorkloadPlan};
use crate::api::ledger::{Change, Failure, Hold, LedgerEntry, Migration, RolloutStart, Undo};
use crate::health::baseline;
use crate::health::verdict::VerdictWait;
use crate::inventory::workload::Workload;

/// Brings the workload's entry up to date with what has happened to it.
pub(super) fn advance(plan: &mut WorkloadPlan, context: &PlanContext, effects: &mut Effects) {
    let (workload, is_view_stale) = (plan.workload, plan.is_view_stale());
    let mut advance = Advance {
        plan,
        workload,
        context,
        effects,
        withdrawn_intent: None,
        rollout_wait: None,
        admitted: None,
        occurrences: Vec::new(),
    };
    let next = match &plan.entry {
        Some(entry) if is_view_stale => Some(entry.clone()),
        Some(entry) => advance.next(entry),
        None => advance.no_change_on_record(None),
    };
    let failure = advance.failure(next.as_ref());
    let Advance { withdrawn_intent, rollout_wait, admitted, occurrences, .. } = advance;
    plan.entry = next;
    plan.withdrawn_intent = withdrawn_intent;
    plan.rollout_wait = rollout_wait;
    plan.admitted = admitted;
    plan.occurrences = occurrences;
    plan.failure = failure;

    // We give up our entry in `managedFields` only once the workload's controller has seen the new template.
    // An earlier patch races that controller's first status write, and its progress deadline may then never fire.
    if let Some(ownership) = workload.ownership
        && workload.status.is_observed
        && !is_view_stale
    {
        effects.request_patch(workload, Patch::ReleaseOwnership(ownership), context);
    }
}

/// Records the intent to make a change. The scheduler has found room for it.
pub(super) fn intend(plan: &mut WorkloadPlan, change: Change, start: RolloutStart) {
    let previous = match (change, plan.migration()) {
        (Change::Restore(_), Some(migration)) => migration.clone(),
        // We can't always tell whether a patch that we gave up on has landed. `Withdrawn` keeps that doubt.
        _ => Migration::Withdrawn,
    };
    let intent = Migration::Intended { change, start, timing: plan.timing(), previous: Box::new(previous) };
    plan.entry = Some(entry_for(plan.workload, intent, plan.entry.as_ref()));
}

/// Records the intent to roll back a workload that has failed on probation. The scheduler has found room for it.
pub(super) fn intend_late_undo(plan: &mut WorkloadPlan, mut failure: Failure, start: RolloutStart) {
    baseline::note_other_image(&mut failure, start.baseline.as_deref(), plan.pods);
    let intent = Migration::UndoIntended { undo: Undo::Disable(failure), start, timing: plan.timing() };
    plan.entry = Some(entry_for(plan.workload, intent, plan.entry.as_ref()));
}

/// Gives up an intent. Any other entry stays as it is.
pub fn withdraw(entry: &LedgerEntry) -> LedgerEntry {
    match &entry.migration {
        Migration::Intended { previous, .. } => LedgerEntry { migration: Migration::clone(previous), ..entry.clone() },
        _ => entry.clone(),
    }
}

/// Holds a workload whose revisions show that we changed it before, and that this was undone.
pub(super) fn hold_for_past_undo(plan: &mut WorkloadPlan) {
    let held = removed_by_owner(plan.workload, plan.entry.as_ref());
    plan.occurrences.push(Occurrence::RemovedByOwner { held: held.clone(), change_generation: 0 });
    plan.entry = Some(held);
}

/// Drops an `Observing` or `PodsChanged` entry for which the ledger has no room. Our annotation still shows the change.
pub(super) fn stop_observing(plan: &mut WorkloadPlan) {
    plan.entry = None;
}

/// One workload's call of `advance`. Each method takes the entry before, and returns the entry after.
struct Advance<'s, 'a> {
    plan: &'s WorkloadPlan<'a>,
    workload: &'a Workload,
    context: &'s PlanContext<'s>,
    effects: &'s mut Effects,
    withdrawn_intent: Option<RolloutStart>,
    rollout_wait: Option<RolloutWait>,
    admitted: Option<Admitted>,
    occurrences: Vec<Occurrence>,
}

impl Advance<'_, '_> {
    /// `None` means that the workload is untouched again, as when its owner has set the field.
    ///
    /// A state may call this again for the state that it moves to. That ends, because each such move takes
    /// in something that has happened to the workload, and the workload doesn't change during a plan.
    fn next(&mut self, entry: &LedgerEntry) -> Option<LedgerEntry> {
        match &entry.migration {
            Migration::Idle | Migration::Withdrawn => self.no_change_on_record(Some(entry)),
            Migration::Intended { change, start, timing, .. } => self.intended(entry, *change, start.clone(), *timing),
            Migration::Rolling { change, start, progress } => self.rolling(entry, *change, start.clone(), **progress),
            Migration::UndoIntended { undo, start, timing } => self.undo_intended(entry, undo, start.clone(), *timing),
            Migration::Undoing { undo, start, progress } => self.undoing(entry, undo, start.clone(), **progress),
            Migration::Observing(progress) => self.observing(entry, **progress),
            Migration::Applied(outcome) => self.applied(entry, outcome),
            Migration::Held(hold) => self.held(entry, hold),
            Migration::PodsChanged(outcome) => self.pods_changed(Some(entry), Some(outcome)),
            // This is stored under a workload's name, and never under its uid.
            Migration::MaybeDependent(_) => None,
        }
    }

    /// The entry after a move to another state.
    fn move_to(&self, migration: Migration, last: &LedgerEntry) -> LedgerEntry {
        entry_for(self.workload, migration, Some(last))
    }

    /// Whether the owner has changed the template since the entry was made.
    fn is_new_release(&self, entry: &LedgerEntry) -> bool {
        self.workload.template_hash != entry.template_hash
    }

    fn wait(&mut self, entry: LedgerEntry, wait: RolloutWait) -> LedgerEntry {
        self.rollout_wait = Some(wait);
        entry
    }

    fn wait_for_verdict(&mut self, entry: LedgerEntry, wait: VerdictWait) -> LedgerEntry {
        if let Some(time) = wait.ends_at() {
            self.effects.replan_by(time);
        }
        self.wait(entry, RolloutWait::Verdict(wait))
    }

    fn hold_as_removed(&mut self, last: Option<&LedgerEntry>) -> LedgerEntry {
        let held = removed_by_owner(self.workload, last);
        let change_generation = last.map_or(0, |last| last.generation);
        self.occurrences.push(Occurrence::RemovedByOwner { held: held.clone(), change_generation });
        held
    }
}

/// An entry about the workload as it is now. Only the count of retries carries over.
fn entry_for(workload: &Workload, migration: Migration, last: Option<&LedgerEntry>) -> LedgerEntry {
    let retries = last.map_or(0, |last| last.retries);
    LedgerEntry { retries, ..LedgerEntry::new(migration, workload.generation, workload.template_hash) }
}

fn removed_by_owner(workload: &Workload, last: Option<&LedgerEntry>) -> LedgerEntry {
    let held = entry_for(workload, Migration::Held(Hold::RemovedByOwner), last);
    held.with_retry_used_up(workload.retry_annotation.as_deref())
}
