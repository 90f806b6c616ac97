//! The whole environment of one container, resolved as the kubelet would. What only the node can
//! know stays unknown.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, EnvVar, EnvVarSource};
use serde::Serialize;

use super::expand::{expand, references};
use super::services::{API_SERVER, Links};
use super::variables::{LinkedService, UNKNOWN_IP};

/// Expansion can double a value with every entry. The kernel refuses any string over 128 KiB.
const LONGEST: usize = 1 << 20;

/// The `data` of the ConfigMaps that could be read, by name.
pub type ConfigMaps = BTreeMap<String, BTreeMap<String, String>>;

pub struct Surroundings<'a> {
    pub namespace: &'a str,
    pub links: &'a Links,
    pub api_server: &'a LinkedService,
    pub config_maps: &'a ConfigMaps,
}

#[derive(Serialize, Clone, Debug, PartialEq)]
pub struct Definition {
    /// `None` where it can't be known.
    pub value: Option<String>,
    pub origin: String,
    /// For an unknown value, what is known of it: its text with `<placeholders>`, or the candidates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Definition {
    fn known(value: &str, origin: String) -> Self {
        Self { value: Some(value.into()), origin, hint: None }
    }

    fn unknown(hint: String, origin: String) -> Self {
        Self { value: None, origin, hint: Some(hint) }
    }

    pub fn text(&self) -> &str {
        self.value.as_deref().or(self.hint.as_deref()).unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub struct Environment {
    /// Each name's definitions, weakest first: the last is the one that the container gets.
    pub variables: BTreeMap<String, Vec<Definition>>,
    pub command: Vec<String>,
    pub args: Vec<String>,
    /// Sources that may set further names.
    pub unread: Vec<String>,
}

impl Environment {
    pub fn new(container: &Container, around: &Surroundings, links_on: bool) -> Self {
        let mut this = Self::default();
        this.add_links(around, links_on);
        for source in container.env_from.iter().flatten() {
            let prefix = source.prefix.as_deref().unwrap_or_default();
            if let Some(map) = &source.config_map_ref {
                let origin = format!("configmap/{}", map.name);
                match around.config_maps.get(&map.name) {
                    Some(data) => data.iter().for_each(|(key, value)| {
                        this.define(format!("{prefix}{key}"), Definition::known(value, origin.clone()))
                    }),
                    None => this.unread.push(origin),
                }
            }
            this.unread.extend(source.secret_ref.iter().map(|secret| format!("secret/{}", secret.name)));
        }
        for var in container.env.iter().flatten() {
            if let Some(definition) = this.declared(var, around) {
                this.define(var.name.clone(), definition);
            }
        }
        let expanded =
            |list: &Option<Vec<String>>| list.iter().flatten().map(|text| this.expanded(text).text().into()).collect();
        (this.command, this.args) = (expanded(&container.command), expanded(&container.args));
        this
    }

    pub fn get(&self, name: &str) -> Option<&Definition> {
        self.variables.get(name)?.last()
    }

    fn define(&mut self, name: String, definition: Definition) {
        self.variables.entry(name).or_default().push(definition);
    }

    fn add_links(&mut self, around: &Surroundings, links_on: bool) {
        let local =
            around.links.iter().filter(|_| links_on).map(|(name, service)| (name, service, format!("service/{name}")));
        let is_replaced = links_on && around.links.get(API_SERVER).is_some();
        let api_server =
            (!is_replaced).then(|| (API_SERVER, around.api_server, format!("service/default/{API_SERVER}")));
        for (name, service, origin) in local.chain(api_server) {
            for variable in service.variables(name) {
                let definition = match self.variables.remove(variable.name.as_str()).and_then(|mut rival| rival.pop()) {
                    Some(rival) => Definition::unknown(
                        format!("<{} or {}>", rival.text(), variable.value),
                        format!("{} or {origin}", rival.origin),
                    ),
                    None if variable.value.contains(UNKNOWN_IP) => {
                        Definition::unknown(variable.value.into(), origin.clone())
                    }
                    None => Definition::known(&variable.value, origin.clone()),
                };
                self.define(variable.name.into(), definition);
            }
        }
    }

    fn declared(&self, var: &EnvVar, around: &Surroundings) -> Option<Definition> {
        match (&var.value_from, var.value.as_deref().unwrap_or_default()) {
            (Some(source), "") => from_source(source, around).map(|mut definition| {
                // If an optional source lacks the key, what the name had before shows through.
                if let (true, Some(hint), Some(weaker)) = (is_optional(var), &mut definition.hint, self.get(&var.name))
                {
                    *hint = format!("{hint} or {}", weaker.text());
                }
                definition
            }),
            (_, text) => Some(self.expanded(text)),
        }
    }

    fn expanded(&self, text: &str) -> Definition {
        let inserted: usize = references(text).filter_map(|name| self.get(name)).map(|found| found.text().len()).sum();
        if inserted > LONGEST {
            return Definition::unknown("<too long for any container to start>".into(), "env".into());
        }
        // A name that we don't have may still come from a source that we didn't read.
        let is_known =
            references(text).all(|name| self.get(name).map_or(self.unread.is_empty(), |found| found.value.is_some()));
        let value = expand(text, |name| self.get(name).map(Definition::text));
        if is_known { Definition::known(&value, "env".into()) } else { Definition::unknown(value, "env".into()) }
    }
}

/// Whether the entry defines nothing when its source lacks the key.
pub fn is_optional(var: &EnvVar) -> bool {
    var.value_from.as_ref().is_some_and(|from| {
        let config_map = from.config_map_key_ref.as_ref().and_then(|source| source.optional);
        let secret = from.secret_key_ref.as_ref().and_then(|source| source.optional);
        let file = from.file_key_ref.as_ref().and_then(|source| source.optional);
        config_map.or(secret).or(file) == Some(true)
    })
}

fn from_source(source: &EnvVarSource, around: &Surroundings) -> Option<Definition> {
    if let Some(map) = &source.config_map_key_ref {
        let origin = format!("configmap/{}", map.name);
        return match around.config_maps.get(&map.name).and_then(|data| data.get(&map.key)) {
            Some(value) => Some(Definition::known(value, origin)),
            None if map.optional == Some(true) && around.config_maps.contains_key(&map.name) => None,
            None => Some(Definition::unknown(format!("<key {}, not found>", map.key), origin)),
        };
    }
    Some(match (&source.secret_key_ref, &source.field_ref, &source.resource_field_ref) {
        (Some(secret), ..) => {
            Definition::unknown(format!("<key {}, not read>", secret.key), format!("secret/{}", secret.name))
        }
        (_, Some(field), _) if field.field_path == "metadata.namespace" => {
            Definition::known(around.namespace, "field/metadata.namespace".into())
        }
        (_, Some(field), _) => {
            Definition::unknown(format!("<{}>", field.field_path), format!("field/{}", field.field_path))
        }
        (.., Some(resource)) => {
            Definition::unknown(format!("<{}>", resource.resource), format!("resource/{}", resource.resource))
        }
        _ => Definition::unknown("<from a file>".into(), "file".into()),
    })
}
