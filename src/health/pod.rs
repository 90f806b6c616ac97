//! The one judge of a pod. `docs/safety.md` has the same rules as a table. Times are Unix seconds.

use super::clock::Clock;
use crate::api::ledger::{Baseline, Timing};
use crate::inventory::container_status::{ContainerStatus, Exit};
use crate::inventory::pod::{Details, Pod};
use crate::inventory::workload::Workload;

/// The kubelet's reasons for a container that it can't create. Links can't cause any of them.
pub(super) const BLOCKED_REASONS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "RegistryUnavailable",
    "CreateContainerConfigError",
];
/// Its reasons for a container that the runtime could not start, as with `argument list too long`.
const START_ERRORS: [&str; 2] = ["CreateContainerError", "RunContainerError"];
/// A pod that has no container after this long is waiting for its image or a volume.
pub const CREATION_SECONDS: i64 = 60;
/// An exit this soon after its pod started may be a habit of the program, as when it races its sidecar.
pub(super) const POD_START_SECONDS: i64 = 300;
/// Two exits that are further apart than this have nothing to do with each other.
pub const HOUR_SECONDS: i64 = 3600;
/// Time spent unready is added up over this many soaks.
const SOAKS_ADDED_UP: i64 = 5;
/// The longest that the kubelet waits before it starts a container again.
const LONGEST_BACKOFF_SECONDS: i64 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition<'a> {
    /// It is on a lost node, or has failed and been replaced. A pod that is terminating has no record at all.
    Gone,
    /// It can't run, for a reason that links can't cause.
    Blocked,
    Failing(Symptom<'a>),
    /// It has not been Ready since it was made, or since its one restart.
    Starting,
    /// It was Ready, and has not been unready for long enough to be failing.
    Lapsing,
    Good,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom<'a> {
    KeepsEnding(&'a ContainerStatus),
    /// The runtime can't start a container.
    CantStart,
    Failed,
    Unready,
    OutOfTime,
}

/// What a workload's pods are judged by.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub clock: Clock<'a>,
    pub timing: Timing,
    /// How long a pod may take to turn Ready.
    pub start_seconds: i64,
    pub baseline: &'a Baseline,
    /// How many pods the workload wants, if it is of a kind that says.
    pub wanted: Option<usize>,
}

impl<'a> Judge<'a> {
    pub fn new(workload: &Workload, timing: Timing, baseline: &'a Baseline, clock: Clock<'a>) -> Self {
        let allowed =
            [timing.deadline_seconds, workload.status.startup_seconds, baseline.start_seconds.saturating_mul(2)];
        let wanted = workload.kind.has_revisions().then_some(workload.status.desired as usize);
        Self { clock, timing, start_seconds: allowed.into_iter().fold(0, i32::max).into(), baseline, wanted }
    }

    /// The pod's condition, and when that may change though the pod doesn't.
    pub fn judge<'p>(&self, pod: &'p Pod) -> (Condition<'p>, Option<i64>) {
        let Some(details) = pod.details.as_deref() else { return (Condition::Good, None) };
        let now = self.clock.now;
        if pod.is_on_lost_node() {
            return (Condition::Gone, None);
        }
        if details.unscheduled.is_some() || is_waiting_for(pod, &BLOCKED_REASONS) {
            return (Condition::Blocked, None);
        }
        if pod.has_ended() {
            return (Condition::Failing(Symptom::Failed), None);
        }
        for container in pod.containers().iter().filter(|container| self.has_ended_twice(container, details)) {
            let recovers_at = self.recovers_at(container, pod);
            if recovers_at.is_none_or(|time| now < time) {
                return (Condition::Failing(Symptom::KeepsEnding(container)), recovers_at);
            }
        }
        if pod.is_ready() || pod.lapsing_since().is_some() {
            return self.judge_readiness(pod, details);
        }

        let running_since = pod.restarted_at().or(details.first_run_at);
        let (seconds, overdue) = match running_since {
            _ if is_waiting_for(pod, &START_ERRORS) => {
                (self.timing.lapse_seconds(), Condition::Failing(Symptom::CantStart))
            }
            Some(_) => (self.start_seconds, Condition::Failing(Symptom::OutOfTime)),
            None => (CREATION_SECONDS, Condition::Blocked),
        };
        let deadline = self.clock.deadline(running_since.unwrap_or(details.start_time), seconds);
        if now < deadline { (Condition::Starting, Some(deadline)) } else { (overdue, None) }
    }

    /// With a soak of 60 s, a pod that is unready for 25 s of each minute is failing 10 s into its third lapse.
    fn judge_readiness(&self, pod: &Pod, details: &Details) -> (Condition<'static>, Option<i64>) {
        /// How often a pod is looked at again while its lapses grow old.
        const LOOK_AGAIN_SECONDS: i64 = 10;
        let (now, allowed) = (self.clock.now, self.timing.lapse_seconds());
        let lapses = details.lapses.iter().cloned().chain(pod.lapsing_since().map(|since| since..now));
        let counted_from = now - SOAKS_ADDED_UP * allowed;
        let unready: i64 = lapses.map(|lapse| self.clock.seconds_in(lapse.start.max(counted_from)..lapse.end)).sum();
        let deadline = self.clock.deadline(now, allowed - unready);
        match (deadline <= now, pod.is_ready()) {
            (true, true) => (Condition::Failing(Symptom::Unready), Some(now + LOOK_AGAIN_SECONDS)),
            (true, false) => (Condition::Failing(Symptom::Unready), None),
            (false, true) => (Condition::Good, None),
            (false, false) => (Condition::Lapsing, Some(deadline)),
        }
    }

    /// The run that ended last began after the exit before it, so its length says how far apart the two were.
    fn has_ended_twice(&self, container: &ContainerStatus, details: &Details) -> bool {
        let is_recent = container.last_exit.as_ref().is_some_and(|exit| exit.ran_seconds < HOUR_SECONDS);
        is_recent && self.unexcused_exits(container, details) >= 2
    }

    /// Leaves out its exits up to a reboot of its node, and as many at the start as the earlier pods had.
    fn unexcused_exits(&self, container: &ContainerStatus, details: &Details) -> i32 {
        let is_done = |exit: &&Exit| container.is_init && exit.code == 0;
        let Some(exit) = container.last_exit.as_ref().filter(|exit| !is_done(exit)) else { return 0 };
        let (started, before_reboot) =
            container.last_reboot.map_or((details.start_time, 0), |reboot| (reboot.at, reboot.exit_count));
        let may_be_habit = container.is_init || exit.at - exit.ran_seconds <= started + POD_START_SECONDS;
        let habit = self.baseline.exits_at_start.get(container.name.as_str()).filter(|_| may_be_habit);
        (container.exit_count - before_reboot).saturating_sub(habit.copied().unwrap_or(0))
    }

    /// A program that crashes five minutes after each start looks well for most of its life. So it has recovered only
    /// once it has run for ten.
    pub(super) fn recovers_at(&self, container: &ContainerStatus, pod: &Pod) -> Option<i64> {
        const AT_LEAST_SECONDS: i64 = 10;
        let ran = container.last_exit.as_ref()?.ran_seconds;
        let seconds = (2 * ran).max(self.timing.recovery_seconds()).clamp(AT_LEAST_SECONDS, HOUR_SECONDS);
        let has_been_ready = container.is_ready || pod.lapsing_since().is_some();
        Some(container.running_since().filter(|_| has_been_ready)? + seconds)
    }

    /// When a container of the pod last ended, other than by habit or with its node.
    pub fn last_restart(&self, pod: &Pod) -> Option<i64> {
        let details = pod.details.as_deref()?;
        let restarted = pod.containers().iter().filter(|container| self.unexcused_exits(container, details) > 0);
        restarted.filter_map(|container| Some(container.last_exit.as_ref()?.at)).max()
    }

    /// Until when the pod last had trouble that could yet prove to be a failure: a restart, or a lapse.
    pub fn troubled_until(&self, pod: &Pod) -> Option<i64> {
        let has_lapsed = pod.lapsing_since().is_some() || !pod.details.as_ref()?.lapses.is_empty();
        let until = if pod.is_ready() { pod.readiness_since } else { self.clock.now };
        (has_lapsed || self.last_restart(pod).is_some()).then_some(until)
    }
}

impl Symptom<'_> {
    /// The earliest that it can have begun.
    pub fn began_at(self, pod: &Pod) -> i64 {
        match self {
            Self::KeepsEnding(ContainerStatus { last_exit: Some(exit), exit_count, .. }) => {
                exit.at - i64::from(exit_count - 1) * (LONGEST_BACKOFF_SECONDS + exit.ran_seconds)
            }
            Self::Failed => pod.created,
            _ => pod.readiness_since,
        }
    }
}

fn is_waiting_for(pod: &Pod, reasons: &[&str]) -> bool {
    pod.containers().iter().filter_map(ContainerStatus::waiting_reason).any(|reason| reasons.contains(&reason))
}
