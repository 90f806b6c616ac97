//! What is not watched, and is fetched only when a decision needs it: revisions and pods.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus, PodTemplateSpec};
use serde::Deserialize;

use crate::api;
use crate::inventory::object::{Meta, WorkloadSpec};
use crate::inventory::template_hash::template_hash;
use crate::inventory::workload::Workload;
use crate::links::Str;

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// By workload uid.
    pub pods: HashMap<Str, ListedPods>,
    /// The uids of the workloads that have a retained revision with our annotation. `None` until listed.
    pub changed_before: Option<HashSet<Str>>,
}

#[derive(Clone, Debug)]
pub struct ListedPods {
    /// The generation of the workload against which each pod's lineage was worked out.
    pub generation: i64,
    pub pods: Vec<PodView>,
}

impl Evidence {
    /// `None` if they were not listed, or the workload has changed since.
    pub fn pods_of(&self, workload: &Workload) -> Option<&[PodView]> {
        let listed = self.pods.get(&workload.uid)?;
        (listed.generation == workload.generation).then_some(&listed.pods)
    }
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
    pub has_our_annotation: bool,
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
            has_our_annotation: meta.annotation(api::CHANGED).is_some(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lineage {
    /// The pod is of the workload's current revision.
    Current,
    /// The pod has the same template, apart from our field. Our patch replaced its revision.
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

/// Reduces a pod that a workload's selector matches. `None` if the pod isn't the workload's, or is on its way out.
pub fn pod_view(workload: &Workload, revisions: &[Revision], pod: &Pod) -> Option<PodView> {
    let (meta, status) = (&pod.metadata, pod.status.as_ref()?);
    let revision = revision_of(pod, workload, revisions)?;
    // An evicted pod is replaced, and says nothing about the template.
    if meta.deletion_timestamp.is_some() || matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        return None;
    }
    let name = meta.name.as_deref().unwrap_or_default();
    // A sidecar that a webhook injects is not the template's, and is not judged.
    let is_own = |status: &&ContainerStatus| workload.pod.containers.iter().any(|own| own.name == status.name);
    let containers: Vec<_> =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten().filter(is_own).collect();
    let is_ready = |name: &Str| containers.iter().any(|status| status.name == *name && status.ready);
    let unready = workload.pod.containers.iter().find(|container| !container.is_init && !is_ready(&container.name));
    let not_ready = || unready.map(|container| format!("container {} of pod {name} is not ready", container.name));
    Some(PodView {
        name: name.into(),
        uid: meta.uid.as_deref().unwrap_or_default().into(),
        lineage: lineage(revision, workload, revisions),
        created: meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
        ready: unready.is_none(),
        crash: containers
            .iter()
            .find_map(|status| Some(format!("container {} of pod {name} {}", status.name, last_exit(status)?))),
        waiting: why_not_started(name, status, &containers).or_else(not_ready),
    })
}

/// A Deployment's pod is owned by its ReplicaSet. Any other is owned by the workload, and labelled with its revision.
fn revision_of<'a>(pod: &Pod, workload: &Workload, revisions: &'a [Revision]) -> Option<&'a Revision> {
    let owner = pod.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    let label = pod.metadata.labels.as_ref().and_then(|labels| labels.get("controller-revision-hash"));
    let is_labelled = |revision: &Revision| {
        owner.uid == workload.uid && label.is_some_and(|label| revision.hashes.iter().any(|hash| hash == label))
    };
    revisions.iter().find(|revision| revision.uid == owner.uid || is_labelled(revision))
}

fn lineage(revision: &Revision, workload: &Workload, revisions: &[Revision]) -> Lineage {
    let has_same_template = |revision: &Revision| revision.template_hash == workload.template_hash;
    let has_same_field = |revision: &Revision| revision.is_off == workload.links_field.is_off();
    // After `kubectl rollout restart` several revisions match, and only the newest is current.
    let matching = revisions.iter().filter(|revision| has_same_template(revision) && has_same_field(revision));
    if matching.max_by_key(|revision| revision.number) == Some(revision) {
        Lineage::Current
    } else if has_same_template(revision) && !has_same_field(revision) {
        Lineage::Replaced
    } else {
        Lineage::Other
    }
}

fn why_not_started(pod: &str, status: &PodStatus, containers: &[&ContainerStatus]) -> Option<String> {
    let scheduled = status.conditions.iter().flatten().find(|condition| condition.type_ == "PodScheduled");
    if let Some(unscheduled) = scheduled.filter(|condition| condition.status == "False") {
        return Some(format!("pod {pod} is {}", unscheduled.reason.as_deref().unwrap_or("not scheduled")));
    }
    containers.iter().find_map(|container| {
        let reason = container.state.as_ref()?.waiting.as_ref()?.reason.as_ref()?;
        Some(format!("container {} of pod {pod} is waiting: {reason}", container.name))
    })
}

/// How a container died, if it has.
fn last_exit(status: &ContainerStatus) -> Option<String> {
    let failed_now =
        status.state.as_ref().and_then(|state| state.terminated.as_ref()).filter(|exit| exit.exit_code != 0);
    match failed_now.or(status.last_state.as_ref().and_then(|state| state.terminated.as_ref())) {
        Some(exit) => Some(format!(
            "exited with code {} ({})",
            exit.exit_code,
            exit.reason.as_deref().unwrap_or("no reason given")
        )),
        None => (status.restart_count > 0).then(|| "was restarted".into()),
    }
}
