//! The cluster, its owners and the operator together, moved on one step at a time.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Value, json};

use super::cluster::{Cluster, Fault, item_of};
use super::operator::{FakeClock, Operator};
use super::promises::Record;
use super::workload::{Design, Program, Template, Workload};
use crate::api::ledger::{Change, Failure, FailureCause, LedgerEntry, Migration, Undo};
use crate::api::policy::{Kind, Mode};
use crate::api::{BRAKE, RESTORED_FOR_DEPENDENCY, changed_at};
use crate::ingest::workload_object;
use crate::inventory;
use crate::inventory::owners::Controller;
use crate::inventory::resource::Resource;
use crate::migration::admission::AdmissionCause;
use crate::migration::admission::{Admission, Decision};
use crate::migration::revisions::Revision;
use crate::operator::clock::Clock;

pub const DESIGNS: [Design; 17] = [
    Design::new("collides", Kind::Deployment, Program::Collides),
    Design::new("healthy", Kind::Deployment, Program::Indifferent),
    Design::new("hidden", Kind::Deployment, Program::NeedsLinkUnseen),
    Design::new("visible", Kind::Deployment, Program::NamesLink),
    Design::new("late", Kind::Deployment, Program::NeedsLinkLater),
    Design::new("hidden-set", Kind::StatefulSet, Program::NeedsLinkUnseen),
    Design { on_delete: true, ..Design::new("manual-set", Kind::StatefulSet, Program::Indifferent) },
    Design::new("quorum", Kind::StatefulSet, Program::HoldsElections),
    Design::new("colliding-set", Kind::StatefulSet, Program::Collides),
    Design { partition: 1, ..Design::new("hidden-staged", Kind::StatefulSet, Program::NeedsLinkUnseen) },
    Design { partition: 1, ..Design::new("colliding-staged", Kind::StatefulSet, Program::Collides) },
    Design { max_unavailable: 2, ..Design::new("hidden-parallel", Kind::StatefulSet, Program::NeedsLinkUnseen) },
    Design { max_unavailable: 2, ..Design::new("quorum-parallel", Kind::StatefulSet, Program::HoldsElections) },
    Design::new("bare", Kind::Deployment, Program::ReadsBareName),
    Design::new("nightly", Kind::CronJob, Program::NeedsLinkUnseen),
    Design { is_owned: true, ..Design::new("owned", Kind::Deployment, Program::Indifferent) },
    Design { is_owned: true, ..Design::new("owned-hidden", Kind::Deployment, Program::NeedsLinkUnseen) },
];

/// A watch that lags for a whole deadline counts as failing, and that is tested against a real API server.
pub const MAX_LAG: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The owner of the workload with this index does something.
    Owner(usize, Edit),
    ToggleDb,
    ToggleOverLimit,
    /// While this is out, no image can be pulled.
    ToggleRegistry,
    /// While this is out, the programs that use it crash, with links or without.
    ToggleSharedService,
    /// The other webhook will change each template the next time that it is written, by anyone.
    ChangeOtherWebhook,
    Brake(bool),
    Policy(Option<Mode>),
    /// Six seconds pass, and the workloads' controllers act.
    Tick,
    /// The watches of workloads and of pods catch up. They lag by `MAX_LAG` ticks at most, and the others never do.
    Deliver,
    DeliverPods,
    DeliverWorkloads,
    Pass(Fault),
    /// The operator restarts on the report as release 0.1.0 would have stored it.
    Upgrade,
    /// Everything runs with no faults until it comes to rest, which must be in a good state.
    Settle,
}

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    SetField(bool),
    TakeOurFieldOut,
    Scale(i32),
    Retry,
    Release(Webhook),
    Recreate(Webhook),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Webhook {
    Reached,
    Missed,
}

pub struct World {
    pub cluster: Rc<RefCell<Cluster>>,
    clock: Arc<FakeClock>,
    operator: Operator,
    /// How many ticks there have been since both watches last caught up.
    lag: u32,
}

fn reduced(workload: &Workload) -> inventory::workload::Workload {
    let inventory::Record::Workload(reduced) = item_of(&workload.object()).1.record else { unreachable!() };
    *reduced
}

/// A Service that is not wanted is made headless, which gives no links.
fn service(name: &str, ports: u16, gives_links: bool) -> Value {
    let ports = Value::from_iter((1..=ports).map(|port| json!({"port": port})));
    let spec = json!({"clusterIP": if gives_links { "10.0.0.1" } else { "None" }, "ports": ports});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "shop", "name": name}, "spec": spec})
}

impl World {
    /// Every workload is serving with links on, under `Enforce`.
    pub fn new() -> Self {
        let workloads = DESIGNS.map(|design| Workload::new(design, design.name.into()));
        let mut cluster = Cluster::default();
        cluster.workloads = workloads.to_vec();
        cluster.records = vec![Record::default(); DESIGNS.len()];
        for (index, workload) in workloads.into_iter().enumerate() {
            cluster.store_spec(index, workload);
        }
        let (cluster, clock) = (Rc::new(RefCell::new(cluster)), Arc::new(FakeClock::new()));
        let mut world = Self { operator: Operator::start(cluster.clone(), clock.clone()), cluster, clock, lag: 0 };
        world.step(Step::Tick);
        world.step(Step::Policy(Some(Mode::Enforce)));
        world.restart_operator();
        world
    }

    pub fn step(&mut self, step: Step) {
        match step {
            Step::Owner(index, edit) => self.edit(index, edit),
            Step::ToggleDb => {
                self.cluster.borrow_mut().surroundings.has_db ^= true;
                self.deliver_services();
            }
            Step::ToggleOverLimit => {
                self.cluster.borrow_mut().surroundings.is_over_limit ^= true;
                self.cluster.borrow_mut().was_ever_over_limit = true;
                self.deliver_services();
            }
            Step::ToggleRegistry => self.cluster.borrow_mut().surroundings.is_registry_down ^= true,
            Step::ToggleSharedService => self.cluster.borrow_mut().surroundings.is_shared_service_down ^= true,
            Step::ChangeOtherWebhook => self.cluster.borrow_mut().stamp += 1,
            Step::Brake(is_pulled) => {
                self.cluster.borrow_mut().is_braked = is_pulled;
                self.deliver_brake();
            }
            Step::Policy(mode) => self.set_policy(mode),
            Step::Tick => {
                self.clock.advance(6);
                self.review_owned_pods();
                self.cluster.borrow_mut().run_controllers(self.clock.now().second());
                self.lag += 1;
                if self.lag > MAX_LAG {
                    self.step(Step::Deliver);
                }
            }
            Step::Deliver => {
                self.deliver_workloads();
                self.deliver_pods();
                self.lag = 0;
            }
            Step::DeliverPods => self.deliver_pods(),
            Step::DeliverWorkloads => self.deliver_workloads(),
            Step::Pass(fault) => self.pass(fault),
            Step::Upgrade => {
                self.drop_newer_fields_from_ledger();
                self.restart_operator();
            }
            Step::Settle => self.settle(),
        }
    }

    fn settle(&mut self) {
        // This is longer than the policy's soak and probation together, and than any backoff.
        const QUIET_ROUNDS: usize = 13;
        self.cluster.borrow_mut().surroundings.is_registry_down = false;
        self.step(Step::Brake(false));
        let mut quiet_rounds = 0;
        for _ in 0..400 {
            let writes = self.cluster.borrow().writes;
            for step in [Step::Tick, Step::Deliver, Step::Pass(Fault::None)] {
                self.step(step);
            }
            quiet_rounds = if self.cluster.borrow().writes == writes { quiet_rounds + 1 } else { 0 };
            let (ledger, mut cluster) = (self.operator.ledger(), self.cluster.borrow_mut());
            if quiet_rounds < QUIET_ROUNDS {
                continue;
            }
            if ledger.values().all(|entry| entry.migration.open_start().is_none()) {
                return cluster.check_settled(&ledger);
            }
            // The undo of a blocked rollout rightly waits for as long as something else keeps its pods down.
            let is_blocked = |failure: &Failure| failure.cause == FailureCause::Blocked;
            let is_open = |entry: &&LedgerEntry| entry.migration.open_start().is_some();
            if ledger.values().filter(is_open).any(|entry| entry.migration.failure().is_some_and(is_blocked)) {
                cluster.surroundings.is_shared_service_down = false;
                cluster.surroundings.has_db = false;
                drop(cluster);
                self.deliver_services();
            }
        }
        panic!("it never settles: {:?}", self.operator.ledger());
    }

    fn pass(&mut self, fault: Fault) {
        self.excuse_removals_that_look_like_ours();
        self.cluster.borrow_mut().fault = fault;
        let outcome = self.operator.run_pass_if_due();
        self.cluster.borrow_mut().fault = Fault::None;
        if outcome.is_err() {
            self.restart_operator();
        }
    }

    /// While we intend to take our field out, the owner's removal can't be told from ours, and counts as ours.
    /// While we intend to put it back, a removal right after our patch looks as if the patch had never landed.
    fn excuse_removals_that_look_like_ours(&self) {
        let (ledger, cluster) = (self.operator.ledger(), &mut *self.cluster.borrow_mut());
        for (workload, record) in cluster.workloads.iter().zip(&mut cluster.records) {
            let is_ambiguous = matches!(
                ledger.get(&workload.uid).map(|entry| &entry.migration),
                Some(
                    Migration::Intended { change: Change::Restore(_), .. }
                        | Migration::UndoIntended { undo: Undo::Restore(_), .. }
                )
            );
            if record.was_taken_out && is_ambiguous {
                *record = Record { is_our_template: true, ..Record::default() };
            }
        }
    }

    fn restart_operator(&mut self) {
        self.operator = Operator::start(self.cluster.clone(), self.clock.clone());
        self.operator
            .see(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "uid": "shop"}}));
        self.deliver_services();
        self.deliver_brake();
        self.step(Step::Deliver);
        let cluster = self.cluster.borrow();
        for object in cluster.policy.iter().chain(&cluster.report) {
            self.operator.see(object);
        }
    }

    fn deliver_brake(&self) {
        let annotations = json!({BRAKE: self.cluster.borrow().is_braked.to_string()});
        let metadata = json!({"name": "operator", "uid": "operator", "annotations": annotations});
        self.operator.see(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
    }

    /// Publishes that every workload's image names a link of the Service `db`.
    pub fn publish_images(&self) {
        for workload in &self.cluster.borrow().workloads {
            let reference = format!("app:{}", workload.template.image);
            let names = json!([{"prefix": "DB", "suffix": "_SERVICE_HOST", "form": "Word", "file": "/app"}]);
            self.operator.see(&json!({
                "apiVersion": "servicelinks.dev/v1alpha1",
                "kind": "ServiceLinkImage",
                "metadata": {"namespace": "shop", "name": crate::api::image::object_name(&reference)},
                "spec": {"reference": reference, "read": "Whole", "names": names},
            }));
        }
    }

    fn deliver_services(&self) {
        let services = self.cluster.borrow().surroundings;
        self.operator.see(&service("db", 1, services.has_db));
        self.operator.see(&service("large", 40, services.is_over_limit));
    }

    fn deliver_workloads(&self) {
        for workload in &self.cluster.borrow().workloads {
            let seen = |namespace: &inventory::Namespace| {
                namespace.workload(workload.design.kind, workload.design.name).map(|seen| seen.resource_version)
            };
            if self.operator.context.with_namespace("shop", seen).flatten() != Some(workload.resource_version) {
                self.operator.see(&workload.object());
            }
        }
    }

    fn deliver_pods(&mut self) {
        let objects = self.cluster.borrow().workloads.iter().flat_map(Workload::pods_and_their_owners).collect();
        self.operator.see_pods_and_owners(objects);
    }

    /// Asks the webhook what it would do with the pods that the owned workloads make in this tick.
    fn review_owned_pods(&self) {
        let context = &self.operator.context;
        let inventory = context.cache.inventory.read();
        let admission = Admission::new(&inventory, "shop", &context.options.settings, context.now().second());
        for workload in self.cluster.borrow_mut().workloads.iter_mut().filter(|workload| workload.design.is_owned) {
            let object = json!({"metadata": workload.pod_metadata(workload.template), "spec": {"containers": []}});
            let object = workload_object(Kind::Pod, &object).unwrap();
            let pod = inventory::workload::Workload::new(Kind::Pod, &object, Vec::new());
            let (controller, parent) =
                (Controller::of_pod(&object.metadata), (workload.design.kind, workload.design.name));
            let decision = admission.as_ref().map(|admission| admission.create_pod(&pod, &controller, Some(parent)));
            workload.webhook_changes_pods = decision == Some(Decision::Disable);
        }
    }

    fn set_policy(&self, mode: Option<Mode>) {
        let mut cluster = self.cluster.borrow_mut();
        let version = cluster.next_version();
        cluster.policy = mode.map(|mode| {
            let rollout = json!({"soakSeconds": 10, "probationSeconds": 60, "progressDeadlineSeconds": 30, "maxFailures": 9, "downtime": "Allow"});
            json!({
                "apiVersion": "servicelinks.dev/v1alpha1",
                "kind": "ServiceLinkPolicy",
                "metadata": {"namespace": "shop", "name": "p", "uid": "p", "generation": version, "resourceVersion": version.to_string()},
                "spec": {"mode": mode, "images": "Optional", "kinds": Kind::ALL, "rollout": rollout},
            })
        });
        match &cluster.policy {
            Some(policy) => self.operator.see(policy),
            None => self.operator.context.cache.remove(Resource::Policy, "shop", "p", version),
        }
    }

    fn drop_newer_fields_from_ledger(&self) {
        let Some(report) = &mut self.cluster.borrow_mut().report else { return };
        for entry in report["ledger"]["entries"].as_object_mut().unwrap().values_mut() {
            entry.as_object_mut().unwrap().remove("previous");
        }
    }

    fn edit(&self, index: usize, edit: Edit) {
        let mut cluster = self.cluster.borrow_mut();
        let old = cluster.workloads[index].clone();
        let (mut new, mut record) = (old.clone(), cluster.records[index]);
        let taken_over = Record { is_our_rollout: false, is_our_template: false, ..record };
        match edit {
            Edit::TakeOurFieldOut if !old.has_our_false() => return,
            Edit::TakeOurFieldOut => {
                new = with_owners_field(new, None);
                record = Record { was_taken_out: true, ..taken_over };
            }
            Edit::SetField(value) => {
                new = with_owners_field(new, Some(value));
                record = taken_over;
            }
            Edit::Scale(replicas) => {
                new.replicas = replicas;
                record.is_our_rollout &= replicas > old.design.partition;
            }
            Edit::Retry => {
                let ledger = self.operator.ledger();
                let Some(entry) = ledger
                    .get(&old.uid)
                    .filter(|entry| matches!(entry.migration, Migration::Held(_) | Migration::PodsChanged(_)))
                else {
                    return;
                };
                new.retry_annotation = Some(entry.retry_value());
                record = Record { was_taken_out: false, was_tried: false, ..record };
            }
            Edit::Release(_) => {
                new.template.image = cluster.next_version();
                record = taken_over;
            }
            Edit::Recreate(_) => {
                new = Workload::new(old.design, format!("{}-{}", old.design.name, cluster.next_version()));
                // A hold is inherited once it is stored with its name, and the watch has delivered that.
                if let Some(report) = &cluster.report {
                    self.operator.see(report);
                }
                let stored = cluster.stored_entry(index);
                let is_held =
                    stored["workload"].is_string() && (stored["phase"] == "RolledBack" || stored["phase"] == "Removed");
                record = Record {
                    was_taken_out: is_held && record.was_taken_out,
                    was_tried: is_held && record.was_tried,
                    may_have_inherited_hold: old.was_ever_changed() || record.may_have_inherited_hold,
                    ..Record::default()
                };
            }
        }
        // If the other webhook changed the template inside our patch, and this edit comes before that is stored,
        // nothing tells our rollout from a release any more.
        if cluster.stored_entry(index)["template"] != format!("{:016x}", reduced(&old).template_hash) {
            record.is_our_rollout = false;
        }
        if new.template.stamp != cluster.stamp {
            new.template.stamp = cluster.stamp;
            record = Record { is_our_rollout: false, is_our_template: false, ..record };
        }
        cluster.records[index] = record;
        let decision = match edit {
            Edit::Release(Webhook::Reached) => self.review(&new, Some(&old)),
            Edit::Recreate(Webhook::Reached) => self.review(&new, None),
            _ => Decision::Abstain,
        };
        match decision {
            Decision::Abstain => {}
            Decision::Disable => {
                assert_eq!(new.template.field, None, "the owner wins");
                assert!(matches!(cluster.mode(), Some(Mode::Enforce | Mode::NextRollout)), "harmless until asked");
                cluster.check_turning_off(index);
                new.template.field = Some(false);
                new.changed_annotation = Some(changed_at(self.clock.now().wall));
            }
            Decision::Restore(AdmissionCause::Dependency) => {
                new = Workload {
                    changed_annotation: Some(RESTORED_FOR_DEPENDENCY.into()),
                    ..with_owners_field(new, None)
                };
                cluster.records[index].was_tried = false;
            }
            Decision::Restore(_) | Decision::NeedsRevisions => {
                panic!("{decision:?} for a release that is new")
            }
        }
        cluster.store_spec(index, new);
    }

    fn review(&self, new: &Workload, old: Option<&Workload>) -> Decision {
        let context = &self.operator.context;
        let inventory = context.cache.inventory.read();
        let Some(admission) = Admission::new(&inventory, "shop", &context.options.settings, context.now().second())
        else {
            return Decision::Abstain;
        };
        let Some(old) = old else { return admission.create(&reduced(new)) };
        let revision = |(number, (template, has_our_annotation)): (i64, &(Template, bool))| Revision {
            number,
            template_hash: reduced(&Workload { template: *template, ..old.clone() }).template_hash,
            is_off: template.is_off(),
            has_our_annotation: *has_our_annotation,
        };
        let revisions: Vec<_> = (1..).zip(&old.revisions).map(revision).collect();
        admission.update(&reduced(new), &reduced(old), Some(&revisions))
    }
}

/// The owner writes the whole object, so our annotation and our ownership go too.
fn with_owners_field(workload: Workload, field: Option<bool>) -> Workload {
    Workload {
        template: Template { field, ..workload.template },
        changed_annotation: None,
        we_own_field: false,
        ..workload
    }
}
