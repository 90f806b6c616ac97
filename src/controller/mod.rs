//! The reconcile loop over namespaces, the writers, and the Lease.

mod backlog;
mod events;
pub mod lease;
mod memory;
mod pass;
mod patches;
mod probe;
mod reports;
mod statuses;
pub mod writer;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace as NamespaceObject;
use kube::core::{ObjectMeta, PartialObjectMeta, PartialObjectMetaExt};
use kube_runtime::controller::{Action, Config};
use kube_runtime::reflector::{self, ObjectRef};
use kube_runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::backlog::Backlog;
use self::memory::Memory;
use self::writer::{Fence, Writer};
use crate::api::policy::Selector;
use crate::cluster::Cluster;
use crate::inventory::{Inventory, Namespace, Touched};
use crate::links::Str;
use crate::plan::{Load, Settings};
use crate::telemetry::metrics::Metrics;

/// How many namespaces are worked on at once.
const CONCURRENCY: u16 = 16;
/// How many of them may be sending a batch. The rest of the workers stay free for rollbacks and metrics.
const BATCHES: i64 = 8;
/// The key under which cluster policies' statuses are written. No namespace can have this name.
const CLUSTER: &str = "*";

pub struct Options {
    pub settings: Settings,
    /// The namespaces that this operator looks after.
    pub namespaces: Selector,
    pub max_concurrent_rollouts: u32,
    pub max_failures: u32,
    /// 0 is no cap.
    pub max_writes_per_second: u32,
    /// Names this replica in Events and on the Lease.
    pub identity: String,
    /// `None` with admission off. Changes whenever the webhook's configuration does.
    pub webhook: Option<Arc<AtomicU64>>,
}

impl Options {
    /// The namespace, if it is ours to look after and not on its way out.
    pub fn namespace<'a>(&self, inventory: &'a Inventory, name: &str) -> Option<&'a Namespace> {
        let namespace = inventory
            .namespaces
            .get(name)
            .filter(|namespace| namespace.meta.as_ref().is_some_and(|meta| !meta.deleting))?;
        self.namespaces.matches(|key| namespace.label(name, key)).then_some(namespace)
    }

    fn limits(&self) -> Load {
        Load { slots: self.max_concurrent_rollouts.into(), batches: BATCHES, failures: self.max_failures.into() }
    }
}

/// One term as leader. Nothing in it outlives the term.
pub struct Context {
    cluster: Arc<Cluster>,
    metrics: Arc<Metrics>,
    options: Arc<Options>,
    writer: Writer,
    backlog: Mutex<Backlog>,
    memories: Mutex<HashMap<Str, Arc<tokio::sync::Mutex<Memory>>>>,
    /// The board counts the rollouts that were open before this term.
    is_primed: AtomicBool,
    is_stopping: AtomicBool,
}

impl Drop for Context {
    fn drop(&mut self) {
        *self.metrics.board.lock() = Default::default();
        self.metrics.leader.set(0);
    }
}

/// Reconciles until `stop` completes, then settles what must not wait for the next leader.
pub async fn run(
    cluster: Arc<Cluster>,
    metrics: Arc<Metrics>,
    options: Arc<Options>,
    fence: Option<Fence>,
    stop: impl Future<Output = ()>,
) {
    metrics.leader.set(1);
    cluster.note_gap();
    cluster.touch([Touched::Everything]);
    let context = Arc::new(Context {
        writer: Writer::new(cluster.client.clone(), fence, options.max_writes_per_second),
        // A second's worth of writes, so that one flag lifts both limits.
        backlog: Mutex::new(Backlog::new(options.max_writes_per_second)),
        cluster,
        metrics,
        options,
        memories: Mutex::default(),
        is_primed: false.into(),
        is_stopping: false.into(),
    });

    let (store, mut keys) = reflector::store::<PartialObjectMeta<NamespaceObject>>();
    // The applier waits for its store to be declared whole.
    keys.apply_watcher_event(&Event::Init);
    keys.apply_watcher_event(&Event::InitDone);
    let changes = stream::repeat(()).then(|()| context.cluster.changes());
    let queue = changes.flat_map(|touched| {
        let mut due = Vec::new();
        for (name, exists) in context.keys(touched) {
            let key = ObjectMeta { name: Some(name.to_string()), ..Default::default() }.into_response_partial();
            keys.apply_watcher_event(&if exists { Event::Apply(key) } else { Event::Delete(key) });
            due.extend(exists.then(|| Ok::<_, Infallible>(ObjectRef::new(&name))));
        }
        stream::iter(due)
    });
    let stop = async {
        stop.await;
        context.is_stopping.store(true, Ordering::Relaxed);
    };
    let reconcile = |key: Arc<PartialObjectMeta<NamespaceObject>>, context: Arc<Context>| {
        Box::pin(async move {
            let wait = context.reconcile(key.metadata.name.as_deref().unwrap_or_default()).await;
            Ok::<_, Infallible>(wait.map_or_else(Action::await_change, Action::requeue))
        })
    };
    let config = Config::default().concurrency(CONCURRENCY);
    kube_runtime::applier(
        reconcile,
        |_, never, _| match *never {},
        context.clone(),
        store,
        queue.take_until(stop),
        config,
    )
    .for_each(async |_| ())
    .await;
    context.settle().await;
}

impl Context {
    /// The keys to reconcile, each with whether its namespace is still there.
    fn keys(&self, mut touched: BTreeSet<Touched>) -> Vec<(Str, bool)> {
        let inventory = self.cluster.inventory.read();
        if self.cluster.is_refreshed() && !self.is_primed.load(Ordering::Relaxed) {
            pass::prime(self, &inventory);
            self.is_primed.store(true, Ordering::Relaxed);
            touched.insert(Touched::Everything);
            tracing::info!(namespaces = inventory.namespaces.len(), "every watch has listed; reconciling");
        }
        let mut names = BTreeSet::new();
        for touched in touched {
            match touched {
                Touched::Namespace(name) => names.extend([name]),
                Touched::ClusterStatus => names.extend([CLUSTER.into()]),
                Touched::Everything => names.extend(inventory.namespaces.keys().cloned().chain([CLUSTER.into()])),
            }
        }
        let mut keys: Vec<_> =
            names.into_iter().map(|name| (self.options.namespace(&inventory, &name), name)).collect();
        // An owner is locked out until we disown, so those namespaces go first.
        keys.sort_by_cached_key(|(namespace, _)| !namespace.is_some_and(has_claims));
        let mut memories = self.memories.lock();
        let keep = |(namespace, name): (Option<&Namespace>, Str)| {
            let exists = namespace.is_some() || name == CLUSTER;
            if exists {
                memories.entry(name.clone()).or_default();
            } else if memories.remove(&name).is_some() {
                let woken = self.metrics.board.lock().post(&name, None, self.options.limits());
                self.cluster.touch(woken.into_iter().map(Touched::Namespace).chain([Touched::ClusterStatus]));
            }
            (name, exists)
        };
        keys.into_iter().map(keep).collect()
    }

    /// How long until this key should be looked at again with nothing changed, if ever.
    async fn reconcile(&self, name: &str) -> Option<Duration> {
        let memory = self.memories.lock().get(name)?.clone();
        let memory = &mut *memory.lock().await;
        let started = Instant::now();
        (memory.wake_in, memory.has_failed) = (None, false);
        if name == CLUSTER {
            statuses::write_cluster(self, memory).await;
        } else {
            pass::run(self, name, memory).await;
        }
        self.metrics.reconciled(!memory.has_failed);
        self.metrics.reconcile_duration.observe(started.elapsed().as_secs_f64());
        memory.wake_in
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Sends outstanding second patches, Events and ledgers, for a few seconds at most.
    async fn settle(&self) {
        let unsettled = || -> Vec<Str> {
            let inventory = self.cluster.inventory.read();
            let is_unsettled = |name: &Str, memory: &tokio::sync::Mutex<Memory>| {
                self.options.namespace(&inventory, name).is_some_and(|namespace| {
                    has_claims(namespace) || memory.try_lock().is_ok_and(|memory| memory.is_unsaved(namespace))
                })
            };
            self.memories
                .lock()
                .iter()
                .filter(|(name, memory)| is_unsettled(name, memory))
                .map(|(name, _)| name.clone())
                .collect()
        };
        let work = async {
            while let names @ [_, ..] = &unsettled()[..] {
                stream::iter(names)
                    .for_each_concurrent(usize::from(CONCURRENCY), |name| self.reconcile(name).map(|_| ()))
                    .await;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        if self.is_primed.load(Ordering::Relaxed) && tokio::time::timeout(Duration::from_secs(5), work).await.is_err() {
            tracing::warn!(namespaces = ?unsettled(), "stopping with writes outstanding; the next leader sends them first");
        }
    }
}

fn has_claims(namespace: &Namespace) -> bool {
    namespace.workloads.values().any(|workload| workload.ownership.is_some())
}
