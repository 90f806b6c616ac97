//! Rules about names that a container refers to: `link-dependency`, `unresolved-reference`, and
//! the `link-collision` that the spec itself proves.

use super::{Analysis, CheckedContainer};
use crate::api::finding::{Finding, Rule, Severity};
use crate::inventory::Namespace;
use crate::inventory::template::{ConfigMapUse, Expansion, Mention};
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
    /// The container wants a number, and the link is a URL.
    pub wants_number: bool,
    /// A source that we can't read may set the name instead.
    pub may_be_overridden: bool,
}

/// The link-shaped words that a container can see in a ConfigMap, each with its key.
fn config_map_words<'a>(namespace: &'a Namespace, used: &'a ConfigMapUse) -> impl Iterator<Item = (&'a Str, &'a Word)> {
    let keys = namespace.config_maps.get(&used.name).into_iter().flat_map(|map| map.select(&used.keys));
    keys.flat_map(|key| key.words.iter().map(|word| (&key.name, word)))
}

/// Whether the container's own value takes the place of a link.
fn is_shadowed(checked: &CheckedContainer, mention: &Mention) -> bool {
    match mention.expansion {
        // An `env` value is expanded before later entries exist, so only `envFrom` hides a link from it.
        Some(Expansion::Earlier) => checked.env_from_sets(&mention.name),
        _ => checked.sets(&mention.name),
    }
}

pub(super) fn check(checked: &CheckedContainer, analysis: &mut Analysis) {
    for mention in &checked.container.mentions {
        if let Some(usage) = mention.usage
            && !is_shadowed(checked, mention)
        {
            let is_expanded = matches!(mention.expansion, Some(Expansion::Earlier | Expansion::Final));
            let reference = Reference {
                checked,
                name: &mention.name,
                usage,
                field: &mention.path,
                within: String::new(),
                is_expanded,
            };
            reference.check(analysis);
        }
        if let Some(finding) = unresolved_reference(checked, mention) {
            analysis.findings.push(finding);
        }
    }
    for used in &checked.container.config_maps {
        for (key, word) in config_map_words(checked.scope.namespace, used) {
            if checked.sets(&word.name) {
                continue;
            }
            let within = format!(" in key {key} of ConfigMap {}", used.name);
            let reference = Reference {
                checked,
                name: &word.name,
                usage: word.usage,
                field: &used.path,
                within,
                is_expanded: false,
            };
            reference.check(analysis);
        }
    }
}

/// One use of a link-shaped name that the container does not set itself.
struct Reference<'a> {
    checked: &'a CheckedContainer<'a>,
    name: &'a Str,
    usage: Usage,
    field: &'a str,
    /// For messages, the ConfigMap and key that hold the name. It is empty if the name is in the pod spec.
    within: String,
    /// The kubelet puts the value in, so with links off the program has no default to fall back on.
    is_expanded: bool,
}

impl Reference<'_> {
    fn check(&self, analysis: &mut Analysis) {
        let scope = self.checked.scope;
        let links_are_on = self.checked.has_links;
        if self.usage == Usage::Built && !scope.links.is_empty() {
            analysis.dependencies.push(self.dependency(None));
            if links_are_on {
                analysis.findings.push(self.built_name_finding());
            }
            return;
        }
        let Some((service, link)) = scope.link(self.name) else { return };
        if self.usage == Usage::Number && links_are_on {
            analysis.findings.push(self.collision_finding(service, &link.value));
        }
        if self.usage == Usage::Named || self.is_expanded {
            analysis.dependencies.push(self.dependency(Some(service)));
            // With links off, `unresolved-reference` already reports a name that the kubelet would expand.
            if links_are_on || !self.is_expanded {
                analysis.findings.push(self.dependency_finding(service));
            }
        }
    }

    fn dependency(&self, service: Option<&str>) -> Dependency {
        Dependency {
            container: self.checked.container.name.clone(),
            path: self.checked.path(self.field),
            variable: self.name.clone(),
            service: service.map(Into::into),
            wants_number: self.usage == Usage::Number,
            may_be_overridden: self.checked.unread_source_may_set(self.name),
        }
    }

    fn built_name_finding(&self) -> Finding {
        let Self { checked, name, within, .. } = self;
        let container = &checked.container.name;
        let message = format!(
            "Container {container} builds a variable's name around {name}{within}, so it may read any link. \
             Have it use Services' DNS names before links are turned off."
        );
        checked.finding(Rule::LinkDependency, Severity::Note, self.field, message).about(name, None)
    }

    fn collision_finding(&self, service: &str, value: &str) -> Finding {
        let Self { checked, name, within, .. } = self;
        let container = &checked.container.name;
        let message = format!(
            "Container {container} uses {name} as a number{within}, but Service {service} sets it to {value}. \
             Set {name} in env, or turn links off."
        );
        let severity = if checked.unread_source_may_set(name) { Severity::Warning } else { Severity::Error };
        checked.finding(Rule::LinkCollision, severity, self.field, message).about(name, Some(service))
    }

    fn dependency_finding(&self, service: &str) -> Finding {
        let Self { checked, name, within, .. } = self;
        let container = &checked.container.name;
        let (severity, advice) = if !checked.has_links {
            (
                Severity::Warning,
                "Links are off, so it doesn't get it. Use the Service's DNS name, or set the variable in env.",
            )
        } else {
            (Severity::Note, "Use the Service's DNS name, or set the variable in env, before links are turned off.")
        };
        let message = format!("Container {container} refers to {name}{within}, a link of Service {service}. {advice}");
        checked.finding(Rule::LinkDependency, severity, self.field, message).about(name, Some(service))
    }
}

fn unresolved_reference(checked: &CheckedContainer, mention: &Mention) -> Option<Finding> {
    let cause = why_unresolved(checked, mention)?;
    let (severity, effect) = if mention.path.ends_with("subPathExpr") {
        (Severity::Error, "keeps the container from starting")
    } else {
        (Severity::Warning, "stays as text")
    };
    let message = format!("$({}) {effect}: {cause}", mention.name);
    Some(checked.finding(Rule::UnresolvedReference, severity, &mention.path, message).about(&mention.name, None))
}

/// Why the kubelet will not expand this mention. `None` if it will, or if we can't know.
fn why_unresolved(checked: &CheckedContainer, mention: &Mention) -> Option<String> {
    let name = mention.name.as_str();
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
    let may_be_set = checked.unread_source_may_set(name)
        || checked.container.optional_env.iter().any(|optional| optional.name == name);
    if may_be_set || checked.env_from_sets(name) || checked.scope.is_api_server_variable(name) {
        return None;
    }
    if let Some((service, _)) = checked.scope.link(name) {
        if checked.has_links {
            return None;
        }
        return Some(format!(
            "it is a link of Service {service}, and links are off. Set it in env, or use the Service's DNS name."
        ));
    }
    Some(match splits(name).find(|(service, _)| checked.scope.namespace.unlinked.contains(service)) {
        Some((service, _)) => {
            format!("Service {service} is headless or an ExternalName, and so gives no links. Use its DNS name.")
        }
        None => {
            "no earlier env entry, envFrom source or Service defines it. Define it first, or write $$( for a literal."
                .into()
        }
    })
}

/// Whether the workload could turn out to depend on a link. Admission asks this, because there a
/// workload may arrive before its Service or ConfigMap.
pub fn may_depend_on_links(scope: &super::Scope, workload: &Workload) -> bool {
    workload.template.containers.iter().any(|container| {
        let checked = CheckedContainer { scope, workload, container, has_links: true };
        container.mentions.iter().any(|mention| mention_may_need_link(&checked, mention))
            || container.config_maps.iter().any(|used| config_map_may_need_link(&checked, used))
    })
}

fn mention_may_need_link(checked: &CheckedContainer, mention: &Mention) -> bool {
    let Some(usage) = mention.usage else { return false };
    // A program that itself reads the name as a number is harmed by the link, and doesn't need it.
    if usage == Usage::Number && mention.expansion.is_none() {
        return false;
    }
    !mention.name.starts_with("KUBERNETES_") && !is_shadowed(checked, mention)
}

fn config_map_may_need_link(checked: &CheckedContainer, used: &ConfigMapUse) -> bool {
    let namespace = checked.scope.namespace;
    // A ConfigMap that hasn't arrived yet may hold anything.
    if !namespace.config_maps.contains_key(&used.name) {
        return true;
    }
    config_map_words(namespace, used).any(|(_, word)| {
        word.usage != Usage::Number && !word.name.starts_with("KUBERNETES_") && !checked.sets(&word.name)
    })
}
