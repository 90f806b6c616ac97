//! Reads a ledger of version 1, which spreads each state over several fields.
//!
//! Every combination of fields decodes to something. One that no release wrote decodes to the
//! nearest state that can't lead to a rollback or lose a hold.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::numbers::{hex, in_range};
use super::{
    Baseline, Change, DependencySign, Failure, FailureCause, Hold, LedgerEntries, LedgerEntry, Migration, Outcome,
    PodsOutcome, Probation, RestoreCause, RolloutProgress, RolloutStart, Timing, Undo,
};
use crate::api::report::Reason;

/// How `Run::high` says that a pause has made us forget the count of ready pods.
const COUNT_FORGOTTEN: i32 = -1;

#[derive(Deserialize)]
struct StoredLedger {
    entries: BTreeMap<String, StoredEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredEntry {
    #[serde(flatten)]
    state: StoredState,
    generation: i64,
    #[serde(with = "hex")]
    template: u64,
    #[serde(default)]
    retries: u32,
    workload: Option<Box<str>>,
    gone_since: Option<i64>,
    /// The state before an intent, where `reason` alone doesn't tell it.
    previous: Option<StoredState>,
}

#[derive(Deserialize)]
struct StoredState {
    phase: Phase,
    reason: Option<Reason>,
    detail: Option<Box<str>>,
    run: Option<Run>,
    probation: Option<Probation>,
}

#[derive(Deserialize, Clone, Copy)]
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

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct Run {
    patched: bool,
    slot: bool,
    healing: bool,
    relapsed: bool,
    /// This counts the interruptions of the soak after the first, which `relapsed` stands for.
    relapsed_again: u32,
    soak: i32,
    deadline: i32,
    since: i64,
    high: i32,
    progress_at: i64,
    ready_since: Option<i64>,
    short_since: Option<i64>,
    baseline: Option<Box<Baseline>>,
}

pub fn read(json: &str) -> serde_json::Result<LedgerEntries> {
    let ledger: StoredLedger = serde_json::from_str(json)?;
    Ok(ledger.entries.into_iter().map(|(key, entry)| (key, decode_entry(entry))).collect())
}

fn decode_entry(entry: StoredEntry) -> LedgerEntry {
    let StoredEntry { state, generation, template, retries, workload, gone_since, previous: stored_previous } = entry;
    let mut migration = decode(state);
    if let (Migration::Intended { previous, .. }, Some(stored)) = (&mut migration, stored_previous) {
        **previous = decode(stored);
    }
    LedgerEntry { migration, generation, template_hash: template, retries, workload, gone_since }
}

fn decode(state: StoredState) -> Migration {
    let StoredState { phase, reason, detail, run, probation } = state;
    let run = run.unwrap_or_default();
    match phase {
        Phase::Disabling => decode_change(Change::Disable, reason, &run),
        Phase::Restoring => decode_change(Change::Restore(RestoreCause::Policy), reason, &run),
        Phase::Returning => decode_change(Change::Restore(RestoreCause::Dependency), reason, &run),
        Phase::UndoingDisable => decode_undo(Undo::Disable(decode_failure(reason, detail)), &run),
        Phase::UndoingRestore => decode_undo(Undo::Restore(decode_failure(reason, detail)), &run),
        Phase::Released => Migration::Observing(run.progress()),
        Phase::Changed => decode_changed(reason, detail, probation),
        Phase::RolledBack => Migration::Held(Hold::RolledBack(decode_failure(reason, detail))),
        Phase::RestoreFailed => Migration::Held(Hold::RestoreFailed(decode_failure(reason, detail))),
        Phase::Removed => Migration::Held(Hold::RemovedByOwner),
        Phase::Idle if reason == Some(Reason::Queued) => Migration::Withdrawn,
        Phase::Idle if reason == Some(Reason::Dependent) => Migration::MaybeDependent(match detail.as_deref() {
            None => DependencySign::WasDependent,
            Some("image") => DependencySign::ImageDependent,
            Some(_) => DependencySign::OptionalConfigMap,
        }),
        Phase::Idle => Migration::Idle,
        Phase::PodsVerified => Migration::PodsChanged(PodsOutcome::Verified),
        Phase::PodsFailing => Migration::PodsChanged(PodsOutcome::Failing { detail: detail.unwrap_or_default() }),
        Phase::PodsHeld => Migration::PodsChanged(PodsOutcome::Held { detail: detail.unwrap_or_default() }),
    }
}

fn decode_change(change: Change, reason: Option<Reason>, run: &Run) -> Migration {
    if run.patched {
        return Migration::Rolling { change, start: run.start(), progress: run.progress() };
    }
    let previous = Box::new(implied_previous(change, reason));
    Migration::Intended { change, start: run.start(), timing: run.timing(), previous }
}

fn decode_undo(undo: Undo, run: &Run) -> Migration {
    if run.patched {
        Migration::Undoing { undo, start: run.start(), progress: run.progress() }
    } else {
        Migration::UndoIntended { undo, start: run.start(), timing: run.timing() }
    }
}

fn decode_changed(reason: Option<Reason>, detail: Option<Box<str>>, probation: Option<Probation>) -> Migration {
    let outcome = match (reason, detail) {
        (Some(Reason::Verified), _) => probation.map_or(Outcome::Verified, Outcome::OnProbation),
        (Some(Reason::Unverified), None) => Outcome::NoPodsYet,
        (Some(Reason::Unverified), Some(detail)) => Outcome::Failing { detail, probation },
        (Some(Reason::TemplateOnly), _) => Outcome::TemplateOnly,
        (Some(Reason::StillDown), detail) => Outcome::DownAtLimit { detail },
        // This took the place of a failed restore's hold, when an intent over that hold was given up.
        (Some(Reason::Crashed | Reason::ProgressDeadlineExceeded), detail) => {
            return Migration::Held(Hold::RestoreFailed(decode_failure(reason, detail)));
        }
        _ => Outcome::Unjudged,
    };
    Migration::Applied(outcome)
}

fn decode_failure(reason: Option<Reason>, detail: Option<Box<str>>) -> Failure {
    let cause = match reason {
        Some(Reason::ProgressDeadlineExceeded) => FailureCause::ProgressDeadlineExceeded,
        Some(Reason::JobFailed) => FailureCause::JobFailed,
        Some(Reason::Blocked) => FailureCause::Blocked,
        Some(Reason::StillDown) => FailureCause::StillDown,
        _ => FailureCause::Crashed,
    };
    Failure { cause, detail }
}

/// What an intent with no `previous` field returns to. Its `reason` is that of the state before it.
fn implied_previous(change: Change, reason: Option<Reason>) -> Migration {
    match (change, reason) {
        (Change::Disable, _) => Migration::Withdrawn,
        // This was either a workload with no pods yet, or an owner's failed release that must not be rolled back.
        (_, Some(Reason::Unverified)) => Migration::Applied(Outcome::Unjudged),
        _ => decode_changed(reason, None, None),
    }
}

impl Run {
    fn start(&self) -> RolloutStart {
        RolloutStart { takes_slot: self.slot, is_heal: self.healing, baseline: self.baseline.clone() }
    }

    fn timing(&self) -> Timing {
        Timing { soak_seconds: self.soak.max(0), deadline_seconds: self.deadline.max(0) }
    }

    fn progress(&self) -> Box<RolloutProgress> {
        Box::new(RolloutProgress {
            timing: self.timing(),
            started_at: in_range(self.since),
            most_ready: (self.high > COUNT_FORGOTTEN).then_some(self.high),
            last_progress_at: in_range(self.progress_at),
            all_ready_since: self.ready_since.map(in_range),
            short_since: self.short_since.map(in_range),
            interruptions: self.relapsed_again.saturating_add(self.relapsed.into()),
        })
    }
}
