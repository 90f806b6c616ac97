//! The cluster, its owners and the operator of a random history, moved on one step at a time.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::api_server::item_of;
use super::cluster::{Cluster, Fault, ObjectKey};
use super::manifests::*;
use super::operator::{FakeClock, Flags, Operator};
use super::program::{Program, Surroundings, Symptom};
use super::promises::Record;
use super::scenario::seconds;
use super::workload::{Design, Template, Workload};
use crate::api::ledger::{Change, Hold, Ledger, LedgerEntries, LedgerEntry, Migration, Undo};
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

/// It runs for longer than the soak of a random history, and not through its probation.
const CRASHES_LATER: Program = Program::without_links(Symptom::Crashes, 24);

pub static DESIGNS: LazyLock<[Design; 17]> = LazyLock::new(|| {
    let hidden = Program::CRASHES_WITHOUT_LINKS;
    [
        deployment("collides").running(Program::Collides),
        deployment("healthy").using_database(),
        deployment("hidden").running(hidden),
        deployment("visible").running(Program::NamesLink).using_database(),
        deployment("late").running(CRASHES_LATER),
        stateful_set("hidden-set").running(hidden),
        stateful_set("manual-set").on_delete().using_database(),
        stateful_set("quorum").running(Program::HoldsElections),
        stateful_set("colliding-set").running(Program::Collides),
        stateful_set("hidden-staged").running(hidden).partition(1),
        stateful_set("colliding-staged").running(Program::Collides).partition(1).parallel(),
        stateful_set("hidden-parallel").running(hidden).parallel().with_gate().rolling_update(0, 2),
        stateful_set("quorum-parallel").running(Program::HoldsElections).parallel(),
        deployment("bare").running(Program::ReadsBareName),
        cron_job("nightly").running(hidden).scheduled(30, 0),
        deployment("owned").owned().using_database(),
        deployment("owned-hidden").running(hidden).owned(),
    ]
    .map(|workload| workload.design)
});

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
    ToggleDatabase,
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
    RestartOperator,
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
    let inventory::Record::Workload(reduced) = item_of(&workload.object()).record else { unreachable!() };
    *reduced
}

fn start_operator(cluster: &Rc<RefCell<Cluster>>, clock: &Arc<FakeClock>) -> Operator {
    // The Service `large` alone takes the namespace over this limit.
    Operator::start(cluster.clone(), clock.clone(), Flags { exec_limit: 36 << 10, ..Flags::default() })
}

/// A workload's entry in the stored ledger.
fn stored_entry(cluster: &Cluster, uid: &str) -> Option<LedgerEntry> {
    serde_json::from_value::<Ledger>(cluster.report(NAMESPACE)?["ledger"].clone()).unwrap().entries.remove(uid)
}

/// The changes and undos that are under way. A change that is left failing is not.
fn open_changes(ledger: &LedgerEntries) -> Vec<String> {
    let is_left_failing = |entry: &LedgerEntry| {
        matches!(entry.migration, Migration::Rolling { change: Change::Disable, .. })
            && entry.probation.as_ref().is_some_and(|probation| probation.failure.is_some())
    };
    let open = ledger.iter().filter(|(_, entry)| entry.migration.open_start().is_some() && !is_left_failing(entry));
    open.map(|(uid, entry)| format!("{uid}: {}", entry.migration)).collect()
}

impl World {
    /// Every workload is serving with links on, under `Enforce`.
    pub fn new() -> Self {
        let mut cluster = Cluster::default();
        for name in [NAMESPACE, OPERATORS_NAMESPACE] {
            cluster.store(namespace(name));
        }
        for design in *DESIGNS {
            cluster.add_workload(Workload::new(design, design.name.into()));
            cluster.records.push(Record::default());
        }
        let (cluster, clock) = (Rc::new(RefCell::new(cluster)), Arc::new(FakeClock::new()));
        let mut world = Self { operator: start_operator(&cluster, &clock), cluster, clock, lag: 0 };
        world.update_services();
        // Every pod has then been Ready for a soak.
        for _ in 0..6 {
            world.step(Step::Tick);
        }
        world.step(Step::Policy(Some(Mode::Enforce)));
        world.restart_operator();
        world
    }

    pub fn step(&mut self, step: Step) {
        match step {
            Step::Owner(index, edit) => self.edit(index, edit),
            Step::ToggleDb => {
                self.cluster.borrow_mut().surroundings.has_db ^= true;
                self.update_services();
            }
            Step::ToggleOverLimit => {
                self.cluster.borrow_mut().surroundings.is_over_limit ^= true;
                self.cluster.borrow_mut().was_ever_over_limit = true;
                self.update_services();
            }
            Step::ToggleRegistry => self.cluster.borrow_mut().surroundings.is_registry_down ^= true,
            Step::ToggleDatabase => self.cluster.borrow_mut().surroundings.is_database_down ^= true,
            Step::ChangeOtherWebhook => self.cluster.borrow_mut().stamp += 1,
            Step::Brake(is_pulled) => {
                let annotations = json!({BRAKE: is_pulled.to_string()});
                self.store(namespace(OPERATORS_NAMESPACE).with(json!({"metadata": {"annotations": annotations}})));
            }
            Step::Policy(mode) => self.set_policy(mode),
            Step::Tick => {
                self.clock.advance(seconds(6));
                self.review_owned_pods();
                self.cluster.borrow_mut().run_controllers(self.clock.now().second());
                self.lag += 1;
                if self.lag > MAX_LAG {
                    self.step(Step::Deliver);
                }
            }
            Step::Deliver => {
                self.operator.watch_workloads();
                self.operator.watch_pods();
                self.lag = 0;
            }
            Step::DeliverPods => self.operator.watch_pods(),
            Step::DeliverWorkloads => self.operator.watch_workloads(),
            Step::Pass(fault) => self.pass(fault),
            Step::RestartOperator => self.restart_operator(),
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
            let writes = self.cluster.borrow().writes.len();
            for step in [Step::Tick, Step::Deliver, Step::Pass(Fault::None)] {
                self.step(step);
            }
            quiet_rounds = if self.cluster.borrow().writes.len() == writes { quiet_rounds + 1 } else { 0 };
            let (ledger, mut cluster) = (self.operator.ledger(), self.cluster.borrow_mut());
            if quiet_rounds < QUIET_ROUNDS {
                continue;
            }
            if open_changes(&ledger).is_empty() {
                return cluster.check_settled(&ledger);
            }
            // A blocked rollout, or its undo, rightly waits for as long as something else keeps its pods down.
            cluster.surroundings =
                Surroundings { is_over_limit: cluster.surroundings.is_over_limit, ..Surroundings::default() };
            drop(cluster);
            self.update_services();
        }
        let last_write = self.cluster.borrow().writes.last().map(|write| format!("{:?}", write.request));
        panic!("it never settles. Open: {:?}. The last write: {last_write:?}", open_changes(&self.operator.ledger()));
    }

    fn pass(&mut self, fault: Fault) {
        self.excuse_removals_that_look_like_ours();
        self.cluster.borrow_mut().fault = fault;
        let outcome = self.operator.run_due_passes();
        let left_to_others = self.operator.context.budget.lock().allowance("other").available.slots;
        assert!(left_to_others >= 9, "a namespace holds no more of the cluster's slots than its maxConcurrent");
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
        self.operator = start_operator(&self.cluster, &self.clock);
        self.lag = 0;
    }

    /// Stores an object, which the operator sees at once. It knows its own report only from the replies to its writes.
    fn store(&mut self, object: Value) {
        let key = self.cluster.borrow_mut().store(object);
        self.operator.watch_objects(|resource| resource == key.resource);
    }

    /// Publishes that every workload's image names a link of the Service `db`.
    pub fn publish_images(&mut self) {
        let reference = format!("app:{}", Template::default().image);
        let names = json!([{"prefix": "DB", "suffix": "_SERVICE_HOST", "form": "Word", "file": "/app"}]);
        self.store(json!({
            "apiVersion": "servicelinks.dev/v1alpha1",
            "kind": "ServiceLinkImage",
            "metadata": {"name": crate::api::image::object_name(&reference)},
            "spec": {"reference": reference, "read": "Whole", "names": names},
        }));
    }

    /// A Service that is not wanted is made headless, which gives no links.
    fn update_services(&mut self) {
        let wanted = self.cluster.borrow().surroundings;
        for (name, ports, gives_links) in [("db", 1, wanted.has_db), ("large", 40, wanted.is_over_limit)] {
            let address = if gives_links { "10.0.0.1" } else { "None" };
            self.store(service_with_ports(name, ports).with_spec(json!({"clusterIP": address})));
        }
    }

    /// Asks the webhook what it would do with the pods that the owned workloads make in this tick.
    fn review_owned_pods(&self) {
        let context = &self.operator.context;
        let inventory = context.cache.inventory.read();
        let admission = Admission::new(&inventory, NAMESPACE, &context.options.settings, context.now().second());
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

    fn set_policy(&mut self, mode: Option<Mode>) {
        let generation = self.cluster.borrow_mut().next_version();
        let rollout = json!({"soakSeconds": 10, "probationSeconds": 60, "progressDeadlineSeconds": 30, "maxFailures": 9, "downtime": "Allow"});
        let spec = json!({"mode": mode, "kinds": Kind::ALL, "rollout": rollout});
        let policy = policy("Audit").with(json!({"metadata": {"generation": generation}, "spec": spec}));
        if mode.is_some() {
            self.store(policy);
        } else {
            self.cluster.borrow_mut().objects.remove(&ObjectKey::of(&policy));
            self.operator.watch_objects(|resource| resource == Resource::Policy);
        }
    }

    fn edit(&mut self, index: usize, edit: Edit) {
        if let Edit::Recreate(_) = edit {
            self.operator.watch_objects(|resource| resource == Resource::Report);
        }
        let mut cluster = self.cluster.borrow_mut();
        let old = cluster.workloads[index].clone();
        let (mut new, mut record) = (old.clone(), cluster.records[index]);
        let taken_over = Record { is_our_rollout: false, is_our_template: false, ..record };
        match edit {
            Edit::TakeOurFieldOut if !old.has_our_false() => return,
            Edit::TakeOurFieldOut => {
                new = new.with_owners_field(None);
                record = Record { was_taken_out: true, ..taken_over };
            }
            Edit::SetField(value) => {
                new = new.with_owners_field(Some(value));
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
                let is_held = stored_entry(&cluster, &old.uid).is_some_and(|entry| {
                    entry.workload.is_some()
                        && matches!(entry.migration, Migration::Held(Hold::RolledBack(_) | Hold::RemovedByOwner))
                });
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
        if stored_entry(&cluster, &old.uid).is_none_or(|entry| entry.template_hash != reduced(&old).template_hash) {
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
                new = new.with_owners_field(None);
                new.changed_annotation = Some(RESTORED_FOR_DEPENDENCY.into());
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
        let Some(admission) = Admission::new(&inventory, NAMESPACE, &context.options.settings, context.now().second())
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
