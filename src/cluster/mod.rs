//! The lists and watches that fill the inventory, and how fresh it is.

pub mod backoff;
pub mod client;
pub mod list;
pub mod lookup;
pub mod paths;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use self::client::Client;
use self::paths::path_of;
use crate::api::error::{ApiError, ErrorKind};
use crate::inventory::resource::Resource;
use crate::inventory::{Inventory, Item, Touched};

/// Unix seconds.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

#[derive(Clone, Debug, Default)]
pub struct WatchHealth {
    /// The epoch of its last whole list.
    listed: Option<u64>,
    pub errors: u64,
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Debug)]
pub struct Trouble {
    pub since: i64,
    pub message: String,
    /// Only a person can mend it.
    pub is_refusal: bool,
}

pub struct Cluster {
    pub client: Client,
    pub inventory: RwLock<Inventory>,
    health: Mutex<BTreeMap<Resource, WatchHealth>>,
    epoch: tokio::sync::watch::Sender<u64>,
    steady_since: AtomicI64,
    touched: Mutex<BTreeSet<Touched>>,
    news: Notify,
}

impl Cluster {
    pub fn new(client: Client) -> Arc<Self> {
        Arc::new(Self {
            client,
            inventory: RwLock::default(),
            health: Mutex::new(Resource::WATCHED.map(|resource| (resource, WatchHealth::default())).into()),
            epoch: tokio::sync::watch::Sender::new(0),
            steady_since: now().into(),
            touched: Mutex::default(),
            news: Notify::new(),
        })
    }

    pub fn start_watches(self: &Arc<Self>) -> impl Iterator<Item = impl Future<Output = ()> + use<>> {
        Resource::WATCHED.into_iter().map(|resource| watch::run(self.clone(), resource))
    }

    /// Lists everything again. A new leader must see all that the last one did.
    pub fn refresh(&self) {
        self.epoch.send_modify(|epoch| *epoch += 1);
    }

    /// Every kind has been listed once.
    pub fn has_listed(&self) -> bool {
        self.health.lock().values().all(|health| health.listed.is_some())
    }

    /// Every kind has been listed since the last `refresh`.
    pub fn is_refreshed(&self) -> bool {
        let epoch = *self.epoch.borrow();
        self.health.lock().values().all(|health| health.listed == Some(epoch))
    }

    pub fn health(&self) -> BTreeMap<Resource, WatchHealth> {
        self.health.lock().clone()
    }

    /// Why the inventory may be stale, if it may.
    pub fn trouble(&self) -> Option<Trouble> {
        self.health
            .lock()
            .values()
            .rev()
            .filter_map(|health| health.trouble.as_ref())
            .max_by_key(|trouble| trouble.is_refusal)
            .cloned()
    }

    /// Since when the API server has been answering.
    pub fn steady_since(&self) -> i64 {
        self.steady_since.load(Ordering::Relaxed)
    }

    pub fn note_gap(&self) {
        self.steady_since.store(now(), Ordering::Relaxed);
    }

    pub fn touch(&self, touched: impl IntoIterator<Item = Touched>) {
        let mut pending = self.touched.lock();
        pending.extend(touched);
        if !pending.is_empty() {
            self.news.notify_one();
        }
    }

    /// Waits for changes, and a moment more so that a burst becomes one batch.
    pub async fn changes(&self) -> BTreeSet<Touched> {
        self.news.notified().await;
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        std::mem::take(&mut self.touched.lock())
    }

    fn file(&self, resource: Resource, item: Item) {
        let touched = self.inventory.write().apply(resource, item, now());
        self.touch(touched);
    }

    pub fn forget(&self, resource: Resource, namespace: &str, name: &str, version: u64) {
        let touched = self.inventory.write().remove(resource, namespace, name, version);
        self.touch(touched);
    }

    /// Files the reply to a request, ahead of the watch. It never brings back what the watch has
    /// since seen deleted; a report is the exception, being ours to create.
    pub fn file_reply(&self, resource: Resource, json: &[u8]) -> Result<Item, ApiError> {
        let (item, _) = list::reduce(resource, json)?;
        let mut inventory = self.inventory.write();
        let namespace = inventory.namespaces.get(&item.namespace);
        let is_known = match resource {
            Resource::Workload(kind) => {
                namespace.is_some_and(|namespace| namespace.workload(kind, &item.name).is_some())
            }
            Resource::Policy => namespace.is_some_and(|namespace| namespace.policies.contains_key(&item.name)),
            Resource::ClusterPolicy => inventory.cluster_policies.contains_key(&item.name),
            _ => namespace.is_some(),
        };
        let touched = is_known.then(|| inventory.apply(resource, item.clone(), now())).flatten();
        drop(inventory);
        self.touch(touched);
        Ok(item)
    }

    /// Reads one object afresh, after a write showed our view of it, at `version`, to be stale.
    pub async fn reread(&self, resource: Resource, namespace: &str, name: &str, version: u64) -> Result<(), ApiError> {
        match self.client.send(http::Method::GET, &path_of(resource, namespace, name), None).await {
            Ok(json) => self.file_reply(resource, &json).map(drop),
            Err(error) if error.kind == ErrorKind::NotFound => {
                self.forget(resource, namespace, name, version);
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    fn watch_works(&self, resource: Resource, listed: Option<u64>) {
        let mut all = self.health.lock();
        let health = all.entry(resource).or_default();
        let is_new_list = listed.is_some() && std::mem::replace(&mut health.listed, listed) != listed;
        let has_recovered = health.trouble.take().is_some();
        if has_recovered {
            self.note_gap();
            if all.values().all(|health| health.trouble.is_none()) {
                tracing::info!("every watch works again");
            }
        }
        drop(all);
        self.touch((is_new_list || has_recovered).then_some(Touched::Everything));
    }

    fn watch_failed(&self, resource: Resource, error: &ApiError) {
        let message = match error.kind.code() {
            Some(404) if resource.is_ours() => {
                "the CRDs are not installed: run `servicelinks crds | kubectl apply --server-side -f -`".into()
            }
            Some(401) => format!("the API server refuses our credentials: {error}"),
            Some(403) => {
                format!("no permission to list and watch {}: grant it in the operator's ClusterRole", resource.plural())
            }
            Some(410) => "a watch has expired; listing again".into(),
            Some(code) => format!("the API server answers {code}: {error}"),
            None => error.to_string(),
        };
        let mut all = self.health.lock();
        let is_said =
            all.values().any(|health| health.trouble.as_ref().is_some_and(|trouble| trouble.message == message));
        match error.kind.code() {
            _ if is_said => {}
            Some(410) => tracing::info!(resource = resource.plural(), "{message}"),
            _ => tracing::warn!(resource = resource.plural(), "{message}"),
        }
        let health = all.entry(resource).or_default();
        let is_refusal =
            error.kind == ErrorKind::Forbidden || (error.kind == ErrorKind::NotFound && resource.is_ours());
        health.errors += 1;
        health.trouble = Some(Trouble {
            since: health.trouble.as_ref().map_or_else(now, |trouble| trouble.since),
            message,
            is_refusal,
        });
        drop(all);
        self.touch((is_refusal && !is_said).then_some(Touched::Everything));
    }
}
