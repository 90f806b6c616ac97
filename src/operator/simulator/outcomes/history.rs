//! A random history: a few workloads under the default policy, and the events that befall them.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::super::manifests::{cron_job, daemon_set, deployment, stateful_set};
use super::super::program::{Habits, Need, Place, Program, Symptom};
use super::super::scenario::{Scenario, TICK, seconds};
use super::super::workload::Workload;
use crate::api::policy::Kind;
use crate::inventory::resource::Resource;

pub const NAMES: [&str; 2] = ["a", "b"];

#[derive(Clone, Debug)]
pub struct History {
    pub workloads: Vec<WorkloadSketch>,
    /// In order of time.
    pub events: Vec<TimedEvent>,
}

#[derive(Clone, Copy, Debug)]
pub struct WorkloadSketch {
    shape: Shape,
    replicas: i32,
    need: Option<Need>,
    habits: Habits,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Deployment,
    /// It takes a pod away before it starts one.
    DeploymentWithoutSurge,
    StatefulSet {
        is_parallel: bool,
        has_gate: bool,
    },
    OnDelete,
    DaemonSet,
    CronJob,
}

#[derive(Clone, Copy, Debug)]
pub struct TimedEvent {
    /// Seconds from when the policy is applied.
    pub at: i64,
    pub event: Event,
    /// How long it lasts, if it is of a kind that does.
    pub seconds: i64,
    /// The index of a workload, and the ordinal of a pod, if it is about one.
    pub workload: usize,
    pub ordinal: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Crash,
    Drain,
    Reboot,
    ScaleUp,
    ScaleToZero,
    NodesFull,
    DatabaseDown,
    Release,
    UndoRelease,
    SetField(Option<bool>),
    WatchFails(Resource),
    OperatorCrashes,
}

fn need() -> impl Strategy<Value = Need> {
    use Symptom::*;
    let symptom = select(&[Crashes, ExitsWithZero, TurnsUnready, Flaps, Hangs, NeverStarts, FailsPod][..]);
    let after_seconds = select(&[0, 0, 5, 15, 40, 70, 120, 305, 900, 1700][..]);
    let place = prop_oneof![4 => Just(Place::EveryPod), 1 => (0..2).prop_map(Place::Member), 1 => Just(Place::Sidecar)];
    (symptom, after_seconds, place).prop_map(|(symptom, after_seconds, place)| Need { symptom, after_seconds, place })
}

fn habits() -> impl Strategy<Value = Habits> {
    let start_seconds = select(&[0, 0, 0, 10, 10, 30, 30, 120, 680][..]);
    let exits_at_start = select(&[0, 0, 0, 0, 0, 1, 3][..]);
    let crashes_after_seconds = prop::option::weighted(0.04, select(&[200, 1200][..]));
    (start_seconds, exits_at_start, crashes_after_seconds, any::<bool>()).prop_map(
        |(start_seconds, exits_at_start, crashes_after_seconds, uses_database)| Habits {
            start_seconds,
            exits_at_start,
            crashes_after_seconds,
            uses_database,
            first_standby: None,
        },
    )
}

fn workload() -> impl Strategy<Value = WorkloadSketch> {
    let shape = prop_oneof![
        3 => Just(Shape::Deployment),
        1 => Just(Shape::DeploymentWithoutSurge),
        4 => any::<(bool, bool)>().prop_map(|(is_parallel, has_gate)| Shape::StatefulSet { is_parallel, has_gate }),
        3 => select(&[Shape::OnDelete, Shape::DaemonSet, Shape::CronJob][..]),
    ];
    (shape, select(&[1, 2, 2, 3, 3, 3, 4][..]), prop::option::weighted(0.6, need()), habits())
        .prop_map(|(shape, replicas, need, habits)| WorkloadSketch { shape, replicas, need, habits })
}

fn event() -> impl Strategy<Value = TimedEvent> {
    use Event::*;
    let watched = select(&[Resource::Workload(Kind::Pod), Resource::Service][..]);
    let event = prop_oneof![
        9 => select(&[Crash, Drain, Drain, Reboot][..]),
        4 => select(&[ScaleUp, ScaleToZero, NodesFull, DatabaseDown][..]),
        2 => select(&[Release, UndoRelease, SetField(Some(true)), SetField(Some(false)), SetField(None)][..]),
        2 => watched.prop_map(WatchFails),
        2 => Just(OperatorCrashes),
    ];
    // The first two minutes are when a rollout is most likely to be open.
    let tick = prop_oneof![0..24i64, 0..120i64, 0..360i64];
    (tick, event, select(&[5, 30, 90, 240][..]), 0..NAMES.len(), 0..3).prop_map(
        |(tick, event, seconds, workload, ordinal)| TimedEvent {
            at: tick * TICK.as_secs() as i64,
            event,
            seconds,
            workload,
            ordinal,
        },
    )
}

pub fn history() -> impl Strategy<Value = History> {
    let workloads = prop_oneof![3 => prop::collection::vec(workload(), 1), 1 => prop::collection::vec(workload(), 2)];
    (workloads, prop::collection::vec(event(), 0..4)).prop_map(|(workloads, mut events)| {
        events.sort_by_key(|event| event.at);
        for event in &mut events {
            event.workload %= workloads.len();
        }
        History { workloads, events }
    })
}

impl WorkloadSketch {
    pub fn build(self, name: &'static str) -> Workload {
        let workload = match self.shape {
            Shape::Deployment => deployment(name),
            Shape::DeploymentWithoutSurge => deployment(name).rolling_update(0, 1),
            Shape::StatefulSet { is_parallel, has_gate } => {
                let mut workload = stateful_set(name);
                (workload.design.is_parallel, workload.design.has_max_unavailable_gate) = (is_parallel, has_gate);
                workload
            }
            Shape::OnDelete => stateful_set(name).on_delete(),
            Shape::DaemonSet => daemon_set(name),
            Shape::CronJob => cron_job(name).scheduled(120, 20),
        };
        let program = self.need.map_or(Program::Indifferent, |need| Program::NeedsLink(self.fitted(need)));
        let workload = workload.running(program).replicas(self.replicas).habits(self.habits);
        if self.habits.start_seconds > 600 { workload.startup_probe(1800) } else { workload }
    }

    /// Makes the need one that this workload can show.
    fn fitted(self, need: Need) -> Need {
        let never_ready = need.after_seconds <= self.habits.start_seconds;
        match need.symptom {
            Symptom::Crashes | Symptom::Hangs if self.shape == Shape::CronJob => {
                Need { after_seconds: need.after_seconds.min(120), place: Place::EveryPod, ..need }
            }
            _ if self.shape == Shape::CronJob => self.fitted(Need { symptom: Symptom::Crashes, ..need }),
            Symptom::NeverStarts | Symptom::FailsPod => Need { after_seconds: 0, ..need },
            Symptom::TurnsUnready | Symptom::Flaps if never_ready => {
                Need { after_seconds: self.habits.start_seconds + 15, ..need }
            }
            _ => need,
        }
    }
}

impl TimedEvent {
    pub fn begin(self, scenario: &mut Scenario, sketch: WorkloadSketch) {
        let (name, ordinal) = (NAMES[self.workload], self.ordinal % sketch.replicas);
        let time: Duration = seconds(self.seconds.unsigned_abs());
        let can_scale = !matches!(sketch.shape, Shape::DaemonSet | Shape::CronJob);
        match self.event {
            Event::Crash => scenario.crash_once(name, ordinal),
            Event::Drain => scenario.drain(name, ordinal, time),
            Event::Reboot => scenario.reboot(name, ordinal, time),
            Event::ScaleUp if can_scale => scenario.scale(name, sketch.replicas + 1),
            Event::ScaleToZero if can_scale => scenario.scale(name, 0),
            Event::ScaleUp | Event::ScaleToZero => {}
            Event::NodesFull => scenario.set_nodes_full(true),
            Event::DatabaseDown => scenario.set_database_down(true),
            Event::Release => {
                let program = scenario.workload(name).template.program;
                scenario.release(name, program);
            }
            Event::UndoRelease => scenario.undo_release(name),
            Event::SetField(field) => scenario.set_links(name, field),
            Event::WatchFails(resource) => scenario.watches.failing = Some(resource),
            Event::OperatorCrashes => scenario.set_operator_away(true),
        }
    }

    pub fn end(self, scenario: &mut Scenario, sketch: WorkloadSketch) {
        match self.event {
            Event::ScaleToZero => scenario.scale(NAMES[self.workload], sketch.replicas),
            Event::NodesFull => scenario.set_nodes_full(false),
            Event::DatabaseDown => scenario.set_database_down(false),
            Event::WatchFails(_) => scenario.watches.failing = None,
            Event::OperatorCrashes => scenario.set_operator_away(false),
            _ => {}
        }
    }
}
