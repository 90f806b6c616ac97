//! The record of one running pod. It holds only what a decision needs, so most updates of a pod leave
//! its record as it is, and cause no pass. Times are Unix seconds.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::container_status::{ContainerState, ContainerStatus};
use super::image::ShortDigest;
use super::limits::LIST_ENTRIES;
use super::owners::Controller;
use super::pod_object::{PodObject, seconds};
use super::workload::Workload;
use crate::api;
use crate::links::Str;

/// How much is kept of the scheduler's message.
const MESSAGE_CHARS: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub origin: Arc<Origin>,
    pub created: i64,
    pub readiness: Readiness,
    /// When its `Ready` condition last changed.
    pub readiness_since: i64,
    /// `None` for a pod that is ready and has never restarted, as most are.
    pub details: Option<Box<Details>>,
}

/// What the pods of one revision have in common. They share one copy.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub controller: Controller,
    /// The label by which a StatefulSet or a DaemonSet names the pod's revision.
    pub revision_hash: Str,
    /// The generation of its DaemonSet's template.
    pub template_generation: Option<u32>,
    pub has_links: bool,
    /// Our webhook turned its links off, in the Pod itself and not in a template.
    pub is_changed_by_us: bool,
    /// The image that each container runs, by the container's name, once the kubelet has said.
    pub images: Box<[(Str, ShortDigest)]>,
    /// The pod's spec, where we watch no template that it comes from. It has no name or uid.
    pub spec: Option<Box<Workload>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    NotYet,
    Ready,
    NoLonger,
    /// A container crashed, and the pod restarts none. Such a pod is kept only if our webhook changed it.
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Details {
    pub uid: Str,
    /// Those that are unready or have restarted, init containers first.
    pub containers: Box<[ContainerStatus]>,
    /// Whether any of its containers has run.
    pub has_started: bool,
    /// Why the scheduler has found no node for it.
    pub unscheduled: Option<Box<str>>,
    pub closed_readiness_gate: Option<Str>,
}

impl Pod {
    /// `None` for a pod that has ended or is on its way out, since it says nothing about its template.
    pub fn new(object: &PodObject, controller: Controller, spec: Option<Box<Workload>>) -> Option<Self> {
        let PodObject { metadata: meta, status, .. } = object;
        let has_links = object.spec.enable_service_links != Some(false);
        let is_changed_by_us = !has_links && meta.annotation(api::CHANGED).is_some();
        let is_ready = status.is_true("Ready");
        let is_evicted = !is_ready && status.is_true("DisruptionTarget");
        if meta.deletion_timestamp.is_some() || is_evicted {
            return None;
        }
        let readiness = match status.phase.as_str() {
            "Failed" if is_changed_by_us && status.reason.is_empty() => Readiness::Failed,
            "Failed" | "Succeeded" => return None,
            _ if is_ready => Readiness::Ready,
            _ => Readiness::NotYet,
        };
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses).take(LIST_ENTRIES);
        let origin = Origin {
            images: containers.filter_map(|one| Some((one.name.clone(), ShortDigest::parse(&one.image_id)?))).collect(),
            controller,
            revision_hash: meta.labels.get("controller-revision-hash").cloned().unwrap_or_default(),
            template_generation: meta.labels.get("pod-template-generation").and_then(|number| number.parse().ok()),
            has_links,
            is_changed_by_us,
            spec,
        };
        let created = meta.created();
        let changed_at = status.condition("Ready").and_then(|condition| seconds(&condition.last_transition_time));
        let details = Details::new(object, created);
        let is_plain = readiness == Readiness::Ready && details.containers.is_empty();
        Some(Self {
            origin: Arc::new(origin),
            created,
            readiness,
            readiness_since: changed_at.unwrap_or(created),
            details: (!is_plain).then(|| Box::new(details)),
        })
    }

    pub fn is_ready(&self) -> bool {
        self.readiness == Readiness::Ready
    }

    pub fn has_ended(&self) -> bool {
        self.readiness == Readiness::Failed
    }

    /// Its containers that are unready or have restarted.
    pub fn containers(&self) -> &[ContainerStatus] {
        self.details.as_ref().map_or(&[], |details| &details.containers)
    }

    /// Takes over what only an earlier view of the same pod could show.
    fn carry_history_from(&mut self, last: &Self) {
        if self.readiness == Readiness::NotYet && last.readiness != Readiness::NotYet {
            self.readiness = Readiness::NoLonger;
        }
        let Some(details) = &mut self.details else { return };
        let earlier: BTreeMap<_, _> = last.containers().iter().map(|container| (&container.name, container)).collect();
        for container in &mut details.containers {
            container.carry_crashes_from(earlier.get(&container.name).copied());
        }
    }
}

impl Details {
    fn new(object: &PodObject, created: i64) -> Self {
        let PodObject { metadata, spec, status } = object;
        let sidecars = spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
        let sidecars: HashSet<_> = sidecars.map(|container| &container.name).collect();
        let mut containers = Vec::new();
        for container in &status.init_container_statuses {
            containers.push(ContainerStatus::new(container, !sidecars.contains(&container.name), created));
        }
        for container in &status.container_statuses {
            containers.push(ContainerStatus::new(container, false, created));
        }
        let has_started = containers
            .iter()
            .any(|container| container.exit_count > 0 || !matches!(container.state, ContainerState::Waiting { .. }));
        // An init container that succeeds at once has ended once.
        containers.retain(|container| !container.is_ready || container.exit_count > i32::from(container.is_init));
        containers.truncate(LIST_ENTRIES);

        let unscheduled = status.condition("PodScheduled").filter(|condition| condition.status == "False");
        let mut gates = spec.readiness_gates.iter().map(|gate| &gate.condition_type);
        Self {
            uid: metadata.uid.clone(),
            containers: containers.into(),
            has_started,
            unscheduled: unscheduled.map(|condition| {
                let message: String = condition.message.chars().take(MESSAGE_CHARS).collect();
                format!("{} ({})", condition.reason, message.trim_end_matches('.')).into()
            }),
            closed_readiness_gate: gates.find(|gate| !status.is_true(gate)).cloned(),
        }
    }
}

/// Sets or removes a pod's record. True if that changed anything.
pub(super) fn store(pods: &mut BTreeMap<Str, Pod>, name: Str, pod: Option<Pod>) -> bool {
    let Some(mut pod) = pod else { return pods.remove(&name).is_some() };
    let last = pods.get(&name);
    // A StatefulSet's new pod has the name of the one that it replaces.
    if let Some(last) = last.filter(|last| last.created == pod.created) {
        pod.carry_history_from(last);
    }
    if last == Some(&pod) {
        return false;
    }
    // The names of one revision's pods begin alike, so a pod's neighbours are the ones to share with.
    let before = pods.range::<Str, _>(..&name).next_back().map(|(_, pod)| pod);
    let after = pods.range::<Str, _>((Excluded(&name), Unbounded)).next().map(|(_, pod)| pod);
    if let Some(sibling) = [last, before, after].into_iter().flatten().find(|other| other.origin == pod.origin) {
        pod.origin = sibling.origin.clone();
    }
    pods.insert(name, pod);
    true
}
