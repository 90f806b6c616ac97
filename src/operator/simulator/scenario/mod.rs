//! What a scenario can do to a cluster, and ask of it. Time passes only in `deploy` and the methods that wait.
//!
//! A workload is named as `name` or `namespace/name`, and any other object in the namespace `shop` as `Kind/name`.

mod actions;
mod queries;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::cluster::{Cluster, ObjectKey};
use super::manifests::{NAMESPACE, OPERATORS_NAMESPACE, namespace};
use super::modes::Disturbance;
use super::operator::{FakeClock, Flags, Operator};
use crate::api::policy::Kind;
use crate::inventory::resource::Resource;
use crate::operator::clock::Clock;

/// The controllers and the kubelet act this often, and the operator then does all that it has to.
pub const TICK: Duration = seconds(5);
const LONGEST_WAIT: Duration = minutes(60);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn minutes(count: u64) -> Duration {
    seconds(count * 60)
}

pub struct Scenario {
    /// The operator reads these as it starts, which is when time first passes.
    pub flags: Flags,
    pub watches: Watches,
    pub(super) cluster: Rc<RefCell<Cluster>>,
    clock: Arc<FakeClock>,
    /// `None` while it is down. It starts in the next tick.
    operator: Option<Operator>,
    is_operator_away: bool,
    are_controllers_down: bool,
    disturbance: Disturbance,
}

/// A watch that is delayed delivers nothing, and doesn't look broken. One that is failing does.
#[derive(Default)]
pub struct Watches {
    pub are_workloads_delayed: bool,
    pub are_pods_delayed: bool,
    pub failing: Option<Resource>,
}

/// Letting time pass.
impl Scenario {
    pub(super) fn new(disturbance: Disturbance) -> Self {
        let mut cluster = Cluster::default();
        cluster.stamps_each_change = disturbance.has_other_webhook;
        cluster.crash_in_write = disturbance.crash_in_write;
        for name in [NAMESPACE, OPERATORS_NAMESPACE] {
            cluster.store(namespace(name));
        }
        Self {
            flags: Flags::default(),
            watches: Watches::default(),
            cluster: Rc::new(RefCell::new(cluster)),
            clock: Arc::new(FakeClock::new()),
            operator: None,
            is_operator_away: false,
            are_controllers_down: false,
            disturbance,
        }
    }

    pub fn wait(&mut self, time: Duration) {
        let until = self.clock.now().instant + time;
        while self.clock.now().instant < until {
            self.tick();
        }
    }

    /// Waits until the report shows a workload in this `State` or `State/Reason`.
    #[track_caller]
    pub fn wait_for(&mut self, name: &str, state: &str) {
        self.wait_until(|scenario| scenario.state(name), state.to_string());
    }

    #[track_caller]
    pub fn wait_for_complete(&mut self) {
        self.wait_until(|scenario| scenario.condition("Complete"), "True/Complete".to_string());
    }

    /// Returns in the tick of the last of these patches, before any controller has seen it.
    #[track_caller]
    pub fn wait_for_restarts<const N: usize>(&mut self, names: [&'static str; N]) {
        self.wait_until(Self::restarts, names.to_vec());
    }

    #[track_caller]
    pub fn wait_until<T: PartialEq + std::fmt::Debug>(&mut self, look: impl Fn(&Self) -> T, expected: T) {
        let give_up_at = self.clock.now().instant + LONGEST_WAIT;
        loop {
            self.tick();
            let seen = look(self);
            if seen == expected {
                return;
            }
            assert!(self.clock.now().instant < give_up_at, "waited an hour for {expected:?}, and last saw {seen:?}");
        }
    }

    pub fn now(&self) -> i64 {
        self.clock.now().second()
    }

    pub fn tick(&mut self) {
        self.clock.advance(TICK);
        if !self.are_controllers_down {
            let mut cluster = self.cluster.borrow_mut();
            cluster.surroundings.has_db =
                cluster.objects.contains_key(&ObjectKey::new(Resource::Service, NAMESPACE, "db"));
            cluster.run_controllers(self.clock.now().second());
        }
        if self.is_operator_away {
            return;
        }
        let start = || Operator::start(self.cluster.clone(), self.clock.clone(), self.flags);
        let mut operator = self.operator.take().unwrap_or_else(start);
        if !self.watches.are_workloads_delayed {
            operator.watch_workloads();
        }
        let pods = Resource::Workload(Kind::Pod);
        if !self.watches.are_pods_delayed && self.watches.failing != Some(pods) {
            operator.watch_pods();
        }
        for resource in [pods, Resource::Service] {
            operator.set_watch_failing(resource, self.watches.failing == Some(resource));
        }
        // Each write wakes the operator again. A pass that has to wait moves the clock, which ends the tick.
        let now = self.clock.now().instant;
        for _ in 0..100 {
            operator.watch_objects(|_| true);
            let Ok(passes) = operator.run_due_passes() else { return };
            if passes == 0 || self.clock.now().instant > now {
                self.operator = Some(operator);
                return;
            }
        }
        panic!("the operator goes on planning though no time passes");
    }
}

/// Helps to explain a failure.
impl Drop for Scenario {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        eprintln!("This was the run with {:?}. The operator's writes:", self.disturbance);
        for (number, write) in (1..).zip(&self.cluster.borrow().writes) {
            eprintln!("{number:4} {write:?}");
        }
        eprintln!("The report's rows: {:#}", self.report()["status"]["workloads"]);
    }
}

fn key_of(object: &str) -> ObjectKey {
    let (kind, name) = object.split_once('/').unwrap();
    ObjectKey::new(Resource::all().find(|resource| resource.kind() == kind).unwrap(), NAMESPACE, name)
}
