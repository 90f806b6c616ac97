//! What starts, waits or is undone. This module is pure, and returns only data: `report` puts that into words.
//!
//! `decide` takes one namespace through three steps:
//!
//! 1. `transitions` brings each workload's migration up to date with what can be seen, by the verdicts of `health`.
//! 2. `classify` gives each workload the state that a report shows.
//! 3. `schedule` picks which of the eligible workloads start, and says why the others wait.
//!
//! `admission` answers for a single write, and `budget` has the limits that span namespaces.
//! `docs/architecture.md` has the glossary and the state diagram.

pub mod admission;
pub mod budget;
pub mod classify;
mod demand;
pub mod dependents;
mod effects;
pub mod healing;
pub mod images;
mod input;
pub mod ledger;
pub mod revisions;
pub mod schedule;
pub mod transitions;
mod workload_plan;

use self::budget::Demand;
use self::dependents::DependentWait;
pub use self::effects::{Action, Effects, Patch, Target};
pub use self::input::{Input, OperatorView, PlanContext, Purpose, Refusal, StartsBlocked};
pub use self::workload_plan::{Occurrence, RolloutWait, WorkloadPlan};
use crate::api::ledger::LedgerEntries;
use crate::health::PodIndex;

/// All that is decided about one namespace.
pub struct Decisions<'a> {
    pub workloads: Vec<WorkloadPlan<'a>>,
    /// The ledger after this plan's transitions.
    pub ledger: LedgerEntries,
    pub effects: Effects,
    pub demand: Demand,
}

pub fn decide<'a>(context: &'a PlanContext, pods: &'a PodIndex<'a>) -> Decisions<'a> {
    let input = context.input;
    let mut effects = Effects::default();
    let mut workloads = WorkloadPlan::for_namespace(&context.scope(), pods, &context.governance, input.ledger);
    for workload in &mut workloads {
        transitions::advance(workload, context, &mut effects);
        workload.wait_for_dependency(input.ledger, input.now);
        if let Some(time) = workload.dependent_wait.and_then(DependentWait::ends_at) {
            effects.replan_by(time);
        }
        workload.classification = classify::classify(workload, context.level, context.brake);
    }
    if context.operator().is_some() {
        // Ended Jobs and Pods may be kept for ever. They would crowd the report, and keep a policy from completing.
        workloads.retain(|plan| plan.workload.status.ending.is_none() || plan.failure.is_some());
    }
    let dependent_entries = ledger::dependent_entries(&workloads);
    schedule::schedule(&mut workloads, ledger::size_of(&dependent_entries), context, &mut effects);
    let ledger = ledger::build(&workloads, dependent_entries, context, &mut effects);
    let demand = demand::of(&workloads, context, &effects);
    Decisions { workloads, ledger, effects, demand }
}
