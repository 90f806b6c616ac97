//! The `link-dependency` and `link-collision` findings whose evidence is inside a container's image.

use std::collections::BTreeSet;

use compact_str::format_compact;

use super::collisions::{Collision, Cure};
use super::references::BareNames;
use super::{Analysis, Basis, CheckedContainer, Dependency, Link};
use crate::api::finding::{Finding, Rule, Severity};
use crate::api::image::{Form, FoundName};
use crate::links::Str;
use crate::links::image_names::{Meaning, meanings};
use crate::links::variables::is_bare_name;

pub(super) fn check(checked: &CheckedContainer, bare_names: &BareNames, analysis: &mut Analysis) {
    let Some(image) = checked.scope.namespace.image(&checked.container.image) else { return };
    if let Some(limit) = image.past_limit {
        analysis.unchecked.get_or_insert_with(|| format!("The result for its image {limit}."));
    }
    let mut seen = BTreeSet::new();
    for name in &image.names {
        if !analysis.take_steps(checked.steps_for_a_word()) {
            return;
        }
        let evidence = NameInImage { checked, name };
        if let Some(service) = checked.scope.cut_service_of(&format_compact!("{}{}", name.prefix, name.suffix)) {
            let cause =
                || format!("Its image may name a port of Service {service}, which has more ports than are kept.");
            analysis.unchecked.get_or_insert_with(cause);
        }
        for meaning in meanings(name, checked.scope.links) {
            let (Meaning::Link { variable, .. } | Meaning::Built(variable)) = &meaning;
            if checked.sets(variable) || !seen.insert(variable.clone()) {
                continue;
            }
            match meaning {
                Meaning::Link { service, variable } if is_bare_name(&variable, service) => {
                    if !bare_names.is_overwritten(&variable) {
                        evidence.add_collision(service, &variable, analysis);
                    }
                }
                Meaning::Link { service, variable } => {
                    evidence.add_dependency(Link::Strong { service: service.into() }, variable, analysis);
                }
                Meaning::Built(piece) => evidence.add_dependency(Link::Built, piece, analysis),
            }
        }
    }
}

/// One name in one container's image.
struct NameInImage<'a> {
    checked: &'a CheckedContainer<'a>,
    name: &'a FoundName,
}

impl NameInImage<'_> {
    fn add_dependency(&self, link: Link, variable: Str, analysis: &mut Analysis) {
        let CheckedContainer { container, has_links, .. } = *self.checked;
        let file = &self.name.file;
        let what = match link.service() {
            Some(service) => format!("names {variable} in {file}, a link of Service {service}"),
            None => format!("builds a variable's name around {variable} in {file}, so it may read any link"),
        };
        let (severity, advice) = if has_links {
            (
                Severity::Note,
                "Have it use the Service's DNS name, or set the variable in env, before links are turned off.",
            )
        } else {
            (Severity::Warning, "Links are off, so it doesn't get it. If it needs it, set the variable in env.")
        };
        // With links off, the pod may well set the whole name itself.
        if has_links || link != Link::Built {
            let message = format!("The image of container {} {what}. {advice}", container.name);
            analysis
                .add_finding(self.finding(Rule::LinkDependency, severity, message).about(&variable, link.service()));
        }
        analysis.dependencies.push(Dependency {
            container: container.name.clone(),
            path: self.checked.path("image"),
            may_be_overridden: self.checked.unread_source_may_set(&variable),
            variable,
            link,
            basis: Basis::Mention,
            file: Some(file.clone()),
        });
    }

    fn add_collision(&self, service: &str, variable: &str, analysis: &mut Analysis) {
        let CheckedContainer { scope, container, has_links, .. } = *self.checked;
        let Some((_, link)) = scope.link(variable).filter(|_| has_links) else { return };
        let file = &self.name.file;
        let (severity, cause) = match self.name.form {
            Form::Variable if file == "ENV" => {
                (Severity::Warning, "That overrides the number in its image's ENV.".into())
            }
            Form::Variable => (Severity::Warning, format!("Its image reads that variable, in {file}.")),
            _ => (Severity::Note, format!("Its image has that name in {file}, and may read it as a number.")),
        };
        let fact = format!("Service {service} sets {variable}={} in container {}.", link.value, container.name);
        let collision = Collision {
            severity,
            field: "image",
            variable,
            service,
            fact,
            cure: Cure::Either,
            cause,
            file: Some(file),
        };
        analysis.add_collision(self.checked, collision);
    }

    fn finding(&self, rule: Rule, severity: Severity, message: String) -> Finding {
        Finding {
            image: Some(self.checked.container.image.to_string()),
            file: Some(self.name.file.to_string()),
            ..self.checked.finding(rule, severity, "image", message)
        }
    }
}
