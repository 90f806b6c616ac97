//! Drives the planner through random histories of owners' edits, Service changes, failing pods,
//! crashes, lost replies and stale reads, and checks the promises at every write.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::checks::tests::file;
use crate::inventory::resource::Resource;

const WORKLOADS: usize = 3;

#[derive(Clone, Debug)]
enum Step {
    OwnerSets(usize, bool),
    OwnerTakesOut(usize),
    OwnerReleases(usize),
    OwnerScales(usize, i32),
    OwnerRecreates(usize),
    ToggleService,
    Policy(Option<Mode>),
    /// The workloads' controllers catch up, and time passes.
    Roll,
    /// The watch of workloads catches up.
    Deliver,
    Pass(Luck),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Luck {
    Fine,
    RepliesLost,
    CrashAfter(usize),
}

/// A Deployment as the API server has it. The first needs a link unseen, and the second names one.
#[derive(Clone, Default)]
struct Truth {
    uid: u64,
    version: u64,
    generation: i64,
    observed: i64,
    image: u64,
    replicas: i32,
    field: Option<bool>,
    is_ours: bool,
    ownership: bool,
    ever_ours: bool,
    /// The owner has taken our change out.
    vetoed: bool,
    /// Our last patch turned links off, and the owner hasn't released since.
    on_us: bool,
    /// A restart of ours that the controller has yet to carry out.
    rolling: bool,
    /// Starts of `Disabling`, less the times that we gave links back on purpose.
    attempts: i32,
}

#[derive(Default)]
struct World {
    truths: [Truth; WORKLOADS],
    inventory: Inventory,
    has_service: bool,
    mode: Option<Mode>,
    memory: Entries,
    stored: Entries,
    /// Patches that had no reply. The controller reads those workloads again before it plans.
    doubtful: Vec<usize>,
    clock: u64,
    now: i64,
}

impl World {
    fn touch(&mut self, at: usize, is_spec: bool) -> &mut Truth {
        self.clock += 1;
        let truth = &mut self.truths[at];
        (truth.version, truth.generation) = (self.clock, truth.generation + i64::from(is_spec));
        truth
    }

    fn deliver(&mut self, at: usize) {
        let truth = &self.truths[at];
        let args = if at == 1 { "$(DB_SERVICE_HOST)" } else { "" };
        let pod = json!({"enableServiceLinks": truth.field, "containers": [{"name": "app", "image": truth.image.to_string(), "args": [args]}]});
        let mut object = deployment(pod);
        object["metadata"] = json!({
            "name": at.to_string(), "uid": truth.uid.to_string(), "generation": truth.generation, "resourceVersion": truth.version.to_string(),
            "annotations": if truth.is_ours { json!({crate::api::CHANGED: "x"}) } else { json!({}) },
            "managedFields": Value::from_iter(truth.ownership.then(|| json!({"manager": "servicelinks", "fieldsV1": {"f:enableServiceLinks": {}}}))),
        });
        let count = truth.replicas;
        object["spec"]["replicas"] = count.into();
        object["status"] = json!({"observedGeneration": truth.observed, "replicas": count, "updatedReplicas": count, "availableReplicas": count});
        file(&mut self.inventory, &object, self.now);
    }

    fn step(&mut self, step: &Step) {
        match *step {
            Step::OwnerSets(at, value) => {
                let truth = self.touch(at, true);
                *truth = Truth {
                    field: Some(value),
                    is_ours: false,
                    ownership: false,
                    on_us: false,
                    rolling: false,
                    ..truth.clone()
                };
            }
            Step::OwnerTakesOut(at) if self.truths[at].is_ours => {
                let truth = self.touch(at, true);
                *truth = Truth {
                    field: None,
                    is_ours: false,
                    ownership: false,
                    on_us: false,
                    rolling: false,
                    vetoed: true,
                    ..truth.clone()
                };
            }
            Step::OwnerTakesOut(_) => {}
            Step::OwnerReleases(at) => {
                let truth = self.touch(at, true);
                (truth.image, truth.on_us, truth.rolling) = (truth.version, false, false);
            }
            Step::OwnerScales(at, replicas) => {
                let truth = self.touch(at, true);
                // Pods that the owner starts later are judged only while the policy enforces.
                (truth.on_us, truth.rolling) =
                    (truth.on_us && truth.replicas > 0 && replicas > 0, truth.rolling && replicas > 0);
                truth.replicas = replicas;
            }
            Step::OwnerRecreates(at) => {
                let version = self.touch(at, true).version;
                self.truths[at] = Truth { uid: version, version, generation: 1, replicas: 1, ..Truth::default() };
            }
            Step::ToggleService => {
                self.has_service = !self.has_service;
                let spec =
                    json!({"clusterIP": if self.has_service { "10.0.0.1" } else { "None" }, "ports": [{"port": 1}]});
                file(
                    &mut self.inventory,
                    &json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": spec}),
                    0,
                );
            }
            Step::Policy(mode) => {
                self.mode = mode;
                self.inventory.remove(Resource::Policy, "shop", "p", 0);
                let mut object = policy(json!({"soakSeconds": 10, "maxFailures": 9}));
                object["spec"]["mode"] = json!(mode);
                mode.inspect(|_| file(&mut self.inventory, &object, 0));
            }
            Step::Roll => {
                self.now += 6;
                for at in 0..WORKLOADS {
                    if self.truths[at].observed != self.truths[at].generation {
                        let truth = self.touch(at, false);
                        (truth.observed, truth.rolling) = (truth.generation, false);
                    }
                }
            }
            Step::Deliver => (0..WORKLOADS).for_each(|at| self.deliver(at)),
            Step::Pass(luck) => drop(self.pass(luck)),
        }
    }

    fn evidence(&self) -> Evidence {
        let pods = self.truths.iter().enumerate().filter(|(_, truth)| truth.observed == truth.generation).map(
            |(at, truth)| {
                let crash = (at == 0 && truth.field == Some(false)).then(|| "crashed".to_string());
                let pod = PodView {
                    name: "p".into(),
                    uid: "p".into(),
                    lineage: Lineage::Current,
                    created: 0,
                    ready: crash.is_none(),
                    crash,
                    waiting: None,
                };
                (truth.uid.to_string().into(), (truth.generation, vec![pod; truth.replicas as usize]))
            },
        );
        let history = self.truths.iter().filter(|truth| truth.ever_ours).map(|truth| truth.uid.to_string().into());
        Evidence { pods: pods.collect(), history: Some(history.collect()) }
    }

    /// As the controller does it. True if the pass wanted to change anything.
    fn pass(&mut self, luck: Luck) -> bool {
        std::mem::take(&mut self.doubtful).into_iter().for_each(|at| self.deliver(at));
        // With our own removal in doubt, the owner's can't be told from it, and counts as ours.
        let is_removing =
            |entry: &Entry| entry.is_intent() && matches!(entry.phase, Phase::Restoring | Phase::Returning);
        for truth in
            self.truths.iter_mut().filter(|truth| self.memory.get(&truth.uid.to_string()).is_some_and(is_removing))
        {
            truth.attempts -= i32::from(std::mem::take(&mut truth.vetoed));
        }
        let (evidence, refusals, settings) = (self.evidence(), HashMap::new(), Settings::default());
        let live = Live {
            evidence: &evidence,
            refusals: &refusals,
            room: Load { slots: 10, batches: 1, failures: 99 },
            healing_elsewhere: 0,
            brake: false,
            hold_starts: false,
            steady_since: 0,
        };
        let (inventory, ledger) = (&self.inventory, &self.memory);
        let namespace = &inventory.namespaces["shop"];
        let plan = plan(&Input {
            inventory,
            name: "shop",
            namespace,
            settings: &settings,
            ledger,
            last_level: None,
            now: self.now,
            live: Some(live),
        });
        let is_busy =
            plan.ledger != self.memory || !plan.effects.actions.is_empty() || !plan.effects.notices.is_empty();
        self.memory = plan.ledger;

        let mut writes: Vec<_> = plan.effects.actions.iter().map(Some).collect();
        let first_patch = writes.iter().position(|action| matches!(action, Some(Action::Patch(..))));
        // With no intent to record, the ledger waits for a later write.
        first_patch.inspect(|at| writes.insert(*at, None));
        for write in writes.into_iter().take(if let Luck::CrashAfter(count) = luck { count } else { usize::MAX }) {
            let Some(action @ (Action::Patch(target, _) | Action::Disown(target, _))) = write else {
                self.stored = self.memory.clone();
                continue;
            };
            let at: usize = target.name.parse().unwrap();
            match action {
                Action::Patch(_, phase) if self.truths[at].version == target.resource_version => self.patch(at, *phase),
                Action::Patch(_, Phase::Restoring | Phase::Returning) if luck == Luck::Fine => {
                    self.memory.entry(target.uid.to_string()).and_modify(|entry| *entry = withdrawn(entry));
                }
                Action::Disown(..) if self.truths[at].ownership => self.touch(at, false).ownership = false,
                _ => {}
            }
            if luck == Luck::Fine {
                self.deliver(at);
            } else {
                self.doubtful.push(at);
            }
        }
        if matches!(luck, Luck::CrashAfter(_)) {
            self.memory = self.stored.clone();
            self.step(&Step::Deliver);
        }
        is_busy
    }

    fn patch(&mut self, at: usize, phase: Phase) {
        let (truth, is_off) = (self.truths[at].clone(), phase.turns_off() == Some(true));
        assert!(if is_off { truth.field.is_none() } else { truth.is_ours }, "the owner wins");
        match phase {
            Phase::Disabling => {
                assert!(!truth.vetoed, "what is taken out stays out");
                assert_eq!(self.mode, Some(Mode::Enforce), "harmless until asked");
                assert!(!(at == 1 && self.has_service), "no visible dependent is cut off");
                assert!(truth.attempts <= 0, "one restart");
            }
            Phase::Restoring => assert_eq!(self.mode, Some(Mode::Restore), "harmless until asked"),
            Phase::Returning => assert!(self.mode.is_some_and(|mode| mode != Mode::Audit), "harmless until asked"),
            _ => assert_eq!(at, 0, "only what fails is rolled back"),
        }
        let is_paced = matches!(phase, Phase::Disabling | Phase::Restoring) && truth.replicas > 0;
        assert!(!is_paced || !self.truths.iter().any(|other| other.rolling), "one at a time");
        let attempts = truth.attempts + i32::from(phase == Phase::Disabling)
            - i32::from(matches!(phase, Phase::Restoring | Phase::Returning));
        let truth = self.touch(at, true);
        (truth.field, truth.is_ours, truth.ownership, truth.attempts) =
            (is_off.then_some(false), is_off, is_off, attempts);
        (truth.ever_ours, truth.on_us, truth.rolling) = (true, is_off && truth.replicas > 0, is_paced);
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let at = || 0..WORKLOADS;
    let mode = prop::sample::select(vec![
        None,
        Some(Mode::Audit),
        Some(Mode::Restore),
        Some(Mode::Enforce),
        Some(Mode::Enforce),
    ]);
    let step = prop_oneof![
        1 => (at(), any::<bool>()).prop_map(|(at, value)| Step::OwnerSets(at, value)),
        3 => at().prop_map(Step::OwnerTakesOut),
        1 => at().prop_map(Step::OwnerReleases),
        2 => (at(), 0..3).prop_map(|(at, replicas)| Step::OwnerScales(at, replicas)),
        1 => at().prop_map(Step::OwnerRecreates),
        1 => Just(Step::ToggleService),
        3 => mode.prop_map(Step::Policy),
        9 => Just(Step::Roll),
        9 => Just(Step::Deliver),
        12 => Just(Step::Pass(Luck::Fine)),
        4 => Just(Step::Pass(Luck::RepliesLost)),
        3 => (0..4usize).prop_map(|count| Step::Pass(Luck::CrashAfter(count))),
    ];
    prop::collection::vec(step, 0..120)
}

proptest! {
    #![proptest_config(crate::seeded(600))]
    #[test]
    fn the_promises_hold_through_any_history(steps in steps()) {
        let mut world = World::default();
        let start = (0..WORKLOADS).map(Step::OwnerRecreates).chain([Step::Roll, Step::Deliver, Step::Policy(Some(Mode::Enforce))]);
        start.chain(steps).for_each(|step| world.step(&step));

        let mut quiet = 0;
        for _ in 0..80 {
            [Step::Roll, Step::Deliver].iter().for_each(|step| world.step(step));
            quiet = if world.pass(Luck::Fine) { 0 } else { quiet + 1 };
            if quiet == 4 {
                break;
            }
        }
        prop_assert_eq!(quiet, 4, "it settles");
        prop_assert!(world.memory.values().all(|entry| entry.phase.turns_off().is_none()), "every rollout is seen through");
        prop_assert!(world.truths.iter().all(|truth| !truth.ownership), "the owner can apply with no conflict");
        prop_assert!(!world.truths[0].on_us, "a rollout of ours that breaks a workload is rolled back");
        let is_cut_off = world.has_service && world.truths[1].is_ours;
        prop_assert!(!is_cut_off || matches!(world.mode, None | Some(Mode::Audit)), "a dependent gets its links back");
        let healthy = &world.truths[2];
        prop_assert!(world.mode != Some(Mode::Enforce) || healthy.field.is_some() || healthy.ever_ours, "the migration gets done");
    }
}
