//! Every decision. This module is pure: the operator, the webhook and `scan` all ask here.
//!
//! `plan` takes one namespace through three steps:
//!
//! 1. `transitions` brings each workload's migration up to date with what can be seen.
//! 2. `classify` gives each workload the state that a report shows.
//! 3. `schedule` picks which of the eligible workloads start, and says why the others wait.
//!
//! `pods` has the verdicts that the first step goes by. `admission` answers for a single write. `operator` holds
//! the decisions that span several passes or several namespaces. `docs/architecture.md` has the glossary and the
//! state diagram.

pub mod admission;
pub mod budget;
mod classify;
pub mod conditions;
mod effects;
pub mod events;
mod explain;
pub mod governance;
mod input;
mod level;
mod messages;
pub mod operator;
mod pods;
mod report;
pub mod revisions;
mod schedule;
mod stall;
mod summary;
pub mod transitions;
mod windows;
mod workload_plan;

use std::collections::{BTreeMap, HashSet};

pub use self::effects::{Action, Effects, Patch, Target};
use self::events::Event;
pub use self::explain::Explanation;
use self::governance::Governance;
use self::input::PlanContext;
pub use self::input::{Input, OperatorView, Purpose, Refusal, Settings, StartsBlocked};
pub use self::messages::shell_word;
use self::pods::PodIndex;
pub use self::stall::Stall;
pub use self::summary::{PolicySummary, Summary};
use self::workload_plan::WorkloadPlan;
use crate::api::ledger::Entries;
use crate::api::policy::Kind;
use crate::api::report::NamespaceReport;
use crate::checks::{Dependency, Scope};
use crate::links::Str;

pub struct Plan {
    pub report: NamespaceReport,
    /// The ledger after this plan's transitions.
    pub ledger: Entries,
    pub effects: Effects,
    pub summary: Summary,
    /// This stays the same while nothing happens but that pods come and go. It is 0 unless the plan acts.
    pub steady_digest: u64,
    /// An Event for each workload that is failing with links off, whether or not it has been sent before.
    pub failing: Vec<Event>,
    /// The links that each dependent needs.
    pub dependencies: BTreeMap<(Kind, Str), Vec<Dependency>>,
    /// Empty unless the operator asked for them.
    pub explanations: Vec<Explanation>,
}

pub fn plan(input: &Input) -> Plan {
    let api_server = input.inventory.api_server();
    let scope = Scope::new(input.namespace, &api_server);
    let governance = Governance::new(input.inventory, input.name, input.namespace, input.settings);
    let limits = governance.limits(input.settings);
    let figures = input.namespace.links.figures(&api_server);
    let context = PlanContext { input, level: level::judge(figures, limits, input.last_level) };

    let mut effects = Effects::default();
    let pods = PodIndex::new(input.namespace);
    let mut workloads = WorkloadPlan::for_namespace(&scope, &pods, &governance, input.ledger);
    for workload in &mut workloads {
        transitions::advance(workload, &context, &mut effects);
        workload.classification = classify::classify(workload, context.level);
    }
    if context.operator().is_some() {
        // Ended Jobs and Pods may be kept for ever. They would crowd the report, and keep a policy from completing.
        workloads.retain(|plan| plan.workload.status.ending.is_none() || plan.failure.is_some());
    }
    schedule::schedule(&mut workloads, &context, &mut effects);

    let report = report::build(&workloads, &context, &scope, &governance, figures, limits);
    let summary = Summary::new(&workloads, &context, &governance, &report, &effects);
    let steady_digest = if context.operator().is_some() { report::steady_digest(&report, &workloads) } else { 0 };
    let explanations = explain::explain(&workloads, &context);
    let failing = workloads.iter().filter_map(|workload| events::failing_with_links_off(workload, &context)).collect();
    let present: HashSet<&str> = workloads.iter().map(|plan| plan.workload.uid.as_str()).collect();
    let mut ledger = transitions::entries_of_absent_workloads(|uid| present.contains(uid), &context, &mut effects);
    let mut dependencies = BTreeMap::new();
    for WorkloadPlan { workload, entry, analysis, .. } in workloads {
        if let Some(entry) = entry {
            ledger.insert(workload.uid.to_string(), entry);
        }
        if !analysis.dependencies.is_empty() && workload.custom.is_none() {
            dependencies.insert((workload.kind, workload.name.clone()), analysis.dependencies);
        }
    }
    Plan { report, ledger, effects, summary, steady_digest, failing, dependencies, explanations }
}

#[cfg(test)]
pub mod tests;
