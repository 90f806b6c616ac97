//! What each answer to a patch of a workload means.

use std::sync::Arc;

use crate::client::error::{ApiError, ErrorKind};
use crate::inventory::workload::Workload;
use crate::migration::{Patch, Refusal, Target, transitions};
use crate::operator::clock::Now;
use crate::operator::requests::backoff;
use crate::operator::requests::failing::FailureChange;
use crate::operator::state::NamespaceState;

#[derive(Debug, PartialEq)]
pub enum PatchOutcome {
    /// The hash is that of the template as it was stored. Another webhook may have changed it inside our request.
    Landed { template_hash: u64 },
    /// It may have landed. Its intent and its slot stay until the workload has been read again.
    Unconfirmed,
    /// The workload had changed since we saw it. The next plan starts from what it is now.
    Conflict,
    /// The same patch would be refused again, so we back off from this workload.
    Refused(ApiError),
}

/// A patch can be accepted and still have no effect, if another webhook changes it.
pub fn check_reply(patch: Patch, reply: &Workload) -> Result<(), ApiError> {
    let has_effect = match patch {
        Patch::ReleaseOwnership(_) => reply.ownership.is_none(),
        _ => reply.links_field.is_off() == patch.field_after().is_off(),
    };
    if has_effect {
        Ok(())
    } else {
        Err(ApiError::not_kept("it was accepted, but something, perhaps another webhook, put the old value back"))
    }
}

/// Whether to read the workload again at once. An API server that is gone or overloaded gets a rest first.
pub fn is_worth_reading_again(error: &ApiError) -> bool {
    !matches!(error.kind, ErrorKind::NoAnswer | ErrorKind::Throttled)
}

/// What a failed patch means, given the workload as it has been read since.
pub fn outcome_of_failure(error: ApiError, target: &Target, current: Option<&Workload>) -> PatchOutcome {
    // A wrong uid, and a failed `test` in a JSON patch, are answered as invalid and not as a conflict.
    let may_be_stale_view = error.is_stale_view() || error.kind == ErrorKind::Invalid;
    let has_changed = current.is_none_or(|current| current.resource_version != target.resource_version);
    if may_be_stale_view && has_changed { PatchOutcome::Conflict } else { PatchOutcome::Refused(error) }
}

/// Remembers the outcome. Returns whether it is a refusal with a new cause.
pub fn record(
    state: &mut NamespaceState,
    target: &Target,
    patch: Patch,
    outcome: &PatchOutcome,
    now: Now,
) -> FailureChange {
    match outcome {
        PatchOutcome::Landed { template_hash } => {
            state.refusals.remove(&target.uid);
            if *template_hash != target.template_hash
                && let Some(entry) = Arc::make_mut(&mut state.ledger).get_mut(target.uid.as_str())
                && entry.template_hash == target.template_hash
            {
                entry.template_hash = *template_hash;
            }
        }
        PatchOutcome::Unconfirmed => state.unconfirmed_patch = Some(target.clone()),
        // If our field is gone now, the owner removed it and we didn't. With the intent still there,
        // that would read as our own patch landing, and the owner's undo would not be held.
        PatchOutcome::Conflict if matches!(patch, Patch::Restore(_)) => {
            if let Some(entry) = Arc::make_mut(&mut state.ledger).get_mut(target.uid.as_str()) {
                *entry = transitions::withdraw(entry);
            }
        }
        PatchOutcome::Conflict => {}
        PatchOutcome::Refused(error) => return record_refusal(state, target, error.to_string(), now),
    }
    FailureChange::Same
}

fn record_refusal(state: &mut NamespaceState, target: &Target, cause: String, now: Now) -> FailureChange {
    let last = state.refusals.get(&target.uid);
    let change =
        if last.is_some_and(|last| last.cause == cause) { FailureChange::Same } else { FailureChange::Changed };
    let earlier = last.map_or(0, |last| last.earlier.saturating_add(1));
    let retry_at = now.second() + backoff::after_refused_patch(earlier, now).as_secs().cast_signed();
    state.refusals.insert(target.uid.clone(), Refusal { cause, earlier, retry_at });
    change
}
