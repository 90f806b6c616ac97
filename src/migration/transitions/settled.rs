//! Transitions from the states in which no change of ours is under way: untouched, idle, applied and held.

use super::{Advance, entry_for};
use crate::api::RESTORED_FOR_DEPENDENCY;
use crate::api::ledger::{Change, Cure, Hold, LedgerEntry, Migration, RolloutProgress, RolloutStart, StartedBy};
use crate::health::current;
use crate::health::pod::HOUR_SECONDS;
use crate::inventory::workload::LinksField;
use crate::migration::probation;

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
                let takes_slot = workload.status.pods_to_replace > 0;
                let start = RolloutStart { takes_slot, is_heal: false, timing: self.plan.timing(), baseline: None };
                let progress = RolloutProgress::starting(self.context.now());
                let rolling = Migration::Rolling { change: Change::Disable, start, progress };
                Some(self.with_new_probation(rolling, StartedBy::Operator, entry))
            }
            // Admission put our `false` into the owner's own release.
            LinksField::OurFalse => Some(self.with_new_probation(Migration::Applied, StartedBy::Owner, entry)),
            LinksField::Unset if workload.changed_annotation.is_some() && entry.is_none() => {
                Some(self.hold_as_removed(None))
            }
            _ => self.pods_changed(entry, None).or_else(|| entry.cloned()),
        }
    }

    fn with_new_probation(
        &self,
        migration: Migration,
        started_by: StartedBy,
        last: Option<&LedgerEntry>,
    ) -> LedgerEntry {
        let probation = Some(probation::begin(started_by, self.plan, self.context));
        LedgerEntry { probation, ..entry_for(self.workload, migration, last) }
    }

    pub(super) fn applied(&mut self, entry: &LedgerEntry) -> Option<LedgerEntry> {
        if self.workload.links_field != LinksField::OurFalse {
            return self.our_false_is_gone(entry);
        }
        if entry.probation.is_none() || !self.is_new_release(entry) {
            return Some(entry.clone());
        }
        // The probation goes on, but the pods are now from the owner's release.
        let mut released = self.move_to(Migration::Applied, entry);
        released.probation.as_mut()?.started_by = StartedBy::Owner;
        Some(released)
    }

    pub(super) fn held(&mut self, entry: &LedgerEntry, hold: &Hold) -> Option<LedgerEntry> {
        match (hold, self.workload.links_field) {
            (Hold::RolledBack(_) | Hold::RemovedByOwner, LinksField::Unset) => {
                Some(self.stay_held_unless_retried(&self.with_late_relapse(entry), Migration::Idle))
            }
            (Hold::RestoreFailed(_), LinksField::OurFalse) => {
                Some(self.stay_held_unless_retried(entry, Migration::Applied))
            }
            // `kubectl rollout undo` has gone back to the revision that failed.
            (Hold::RolledBack(_), LinksField::OurFalse | LinksField::RevivedFalse) => Some(entry.clone()),
            (Hold::RemovedByOwner, LinksField::OurFalse) => self.no_change_on_record(Some(entry)),
            (Hold::RestoreFailed(_), LinksField::Unset) => self.our_false_is_gone(entry),
            // The owner has set the field, which ends any hold.
            (_, LinksField::True | LinksField::OwnersFalse | LinksField::RevivedFalse) => None,
        }
    }

    /// A workload that seemed cured, and soon fails again with its links and with no release, was not.
    fn with_late_relapse(&self, entry: &LedgerEntry) -> LedgerEntry {
        let mut entry = entry.clone();
        let is_same_release = !self.is_new_release(&entry);
        if let Migration::Held(Hold::RolledBack(failure)) = &mut entry.migration
            && failure.cure == Some(Cure::Recovered)
            && self.context.now() < failure.since + HOUR_SECONDS
            && self.context.can_see_pods()
            && is_same_release
        {
            let health = self.plan.health(None, current(self.plan.pods), self.context);
            let is_down = health.count(|pod| pod.is_failing() && !pod.is_ready()) * 2 > health.pods.len();
            failure.cure = Some(if is_down { Cure::StillDown } else { Cure::Recovered });
        }
        entry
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
