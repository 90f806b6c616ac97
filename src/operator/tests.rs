//! The order of writes, when the report is written, and what each answer to a patch means.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::clock::Now;
use super::proposal::forget_old_failures;
use super::state::NamespaceState;
use super::writes::patch_outcome::{self, PatchOutcome};
use super::writes::report_write::{self, ReportWrite, Wanted};
use super::writes::{self, Writes};
use crate::api::ledger::RestoreCause;
use crate::api::ledger::state_name;
use crate::client::error::ApiError;
use crate::inventory::workload::Workload;
use crate::migration::{Action, Patch, Refusal, Target};
use crate::tests::pods::*;
use crate::tests::setup::*;

fn now() -> Now {
    Now { wall: Timestamp::from_second(NOW).unwrap(), instant: Instant::now() }
}

fn patch_of(setup: &Setup, patch: Patch) -> Action {
    Action::Patch(Target::of(&setup.workload()), patch)
}

fn delete_pod() -> Action {
    Action::DeletePod { name: "web-0".into(), uid: "web-0".into() }
}

/// The operator's memory once it has planned, and before it has written anything.
fn state_after_plan(setup: &Setup) -> NamespaceState {
    let mut state = NamespaceState::default();
    state.catch_up(&setup.inventory().namespaces["shop"], &Default::default());
    state.ledger = Arc::new(setup.plan().ledger);
    state
}

#[test]
fn repairs_are_sent_before_starts_and_batches_last() {
    let batched = patch_of(&web().replicas(0), Patch::Disable);
    let (start, undo) = (patch_of(&web(), Patch::Disable), patch_of(&web(), Patch::UndoDisable));
    let writes = Writes::new(vec![batched.clone(), start.clone(), undo.clone(), delete_pod()]);
    assert_eq!(writes.changes, [delete_pod(), undo, start, batched]);
}

#[test]
fn only_an_undo_is_sent_while_its_intent_is_not_stored() {
    let off_in = |state| web().our_false().in_state(state);
    let allowed = |setup: &Setup| {
        let writes = Writes::new(setup.plan().effects.actions);
        let allowed = writes.allowed_changes(&state_after_plan(setup), &setup.inventory().namespaces["shop"]);
        format!("{} of {}", allowed.len(), writes.changes.len())
    };
    check(
        [
            ("a start", web(), "0 of 1"),
            ("a start that is stored", web().after_a_pass(), "1 of 1"),
            ("a restore", off_in("Applied(Verified)").mode("Restore"), "0 of 1"),
            ("a return", off_in("Applied(Verified)").dependent(), "0 of 1"),
            ("an undo", off_in("Rolling(Disable)").crashing(), "1 of 1"),
        ],
        allowed,
    );
}

#[test]
fn at_shutdown_an_undo_is_sent_and_a_start_is_not() {
    let may_send = |patch| writes::may_send(&patch_of(&web(), patch), &NamespaceState::default(), true, now());
    assert_eq!((may_send(Patch::UndoDisable), may_send(Patch::Disable)), (true, false));
}

#[test]
fn a_report_waits_for_its_pace_unless_a_patch_waits_for_it() {
    let now = now();
    let decide = |setup: Setup| {
        let (plan, mut state) = (setup.plan(), state_after_plan(&setup));
        state.report_written_at = Some(now.instant);
        let wanted = Wanted {
            report: &plan.report,
            summary: &plan.summary,
            steady_digest: 0,
            changes: &plan.effects.actions,
            is_watch_failing: false,
        };
        report_write::decide(&wanted, &state, &setup.inventory().namespaces["shop"], false, now)
    };
    let idle = || web().in_state("Idle");
    assert_eq!(decide(idle().mode("Audit")), ReportWrite::NotBefore(now.instant + Duration::from_secs(1)));
    assert_eq!(decide(idle()), ReportWrite::Replace { resource_version: 0 });
}

#[test]
fn a_failed_patch_is_a_conflict_only_if_the_workload_has_changed() {
    let seen = web().workload();
    let changed = Workload { resource_version: 2, ..seen.clone() };
    for (code, current, is_conflict) in [
        (409, Some(&changed), true),
        (422, Some(&changed), true),
        (404, None, true),
        (409, Some(&seen), false),
        (422, Some(&seen), false),
        (403, Some(&changed), false),
    ] {
        let outcome = patch_outcome::outcome_of_failure(ApiError::from_status(code, "no"), &Target::of(&seen), current);
        assert_eq!(outcome == PatchOutcome::Conflict, is_conflict, "{code}: {outcome:?}");
    }
}

#[test]
fn a_patch_that_another_webhook_has_reverted_is_an_error() {
    assert!(patch_outcome::check_reply(Patch::Disable, &web().workload()).is_err());
    assert!(patch_outcome::check_reply(Patch::Disable, &web().our_false().workload()).is_ok());
}

#[test]
fn a_conflict_withdraws_an_intent_to_take_our_field_out() {
    let setup = web().our_false().in_state("Applied(Verified)").mode("Restore");
    let mut state = state_after_plan(&setup);
    assert_eq!(state_name(state.ledger.get("web")), "Intended(Restore)");
    let _ = patch_outcome::record(
        &mut state,
        &Target::of(&setup.workload()),
        Patch::Restore(RestoreCause::Policy),
        &PatchOutcome::Conflict,
        now(),
    );
    assert_eq!(state_name(state.ledger.get("web")), "Applied");
}

#[test]
fn the_debug_log_is_told_of_each_transition_and_wait() {
    let explained = |setup: &Setup| {
        let explanation = setup.plan().explanations.remove(0);
        let transition = explanation.transition.map_or("stays".into(), |(from, to)| format!("{from} to {to}"));
        match explanation.wait {
            Some(reason) => format!("{transition}: {reason}"),
            None => transition,
        }
    };
    let rolling = || web().our_false().in_state("Rolling(Disable)");
    check(
        [
            ("a start", web(), "Untouched to Intended(Disable)"),
            (
                "the brake",
                web().braked(),
                "stays: The brake is pulled, so nothing new starts: the operator runs with --max-concurrent-rollouts=0.",
            ),
            ("a slow pod", rolling().pods([unready_pod("web-0")]), "stays: 0 of 1 new pods are ready."),
            ("a pause", rolling().paused(), "stays: Its rollout is paused."),
        ],
        explained,
    );
}

#[test]
fn a_refusal_is_kept_for_as_long_as_its_patch_is_wanted() {
    let is_kept_after = |setup: Setup| {
        let mut state = NamespaceState::default();
        state.refusals.insert("web".into(), Refusal { cause: "denied".into(), earlier: 0, retry_at: 2000 });
        let _ = forget_old_failures(&mut state, &setup.refused_until(2000).plan());
        state.refusals.contains_key("web")
    };
    assert!(is_kept_after(web().at(1999)), "in the last second of the backoff");
    assert!(is_kept_after(web().at(2000)), "as it is tried again");
    assert!(!is_kept_after(web().field(false).at(2000)), "once the owner has set the field");
}
