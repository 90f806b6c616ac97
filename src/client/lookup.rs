//! Fetches revisions, where a decision needs their templates or must not rest on a watch that may lag.

use std::collections::HashSet;

use serde::de::{DeserializeOwned, Error as _};

use super::error::ApiError;
use super::paths::collection;
use super::threads::parse_without_blocking;
use super::{Client, JSON, METADATA_LIST, list};
use crate::api;
use crate::api::policy::Kind;
use crate::ingest::oversize::is_too_large;
use crate::inventory::workload::Workload;
use crate::links::Str;
use crate::migration::revisions::{Revision, RevisionObject};

/// A list with an item missing could hide a rollback, so one bad item fails it all.
async fn select<T: DeserializeOwned, U>(
    client: &Client,
    path: &str,
    selector: &str,
    accept: &str,
    keep: impl Fn(T) -> Option<U>,
) -> Result<Vec<U>, ApiError> {
    let mut kept = Vec::new();
    let parse = |json: &[u8]| {
        if is_too_large(json) {
            Err(serde_json::Error::custom("a revision is too large"))
        } else {
            parse_without_blocking(json, || serde_json::from_slice(json))
        }
    };
    list::each(client, path, selector, accept, |json| kept.extend(parse(json).map(&keep).transpose())).await?;
    kept.into_iter().collect::<Result<_, _>>().map_err(ApiError::malformed)
}

pub async fn revisions(client: &Client, namespace: &str, workload: &Workload) -> Result<Vec<Revision>, ApiError> {
    let plural = if workload.kind == Kind::Deployment { "replicasets" } else { "controllerrevisions" };
    let path = collection("apps/v1", plural, Some(namespace));
    select(client, &path, &workload.selector, JSON, |object| Revision::of(&workload.uid, &object)).await
}

/// The workloads of a namespace that have a retained revision with our annotation.
pub async fn changed_before(client: &Client, namespace: &str) -> Result<HashSet<Str>, ApiError> {
    let changed_owner = |RevisionObject { metadata, .. }| {
        metadata.annotation(api::CHANGED).and(metadata.controller()).map(|owner| owner.uid.clone())
    };
    let mut owners = HashSet::new();
    for plural in ["replicasets", "controllerrevisions"] {
        owners.extend(
            select(client, &collection("apps/v1", plural, Some(namespace)), "", METADATA_LIST, changed_owner).await?,
        );
    }
    Ok(owners)
}
