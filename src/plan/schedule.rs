//! Picks which changes start in this pass, and says why the others wait.

use std::collections::HashMap;

use super::standing::standing;
use super::{Action, Case, Effects, Pass, Target, Want, messages, windows};
use crate::api::ledger::{Entry, Phase};
use crate::api::policy::{Mode, Rollout};
use crate::api::report::{Level, Reason, State};
use crate::inventory::workload::LinksField;

/// etcd takes 1.5 MiB. This leaves room for the status, and for open entries to grow.
const LEDGER_BYTES: usize = 900_000;
/// Changes that restart nothing go in batches, one write of the ledger for each.
const BATCH: usize = 500;

/// An upper estimate of an entry's size as JSON, with its key.
fn weight(entry: &Entry) -> usize {
    135 + entry.run.as_ref().map_or(0, |_| 140) + entry.detail.as_ref().map_or(0, |detail| detail.len() + 12)
}

struct Room {
    open: i64,
    failures: i64,
    batch: usize,
    bytes: usize,
}

pub(super) fn schedule(cases: &mut [Case], pass: &Pass, effects: &mut Effects) {
    let entries = || cases.iter().filter_map(|case| case.entry.as_ref());
    let is_batch_open = cases.iter().any(Case::is_in_batch);
    let mut room = Room {
        open: entries().filter(|entry| entry.takes_slot()).count() as i64,
        failures: cases.iter().filter(|case| case.is_failure()).count() as i64,
        batch: if is_batch_open { 0 } else { BATCH },
        bytes: entries().map(weight).sum(),
    };
    // What admission changed can be told from its annotation, so those entries are the ones to leave out.
    for case in cases.iter_mut().filter(|case| case.phase() == Some(Phase::Released)) {
        if room.bytes > LEDGER_BYTES && !pass.input.ledger.contains_key(case.workload.uid.as_str()) {
            room.bytes -= case.entry.take().as_ref().map_or(0, weight);
            effects.ledger_full = true;
        }
    }
    for case in cases.iter_mut().filter(|case| needs_links_back(case, pass)) {
        if pass.may_send(case.workload, effects) {
            start(case, Phase::Returning, false, pass, &mut room, effects);
        }
    }
    let mut queue: Vec<_> = cases.iter_mut().filter(|case| case.reason == Some(Reason::Queued)).collect();
    queue.sort_by_key(|case| (case.intent.is_none(), !is_healable(case, pass)));
    let mut closed_by_policy = HashMap::new();
    for case in queue {
        let Some(spec) = case.spec() else { continue };
        let closed_until = *closed_by_policy
            .entry(std::ptr::from_ref(spec))
            .or_insert_with(|| windows::closed_until(&spec.rollout.windows, pass.input.now));
        let phase = if spec.mode == Mode::Restore { Phase::Restoring } else { Phase::Disabling };
        match obstacle(case, &spec.rollout, closed_until, pass, &room, effects) {
            Some(reason) => case.reason = Some(reason),
            // Nothing may jump the queue while the one before it waits for its history.
            None if effects.wants_history => {}
            None if is_vetoed(case, pass, effects) => {}
            None => start(case, phase, is_healable(case, pass), pass, &mut room, effects),
        }
    }
}

/// A dependent must not stay cut off: no window, slot or failure count holds this up.
fn needs_links_back(case: &Case, pass: &Pass) -> bool {
    let is_ours = case.workload.links_field == LinksField::OurFalse
        && matches!(case.phase(), Some(Phase::Changed | Phase::Released | Phase::Disabling | Phase::RestoreFailed));
    let is_current = case.entry.as_ref().is_some_and(|entry| case.workload.generation >= entry.generation);
    is_ours
        && is_current
        && case.is_dependent()
        && case.may_start()
        && pass.level < Level::OverLimit
        && pass.input.live.is_some_and(|live| !live.brake && !live.hold_starts)
}

/// When it will have been down for long enough to be sure, if links may be the cause.
fn heals_at(case: &Case, pass: &Pass) -> Option<i64> {
    let spec = case.spec().filter(|spec| spec.mode == Mode::Enforce)?;
    let is_suspect = case.analysis.collides() || pass.level >= Level::Critical;
    case.workload.status.down_since.filter(|_| is_suspect).map(|since| since + i64::from(spec.rollout.soak_seconds) + 1)
}

fn is_healable(case: &Case, pass: &Pass) -> bool {
    heals_at(case, pass).is_some_and(|at| at <= pass.input.now)
}

fn obstacle(
    case: &Case,
    rollout: &Rollout,
    closed_until: Option<i64>,
    pass: &Pass,
    room: &Room,
    effects: &mut Effects,
) -> Option<Reason> {
    let (workload, status, now, live) = (case.workload, &case.workload.status, pass.input.now, pass.input.live);
    if live.is_some_and(|live| live.brake) {
        return Some(Reason::Suspended);
    }
    if live.is_some() && !pass.may_send(workload, effects) {
        return Some(Reason::PatchRefused);
    }
    if !is_healable(case, pass) {
        if workload.is_down() {
            heals_at(case, pass).inspect(|at| effects.wake(*at));
            return Some(Reason::Down);
        }
        let stalls_at = status.last_progress_at + i64::from(rollout.progress_deadline_seconds);
        let has_stalled = status.is_observed && (status.past_deadline || now >= stalls_at);
        if workload.is_rolling() && !has_stalled {
            effects.wake(stalls_at.max(now + 1));
            return Some(Reason::OwnerRollout);
        }
        if room.failures >= i64::from(rollout.max_failures)
            || live.is_some_and(|live| room.failures >= live.room.failures)
        {
            return Some(Reason::TooManyFailures);
        }
        if let Some(opens) = closed_until {
            effects.wake(opens);
            return Some(Reason::Window);
        }
    }
    let is_full = room.bytes > LEDGER_BYTES && case.entry.is_none();
    effects.ledger_full |= is_full;
    let Some(live) = live.filter(|live| !live.hold_starts && !is_full) else { return Some(Reason::Queued) };
    let (has_room_here, has_room_in_cluster, want) = match status.pods_to_replace {
        0 => (room.batch > 0 || case.intent.is_some(), live.room.batches > 0, Want::Batch),
        _ => {
            let (want, reserved) =
                if is_healable(case, pass) { (Want::SlotToHeal, 0) } else { (Want::Slot, live.healing_elsewhere) };
            (room.open < rollout.max_concurrent.into(), room.open + reserved < live.room.slots, want)
        }
    };
    effects.wants.extend((has_room_here && !has_room_in_cluster).then_some(want));
    (!has_room_here || !has_room_in_cluster).then_some(Reason::Queued)
}

/// With no entry to go by, a revision that carries our annotation shows that the change was made
/// before, and undone. This is what keeps an owner's rollback when the report has been deleted.
fn is_vetoed(case: &mut Case, pass: &Pass, effects: &mut Effects) -> bool {
    let workload = case.workload;
    let is_untouched =
        case.entry.as_ref().map_or(workload.generation <= 1, |entry| entry.generation == workload.generation);
    if !case.has_unknown_past() || is_untouched || !workload.kind.has_revisions() {
        return false;
    }
    match pass.input.live.and_then(|live| live.evidence.history.as_ref()) {
        Some(history) if !history.contains(&workload.uid) => return false,
        Some(_) => {
            let entry = case.hold(Phase::Removed, case.entry.as_ref());
            effects.notices.push(messages::removed(case, pass, &entry, None));
            case.entry = Some(entry);
            (case.state, case.reason) = standing(case, pass.level);
        }
        None => effects.wants_history = true,
    }
    true
}

fn start(case: &mut Case, phase: Phase, healing: bool, pass: &Pass, room: &mut Room, effects: &mut Effects) {
    let last = case.entry.take();
    let run = Some(Box::new(crate::api::ledger::Run { healing, ..case.run() }));
    let reason = last.as_ref().and_then(|last| last.reason).filter(|_| phase != Phase::Disabling);
    let entry = Entry { run, reason, ..case.record(phase, last.as_ref()) };
    room.open += i64::from(entry.takes_slot()) - i64::from(last.as_ref().is_some_and(Entry::takes_slot));
    room.batch = room.batch.saturating_sub(usize::from(!entry.takes_slot()));
    room.bytes = (room.bytes + weight(&entry)).saturating_sub(last.as_ref().map_or(0, weight));
    effects.actions.push(Action::Patch(Target::of(case.workload), phase));
    case.entry = Some(entry);
    // A retry keeps showing the refusal, so that the status doesn't flicker while it lasts.
    let is_refused = pass.is_refused(&case.workload.uid);
    (case.state, case.reason) =
        if is_refused { (State::Pending, Some(Reason::PatchRefused)) } else { (State::RollingOut, None) };
}
