//! The `mixed-os` rule: a pod that has both fields for Linux and fields for Windows.

use std::fmt::Display;

use k8s_openapi::api::core::v1::{PodSecurityContext, PodSpec, SecurityContext};

use super::{Notes, containers};
use crate::api::finding::Rule;

pub fn check(notes: &mut Notes, pod: &PodSpec) {
    let Some(windows) = path_declaring(pod, "windows").or_else(|| first_windows_field(pod)) else { return };
    let Some(linux) = path_declaring(pod, "linux").or_else(|| first_linux_field(pod)) else { return };
    let message = format_args!(
        "This is for Windows, and {linux} is for Linux, so one of them is ignored or refused. Set spec.os.name, and remove the other."
    );
    notes.warn(Rule::MixedOs, windows, message);
}

/// The path of the field that names this operating system, if one does.
fn path_declaring(pod: &PodSpec, os_name: &str) -> Option<String> {
    if pod.os.as_ref().is_some_and(|os| os.name == os_name) {
        return Some("spec.os.name".into());
    }
    let selected = pod.node_selector.as_ref()?.get("kubernetes.io/os")?;
    (selected == os_name).then(|| "spec.nodeSelector[kubernetes.io/os]".into())
}

fn first_windows_field(pod: &PodSpec) -> Option<String> {
    if pod.security_context.as_ref().is_some_and(|context| context.windows_options.is_some()) {
        return Some(security_context_path("spec", "windowsOptions"));
    }
    containers::all(pod)
        .find(|(_, container)| {
            container.security_context.as_ref().is_some_and(|context| context.windows_options.is_some())
        })
        .map(|(path, _)| security_context_path(path, "windowsOptions"))
}

fn first_linux_field(pod: &PodSpec) -> Option<String> {
    if let Some(field) = pod.security_context.as_ref().and_then(linux_field_of_pod) {
        return Some(security_context_path("spec", field));
    }
    containers::all(pod).find_map(|(path, container)| {
        let field = linux_field_of_container(container.security_context.as_ref()?)?;
        Some(security_context_path(path, field))
    })
}

fn linux_field_of_pod(context: &PodSecurityContext) -> Option<&'static str> {
    first_set(&[
        ("seLinuxOptions", context.se_linux_options.is_some()),
        ("seccompProfile", context.seccomp_profile.is_some()),
        ("appArmorProfile", context.app_armor_profile.is_some()),
        ("sysctls", context.sysctls.as_ref().is_some_and(|list| !list.is_empty())),
        ("runAsUser", context.run_as_user.is_some()),
        ("runAsGroup", context.run_as_group.is_some()),
        ("fsGroup", context.fs_group.is_some()),
    ])
}

fn linux_field_of_container(context: &SecurityContext) -> Option<&'static str> {
    first_set(&[
        ("seLinuxOptions", context.se_linux_options.is_some()),
        ("seccompProfile", context.seccomp_profile.is_some()),
        ("appArmorProfile", context.app_armor_profile.is_some()),
        ("capabilities", context.capabilities.is_some()),
        ("privileged", context.privileged == Some(true)),
        ("runAsUser", context.run_as_user.is_some()),
        ("runAsGroup", context.run_as_group.is_some()),
    ])
}

fn first_set(fields: &[(&'static str, bool)]) -> Option<&'static str> {
    fields.iter().find(|(_, is_set)| *is_set).map(|(name, _)| *name)
}

fn security_context_path(owner: impl Display, field: &str) -> String {
    format!("{owner}.securityContext.{field}")
}
