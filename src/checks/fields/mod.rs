//! Field checks: the warnings that the API server gives once, to whoever applies, and some that it
//! doesn't give. Paths are the API server's own wherever it has one.

mod containers;
mod pod;
pub mod service;
pub mod storage;
mod values;
mod volumes;

use std::fmt::Display;

use crate::api::finding::{Finding, Rule, Severity};
use crate::api::policy::Kind;
use crate::inventory::object::WorkloadObject;
use crate::inventory::resource::Resource;

/// Collects the findings of one object.
pub struct Notes {
    kind: &'static str,
    name: String,
    /// Put before every path.
    prefix: String,
    found: Vec<Finding>,
}

impl Notes {
    pub fn new(kind: &'static str, name: &str) -> Self {
        Self { kind, name: name.into(), prefix: String::new(), found: Vec::new() }
    }

    fn add(&mut self, rule: Rule, severity: Severity, path: impl Display, message: impl Display) {
        self.found.push(Finding::new(
            rule,
            severity,
            self.kind,
            &self.name,
            format!("{}{path}", self.prefix),
            message.to_string(),
        ));
    }

    fn warn(&mut self, rule: Rule, path: impl Display, message: impl Display) {
        self.add(rule, Severity::Warning, path, message);
    }
}

pub fn workload(mut notes: Notes, resource: Resource, object: &WorkloadObject) -> Vec<Finding> {
    let (meta, spec) = (&object.metadata, &object.spec);
    let names_pods = !matches!(resource, Resource::PodTemplate | Resource::Workload(Kind::DaemonSet));
    if names_pods && (meta.name.contains('.') || meta.name.len() > 63) {
        let message =
            "The name is not a DNS label, yet pods' host names come from it. Use at most 63 characters, and no dots.";
        notes.warn(Rule::InvalidValue, "metadata.name", message);
    }
    if spec.revision_history_limit.is_some_and(|limit| limit < 0) {
        notes.warn(
            Rule::InvalidValue,
            "spec.revisionHistoryLimit",
            "A negative limit keeps every revision for ever. Use 0 or more.",
        );
    }
    if spec.schedule.contains("TZ") {
        notes.warn(
            Rule::DeprecatedField,
            "spec.schedule",
            "TZ and CRON_TZ in a schedule are refused for new CronJobs since 1.29. Use spec.timeZone.",
        );
    }
    let job = spec.innermost();
    if job.completion_mode == "Indexed" && job.completions > 100_000 && job.parallelism > 10_000 {
        let path = if spec.job_template.is_some() { "spec.jobTemplate.spec" } else { "spec" };
        let message = "With over 100,000 completions and a parallelism over 10,000, the Job's status may not fit in etcd. Lower one of them.";
        notes.warn(Rule::InvalidValue, path, message);
    }
    for (at, claim) in spec.volume_claim_templates.iter().enumerate() {
        // The API server leaves `.spec` out of this path, and we match it.
        storage::claim_sizes(
            &mut notes,
            &format!("spec.volumeClaimTemplates[{at}]"),
            claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()),
        );
    }
    let to_pod = match resource {
        Resource::Workload(kind) => kind.template_path(),
        Resource::PodTemplate => &["template"],
        _ => Kind::Deployment.template_path(),
    };
    notes.prefix = to_pod.iter().flat_map(|field| [*field, "."]).collect();
    if let Some(pod) = &job.template.spec {
        // The API server makes the two names agree, so in a cluster only kubectl's copy still shows a clash.
        let applied = meta.applied_pod(to_pod, "serviceAccount");
        let accounts = applied["serviceAccount"].as_str().zip(applied["serviceAccountName"].as_str());
        pod::service_account(
            &mut notes,
            accounts.or(pod.service_account.as_deref().zip(pod.service_account_name.as_deref())),
        );
        let annotations = job.template.metadata.as_ref().and_then(|meta| meta.annotations.as_ref());
        pod::check(
            &mut notes,
            pod,
            annotations.unwrap_or(&Default::default()),
            resource == Resource::Workload(Kind::Pod),
        );
        volumes::check(&mut notes, pod);
        containers::check(&mut notes, pod);
    }
    notes.found
}

/// Whether the API server warns of this itself, or refuses it, so that admission need not.
pub fn api_server_warns_of(finding: &Finding) -> bool {
    const ONLY_OURS: [&str; 6] =
        [".emptyDir.", ".claimName", ".flexVolume", ".tolerations[", "spec.serviceAccount", "template.spec.resources."];
    let path = &finding.path;
    let is_only_ours = ONLY_OURS.iter().any(|part| path.contains(part))
        || (path.contains(".affinity.pod") && path.ends_with("topologyKey"));
    let is_shared_rule = matches!(
        finding.rule,
        Rule::DeprecatedLabel
            | Rule::DeprecatedAnnotation
            | Rule::DeprecatedVolume
            | Rule::DeprecatedField
            | Rule::FractionalBytes
            | Rule::DuplicateEntry
            | Rule::IneffectiveField
            | Rule::InvalidValue
            | Rule::AddressForm
            | Rule::HeadlessService
    );
    is_shared_rule && !is_only_ours
}

/// The positions of the items whose key an earlier one has, each with the position of that one.
fn repeats<K: Ord>(keys: impl IntoIterator<Item = K>) -> Vec<(usize, usize)> {
    let mut first = std::collections::BTreeMap::new();
    keys.into_iter()
        .enumerate()
        .map(|(at, key)| (at, *first.entry(key).or_insert(at)))
        .filter(|(at, first)| at != first)
        .collect()
}

/// The items of an optional list, with their positions.
fn each<T>(list: &Option<Vec<T>>) -> impl Iterator<Item = (usize, &T)> {
    list.iter().flatten().enumerate()
}
