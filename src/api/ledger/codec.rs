//! Converts between `Migration` and the fields of a version 1 entry.
//!
//! Every combination of fields decodes to something. One that no release wrote decodes to the
//! nearest state that can't lead to a rollback or lose a hold.

use super::{
    Change, DependencySign, Failure, FailureCause, Hold, LedgerEntry, Migration, Outcome, Phase, PodsOutcome,
    Probation, RolloutProgress, RolloutStart, Run, StoredEntry, StoredState, Timing, Undo,
};
use crate::api::ledger::RestoreCause;
use crate::api::report::Reason;

/// How `Run::high` says that a pause has made us forget the count of ready pods.
const COUNT_FORGOTTEN: i32 = -1;

impl From<StoredEntry> for LedgerEntry {
    fn from(stored: StoredEntry) -> Self {
        let StoredEntry { phase, generation, template, retries, reason, detail, run, probation, .. } = stored;
        let mut migration = decode(StoredState { phase, reason, detail, run, probation });
        if let (Migration::Intended { previous, .. }, Some(stored)) = (&mut migration, stored.previous) {
            **previous = decode(stored);
        }
        Self {
            migration,
            generation,
            template_hash: template,
            retries,
            workload: stored.workload,
            gone_since: stored.gone_since,
        }
    }
}

impl From<LedgerEntry> for StoredEntry {
    fn from(entry: LedgerEntry) -> Self {
        let LedgerEntry { migration, generation, template_hash, retries, workload, gone_since } = entry;
        let StoredState { phase, reason, detail, run, probation } = encode(&migration);
        let previous = match &migration {
            Migration::Intended { change, previous, .. } if **previous != implied_previous(*change, reason) => {
                Some(encode(previous))
            }
            _ => None,
        };
        Self {
            phase,
            generation,
            template: template_hash,
            retries,
            reason,
            detail,
            run,
            probation,
            workload,
            gone_since,
            previous,
        }
    }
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
        // Release 0.1.0 wrote this in place of a failed restore's hold, when it gave up an intent.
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

fn encode(migration: &Migration) -> StoredState {
    match migration {
        Migration::Idle => StoredState::plain(Phase::Idle),
        Migration::Withdrawn => StoredState { reason: Some(Reason::Queued), ..StoredState::plain(Phase::Idle) },
        Migration::Intended { change, start, timing, previous } => {
            let reason = if *change == Change::Disable { None } else { encode(previous).reason };
            StoredState { reason, run: Some(Run::unpatched(*timing).with_terms(start)), ..encode_change(*change) }
        }
        Migration::Rolling { change, start, progress } => {
            StoredState { run: Some(Run::patched(progress).with_terms(start)), ..encode_change(*change) }
        }
        Migration::UndoIntended { undo, start, timing } => {
            StoredState { run: Some(Run::unpatched(*timing).with_terms(start)), ..encode_undo(undo) }
        }
        Migration::Undoing { undo, start, progress } => {
            StoredState { run: Some(Run::patched(progress).with_terms(start)), ..encode_undo(undo) }
        }
        Migration::Observing(progress) => {
            StoredState { run: Some(Run::patched(progress)), ..StoredState::plain(Phase::Released) }
        }
        Migration::Applied(outcome) => encode_outcome(outcome),
        Migration::Held(Hold::RolledBack(failure)) => StoredState::failed(Phase::RolledBack, failure),
        Migration::Held(Hold::RestoreFailed(failure)) => StoredState::failed(Phase::RestoreFailed, failure),
        Migration::Held(Hold::RemovedByOwner) => StoredState::plain(Phase::Removed),
        Migration::PodsChanged(outcome) => encode_pods_outcome(outcome),
        // Release 0.1.0 can read this, and drops it.
        Migration::MaybeDependent(sign) => StoredState {
            reason: Some(Reason::Dependent),
            detail: match sign {
                DependencySign::WasDependent => None,
                DependencySign::OptionalConfigMap => Some("optional ConfigMap".into()),
                DependencySign::ImageDependent => Some("image".into()),
            },
            ..StoredState::plain(Phase::Idle)
        },
    }
}

fn encode_change(change: Change) -> StoredState {
    StoredState::plain(match change {
        Change::Disable => Phase::Disabling,
        Change::Restore(RestoreCause::Policy) => Phase::Restoring,
        Change::Restore(RestoreCause::Dependency) => Phase::Returning,
    })
}

fn encode_undo(undo: &Undo) -> StoredState {
    match undo {
        Undo::Disable(failure) => StoredState::failed(Phase::UndoingDisable, failure),
        Undo::Restore(failure) => StoredState::failed(Phase::UndoingRestore, failure),
    }
}

fn encode_outcome(outcome: &Outcome) -> StoredState {
    let (reason, detail, probation) = match outcome {
        Outcome::Unjudged => return StoredState::plain(Phase::Changed),
        // This is how release 0.1.0 stored an owner's release that had failed.
        Outcome::Failing { detail, probation } => (Reason::Unverified, Some(detail.clone()), probation.clone()),
        Outcome::OnProbation(probation) => (Reason::Verified, None, Some(probation.clone())),
        Outcome::DownAtLimit { detail } => (Reason::StillDown, detail.clone(), None),
        Outcome::Verified | Outcome::NoPodsYet | Outcome::TemplateOnly => (outcome.reason(), None, None),
    };
    StoredState { reason: Some(reason), detail, probation, ..StoredState::plain(Phase::Changed) }
}

fn encode_pods_outcome(outcome: &PodsOutcome) -> StoredState {
    let (phase, detail) = match outcome {
        PodsOutcome::Verified => (Phase::PodsVerified, None),
        PodsOutcome::Failing { detail } => (Phase::PodsFailing, Some(detail.clone())),
        PodsOutcome::Held { detail } => (Phase::PodsHeld, Some(detail.clone())),
    };
    StoredState { detail, ..StoredState::plain(phase) }
}

impl StoredState {
    fn plain(phase: Phase) -> Self {
        Self { phase, reason: None, detail: None, run: None, probation: None }
    }

    fn failed(phase: Phase, failure: &Failure) -> Self {
        Self { reason: Some(failure.cause.reason()), detail: failure.detail.clone(), ..Self::plain(phase) }
    }
}

impl Run {
    fn unpatched(timing: Timing) -> Self {
        Self { soak: timing.soak_seconds, deadline: timing.deadline_seconds, ..Self::default() }
    }

    fn patched(progress: &RolloutProgress) -> Self {
        Self {
            patched: true,
            relapsed: progress.interruptions > 0,
            relapsed_again: progress.interruptions.saturating_sub(1),
            short_since: progress.short_since,
            since: progress.started_at,
            high: progress.most_ready.unwrap_or(COUNT_FORGOTTEN),
            progress_at: progress.last_progress_at,
            ready_since: progress.all_ready_since,
            ..Self::unpatched(progress.timing)
        }
    }

    fn with_terms(self, start: &RolloutStart) -> Self {
        Self { slot: start.takes_slot, healing: start.is_heal, baseline: start.baseline.clone(), ..self }
    }

    fn start(&self) -> RolloutStart {
        RolloutStart { takes_slot: self.slot, is_heal: self.healing, baseline: self.baseline.clone() }
    }

    fn timing(&self) -> Timing {
        Timing { soak_seconds: self.soak.max(0), deadline_seconds: self.deadline.max(0) }
    }

    fn progress(&self) -> Box<RolloutProgress> {
        // The API server doesn't check a ledger, and a time that is far out of range would overflow a sum.
        let in_range = |time: i64| time.clamp(0, jiff::Timestamp::MAX.as_second());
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
