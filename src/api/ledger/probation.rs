//! What the ledger remembers of a workload's pods while they are watched. Times are Unix seconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Failure;
use super::numbers::{duration, optional_time, time};
use crate::api::is_default;

/// The time in which a failure is put down to the loss of links. It goes on whatever the migration does meanwhile.
///
/// The defaults are those of a workload that we changed while it had no pods, since there may be thousands.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct Probation {
    #[serde(skip_serializing_if = "is_default")]
    pub started_by: StartedBy,
    /// It was running when it lost its links or has run well since, and has not been scaled to zero after that.
    #[serde(skip_serializing_if = "is_default")]
    pub has_earlier_pods: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub has_run_well: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Box<Baseline>>,
    /// How long a pod has been good with links off, since the last pod lost its links.
    #[serde(skip_serializing_if = "is_default")]
    pub good: Stopwatch,
    /// How long its pods have been starting, since one was last Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub starting: Stopwatch,
    #[serde(skip_serializing_if = "is_default")]
    pub pods_with_links: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<Box<JobCount>>,
    /// This stays until the pods recover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<Failure>>,
}

/// Whose rollout the pods are from.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
pub enum StartedBy {
    #[default]
    Operator,
    /// It was ours, in a workload that was down and has not run well since.
    Heal,
    /// A failure is only reported.
    Owner,
}

/// What the pods before a change showed of their program.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct Baseline {
    /// The longest that one took to turn Ready. For a CronJob, how long its last Job took.
    #[serde(skip_serializing_if = "is_default")]
    pub start_seconds: i32,
    /// How many times each container exited as its pod started.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub exits_at_start: BTreeMap<Box<str>, i32>,
    /// The share of them that were unwell, rounded up.
    #[serde(skip_serializing_if = "is_default")]
    pub unwell_percent: u8,
    /// The first 32 bits of the digest of each image that they ran. It is empty if that was not known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<u32>,
}

pub static NO_BASELINE: Baseline =
    Baseline { start_seconds: 0, exits_at_start: BTreeMap::new(), unwell_percent: 0, images: Vec::new() };

#[derive(Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
#[serde(default)]
pub struct Stopwatch {
    /// What it had counted when it last stopped.
    #[serde(deserialize_with = "time", skip_serializing_if = "is_default")]
    pub seconds: i64,
    /// `None` while it stands still.
    #[serde(deserialize_with = "optional_time", skip_serializing_if = "Option::is_none")]
    pub since: Option<i64>,
}

/// The Jobs that a CronJob has run with links off.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct JobCount {
    /// A Job that was made before this has been counted, or is from before the change.
    #[serde(deserialize_with = "time")]
    pub counted_until: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub succeeded: u8,
}

/// A copy of the policy's settings, so that a rollout can be judged after its policy is deleted.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Timing {
    #[serde(deserialize_with = "duration")]
    pub soak_seconds: i32,
    #[serde(deserialize_with = "duration")]
    pub deadline_seconds: i32,
}

impl Timing {
    /// How long a pod may be unready. It is the soak, within bounds: a very short soak must not make a failure of every
    /// lapse, nor a very long one put off a rollback.
    pub fn lapse_seconds(self) -> i64 {
        self.soak_seconds.min(self.deadline_seconds).max(10).into()
    }

    /// How long pods must be good to have recovered. It is the soak, but a long one must not keep an undo waiting.
    pub fn recovery_seconds(self) -> i64 {
        self.soak_seconds.min(60).into()
    }
}
