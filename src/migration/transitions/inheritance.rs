//! What outlives a workload. One that is made again with the same kind and name, as by `kubectl replace --force` or
//! a restore from backup, keeps its hold and its count of retries. It inherits no slot and no verdict.

use std::collections::HashMap;

use super::entry_for;
use crate::api::ledger::{Hold, LedgerEntries, LedgerEntry, Migration, PodsOutcome};
use crate::inventory::workload::{LinksField, Workload};

/// Finds a workload's entry: its own, or else the one that it inherits.
pub struct EntryFinder<'a> {
    ledger: &'a LedgerEntries,
    by_name: HashMap<&'a str, &'a LedgerEntry>,
}

impl<'a> EntryFinder<'a> {
    pub fn new(ledger: &'a LedgerEntries) -> Self {
        let mut named: Vec<_> = ledger.values().filter_map(|entry| Some((entry.workload.as_deref()?, entry))).collect();
        // Of several with one name, the last to go is the one that counts.
        named.sort_by_key(|(_, entry)| entry.gone_since.unwrap_or(i64::MAX));
        Self { ledger, by_name: named.into_iter().collect() }
    }

    pub fn entry_of(&self, workload: &Workload) -> Option<LedgerEntry> {
        let is_about_pods = |entry: &&LedgerEntry| matches!(entry.migration, Migration::PodsChanged(_));
        let own = self.ledger.get(workload.uid.as_str());
        // A pod may give any uid as that of its owner.
        let own = own.filter(|entry| workload.custom.is_none() || is_about_pods(entry));
        let has_no_past =
            own.is_none_or(|entry| matches!(entry.migration, Migration::Untouched | Migration::Withdrawn));
        let may_inherit =
            has_no_past && !self.by_name.is_empty() && (workload.is_mutable() || workload.custom.is_some());
        let inherited = || {
            let last = self.by_name.get(workload.kind_and_name().as_str()).copied();
            inherit(last.filter(|last| workload.custom.is_none() || is_about_pods(last))?, workload)
        };
        let is_own_named = own.is_some_and(|entry| entry.workload.is_some());
        if may_inherit && !is_own_named { inherited().or_else(|| own.cloned()) } else { own.cloned() }
    }
}

fn inherit(last: &LedgerEntry, workload: &Workload) -> Option<LedgerEntry> {
    let migration = match left_by_absent_workload(last)? {
        // This hold only keeps our `false` in, and the new workload has come without.
        Migration::Held(Hold::RestoreFailed(_)) if workload.links_field != LinksField::OurFalse => Migration::Idle,
        migration => migration,
    };
    Some(LedgerEntry { probation: None, ..entry_for(workload, migration, Some(last)) })
}

/// The state that is kept once the workload is gone. `None` if there is nothing to keep.
pub fn left_by_absent_workload(entry: &LedgerEntry) -> Option<Migration> {
    match &entry.migration {
        Migration::PodsChanged(outcome) => Some(Migration::PodsChanged(without_pods(outcome.clone()))),
        Migration::MaybeDependent(_) => Some(entry.migration.clone()),
        // A successor finds an entry by this name, so nothing could inherit one that has none.
        _ if entry.workload.is_none() => None,
        _ => Some(hold_of(&entry.migration).map_or(Migration::Idle, Migration::Held)),
    }
}

fn hold_of(migration: &Migration) -> Option<Hold> {
    match migration {
        Migration::Held(hold) => Some(hold.clone()),
        Migration::UndoIntended { undo, .. } | Migration::Undoing { undo, .. } => Some(undo.hold()),
        _ => None,
    }
}

/// Only the entries with something to pass on have a name, since the ledger's room is limited.
pub fn named_if_inheritable(entry: LedgerEntry, workload: &Workload) -> LedgerEntry {
    let is_inheritable = match &entry.migration {
        Migration::PodsChanged(outcome) => *outcome != PodsOutcome::Verified,
        migration => entry.retries > 0 || hold_of(migration).is_some(),
    };
    LedgerEntry { workload: is_inheritable.then(|| workload.kind_and_name().into()), gone_since: None, ..entry }
}

/// With no failing pod left, only the hold remains.
pub(super) fn without_pods(outcome: PodsOutcome) -> PodsOutcome {
    match outcome {
        PodsOutcome::Failing { detail } => PodsOutcome::Held { detail },
        other => other,
    }
}
