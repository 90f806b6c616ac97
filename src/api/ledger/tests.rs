use serde_json::{Value, json};

use super::*;

/// An entry of version 1 for every state, under the name of what it means.
pub fn stored_states() -> BTreeMap<String, Value> {
    let files =
        [include_str!("../testdata/ledger-v1-states.json"), include_str!("../testdata/ledger-v1-later-states.json")];
    files.iter().flat_map(|text| serde_json::from_str::<BTreeMap<_, _>>(text).unwrap()).collect()
}

fn read_back(entries: &LedgerEntries) -> LedgerEntries {
    read(&json!({"version": VERSION, "entries": entries}).to_string()).unwrap()
}

pub fn every_state() -> LedgerEntries {
    let mut entries = stored_states();
    for stored in entries.values_mut() {
        stored["generation"] = 2.into();
        stored["template"] = "00000000000000a1".into();
    }
    read(&json!({"version": 1, "entries": entries}).to_string()).unwrap()
}

#[test]
fn every_field_of_a_version_1_ledger_is_read() {
    let entries = read(include_str!("../testdata/ledger-v1.json")).unwrap();
    let progress =
        RolloutProgress { started_at: 1_700_000_000, all_ready_since: Some(1_700_000_009), stalled_since: None };
    let timing = Timing { soak_seconds: 60, deadline_seconds: 600 };
    let start = RolloutStart { takes_slot: true, is_heal: true, timing, baseline: None };
    let migration = Migration::Rolling { change: Change::Disable, start, progress: Box::new(progress) };
    let probation = Probation { started_by: StartedBy::Heal, has_earlier_pods: true, ..Probation::default() };
    assert_eq!(
        entries["a"],
        LedgerEntry { probation: Some(Box::new(probation)), ..LedgerEntry::new(migration, 2, 0xa1) }
    );
    assert_eq!((entries.len(), entries["b"].template_hash, entries["h"].retry_value()), (11, u64::MAX, "3".into()));
}

#[test]
fn each_stored_combination_means_the_state_that_it_is_named_for() {
    for (name, entry) in every_state() {
        let expected = match name.split(' ').next().unwrap() {
            "Applied(Verified)" => "Applied",
            "Applied(Failing)" | "Applied(DownAtLimit)" => "Applied+Failing",
            "UndoIntended(Disable)" => "UndoIntended(Disable)+Failing",
            "Undoing(Disable)" if name.ends_with("a block") => "Undoing(Disable)+OnProbation",
            "Undoing(Disable)" => "Undoing(Disable)+Failing",
            "Rolling(Disable)" => "Rolling(Disable)+OnProbation",
            // Version 1 had a state for each thing that is now part of a probation.
            other if other.starts_with("Applied(") || other == "Observing" => "Applied+OnProbation",
            other => other,
        };
        assert_eq!(state_name(Some(&entry)), expected, "{name}");
    }
}

/// The snapshot is the stored format. If it changes, what clusters hold must still open.
#[test]
fn each_state_is_written_in_the_current_format() {
    let lines: Vec<_> = every_state().iter().map(|(name, entry)| format!("{name}: {}", json!(entry))).collect();
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn each_state_is_read_back_whole_and_so_is_an_intent_over_it() {
    let mut entries = every_state();
    assert_eq!(read_back(&entries), entries);
    for entry in entries.values_mut() {
        let timing = Timing { soak_seconds: 86_400, deadline_seconds: 86_400 };
        entry.migration = Migration::Intended {
            change: Change::Restore(RestoreCause::Dependency),
            start: RolloutStart { takes_slot: true, is_heal: false, timing, baseline: None },
            previous: Box::new(entry.migration.clone()),
        };
    }
    assert_eq!(read_back(&entries), entries);
}

#[test]
fn every_recorded_ledger_opens_with_all_its_entries() {
    let files = glob::glob("e2e/fixtures/upgrade/*/*.yaml").unwrap().map(Result::unwrap);
    let mut releases = std::collections::BTreeSet::new();
    for file in files {
        let recording: Value = serde_saphyr::from_str(&std::fs::read_to_string(&file).unwrap()).unwrap();
        let ledger = &recording["report"]["ledger"];
        let entries = read(&ledger.to_string()).unwrap_or_else(|cause| panic!("{file:?}: {cause}"));
        assert!(entries.keys().eq(ledger["entries"].as_object().unwrap().keys()), "{file:?}");
        assert_eq!(read_back(&entries), entries, "{file:?}");
        releases.insert(file.parent().unwrap().to_owned());
    }
    assert_eq!(releases.len(), 2);
}

#[test]
fn a_time_or_a_duration_that_is_out_of_range_is_brought_into_it() {
    let timing: Timing = serde_json::from_value(json!({"soakSeconds": -1, "deadlineSeconds": -1})).unwrap();
    assert_eq!(timing, Timing { soak_seconds: 0, deadline_seconds: 0 });
    let progress = json!({"startedAt": i64::MIN, "allReadySince": i64::MAX, "stalledSince": -1});
    let progress: RolloutProgress = serde_json::from_value(progress).unwrap();
    assert_eq!((progress.started_at, progress.stalled_since), (0, Some(0)));
    assert_eq!(progress.all_ready_since, Some(jiff::Timestamp::MAX.as_second()));
}
