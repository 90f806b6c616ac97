//! A workload's state: the first row of the table that matches.

use super::Case;
use crate::api::ledger::Phase;
use crate::api::policy::{Downtime, Kind, Mode};
use crate::api::report::{Level, Reason, State};
use crate::inventory::workload::LinksField;

/// `Pending` with `Queued` means that only `schedule` stands in the way.
pub(super) fn standing(case: &Case, level: Level) -> (State, Option<Reason>) {
    let (workload, phase) = (case.workload, case.phase());
    let recorded = case.entry.as_ref().and_then(|entry| entry.reason);
    let skipped = |reason| (State::Skipped, Some(reason));
    let pending = |reason| (State::Pending, Some(reason));
    match phase {
        Some(phase) if phase.is_undo() => return (State::RollingBack, None),
        Some(phase) if phase.turns_off().is_some() => return (State::RollingOut, None),
        _ => {}
    }
    let Some(policy) = case.policy else { return (State::Unmanaged, None) };
    let (mode, is_restore) = (policy.spec.mode, policy.spec.mode == Mode::Restore);
    if workload.ignored {
        return skipped(Reason::Ignored);
    }
    let is_mutable = Kind::MUTABLE.contains(&workload.kind);
    // A hold blocks the way that failed, not the way back.
    match (phase, workload.links_field) {
        (_, setting) if is_restore && (setting != LinksField::OurFalse || !is_mutable) => {
            return (State::Compliant, None);
        }
        (Some(Phase::RestoreFailed), _) if matches!(mode, Mode::Restore | Mode::Audit) => {
            return (State::RolledBack, recorded);
        }
        _ if is_restore => {}
        (Some(Phase::RolledBack), _) => return (State::RolledBack, recorded),
        (Some(Phase::Removed), _) => return (State::RemovedByOwner, None),
        (_, LinksField::OwnersFalse | LinksField::RevivedFalse) => return (State::Compliant, None),
        (Some(Phase::RestoreFailed), _) => return (State::Applied, Some(Reason::Verified)),
        (_, LinksField::OurFalse) => return (State::Applied, recorded.or(Some(Reason::Unverified))),
        _ => {}
    }
    let restarts_it = mode != Mode::NextRollout && policy.spec.rollout.downtime == Downtime::Forbid;
    if case.owner.is_some() {
        skipped(Reason::Owned)
    } else if workload.links_field == LinksField::True {
        skipped(Reason::Explicit)
    } else if case.is_dependent() && !is_restore {
        skipped(Reason::Dependent)
    } else if workload.paused {
        skipped(Reason::Paused)
    } else if is_restore && level == Level::OverLimit {
        skipped(Reason::OverLimit)
    } else if restarts_it && workload.is_serving() && workload.status.downtime.is_some() {
        skipped(Reason::Downtime)
    } else if mode == Mode::Audit {
        pending(Reason::Audit)
    } else if !case.may_start() {
        pending(Reason::Suspended)
    } else if mode == Mode::NextRollout || !is_mutable {
        pending(Reason::NextRollout)
    } else {
        pending(Reason::Queued)
    }
}
