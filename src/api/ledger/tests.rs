use serde_json::{Value, json};

use super::{Change, Migration, RolloutProgress, RolloutStart, Timing, *};
use crate::api::ledger::RestoreCause;

/// An entry for every state, under the name of what it means. The first file has those of release 0.1.0, as
/// it stored them.
pub fn stored_states() -> BTreeMap<String, Value> {
    let files =
        [include_str!("../testdata/ledger-v1-states.json"), include_str!("../testdata/ledger-v1-later-states.json")];
    files.iter().flat_map(|text| serde_json::from_str::<BTreeMap<_, _>>(text).unwrap()).collect()
}

fn stored_entries() -> impl Iterator<Item = (String, Value, LedgerEntry)> {
    stored_states().into_iter().map(|(name, mut stored)| {
        stored["generation"] = 2.into();
        stored["template"] = "00000000000000a1".into();
        let entry = serde_json::from_value(stored.clone()).unwrap();
        (name, stored, entry)
    })
}

#[test]
fn every_field_of_a_version_1_ledger_is_read() {
    let text = include_str!("../testdata/ledger-v1.json");
    let stored = serde_json::from_str::<Value>(text).unwrap()["entries"].take();
    let fields: BTreeMap<String, StoredEntry> = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(fields), stored);

    let entries = serde_json::from_str::<Ledger>(text).unwrap().entries;
    let progress = RolloutProgress {
        timing: Timing { soak_seconds: 60, deadline_seconds: 600 },
        started_at: 1_700_000_000,
        most_ready: Some(2),
        last_progress_at: 1_700_000_005,
        all_ready_since: Some(1_700_000_009),
        short_since: None,
        interruptions: 1,
    };
    let start = RolloutStart { takes_slot: true, is_heal: true, baseline: None };
    let migration = Migration::Rolling { change: Change::Disable, start, progress: Box::new(progress) };
    assert_eq!(entries["a"], LedgerEntry::new(migration, 2, 0xa1));
    assert_eq!(json!(entries["a"]), stored["a"]);
    assert_eq!((entries.len(), entries["b"].template_hash, entries["h"].retry_value()), (11, u64::MAX, "3".into()));
}

#[test]
fn each_stored_combination_means_the_state_that_it_is_named_for() {
    for (name, _, entry) in stored_entries() {
        assert_eq!(entry.migration.to_string(), name.split(' ').next().unwrap());
    }
}

#[test]
fn each_state_is_written_as_it_was_released() {
    for (name, mut stored, entry) in stored_entries() {
        // Release 0.1.0 wrote these two fields here, but never read them.
        match name.as_str() {
            "Rolling(Restore)" | "Rolling(Restore/Dependency)" => stored.as_object_mut().unwrap().remove("reason"),
            "Observing" => stored["run"].as_object_mut().unwrap().remove("slot"),
            _ => None,
        };
        assert_eq!(json!(entry), stored, "{name}");
    }
}

fn intents_over_every_state() -> impl Iterator<Item = LedgerEntry> {
    stored_entries().filter(|(name, ..)| !name.starts_with("Intended")).map(|(.., entry)| {
        let start = RolloutStart { takes_slot: true, is_heal: false, baseline: None };
        let timing = Timing { soak_seconds: 86_400, deadline_seconds: 86_400 };
        let previous = Box::new(entry.migration);
        LedgerEntry {
            migration: Migration::Intended {
                change: Change::Restore(RestoreCause::Dependency),
                start,
                timing,
                previous,
            },
            ..entry
        }
    })
}

#[test]
fn an_intent_is_read_back_with_the_state_before_it() {
    for intent in intents_over_every_state() {
        assert_eq!(serde_json::from_value::<LedgerEntry>(json!(intent)).unwrap(), intent);
    }
}

#[test]
fn no_entry_is_larger_than_its_estimate() {
    for entry in intents_over_every_state().chain(stored_entries().map(|(.., entry)| entry)) {
        let text = json!({"0b9d3c2e-5f1a-4c7b-8e6d-2a4f6b8c0d1e": entry}).to_string();
        // The braces aren't the entry's, and the comma after it is.
        assert!(text.len() - 1 <= stored_size(&entry), "{} bytes, not {}: {text}", text.len(), stored_size(&entry));
    }
}
