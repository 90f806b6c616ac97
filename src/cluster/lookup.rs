//! Fetches what is not watched: revisions and pods.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;

use super::client::{Client, JSON};
use super::list;
use super::paths::collection;
use crate::api;
use crate::api::error::ApiError;
use crate::api::policy::Kind;
use crate::inventory::workload::Workload;
use crate::links::Str;
use crate::plan::evidence::{PodView, Revision, RevisionObject, pod_view};

const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// A list with an item missing could hide a crash or a rollback, so one bad item fails it all.
async fn select<T: DeserializeOwned, U>(
    client: &Client,
    path: &str,
    selector: &str,
    accept: &str,
    keep: impl Fn(T) -> Option<U>,
) -> Result<Vec<U>, ApiError> {
    let mut kept = Vec::new();
    list::each(client, path, selector, accept, |json| kept.extend(serde_json::from_slice(json).map(&keep).transpose()))
        .await?;
    kept.into_iter().collect::<Result<_, _>>().map_err(ApiError::malformed)
}

pub async fn revisions(client: &Client, namespace: &str, workload: &Workload) -> Result<Vec<Revision>, ApiError> {
    let plural = if workload.kind == Kind::Deployment { "replicasets" } else { "controllerrevisions" };
    let path = collection("apps/v1", plural, Some(namespace));
    select(client, &path, &workload.selector, JSON, |object| Revision::of(&workload.uid, &object)).await
}

pub async fn pods(client: &Client, namespace: &str, workload: &Workload) -> Result<Vec<PodView>, ApiError> {
    let revisions = revisions(client, namespace, workload).await?;
    let view = |pod: Pod| pod_view(workload, &revisions, &pod);
    select(client, &collection("v1", "pods", Some(namespace)), &workload.selector, JSON, view).await
}

/// The workloads of a namespace that have a retained revision with our annotation.
pub async fn changed_before(client: &Client, namespace: &str) -> Result<HashSet<Str>, ApiError> {
    let changed_owner = |RevisionObject { metadata, .. }| {
        metadata.annotation(api::CHANGED).and(metadata.controller()).map(|owner| owner.uid.clone())
    };
    let mut owners = HashSet::new();
    for plural in ["replicasets", "controllerrevisions"] {
        owners.extend(
            select(client, &collection("apps/v1", plural, Some(namespace)), "", METADATA, changed_owner).await?,
        );
    }
    Ok(owners)
}
