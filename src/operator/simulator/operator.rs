//! One life of the operator, from its start to its crash: the real cache and the real passes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::Value;

use super::cluster::{Cluster, FakeApiServer, item_of};
use crate::api::ledger::LedgerEntries;
use crate::client::threads::Threads;
use crate::inventory::listed::Listed;
use crate::inventory::resource::Resource;
use crate::operator::Options;
use crate::operator::clock::{Clock, Now};
use crate::operator::context::{Context, PassKey};
use crate::operator::telemetry::metrics::Metrics;
use crate::operator::watches::Cache;
use crate::policy::Settings;

/// The Service `large` alone takes the namespace over this limit.
const EXEC_LIMIT: i64 = 36 << 10;

pub struct FakeClock {
    start: Instant,
    seconds: AtomicU64,
}

impl FakeClock {
    pub fn new() -> Self {
        Self { start: Instant::now(), seconds: 1_000_000.into() }
    }

    pub fn advance(&self, seconds: u64) {
        self.seconds.fetch_add(seconds, Ordering::Relaxed);
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Now {
        let seconds = self.seconds.load(Ordering::Relaxed);
        Now {
            wall: Timestamp::from_second(seconds.cast_signed()).unwrap(),
            instant: self.start + Duration::from_secs(seconds),
        }
    }
}

pub struct Operator {
    pub context: Context<FakeApiServer>,
    /// A pass runs only if something was touched or this time has come, so a lost wake-up shows.
    next_pass_at: Option<Instant>,
    /// The pods, ReplicaSets and Jobs as its watches last delivered them, by kind and uid.
    seen: BTreeMap<(String, String), Value>,
}

pub struct Crashed;

impl Operator {
    pub fn start(cluster: Rc<RefCell<Cluster>>, clock: Arc<FakeClock>) -> Self {
        let cache = Cache::new(clock);
        for resource in Resource::WATCHED {
            cache.end_list(resource, &Listed::default(), 0, 0);
        }
        let options = Options {
            settings: Settings { exec_limit: EXEC_LIMIT, own_namespace: "operator".into(), ..Settings::default() },
            max_concurrent_rollouts: 10,
            max_failures: 99,
            max_writes_per_second: None,
            request_timeout: Duration::from_secs(10),
            identity: "simulator".into(),
            webhook_configuration: Some(Arc::default()),
        };
        let metrics = Arc::new(Metrics::new(cache.clone(), options.settings.clone()));
        Self {
            context: Context::new(FakeApiServer(cluster), cache, metrics, Arc::new(options), Threads::Inline),
            next_pass_at: None,
            seen: BTreeMap::new(),
        }
    }

    /// Hands it an object, as a watch would.
    pub fn see(&self, object: &Value) {
        let (resource, item) = item_of(object);
        self.context.cache.store(resource, item);
    }

    /// Hands it whatever has changed among these, and the deletion of those that are no longer there.
    pub fn see_pods_and_owners(&mut self, objects: Vec<Value>) {
        let key = |object: &Value| (object["kind"].to_string(), object["metadata"]["uid"].to_string());
        let objects: BTreeMap<_, _> = objects.into_iter().map(|object| (key(&object), object)).collect();
        for gone in self.seen.iter().filter(|(key, _)| !objects.contains_key(*key)).map(|(_, object)| object) {
            let (resource, item) = item_of(gone);
            self.context.cache.remove(resource, "shop", &item.name, u64::MAX);
        }
        for (_, object) in objects.iter().filter(|(key, object)| self.seen.get(*key) != Some(object)) {
            self.see(object);
        }
        self.seen = objects;
    }

    pub fn run_pass_if_due(&mut self) -> Result<(), Crashed> {
        let key = PassKey::Namespace("shop".into());
        let is_touched = self.context.take_keys().due.contains(&key);
        if is_touched || self.next_pass_at.is_some_and(|time| time <= self.context.now().instant) {
            self.next_pass_at = self.context.run_pass(&key).now_or_never().ok_or(Crashed)?.next_pass_at;
            let left_to_others = self.context.budget.lock().allowance("other").available.slots;
            assert!(left_to_others >= 9, "a namespace holds no more of the cluster's slots than its maxConcurrent");
        }
        Ok(())
    }

    /// The ledger in its memory, which may be ahead of the stored one. Before its first pass, the stored one.
    pub fn ledger(&self) -> Arc<LedgerEntries> {
        let namespaces = self.context.namespaces.lock();
        match namespaces.get("shop") {
            Some(remembered) => remembered.try_lock().unwrap().0.ledger.clone(),
            None => self.context.with_namespace("shop", |shop| Arc::new(shop.ledger().unwrap().clone())).unwrap(),
        }
    }
}
