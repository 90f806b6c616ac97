//! What a scenario can do to a cluster, and ask of it. Time passes only in `deploy` and the methods that wait.
//!
//! A workload is named as `name` or `namespace/name`, and any other object in the namespace `shop` as `Kind/name`.

use std::cell::{Ref, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::cluster::{Cluster, Fault, ObjectKey, Request};
use super::manifests::{Manifest, NAMESPACE, OPERATORS_NAMESPACE, POLICY, REPORT, namespace};
use super::modes::Disturbance;
use super::operator::{FakeClock, Flags, Operator};
use super::pod::Pod;
use super::program::{Program, Symptom};
use super::workload::Workload;
use crate::api::BRAKE;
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
    fn wait_until<T: PartialEq + std::fmt::Debug>(&mut self, look: impl Fn(&Self) -> T, expected: T) {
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

/// What the admin does, and what befalls the cluster.
impl Scenario {
    /// Creates any object but a workload whose controller is simulated.
    pub fn create(&mut self, object: Value) {
        let key = self.cluster.borrow_mut().store(object.with(json!({"metadata": {"generation": 1}})));
        self.create_namespace_if_missing(&key.namespace);
    }

    fn create_namespace_if_missing(&mut self, name: &str) {
        let mut cluster = self.cluster.borrow_mut();
        if !name.is_empty() && !cluster.objects.contains_key(&ObjectKey::new(Resource::Namespace, name, name)) {
            cluster.store(namespace(name));
        }
    }

    pub fn patch(&mut self, object: &str, patch: Value) {
        let mut patched = self.get(object).with(patch);
        patched["metadata"]["generation"] = (patched["metadata"]["generation"].as_i64().unwrap() + 1).into();
        self.cluster.borrow_mut().store(patched);
    }

    /// Merges `spec` into the spec of the policy `links`.
    pub fn patch_policy(&mut self, spec: Value) {
        self.patch(POLICY, json!({"spec": spec}));
    }

    pub fn delete(&mut self, object: &str) {
        self.cluster.borrow_mut().objects.remove(&key_of(object)).unwrap();
    }

    pub fn delete_namespace(&mut self, name: &str) {
        let mut cluster = self.cluster.borrow_mut();
        cluster.objects.retain(|key, _| key.namespace != name);
        cluster.workloads.retain(|workload| workload.design.namespace != name);
    }

    pub fn set_brake(&mut self, is_pulled: bool) {
        let annotations = json!({"metadata": {"annotations": {BRAKE: is_pulled.to_string()}}});
        let key = ObjectKey::new(Resource::Namespace, OPERATORS_NAMESPACE, OPERATORS_NAMESPACE);
        let mut cluster = self.cluster.borrow_mut();
        let braked = cluster.objects[&key].clone().with(annotations);
        cluster.store(braked);
    }

    /// The operator loses all that it knew, and starts again in the next tick.
    pub fn kill_operator(&mut self) {
        self.operator = None;
    }

    /// The same, but it starts again only once this is called with `false`.
    pub fn set_operator_away(&mut self, is_away: bool) {
        self.is_operator_away = is_away;
        self.operator.take_if(|_| is_away);
    }

    pub fn set_database_down(&mut self, is_down: bool) {
        self.cluster.borrow_mut().surroundings.is_database_down = is_down;
    }

    pub fn set_nodes_full(&mut self, are_full: bool) {
        self.cluster.borrow_mut().surroundings.are_nodes_full = are_full;
    }

    /// Evicts the pods with this ordinal. The first replacement finds no node for a time.
    pub fn drain(&mut self, name: &str, ordinal: i32, time: Duration) {
        let until = self.now() + time.as_secs() as i64;
        self.change_in_place(name, |workload| {
            workload.pods.retain(|pod| pod.ordinal != ordinal);
            workload.no_room_until.insert(ordinal, until);
        });
    }

    pub fn crash_once(&mut self, name: &str, ordinal: i32) {
        let now = self.now();
        self.change_pods(name, ordinal..ordinal + 1, |pod| pod.crash_once(now));
    }

    /// Reboots the node of the pods with this ordinal.
    pub fn reboot(&mut self, name: &str, ordinal: i32, time: Duration) {
        let now = self.now();
        self.change_pods(name, ordinal..ordinal + 1, |pod| pod.reboot_node(now + time.as_secs() as i64, now));
    }

    pub fn set_fault(&mut self, fault: Fault) {
        self.cluster.borrow_mut().fault = fault;
    }

    pub fn set_registry_down(&mut self, is_down: bool) {
        self.cluster.borrow_mut().surroundings.is_registry_down = is_down;
    }

    pub fn set_controllers_down(&mut self, are_down: bool) {
        self.are_controllers_down = are_down;
    }

    /// Gives the running pods with these ordinals a symptom that has nothing to do with their program, or takes it
    /// away. Their replacements don't have it.
    pub fn set_symptom(&mut self, name: &str, ordinals: Range<i32>, symptom: Option<Symptom>) {
        self.change_pods(name, ordinals, |pod| pod.injected_symptom = symptom);
    }

    fn change_pods(&mut self, name: &str, ordinals: Range<i32>, change: impl FnMut(&mut Pod)) {
        self.change_in_place(name, |workload| {
            workload.pods.iter_mut().filter(|pod| ordinals.contains(&pod.ordinal)).for_each(change);
        });
    }

    pub fn evict_pods_with_links_off(&mut self, name: &str) {
        self.change_in_place(name, |workload| workload.pods.retain(Pod::has_links));
    }

    /// Starts a Job from a CronJob's template. It ends at once.
    pub fn run_job(&mut self, name: &str) {
        self.clock.advance(seconds(1));
        let (surroundings, now) = (self.cluster.borrow().surroundings, self.clock.now().second());
        self.change_in_place(name, |workload| workload.run_job(surroundings, now));
    }

    fn change_in_place(&mut self, name: &str, change: impl FnOnce(&mut Workload)) {
        let index = self.index_of(name);
        change(&mut self.cluster.borrow_mut().workloads[index]);
    }
}

/// What the owner of a workload does. Our webhook sees none of it.
impl Scenario {
    /// Creates workloads, and gives their pods two minutes to start.
    pub fn deploy(&mut self, workloads: impl IntoIterator<Item = Workload>) {
        for mut workload in workloads {
            self.create_namespace_if_missing(workload.design.namespace);
            let mut cluster = self.cluster.borrow_mut();
            workload.uid = format!("{}-{}", workload.design.name, cluster.next_version());
            cluster.add_workload(workload);
        }
        self.wait(minutes(2));
    }

    pub fn delete_workload(&mut self, name: &str) {
        let index = self.index_of(name);
        self.cluster.borrow_mut().workloads.remove(index);
    }

    /// Rolls out a new image, and leaves `enableServiceLinks` as it is.
    pub fn release(&mut self, name: &str, program: Program) {
        let image = self.cluster.borrow_mut().next_version();
        self.edit(name, |workload| (workload.template.image, workload.template.program) = (image, program));
    }

    /// Goes back to the revision before the current one, if there is one. As `kubectl rollout undo` does, it brings
    /// back that revision's annotations.
    pub fn undo_release(&mut self, name: &str) {
        self.edit(name, |workload| {
            let (template, has_our_annotation) = workload.revisions[workload.revisions.len().saturating_sub(2)];
            workload.template = template;
            workload.changed_annotation = has_our_annotation.then(|| "x".into());
        });
    }

    /// Writes the whole object with this `enableServiceLinks`, as `kubectl replace` does.
    pub fn set_links(&mut self, name: &str, field: Option<bool>) {
        self.edit(name, |workload| *workload = workload.clone().with_owners_field(field));
    }

    pub fn scale(&mut self, name: &str, replicas: i32) {
        self.edit(name, |workload| workload.replicas = replicas);
    }

    pub fn set_paused(&mut self, name: &str, is_paused: bool) {
        self.edit(name, |workload| workload.is_paused = is_paused);
    }

    pub fn annotate_retry(&mut self, name: &str, value: &str) {
        self.edit(name, |workload| workload.retry_annotation = Some(value.into()));
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Workload)) {
        let (index, mut workload) = (self.index_of(name), self.workload(name).clone());
        edit(&mut workload);
        self.cluster.borrow_mut().store_spec(index, workload);
    }
}

/// What users can see.
impl Scenario {
    /// Returns JSON's null if there is no such object.
    pub fn get(&self, object: &str) -> Value {
        self.cluster.borrow().objects.get(&key_of(object)).cloned().unwrap_or_default()
    }

    pub fn report(&self) -> Value {
        self.get(REPORT)
    }

    /// The `State` or `State/Reason` of a workload's row in the report. It is empty if there is no such row.
    pub fn state(&self, name: &str) -> String {
        self.read_row(name, |row| {
            let parts: Vec<_> = [&row["state"], &row["reason"]].into_iter().filter_map(Value::as_str).collect();
            parts.join("/")
        })
    }

    pub fn states<const N: usize>(&self, names: [&str; N]) -> [String; N] {
        names.map(|name| self.state(name))
    }

    pub fn message(&self, name: &str) -> String {
        self.read_row(name, |row| text(&row["message"]))
    }

    fn read_row(&self, name: &str, read: impl Fn(&Value) -> String) -> String {
        let ((namespace, name), cluster) = (split_name(name), self.cluster.borrow());
        let rows = cluster.report(namespace).and_then(|report| report["status"]["workloads"].as_array());
        rows.into_iter().flatten().find(|row| row["name"] == name).map(read).unwrap_or_default()
    }

    /// The `Status/Reason` of a condition of the policy `links`.
    pub fn condition(&self, kind: &str) -> String {
        self.condition_of(POLICY, kind).0
    }

    pub fn condition_message(&self, kind: &str) -> String {
        self.condition_of(POLICY, kind).1
    }

    /// A condition's `Status/Reason` and its message. Both are empty until it is about the policy's current spec.
    pub fn condition_of(&self, policy: &str, kind: &str) -> (String, String) {
        let cluster = self.cluster.borrow();
        let policy = &cluster.objects[&key_of(policy)];
        let mut conditions = policy["status"]["conditions"].as_array().into_iter().flatten();
        match conditions
            .find(|one| one["type"] == kind && one["observedGeneration"] == policy["metadata"]["generation"])
        {
            Some(one) => (format!("{}/{}", text(&one["status"]), text(&one["reason"])), text(&one["message"])),
            None => Default::default(),
        }
    }

    /// The messages of the Events with this reason, oldest first.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let cluster = self.cluster.borrow();
        cluster.events.iter().filter(|event| event.reason == reason).map(|event| event.message.clone()).collect()
    }

    /// The sum of the series whose names start with `servicelinks_` and then `name`, and that have each of
    /// `labels` in their text. `None` if there are none.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let text = self.operator.as_ref().expect("the operator is down").context.metrics.encode().unwrap();
        let prefix = format!("servicelinks_{name}");
        text.lines()
            .filter(|line| line.starts_with(&prefix) && labels.iter().all(|label| line.contains(label)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
    }

    /// The `enableServiceLinks` of a workload's template.
    pub fn links(&self, name: &str) -> Option<bool> {
        self.workload(name).template.field
    }

    pub fn ready_pods(&self, name: &str) -> usize {
        self.workload(name).ready_pods()
    }

    /// The workloads whose templates the operator has changed, in order.
    pub fn restarts(&self) -> Vec<&'static str> {
        self.accepted(|request| match request {
            Request::PatchTemplate { name, .. } => Some(*name),
            _ => None,
        })
    }

    /// Whether the operator has undone any change.
    pub fn has_undone(&self) -> bool {
        self.cluster.borrow().has_undone
    }

    /// The workloads in which the operator has given up its ownership of the field, in order.
    pub fn ownership_patches(&self) -> Vec<&'static str> {
        self.accepted(|request| match request {
            Request::PatchOwnership { name } => Some(*name),
            _ => None,
        })
    }

    /// The pods that the operator has deleted, in order.
    pub fn deleted_pods(&self) -> Vec<String> {
        self.accepted(|request| match request {
            Request::DeletePod { name } => Some(name.clone()),
            _ => None,
        })
    }

    /// The most workloads that were replacing their pods, and were not stuck, right after any patch of the operator.
    pub fn most_rollouts_at_once(&self) -> usize {
        let counts = self.accepted(|request| match request {
            Request::PatchTemplate { others_rolling, .. } => Some(others_rolling + 1),
            _ => None,
        });
        counts.into_iter().max().unwrap_or(0)
    }

    /// How many writes of any kind the operator has sent.
    pub fn write_count(&self) -> usize {
        self.cluster.borrow().writes.len()
    }

    pub fn refused_write_count(&self) -> usize {
        self.cluster.borrow().writes.iter().filter(|write| !write.is_accepted).count()
    }

    fn accepted<T>(&self, pick: impl Fn(&Request) -> Option<T>) -> Vec<T> {
        let cluster = self.cluster.borrow();
        cluster.writes.iter().filter(|write| write.is_accepted).filter_map(|write| pick(&write.request)).collect()
    }

    fn index_of(&self, name: &str) -> usize {
        let (namespace, name) = split_name(name);
        self.cluster.borrow().index_of(namespace, name).unwrap()
    }

    pub(super) fn workload(&self, name: &str) -> Ref<'_, Workload> {
        let index = self.index_of(name);
        Ref::map(self.cluster.borrow(), |cluster| &cluster.workloads[index])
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

fn split_name(workload: &str) -> (&str, &str) {
    workload.split_once('/').unwrap_or((NAMESPACE, workload))
}

fn key_of(object: &str) -> ObjectKey {
    let (kind, name) = object.split_once('/').unwrap();
    ObjectKey::new(Resource::all().find(|resource| resource.kind() == kind).unwrap(), NAMESPACE, name)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
