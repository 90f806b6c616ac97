//! What a pod template says about restarting its pods: how long one may take to start, and what stands in the way.

use k8s_openapi::api::core::v1::{Container, PodAffinityTerm, PodSpec, PodTemplateSpec};
use kube::core::{Selector, SelectorExt};

/// Why a workload is not free to restart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disruption {
    // With these, no pod serves during the rollout.
    Recreate,
    OnlyMember,
    AllUnavailable,
    // With these, a new pod may be unable to run beside the old one that it is to replace.
    SharedVolume,
    HostPort,
    AntiAffinity,
    // With these, its owner has asked that its pods be left alone.
    Annotation,
    Budget,
}

/// Whether a pod's annotations tell an autoscaler not to evict it. Its owner then wants no restart from us either.
pub fn forbids_disruption<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
    // Karpenter takes `true`, or for how long.
    let is_set = |key| annotation(key).is_some_and(|value| value != "false");
    is_set("karpenter.sh/do-not-disrupt")
        || is_set("karpenter.sh/do-not-evict")
        || annotation("cluster-autoscaler.kubernetes.io/safe-to-evict") == Some("false")
}

/// For a rollout that takes no pod away until a new one is Ready.
pub(super) fn obstacle_to_surge(template: &PodTemplateSpec, replicas: i32) -> Option<Disruption> {
    let spec = template.spec.as_ref()?;
    let mut claims = spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    let mut ports = containers(spec).flat_map(|container| container.ports.iter().flatten());
    let apart = spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
    let mut apart =
        apart.iter().flat_map(|apart| apart.required_during_scheduling_ignored_during_execution.iter().flatten());
    // We don't watch claims, so any may be ReadWriteOnce. Several replicas have shown that they can share theirs.
    if replicas == 1 && claims.any(|claim| claim.read_only != Some(true)) {
        Some(Disruption::SharedVolume)
    } else if ports.any(|port| spec.host_network == Some(true) || port.host_port.is_some_and(|port| port > 0)) {
        Some(Disruption::HostPort)
    } else if apart.any(|term| selects_old_pods(term, template)) {
        Some(Disruption::AntiAffinity)
    } else {
        None
    }
}

fn selects_old_pods(term: &PodAffinityTerm, template: &PodTemplateSpec) -> bool {
    let is_within_revision = term.match_label_keys.iter().flatten().any(|key| key == "pod-template-hash");
    let selector = term.label_selector.clone().and_then(|selector| Selector::try_from(selector).ok());
    let labels = template.metadata.as_ref().and_then(|meta| meta.labels.as_ref());
    !is_within_revision && selector.zip(labels).is_some_and(|(selector, labels)| selector.matches(labels))
}

/// The longest that a `startupProbe` of the pod allows.
pub(super) fn startup_seconds(spec: &PodSpec) -> i32 {
    let probes = containers(spec).filter_map(|container| container.startup_probe.as_ref());
    let allowed = probes.map(|probe| {
        let tries = probe.failure_threshold.unwrap_or(3).saturating_mul(probe.period_seconds.unwrap_or(10));
        tries.saturating_add(probe.initial_delay_seconds.unwrap_or(0))
    });
    allowed.fold(0, i32::max)
}

fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().flatten().chain(&spec.containers)
}
