//! What is not watched, and is fetched only when a decision needs it: revisions and pods.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodTemplateSpec};
use serde::Deserialize;

use crate::api;
use crate::api::ledger::{Entries, Phase};
use crate::inventory::Namespace;
use crate::inventory::object::{Meta, WorkloadSpec};
use crate::inventory::template_hash::template_hash;
use crate::inventory::workload::Workload;
use crate::links::Str;

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// By workload uid, with the generation that the pods were sorted by.
    pub pods: HashMap<Str, (i64, Vec<PodView>)>,
    /// The workloads that have a retained revision with our annotation.
    pub history: Option<HashSet<Str>>,
}

/// The workloads whose pods a verdict is waiting for, and whether each one's rollout is ours.
pub fn awaited<'a>(namespace: &'a Namespace, ledger: &'a Entries) -> impl Iterator<Item = (&'a Workload, bool)> {
    namespace.workloads.values().filter(|workload| workload.status.desired > 0).filter_map(|workload| {
        let entry =
            ledger.get(workload.uid.as_str()).filter(|entry| entry.run.as_ref().is_some_and(|run| run.patched))?;
        Some((workload.as_ref(), entry.phase != Phase::Released))
    })
}

/// A ReplicaSet or a ControllerRevision.
#[derive(Deserialize, Default)]
#[serde(default)]
pub struct RevisionObject {
    pub metadata: Meta,
    spec: WorkloadSpec,
    data: Option<RevisionData>,
    revision: i64,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct RevisionData {
    spec: WorkloadSpec,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub uid: Str,
    pub number: i64,
    /// The values by which pods' labels may name it.
    pub hashes: [Str; 2],
    pub template_hash: u64,
    pub is_off: bool,
    /// It was made while the workload carried our annotation.
    pub marked: bool,
}

impl Revision {
    /// `None` for a revision of another workload.
    pub fn of(workload_uid: &str, object: &RevisionObject) -> Option<Self> {
        let meta = &object.metadata;
        meta.controller().filter(|owner| owner.uid == workload_uid)?;
        let template: &PodTemplateSpec = object.data.as_ref().map_or(&object.spec.template, |data| &data.spec.template);
        let number = meta.annotation("deployment.kubernetes.io/revision").and_then(|number| number.parse().ok());
        let hash = meta.labels.get("controller-revision-hash").filter(|_| object.data.is_some());
        Some(Self {
            uid: meta.uid.clone(),
            number: number.filter(|_| object.data.is_none()).unwrap_or(object.revision),
            hashes: [meta.name.clone(), hash.unwrap_or(&meta.name).clone()],
            template_hash: template_hash(template),
            is_off: template.spec.as_ref().is_some_and(|spec| spec.enable_service_links == Some(false)),
            marked: meta.annotation(api::CHANGED).is_some(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lineage {
    Current,
    /// The same template, but for our field.
    Replaced,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodView {
    pub name: Str,
    pub uid: Str,
    pub lineage: Lineage,
    pub created: i64,
    pub ready: bool,
    /// Which of the template's own containers has died, and how.
    pub crash: Option<String>,
    /// Why it is not ready.
    pub waiting: Option<String>,
}

/// Places a pod that a workload's selector matches. `None` for a stranger, or one on its way out.
pub fn pod_view(workload: &Workload, revisions: &[Revision], pod: &Pod) -> Option<PodView> {
    let is_off = workload.links_field.is_off();
    let current = revisions
        .iter()
        .filter(|r| r.template_hash == workload.template_hash && r.is_off == is_off)
        .max_by_key(|r| r.number);
    let (meta, status) = (&pod.metadata, pod.status.as_ref()?);
    let owner = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    let hash = meta.labels.as_ref().and_then(|labels| labels.get("controller-revision-hash"));
    let is_labelled = |revision: &Revision| {
        owner.uid == workload.uid && hash.is_some_and(|hash| revision.hashes.iter().any(|own| own == hash))
    };
    let revision = revisions.iter().find(|revision| revision.uid == owner.uid || is_labelled(revision))?;
    // An evicted pod is replaced, and says nothing about the template.
    if meta.deletion_timestamp.is_some() || matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        return None;
    }
    let name = meta.name.as_deref().unwrap_or_default();
    let statuses = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let own: Vec<_> =
        statuses.filter(|status| workload.pod.containers.iter().any(|own| own.name == status.name)).collect();
    let condition = |name| status.conditions.iter().flatten().find(|condition| condition.type_ == name);
    let is_running = |name: &Str| own.iter().any(|status| status.name == *name && status.ready);
    let unready = workload.pod.containers.iter().find(|container| !container.is_init && !is_running(&container.name));
    let stuck =
        own.iter().find_map(|status| Some((&status.name, status.state.as_ref()?.waiting.as_ref()?.reason.as_ref()?)));
    let waiting = match (condition("PodScheduled").filter(|scheduled| scheduled.status == "False"), stuck, unready) {
        (Some(unscheduled), ..) => {
            Some(format!("pod {name} is {}", unscheduled.reason.as_deref().unwrap_or("not scheduled")))
        }
        (_, Some((container, reason)), _) => Some(format!("container {container} of pod {name} is waiting: {reason}")),
        (.., unready) => unready.map(|container| format!("container {} of pod {name} is not ready", container.name)),
    };
    Some(PodView {
        name: name.into(),
        uid: meta.uid.as_deref().unwrap_or_default().into(),
        lineage: match revision {
            _ if Some(revision) == current => Lineage::Current,
            Revision { template_hash, .. } if *template_hash == workload.template_hash && revision.is_off != is_off => {
                Lineage::Replaced
            }
            _ => Lineage::Other,
        },
        created: meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
        ready: unready.is_none(),
        crash: own
            .iter()
            .find_map(|status| Some(format!("container {} of pod {name} {}", status.name, death(status)?))),
        waiting,
    })
}

fn death(status: &ContainerStatus) -> Option<String> {
    let now = status.state.as_ref().and_then(|state| state.terminated.as_ref()).filter(|end| end.exit_code != 0);
    match now.or(status.last_state.as_ref().and_then(|state| state.terminated.as_ref())) {
        Some(end) => {
            Some(format!("exited with code {} ({})", end.exit_code, end.reason.as_deref().unwrap_or("no reason given")))
        }
        None => (status.restart_count > 0).then(|| "was restarted".into()),
    }
}
