//! Picks which changes start in this plan, and says why the others wait.

use std::collections::HashMap;

use super::budget::Waiting;
use super::classify::{Classification, FailureLimit, Wait, classify};
use super::healing::{self, Heal, NoHeal};
use super::ledger::LEDGER_BYTES;
use super::{Effects, OperatorView, Patch, PlanContext, WorkloadPlan, transitions};
use crate::api::ledger::RestoreCause;
use crate::api::ledger::{Baseline, Change, Failure, FailureCause, Migration, Outcome, RolloutStart, stored_size};
use crate::api::policy::{Mode, Rollout};
use crate::api::report::Level;
use crate::health::baseline;
use crate::inventory::workload::LinksField;
use crate::policy::windows;

/// Changes that restart nothing go in batches, so that one write of the ledger serves many.
const BATCH_SIZE: usize = 500;
/// How long a workload must have stood still before we accept that its unready pods are not just starting.
const STARTING_SECONDS: i64 = 15;

/// `other_bytes` is what the ledger holds besides the workloads' own entries.
pub(super) fn schedule(plans: &mut [WorkloadPlan], other_bytes: usize, context: &PlanContext, effects: &mut Effects) {
    let mut scheduler = Scheduler::new(plans, context, effects);
    scheduler.ledger_bytes += other_bytes;
    scheduler.fit_observations_into_ledger(plans);
    // Both of these give links back, and at `OverLimit` no container with links starts.
    if let Some(operator) = context.operator()
        && context.brake.is_none()
        && operator.starts_blocked.is_none()
        && context.level < Level::OverLimit
    {
        scheduler.return_links_to_dependents(plans, operator);
        scheduler.roll_back_late_failures(plans, operator);
    }
    scheduler.start_eligible(plans);
}

/// What the namespace is using, kept up to date as changes start.
struct Scheduler<'s> {
    context: &'s PlanContext<'s>,
    effects: &'s mut Effects,
    slots_taken: i64,
    failures: i64,
    places_in_batch: usize,
    ledger_bytes: usize,
    has_a_heal_failed: bool,
}

/// What a workload's revisions say about an earlier change of ours.
enum Past {
    Clean,
    Undone,
    NotListed,
}

impl<'s> Scheduler<'s> {
    fn new(plans: &[WorkloadPlan], context: &'s PlanContext, effects: &'s mut Effects) -> Self {
        Self {
            context,
            effects,
            slots_taken: plans.iter().filter(|plan| plan.takes_slot()).count() as i64,
            failures: plans.iter().filter(|plan| plan.is_failure()).count() as i64,
            // Adding to a batch that is being sent would cost another write of the whole ledger.
            places_in_batch: if plans.iter().any(WorkloadPlan::is_in_open_batch) { 0 } else { BATCH_SIZE },
            ledger_bytes: plans.iter().map(entry_bytes).sum(),
            has_a_heal_failed: plans.iter().any(healing::is_still_down),
        }
    }

    /// A full ledger leaves out the new entries that only watch, because they protect no change of ours.
    fn fit_observations_into_ledger(&mut self, plans: &mut [WorkloadPlan]) {
        for plan in plans {
            if self.ledger_bytes > LEDGER_BYTES
                && matches!(plan.migration(), Some(Migration::Observing(_) | Migration::PodsChanged(_)))
                && !self.context.input.ledger.contains_key(plan.workload.uid.as_str())
            {
                self.ledger_bytes -= entry_bytes(plan);
                transitions::stop_observing(plan);
                self.effects.is_ledger_full = true;
            }
        }
    }

    /// A dependent must not stay cut off, so it gets the next slot, whatever the windows and the count of failures.
    fn return_links_to_dependents(&mut self, plans: &mut [WorkloadPlan], operator: &OperatorView) {
        for plan in plans.iter_mut().filter(|plan| is_due_links_back(plan)) {
            let Some(spec) = plan.spec() else { continue };
            let needs_slot = plan.workload.status.pods_to_replace > 0 && !plan.takes_slot();
            if let Some(retry_at) = self.context.backing_off_until(plan.workload) {
                self.effects.replan_by(retry_at);
            } else if !needs_slot || self.has_slot_for_repair(&spec.rollout, operator) {
                self.start(plan, Change::Restore(RestoreCause::Dependency));
            }
        }
    }

    /// Asks the cluster for its next slot, if that is all that is lacking.
    fn has_slot_for_repair(&mut self, rollout: &Rollout, operator: &OperatorView) -> bool {
        if self.slots_taken >= i64::from(rollout.max_concurrent) {
            return false;
        }
        let has_slot = self.slots_taken < operator.allowance.available.slots;
        if !has_slot {
            self.effects.waiting_for.insert(Waiting::SlotToHeal);
        }
        has_slot
    }

    /// These count as failures at once, so that an outage of a shared database sets off no wave of restarts.
    fn roll_back_late_failures(&mut self, plans: &mut [WorkloadPlan], operator: &OperatorView) {
        for plan in plans {
            let Some((spec, (failure, start))) = plan.spec().zip(late_failure(plan, self.context.now())) else {
                continue;
            };
            if self.failure_limit_reached(&spec.rollout).is_some() {
                self.effects.waits_for_fewer_failures = true;
            } else if self.has_slot_for_repair(&spec.rollout, operator) {
                transitions::intend_late_undo(plan, failure, start);
                plan.failure = None;
                plan.classification = Classification::RollingBack;
                self.slots_taken += 1;
                self.failures += 1;
                self.effects.request_patch(plan.workload, Patch::UndoDisable, self.context);
            }
        }
    }

    fn failure_limit_reached(&self, rollout: &Rollout) -> Option<FailureLimit> {
        let is_cluster_at_limit =
            self.context.operator().is_some_and(|operator| self.failures >= operator.allowance.available.failures);
        match (self.failures >= i64::from(rollout.max_failures), is_cluster_at_limit) {
            (true, true) => Some(FailureLimit::Both),
            (true, false) => Some(FailureLimit::OfPolicy),
            (false, true) => Some(FailureLimit::OfCluster),
            (false, false) => None,
        }
    }

    fn start_eligible(&mut self, plans: &mut [WorkloadPlan]) {
        let is_eligible =
            |plan: &WorkloadPlan| plan.classification == Classification::Eligible && !plan.is_view_stale();
        let mut queue: Vec<_> = plans.iter_mut().filter(|plan| is_eligible(plan)).collect();
        // Intents from the last plan keep their places, and workloads that links have brought down come next.
        queue.sort_by_cached_key(|plan| (plan.withdrawn_intent.is_none(), self.heal(plan) != Ok(Heal::First)));
        // Time zones are slow to look up, so each policy's windows are worked out once.
        let mut window_opens_at = HashMap::new();
        for plan in queue {
            let Some(spec) = plan.spec() else { continue };
            let opens_at = *window_opens_at
                .entry(std::ptr::from_ref(spec))
                .or_insert_with(|| windows::closed_until(&spec.rollout.windows, self.context.now()));
            if let Some(wait) = self.reason_to_wait(plan, &spec.rollout, opens_at) {
                self.make_wait(plan, wait);
                continue;
            }
            let Some(operator) = self.context.operator() else { continue };
            match past_of(plan, operator) {
                Past::Clean if spec.mode == Mode::Restore => self.start(plan, Change::Restore(RestoreCause::Policy)),
                Past::Clean => self.start(plan, Change::Disable),
                Past::NotListed => self.make_wait(plan, Wait::Revisions),
                Past::Undone => {
                    transitions::hold_for_past_undo(plan);
                    plan.classification = classify(plan, self.context.level, self.context.brake);
                }
            }
        }
    }

    /// The first thing that keeps an eligible workload from starting now.
    fn reason_to_wait(&self, plan: &WorkloadPlan, rollout: &Rollout, window_opens_at: Option<i64>) -> Option<Wait> {
        if let Some(retry_at) = self.context.backing_off_until(plan.workload) {
            return Some(Wait::PatchRefused { retry_at: Some(retry_at) });
        }
        let heal = self.heal(plan);
        // A restore may be the cure for a workload that is down with links off.
        if let Err(no_heal) = heal
            && plan.workload.is_down()
            && plan.failure.is_none()
        {
            return Some(Wait::Down(no_heal));
        }
        // Our revisions would spoil the owner's `kubectl rollout undo`. But at `OverLimit` that would lead to
        // pods that can't start either.
        if plan.is_in_unfinished_rollout() && !(heal.is_ok() && self.context.level == Level::OverLimit) {
            return Some(Wait::OwnerRollout);
        }
        if heal.is_err()
            && let Some(until) = self.pods_are_starting_until(plan, rollout)
        {
            return Some(Wait::PodsStarting { until });
        }
        if heal.is_err()
            && plan.failure.is_none()
            && plan.workload.status.pods_to_replace > 0
            && baseline::would_excuse_an_outage(plan.pods, self.context.now())
        {
            return Some(Wait::Crashing { look_again_at: self.context.now() + baseline::SHORT_RUN_SECONDS });
        }
        if heal != Ok(Heal::First) {
            if let Some(limit) = self.failure_limit_reached(rollout) {
                return Some(Wait::TooManyFailures(limit));
            }
            if let Some(opens_at) = window_opens_at {
                return Some(Wait::Window { opens_at });
            }
        }
        if self.ledger_bytes > LEDGER_BYTES && plan.entry.is_none() {
            return Some(Wait::LedgerFull);
        }
        let operator = self.context.operator()?;
        if let Some(blocked) = operator.starts_blocked {
            return Some(Wait::StartsBlocked(blocked));
        }
        if let Some(wait) = self.wait_for_room(plan, rollout, operator) {
            return Some(wait);
        }
        // Nothing may jump the queue while a workload ahead of it waits for its revisions.
        self.effects.needs_revisions.then_some(Wait::Revisions)
    }

    fn pods_are_starting_until(&self, plan: &WorkloadPlan, rollout: &Rollout) -> Option<i64> {
        let workload = plan.workload;
        // The watch of pods may also lag behind the workload's status.
        let ready_seen = plan.pods.iter().filter(|pod| pod.pod.is_ready()).count() as i32;
        let until = workload.status.last_progress_at + STARTING_SECONDS.min(rollout.progress_deadline_seconds.into());
        let is_unsettled =
            workload.is_rolling() || ready_seen < workload.status.available.min(workload.status.pods_to_replace);
        (is_unsettled && self.context.now() < until && self.context.operator().is_some()).then_some(until)
    }

    /// A change that restarts pods needs a slot. Any other needs a place in a batch.
    fn wait_for_room(&self, plan: &WorkloadPlan, rollout: &Rollout, operator: &OperatorView) -> Option<Wait> {
        let allowance = operator.allowance;
        if plan.workload.status.pods_to_replace == 0 {
            if self.places_in_batch == 0 && plan.withdrawn_intent.is_none() {
                return Some(Wait::NamespaceBatch);
            }
            return (allowance.available.batches <= 0).then_some(Wait::Cluster(Waiting::Batch));
        }
        if self.slots_taken >= i64::from(rollout.max_concurrent) {
            return Some(Wait::NamespaceSlot);
        }
        let free_slots = allowance.available.slots - self.slots_taken;
        if self.heal(plan) == Ok(Heal::First) {
            (free_slots <= 0).then_some(Wait::Cluster(Waiting::SlotToHeal))
        } else {
            (free_slots <= allowance.slots_kept_for_heals).then_some(Wait::Cluster(Waiting::Slot))
        }
    }

    /// Whether turning its links off now would be an attempt to bring it back up.
    fn heal(&self, plan: &WorkloadPlan) -> Result<Heal, NoHeal> {
        healing::assess(plan, self.context, self.has_a_heal_failed)
    }

    fn make_wait(&mut self, plan: &mut WorkloadPlan, wait: Wait) {
        plan.classification = Classification::Pending(wait);
        if let Some(time) = wait.ends_at() {
            self.effects.replan_by(time);
        }
        match wait {
            Wait::LedgerFull => self.effects.is_ledger_full = true,
            Wait::Revisions => self.effects.needs_revisions = true,
            Wait::Cluster(waiting) => {
                self.effects.waiting_for.insert(waiting);
            }
            _ => {}
        }
    }

    fn start(&mut self, plan: &mut WorkloadPlan, change: Change) {
        let takes_slot = plan.workload.status.pods_to_replace > 0;
        let is_heal = change == Change::Disable && self.heal(plan).is_ok();
        // The baseline of a heal excuses nothing, since what it shows is the failure that we mean to cure.
        let baseline = if is_heal { Baseline::default() } else { baseline::take(plan.pods, self.context.now()) };
        let baseline = takes_slot.then(|| Box::new(baseline));

        // A return may take the place of an open rollout, whose slot and bytes are then free.
        self.slots_taken -= i64::from(plan.takes_slot());
        self.ledger_bytes = self.ledger_bytes.saturating_sub(entry_bytes(plan));
        transitions::intend(plan, change, RolloutStart { takes_slot, is_heal, baseline });
        self.ledger_bytes += entry_bytes(plan);
        if takes_slot {
            self.slots_taken += 1;
        } else {
            self.places_in_batch = self.places_in_batch.saturating_sub(1);
        }

        self.effects.request_patch(plan.workload, change.into(), self.context);
        plan.failure = None;
        // A workload goes on showing a refusal while we try again, so that its state doesn't flicker.
        plan.classification = match self.context.refusal(&plan.workload.uid) {
            Some(_) => Classification::Pending(Wait::PatchRefused { retry_at: None }),
            None => Classification::RollingOut,
        };
    }
}

fn entry_bytes(plan: &WorkloadPlan) -> usize {
    plan.entry.as_ref().map_or(0, stored_size)
}

/// The failure of a workload on probation, with the start of its undo, if it is one that we roll back.
fn late_failure(plan: &WorkloadPlan, now: i64) -> Option<(Failure, RolloutStart)> {
    let Migration::Applied(Outcome::Failing { probation: Some(probation), .. }) = plan.migration()? else {
        return None;
    };
    if !probation.may_roll_back || !plan.may_roll_back() || plan.is_view_stale() {
        return None;
    }
    let detail = plan.current_pods(probation.baseline.as_deref(), now).crash_loop()?.into();
    let start = RolloutStart { takes_slot: true, is_heal: false, baseline: probation.baseline.clone() };
    Some((Failure { cause: FailureCause::Crashed, detail: Some(detail) }, start))
}

pub fn is_due_links_back(plan: &WorkloadPlan) -> bool {
    let may_begin = match plan.migration() {
        Some(Migration::Rolling { change: Change::Disable, .. }) => true,
        // Our revision would spoil the owner's `kubectl rollout undo`, and we would be blamed for their release.
        Some(Migration::Applied(_) | Migration::Observing(_)) => !plan.is_in_unfinished_rollout(),
        _ => false,
    };
    may_begin
        && plan.workload.links_field == LinksField::OurFalse
        && !plan.is_view_stale()
        && plan.needs_links_back()
        && plan.may_start()
}

/// Where the ledger can't tell, a revision with our annotation shows that we changed the workload before,
/// and that this was undone. That is what keeps an owner's undo after the report has been deleted.
fn past_of(plan: &WorkloadPlan, operator: &OperatorView) -> Past {
    let workload = plan.workload;
    let has_changed_since = match &plan.entry {
        Some(entry) => workload.generation != entry.generation,
        None => workload.generation > 1,
    };
    if !plan.has_unknown_past() || !has_changed_since || !workload.kind.has_revisions() {
        return Past::Clean;
    }
    match operator.changed_before {
        None => Past::NotListed,
        Some(uids) if uids.contains(&workload.uid) => Past::Undone,
        Some(_) => Past::Clean,
    }
}
