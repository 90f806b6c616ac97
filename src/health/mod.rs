//! What pods say about their workloads. A template says what should run, and only pods say what does.
//!
//! This file sorts a namespace's pods by workload. `pod` is the one judge of a pod, `workload` counts its verdicts, and
//! `baseline` has what earlier pods show of a program. `jobs` does for a CronJob what pods can't.

pub mod baseline;
pub mod clock;
mod describe;
pub mod jobs;
pub mod pod;
pub mod workload;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::api::policy::Kind;
use crate::inventory::Namespace;
use crate::inventory::object::Owner;
use crate::inventory::owners::{CronJobRun, TopOwner};
use crate::inventory::pod::Pod;
use crate::inventory::rollout::CurrentRevision;
use crate::inventory::workload::{LinksField, Workload};
use crate::links::Str;

/// A pod, as one of its workload's.
#[derive(Clone, Copy, Debug)]
pub struct WorkloadPod<'a> {
    pub name: &'a Str,
    pub pod: &'a Pod,
    pub lineage: Lineage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lineage {
    /// It is of the workload's current revision, or the workload has no revisions.
    Current,
    /// It is of an earlier revision.
    Old,
    /// No rollout of its StatefulSet reaches it.
    BelowPartition,
}

/// The pods of the current revision.
pub fn current<'p, 'a>(pods: &'p [WorkloadPod<'a>]) -> impl Iterator<Item = &'p WorkloadPod<'a>> + Clone {
    pods.iter().filter(|pod| pod.lineage == Lineage::Current)
}

/// A namespace's pods and Jobs, by the workload that they belong to.
pub struct PodIndex<'a> {
    pods: HashMap<(Kind, &'a Str), Vec<WorkloadPod<'a>>>,
    /// By the name of their CronJob.
    runs: HashMap<&'a Str, Vec<(&'a Str, &'a CronJobRun)>>,
    /// The workloads that we know only by their pods.
    pub custom: Vec<(Workload, Vec<WorkloadPod<'a>>)>,
}

impl<'a> PodIndex<'a> {
    pub fn new(namespace: &'a Namespace) -> Self {
        let mut by_workload = HashMap::<_, (&Workload, Vec<_>)>::new();
        let mut by_custom_owner = BTreeMap::<_, (&Arc<Owner>, Vec<_>)>::new();
        for (name, pod) in &namespace.pods {
            let pods = match namespace.top_owner(&pod.origin.controller) {
                Some(TopOwner::Workload(workload)) => {
                    &mut by_workload.entry((workload.kind, &workload.name)).or_insert((workload, Vec::new())).1
                }
                Some(TopOwner::Custom(owner)) => {
                    &mut by_custom_owner.entry((&owner.kind, &owner.name, &owner.uid)).or_insert((owner, Vec::new())).1
                }
                // Either the garbage collector is about to delete it, or its owner is about to arrive.
                None => continue,
            };
            pods.push(WorkloadPod { name, pod, lineage: Lineage::Current });
        }
        let mut runs = HashMap::<_, Vec<_>>::new();
        for (name, run) in &namespace.cron_job_runs {
            if namespace.workload(Kind::CronJob, &run.cron_job.name).is_some_and(|owner| run.cron_job.refers_to(owner))
            {
                runs.entry(&run.cron_job.name).or_default().push((name, run));
            }
        }
        let with_lineage = |(key, (workload, pods))| (key, with_lineage(workload, pods, namespace));
        Self {
            pods: by_workload.into_iter().map(with_lineage).collect(),
            runs,
            custom: by_custom_owner.into_values().map(|(owner, pods)| (custom_workload(owner, &pods), pods)).collect(),
        }
    }

    pub fn pods_of(&self, workload: &'a Workload) -> &[WorkloadPod<'a>] {
        self.pods.get(&(workload.kind, &workload.name)).map_or(&[], Vec::as_slice)
    }

    /// A CronJob's Jobs, with their names.
    pub fn runs_of(&self, workload: &Workload) -> &[(&'a Str, &'a CronJobRun)] {
        self.runs.get(&workload.name).filter(|_| workload.kind == Kind::CronJob).map_or(&[], Vec::as_slice)
    }
}

/// The link rules run on one pod's spec: the newest that has links, or else the newest of all.
fn custom_workload(owner: &Arc<Owner>, pods: &[WorkloadPod]) -> Workload {
    let sample = pods.iter().map(|pod| pod.pod).max_by_key(|pod| (pod.origin.has_links, pod.created));
    let has_links = sample.is_some_and(|pod| pod.origin.has_links);
    let spec = sample.and_then(|pod| pod.origin.spec.as_deref());
    let links_field = if has_links { LinksField::Unset } else { LinksField::OwnersFalse };
    let specs = pods.iter().filter_map(|pod| pod.pod.origin.spec.as_ref());
    let retry_annotation =
        specs.filter_map(|spec| spec.retry_annotation.clone()).max_by_key(|value| value.parse::<u32>().ok());
    Workload { retry_annotation, ..Workload::of_custom_owner(owner, spec, links_field) }
}

fn with_lineage<'a>(
    workload: &Workload,
    mut pods: Vec<WorkloadPod<'a>>,
    namespace: &Namespace,
) -> Vec<WorkloadPod<'a>> {
    if workload.kind == Kind::CronJob && workload.links_field.is_off() {
        for pod in pods.iter_mut().filter(|pod| pod.pod.origin.has_links) {
            pod.lineage = Lineage::Old;
        }
    }
    if !workload.kind.has_revisions() {
        return pods;
    }
    let status = &workload.status;
    let newest_hash = match status.current_revision {
        Some(CurrentRevision::TemplateGeneration(generation)) => {
            let origins = pods.iter().map(|pod| &pod.pod.origin);
            origins
                .filter(|origin| origin.template_generation == Some(generation))
                .map(|origin| &origin.revision_hash)
                .next()
        }
        _ => None,
    };
    let is_of_current_revision = |pod: &Pod| match &status.current_revision {
        Some(CurrentRevision::Hash(hash)) => pod.origin.revision_hash == **hash,
        // Under `Recreate`, a Deployment goes on naming its old revision until the old pods are gone.
        _ if status.updated == 0 => false,
        Some(CurrentRevision::Number(number)) => {
            namespace.replica_set(&pod.origin.controller).is_some_and(|owner| owner.revision == Some(*number))
        }
        // After an undo, a DaemonSet may have no pod of its latest generation, because none needed replacing.
        Some(CurrentRevision::TemplateGeneration(_)) => match newest_hash {
            Some(hash) => pod.origin.revision_hash == *hash,
            None => status.updated >= status.total,
        },
        None => false,
    };
    for pod in &mut pods {
        // Watches lag behind one another, but a pod with links is never from a template that has none.
        let contradicts_template = workload.links_field.is_off() && pod.pod.origin.has_links;
        pod.lineage = if is_below_partition(workload, pod.name) {
            Lineage::BelowPartition
        } else if is_of_current_revision(pod.pod) && !contradicts_template {
            Lineage::Current
        } else {
            Lineage::Old
        };
    }
    pods
}

fn is_below_partition(workload: &Workload, pod_name: &str) -> bool {
    workload.kind == Kind::StatefulSet
        && ordinal(pod_name).is_some_and(|ordinal| ordinal < workload.status.first_ordinal)
}

/// The number at the end of the name of a StatefulSet's pod.
pub fn ordinal(pod_name: &str) -> Option<i64> {
    pod_name.rsplit('-').next()?.parse().ok()
}
