//! A Service's fields.

use k8s_openapi::api::core::v1::ServiceSpec;

use super::{Notes, each, repeats, values};
use crate::api::finding::{Finding, Rule, Severity};
use crate::inventory::object::Meta;

const HINTS: &str = "service.kubernetes.io/topology-aware-hints";

pub fn check(mut notes: Notes, meta: &Meta, spec: &ServiceSpec) -> Vec<Finding> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let name = &meta.name;
    if !name.bytes().all(is_allowed) || name.len() > 63 || name.starts_with('-') || name.ends_with('-') {
        let message = "The API server refuses this name, so its links are only a guess. Use at most 63 lower-case letters, digits and inner hyphens.";
        notes.warn(Rule::InvalidValue, "metadata.name", message);
    }
    if meta.annotation(HINTS).is_some() {
        let message = "This is deprecated since 1.27. Use service.kubernetes.io/topology-mode.";
        notes.warn(Rule::DeprecatedAnnotation, format_args!("metadata.annotations[{HINTS}]"), message);
    }
    // The API server copies clusterIP into clusterIPs, and reports it there.
    let cluster_ips = spec.cluster_ips.as_deref().filter(|ips| !ips.is_empty()).unwrap_or(spec.cluster_ip.as_slice());
    for (at, ip) in cluster_ips.iter().enumerate() {
        values::ip(&mut notes, format_args!("spec.clusterIPs[{at}]"), ip);
    }
    for (at, ip) in each(&spec.external_ips) {
        values::ip(&mut notes, format_args!("spec.externalIPs[{at}]"), ip);
    }
    let balancer_ip = spec.load_balancer_ip.as_deref().unwrap_or_default();
    values::ip(&mut notes, "spec.loadBalancerIP", balancer_ip);
    for (at, range) in each(&spec.load_balancer_source_ranges) {
        values::cidr(&mut notes, format_args!("spec.loadBalancerSourceRanges[{at}]"), range);
    }

    let kind = spec.type_.as_deref().unwrap_or("ClusterIP");
    let is_headless = cluster_ips.first().is_some_and(|ip| ip == "None");
    let has_external_ips = each(&spec.external_ips).next().is_some();
    let has_affinity = spec.session_affinity.as_deref().is_some_and(|affinity| affinity != "None");
    let has_name = spec.external_name.as_ref().is_some_and(|name| !name.is_empty());
    let ignored = [
        ("loadBalancerIP", is_headless && !balancer_ip.is_empty(), "a headless Service"),
        ("externalIPs", is_headless && has_external_ips, "a headless Service"),
        ("sessionAffinity", is_headless && has_affinity, "a headless Service"),
        ("externalIPs", kind == "ExternalName" && has_external_ips, "type ExternalName"),
        ("externalName", kind != "ExternalName" && has_name, "any type but ExternalName"),
    ];
    for (field, _, case) in ignored.into_iter().filter(|(_, applies, _)| *applies) {
        notes.warn(
            Rule::IneffectiveField,
            format_args!("spec.{field}"),
            format_args!("{field} is ignored for {case}. Remove it."),
        );
    }
    if has_external_ips && !is_headless && kind != "ExternalName" {
        notes.warn(
            Rule::DeprecatedField,
            "spec.externalIPs",
            "externalIPs is deprecated since 1.36. Use a LoadBalancer Service, or a Gateway.",
        );
    }
    if spec.traffic_distribution.as_deref() == Some("PreferClose") {
        notes.warn(
            Rule::DeprecatedField,
            "spec.trafficDistribution",
            "PreferClose is deprecated since 1.35. Use PreferSameZone.",
        );
    }
    if is_headless && matches!(kind, "LoadBalancer" | "NodePort") {
        let message = format_args!(
            "A {kind} Service needs a cluster IP, so the API server refuses this. Remove clusterIP: None, or use type ClusterIP."
        );
        notes.add(Rule::HeadlessService, Severity::Error, "spec.clusterIP", message);
    }

    let ports = spec.ports.as_deref().unwrap_or_default();
    let numbers = repeats(ports.iter().map(|port| (port.port, port.protocol.as_deref().unwrap_or("TCP"))));
    let names = repeats(ports.iter().map(|port| port.name.as_deref().unwrap_or_default()));
    for (what, field, found) in [("number and protocol", "", numbers), ("name", ".name", names)] {
        for (at, first) in found {
            let message =
                format_args!("Port {first} has the same {what}, so the API server refuses this. Change or remove one.");
            notes.add(Rule::DuplicateEntry, Severity::Error, format_args!("spec.ports[{at}]{field}"), message);
        }
    }
    notes.found
}
