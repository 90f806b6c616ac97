//! Pod-level fields: scheduling, annotations, name resolution and a few single values.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, AppArmorProfile, Container, PodAffinityTerm, PodSpec, WeightedPodAffinityTerm,
};

use super::values::{self, MASTER_ROLE_LABEL};
use super::{Notes, duplicates, indexed};
use crate::api::finding::Rule;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const NO_SELECTOR: &str = "With no labelSelector this matches no pod. Add one; {} matches all.";

pub fn annotations(notes: &mut Notes, pod: &PodSpec, annotations: &BTreeMap<String, String>) {
    let containers = super::containers::all(pod).map(|(_, container)| (container.name.as_str(), container)).collect();
    for (key, value) in annotations {
        if let Some(message) = annotation_message(pod, &containers, key, value) {
            // The field that replaces the AppArmor annotation came in 1.30.
            let since = if key.starts_with("container.apparmor.") { 30 } else { 0 };
            notes.warn_from(since, Rule::DeprecatedAnnotation, format_args!("metadata.annotations[{key}]"), message);
        }
    }
}

pub fn name_resolution(notes: &mut Notes, pod: &PodSpec) {
    for (index, first) in duplicates(indexed(&pod.host_aliases).map(|(_, alias)| &alias.ip)) {
        notes.warn(
            Rule::DuplicateEntry,
            format_args!("spec.hostAliases[{index}].ip"),
            format_args!("LedgerEntry {first} has the same IP. Merge the two."),
        );
    }
    for (index, alias) in indexed(&pod.host_aliases) {
        values::ip(notes, format_args!("spec.hostAliases[{index}].ip"), &alias.ip);
    }
    for (index, server) in pod.dns_config.iter().flat_map(|dns| indexed(&dns.nameservers)) {
        values::ip(notes, format_args!("spec.dnsConfig.nameservers[{index}]"), server);
    }
}

pub fn image_pull_secrets(notes: &mut Notes, pod: &PodSpec) {
    for (index, first) in duplicates(indexed(&pod.image_pull_secrets).map(|(_, secret)| &secret.name)) {
        notes.warn(
            Rule::DuplicateEntry,
            format_args!("spec.imagePullSecrets[{index}].name"),
            format_args!("LedgerEntry {first} has the same name. Remove one."),
        );
    }
    for (index, _) in indexed(&pod.image_pull_secrets).filter(|(_, secret)| secret.name.is_empty()) {
        notes.warn(
            Rule::InvalidValue,
            format_args!("spec.imagePullSecrets[{index}].name"),
            "The name is empty. Name a Secret, or remove the entry.",
        );
    }
}

pub fn resources(notes: &mut Notes, pod: &PodSpec) {
    values::sizes(notes, "spec.overhead", &pod.overhead, &["memory", "ephemeral-storage"]);
    super::containers::resources(notes, "spec", pod.resources.as_ref());
}

pub fn grace_period(notes: &mut Notes, pod: &PodSpec) {
    if pod.termination_grace_period_seconds.is_some_and(|seconds| seconds < 0) {
        notes.warn(
            Rule::InvalidValue,
            "spec.terminationGracePeriodSeconds",
            "A negative period acts as 1 second. Use 0 or more.",
        );
    }
}

pub fn node_name(notes: &mut Notes, pod: &PodSpec) {
    if pod.node_name.as_ref().is_some_and(|name| !name.is_empty()) {
        let message = "Pods bypass the scheduler, and are made again and again if that node refuses them. Select the node by kubernetes.io/hostname.";
        notes.warn(Rule::FixedNode, "spec.nodeName", message);
    }
}

pub fn service_account(notes: &mut Notes, alias: &str, name: &str) {
    if alias != name && !alias.is_empty() && !name.is_empty() {
        let message = format_args!(
            "serviceAccount ({alias}) is a deprecated alias, and is ignored for serviceAccountName ({name}). Remove it."
        );
        notes.warn(Rule::DeprecatedField, "spec.serviceAccount", message);
    }
}

pub fn scheduling(notes: &mut Notes, pod: &PodSpec) {
    for key in pod.node_selector.iter().flat_map(BTreeMap::keys) {
        values::node_label(notes, format_args!("spec.nodeSelector[{key}]"), key);
    }
    for (index, constraint) in indexed(&pod.topology_spread_constraints) {
        values::node_label(
            notes,
            format_args!("spec.topologySpreadConstraints[{index}].topologyKey"),
            &constraint.topology_key,
        );
        if constraint.label_selector.is_none() {
            notes.warn(
                Rule::IneffectiveField,
                format_args!("spec.topologySpreadConstraints[{index}].labelSelector"),
                NO_SELECTOR,
            );
        }
    }
    // Tolerating the old taint beside the new one is how a chart supports old clusters.
    let find_toleration =
        |key| indexed(&pod.tolerations).find(|(_, toleration)| toleration.key.as_deref() == Some(key));
    if let Some((index, _)) = find_toleration(MASTER_ROLE_LABEL)
        && find_toleration("node-role.kubernetes.io/control-plane").is_none()
    {
        values::node_label(notes, format_args!("spec.tolerations[{index}].key"), MASTER_ROLE_LABEL);
    }
    if let Some(affinity) = &pod.affinity {
        node_affinity(notes, affinity);
        pod_affinity(notes, affinity);
    }
}

fn node_affinity(notes: &mut Notes, affinity: &Affinity) {
    let Some(node) = &affinity.node_affinity else { return };
    let required = node.required_during_scheduling_ignored_during_execution.iter();
    for (index, term) in required.flat_map(|selector| selector.node_selector_terms.iter().enumerate()) {
        values::node_term(
            notes,
            format_args!("spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms[{index}]"),
            term,
        );
    }
    for (index, term) in indexed(&node.preferred_during_scheduling_ignored_during_execution) {
        let path = format!("spec.affinity.nodeAffinity.{PREFERRED}[{index}].preference");
        values::node_term(notes, &path, &term.preference);
        for (expression, requirement) in indexed(&term.preference.match_expressions) {
            for (index, value) in indexed(&requirement.values).filter(|(_, value)| !is_label_value(value)) {
                let message =
                    format_args!("{value:?} is not a valid label value, so no node has it. Correct or remove it.");
                notes.warn(
                    Rule::InvalidValue,
                    format_args!("{path}.matchExpressions[{expression}].values[{index}]"),
                    message,
                );
            }
        }
    }
}

fn is_label_value(value: &str) -> bool {
    let is_separator = |c: char| matches!(c, '-' | '_' | '.');
    value.len() <= 63
        && value.chars().all(|c| c.is_ascii_alphanumeric() || is_separator(c))
        && !value.starts_with(is_separator)
        && !value.ends_with(is_separator)
}

fn pod_affinity(notes: &mut Notes, affinity: &Affinity) {
    if let Some(terms) = &affinity.pod_affinity {
        let required = &terms.required_during_scheduling_ignored_during_execution;
        let preferred = &terms.preferred_during_scheduling_ignored_during_execution;
        pod_affinity_terms(notes, "podAffinity", required, preferred);
    }
    if let Some(terms) = &affinity.pod_anti_affinity {
        let required = &terms.required_during_scheduling_ignored_during_execution;
        let preferred = &terms.preferred_during_scheduling_ignored_during_execution;
        pod_affinity_terms(notes, "podAntiAffinity", required, preferred);
    }
}

fn pod_affinity_terms(
    notes: &mut Notes,
    field: &str,
    required: &Option<Vec<PodAffinityTerm>>,
    preferred: &Option<Vec<WeightedPodAffinityTerm>>,
) {
    for (index, term) in indexed(required) {
        pod_affinity_term(notes, &format!("spec.affinity.{field}.{REQUIRED}[{index}]"), term);
    }
    for (index, weighted) in indexed(preferred) {
        let path = format!("spec.affinity.{field}.{PREFERRED}[{index}].podAffinityTerm");
        pod_affinity_term(notes, &path, &weighted.pod_affinity_term);
    }
}

fn pod_affinity_term(notes: &mut Notes, path: &str, term: &PodAffinityTerm) {
    values::node_label(notes, format_args!("{path}.topologyKey"), &term.topology_key);
    if term.label_selector.is_none() {
        notes.warn(Rule::IneffectiveField, format_args!("{path}.labelSelector"), NO_SELECTOR);
    }
}

/// The message for a deprecated annotation. `None` for any other, and where the field that replaces it is set too.
fn annotation_message(
    pod: &PodSpec,
    containers: &BTreeMap<&str, &Container>,
    key: &str,
    value: &str,
) -> Option<String> {
    const SECCOMP: &str = "This has done nothing since 1.27. Use securityContext.seccompProfile.";
    let pod_context = pod.security_context.as_ref();
    match key.split_once('/')? {
        ("scheduler.alpha.kubernetes.io", "critical-pod") => {
            Some("This has done nothing since 1.16. Use priorityClassName.".into())
        }
        ("security.alpha.kubernetes.io", "sysctls" | "unsafe-sysctls") => Some(sysctls_annotation_message(value)),
        ("seccomp.security.alpha.kubernetes.io", "pod") => {
            pod_context.is_none_or(|context| context.seccomp_profile.is_none()).then(|| SECCOMP.into())
        }
        ("container.seccomp.security.alpha.kubernetes.io", name) => {
            let Some(container) = containers.get(name) else {
                return Some(format!(
                    "There is no container {name}, and the annotation has done nothing since 1.27. Remove it."
                ));
            };
            let context = container.security_context.as_ref();
            context.is_none_or(|context| context.seccomp_profile.is_none()).then(|| SECCOMP.into())
        }
        ("container.apparmor.security.beta.kubernetes.io", name) => {
            let context = containers.get(name)?.security_context.as_ref();
            let has_own_profile = context.is_some_and(|context| context.app_armor_profile.is_some());
            let pod_profile = pod_context.and_then(|context| context.app_armor_profile.as_ref());
            if has_own_profile || pod_profile.is_some_and(|profile| app_armor_annotation_value(profile) == value) {
                return None;
            }
            Some("This is deprecated since 1.30. Use securityContext.appArmorProfile.".into())
        }
        _ => None,
    }
}

/// How the deprecated annotation spells this profile.
fn app_armor_annotation_value(profile: &AppArmorProfile) -> String {
    match profile.type_.as_str() {
        "Localhost" => format!("localhost/{}", profile.localhost_profile.as_deref().unwrap_or_default()),
        "RuntimeDefault" => "runtime/default".into(),
        other => other.to_ascii_lowercase(),
    }
}

fn sysctls_annotation_message(value: &str) -> String {
    if value.is_empty() {
        return "This has done nothing since 1.11, and is empty. Remove it.".into();
    }
    let parse_sysctl = |pair: &str| match pair.split('=').collect::<Vec<_>>()[..] {
        [name, value] if !name.is_empty() => Some(serde_json::json!({"name": name, "value": value})),
        _ => None,
    };
    match value.split(',').map(parse_sysctl).collect::<Option<Vec<_>>>() {
        None => "This has done nothing since 1.11, and is not a list of name=value. Remove it, or use securityContext.sysctls.".into(),
        Some(list) => format!(
            "This has done nothing since 1.11. The equivalent is securityContext.sysctls: {}. That will turn them on, \
             and the kubelet may then refuse the pod; to keep things as they are, remove the annotation.",
            serde_json::Value::from(list)
        ),
    }
}
