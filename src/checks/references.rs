//! Rules about names that a container refers to: `link-dependency`, `unresolved-reference`, and
//! the `link-collision` that the spec itself proves.

use super::{Analysis, Subject};
use crate::api::finding::{Rule, Severity};
use crate::inventory::Namespace;
use crate::inventory::pod::{ConfigMapUse, Expansion, Mention};
use crate::inventory::workload::Workload;
use crate::links::Str;
use crate::links::references::{Usage, Word};
use crate::links::variables::splits;

/// One place where a workload relies on a link.
#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    pub container: Str,
    pub path: String,
    pub variable: Str,
    /// `None` for a name that is built at run time.
    pub service: Option<Str>,
    /// It gets a URL where it wants a number.
    pub is_number: bool,
    /// A source that we can't read may set the name instead.
    pub is_doubtful: bool,
}

fn config_words<'a>(namespace: &'a Namespace, used: &'a ConfigMapUse) -> impl Iterator<Item = (&'a Str, &'a Word)> {
    let keys = namespace.config_maps.get(&used.name).into_iter().flat_map(|map| map.select(&used.keys));
    keys.flat_map(|key| key.words.iter().map(|word| (&key.name, word)))
}

/// Whether the container's own value takes the place of a link.
fn is_hidden(subject: &Subject, mention: &Mention) -> bool {
    match mention.expansion {
        // An `env` value is expanded before later entries exist, so only `envFrom` hides a link from it.
        Some(Expansion::Earlier) => subject.env_from_sets(&mention.name),
        _ => subject.sets(&mention.name),
    }
}

pub(super) fn check(subject: &Subject, analysis: &mut Analysis) {
    for mention in &subject.container.mentions {
        if let Some(usage) = mention.usage.filter(|_| !is_hidden(subject, mention)) {
            let is_expanded = matches!(mention.expansion, Some(Expansion::Earlier | Expansion::Final));
            let place = Place { field: &mention.path, within: String::new(), is_expanded };
            check_word(subject, &mention.name, usage, &place, analysis);
        }
        if let Some(cause) = unresolved(subject, mention) {
            let is_fatal = mention.path.ends_with("subPathExpr");
            let (severity, effect) = if is_fatal {
                (Severity::Error, "keeps the container from starting")
            } else {
                (Severity::Warning, "stays as text")
            };
            let message = format!("$({}) {effect}: {cause}", mention.name);
            analysis.findings.push(
                subject.finding(Rule::UnresolvedReference, severity, &mention.path, message).about(&mention.name, None),
            );
        }
    }
    for used in &subject.container.config_maps {
        for (key, word) in config_words(subject.scope.namespace, used).filter(|(_, word)| !subject.sets(&word.name)) {
            let place = Place {
                field: &used.path,
                within: format!(" in key {key} of ConfigMap {}", used.name),
                is_expanded: false,
            };
            check_word(subject, &word.name, word.usage, &place, analysis);
        }
    }
}

struct Place<'a> {
    field: &'a str,
    within: String,
    /// The kubelet puts the value in, so with links off there is no fallback.
    is_expanded: bool,
}

fn check_word(subject: &Subject, name: &Str, usage: Usage, place: &Place, analysis: &mut Analysis) {
    let (container, within, is_off) = (&subject.container.name, &place.within, subject.workload.links_field.is_off());
    let is_doubtful = subject.may_be_set_unseen(name);
    let mut depend = |service: Option<&str>| {
        let path = subject.path(place.field);
        analysis.dependencies.push(Dependency {
            container: container.clone(),
            path,
            variable: name.clone(),
            service: service.map(Into::into),
            is_number: usage == Usage::Number,
            is_doubtful,
        });
    };
    let mut found = Vec::new();
    if usage == Usage::Built && !subject.scope.links.is_empty() {
        depend(None);
        if !is_off {
            let message = format!(
                "Container {container} builds a variable's name around {name}{within}, so it may read any link. \
                 Have it use Services' DNS names before links are turned off."
            );
            found.push((Rule::LinkDependency, Severity::Note, None, message));
        }
    } else if let Some((service, link)) = subject.scope.link(name) {
        if usage == Usage::Number && !is_off {
            let message = format!(
                "Container {container} uses {name} as a number{within}, but Service {service} sets it to {}. \
                 Set {name} in env, or turn links off.",
                link.value
            );
            let severity = if is_doubtful { Severity::Warning } else { Severity::Error };
            found.push((Rule::LinkCollision, severity, Some(service), message));
        }
        if usage == Usage::Named || place.is_expanded {
            depend(Some(service));
            let (severity, advice) = match is_off {
                false => (
                    Severity::Note,
                    "Use the Service's DNS name, or set the variable in env, before links are turned off.",
                ),
                true => (
                    Severity::Warning,
                    "Links are off, so it doesn't get it. Use the Service's DNS name, or set the variable in env.",
                ),
            };
            let message =
                format!("Container {container} refers to {name}{within}, a link of Service {service}. {advice}");
            // With links off, `unresolved-reference` has already said it.
            if !(is_off && place.is_expanded) {
                found.push((Rule::LinkDependency, severity, Some(service), message));
            }
        }
    }
    let findings = found
        .into_iter()
        .map(|(rule, severity, service, text)| subject.finding(rule, severity, place.field, text).about(name, service));
    analysis.findings.extend(findings);
}

/// Why the kubelet will not expand this mention. `None` if it will, or if we can't know.
fn unresolved(subject: &Subject, mention: &Mention) -> Option<String> {
    let (name, container, namespace) = (mention.name.as_str(), subject.container, subject.scope.namespace);
    match mention.expansion? {
        Expansion::Never => {
            return Some("the kubelet expands nothing in this field. In a shell, write ${NAME} instead.".into());
        }
        Expansion::Probe => {
            return Some(
                "a probe's command sees only the container's own env. Set it there, or let a shell read ${NAME}."
                    .into(),
            );
        }
        Expansion::Earlier | Expansion::Final => {}
    }
    let may_be_set = subject.may_be_set_unseen(name) || container.optional.iter().any(|optional| optional.name == name);
    if may_be_set || subject.env_from_sets(name) || subject.scope.is_api_server_variable(name) {
        return None;
    }
    if let Some((service, _)) = subject.scope.link(name) {
        let cause = || {
            format!(
                "it is a link of Service {service}, and links are off. Set it in env, or use the Service's DNS name."
            )
        };
        return subject.workload.links_field.is_off().then(cause);
    }
    Some(match splits(name).find(|(service, _)| namespace.unlinked.contains(service)) {
        Some((service, _)) => {
            format!("Service {service} is headless or an ExternalName, and so gives no links. Use its DNS name.")
        }
        None => {
            "no earlier env entry, envFrom source or Service defines it. Define it first, or write $$( for a literal."
                .into()
        }
    })
}

/// For admission, where a workload may arrive before its Service or ConfigMap: whether it could
/// turn out to depend on a link.
pub fn may_depend_on_links(scope: &super::Scope, workload: &Workload) -> bool {
    workload.pod.containers.iter().any(|container| {
        let subject = Subject { scope, workload, container };
        let is_open = |name: &str| !name.starts_with("KUBERNETES_") && !subject.sets(name);
        let in_spec = container.mentions.iter().any(|mention| match (mention.usage, mention.expansion) {
            (None, _) | (Some(Usage::Number), None) => false,
            _ => !mention.name.starts_with("KUBERNETES_") && !is_hidden(&subject, mention),
        });
        let in_config = |used: &ConfigMapUse| {
            !scope.namespace.config_maps.contains_key(&used.name)
                || config_words(scope.namespace, used)
                    .any(|(_, word)| word.usage != Usage::Number && is_open(&word.name))
        };
        in_spec || container.config_maps.iter().any(in_config)
    })
}
