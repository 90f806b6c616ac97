//! The reconcile loop, on `kube_runtime`'s scheduler.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::core::{ObjectMeta, PartialObjectMeta, PartialObjectMetaExt};
use kube_runtime::controller::{Action, Config};
use kube_runtime::reflector::{self, ObjectRef};
use kube_runtime::watcher::Event;

use super::Options;
use super::context::{Context, PassKey};
use super::lease::WriteDeadline;
use super::requests::http::Requests;
use super::requests::writer::PacedWriter;
use super::telemetry::metrics::Metrics;
use super::watches::Cache;
use crate::client::Client;
use crate::client::error::ApiError;
use crate::client::threads::Threads;

/// How many passes run at once.
const CONCURRENCY: u16 = 16;
/// How many plans are made at once. A namespace has one at a time, so it always leaves a thread to the others.
pub const PLANNERS: usize = 2;
/// How long a leader that is stopping goes on with its last writes.
const SHUTDOWN_TIME: Duration = Duration::from_secs(5);

/// `kube_runtime` schedules objects, so each key is given to it as a Namespace that has only a name.
type KeyObject = PartialObjectMeta<Namespace>;
/// No namespace can have this name.
const CLUSTER_POLICIES: &str = "*";

#[derive(Debug, thiserror::Error)]
#[error("a request of the pass failed: {cause}")]
struct PassError {
    cause: ApiError,
    /// The pass has worked this out, since each kind of request has a backoff of its own.
    retry: Action,
}

/// Reconciles until `stop` completes, and then sends the writes that must not wait for the next leader.
pub async fn run(
    client: Client,
    cache: Arc<Cache>,
    metrics: Arc<Metrics>,
    options: Arc<Options>,
    planners: Threads,
    deadline: Option<WriteDeadline>,
    stop: impl Future<Output = ()>,
) {
    let writer = PacedWriter::new(client.clone(), deadline, options.max_writes_per_second);
    let requests = Requests { client, writer, identity: options.identity.clone() };
    let context = Arc::new(Context::new(requests, cache, metrics, options, planners));

    let (store, mut store_writer) = reflector::store::<KeyObject>();
    // The applier waits until its store has been declared complete.
    store_writer.apply_watcher_event(&Event::Init);
    store_writer.apply_watcher_event(&Event::InitDone);
    let queue = stream::repeat(()).then(|()| context.cache.wait_for_touch()).flat_map(|()| {
        let keys = context.take_keys();
        for key in &keys.gone {
            store_writer.apply_watcher_event(&Event::Delete(object_of(key)));
        }
        for key in &keys.due {
            store_writer.apply_watcher_event(&Event::Apply(object_of(key)));
        }
        stream::iter(keys.due).map(|key| Ok::<_, Infallible>(ObjectRef::new(name_of(&key))))
    });
    let stop = async {
        stop.await;
        context.stop();
    };
    let passes = kube_runtime::applier(
        |object, context| Box::pin(reconcile(object, context)),
        error_policy,
        context.clone(),
        store,
        queue.take_until(stop),
        Config::default().concurrency(CONCURRENCY),
    );
    // Each pass logs its own failures.
    passes.for_each(async |_| ()).await;
    save_before_stopping(&context).await;
}

async fn reconcile(object: Arc<KeyObject>, context: Arc<Context<Requests>>) -> Result<Action, PassError> {
    let result = context.run_pass(&key_of(&object)).await;
    let action = match result.next_pass_at {
        Some(time) => Action::requeue(time.saturating_duration_since(context.now().instant)),
        None => Action::await_change(),
    };
    match result.error {
        Some(cause) => Err(PassError { cause, retry: action }),
        None => Ok(action),
    }
}

fn error_policy(_: Arc<KeyObject>, error: &PassError, _: Arc<Context<Requests>>) -> Action {
    error.retry.clone()
}

async fn save_before_stopping(context: &Context<Requests>) {
    let save = async {
        loop {
            let unsaved = context.unsaved_namespaces();
            if unsaved.is_empty() {
                return;
            }
            let pass = async |name| {
                context.run_pass(&PassKey::Namespace(name)).await;
            };
            stream::iter(unsaved).for_each_concurrent(usize::from(CONCURRENCY), pass).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    if context.has_started() && tokio::time::timeout(SHUTDOWN_TIME, save).await.is_err() {
        let namespaces = context.unsaved_namespaces();
        tracing::warn!(?namespaces, "stopping with writes outstanding; the next leader sends them first");
    }
}

fn name_of(key: &PassKey) -> &str {
    match key {
        PassKey::ClusterPolicies => CLUSTER_POLICIES,
        PassKey::Namespace(name) => name,
    }
}

fn object_of(key: &PassKey) -> KeyObject {
    ObjectMeta { name: Some(name_of(key).into()), ..Default::default() }.into_response_partial()
}

fn key_of(object: &KeyObject) -> PassKey {
    match object.metadata.name.as_deref().unwrap_or_default() {
        CLUSTER_POLICIES => PassKey::ClusterPolicies,
        name => PassKey::Namespace(name.into()),
    }
}
