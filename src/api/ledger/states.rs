//! Where one workload stands in its migration. `docs/architecture.md` has the diagram.
//!
//! These types are stored as they are, so their names and fields are the ledger's format. `migration/transitions/` is
//! the only code that moves a workload from one state to another. A workload with no entry is untouched.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::Baseline;
use super::numbers::{duration, hex, optional_time, time};
use crate::api::is_default;
use crate::api::report::Reason;

/// What the ledger remembers of one workload.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct LedgerEntry {
    #[serde(rename = "state")]
    pub migration: Migration,
    /// The latest generation of the workload that the entry allows for. A view of an earlier one is stale.
    pub generation: i64,
    /// The template that the entry is about. Any other is the owner's release. The hash leaves out
    /// `enableServiceLinks`, so our own patch doesn't change it.
    #[serde(rename = "template", with = "hex")]
    pub template_hash: u64,
    /// How many values of the retry annotation have been used up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The workload's `Kind/name`, if the entry holds something that its successor would inherit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<Box<str>>,
    /// Since when the workload, or what `MaybeDependent` is about, has been gone. Unix seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone_since: Option<i64>,
}

impl LedgerEntry {
    pub fn new(migration: Migration, generation: i64, template_hash: u64) -> Self {
        Self { migration, generation, template_hash, retries: 0, workload: None, gone_since: None }
    }

    /// The value of the retry annotation that lifts this entry's hold. The first retry is attempt 2.
    pub fn retry_value(&self) -> String {
        (u64::from(self.retries) + 2).to_string()
    }

    /// A retry annotation that is already there must not lift a new hold. One left in Git would loop for ever.
    pub fn with_retry_used_up(self, annotation: Option<&str>) -> Self {
        let attempt = annotation.and_then(|value| value.parse::<u32>().ok());
        let used = attempt.map_or(0, |attempt| attempt.saturating_sub(1));
        Self { retries: self.retries.max(used), ..self }
    }
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub enum Migration {
    /// Links are on, because we gave them back or the owner lifted a hold. Old revisions of the workload
    /// still have our annotation, and here that is no sign of an owner's undo.
    Idle,
    /// We gave up an intent to turn links off, but its patch may have landed unseen. Here a revision with
    /// our annotation means that it did land, and that the owner undid it.
    Withdrawn,
    /// We have decided on a change, and have not seen its patch land. Giving up returns to `previous`.
    Intended { change: Change, start: RolloutStart, timing: Timing, previous: Box<Migration> },
    /// The patch has landed, and the pods are being replaced or soaked.
    Rolling { change: Change, start: RolloutStart, progress: Box<RolloutProgress> },
    /// A change has failed, and we have not seen the patch that undoes it land.
    UndoIntended { undo: Undo, start: RolloutStart, timing: Timing },
    /// That patch has landed, and the pods are being replaced again.
    Undoing { undo: Undo, start: RolloutStart, progress: Box<RolloutProgress> },
    /// The owner's own release has our `false` in it. We watch its pods, but never roll it back.
    Observing(Box<RolloutProgress>),
    /// Our `false` stands.
    Applied(Outcome),
    /// We don't repeat the change until the owner sets the field or asks for a retry.
    Held(Hold),
    /// We can't change its template, and our webhook has turned links off in its Pods instead. We may know it
    /// only by those, so the entry outlives them.
    PodsChanged(PodsOutcome),
    /// It may be a dependent, though it shows no dependency now. This is a second entry beside the workload's
    /// own, and `migration/dependents.rs` keeps it.
    MaybeDependent(DependencySign),
}

#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, IntoStaticStr)]
pub enum DependencySign {
    /// It is a dependent, or was one with the same template.
    WasDependent,
    /// An optional ConfigMap is missing. In place of a template's hash, the entry has that of the missing names.
    OptionalConfigMap,
    /// An image made it a dependent, and its images have not been read whole and clean since.
    ImageDependent,
}

#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Set our `false`.
    Disable,
    /// Take it out.
    Restore(RestoreCause),
}

#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestoreCause {
    /// The policy's mode is `Restore`.
    Policy,
    /// The workload has come to need a link.
    Dependency,
}

impl Change {
    fn name(self) -> &'static str {
        match self {
            Self::Disable => "Disable",
            Self::Restore(RestoreCause::Policy) => "Restore",
            Self::Restore(RestoreCause::Dependency) => "Restore/Dependency",
        }
    }
}

/// The change that is being undone, and how it failed.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, IntoStaticStr)]
pub enum Undo {
    Disable(Failure),
    Restore(Failure),
}

/// What is known of a workload's pods with links off.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, IntoStaticStr)]
pub enum Outcome {
    /// They have passed the soak, and a failure may still be put down to our change.
    OnProbation(Probation),
    /// They ran well, and no later failure is put down to our change.
    Verified,
    /// It had no replicas, or is a CronJob. Its first pods or its first Job are judged like any rollout of ours.
    NoPodsYet,
    /// Old pods remain, under `OnDelete` or a partition.
    TemplateOnly,
    /// It is failing, and has not been rolled back. `probation` is set if it failed on probation.
    Failing {
        detail: Box<str>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        probation: Option<Probation>,
    },
    /// Our change failed at `OverLimit`, where no pod with links starts. It is judged again when the level falls.
    DownAtLimit {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        detail: Option<Box<str>>,
    },
    /// It is never rolled back. Either it is a CronJob that was failing before our change, or the stored entry
    /// doesn't say whose rollout this was.
    Unjudged,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Probation {
    /// Unix seconds. It lasts for the policy's `probationSeconds` from here.
    pub since: i64,
    /// The rollout was ours, and was no heal. To undo a heal would only bring the first failure back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_roll_back: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Box<Baseline>>,
}

/// What is known of Pods that our webhook has changed.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, IntoStaticStr)]
pub enum PodsOutcome {
    /// One ran well through its probation, so no later failure is put down to our change.
    Verified,
    Failing {
        detail: Box<str>,
    },
    /// They failed, and have since gone or recovered. The webhook still leaves new ones alone until a retry.
    Held {
        detail: Box<str>,
    },
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, IntoStaticStr)]
pub enum Hold {
    /// It failed with links off, and has them again.
    RolledBack(Failure),
    /// It failed with links on, and has our `false` again.
    RestoreFailed(Failure),
    /// Someone else took our change out.
    RemovedByOwner,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: FailureCause,
    /// Which pod failed, and how.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<str>>,
}

#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    Crashed,
    ProgressDeadlineExceeded,
    /// A CronJob's first Job failed, where the one before had succeeded.
    JobFailed,
    /// The rollout could not go on, for a reason that is not links.
    Blocked,
    /// The workload was down before our change, and the change didn't cure it.
    StillDown,
}

/// How a change was started. Its undo keeps this.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStart {
    /// It restarts pods, and so counts toward `maxConcurrent`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub takes_slot: bool,
    /// The workload was down before we touched it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_heal: bool,
    /// `None` if the change restarts nothing, or if we didn't see the pods before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Box<Baseline>>,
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

/// How far a rollout has come. Times are Unix seconds.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct RolloutProgress {
    pub timing: Timing,
    #[serde(deserialize_with = "time")]
    pub started_at: i64,
    /// The most new pods that have been ready at once. A pause forgets the count, so that whatever is
    /// ready when the rollout resumes is progress.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub most_ready: Option<i32>,
    /// The deadline runs from here.
    #[serde(deserialize_with = "time")]
    pub last_progress_at: i64,
    /// The soak runs from here.
    #[serde(default, deserialize_with = "optional_time", skip_serializing_if = "Option::is_none")]
    pub all_ready_since: Option<i64>,
    /// Since when too few pods have been ready during the soak, as while an evicted one is replaced.
    #[serde(default, deserialize_with = "optional_time", skip_serializing_if = "Option::is_none")]
    pub short_since: Option<i64>,
    /// How many times the soak has started again, because a pod turned unready.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interruptions: u32,
}

impl RolloutProgress {
    pub fn starting(timing: Timing, now: i64) -> Self {
        Self {
            timing,
            started_at: now,
            most_ready: Some(0),
            last_progress_at: now,
            all_ready_since: None,
            short_since: None,
            interruptions: 0,
        }
    }
}

impl Migration {
    /// How the change was started, while it or its undo is not finished.
    pub fn open_start(&self) -> Option<&RolloutStart> {
        match self {
            Self::Intended { start, .. }
            | Self::Rolling { start, .. }
            | Self::UndoIntended { start, .. }
            | Self::Undoing { start, .. } => Some(start),
            _ => None,
        }
    }

    pub fn takes_slot(&self) -> bool {
        self.open_start().is_some_and(|start| start.takes_slot)
    }

    /// The failure that is being undone, or that the workload is held for.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::UndoIntended { undo, .. } | Self::Undoing { undo, .. } => Some(undo.failure()),
            Self::Held(Hold::RolledBack(failure) | Hold::RestoreFailed(failure)) => Some(failure),
            _ => None,
        }
    }
}

/// The name of the state in the diagram and in debug logs, such as `Rolling(Disable)`.
impl fmt::Display for Migration {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (state, which): (_, &str) = match self {
            Self::Idle => return out.write_str("Idle"),
            Self::Withdrawn => return out.write_str("Withdrawn"),
            Self::Observing(_) => return out.write_str("Observing"),
            Self::Intended { change, .. } => ("Intended", change.name()),
            Self::Rolling { change, .. } => ("Rolling", change.name()),
            Self::UndoIntended { undo, .. } => ("UndoIntended", undo.into()),
            Self::Undoing { undo, .. } => ("Undoing", undo.into()),
            Self::Applied(outcome) => ("Applied", outcome.into()),
            Self::Held(hold) => ("Held", hold.into()),
            Self::PodsChanged(outcome) => ("PodsChanged", outcome.into()),
            Self::MaybeDependent(sign) => ("MaybeDependent", sign.into()),
        };
        write!(out, "{state}({which})")
    }
}

/// The name of a workload's state, also when it has no entry.
pub fn state_name(entry: Option<&LedgerEntry>) -> String {
    entry.map_or("Untouched".into(), |entry| entry.migration.to_string())
}

impl Undo {
    pub fn failure(&self) -> &Failure {
        let (Self::Disable(failure) | Self::Restore(failure)) = self;
        failure
    }

    /// The hold that follows it.
    pub fn hold(&self) -> Hold {
        match self {
            Self::Disable(failure) => Hold::RolledBack(failure.clone()),
            Self::Restore(failure) => Hold::RestoreFailed(failure.clone()),
        }
    }
}

impl Outcome {
    /// The reason that a report gives with the state `Applied`.
    pub fn reason(&self) -> Reason {
        match self {
            Self::OnProbation(_) | Self::Verified => Reason::Verified,
            Self::NoPodsYet | Self::Unjudged => Reason::Unverified,
            Self::Failing { .. } => Reason::Failing,
            Self::TemplateOnly => Reason::TemplateOnly,
            Self::DownAtLimit { .. } => Reason::StillDown,
        }
    }
}

impl FailureCause {
    pub fn reason(self) -> Reason {
        match self {
            Self::Crashed => Reason::Crashed,
            Self::ProgressDeadlineExceeded => Reason::ProgressDeadlineExceeded,
            Self::JobFailed => Reason::JobFailed,
            Self::Blocked => Reason::Blocked,
            Self::StillDown => Reason::StillDown,
        }
    }

    /// Whether it counts toward `maxFailures`. The others either restarted nothing, or were not our doing.
    pub fn is_counted(self) -> bool {
        matches!(self, Self::Crashed | Self::ProgressDeadlineExceeded)
    }
}
