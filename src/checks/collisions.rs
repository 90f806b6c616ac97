//! `link-collision` where the spec proves nothing: a program known to read the name, or a Service
//! whose name makes that likely.

use std::sync::LazyLock;

use serde::Deserialize;

use super::{Analysis, Subject};
use crate::api::finding::{Rule, Severity};
use crate::links::variables::{splits, to_env_name};

/// Service names whose `X_PORT` many programs read as their own setting.
pub const GENERIC: [&str; 26] = [
    "api",
    "app",
    "cache",
    "database",
    "database-service",
    "db",
    "db-service",
    "http",
    "jaeger-agent",
    "kafka",
    "mail",
    "mariadb",
    "memcached",
    "mongo",
    "mongodb",
    "mysql",
    "mysql-service",
    "postgres",
    "postgresql",
    "rabbitmq",
    "redis",
    "redis-service",
    "rest",
    "server",
    "smtp",
    "webhook",
];

#[derive(Deserialize)]
struct Known {
    program: String,
    /// The last segments of a repository. A final `*` matches any ending.
    images: Vec<String>,
    /// A final `*` marks a program that reads every variable with that prefix.
    variables: Vec<String>,
    source: String,
}

// The file is compiled in, and the tests of every entry fail if it doesn't parse.
static KNOWN: LazyLock<Vec<Known>> =
    LazyLock::new(|| serde_json::from_str(include_str!("known_images.json")).unwrap_or_default());

fn is_image(pattern: &str, image: &str, last_segment: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => last_segment.starts_with(start),
        None => image.strip_suffix(pattern).is_some_and(|rest| rest.is_empty() || rest.ends_with('/')),
    }
}

pub(super) fn check(subject: &Subject, analysis: &mut Analysis) {
    let (links, container) = (subject.scope.links, subject.container);
    let program = container.image.rsplit('/').next().unwrap_or_default();
    let mut add = |service: &str, severity, is_prefix: bool, cause: &dyn Fn() -> String| {
        let variable = format!("{}_PORT", to_env_name(service));
        let Some(value) = links.get(service).and_then(|linked| linked.value("_PORT")) else { return };
        // One finding for each workload and variable is enough, and one that reads the link means to.
        let is_said = analysis
            .findings
            .iter()
            .any(|found| found.variable.as_ref() == Some(&variable) && found.severity >= severity);
        if is_said || (!is_prefix && subject.sets(&variable)) {
            return;
        }
        let fix = if is_prefix { "Turn links off".into() } else { format!("Turn links off, or set {variable} in env") };
        // The fix comes before the cause, since an admission warning is cut short.
        let message =
            format!("Service {service} sets {variable}={value} in container {}. {fix}. {}.", container.name, cause());
        analysis
            .findings
            .push(subject.finding(Rule::LinkCollision, severity, "image", message).about(&variable, Some(service)));
    };
    for known in
        KNOWN.iter().filter(|known| known.images.iter().any(|pattern| is_image(pattern, &container.image, program)))
    {
        for variable in &known.variables {
            if let Some(prefix) = variable.strip_suffix("_*") {
                let cause = || {
                    format!(
                        "{} has been reported to read every {variable} as a setting ({})",
                        known.program, known.source
                    )
                };
                links
                    .services_with_prefix(&prefix.to_ascii_lowercase())
                    .take(8)
                    .for_each(|service| add(service, Severity::Warning, true, &cause));
            } else {
                let cause =
                    || format!("{} has been reported to read that as a number ({})", known.program, known.source);
                splits(variable).for_each(|(service, _)| add(&service, Severity::Warning, false, &cause));
            }
        }
    }
    // `paperless-ngx` reads PAPERLESS_PORT, and `cp-kafka-rest` reads KAFKA_REST_PORT.
    let cuts = program.match_indices('-').take(8).flat_map(|(at, _)| [&program[..at], &program[at + 1..]]);
    for service in [program].into_iter().chain(cuts) {
        add(service, Severity::Note, false, &|| {
            "The image bears that name, and may read the variable as its own port".into()
        });
    }
    for service in &subject.scope.generic {
        add(service, Severity::Note, false, &|| "Many programs read that name as a port number".into());
    }
}
