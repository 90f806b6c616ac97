//! Rules about a namespace's Services as a whole: `environment-size`, `ambiguous-variable` and
//! `api-server-shadowed`.

use std::cmp::Reverse;

use super::Scope;
use crate::api::finding::{Finding, Rule, Severity};
use crate::api::report::{Level, Limits};
use crate::links::services::{API_SERVER, Figures};

/// `12345` as `12,345`.
pub fn thousands(number: i64) -> String {
    let digits = number.to_string();
    let mut out = String::new();
    for (at, digit) in digits.chars().enumerate() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) && number > 0 {
            out.push(',');
        }
        out.push(digit);
    }
    out
}

/// The figures, and the threshold that they stand against.
pub fn describe_size(namespace: &str, figures: Figures, level: Level, limits: Limits) -> String {
    let against = match level {
        Level::Ok | Level::Warning => format!("warning from {}", thousands(limits.warning)),
        Level::Critical => format!(
            "critical from {} variables or {} bytes",
            thousands(limits.critical),
            thousands(limits.critical_bytes())
        ),
        Level::OverLimit => {
            format!("execve accepts {} bytes, so containers with links no longer start", thousands(limits.exec_limit))
        }
    };
    let Figures { services, variables, bytes } = figures;
    let [services, variables, bytes] = [services, variables, bytes].map(thousands);
    format!(
        "Namespace {namespace} adds {variables} link variables ({bytes} bytes, from {services} Services) to each container ({against})."
    )
}

pub fn size(
    scope: &Scope,
    name: &str,
    figures: Figures,
    level: Level,
    limits: Limits,
    exposed: i64,
) -> Option<Finding> {
    let severity = match level {
        Level::Ok => return None,
        _ if exposed == 0 => Severity::Note,
        Level::Warning => Severity::Warning,
        Level::Critical | Level::OverLimit => Severity::Error,
    };
    let mut costs: Vec<_> = scope
        .namespace
        .links
        .iter()
        .map(|(name, service)| (Reverse((service.variable_count(), name.len())), name))
        .collect();
    if costs.len() > 3 {
        costs.select_nth_unstable(3);
        costs.truncate(3);
    }
    costs.sort_unstable();
    let costs: Vec<_> =
        costs.iter().map(|(Reverse((count, _)), name)| format!("{name} ({})", thousands(*count as i64))).collect();
    let fix = if exposed == 0 {
        "No workload gets them."
    } else {
        "Set enableServiceLinks: false in the workloads that get them."
    };
    let message = format!("{} Most come from {}. {fix}", describe_size(name, figures, level, limits), costs.join(", "));
    Some(Finding::new(Rule::EnvironmentSize, severity, "Namespace", name, "metadata.name".into(), message))
}

pub fn clashes(scope: &Scope) -> Vec<Finding> {
    let links = &scope.namespace.links;
    let on_service = |rule, service: &str, variable: &str, message| {
        Finding::new(rule, Severity::Warning, "Service", service, "metadata.name".into(), message)
            .about(variable, Some(service))
    };
    let mut findings = Vec::new();
    for variable in links.ambiguous_variables() {
        let givers: Vec<_> = links.services_defining(variable).collect();
        let values: Vec<_> =
            givers.iter().map(|(service, link)| format!("{} (Service {service})", link.value)).collect();
        let message = format!(
            "{variable} is {}, at random for each container that starts. Rename a Service, or turn links off.",
            values.join(" or ")
        );
        findings
            .extend(givers.last().map(|(service, _)| on_service(Rule::AmbiguousVariable, service, variable, message)));
    }
    for kept in scope.api_server.variables(API_SERVER) {
        for (service, _) in links.services_defining(&kept.name) {
            if !findings.iter().any(|found| found.rule == Rule::ApiServerShadowed && found.name == service) {
                let message = format!(
                    "Service {service} changes {} in every container with links on, so in-cluster clients may miss the API server. \
                     Rename the Service, or turn links off.",
                    kept.name
                );
                findings.push(on_service(Rule::ApiServerShadowed, service, &kept.name, message));
            }
        }
    }
    findings
}
