//! Every decision. This module is pure: the operator, the webhook and `scan` all ask here.
//!
//! `plan` takes one namespace through three steps:
//!
//! 1. `transitions` brings each workload's migration up to date with what can be seen.
//! 2. `classify` gives each workload the state that a report shows.
//! 3. `schedule` picks which of the eligible workloads start, and says why the others wait.
//!
//! `admission` answers for a single write. `operator` holds the decisions that span several passes
//! or several namespaces. `docs/architecture.md` has the glossary and the state diagram.

pub mod admission;
pub mod budget;
mod classify;
pub mod conditions;
mod effects;
pub mod events;
pub mod evidence;
mod explain;
pub mod governance;
mod input;
mod level;
mod messages;
pub mod operator;
mod report;
mod schedule;
mod stall;
mod summary;
pub mod transitions;
mod verdict;
mod windows;
mod workload_plan;

use std::collections::BTreeMap;

pub use self::effects::{Action, Effects, Patch, Target};
pub use self::explain::{Explanation, WaitReport};
use self::governance::Governance;
use self::input::PlanContext;
pub use self::input::{Input, OperatorView, Purpose, Refusal, Settings, StartsBlocked};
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
    let mut workloads = WorkloadPlan::for_namespace(&scope, &governance, input.ledger);
    for workload in &mut workloads {
        transitions::advance(workload, &context, &mut effects);
        workload.classification = classify::classify(workload, context.level);
    }
    schedule::schedule(&mut workloads, &context, &mut effects);

    let report = report::build(&workloads, &context, &scope, &governance, figures, limits);
    let summary = Summary::new(&workloads, &context, &governance, &report, &effects);
    let explanations = explain::explain(&workloads, &context);
    let mut ledger = Entries::new();
    let mut dependencies = BTreeMap::new();
    for WorkloadPlan { workload, entry, analysis, .. } in workloads {
        if let Some(entry) = entry {
            ledger.insert(workload.uid.to_string(), entry);
        }
        if !analysis.dependencies.is_empty() {
            dependencies.insert((workload.kind, workload.name.clone()), analysis.dependencies);
        }
    }
    Plan { report, ledger, effects, summary, dependencies, explanations }
}

#[cfg(test)]
pub mod tests;
