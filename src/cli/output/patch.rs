//! `scan` as strategic-merge patches for kustomize, so that the source says what the cluster does.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::{clean, yaml_document};
use crate::api::report::{Reason, State, WorkloadReport};
use crate::checks::Dependency;
use crate::cli::scan::Scan;
use crate::inventory::Namespace;
use crate::inventory::workload::{Setting, Workload};
use crate::links::variables::{Linked, shout};

const HEADER: &str = "\
# Turns service links off. Save this beside your kustomization.yaml, and add to that:
#   patches:
#     - path: servicelinks.yaml
# \"No reference found\" is not \"safe\": a program may read a link that only its image names.
";

pub fn write(scan: &Scan, out: &mut impl Write) -> io::Result<()> {
    out.write_all(HEADER.as_bytes())?;
    for plan in &scan.plans {
        let name = plan.report.name.as_str();
        let Some(namespace) = scan.survey.inventory.namespaces.get(name) else { continue };
        for report in &plan.report.workloads {
            let Some(workload) =
                namespace.workload(report.kind, &report.name).filter(|workload| workload.setting != Setting::Theirs)
            else {
                continue;
            };
            let origin = scan.survey.origin(name, workload.kind.into(), &workload.name);
            let subject = Subject {
                workload,
                namespace,
                written_namespace: origin.is_none_or(|origin| origin.has_namespace).then_some(name),
                api_version: origin.map_or(workload.kind.api_version(), |origin| &origin.api_version),
                dependencies: plan.dependencies.get(&(workload.kind, workload.name.clone())).map_or(&[], Vec::as_slice),
            };
            let title = format!("{} {name}/{}", workload.kind, workload.name);
            match subject.patch(report) {
                Ok(patch) => {
                    let comments: String = subject
                        .cautions()
                        .iter()
                        .map(|text| format!("# REVIEW {}: {}\n", clean(&title), clean(text)))
                        .collect();
                    out.write_all(yaml_document(&patch)?.replacen('\n', &format!("\n{comments}"), 1).as_bytes())?;
                }
                Err(cause) => writeln!(out, "# No patch for {}: {}", clean(title), clean(cause))?,
            }
        }
    }
    Ok(())
}

struct Subject<'a> {
    workload: &'a Workload,
    namespace: &'a Namespace,
    /// A patch must name its target just as the source does.
    written_namespace: Option<&'a str>,
    api_version: &'a str,
    dependencies: &'a [Dependency],
}

impl Subject<'_> {
    fn patch(&self, report: &WorkloadReport) -> Result<Value, String> {
        let workload = self.workload;
        let is_held = matches!(report.state, State::RolledBack | State::RollingBack | State::RemovedByOwner);
        if is_held
            || workload.ignored
            || workload.owner.is_some()
            || workload.setting == Setting::On
            || report.reason == Some(Reason::Owned)
        {
            return Err(report.message.clone());
        }
        let mut spec = json!({"enableServiceLinks": false});
        let mut lists: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for container in &workload.pod.containers {
            let mut env = BTreeMap::new();
            for dependency in self.dependencies.iter().filter(|dependency| dependency.container == container.name) {
                let variable = &dependency.variable;
                if container.sets.contains(variable)
                    || container.optional.iter().any(|optional| optional.name == variable)
                {
                    return Err(format!(
                        "{} reads the link {variable}, which env also sets. Edit that by hand.",
                        dependency.path
                    ));
                }
                env.insert(variable, self.value(dependency)?);
            }
            // Kustomize puts a patch's entries first, which is where $(VAR) needs them.
            let env: Vec<_> = env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
            if !env.is_empty() {
                lists.entry(container.list()).or_default().push(json!({"name": container.name, "env": env}));
            }
        }
        if !lists.is_empty() && self.api_version != workload.kind.api_version() {
            return Err(format!(
                "kustomize can't merge the containers of {}. Move it to {} first.",
                self.api_version,
                workload.kind.api_version()
            ));
        }
        for (list, patched) in lists {
            // It would move the containers that a patch names to the front, too, so name them all, in order.
            let in_order =
                workload.pod.containers.iter().filter(|container| container.list() == list).map(|container| {
                    patched
                        .iter()
                        .find(|entry| entry["name"] == container.name.as_str())
                        .cloned()
                        .unwrap_or_else(|| json!({"name": container.name}))
                });
            spec[list] = in_order.collect();
        }
        let mut patch = workload.kind.nest(json!({"spec": spec}));
        patch["apiVersion"] = self.api_version.into();
        patch["kind"] = json!(workload.kind);
        patch["metadata"] = json!({"name": workload.name});
        if let Some(namespace) = self.written_namespace {
            patch["metadata"]["namespace"] = namespace.into();
        }
        Ok(patch)
    }

    /// What the link would be if it held the Service's DNS name.
    fn value(&self, Dependency { path, variable, service, .. }: &Dependency) -> Result<String, String> {
        let service = service.as_ref().ok_or_else(|| {
            format!("{path} builds names around {variable} at run time, so the links that it needs can't be listed.")
        })?;
        let host = self.written_namespace.map_or(service.to_string(), |namespace| format!("{service}.{namespace}.svc"));
        let linked = self.namespace.links.get(service).filter(|_| self.namespace.links.givers(variable).count() == 1);
        let value = linked
            .map(|linked| Linked::at(linked, &host))
            .and_then(|linked| linked.value(variable.strip_prefix(shout(service).as_str())?));
        value
            .map(Into::into)
            .ok_or_else(|| format!("two Services give {variable}, so which one it means can't be told."))
    }

    fn cautions(&self) -> Vec<String> {
        let containers = || self.workload.pod.containers.iter();
        let unseen = containers()
            .flat_map(|container| &container.config_maps)
            .find(|used| !self.namespace.config_maps.contains_key(&used.name));
        let mut cautions = Vec::from_iter(
            unseen.map(|used| format!("ConfigMap {} was not seen, and may refer to a link.", used.name)),
        );
        if !self.dependencies.is_empty() {
            cautions
                .push("its links now hold DNS names. Check that it doesn't need an IP, or run before DNS does.".into());
            if containers().flat_map(|container| &container.env_from).any(|source| source.config_map.is_none()) {
                cautions.push("these entries override any of the same name in its Secrets.".into());
            }
        }
        cautions
    }
}
