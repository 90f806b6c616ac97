//! The stored format of the operator's memory. `kubectl rollout undo` and `kubectl replace` erase
//! annotations, so what must outlive them is kept here, by workload uid.
//!
//! Version 1 spreads a state over several fields. `codec.rs` alone knows what their combinations
//! mean, and the rest of the program sees only `Migration`. Every later release must read what this
//! one writes.

mod baseline;
mod codec;
mod states;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::baseline::*;
pub use self::states::*;
use super::report::Reason;
use super::{is_default, stored_len};

pub const VERSION: i32 = 1;

pub type LedgerEntries = BTreeMap<String, LedgerEntry>;

pub static NO_ENTRIES: LedgerEntries = LedgerEntries::new();

#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Ledger {
    /// The format of the entries. An operator that doesn't know it changes nothing here.
    pub version: i32,
    /// One entry for each workload, by uid. One that may be a dependent also has an entry by kind and name.
    #[schemars(schema_with = "opaque")]
    pub entries: LedgerEntries,
}

/// LedgerEntries are opaque to the API server, so that an older CRD never prunes a newer field.
fn opaque(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// An upper estimate of what an entry adds to the ledger's JSON, with its key.
pub fn stored_size(entry: &LedgerEntry) -> usize {
    const ENTRY_BYTES: usize = 135;
    const PREVIOUS_BYTES: usize = 75;
    const GONE_SINCE_BYTES: usize = 25;
    let StoredEntry { run, detail, probation, workload, gone_since, previous, .. } = StoredEntry::from(entry.clone());
    let previous = previous.map_or(0, |state| PREVIOUS_BYTES + size_of_state(state.run, state.detail, state.probation));
    let name = workload.map_or(0, |name| stored_len(&name) + 14);
    ENTRY_BYTES + name + size_of_state(run, detail, probation) + gone_since.map_or(0, |_| GONE_SINCE_BYTES) + previous
}

fn size_of_state(run: Option<Run>, detail: Option<Box<str>>, probation: Option<Probation>) -> usize {
    let size_of_baseline = |baseline: Option<Box<Baseline>>| {
        baseline.map_or(0, |baseline| {
            let images = if baseline.images.is_empty() { 0 } else { 12 + 11 * baseline.images.len() };
            95 + images + baseline.restarting.iter().map(|one| 75 + one.container.len()).sum::<usize>()
        })
    };
    let run = run.map_or(0, |run| 140 + run.short_since.map_or(0, |_| 45) + size_of_baseline(run.baseline));
    let probation = probation.map_or(0, |probation| 55 + size_of_baseline(probation.baseline));
    run + probation + detail.map_or(0, |detail| stored_len(&detail) + 10)
}

/// The fields of `StoredState` are repeated here, because `serde(flatten)` would buffer every entry.
#[derive(Serialize, Deserialize)]
pub struct StoredEntry {
    phase: Phase,
    generation: i64,
    #[serde(with = "hex")]
    template: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    retries: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    detail: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run: Option<Run>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    probation: Option<Probation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    workload: Option<Box<str>>,
    #[serde(default, rename = "goneSince", skip_serializing_if = "Option::is_none")]
    gone_since: Option<i64>,
    /// The state before an intent, where `reason` alone doesn't tell it. Release 0.1.0 ignores this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous: Option<StoredState>,
}

#[derive(Serialize, Deserialize)]
struct StoredState {
    phase: Phase,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    detail: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run: Option<Run>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    probation: Option<Probation>,
}

#[derive(Serialize, Deserialize, Clone, Copy)]
enum Phase {
    Disabling,
    Restoring,
    Returning,
    UndoingDisable,
    UndoingRestore,
    Released,
    Changed,
    RolledBack,
    RestoreFailed,
    Removed,
    Idle,
    PodsVerified,
    PodsFailing,
    PodsHeld,
}

#[derive(Serialize, Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct Run {
    #[serde(skip_serializing_if = "is_default")]
    patched: bool,
    #[serde(skip_serializing_if = "is_default")]
    slot: bool,
    #[serde(skip_serializing_if = "is_default")]
    healing: bool,
    #[serde(skip_serializing_if = "is_default")]
    relapsed: bool,
    /// This counts the interruptions of the soak after the first, which `relapsed` stands for.
    #[serde(skip_serializing_if = "is_default")]
    relapsed_again: u32,
    soak: i32,
    deadline: i32,
    #[serde(skip_serializing_if = "is_default")]
    since: i64,
    #[serde(skip_serializing_if = "is_default")]
    high: i32,
    #[serde(skip_serializing_if = "is_default")]
    progress_at: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    ready_since: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    short_since: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<Box<Baseline>>,
}

/// A hash is stored as text, because not every reader of JSON keeps all 64 bits of a number.
mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{value:016x}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        u64::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(D::Error::custom)
    }
}

#[cfg(test)]
pub mod tests;
