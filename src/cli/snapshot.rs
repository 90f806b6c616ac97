//! Fills an inventory once, from a cluster or from files.

use std::collections::HashMap;
use std::path::PathBuf;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Method;

use super::Error;
use super::output::Progress;
use crate::api::error::{ApiError, ErrorKind};
use crate::api::finding::{Finding, SourceLocation};
use crate::cluster::client::Client;
use crate::cluster::paths::path_of;
use crate::cluster::{list, now};
use crate::inventory::resource::Resource;
use crate::inventory::{Inventory, Record};
use crate::links::Str;
use crate::links::services::API_SERVER;
use crate::manifests::{Manifest, Origin, Reader};

#[derive(Default)]
pub struct Snapshot {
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

impl Snapshot {
    /// `keep` sees each object that is scanned, before it is dropped.
    pub fn of_files(paths: &[PathBuf], namespace: &str, mut keep: impl FnMut(&Manifest)) -> Self {
        let (mut snapshot, mut progress, now) = (Self::default(), Progress::new(), now());
        let mut each = |manifest: Manifest| {
            let is_fragment = is_fragment(&manifest);
            let (resource, item, origin) = (manifest.resource, &manifest.item, &manifest.origin);
            progress.show(format_args!("Read {} objects", snapshot.origins.len()));
            let key = (item.namespace.clone(), resource.kind(), item.name.clone());
            let place = |origin: &Origin| format!("{}:{}", origin.file, origin.lines.first);
            if let Some(last) = snapshot
                .origins
                .get(&key)
                .map(place)
                .filter(|last| resource != Resource::Namespace && *last != place(origin))
            {
                let (kind, name, here) = (resource.kind(), &item.name, place(origin));
                let used = if is_fragment { &last } else { &here };
                let advice = "For a kustomize tree, scan the output of `kustomize build`";
                snapshot
                    .warnings
                    .push(format!("{kind} {name} is at both {last} and {here}; only {used} is scanned. {advice}"));
                if is_fragment {
                    return;
                }
                snapshot.inventory.remove(resource, &item.namespace, name, u64::MAX);
            }
            if matches!(&item.record, Record::Workload(workload) if workload.pod.containers.is_empty()) {
                let (kind, name, here) = (resource.kind(), &item.name, place(origin));
                snapshot
                    .warnings
                    .push(format!("{here}: {kind} {name} has no containers, so no reference can be found in it"));
            }
            keep(&manifest);
            snapshot.origins.insert(key, manifest.origin);
            snapshot.inventory.apply(resource, manifest.item, now);
        };
        let mut reader = Reader::new(namespace, &mut each);
        reader.read_paths(paths);
        let errors = reader.errors;
        Self { errors, ..snapshot }
    }

    /// `namespace` is `None` for all of them.
    pub async fn of_cluster(
        client: &Client,
        namespace: Option<&str>,
        sources: impl Iterator<Item = Resource>,
    ) -> Result<Self, Error> {
        let (mut snapshot, mut progress, now) = (Self::default(), Progress::new(), now());
        if let Some(name) = namespace {
            // Someone who may read only their own namespace gets by without either of these.
            for (resource, namespace, name) in
                [(Resource::Namespace, "", name), (Resource::Service, "default", API_SERVER)]
            {
                match client.send(Method::GET, &path_of(resource, namespace, name), None).await {
                    Ok(json) => drop(snapshot.inventory.apply(resource, list::reduce(resource, &json)?.0, now)),
                    Err(error)
                        if error.kind == ErrorKind::Forbidden
                            || (error.kind == ErrorKind::NotFound && resource == Resource::Service) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            snapshot.inventory.namespaces.entry(name.into()).or_default();
        }
        let sources = sources
            .filter(|resource| namespace.is_none() || resource.is_namespaced() || *resource == Resource::ClusterPolicy);
        let fetch = |resource| {
            let (client, namespace) = (client.clone(), namespace.map(String::from));
            tokio::spawn(
                async move { (resource, list::items(&client, resource, namespace.as_deref(), |item| item).await) },
            )
        };
        let mut lists: FuturesUnordered<_> = sources.map(fetch).collect();
        let (total, mut forbidden) = (lists.len(), Vec::new());
        loop {
            progress.show(format_args!("Listed {} of {total} kinds", total - lists.len()));
            let Ok(next) = tokio::time::timeout(Progress::PERIOD, lists.next()).await else { continue };
            let Some(done) = next else { break };
            match done.map_err(ApiError::malformed)? {
                (resource, Ok(listing)) => {
                    snapshot.errors.extend(listing.unreadable.iter().map(ToString::to_string));
                    listing.items.into_iter().for_each(|item| drop(snapshot.inventory.apply(resource, item, now)));
                }
                (resource, Err(error))
                    if error.kind == ErrorKind::NotFound && (resource.is_ours() || resource.is_optional()) => {}
                (Resource::Service, Err(error)) if error.kind == ErrorKind::Forbidden => {
                    snapshot.errors.push("may not list services, so no link is known".into())
                }
                (resource, Err(error)) if error.kind == ErrorKind::Forbidden => forbidden.push(resource),
                (_, Err(error)) => return Err(error.into()),
            }
        }
        // The API server refuses before it looks, so a CRD that isn't installed is "forbidden" too.
        let mut unread = Vec::new();
        for resource in forbidden {
            let is_absent = (resource.is_ours() || resource.is_optional())
                && client.serves(resource).await.is_ok_and(|is_served| !is_served);
            unread.extend((!is_absent).then_some(resource.plural()));
        }
        unread.sort_unstable();
        snapshot.warnings.extend(
            (!unread.is_empty()).then(|| format!("may not list {}; carried on without them", unread.join(", "))),
        );
        Ok(snapshot)
    }

    fn origin(&self, namespace: &str, kind: &str, name: &str) -> Option<&Origin> {
        let kind = Resource::all().find(|resource| resource.kind() == kind)?.kind();
        self.origins.get(&(namespace.into(), kind, name.into()))
    }

    pub fn place(&self, namespace: &str, finding: &Finding) -> Option<SourceLocation> {
        // A finding about a namespace that no file declares is shown at the namespace's first Service.
        let stand_in = || {
            let (service, _) = self.inventory.namespaces.get(namespace)?.links.iter().next()?;
            self.origin(namespace, "Service", service).filter(|_| finding.kind == "Namespace")
        };
        let origin = self.origin(namespace, &finding.kind, &finding.name).or_else(stand_in)?;
        Some(SourceLocation { file: origin.file.to_string(), line: origin.lines.of(&finding.path) })
    }
}
