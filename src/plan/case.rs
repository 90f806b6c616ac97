//! What the steps of a pass share: one workload's case, and the view that all cases have.

use super::governance::{self, Governance};
use super::{Effects, Input, Settings};
use crate::api::finding::Finding;
use crate::api::ledger::{Entries, Entry, Phase, Run};
use crate::api::policy::{Mode, PolicySpec, Rollout, Sysctls};
use crate::api::report::{Level, Reason, State};
use crate::checks::{Analysis, Scope, sysctls};
use crate::inventory::custom_resources::Policy;
use crate::inventory::workload::Workload;
use crate::links::Str;

/// One workload, on its way through a pass.
pub struct Case<'a> {
    pub workload: &'a Workload,
    pub policy: Option<&'a Policy>,
    pub analysis: Analysis,
    /// The controller that would undo or amplify a change, as `Kind/name`.
    pub owner: Option<Str>,
    pub entry: Option<Entry>,
    /// An intent from an earlier pass whose patch has not landed. It must earn its start again.
    pub intent: Option<Entry>,
    pub state: State,
    pub reason: Option<Reason>,
}

impl<'a> Case<'a> {
    /// For every workload of the scope's namespace.
    pub fn all(scope: &Scope<'a>, governance: &Governance<'a>, ledger: &Entries) -> Vec<Self> {
        let workloads = scope.namespace.workloads.values();
        let mut cases: Vec<_> = workloads.map(|workload| Self::new(workload, scope, governance, ledger)).collect();
        Self::find_canaries(&mut cases, scope);
        cases
    }

    /// For a workload that is being admitted, with no ledger entry as yet.
    pub fn one(workload: &'a Workload, scope: &Scope, governance: &Governance<'a>) -> Self {
        let mut case = Self::new(workload, scope, governance, &Entries::new());
        Self::find_canaries(std::slice::from_mut(&mut case), scope);
        case
    }

    fn new(workload: &'a Workload, scope: &Scope, governance: &Governance<'a>, ledger: &Entries) -> Self {
        Self {
            workload,
            policy: governance.of(workload),
            analysis: scope.analyse(workload),
            owner: workload.owner.clone(),
            entry: ledger.get(workload.uid.as_str()).cloned(),
            intent: None,
            state: State::Unmanaged,
            reason: None,
        }
    }

    /// `cases` are in order of kind and name.
    fn find_canaries(cases: &mut [Self], scope: &Scope) {
        for ((source, canary), (kind, name)) in &scope.namespace.canaries {
            if let Ok(at) = cases.binary_search_by_key(&(*kind, name), |case| (case.workload.kind, &case.workload.name))
            {
                cases[at].owner.get_or_insert_with(|| format!("{}/{canary}", source.kind()).into());
            }
        }
    }

    /// Whether only its revisions can tell if a change of ours was once made, and undone.
    pub fn has_unknown_past(&self) -> bool {
        self.entry.as_ref().is_none_or(|entry| entry.reason == Some(Reason::Queued))
    }

    pub fn spec(&self) -> Option<&'a PolicySpec> {
        self.policy.map(|policy| &policy.spec)
    }

    pub fn mode(&self) -> Option<Mode> {
        self.spec().map(|spec| spec.mode)
    }

    pub fn phase(&self) -> Option<Phase> {
        self.entry.as_ref().map(|entry| entry.phase)
    }

    /// Whether its policy lets anything new start, and its owner lets us touch it.
    pub fn may_start(&self) -> bool {
        let is_active = self
            .policy
            .is_some_and(|policy| policy.invalid.is_none() && !policy.spec.suspend && policy.spec.mode != Mode::Audit);
        is_active && !self.workload.ignored && !self.workload.paused && !self.workload.deleting && self.owner.is_none()
    }

    /// Its intent is part of a batch that is being sent.
    pub fn is_in_batch(&self) -> bool {
        self.intent.as_ref().is_some_and(|intent| !intent.takes_slot())
    }

    pub fn is_dependent(&self) -> bool {
        !self.analysis.dependencies.is_empty()
    }

    pub fn is_exposed(&self) -> bool {
        let old_pods_remain = self.entry.as_ref().is_some_and(|entry| entry.reason == Some(Reason::TemplateOnly));
        !self.workload.links_field.is_off() || old_pods_remain
    }

    pub fn is_failure(&self) -> bool {
        let is_healing = self.entry.as_ref().is_some_and(|entry| entry.reason == Some(Reason::StillDown));
        matches!(self.state, State::RolledBack | State::RollingBack) && !is_healing
    }

    /// Its link findings, field checks and sysctls, less the rules that are turned off.
    pub fn findings(&self, governance: &Governance, settings: &Settings) -> Vec<Finding> {
        let spec = self.spec().or(governance.first());
        let lists =
            spec.map(|spec| &spec.sysctls).filter(|lists| **lists != Sysctls::default()).unwrap_or(&settings.sysctls);
        let mut findings = sysctls::check(self.workload, lists, governance.kubernetes_minor);
        findings.extend(self.analysis.findings.iter().chain(&self.workload.field_findings).cloned());
        findings.retain(|finding| governance::is_enabled(finding.rule, spec, settings));
        findings
    }

    /// An entry for the workload as it is now.
    pub fn record(&self, phase: Phase, last: Option<&Entry>) -> Entry {
        let retries = last.map_or(0, |last| last.retries);
        Entry {
            phase,
            generation: self.workload.generation,
            template: self.workload.template_hash,
            retries,
            reason: None,
            detail: None,
            run: None,
        }
    }

    /// A hold that no retry annotation already on the workload lifts, so that one left in Git can't loop.
    pub fn hold(&self, phase: Phase, last: Option<&Entry>) -> Entry {
        let used = self
            .workload
            .retry_annotation
            .as_ref()
            .and_then(|value| value.parse::<u32>().ok())
            .map_or(0, |value| value.saturating_sub(1));
        let entry = self.record(phase, last);
        Entry { retries: entry.retries.max(used), ..entry }
    }

    pub fn run(&self) -> Run {
        let default = Rollout::default();
        let rollout = self.spec().map_or(&default, |spec| &spec.rollout);
        Run {
            slot: self.workload.status.pods_to_replace > 0,
            soak: rollout.soak_seconds,
            deadline: rollout.progress_deadline_seconds,
            ..Run::default()
        }
    }
}

/// What every step of a pass can see.
pub struct Pass<'a> {
    pub input: &'a Input<'a>,
    pub level: Level,
}

impl Pass<'_> {
    /// Whether our last patch of the workload with this uid was refused.
    pub fn is_refused(&self, uid: &str) -> bool {
        self.input.live.is_some_and(|live| live.refusals.contains_key(uid))
    }

    /// False while we only describe, or back off after a refusal.
    pub fn may_send(&self, workload: &Workload, effects: &mut Effects) -> bool {
        let Some(live) = self.input.live else { return false };
        let retry_at =
            live.refusals.get(&workload.uid).map(|refusal| refusal.retry_at).filter(|at| *at > self.input.now);
        retry_at.inspect(|at| effects.wake(*at)).is_none()
    }
}
