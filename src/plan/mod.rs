//! One namespace, its policies and the time, to states, a level and actions. Pure: the operator,
//! the webhook and `scan` all ask here.
//!
//! A pass takes each workload through three steps. `advance` brings its ledger entry up to date
//! with what has happened, `standing` says where it stands, and `schedule` picks what starts.

pub mod admit;
mod advance;
mod case;
pub mod conditions;
pub mod evidence;
pub mod governance;
mod level;
mod load;
mod messages;
mod schedule;
mod standing;
mod summary;
mod verdict;
mod windows;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use self::advance::withdrawn;
use self::case::{Case, Pass};
use self::evidence::Evidence;
use self::governance::Governance;
pub use self::load::{Load, Want};
pub use self::messages::{finding_notice, level_notice};
pub use self::summary::{Summary, Tally};
use crate::api::finding::Rule;
use crate::api::ledger::{Entries, NO_ENTRIES, Phase};
use crate::api::policy::{Kind, Sysctls};
use crate::api::report::{Level, Limits, NamespaceReport};
use crate::checks::{Dependency, Scope};
use crate::inventory::custom_resources::Policy;
use crate::inventory::workload::Workload;
use crate::inventory::{Inventory, Namespace};
use crate::links::Str;

/// What flags decide.
#[derive(Clone, Debug)]
pub struct Settings {
    pub exec_limit: i64,
    /// For a policy that lists none.
    pub sysctls: Sysctls,
    pub disabled_rules: Vec<Rule>,
    /// Overrides the API server's.
    pub kubernetes_minor: Option<u32>,
    pub own_namespace: Str,
    /// Governs where there is no policy at all.
    pub fallback: Option<Arc<Policy>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            exec_limit: 2 << 20,
            sysctls: Sysctls::default(),
            disabled_rules: Vec::new(),
            kubernetes_minor: None,
            own_namespace: Str::default(),
            fallback: None,
        }
    }
}

pub struct Input<'a> {
    pub inventory: &'a Inventory,
    pub name: &'a str,
    pub namespace: &'a Namespace,
    pub settings: &'a Settings,
    pub ledger: &'a Entries,
    pub last_level: Option<(Level, Limits)>,
    /// Unix seconds.
    pub now: i64,
    /// `None` to describe without acting.
    pub live: Option<Live<'a>>,
}

impl<'a> Input<'a> {
    /// To describe a namespace by its stored report, without acting.
    pub fn as_stored(
        inventory: &'a Inventory,
        name: &'a str,
        namespace: &'a Namespace,
        settings: &'a Settings,
        now: i64,
    ) -> Self {
        let (ledger, last_level) = (namespace.ledger().unwrap_or(&NO_ENTRIES), namespace.last_level());
        Self { inventory, name, namespace, settings, ledger, last_level, now, live: None }
    }
}

/// What only a running operator knows.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    pub evidence: &'a Evidence,
    pub refusals: &'a HashMap<Str, Refusal>,
    /// The cluster's limits, less the load of the other namespaces.
    pub room: Load,
    /// How many other namespaces wait for a slot for a workload that is down. They go first.
    pub healing_elsewhere: i64,
    pub brake: bool,
    /// Our view may be stale, or we are shutting down: finish and roll back, but start nothing.
    pub hold_starts: bool,
    /// Since when the cluster has been answering. An outage must not run down a deadline.
    pub steady_since: i64,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub cause: String,
    pub count: u32,
    pub retry_at: i64,
}

/// The view of a workload that an action was decided on.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub kind: Kind,
    pub name: Str,
    pub uid: Str,
    pub resource_version: u64,
    pub generation: i64,
    pub restarts_pods: bool,
}

impl Target {
    pub fn of(workload: &Workload) -> Self {
        let Workload { kind, resource_version, generation, .. } = *workload;
        let restarts_pods = workload.status.pods_to_replace > 0;
        Self {
            kind,
            name: workload.name.clone(),
            uid: workload.uid.clone(),
            resource_version,
            generation,
            restarts_pods,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// The second patch: give up our entry in `managedFields`.
    Disown(Target, crate::inventory::workload::FieldOwnership),
    /// A StatefulSet's pod that would otherwise never be replaced.
    DeletePod { name: Str, uid: Str },
    /// The first patch of the phase. The ledger must hold its intent first.
    Patch(Target, Phase),
}

impl Action {
    /// A start that restarts nothing, and so takes no slot.
    pub fn is_batched(&self) -> bool {
        matches!(self, Self::Patch(target, Phase::Disabling | Phase::Restoring) if !target.restarts_pods)
    }
}

/// An Event. The same `key` means the same occurrence, so sending it again is harmless.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub kind: Str,
    pub name: Str,
    pub uid: Str,
    pub reason: &'static str,
    pub is_warning: bool,
    pub text: String,
    pub key: u64,
}

/// What a pass asks of the operator.
#[derive(Debug, Default)]
pub struct Effects {
    pub actions: Vec<Action>,
    pub notices: Vec<Notice>,
    /// Plan again with `Evidence::history`.
    pub wants_history: bool,
    /// When the plan may change with nothing else changing.
    pub wake_at: Option<i64>,
    pub ledger_full: bool,
    pub wants: BTreeSet<Want>,
}

impl Effects {
    fn wake(&mut self, at: i64) {
        self.wake_at = Some(self.wake_at.map_or(at, |sooner| sooner.min(at)));
    }
}

pub struct Plan {
    pub report: NamespaceReport,
    pub ledger: Entries,
    pub effects: Effects,
    pub summary: Summary,
    /// By workload, for those that have any.
    pub dependencies: BTreeMap<(Kind, Str), Vec<Dependency>>,
}

pub fn plan(input: &Input) -> Plan {
    let api_server = input.inventory.api_server();
    let scope = Scope::new(input.namespace, &api_server);
    let governance = Governance::new(input.inventory, input.name, input.namespace, input.settings);
    let limits = governance.limits(input.settings);
    let figures = input.namespace.links.figures(&api_server);
    let pass = Pass { input, level: level::judge(figures, limits, input.last_level) };

    let mut effects = Effects::default();
    let mut cases = Case::all(&scope, &governance, input.ledger);
    for case in &mut cases {
        advance::advance(case, &pass, &mut effects);
        (case.state, case.reason) = standing::standing(case, pass.level);
    }
    schedule::schedule(&mut cases, &pass, &mut effects);
    // The owner is locked out until we disown, and a rollback is more urgent than a start.
    effects.actions.sort_by_key(|action| match action {
        Action::Disown(..) => 0,
        Action::DeletePod { .. } => 1,
        _ if action.is_batched() => 4,
        Action::Patch(_, Phase::Disabling | Phase::Restoring) => 3,
        Action::Patch(..) => 2,
    });

    let report = summary::report(&cases, &pass, &scope, &governance, figures, limits);
    let summary = Summary::new(&cases, &pass, &governance, &report, &effects);
    let (mut ledger, mut dependencies) = (Entries::new(), BTreeMap::new());
    for Case { workload, entry, analysis, .. } in cases {
        ledger.extend(entry.map(|entry| (workload.uid.to_string(), entry)));
        if !analysis.dependencies.is_empty() {
            dependencies.insert((workload.kind, workload.name.clone()), analysis.dependencies);
        }
    }
    Plan { report, ledger, effects, summary, dependencies }
}

#[cfg(test)]
mod tests;
