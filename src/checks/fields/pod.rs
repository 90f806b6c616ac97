//! Pod-level fields: scheduling, annotations, name resolution and operating system.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, PodAffinityTerm, PodSpec};

use super::values::{self, MASTER};
use super::{Notes, each, repeats};
use crate::api::finding::Rule;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const NO_SELECTOR: &str = "With no labelSelector this matches no pod. Add one; {} matches all.";

pub fn check(notes: &mut Notes, pod: &PodSpec, annotations: &BTreeMap<String, String>, is_pod: bool) {
    scheduling(notes, pod);
    for (key, value) in annotations {
        if let Some(message) = annotation(pod, key, value) {
            notes.warn(Rule::DeprecatedAnnotation, format_args!("metadata.annotations[{key}]"), message);
        }
    }
    for (at, first) in repeats(each(&pod.host_aliases).map(|(_, alias)| &alias.ip)) {
        notes.warn(
            Rule::DuplicateEntry,
            format_args!("spec.hostAliases[{at}].ip"),
            format_args!("Entry {first} has the same IP. Merge the two."),
        );
    }
    for (at, alias) in each(&pod.host_aliases) {
        values::ip(notes, format_args!("spec.hostAliases[{at}].ip"), &alias.ip);
    }
    for (at, server) in pod.dns_config.iter().flat_map(|dns| each(&dns.nameservers)) {
        values::ip(notes, format_args!("spec.dnsConfig.nameservers[{at}]"), server);
    }
    for (at, first) in repeats(each(&pod.image_pull_secrets).map(|(_, secret)| &secret.name)) {
        notes.warn(
            Rule::DuplicateEntry,
            format_args!("spec.imagePullSecrets[{at}].name"),
            format_args!("Entry {first} has the same name. Remove one."),
        );
    }
    for (at, _) in each(&pod.image_pull_secrets).filter(|(_, secret)| secret.name.is_empty()) {
        notes.warn(
            Rule::InvalidValue,
            format_args!("spec.imagePullSecrets[{at}].name"),
            "The name is empty. Name a Secret, or remove the entry.",
        );
    }
    values::sizes(notes, "spec.overhead", &pod.overhead, &["memory", "ephemeral-storage"]);
    super::containers::resources(notes, "spec", pod.resources.as_ref());
    if pod.termination_grace_period_seconds.is_some_and(|seconds| seconds < 0) {
        notes.warn(
            Rule::InvalidValue,
            "spec.terminationGracePeriodSeconds",
            "A negative period acts as 1 second. Use 0 or more.",
        );
    }
    if !is_pod && pod.node_name.as_ref().is_some_and(|name| !name.is_empty()) {
        let message = "Pods bypass the scheduler, and are made again and again if that node refuses them. Select the node by kubernetes.io/hostname.";
        notes.warn(Rule::FixedNode, "spec.nodeName", message);
    }
    operating_system(notes, pod);
}

pub fn service_account(notes: &mut Notes, old_and_new: Option<(&str, &str)>) {
    if let Some((old, new)) = old_and_new.filter(|(old, new)| old != new && !old.is_empty() && !new.is_empty()) {
        let message = format_args!(
            "serviceAccount ({old}) is a deprecated alias, and is ignored for serviceAccountName ({new}). Remove it."
        );
        notes.warn(Rule::DeprecatedField, "spec.serviceAccount", message);
    }
}

fn scheduling(notes: &mut Notes, pod: &PodSpec) {
    for key in pod.node_selector.iter().flat_map(BTreeMap::keys) {
        values::node_label(notes, format_args!("spec.nodeSelector[{key}]"), key);
    }
    for (at, constraint) in each(&pod.topology_spread_constraints) {
        values::node_label(
            notes,
            format_args!("spec.topologySpreadConstraints[{at}].topologyKey"),
            &constraint.topology_key,
        );
        if constraint.label_selector.is_none() {
            notes.warn(
                Rule::IneffectiveField,
                format_args!("spec.topologySpreadConstraints[{at}].labelSelector"),
                NO_SELECTOR,
            );
        }
    }
    // Tolerating the old taint beside the new one is how a chart supports old clusters.
    let tolerates = |key| each(&pod.tolerations).find(|(_, toleration)| toleration.key.as_deref() == Some(key));
    if let (Some((at, _)), None) = (tolerates(MASTER), tolerates("node-role.kubernetes.io/control-plane")) {
        values::node_label(notes, format_args!("spec.tolerations[{at}].key"), MASTER);
    }
    if let Some(affinity) = &pod.affinity {
        node_affinity(notes, affinity);
        pod_affinity(notes, affinity);
    }
}

fn node_affinity(notes: &mut Notes, affinity: &Affinity) {
    let Some(node) = &affinity.node_affinity else { return };
    let required = node.required_during_scheduling_ignored_during_execution.iter();
    for (at, term) in required.flat_map(|selector| selector.node_selector_terms.iter().enumerate()) {
        values::node_term(notes, format_args!("spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms[{at}]"), term);
    }
    for (at, term) in each(&node.preferred_during_scheduling_ignored_during_execution) {
        let path = format!("spec.affinity.nodeAffinity.{PREFERRED}[{at}].preference");
        values::node_term(notes, &path, &term.preference);
        for (expression, requirement) in each(&term.preference.match_expressions) {
            for (at, value) in each(&requirement.values).filter(|(_, value)| !is_label_value(value)) {
                let message =
                    format_args!("{value:?} is not a valid label value, so no node has it. Correct or remove it.");
                notes.warn(
                    Rule::InvalidValue,
                    format_args!("{path}.matchExpressions[{expression}].values[{at}]"),
                    message,
                );
            }
        }
    }
}

fn is_label_value(value: &str) -> bool {
    let is_inner = |c: char| matches!(c, '-' | '_' | '.');
    value.len() <= 63
        && value.chars().all(|c| c.is_ascii_alphanumeric() || is_inner(c))
        && !value.starts_with(is_inner)
        && !value.ends_with(is_inner)
}

fn pod_affinity(notes: &mut Notes, affinity: &Affinity) {
    let mut check = |path: String, term: &PodAffinityTerm| {
        values::node_label(notes, format_args!("{path}.topologyKey"), &term.topology_key);
        if term.label_selector.is_none() {
            notes.warn(Rule::IneffectiveField, format_args!("{path}.labelSelector"), NO_SELECTOR);
        }
    };
    let near = affinity.pod_affinity.as_ref().map(|terms| {
        (
            "podAffinity",
            &terms.required_during_scheduling_ignored_during_execution,
            &terms.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let apart = affinity.pod_anti_affinity.as_ref().map(|terms| {
        (
            "podAntiAffinity",
            &terms.required_during_scheduling_ignored_during_execution,
            &terms.preferred_during_scheduling_ignored_during_execution,
        )
    });
    for (field, required, preferred) in near.into_iter().chain(apart) {
        each(required).for_each(|(at, term)| check(format!("spec.affinity.{field}.{REQUIRED}[{at}]"), term));
        each(preferred).for_each(|(at, term)| {
            check(format!("spec.affinity.{field}.{PREFERRED}[{at}].podAffinityTerm"), &term.pod_affinity_term)
        });
    }
}

fn annotation(pod: &PodSpec, key: &str, value: &str) -> Option<String> {
    const SECCOMP: &str = "This has done nothing since 1.27. Use securityContext.seccompProfile.";
    let context = pod.security_context.as_ref();
    let container = |name| {
        super::containers::all(pod)
            .find(|(_, container)| container.name == name)
            .map(|(_, c)| c.security_context.as_ref())
    };
    match key.split_once('/')? {
        ("scheduler.alpha.kubernetes.io", "critical-pod") => {
            Some("This has done nothing since 1.16. Use priorityClassName.".into())
        }
        ("security.alpha.kubernetes.io", "sysctls" | "unsafe-sysctls") => Some(dead_sysctls(value)),
        ("seccomp.security.alpha.kubernetes.io", "pod") => {
            context.is_none_or(|context| context.seccomp_profile.is_none()).then(|| SECCOMP.into())
        }
        ("container.seccomp.security.alpha.kubernetes.io", name) => match container(name) {
            Some(context) => context.is_none_or(|context| context.seccomp_profile.is_none()).then(|| SECCOMP.into()),
            None => Some(format!(
                "There is no container {name}, and the annotation has done nothing since 1.27. Remove it."
            )),
        },
        ("container.apparmor.security.beta.kubernetes.io", name) => {
            let has_own = container(name)?.is_some_and(|context| context.app_armor_profile.is_some());
            let of_pod = context.and_then(|context| context.app_armor_profile.as_ref()).map(|profile| {
                match profile.type_.as_str() {
                    "Localhost" => format!("localhost/{}", profile.localhost_profile.as_deref().unwrap_or_default()),
                    "RuntimeDefault" => "runtime/default".into(),
                    other => other.to_ascii_lowercase(),
                }
            });
            (!has_own && of_pod.as_deref() != Some(value))
                .then(|| "This is deprecated since 1.30. Use securityContext.appArmorProfile.".into())
        }
        _ => None,
    }
}

fn dead_sysctls(value: &str) -> String {
    let pair = |piece: &str| match piece.split('=').collect::<Vec<_>>()[..] {
        [name, value] if !name.is_empty() => Some(serde_json::json!({"name": name, "value": value})),
        _ => None,
    };
    match value.split(',').map(pair).collect::<Option<Vec<_>>>() {
        _ if value.is_empty() => "This has done nothing since 1.11, and is empty. Remove it.".into(),
        None => "This has done nothing since 1.11, and is not a list of name=value. Remove it, or use securityContext.sysctls.".into(),
        Some(list) => format!(
            "This has done nothing since 1.11. The equivalent is securityContext.sysctls: {}. That will turn them on, \
             and the kubelet may then refuse the pod; to keep things as they are, remove the annotation.",
            serde_json::Value::from(list)
        ),
    }
}

fn operating_system(notes: &mut Notes, pod: &PodSpec) {
    let (mut linux, mut windows) = (None, None);
    let selected = pod.node_selector.as_ref().and_then(|labels| labels.get("kubernetes.io/os"));
    for (path, name) in
        [("spec.os.name", pod.os.as_ref().map(|os| &os.name)), ("spec.nodeSelector[kubernetes.io/os]", selected)]
    {
        match name.map(String::as_str) {
            Some("linux") => linux = linux.or(Some(path.to_string())),
            Some("windows") => windows = windows.or(Some(path.to_string())),
            _ => {}
        }
    }
    let mut look = |owner: &dyn std::fmt::Display, has_windows: bool, linux_fields: &[(&str, bool)]| {
        if has_windows && windows.is_none() {
            windows = Some(format!("{owner}.securityContext.windowsOptions"));
        }
        if let Some((field, _)) = linux_fields.iter().find(|(_, is_set)| *is_set && linux.is_none()) {
            linux = Some(format!("{owner}.securityContext.{field}"));
        }
    };
    if let Some(c) = &pod.security_context {
        let fields = [
            ("seLinuxOptions", c.se_linux_options.is_some()),
            ("seccompProfile", c.seccomp_profile.is_some()),
            ("appArmorProfile", c.app_armor_profile.is_some()),
            ("sysctls", c.sysctls.as_ref().is_some_and(|list| !list.is_empty())),
            ("runAsUser", c.run_as_user.is_some()),
            ("runAsGroup", c.run_as_group.is_some()),
            ("fsGroup", c.fs_group.is_some()),
        ];
        look(&"spec", c.windows_options.is_some(), &fields);
    }
    for (path, container) in super::containers::all(pod) {
        let Some(c) = &container.security_context else { continue };
        let fields = [
            ("seLinuxOptions", c.se_linux_options.is_some()),
            ("seccompProfile", c.seccomp_profile.is_some()),
            ("appArmorProfile", c.app_armor_profile.is_some()),
            ("capabilities", c.capabilities.is_some()),
            ("privileged", c.privileged == Some(true)),
            ("runAsUser", c.run_as_user.is_some()),
            ("runAsGroup", c.run_as_group.is_some()),
        ];
        look(&path, c.windows_options.is_some(), &fields);
    }
    if let Some((linux, windows)) = linux.zip(windows) {
        let message = format_args!(
            "This is for Windows, and {linux} is for Linux, so one of them is ignored or refused. Set spec.os.name, and remove the other."
        );
        notes.warn(Rule::MixedOs, windows, message);
    }
}
