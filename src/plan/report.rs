//! The report on a namespace that people read.

use std::cmp::Reverse;

use super::governance::{Governance, is_enabled};
use super::{PlanContext, Purpose, WorkloadPlan, messages};
use crate::api::report::{LIST_CAP, Limits, NamespaceReport, WorkloadReport};
use crate::checks::{self, Scope};
use crate::links::services::Figures;

pub(super) fn build(
    plans: &[WorkloadPlan],
    context: &PlanContext,
    scope: &Scope,
    governance: &Governance,
    figures: Figures,
    limits: Limits,
) -> NamespaceReport {
    let (input, level) = (context.input, context.level);
    let exposed = plans.iter().filter(|plan| plan.is_exposed()).count() as i64;
    let mut findings = checks::namespace::clashes(scope);
    findings.extend(checks::namespace::size(scope, input.name, figures, level, limits, exposed));
    findings.extend(input.namespace.field_findings.values().flatten().cloned());
    findings.retain(|finding| is_enabled(finding.rule, governance.namespace_spec(), input.settings));
    findings.extend(plans.iter().flat_map(|plan| plan.findings(governance, input.settings)));
    findings.sort_by_key(|finding| (Reverse(finding.severity), finding.rule));
    NamespaceReport {
        name: input.name.into(),
        services: figures.services,
        variables: figures.variables,
        bytes: figures.bytes,
        level,
        exposed,
        thresholds: limits,
        workloads: workload_rows(plans, context),
        findings,
        omitted: 0,
        bytes_estimated: input.namespace.links.iter().any(|(_, service)| !service.has_ip()),
    }
}

/// The worst come first.
fn workload_rows(plans: &[WorkloadPlan], context: &PlanContext) -> Vec<WorkloadReport> {
    let mut sorted: Vec<_> = plans.iter().map(|plan| (plan.classification.state_and_reason(), plan)).collect();
    sorted.sort_by_key(|(state_and_reason, _)| *state_and_reason);
    // The operator plans a large namespace often, and stores only the first rows, so it words no others.
    let rows_with_message = match context.input.purpose {
        Purpose::Act(_) => LIST_CAP,
        Purpose::Describe => plans.len(),
    };
    let rows = sorted.into_iter().enumerate().map(|(index, ((state, reason), plan))| WorkloadReport {
        kind: plan.workload.kind,
        name: plan.workload.name.to_string(),
        state,
        reason,
        message: if index < rows_with_message { messages::describe(plan, context) } else { String::new() },
    });
    rows.collect()
}
