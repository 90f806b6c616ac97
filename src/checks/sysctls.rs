//! The `sysctl` rule: what a kubelet, or the admin, will make of a pod's sysctls.

use crate::api::finding::{Finding, Rule, Severity};
use crate::api::policy::Sysctls;
use crate::inventory::workload::Workload;

/// Assumed where the version of Kubernetes is not known.
const DEFAULT_MINOR: u32 = 34;

/// Each safe sysctl, with the minor release of Kubernetes that made it so.
const SAFE: [(&str, u32); 14] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ping_group_range", 18),
    ("net.ipv4.ip_unprivileged_port_start", 22),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
    ("net.ipv4.tcp_slow_start_after_idle", 37),
    ("net.ipv4.tcp_notsent_lowat", 37),
];

const IPC: [&str; 8] = ["sem", "shmall", "shmmax", "shmmni", "shm_rmid_forced", "msgmax", "msgmnb", "msgmni"];

/// If the first separator is a slash, dots and slashes have swapped roles.
fn normalise(name: &str) -> String {
    let is_swapped = name.chars().find(|c| matches!(c, '.' | '/')) == Some('/');
    let swap = |c| match c {
        '.' if is_swapped => '/',
        '/' if is_swapped => '.',
        other => other,
    };
    name.chars().map(swap).collect()
}

fn covers(pattern: &str, name: &str) -> bool {
    let pattern = normalise(pattern);
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

/// Refuses lists that overlap, and patterns that the kubelet would not take.
pub fn validate(lists: &Sysctls) -> Result<(), String> {
    let is_malformed =
        |pattern: &&String| pattern.is_empty() || pattern.strip_suffix('*').unwrap_or(pattern).contains(['*', ' ']);
    if let Some(pattern) = lists.forbidden.iter().chain(&lists.allowed_unsafe).find(is_malformed) {
        return Err(format!("{pattern:?} is neither a sysctl's name nor a prefix that ends in *"));
    }
    for forbidden in &lists.forbidden {
        let overlaps =
            |allowed: &&String| covers(forbidden, &normalise(allowed)) || covers(allowed, &normalise(forbidden));
        if let Some(allowed) = lists.allowed_unsafe.iter().find(overlaps) {
            return Err(format!("forbidden {forbidden} overlaps allowed-unsafe {allowed}"));
        }
    }
    Ok(())
}

pub fn check(workload: &Workload, lists: &Sysctls, minor: Option<u32>) -> Vec<Finding> {
    let (pod, minor) = (&workload.pod, minor.unwrap_or(DEFAULT_MINOR));
    let judge = |name: &str| {
        let is_network = name.starts_with("net.");
        let is_ipc =
            name.starts_with("fs.mqueue.") || name.strip_prefix("kernel.").is_some_and(|rest| IPC.contains(&rest));
        let is_namespaced =
            is_network || is_ipc || (minor >= 37 && (name == "kernel.domainname" || name.starts_with("user.")));
        let safe_from = SAFE.iter().find(|(safe, _)| *safe == name).map(|(_, since)| *since);
        let is_listed = |list: &[String]| list.iter().any(|pattern| covers(pattern, name));
        let is_safe = safe_from.is_some_and(|since| since <= minor);
        Some(if is_listed(&lists.forbidden) {
            (Severity::Error, "is forbidden here. Remove it.".into())
        } else if (is_network && pod.host_network) || (is_ipc && pod.host_ipc) {
            let field = if is_network { "hostNetwork" } else { "hostIPC" };
            (Severity::Error, format!("can't be set together with {field}, so the pod is refused. Remove one of them."))
        } else if !is_namespaced {
            (Severity::Error, "belongs to the whole node, so no kubelet accepts it. Set it on the node instead.".into())
        } else if is_safe || is_listed(&lists.allowed_unsafe) {
            return None;
        } else {
            let later = safe_from.map(|since| format!(" (it is safe from 1.{since})")).unwrap_or_default();
            let fix = "Remove it, or allow it on the kubelets and list it as allowed-unsafe here.";
            (
                Severity::Warning,
                format!(
                    "is unsafe in Kubernetes 1.{minor}{later}, so the kubelet refuses the pod with SysctlForbidden. {fix}"
                ),
            )
        })
    };
    let judged = pod.sysctls.iter().enumerate().filter_map(|(at, name)| {
        let (severity, verdict): (_, String) = judge(&normalise(name))?;
        let path = workload.kind.path(&format!("spec.securityContext.sysctls[{at}].name"));
        Some(Finding::new(
            Rule::Sysctl,
            severity,
            workload.kind.into(),
            &workload.name,
            path,
            format!("Sysctl {name} {verdict}"),
        ))
    });
    judged.collect()
}
