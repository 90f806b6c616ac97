//! Adds a pass up: the report that people read, and the counts behind statuses and metrics.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::governance::{Governance, is_enabled};
use super::{Action, Case, Effects, Load, Pass, Want, messages};
use crate::api::finding::{Rule, Severity};
use crate::api::ledger::Entry;
use crate::api::policy::Mode;
use crate::api::report::{LIST_CAP, Level, Limits, NamespaceReport, Reason, State, WorkloadReport};
use crate::checks::{self, Scope};
use crate::inventory::custom_resources::Policy;
use crate::inventory::workload::LinksField;
use crate::links::Str;
use crate::links::services::Figures;

pub type States = BTreeMap<(State, Option<Reason>), i64>;

pub(super) fn report(
    cases: &[Case],
    pass: &Pass,
    scope: &Scope,
    governance: &Governance,
    figures: Figures,
    limits: Limits,
) -> NamespaceReport {
    let (input, level) = (pass.input, pass.level);
    let exposed = cases.iter().filter(|case| case.is_exposed()).count() as i64;
    let mut findings = checks::namespace::clashes(scope);
    findings.extend(checks::namespace::size(scope, input.name, figures, level, limits, exposed));
    findings.extend(input.namespace.field_findings.values().flatten().cloned());
    findings.retain(|finding| is_enabled(finding.rule, governance.first(), input.settings));
    findings.extend(cases.iter().flat_map(|case| case.findings(governance, input.settings)));
    findings.sort_by_key(|finding| (Reverse(finding.severity), finding.rule));

    let mut order: Vec<_> = cases.iter().collect();
    order.sort_by_key(|case| (case.state, case.reason));
    // The operator stores only the first, and plans a large namespace often.
    let described = if input.live.is_some() { LIST_CAP } else { usize::MAX };
    let workloads = order.into_iter().enumerate().map(|(at, case)| WorkloadReport {
        kind: case.workload.kind,
        name: case.workload.name.to_string(),
        state: case.state,
        reason: case.reason,
        message: if at < described { messages::state(case, pass) } else { String::new() },
    });
    NamespaceReport {
        name: input.name.into(),
        services: figures.services,
        variables: figures.variables,
        bytes: figures.bytes,
        level,
        exposed,
        thresholds: limits,
        workloads: workloads.collect(),
        findings,
        omitted: 0,
        bytes_estimated: input.namespace.links.iter().any(|(_, service)| !service.has_ip()),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub level: Level,
    pub limits: Limits,
    pub exposed: i64,
    pub states: States,
    pub findings: BTreeMap<Rule, i64>,
    /// Collisions that are more than a guess.
    pub collisions: i64,
    pub load: Load,
    pub wants: BTreeSet<Want>,
    /// One for each policy that reaches the namespace.
    pub tallies: Vec<Tally>,
}

/// How one policy is doing in one namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub uid: Str,
    pub generation: i64,
    pub needs_webhook: bool,
    pub states: States,
    /// Of the policy's workloads and the unmanaged ones, those still exposed, by reason.
    pub exposed: BTreeMap<&'static str, i64>,
    /// Changes of ours that no policy selects.
    pub unselected: i64,
    /// Why a person must act.
    pub stall: Option<(&'static str, String)>,
    /// The message of one workload whose patch was refused.
    pub refusal: Option<String>,
    /// Set where the level is above `Ok` and a workload is exposed.
    pub beyond: Option<(Level, String)>,
}

impl Summary {
    pub(super) fn new(
        cases: &[Case],
        pass: &Pass,
        governance: &Governance,
        report: &NamespaceReport,
        effects: &Effects,
    ) -> Self {
        let failures = cases.iter().filter(|case| case.is_failure()).count() as i64;
        // Retries of refused patches may go on for ever, and must keep no other namespace waiting.
        let is_fresh = |action: &Action| {
            action.is_batched() && matches!(action, Action::Patch(target, _) if !pass.is_refused(&target.uid))
        };
        let will_go_on = effects.wants_history && cases.iter().any(Case::is_in_batch);
        let tally = |policy: &&Policy| Tally::new(policy, cases, pass, report, failures, effects.ledger_full);
        Self {
            level: report.level,
            limits: report.thresholds,
            exposed: report.exposed,
            states: count(cases.iter().map(|case| (case.state, case.reason))),
            findings: count(report.findings.iter().map(|finding| finding.rule)),
            collisions: report
                .findings
                .iter()
                .filter(|found| found.rule == Rule::LinkCollision && found.severity > Severity::Note)
                .count() as i64,
            load: Load {
                slots: cases.iter().filter(|case| case.entry.as_ref().is_some_and(Entry::takes_slot)).count() as i64,
                batches: (will_go_on || effects.actions.iter().any(is_fresh)).into(),
                failures,
            },
            wants: effects.wants.clone(),
            tallies: governance.policies.iter().map(tally).collect(),
        }
    }

    pub fn stalls(&self) -> BTreeSet<&'static str> {
        self.tallies.iter().filter_map(|tally| Some(tally.stall.as_ref()?.0)).collect()
    }

    /// Whether it would start something if the rest of the cluster left room.
    pub fn is_waiting(&self) -> bool {
        self.states.keys().any(|(_, reason)| matches!(reason, Some(Reason::Queued | Reason::TooManyFailures)))
    }
}

impl Tally {
    fn new(
        policy: &Policy,
        cases: &[Case],
        pass: &Pass,
        report: &NamespaceReport,
        failures: i64,
        ledger_full: bool,
    ) -> Self {
        let governed = || cases.iter().filter(|case| case.policy.is_some_and(|own| std::ptr::eq(own, policy)));
        let unmanaged = || cases.iter().filter(|case| case.policy.is_none());
        let name = pass.input.name;
        let restarts = matches!(policy.spec.mode, Mode::Enforce | Mode::Restore);
        let stall = if let Some(cause) = &policy.invalid {
            Some(("InvalidSpec", cause.clone()))
        } else if restarts && failures >= policy.spec.rollout.max_failures.into() {
            let text = format!(
                "Workloads that stand RolledBack in {name}: {failures}. Settle them (kubectl describe slr -n {name}), or raise rollout.maxFailures."
            );
            Some(("TooManyFailures", text))
        } else if governed().any(|case| case.reason == Some(Reason::TooManyFailures)) {
            Some((
                "TooManyFailures",
                "The cluster has reached the operator's --max-failures. Settle the RolledBack workloads, or raise it."
                    .into(),
            ))
        } else {
            ledger_full.then(|| {
                (
                    "LedgerFull",
                    format!(
                        "The ledger of {name} can't grow. Have owners set the field themselves, or split the namespace."
                    ),
                )
            })
        };
        let refused = governed().find(|case| pass.is_refused(&case.workload.uid));
        let exposed = governed().chain(unmanaged()).filter(|case| case.is_exposed());
        Self {
            uid: policy.uid.clone(),
            generation: policy.generation,
            needs_webhook: policy.spec.mode == Mode::NextRollout,
            states: count(governed().map(|case| (case.state, case.reason))),
            exposed: count(exposed.map(|case| case.reason.map_or(case.state.into(), Into::into))),
            unselected: unmanaged().filter(|case| case.workload.links_field == LinksField::OurFalse).count() as i64,
            stall,
            refusal: refused.map(|case| {
                format!("{} {name}/{}: {}", case.workload.kind, case.workload.name, messages::state(case, pass))
            }),
            beyond: (report.level > Level::Ok && report.exposed > 0).then(|| (report.level, name.into())),
        }
    }

    /// Adds the same policy's tally from another namespace.
    pub fn merge(&mut self, other: &Self) {
        other.states.iter().for_each(|(key, count)| *self.states.entry(*key).or_default() += count);
        other.exposed.iter().for_each(|(key, count)| *self.exposed.entry(key).or_default() += count);
        self.unselected += other.unselected;
        self.stall = self.stall.take().or_else(|| other.stall.clone());
        self.refusal = self.refusal.take().or_else(|| other.refusal.clone());
        self.beyond = self.beyond.take().max(other.beyond.clone());
    }
}

fn count<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, i64> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}
