//! What this replica knows of the cluster, and which parts of that must be planned again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::health::WatchHealth;
use crate::client::error::ApiError;
use crate::inventory::listed::Listed;
use crate::inventory::resource::Resource;
use crate::inventory::{Inventory, Item, Touched};
use crate::links::Str;
use crate::operator::clock::{Clock, Now};
use crate::operator::installs::OtherInstalls;
use crate::policy::Settings;
use crate::report::Summary;

pub struct Cache {
    pub clock: Arc<dyn Clock>,
    pub inventory: RwLock<Inventory>,
    /// The latest summary of each namespace. Only the leader has any, so sums over replicas don't double.
    pub summaries: RwLock<BTreeMap<Str, Arc<Summary>>>,
    pub watches: WatchHealth,
    pub other_installs: RwLock<OtherInstalls>,
    /// The highest resourceVersion that a list, a watch or a reply has shown of each kind.
    highest_versions: Mutex<BTreeMap<Resource, u64>>,
    touched: Mutex<BTreeSet<Touched>>,
    has_touched: Notify,
}

impl Cache {
    pub fn new(clock: Arc<dyn Clock>) -> Arc<Self> {
        Arc::new(Self {
            watches: WatchHealth::default(),
            other_installs: RwLock::default(),
            clock,
            inventory: RwLock::default(),
            summaries: RwLock::default(),
            highest_versions: Mutex::default(),
            touched: Mutex::default(),
            has_touched: Notify::new(),
        })
    }

    pub fn now(&self) -> Now {
        self.clock.now()
    }

    /// What a plan or a review in one namespace needs of the inventory.
    pub fn excerpt(&self, namespace: &str, settings: &Settings) -> Inventory {
        self.inventory.read().excerpt([namespace, &settings.own_namespace])
    }

    pub fn highest_version(&self, resource: Resource) -> u64 {
        self.highest_versions.lock().get(&resource).copied().unwrap_or(0)
    }

    pub fn record_version(&self, resource: Resource, version: u64) {
        let mut highest = self.highest_versions.lock();
        let highest = highest.entry(resource).or_default();
        *highest = version.max(*highest);
    }

    /// Asks for these to be planned again.
    pub fn touch(&self, touched: impl IntoIterator<Item = Touched>) {
        let mut pending = self.touched.lock();
        pending.extend(touched);
        if !pending.is_empty() {
            self.has_touched.notify_one();
        }
    }

    /// Waits until something is touched, and a moment more so that a burst of changes is planned once.
    pub async fn wait_for_touch(&self) {
        self.has_touched.notified().await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }

    pub fn take_touched(&self) -> BTreeSet<Touched> {
        std::mem::take(&mut self.touched.lock())
    }

    pub fn store(&self, resource: Resource, item: Item) {
        let touched = self.inventory.write().apply(resource, item, self.now().second());
        self.touch(touched);
    }

    /// Stores the reply to a request, ahead of the watch. It never brings back an object that the watch
    /// has since seen deleted. A report is the exception, because we create those.
    pub fn store_reply(&self, resource: Resource, item: Item) {
        self.record_version(resource, item.record.resource_version().unwrap_or(0));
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
        if is_known {
            let touched = inventory.apply(resource, item, self.now().second());
            drop(inventory);
            self.touch(touched);
        }
    }

    /// Drops an object that was gone at this resourceVersion.
    pub fn remove(&self, resource: Resource, namespace: &str, name: &str, resource_version: u64) {
        let touched = self.inventory.write().remove(resource, namespace, name, resource_version);
        self.touch(touched);
    }

    /// Ends a list whose items have all been stored, and which was asked for in this epoch.
    pub fn end_list(&self, resource: Resource, listed: &Listed, resource_version: u64, epoch: u64) {
        let touched = self.inventory.write().remove_unlisted(resource, listed, resource_version);
        self.touch(touched);
        let touched = self.watches.record_list(resource, epoch);
        self.watch_works(resource);
        self.touch(touched);
    }

    pub fn watch_works(&self, resource: Resource) {
        self.touch(self.watches.record_success(resource, self.now().second()));
    }

    pub fn watch_failed(&self, resource: Resource, error: &ApiError) {
        self.touch(self.watches.record_failure(resource, error, self.now().second()));
    }
}
