//! One workload on its way through a plan, and the questions that every step asks about it.

use std::collections::HashSet;

use super::StartsBlocked;
use super::classify::Classification;
use super::dependents::{self, DependentWait};
use super::images::{self, ContainerImage, Coverage};
use super::transitions::EntryFinder;
use crate::api::ledger::{
    Baseline, Change, DependencySign, LedgerEntries, LedgerEntry, Migration, Outcome, RolloutStart, Timing,
};
use crate::api::policy::{Images, Kind, Mode, PolicySpec, Rollout};
use crate::checks::{Analysis, Basis, Dependency, Link, Scope};
use crate::health::pod::Tolerance;
use crate::health::probation::PodGroup;
use crate::health::verdict::VerdictWait;
use crate::health::{Lineage, PodIndex, WorkloadPod, current};
use crate::inventory::config_map_uses::Presence;
use crate::inventory::custom_resources::Policy;
use crate::inventory::owners::CronJobRun;
use crate::inventory::workload::Workload;
use crate::links::Str;
use crate::policy::Governance;

pub struct WorkloadPlan<'a> {
    pub workload: &'a Workload,
    pub pods: &'a [WorkloadPod<'a>],
    /// A CronJob's Jobs, with their names.
    pub runs: &'a [(&'a Str, &'a CronJobRun)],
    pub policy: Option<&'a Policy>,
    pub analysis: Analysis,
    /// Worst first.
    pub images: Vec<ContainerImage<'a>>,
    /// The controller that would undo or amplify a change of ours, as `Kind/name`.
    pub controlled_by: Option<Str>,
    /// Only `transitions` changes this.
    pub entry: Option<LedgerEntry>,
    /// Its second entry, from `dependents.rs`.
    pub dependent_entry: Option<LedgerEntry>,
    pub dependent_wait: Option<DependentWait>,
    /// This is set if this plan has withdrawn an unsent intent. The workload goes first if it is scheduled again.
    pub withdrawn_intent: Option<RolloutStart>,
    /// What an open rollout is waiting for.
    pub rollout_wait: Option<RolloutWait>,
    /// This is set if our webhook has changed the workload's Pods, or the Job or Pod that it is.
    pub admitted: Option<Admitted>,
    /// How it is failing, if it is and our `false` may be the cause.
    pub failure: Option<Box<str>>,
    pub classification: Classification,
    pub occurrences: Vec<Occurrence>,
}

/// Why an open rollout has not moved on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RolloutWait {
    /// Our patch has not landed.
    Patch,
    StartsBlocked(StartsBlocked),
    /// Only the workload's revisions can tell whether our patch landed.
    Revisions,
    Verdict(VerdictWait),
    OwnershipRelease,
}

/// Something that this plan has found to have happened to the workload. Its owner is told in an Event.
pub enum Occurrence {
    /// `generation` is that of the workload when the change was intended.
    ChangeLanded {
        change: Change,
        generation: i64,
    },
    UndoLanded {
        undoing: LedgerEntry,
    },
    /// `change_generation` tells which change of ours was taken out. It is 0 if only the revisions show the change.
    RemovedByOwner {
        held: LedgerEntry,
        change_generation: i64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Admitted {
    Unverified,
    Verified,
    Failing(Box<str>),
}

impl<'a> WorkloadPlan<'a> {
    /// The result is in order of kind and name, with the workloads of other kinds last.
    pub fn for_namespace(
        scope: &Scope<'a>,
        index: &'a PodIndex<'a>,
        governance: &Governance<'a>,
        ledger: &LedgerEntries,
    ) -> Vec<Self> {
        let entries = EntryFinder::new(ledger);
        let new =
            |workload, pods| Self { entry: entries.entry_of(workload), ..Self::new(workload, pods, scope, governance) };
        let mut plans = Vec::new();
        for workload in scope.namespace.workloads.values() {
            plans.push(Self { runs: index.runs_of(workload), ..new(workload, index.pods_of(workload)) });
        }
        note_canary_owners(&mut plans, scope);
        plans.extend(index.custom.iter().map(|(workload, pods)| new(workload, pods)));
        if !scope.namespace.other_workloads.is_empty() {
            let with_pods =
                HashSet::<String>::from_iter(index.custom.iter().map(|(workload, _)| workload.kind_and_name()));
            let without_pods =
                scope.namespace.other_workloads.iter().filter(|(key, _)| !with_pods.contains(key.as_str()));
            plans.extend(without_pods.flat_map(|(_, templates)| templates).map(|workload| new(workload, &[])));
        }
        plans
    }

    /// For a workload that is being admitted. It has no ledger entry.
    pub fn for_one(workload: &'a Workload, scope: &Scope<'a>, governance: &Governance<'a>) -> Self {
        let mut plan = Self::new(workload, &[], scope, governance);
        note_canary_owners(std::slice::from_mut(&mut plan), scope);
        plan
    }

    fn new(
        workload: &'a Workload,
        pods: &'a [WorkloadPod<'a>],
        scope: &Scope<'a>,
        governance: &Governance<'a>,
    ) -> Self {
        Self {
            workload,
            pods,
            runs: &[],
            policy: governance.policy_of(workload),
            analysis: if are_new_pods_off(workload, pods) {
                scope.analyse_with_links_off(workload)
            } else {
                scope.analyse(workload)
            },
            images: images::of_workload(workload, current(pods).map(|pod| pod.pod), scope.namespace),
            controlled_by: workload.controlled_by.clone(),
            entry: None,
            dependent_entry: None,
            dependent_wait: None,
            withdrawn_intent: None,
            rollout_wait: None,
            admitted: None,
            failure: None,
            classification: Classification::Unmanaged,
            occurrences: Vec::new(),
        }
    }

    /// Works out whether it must wait, in case it turns out to be a dependent.
    pub fn wait_for_dependency(&mut self, ledger: &LedgerEntries, now: i64) {
        self.dependent_entry = dependents::entry_for(self, ledger, now);
        self.dependent_wait = dependents::wait_of(self, self.dependent_entry.as_ref(), now);
    }

    pub fn migration(&self) -> Option<&Migration> {
        self.entry.as_ref().map(|entry| &entry.migration)
    }

    pub fn spec(&self) -> Option<&'a PolicySpec> {
        self.policy.map(|policy| &policy.spec)
    }

    /// The policy that a command assumes where there is none has no name.
    pub fn has_real_policy(&self) -> bool {
        self.policy.is_some_and(|policy| !policy.name.is_empty())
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

    pub fn probation_seconds(&self) -> i64 {
        self.spec().map_or(Rollout::default().probation_seconds, |spec| spec.rollout.probation_seconds).into()
    }

    /// For how long a pod must be ready to have run well through a soak and a probation.
    pub fn soak_and_probation_seconds(&self) -> i64 {
        i64::from(self.timing().soak_seconds) + self.probation_seconds()
    }

    /// Up to what age a pod's failure may be put down to our change, where no probation is on record.
    pub fn early_failure_seconds(&self) -> i64 {
        i64::from(self.timing().deadline_seconds) + self.soak_and_probation_seconds()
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

    /// Whether its policy lets us undo a change that is no longer in its rollout.
    pub fn may_roll_back(&self) -> bool {
        self.may_start() && self.mode() == Some(Mode::Enforce)
    }

    /// Whether it is part of a batch that an earlier plan began.
    pub fn is_in_open_batch(&self) -> bool {
        self.withdrawn_intent.as_ref().is_some_and(|start| !start.takes_slot)
    }

    /// A rollout that its owner has paused restarts nothing, so it gives its slot up until it resumes.
    pub fn takes_slot(&self) -> bool {
        self.migration().is_some_and(Migration::takes_slot) && !self.workload.paused
    }

    pub fn is_dependent(&self) -> bool {
        !self.analysis.dependencies.is_empty()
            || self
                .dependent_entry
                .as_ref()
                .is_some_and(|entry| entry.migration == Migration::MaybeDependent(DependencySign::ImageDependent))
    }

    /// That of its worst image.
    pub fn coverage(&self) -> Coverage {
        self.images.first().map_or(Coverage::NoResult, |image| image.coverage)
    }

    /// Whether its policy wants more to be known of its images before it loses its links.
    pub fn lacks_required_images(&self) -> bool {
        let is_required = |spec: &PolicySpec| spec.images == Images::Required && spec.mode != Mode::Restore;
        self.spec().is_some_and(is_required) && self.coverage() != Coverage::Whole
    }

    /// Whether the evidence is strong enough to give links back. Any other only keeps them from being turned off.
    pub fn needs_links_back(&self) -> bool {
        // A ConfigMap that is being made again may set the name, and no pod starts without it anyway.
        let is_proof =
            |found: &Dependency| matches!(found.link, Link::Strong { .. }) && found.basis == Basis::Reference;
        !self.lacks_required_config_map() && self.analysis.dependencies.iter().any(is_proof)
    }

    pub fn lacks_required_config_map(&self) -> bool {
        self.analysis.missing_config_maps.values().any(|presence| *presence == Presence::Required)
    }

    /// Whether any of its containers get the links.
    pub fn is_exposed(&self) -> bool {
        let before_any_intent = match self.migration() {
            Some(Migration::Intended { previous, .. }) => Some(previous.as_ref()),
            other => other,
        };
        let new_pods_get_links = !self.workload.links_field.is_off() && !self.are_new_pods_off();
        let has_ended = self.workload.status.ending.is_some();
        (new_pods_get_links && !has_ended)
            || self.pods.iter().any(|pod| pod.pod.origin.has_links)
            || before_any_intent == Some(&Migration::Applied(Outcome::TemplateOnly))
    }

    pub fn are_new_pods_off(&self) -> bool {
        are_new_pods_off(self.workload, self.pods)
    }

    /// Whether pods that are due for replacement remain, whoever started that rollout.
    pub fn is_in_unfinished_rollout(&self) -> bool {
        let status = &self.workload.status;
        let has_partition = status.pods_to_replace > 0 && status.pods_to_replace < status.desired;
        let has_old_pods =
            status.has_old_pods() || (has_partition && self.pods.iter().any(|pod| pod.lineage == Lineage::Old));
        self.workload.is_stored && (!status.is_observed || has_old_pods)
    }

    /// Whether it is in the report only for as long as some pod is.
    pub fn comes_and_goes(&self) -> bool {
        !self.workload.is_mutable()
    }

    /// The pods of its current revision, to be judged against this baseline.
    pub fn current_pods<'b>(&self, baseline: Option<&'b Baseline>, now: i64) -> PodGroup<'b>
    where
        'a: 'b,
    {
        let tolerance = Tolerance::for_pods(self.pods, baseline, now);
        PodGroup { pods: current(self.pods).collect(), tolerance, timing: self.timing() }
    }

    /// Whether it counts toward `maxFailures`.
    pub fn is_failure(&self) -> bool {
        let cause = self.migration().and_then(Migration::failure).map(|failure| failure.cause);
        matches!(self.classification, Classification::RolledBack(_) | Classification::RollingBack)
            && cause.is_some_and(|cause| cause.is_counted())
    }
}

/// Whether the pods of its current revision, of which there is at least one, all have links off. A CronJob
/// has pods only now and then, so its template speaks for it.
fn are_new_pods_off(workload: &Workload, pods: &[WorkloadPod]) -> bool {
    let mut new_pods = current(pods).peekable();
    workload.kind != Kind::CronJob && new_pods.peek().is_some() && new_pods.all(|pod| !pod.pod.origin.has_links)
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
