//! Keeps one kind of object in the inventory: a list, then a watch, and a new list when the watch
//! has expired.
//!
//! `kube_runtime::watcher` is not used because it holds whole pages, and because it doesn't say
//! when a watch has recovered, which is when changes may start again.

use std::sync::Arc;
use std::time::Duration;

use futures::AsyncBufReadExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until};

use super::backoff::Backoff;
use super::client::JSON;
use super::paths::{collection_of, with_query};
use super::{Cluster, list, now};
use crate::api::error::{ApiError, ErrorKind};
use crate::inventory::object::Object;
use crate::inventory::resource::Resource;

/// How often to ask whether another project's CRD has been installed.
const DISCOVERY: Duration = Duration::from_secs(10);

pub async fn run(cluster: Arc<Cluster>, resource: Resource) {
    let mut epochs = cluster.epoch.subscribe();
    loop {
        let epoch = *epochs.borrow_and_update();
        tokio::select! {
            () = follow(&cluster, resource, epoch) => return,
            _ = epochs.changed() => {}
        }
    }
}

/// Returns only if the cluster has gone back in time, since the newer view of an object always wins.
async fn follow(cluster: &Cluster, resource: Resource, epoch: u64) {
    let mut backoff = Backoff::default();
    let (mut version, mut highest) = (None::<String>, 0);
    loop {
        let number = version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(highest);
        if std::mem::replace(&mut highest, number) > number {
            return tracing::error!(
                resource = resource.plural(),
                "resourceVersions went back, as after a restore of etcd; exiting to start afresh"
            );
        }
        let result = match &mut version {
            None => relist(cluster, resource, epoch).await.map(|listed| version = listed),
            Some(version) => watch(cluster, resource, version, &mut backoff).await,
        };
        let Err(error) = result else { continue };
        // 504 is how the API server refuses a version that it has not reached, after a restore of etcd.
        if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Expired | ErrorKind::Timeout) {
            version = None;
        }
        cluster.watch_failed(resource, &error);
        backoff.fail(error.to_string());
        sleep(backoff.remaining().unwrap_or_default()).await;
    }
}

/// `None` after waiting for a CRD that was absent.
async fn relist(cluster: &Cluster, resource: Resource, epoch: u64) -> Result<Option<String>, ApiError> {
    // A relist is also what follows an upgrade of the API server.
    if resource == Resource::Namespace {
        let minor = cluster.client.minor_version().await.ok();
        cluster.inventory.write().kubernetes_minor = minor;
    }
    let is_absent = resource.is_optional() && !cluster.client.serves(resource).await?;
    let shrink = |item| cluster.inventory.read().without_known(item);
    let listing = if is_absent { None } else { Some(list::items(&cluster.client, resource, None, shrink).await?) };
    for error in listing.iter().flat_map(|listing| &listing.unreadable) {
        tracing::warn!(%error, "left an object out");
    }
    let (items, version) = listing.map(|listing| (listing.items, listing.version)).unzip();
    let number = version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(u64::MAX);
    let touched = cluster.inventory.write().replace(resource, items.unwrap_or_default(), number, now());
    cluster.touch(touched);
    cluster.watch_works(resource, Some(epoch));
    while is_absent && !cluster.client.serves(resource).await? {
        sleep(DISCOVERY).await;
    }
    Ok(version)
}

/// Follows one watch to its end. The server is asked to end it soon, so one that goes on for
/// longer is known to hang.
async fn watch(
    cluster: &Cluster,
    resource: Resource,
    version: &mut String,
    backoff: &mut Backoff,
) -> Result<(), ApiError> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let client = &cluster.client;
    let (started, seconds) = (Instant::now(), (client.timeout * 2).as_secs());
    let url = with_query(
        &collection_of(resource, None),
        &[
            ("watch", "1"),
            ("allowWatchBookmarks", "1"),
            ("timeoutSeconds", &seconds.to_string()),
            ("resourceVersion", version),
        ],
    );
    let mut body = client.stream(&url, JSON).await?;
    // An expired version is refused inside the stream, so a 200 alone proves nothing yet.
    let mut is_proven = false;
    let follow = async {
        loop {
            let mut line = Vec::new();
            let mut next = std::pin::pin!(body.read_until(b'\n', &mut line));
            let read = loop {
                tokio::select! {
                    read = &mut next => break read.map_err(|error| client.broken(&error))?,
                    () = sleep_until(started + Duration::from_millis(500)), if !is_proven => {
                        is_proven = true;
                        cluster.watch_works(resource, None);
                    }
                }
            };
            if read == 0 {
                return Ok(());
            }
            let event: Event = serde_json::from_slice(&line).map_err(ApiError::malformed)?;
            let json = event.object.get().as_bytes();
            if event.r#type == "ERROR" {
                let status: kube::core::Status = serde_json::from_slice(json).map_err(ApiError::malformed)?;
                return Err(ApiError::from_status(status.code, &status.message));
            }
            *version = match (event.r#type, list::reduce(resource, json)) {
                ("ADDED" | "MODIFIED", Ok((item, at))) => {
                    cluster.file(resource, item);
                    at.to_string()
                }
                (kind, reduced) => {
                    let meta = serde_json::from_slice::<Object<serde::de::IgnoredAny>>(json)
                        .map_err(ApiError::malformed)?
                        .metadata;
                    let namespace = if resource == Resource::Namespace { &meta.name } else { &meta.namespace };
                    match (kind, reduced) {
                        ("DELETED", _) => cluster.forget(resource, namespace, &meta.name, meta.resource_version()),
                        ("ADDED" | "MODIFIED", Err(error)) => {
                            tracing::warn!(%error, %namespace, name = %meta.name, "left an object out")
                        }
                        _ => {}
                    }
                    meta.resource_version.into()
                }
            };
        }
    };
    let result = client.bounded(client.timeout * 3, follow).await;
    if is_proven {
        backoff.succeed();
    }
    sleep_until(started + Duration::from_millis(500)).await;
    result
}
