//! Fills an inventory once, from a cluster or from files.

use std::collections::HashMap;
use std::path::PathBuf;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Method;

use super::Error;
use super::manifest::{Manifest, Origin, Reader};
use super::output::Progress;
use crate::api::finding::{Finding, Source as Place};
use crate::cluster::client::{ApiError, Client, path_of};
use crate::cluster::{list, now};
use crate::inventory::source::Source;
use crate::inventory::{Inventory, Record};
use crate::links::Str;
use crate::links::services::API_SERVER;

#[derive(Default)]
pub struct Survey {
    pub inventory: Inventory,
    /// By namespace, kind and name. Empty for a cluster.
    origins: HashMap<(Str, &'static str, Str), Origin>,
    /// What keeps the result from being trusted.
    pub errors: Vec<String>,
    /// What it lacks, but can do without.
    pub warnings: Vec<String>,
}

/// A patch of an object rather than the object, which must not take its place.
fn is_fragment(manifest: &Manifest) -> bool {
    match &manifest.item.record {
        Record::Workload(workload) => {
            workload.pod.containers.is_empty()
                || workload.pod.containers.iter().any(|container| container.image.is_empty())
        }
        Record::Service(..) => manifest.object["spec"]["ports"].is_null(),
        _ => false,
    }
}

impl Survey {
    /// `keep` sees each object that is scanned, before it is dropped.
    pub fn of_files(paths: &[PathBuf], namespace: &str, mut keep: impl FnMut(&Manifest)) -> Self {
        let (mut survey, mut progress, now) = (Self::default(), Progress::new(), now());
        let mut each = |manifest: Manifest| {
            let is_fragment = is_fragment(&manifest);
            let (source, item, origin) = (manifest.source, &manifest.item, &manifest.origin);
            progress.show(format_args!("Read {} objects", survey.origins.len()));
            let key = (item.namespace.clone(), source.kind(), item.name.clone());
            let place = |origin: &Origin| format!("{}:{}", origin.file, origin.lines.first);
            if let Some(last) =
                survey.origins.get(&key).map(place).filter(|last| source != Source::Namespace && *last != place(origin))
            {
                let (kind, name, here) = (source.kind(), &item.name, place(origin));
                let used = if is_fragment { &last } else { &here };
                let advice = "For a kustomize tree, scan the output of `kustomize build`";
                survey
                    .warnings
                    .push(format!("{kind} {name} is at both {last} and {here}; only {used} is scanned. {advice}"));
                if is_fragment {
                    return;
                }
                survey.inventory.remove(source, &item.namespace, name, u64::MAX);
            }
            if matches!(&item.record, Record::Workload(workload) if workload.pod.containers.is_empty()) {
                let (kind, name, here) = (source.kind(), &item.name, place(origin));
                survey
                    .warnings
                    .push(format!("{here}: {kind} {name} has no containers, so no reference can be found in it"));
            }
            keep(&manifest);
            survey.origins.insert(key, manifest.origin);
            survey.inventory.apply(source, manifest.item, now);
        };
        let mut reader = Reader::new(namespace, &mut each);
        reader.read_paths(paths);
        let errors = reader.errors;
        Self { errors, ..survey }
    }

    /// `namespace` is `None` for all of them.
    pub async fn of_cluster(
        client: &Client,
        namespace: Option<&str>,
        sources: impl Iterator<Item = Source>,
    ) -> Result<Self, Error> {
        let (mut survey, mut progress, now) = (Self::default(), Progress::new(), now());
        if let Some(name) = namespace {
            // Someone who may read only their own namespace gets by without either of these.
            for (source, namespace, name) in [(Source::Namespace, "", name), (Source::Service, "default", API_SERVER)] {
                match client.send(Method::GET, &path_of(source, namespace, name), None).await {
                    Ok(json) => drop(survey.inventory.apply(source, list::reduce(source, &json)?.0, now)),
                    Err(error)
                        if error.code() == Some(403) || (error.code() == Some(404) && source == Source::Service) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            survey.inventory.namespaces.entry(name.into()).or_default();
        }
        let sources =
            sources.filter(|source| namespace.is_none() || source.is_namespaced() || *source == Source::ClusterPolicy);
        let fetch = |source| {
            let (client, namespace) = (client.clone(), namespace.map(String::from));
            tokio::spawn(async move { (source, list::items(&client, source, namespace.as_deref(), |item| item).await) })
        };
        let mut lists: FuturesUnordered<_> = sources.map(fetch).collect();
        let (total, mut forbidden) = (lists.len(), Vec::new());
        loop {
            progress.show(format_args!("Listed {} of {total} kinds", total - lists.len()));
            let Ok(next) = tokio::time::timeout(Progress::PERIOD, lists.next()).await else { continue };
            let Some(done) = next else { break };
            match done.map_err(ApiError::malformed)? {
                (source, Ok(listing)) => {
                    survey.errors.extend(listing.unreadable.iter().map(ToString::to_string));
                    listing.items.into_iter().for_each(|item| drop(survey.inventory.apply(source, item, now)));
                }
                (source, Err(error)) if error.code() == Some(404) && (source.is_ours() || source.is_optional()) => {}
                (Source::Service, Err(error)) if error.code() == Some(403) => {
                    survey.errors.push("may not list services, so no link is known".into())
                }
                (source, Err(error)) if error.code() == Some(403) => forbidden.push(source),
                (_, Err(error)) => return Err(error.into()),
            }
        }
        // The API server refuses before it looks, so a CRD that isn't installed is "forbidden" too.
        let mut unread = Vec::new();
        for source in forbidden {
            let is_absent = (source.is_ours() || source.is_optional())
                && client.serves(source).await.is_ok_and(|is_served| !is_served);
            unread.extend((!is_absent).then_some(source.plural()));
        }
        unread.sort_unstable();
        survey.warnings.extend(
            (!unread.is_empty()).then(|| format!("may not list {}; carried on without them", unread.join(", "))),
        );
        Ok(survey)
    }

    fn origin(&self, namespace: &str, kind: &str, name: &str) -> Option<&Origin> {
        let kind = Source::all().find(|source| source.kind() == kind)?.kind();
        self.origins.get(&(namespace.into(), kind, name.into()))
    }

    pub fn place(&self, namespace: &str, finding: &Finding) -> Option<Place> {
        // A finding about a namespace that no file declares is shown at the namespace's first Service.
        let stand_in = || {
            let (service, _) = self.inventory.namespaces.get(namespace)?.links.iter().next()?;
            self.origin(namespace, "Service", service).filter(|_| finding.kind == "Namespace")
        };
        let origin = self.origin(namespace, &finding.kind, &finding.name).or_else(stand_in)?;
        Some(Place { file: origin.file.to_string(), line: origin.lines.of(&finding.path) })
    }
}
