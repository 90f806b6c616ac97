//! The stored format of the operator's memory. `kubectl rollout undo` and `kubectl replace` erase
//! annotations, so what must outlive them is kept here, by workload uid.
//!
//! Every later release must read what this one writes: see `testdata/ledger-v1.json`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use super::report::Reason;

pub const VERSION: i32 = 1;

pub type Entries = BTreeMap<String, Entry>;

pub static NO_ENTRIES: Entries = Entries::new();

#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Ledger {
    /// The format of the entries. An operator that doesn't know it changes nothing here.
    pub version: i32,
    /// One entry for each workload, by uid.
    #[schemars(schema_with = "opaque")]
    pub entries: Entries,
}

/// Entries are opaque to the API server, so that an older CRD never prunes a newer field.
fn opaque(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Entry {
    pub phase: Phase,
    /// The workload's generation when the entry was made. An older view of the workload is stale.
    pub generation: i64,
    /// The template_hash of the template that the entry is about.
    #[serde(with = "hex")]
    pub template: u64,
    /// How many times a hold has been lifted by the retry annotation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// What broke.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<str>>,
    /// Present while the phase is open or `Released`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Box<Run>>,
}

#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Open: turning links off.
    Disabling,
    /// Open: giving links back, in `Restore`.
    Restoring,
    /// Open: giving links back to a workload that has come to depend on one.
    Returning,
    /// Open: taking a failed `Disabling` out.
    UndoingDisable,
    /// Open: taking a failed `Restoring` out.
    UndoingRestore,
    /// The owner's own release carries our field. We watch it, but never roll it back.
    Released,
    /// Our `false` stands.
    Changed,
    /// Held, with links on.
    RolledBack,
    /// Held, with links off.
    RestoreFailed,
    /// Held: someone else took our change out.
    Removed,
    /// No change of ours stands, and any trace of one in the workload's revisions is no owner's veto,
    /// unless the reason is `Queued`: that marks an intent given up, which may have landed unseen.
    Idle,
}

impl Phase {
    /// For an open phase, whether its patch turns links off.
    pub fn turns_off(self) -> Option<bool> {
        match self {
            Self::Disabling | Self::UndoingRestore => Some(true),
            Self::Restoring | Self::Returning | Self::UndoingDisable => Some(false),
            _ => None,
        }
    }

    pub fn is_undo(self) -> bool {
        matches!(self, Self::UndoingDisable | Self::UndoingRestore)
    }
}

/// A rollout under way. Times are Unix seconds.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct Run {
    /// False while this is only an intent.
    #[serde(skip_serializing_if = "is_default")]
    pub patched: bool,
    /// It restarts pods, and so counts toward `maxConcurrent`.
    #[serde(skip_serializing_if = "is_default")]
    pub slot: bool,
    /// The workload was down before we touched it.
    #[serde(skip_serializing_if = "is_default")]
    pub healing: bool,
    /// A soak has been broken once by a pod that was not ready.
    #[serde(skip_serializing_if = "is_default")]
    pub relapsed: bool,
    /// The policy's `soakSeconds`, for when the policy is gone.
    pub soak: i32,
    /// The policy's `progressDeadlineSeconds`, likewise.
    pub deadline: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub since: i64,
    /// The most new pods that have been ready at once.
    #[serde(skip_serializing_if = "is_default")]
    pub high: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub progress_at: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<i64>,
}

impl Entry {
    pub fn is_intent(&self) -> bool {
        self.phase.turns_off().is_some() && !self.run.as_ref().is_some_and(|run| run.patched)
    }

    pub fn takes_slot(&self) -> bool {
        self.phase.turns_off().is_some() && self.run.as_ref().is_some_and(|run| run.slot)
    }

    /// The value of the retry annotation that lifts this entry's hold.
    pub fn retry_value(&self) -> String {
        (u64::from(self.retries) + 2).to_string()
    }
}

/// JSON numbers don't hold 64 bits everywhere.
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
mod tests {
    use super::*;

    #[test]
    fn a_version_1_ledger_opens_whole() {
        let stored = include_str!("testdata/ledger-v1.json");
        let ledger: Ledger = serde_json::from_str(stored).unwrap();
        assert_eq!(ledger.entries.len(), 11);
        assert_eq!(serde_json::to_value(&ledger).unwrap(), serde_json::from_str::<serde_json::Value>(stored).unwrap());
    }
}
