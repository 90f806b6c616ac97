//! `scan` as a kustomize component, so that the source says what the cluster does.
//!
//! The patches are JSON patches. A strategic merge, however small, makes kustomize collapse list
//! entries that share a key, such as port 53 over both UDP and TCP.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use serde_json::{Value, json};

use super::{clean, yaml_document};
use crate::api::report::{Reason, State, WorkloadReport};
use crate::checks::Dependency;
use crate::cli::scan::Scan;
use crate::inventory::Namespace;
use crate::inventory::workload::{LinksField, Workload};
use crate::links::variables::to_env_name;

const HEADER: &str = "\
# Turns service links off. Save this as servicelinks/kustomization.yaml, and add to your own:
#   components: [servicelinks]
# \"No reference found\" is not \"safe\": a program may read a link that only its image names.
";

pub fn write(scan: &Scan, out: &mut impl Write) -> io::Result<()> {
    out.write_all(HEADER.as_bytes())?;
    let rows = || scan.plans.iter().flat_map(|plan| plan.report.workloads.iter().map(move |row| (plan, row)));
    let mut namesakes = HashMap::<_, usize>::new();
    rows().for_each(|(_, row)| *namesakes.entry((row.kind, &row.name)).or_default() += 1);
    let mut patches = Vec::new();
    for (plan, row) in rows() {
        let name = plan.report.name.as_str();
        let Some(namespace) = scan.snapshot.inventory.namespaces.get(name) else { continue };
        let Some(workload) =
            namespace.workload(row.kind, &row.name).filter(|workload| workload.links_field != LinksField::OwnersFalse)
        else {
            continue;
        };
        let dependencies = plan.dependencies.get(&(row.kind, workload.name.clone())).map_or(&[][..], Vec::as_slice);
        let (subject, title) =
            (Subject { workload, namespace, dependencies }, clean(format_args!("{} {name}/{}", row.kind, row.name)));
        match subject.operations(row) {
            Ok(operations) => {
                subject.cautions().iter().try_for_each(|text| writeln!(out, "# REVIEW {title}: {}", clean(text)))?;
                let mut target = json!({"kind": row.kind, "name": pattern(&row.name)});
                // A base often has no namespace until an overlay gives it one, so it is named only where needed.
                if namesakes.get(&(row.kind, &row.name)) > Some(&1) {
                    target["namespace"] = pattern(name).into();
                }
                let lines: String = operations.iter().map(|operation| format!("- {}\n", ascii(operation))).collect();
                patches.push(json!({"target": target, "patch": lines}));
            }
            Err(cause) => writeln!(out, "# No patch for {title}: {}", clean(cause))?,
        }
    }
    let component = json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": patches});
    out.write_all(yaml_document(&component)?.as_bytes())
}

/// A target's name is a regular expression.
fn pattern(name: &str) -> String {
    name.chars()
        .map(
            |c| {
                if c.is_ascii_alphanumeric() || c == '-' { c.to_string() } else { format!("\\x{{{:x}}}", u32::from(c)) }
            },
        )
        .collect()
}

/// JSON is YAML too, but only once what YAML takes for a line break is escaped.
fn ascii(value: &Value) -> String {
    value
        .to_string()
        .chars()
        .map(|c| if (' '..='~').contains(&c) { c.to_string() } else { format!("\\U{:08x}", u32::from(c)) })
        .collect()
}

struct Subject<'a> {
    workload: &'a Workload,
    namespace: &'a Namespace,
    dependencies: &'a [Dependency],
}

impl Subject<'_> {
    fn operations(&self, row: &WorkloadReport) -> Result<Vec<Value>, String> {
        let workload = self.workload;
        let is_held = matches!(row.state, State::RolledBack | State::RollingBack | State::RemovedByOwner);
        let is_owned = workload.owner.is_some() || row.reason == Some(Reason::Owned);
        if is_held || is_owned || workload.ignored || workload.links_field == LinksField::True {
            return Err(row.message.clone());
        }
        let spec = workload.kind.pointer("spec");
        let add = |path: String, value: Value| json!({"op": "add", "path": path, "value": value});
        let mut operations = Vec::new();
        for container in &workload.pod.containers {
            // An init container that mounts a script often only copies it, for another container to run.
            let is_handed_on = |found: &Dependency| {
                found.path.contains("initContainers")
                    && found.path.ends_with(']')
                    && found.path.contains(".volumeMounts")
                    && container.env_from.is_empty()
            };
            let mut env = BTreeMap::new();
            for found in
                self.dependencies.iter().filter(|found| found.container == container.name || is_handed_on(found))
            {
                env.insert(&found.variable, self.value(found)?);
            }
            let path = format!("{spec}/{}/{}", container.list(), container.index);
            if !env.is_empty() {
                operations.push(json!({"op": "test", "path": format!("{path}/name"), "value": container.name}));
                operations.extend((!container.has_env).then(|| add(format!("{path}/env"), json!([]))));
            }
            // First, where every $(VAR) sees them and any entry of the container's own wins.
            let entries = env.iter().map(|(name, value)| json!({"name": name, "value": value}));
            operations.extend(entries.enumerate().map(|(at, entry)| add(format!("{path}/env/{at}"), entry)));
        }
        operations.push(add(format!("{spec}/enableServiceLinks"), false.into()));
        Ok(operations)
    }

    /// What the link would be if it held the Service's DNS name.
    fn value(&self, found: &Dependency) -> Result<String, String> {
        let Dependency { path, variable, .. } = found;
        let Some(service) = &found.service else {
            return Err(format!(
                "{path} builds names around {variable} at run time, so the links that it needs can't be listed."
            ));
        };
        if found.is_number {
            return Err(format!("{path} wants a number from {variable}, and the link is a URL. Set it by hand."));
        }
        if found.is_doubtful && *variable == format!("{}_PORT", to_env_name(service)) {
            return Err(format!(
                "an envFrom source that was not read may set {variable}, and a patch would override it."
            ));
        }
        let links = &self.namespace.links;
        let linked = links.get(service).filter(|_| links.services_defining(variable).count() == 1);
        let value = linked
            .and_then(|linked| linked.with_host(service).value(variable.strip_prefix(to_env_name(service).as_str())?));
        value
            .map(Into::into)
            .ok_or_else(|| format!("two Services give {variable}, so which one it means can't be told."))
    }

    fn cautions(&self) -> Vec<String> {
        let mut used = self.workload.pod.containers.iter().flat_map(|container| &container.config_maps);
        let unseen = used.find(|used| !self.namespace.config_maps.contains_key(&used.name));
        let mut cautions = Vec::from_iter(
            unseen.map(|used| format!("ConfigMap {} was not seen, and may refer to a link.", used.name)),
        );
        if !self.dependencies.is_empty() {
            cautions
                .push("its links now hold DNS names. Check that it doesn't need an IP, or run before DNS does.".into());
        }
        if self.dependencies.iter().any(|found| found.is_doubtful) {
            cautions
                .push("the new entries override any of the same name in envFrom sources that were not read.".into());
        }
        cautions
    }
}
