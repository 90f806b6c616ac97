//! How one pod is doing, given how its workload's pods were doing before our change.

use super::{WorkloadPod, current};
use crate::api::ledger::{Baseline, Restarting};
use crate::inventory::container_status::{CRASH_LOOP_EXITS, CRASH_LOOP_SECONDS, ContainerStatus, Exit};

/// The kubelet's reasons for a container that it can't create. Links can't cause any of them.
const BLOCKED_REASONS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "RegistryUnavailable",
    "CreateContainerConfigError",
];
/// Its reasons for a container that the runtime could not start, as with `argument list too long`.
const START_ERRORS: [&str; 2] = ["CreateContainerError", "RunContainerError"];
/// No baseline makes us wait for more exits than this. The kubelet's backoff has by then taken five minutes.
const MOST_EXITS_EXCUSED: i32 = 6;

/// Which restarts of a workload's pods are put up with, because the baseline shows that it always had them.
#[derive(Clone, Copy)]
pub struct Tolerance<'a> {
    /// With none, nothing is excused but an exit with code 0.
    pub baseline: Option<&'a Baseline>,
    /// Unix seconds.
    pub now: i64,
}

impl<'a> Tolerance<'a> {
    /// The tolerance for a workload's pods. A baseline in which only some pods were restarting explains nothing
    /// once a larger share of the new ones is in a crash loop.
    pub fn for_pods(pods: &[WorkloadPod], baseline: Option<&'a Baseline>, now: i64) -> Self {
        let strict = Self { baseline: None, now };
        let looping = || current(pods).filter(|pod| strict.unexplained_crash_loop(pod).is_some()).count();
        let is_worse = |baseline: &Baseline| {
            !baseline.restarting.is_empty() && looping() > baseline.loops_explained(current(pods).count())
        };
        Self { baseline: baseline.filter(|baseline| !is_worse(baseline)), now }
    }

    /// How many pods may be unready without that being worse than before.
    pub fn unready_before(&self) -> usize {
        self.baseline.map_or(0, |baseline| baseline.unready.max(0) as usize)
    }

    /// How a container of the pod has crashed, if the baseline doesn't explain it. Crashes before `since` are left out.
    pub fn unexplained_crash(&self, pod: &WorkloadPod, since: i64) -> Option<String> {
        pod.pod.containers().iter().find_map(|container| {
            let crash = container.crashes.last().filter(|crash| crash.at >= since)?;
            // One crash proves nothing of an init container, which may be made to retry, or of one that crashed before.
            let needs_loop = container.is_init || self.crashed_before(container).is_some();
            (!needs_loop || self.is_unexplained_loop(container)).then(|| describe_exit(pod, container, crash))
        })
    }

    /// How the pod is in a crash loop now, if the baseline doesn't explain it.
    pub fn unexplained_crash_loop(&self, pod: &WorkloadPod) -> Option<String> {
        pod.pod.containers().iter().find_map(|container| {
            let crash = container.crashes.last()?;
            let is_over = container.is_ready && steady_at(container).is_some_and(|time| time <= self.now);
            (!is_over && self.is_unexplained_loop(container))
                .then(|| format!("{}, and is in a crash loop", describe_exit(pod, container, crash)))
        })
    }

    fn crashed_before(&self, container: &ContainerStatus) -> Option<&Restarting> {
        self.baseline?.of_container(&container.name).filter(|before| before.crashed)
    }

    fn is_unexplained_loop(&self, container: &ContainerStatus) -> bool {
        if !container.has_looped || (container.is_init && container.is_ready) {
            return false;
        }
        let Some(before) = self.crashed_before(container) else { return true };
        let excused_exits =
            before.exits_at_start.saturating_add(1).clamp(CRASH_LOOP_EXITS as i32 - 1, MOST_EXITS_EXCUSED);
        container.exit_count > excused_exits && !self.lasts_about(container, before.runs_for)
    }

    /// Whether it runs for at least half as long. The clock counts whole seconds, so one is allowed for.
    fn lasts_about(&self, container: &ContainerStatus, seconds: Option<i64>) -> bool {
        seconds.is_some_and(|seconds| container.longest_run(self.now) * 2 + 1 >= seconds)
    }

    /// Whether the container exits no more often than it did before, and in no worse a way.
    fn exits_as_before(&self, container: &ContainerStatus) -> bool {
        let Some(exit) = container.last_exit.as_ref().filter(|_| !container.is_init) else { return false };
        if exit.code != 0 {
            return self.crashed_before(container).is_some_and(|before| self.lasts_about(container, before.runs_for));
        }
        // A server that now ends at once is as broken as one that crashes, whatever its code.
        self.baseline.is_none_or(|baseline| {
            let runs_for = baseline.of_container(&container.name).and_then(|before| before.runs_for);
            self.lasts_about(container, runs_for.or(Some(baseline.ready_for)))
        })
    }

    /// Whether the pod is unready only for a restart of the kind that its workload always had.
    /// A container has `start_seconds` to become ready again once it runs.
    pub fn is_restarting_as_before(&self, pod: &WorkloadPod, start_seconds: i64) -> bool {
        let mut unready = pod.pod.containers().iter().filter(|container| !container.is_ready).peekable();
        let is_excused = |container: &ContainerStatus| {
            self.exits_as_before(container)
                && container.running_since().is_none_or(|since| self.now < since + start_seconds)
        };
        !pod.pod.is_ready() && !pod.pod.has_ended() && unready.peek().is_some() && unready.all(is_excused)
    }

    /// When the pod will have been well for long enough to call it recovered, if it stays ready.
    pub fn recovered_at(&self, pod: &WorkloadPod, ready_seconds: i64) -> Option<i64> {
        if !pod.pod.is_ready() {
            return None;
        }
        let restarted = || pod.pod.containers().iter().filter(|container| !container.is_init);
        if restarted().next().is_some() && restarted().all(|container| self.exits_as_before(container)) {
            return Some(self.now);
        }
        Some(restarted().filter_map(steady_at).fold(pod.pod.readiness_since + ready_seconds, i64::max))
    }
}

/// When a running container will have lasted twice as long as before its last crash. One that crashes two
/// minutes after each start looks well for most of its life.
fn steady_at(container: &ContainerStatus) -> Option<i64> {
    const AT_LEAST_SECONDS: i64 = 10;
    let ran = container.crashes.last().map_or(0, |crash| crash.ran_seconds);
    Some(container.running_since()? + (2 * ran).clamp(AT_LEAST_SECONDS, CRASH_LOOP_SECONDS))
}

fn describe_exit(pod: &WorkloadPod, container: &ContainerStatus, exit: &Exit) -> String {
    let reason = if exit.reason.is_empty() { "no reason given" } else { &exit.reason };
    format!("container {} of pod {} exited with code {} ({reason})", container.name, pod.name, exit.code)
}

/// Why an unready pod can't start, if that is something that links can't cause.
pub fn blocked_by(pod: &WorkloadPod) -> Option<String> {
    let (name, details) = (pod.name, pod.pod.details.as_ref().filter(|_| !pod.pod.is_ready())?);
    if let Some(cause) = &details.unscheduled {
        return Some(format!("pod {name} is {cause}"));
    }
    if let Some(waiting) = waiting_for(pod, &BLOCKED_REASONS) {
        return Some(waiting);
    }
    let has_never_run = !details.has_started && waiting_for(pod, &START_ERRORS).is_none();
    if has_never_run {
        return Some(format!("no container of pod {name} has been created yet; the pod's Events say why"));
    }
    // When a node stops reporting, its pods are marked unready, and their containers' statuses stay as they were.
    let has_own_cause = pod.pod.has_ended()
        || details.closed_readiness_gate.is_some()
        || details.containers.iter().any(|container| !container.is_ready);
    (!has_own_cause).then(|| format!("pod {name} is unready though its containers are ready, as when its node is lost"))
}

/// Whether the scheduler or the kubelet says that the pod can't start. One that is only slow to is not meant.
pub fn is_unable_to_start(pod: &WorkloadPod) -> bool {
    let is_unscheduled = pod.pod.details.as_ref().is_some_and(|details| details.unscheduled.is_some());
    is_unscheduled || waiting_for(pod, &BLOCKED_REASONS).is_some() || waiting_for(pod, &START_ERRORS).is_some()
}

/// Whether the container is unready, and is in a crash loop or can't be started by the runtime.
pub fn keeps_failing(container: &ContainerStatus) -> bool {
    let cant_be_started = container.waiting_reason().is_some_and(|reason| START_ERRORS.contains(&reason));
    !container.is_ready && (container.has_looped || cant_be_started)
}

fn waiting_for(pod: &WorkloadPod, reasons: &[&str]) -> Option<String> {
    pod.pod.containers().iter().find_map(|container| {
        let reason = container.waiting_reason().filter(|reason| reasons.contains(reason))?;
        Some(format!("container {} of pod {} is waiting: {reason}", container.name, pod.name))
    })
}

/// Why a pod that is not blocked is unready.
pub fn why_unready(pod: &WorkloadPod) -> String {
    if let Some(waiting) = waiting_for(pod, &START_ERRORS) {
        return waiting;
    }
    let (name, details) = (pod.name, pod.pod.details.as_deref());
    if let Some(container) = pod.pod.containers().iter().find(|container| !container.is_ready) {
        return match &container.last_exit {
            Some(exit) => describe_exit(pod, container, exit),
            None => format!("container {} of pod {name} is not ready", container.name),
        };
    }
    match details.and_then(|details| details.closed_readiness_gate.as_ref()) {
        Some(gate) => format!("readiness gate {gate} of pod {name} is not true"),
        None => format!("pod {name} is not ready"),
    }
}

/// How the pod is failing at this moment, whatever the cause.
pub fn failing_now(pod: &WorkloadPod, now: i64) -> Option<String> {
    let has_just_crashed = || {
        pod.pod.containers().iter().find_map(|container| {
            let exit = container.last_exit.as_ref().filter(|exit| exit.code != 0 && !container.is_ready)?;
            Some(describe_exit(pod, container, exit))
        })
    };
    let tolerance = Tolerance { baseline: None, now };
    tolerance.unexplained_crash_loop(pod).or_else(has_just_crashed).or_else(|| waiting_for(pod, &START_ERRORS))
}
