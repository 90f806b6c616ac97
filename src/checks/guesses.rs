//! The collisions that the spec doesn't show: a program is known to read the variable, or the name of a Service
//! makes that likely.

use super::collisions::{Collision, Cure};
use super::known_images::{self, KnownProgram};
use super::references::BareNames;
use super::{Analysis, CheckedContainer};
use crate::api::finding::Severity;
use crate::links::variables::{splits, to_env_name};

/// Service names whose `X_PORT` many programs read as their own setting.
pub const GENERIC_SERVICE_NAMES: [&str; 26] = [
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

/// The most Services that are tried for one prefix, and the most hyphens at which one image's name is split.
const MAX_CANDIDATES: usize = 8;

/// Why a container may misread a Service's `X_PORT` link.
#[derive(Clone, Copy)]
enum CollisionEvidence<'a> {
    /// The program reads every variable that matches this pattern, so setting one of them in `env` is no cure.
    ReadsPrefix(&'a KnownProgram, &'a str),
    ReadsVariable(&'a KnownProgram),
    ImageName,
    OwnService,
    /// The Service's name goes on from this one, which is the program's.
    Sibling(&'a str),
    GenericName,
}

impl CollisionEvidence<'_> {
    fn severity(self) -> Severity {
        if matches!(self, Self::ReadsPrefix(..) | Self::ReadsVariable(_)) { Severity::Warning } else { Severity::Note }
    }

    fn describe(self) -> String {
        match self {
            Self::ReadsPrefix(known, pattern) => {
                format!("{} has been reported to read every {pattern} as a setting ({}).", known.program, known.source)
            }
            Self::ReadsVariable(known) => {
                format!("{} has been reported to read that as a number ({}).", known.program, known.source)
            }
            Self::ImageName => "The image bears that name, and may read the variable as its own port.".into(),
            Self::OwnService => {
                "The Service selects this workload, which may read the variable as its own port.".into()
            }
            Self::Sibling(name) => format!("A program called {name} may read it as one of its own ports."),
            Self::GenericName => "Many programs read that name as a port number.".into(),
        }
    }
}

pub(super) fn check(checked: &CheckedContainer, bare_names: &BareNames, analysis: &mut Analysis) {
    let mut guesser = Guesser { checked, bare_names, analysis };
    let (container, scope) = (checked.container, checked.scope);
    for known in known_images::programs_in(&container.image) {
        guesser.check_known_program(known);
    }
    let image_name = known_images::short_name(&container.image);
    guesser.report(image_name, CollisionEvidence::ImageName);
    // Part of the name counts too: `paperless-ngx` reads PAPERLESS_PORT, and `cp-kafka-rest` reads KAFKA_REST_PORT.
    for (hyphen, _) in image_name.match_indices('-').take(MAX_CANDIDATES) {
        guesser.report(&image_name[..hyphen], CollisionEvidence::ImageName);
        guesser.report(&image_name[hyphen + 1..], CollisionEvidence::ImageName);
    }
    if scope.guesses_widely {
        let is_main = !container.is_init && container.index == 0;
        let own_services = scope.links.services_selecting(&checked.workload.template.labels);
        let own_services: Vec<_> = own_services.take(if is_main { MAX_CANDIDATES } else { 0 }).collect();
        for service in &own_services {
            guesser.report(service, CollisionEvidence::OwnService);
        }
        for name in [image_name].into_iter().chain(own_services) {
            for service in scope.links.services_with_prefix(name).take(MAX_CANDIDATES) {
                guesser.report(service, CollisionEvidence::Sibling(name));
            }
        }
    }
    for service in &scope.generic_services {
        guesser.report(service, CollisionEvidence::GenericName);
    }
}

struct Guesser<'a> {
    checked: &'a CheckedContainer<'a>,
    bare_names: &'a BareNames<'a>,
    analysis: &'a mut Analysis,
}

impl Guesser<'_> {
    fn check_known_program(&mut self, known: &KnownProgram) {
        let links = self.checked.scope.links;
        for variable in &known.variables {
            if let Some(prefix) = variable.strip_suffix("_*") {
                for service in links.services_with_prefix(&prefix.to_ascii_lowercase()).take(MAX_CANDIDATES) {
                    self.report(service, CollisionEvidence::ReadsPrefix(known, variable));
                }
            } else {
                for (service, _) in splits(variable) {
                    self.report(&service, CollisionEvidence::ReadsVariable(known));
                }
            }
        }
    }

    /// Adds a finding, if the namespace has this Service and its `X_PORT` link can harm the container.
    fn report(&mut self, service: &str, evidence: CollisionEvidence) {
        let checked = self.checked;
        let Some(value) = checked.scope.links.get(service).and_then(|linked| linked.value("_PORT")) else { return };
        let variable = format!("{}_PORT", to_env_name(service));
        let cure =
            if matches!(evidence, CollisionEvidence::ReadsPrefix(..)) { Cure::TurnLinksOff } else { Cure::Either };
        if cure == Cure::Either && (checked.sets(&variable) || self.bare_names.is_overwritten(&variable)) {
            return;
        }
        let collision = Collision {
            severity: evidence.severity(),
            field: "image",
            variable: &variable,
            service,
            fact: format!("Service {service} sets {variable}={value} in container {}.", checked.container.name),
            cure,
            cause: evidence.describe(),
            file: None,
        };
        self.analysis.add_collision(checked, collision);
    }
}
