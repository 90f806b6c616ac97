//! One workload on its way through a plan, and the questions that every step asks about it.

use super::Settings;
use super::classify::Classification;
use super::governance::{self, Governance};
use super::verdict::RolloutWait;
use crate::api::finding::Finding;
use crate::api::ledger::{Entries, NO_ENTRIES};
use crate::api::migration::{Entry, FailureCause, Migration, Outcome, Terms, Timing};
use crate::api::policy::{Mode, PolicySpec, Rollout, Sysctls};
use crate::checks::{Analysis, Scope, sysctls};
use crate::inventory::custom_resources::Policy;
use crate::inventory::workload::Workload;
use crate::links::Str;

pub struct WorkloadPlan<'a> {
    pub workload: &'a Workload,
    pub policy: Option<&'a Policy>,
    pub analysis: Analysis,
    /// The controller that would undo or amplify a change of ours, as `Kind/name`.
    pub controlled_by: Option<Str>,
    /// Only `transitions` changes this.
    pub entry: Option<Entry>,
    /// The terms of an unsent intent that this plan has withdrawn. It goes first if it is scheduled again.
    pub withdrawn_intent: Option<Terms>,
    /// What an open rollout is waiting for.
    pub rollout_wait: Option<RolloutWait>,
    pub classification: Classification,
}

impl<'a> WorkloadPlan<'a> {
    /// The result is in order of kind and name.
    pub fn for_namespace(scope: &Scope<'a>, governance: &Governance<'a>, ledger: &Entries) -> Vec<Self> {
        let workloads = scope.namespace.workloads.values();
        let mut plans: Vec<_> = workloads.map(|workload| Self::new(workload, scope, governance, ledger)).collect();
        note_canary_owners(&mut plans, scope);
        plans
    }

    /// For a workload that is being admitted. It has no ledger entry.
    pub fn for_one(workload: &'a Workload, scope: &Scope, governance: &Governance<'a>) -> Self {
        let mut plan = Self::new(workload, scope, governance, &NO_ENTRIES);
        note_canary_owners(std::slice::from_mut(&mut plan), scope);
        plan
    }

    fn new(workload: &'a Workload, scope: &Scope, governance: &Governance<'a>, ledger: &Entries) -> Self {
        Self {
            workload,
            policy: governance.policy_of(workload),
            analysis: scope.analyse(workload),
            controlled_by: workload.controlled_by.clone(),
            entry: ledger.get(workload.uid.as_str()).cloned(),
            withdrawn_intent: None,
            rollout_wait: None,
            classification: Classification::Unmanaged,
        }
    }

    pub fn migration(&self) -> Option<&Migration> {
        self.entry.as_ref().map(|entry| &entry.migration)
    }

    pub fn spec(&self) -> Option<&'a PolicySpec> {
        self.policy.map(|policy| &policy.spec)
    }

    pub fn mode(&self) -> Option<Mode> {
        self.spec().map(|spec| spec.mode)
    }

    /// The soak and the deadline of its policy, or the defaults if it has none.
    pub fn timing(&self) -> Timing {
        let default = Rollout::default();
        let rollout = self.spec().map_or(&default, |spec| &spec.rollout);
        Timing { soak_seconds: rollout.soak_seconds, deadline_seconds: rollout.progress_deadline_seconds }
    }

    /// Whether our view shows the workload as it was before its entry was made.
    pub fn is_view_stale(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| self.workload.generation < entry.generation)
    }

    /// Whether only its revisions can tell if we once changed it and the owner undid that.
    pub fn has_unknown_past(&self) -> bool {
        matches!(self.migration(), None | Some(Migration::Withdrawn))
    }

    /// Whether its policy lets anything new start, and nothing about the workload forbids it.
    pub fn may_start(&self) -> bool {
        let is_active =
            |policy: &Policy| policy.invalid.is_none() && !policy.spec.suspend && policy.spec.mode != Mode::Audit;
        let Workload { ignored, paused, deleting, .. } = *self.workload;
        self.policy.is_some_and(is_active) && !ignored && !paused && !deleting && self.controlled_by.is_none()
    }

    /// Whether it is part of a batch that an earlier plan began.
    pub fn is_in_open_batch(&self) -> bool {
        self.withdrawn_intent.is_some_and(|terms| !terms.takes_slot)
    }

    pub fn takes_slot(&self) -> bool {
        self.migration().is_some_and(Migration::takes_slot)
    }

    pub fn is_dependent(&self) -> bool {
        !self.analysis.dependencies.is_empty()
    }

    /// Whether any of its containers get the links.
    pub fn is_exposed(&self) -> bool {
        let before_any_intent = match self.migration() {
            Some(Migration::Intended { previous, .. }) => Some(previous.as_ref()),
            other => other,
        };
        !self.workload.links_field.is_off() || before_any_intent == Some(&Migration::Applied(Outcome::TemplateOnly))
    }

    /// Whether it counts toward `maxFailures`. A workload that was down before we came does not.
    pub fn is_failure(&self) -> bool {
        let cause = self.migration().and_then(Migration::failure).map(|failure| failure.cause);
        matches!(self.classification, Classification::RolledBack(_) | Classification::RollingBack)
            && cause != Some(FailureCause::StillDown)
    }

    /// Its link findings, field checks and sysctls, less the rules that are turned off.
    pub fn findings(&self, governance: &Governance, settings: &Settings) -> Vec<Finding> {
        let spec = self.spec().or(governance.namespace_spec());
        let policy_lists = spec.map(|spec| &spec.sysctls).filter(|lists| **lists != Sysctls::default());
        let mut findings =
            sysctls::check(self.workload, policy_lists.unwrap_or(&settings.sysctls), governance.kubernetes_minor);
        findings.extend(self.analysis.findings.iter().chain(&self.workload.field_findings).cloned());
        findings.retain(|finding| governance::is_enabled(finding.rule, spec, settings));
        findings
    }
}

/// An Argo Rollout or a Flagger Canary controls the workload that it points at, with no owner reference.
fn note_canary_owners(plans: &mut [WorkloadPlan], scope: &Scope) {
    for ((resource, canary), (kind, name)) in &scope.namespace.canaries {
        if let Ok(index) = plans.binary_search_by_key(&(*kind, name), |plan| (plan.workload.kind, &plan.workload.name))
        {
            plans[index].controlled_by.get_or_insert_with(|| format!("{}/{canary}", resource.kind()).into());
        }
    }
}
