//! Transitions from the states in which no change of ours stands: untouched, idle and held.

use super::{Advance, entry_for};
use crate::api::RESTORED_FOR_DEPENDENCY;
use crate::api::ledger::{Hold, LedgerEntry, Migration};
use crate::inventory::workload::LinksField;

impl Advance<'_, '_> {
    /// The ledger knows of no `false` of ours on this workload. The workload itself may show otherwise.
    pub(super) fn no_change_on_record(&mut self, entry: Option<&LedgerEntry>) -> Option<LedgerEntry> {
        let workload = self.workload;
        if workload.custom.is_some() {
            return self.pods_changed(None, None);
        }
        if !workload.is_mutable() {
            self.judge_job_or_pod();
            return None;
        }
        match workload.links_field {
            // Only a patch of ours makes us a field manager, so this rollout is ours though its intent is lost.
            LinksField::OurFalse if workload.ownership.is_some() => {
                Some(entry_for(workload, self.start_rolling(self.start_with_no_baseline()), entry))
            }
            // Admission put our `false` into the owner's own release.
            LinksField::OurFalse => Some(entry_for(workload, self.start_observing(), entry)),
            LinksField::Unset if workload.changed_annotation.is_some() && entry.is_none() => {
                Some(self.hold_as_removed(None))
            }
            _ => self.pods_changed(entry, None).or_else(|| entry.cloned()),
        }
    }

    pub(super) fn held(&mut self, entry: &LedgerEntry, hold: &Hold) -> Option<LedgerEntry> {
        match (hold, self.workload.links_field) {
            (Hold::RolledBack(_) | Hold::RemovedByOwner, LinksField::Unset) => {
                Some(self.stay_held_unless_retried(entry, Migration::Idle))
            }
            (Hold::RestoreFailed(_), LinksField::OurFalse) => {
                Some(self.stay_held_unless_retried(entry, self.start_observing()))
            }
            // `kubectl rollout undo` has gone back to the revision that failed.
            (Hold::RolledBack(_), LinksField::OurFalse | LinksField::RevivedFalse) => Some(entry.clone()),
            (Hold::RemovedByOwner, LinksField::OurFalse) => self.no_change_on_record(Some(entry)),
            (Hold::RestoreFailed(_), LinksField::Unset) => self.our_false_is_gone(entry),
            // The owner has set the field, which ends any hold.
            (_, LinksField::True | LinksField::OwnersFalse | LinksField::RevivedFalse) => None,
        }
    }

    fn stay_held_unless_retried(&self, entry: &LedgerEntry, lifted: Migration) -> LedgerEntry {
        if self.workload.retry_annotation.as_deref() == Some(&entry.retry_value()) {
            LedgerEntry { retries: entry.retries.saturating_add(1), ..self.move_to(lifted, entry) }
        } else {
            entry.clone()
        }
    }

    /// The entry says that our `false` stands, and it doesn't.
    pub(super) fn our_false_is_gone(&mut self, entry: &LedgerEntry) -> Option<LedgerEntry> {
        if self.workload.links_field != LinksField::Unset {
            return None;
        }
        // Admission takes our field out of a release that has come to need a link, and says so in our annotation.
        if self.plan.is_dependent() && self.workload.changed_annotation.as_deref() == Some(RESTORED_FOR_DEPENDENCY) {
            return Some(self.move_to(Migration::Idle, entry));
        }
        Some(self.hold_as_removed(Some(entry)))
    }
}
