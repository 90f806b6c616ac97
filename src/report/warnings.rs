//! The warnings that the webhook gives to whoever writes a workload or a Service.

use std::cmp::Reverse;

use super::findings;
use crate::api::finding::{Finding, Rule, Severity};
use crate::checks;
use crate::checks::namespace::thousands;
use crate::inventory::workload::{LinksField, Workload};
use crate::links::variables::{LinkedService, to_env_name};
use crate::migration::WorkloadPlan;
use crate::migration::admission::{Admission, Decision};
use crate::policy::level;

/// The findings of a workload as the decision leaves it, less those that the API server gives itadmission.
pub fn about_workload(
    admission: &Admission,
    new: &Workload,
    old: Option<&Workload>,
    decision: Decision,
) -> Vec<Finding> {
    // Scaling is not when a mistake is made, and a controller has nobody to show warnings to.
    if new.controlled_by.is_some() || old.is_some_and(|old| old.template_hash == new.template_hash) {
        return Vec::new();
    }
    let links_field = match decision {
        Decision::Abstain | Decision::NeedsRevisions => new.links_field,
        Decision::Disable => LinksField::OurFalse,
        Decision::Restore(_) => LinksField::Unset,
    };
    let admitted = Workload { links_field, ..new.clone() };
    // Warnings go only to whoever has just sent the values.
    let plan = WorkloadPlan::for_one(&admitted, &admission.scope().quoting_values(true), &admission.governance);
    let mut findings = findings::of_workload(&plan, &admission.governance, admission.settings);
    findings.retain(|finding| {
        !checks::api_server_warns_of(finding)
            && (finding.severity > Severity::Note || finding.rule == Rule::LinkDependency)
    });
    findings.sort_by_key(|finding| Reverse(finding.severity));
    findings
}

/// What a Service would do to its namespace.
pub fn about_service(admission: &Admission, name: &str, new: &LinkedService) -> Vec<String> {
    [collision_warning(admission, name, new), size_warning(admission, name, new)].into_iter().flatten().collect()
}

fn collision_warning(admission: &Admission, name: &str, new: &LinkedService) -> Option<String> {
    const NAMED: usize = 3;
    if admission.namespace.links.get(name).is_some() || !is_enabled(admission, Rule::LinkCollision) {
        return None;
    }
    let at_risk = checks::workloads_at_risk(admission.namespace, &admission.api_server, name, new);
    if at_risk.is_empty() {
        return None;
    }
    let names: Vec<_> =
        at_risk.iter().take(NAMED).map(|workload| format!("{}/{}", workload.kind.lowercase(), workload.name)).collect();
    let more = if at_risk.len() > NAMED { " and more" } else { "" };
    Some(format!(
        "metadata.name: sets {}_PORT to a URL, which at their next restart may break {}{more}",
        to_env_name(name),
        names.join(", ")
    ))
}

fn size_warning(admission: &Admission, name: &str, new: &LinkedService) -> Option<String> {
    let limits = admission.governance.limits(admission.settings);
    let figures = admission.namespace.links.figures_with(&admission.api_server, name, new);
    let level = level::judge(figures, limits, None);
    let level_before = level::judge(admission.namespace.links.figures(&admission.api_server), limits, None);
    if level <= level_before || !is_enabled(admission, Rule::EnvironmentSize) {
        return None;
    }
    Some(format!(
        "spec.ports: takes the namespace to level {level}: {} link variables ({} bytes) in each container with links on",
        thousands(figures.variables),
        thousands(figures.bytes)
    ))
}

fn is_enabled(admission: &Admission, rule: Rule) -> bool {
    admission.governance.disabled_in_namespace(admission.settings).allows_rule(rule)
}
