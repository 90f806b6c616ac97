//! Picks which changes start in this plan, and says why the others wait.

use std::collections::HashMap;

use super::budget::Waiting;
use super::classify::{Classification, Wait, classify};
use super::{Effects, OperatorView, PlanContext, WorkloadPlan, transitions, windows};
use crate::api::ledger::stored_size;
use crate::api::migration::{Change, Hold, Migration, Terms};
use crate::api::policy::{Mode, Rollout};
use crate::api::report::Level;
use crate::inventory::workload::LinksField;

/// etcd takes 1.5 MiB. This leaves room for the report's status, and for open entries to grow.
const LEDGER_BYTES: usize = 900_000;
/// Changes that restart nothing go in batches, so that one write of the ledger serves many.
const BATCH_SIZE: usize = 500;

pub(super) fn schedule(plans: &mut [WorkloadPlan], context: &PlanContext, effects: &mut Effects) {
    let mut scheduler = Scheduler::new(plans, context, effects);
    scheduler.fit_observations_into_ledger(plans);
    scheduler.return_links_to_dependents(plans);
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
        }
    }

    /// A full ledger leaves out new `Observing` entries first, because they protect nothing.
    fn fit_observations_into_ledger(&mut self, plans: &mut [WorkloadPlan]) {
        for plan in plans {
            if self.ledger_bytes > LEDGER_BYTES
                && matches!(plan.migration(), Some(Migration::Observing(_)))
                && !self.context.input.ledger.contains_key(plan.workload.uid.as_str())
            {
                self.ledger_bytes -= entry_bytes(plan);
                transitions::stop_observing(plan);
                self.effects.is_ledger_full = true;
            }
        }
    }

    /// A dependent must not stay cut off, so no window, slot or count of failures holds this up.
    fn return_links_to_dependents(&mut self, plans: &mut [WorkloadPlan]) {
        let Some(operator) = self.context.operator() else { return };
        if operator.is_braked || operator.starts_blocked.is_some() || self.context.level == Level::OverLimit {
            return;
        }
        for plan in plans.iter_mut().filter(|plan| needs_links_back(plan)) {
            match self.context.backing_off_until(plan.workload) {
                Some(retry_at) => self.effects.replan_by(retry_at),
                None => self.start(plan, Change::Return),
            }
        }
    }

    fn start_eligible(&mut self, plans: &mut [WorkloadPlan]) {
        let is_eligible =
            |plan: &WorkloadPlan| plan.classification == Classification::Eligible && !plan.is_view_stale();
        let mut queue: Vec<_> = plans.iter_mut().filter(|plan| is_eligible(plan)).collect();
        // Intents from the last plan keep their places, and workloads that are down come next.
        queue.sort_by_key(|plan| (plan.withdrawn_intent.is_none(), !self.is_heal(plan)));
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
                Past::Clean if spec.mode == Mode::Restore => self.start(plan, Change::Restore),
                Past::Clean => self.start(plan, Change::Disable),
                Past::NotListed => self.make_wait(plan, Wait::Revisions),
                Past::Undone => {
                    transitions::hold_for_past_undo(plan, self.context, self.effects);
                    plan.classification = classify(plan, self.context.level);
                }
            }
        }
    }

    /// The first thing that keeps an eligible workload from starting now.
    fn reason_to_wait(&self, plan: &WorkloadPlan, rollout: &Rollout, window_opens_at: Option<i64>) -> Option<Wait> {
        if self.context.operator().is_some_and(|operator| operator.is_braked) {
            return Some(Wait::Brake);
        }
        if let Some(retry_at) = self.context.backing_off_until(plan.workload) {
            return Some(Wait::PatchRefused { retry_at: Some(retry_at) });
        }
        if !self.is_heal(plan)
            && let Some(wait) = self.wait_that_a_heal_skips(plan, rollout, window_opens_at)
        {
            return Some(wait);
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

    fn wait_that_a_heal_skips(
        &self,
        plan: &WorkloadPlan,
        rollout: &Rollout,
        window_opens_at: Option<i64>,
    ) -> Option<Wait> {
        let (workload, now) = (plan.workload, self.context.now());
        if workload.is_down() {
            return Some(Wait::Down { heals_at: self.heals_at(plan) });
        }
        let stalls_at = workload.status.last_progress_at + i64::from(rollout.progress_deadline_seconds);
        let has_stalled = workload.status.is_observed && (workload.status.past_deadline || now >= stalls_at);
        if workload.is_rolling() && !has_stalled {
            return Some(Wait::OwnerRollout { stalls_at: stalls_at.max(now + 1) });
        }
        let is_cluster_at_limit =
            self.context.operator().is_some_and(|operator| self.failures >= operator.allowance.available.failures);
        if self.failures >= i64::from(rollout.max_failures) || is_cluster_at_limit {
            return Some(Wait::TooManyFailures);
        }
        window_opens_at.map(|opens_at| Wait::Window { opens_at })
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
        if self.is_heal(plan) {
            (free_slots <= 0).then_some(Wait::Cluster(Waiting::SlotToHeal))
        } else {
            (free_slots <= allowance.slots_kept_for_heals).then_some(Wait::Cluster(Waiting::Slot))
        }
    }

    /// When a workload that is down will have been so for long enough to heal, if links may be the cause.
    fn heals_at(&self, plan: &WorkloadPlan) -> Option<i64> {
        let spec = plan.spec().filter(|spec| spec.mode == Mode::Enforce)?;
        let down_since = plan.workload.status.down_since?;
        let are_links_suspect = plan.analysis.collides() || self.context.level >= Level::Critical;
        are_links_suspect.then_some(down_since + i64::from(spec.rollout.soak_seconds) + 1)
    }

    /// Whether turning its links off now would be an attempt to bring it back up.
    fn is_heal(&self, plan: &WorkloadPlan) -> bool {
        self.heals_at(plan).is_some_and(|time| time <= self.context.now())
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
        let is_heal = change == Change::Disable && self.is_heal(plan);

        // A return may take the place of an open rollout, whose slot and bytes are then free.
        self.slots_taken -= i64::from(plan.takes_slot());
        self.ledger_bytes = self.ledger_bytes.saturating_sub(entry_bytes(plan));
        transitions::intend(plan, change, Terms { takes_slot, is_heal });
        self.ledger_bytes += entry_bytes(plan);
        if takes_slot {
            self.slots_taken += 1;
        } else {
            self.places_in_batch = self.places_in_batch.saturating_sub(1);
        }

        self.effects.request_patch(plan.workload, change.into(), self.context);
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

fn needs_links_back(plan: &WorkloadPlan) -> bool {
    let stands_changed = matches!(
        plan.migration(),
        Some(
            Migration::Applied(_)
                | Migration::Observing(_)
                | Migration::Rolling { change: Change::Disable, .. }
                | Migration::Held(Hold::RestoreFailed(_))
        )
    );
    stands_changed
        && plan.workload.links_field == LinksField::OurFalse
        && !plan.is_view_stale()
        && plan.is_dependent()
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
    match &operator.evidence.changed_before {
        None => Past::NotListed,
        Some(uids) if uids.contains(&workload.uid) => Past::Undone,
        Some(_) => Past::Clean,
    }
}
