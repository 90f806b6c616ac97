//! Judges a workload after its rollout: whether it has begun to fail, and whether it has recovered.
//! A verdict on a rollout needs one crash, but these need half the pods, since a single pod can fail for many reasons.

use super::WorkloadPod;
use super::pod::{Tolerance, blocked_by, why_unready};
use crate::api::ledger::Timing;
use crate::inventory::container_status::{CRASH_LOOP_SECONDS, ContainerStatus};
use crate::inventory::pod::Pod;

/// An answer that may change with nothing but the time.
#[derive(Debug, PartialEq)]
pub enum Answer<T> {
    Yes(T),
    /// Unix seconds.
    NotBefore(i64),
    No,
}

impl<T> Answer<T> {
    /// The answer is yes from `time` on, and no if there is no such time.
    fn from_time(time: Option<i64>, now: i64, value: T) -> Self {
        match time {
            Some(time) if time <= now => Self::Yes(value),
            Some(time) => Self::NotBefore(time),
            None => Self::No,
        }
    }
}

/// Pods that are judged together, outside a rollout.
pub struct PodGroup<'a> {
    pub pods: Vec<&'a WorkloadPod<'a>>,
    pub tolerance: Tolerance<'a>,
    pub timing: Timing,
}

impl PodGroup<'_> {
    /// How one of the pods fails, if half of them or more do.
    fn half_or_more<T>(&self, failure_of: impl Fn(&WorkloadPod) -> Option<T>) -> Option<T> {
        let mut failures = self.pods.iter().filter_map(|pod| failure_of(pod));
        let first = failures.next()?;
        ((failures.count() + 1) * 2 >= self.pods.len()).then_some(first)
    }

    /// Only this is evidence enough for a late rollback.
    pub fn crash_loop(&self) -> Option<String> {
        self.half_or_more(|pod| self.tolerance.unexplained_crash_loop(pod))
    }

    /// Whether half the pods or more have had a crash that could still become part of a loop.
    pub fn have_crashed_lately(&self) -> bool {
        self.half_or_more(|pod| self.tolerance.unexplained_crash(pod, self.tolerance.now - CRASH_LOOP_SECONDS))
            .is_some()
    }

    /// Whether half the pods or more are in a crash loop, or have been unready for the whole deadline.
    /// As many as were unready before our change are not held against it.
    pub fn failure(&self) -> Answer<String> {
        if let Some(crash_loop) = self.crash_loop() {
            return Answer::Yes(crash_loop);
        }
        let mut unready: Vec<_> = self.pods.iter().filter_map(|pod| Some((self.overdue_at(pod)?, pod))).collect();
        unready.sort_by_key(|(time, _)| *time);
        let enough = self.pods.len().div_ceil(2).max(self.tolerance.unready_before() + 1);
        match unready.get(enough - 1) {
            Some((time, pod)) => Answer::from_time(Some(*time), self.tolerance.now, why_unready(pod)),
            None => Answer::No,
        }
    }

    /// When an unready pod will have had its time to become ready, unless there is another reason why it isn't.
    fn overdue_at(&self, pod: &WorkloadPod) -> Option<i64> {
        if pod.pod.has_ended() {
            return Some(pod.pod.created);
        }
        self.is_unwell(pod).then(|| pod.pod.readiness_since + i64::from(self.timing.deadline_seconds))
    }

    fn is_unwell(&self, pod: &WorkloadPod) -> bool {
        !pod.pod.is_ready()
            && blocked_by(pod).is_none()
            && !self.tolerance.is_restarting_as_before(pod, self.timing.deadline_seconds.into())
    }

    /// The same as `failure`, but only for trouble that began while the pods were at most `seconds` old.
    /// It serves for a workload that has no probation on record.
    pub fn early_failure(&self, seconds: i64) -> Answer<String> {
        if self.had_trouble_begun_by(|pod| pod.created + seconds) { self.failure() } else { Answer::No }
    }

    /// Whether half the pods or more may have had their present trouble by then.
    pub fn had_trouble_begun_by(&self, time: impl Fn(&Pod) -> i64) -> bool {
        let had_begun = |pod: &WorkloadPod| {
            let exits_began = pod.pod.containers().iter().filter_map(ContainerStatus::exits_began_at).min();
            (exits_began.unwrap_or(pod.pod.readiness_since) <= time(pod.pod)).then_some(())
        };
        self.half_or_more(had_begun).is_some()
    }

    /// Whether the pods have been well for as long as a soak, but for as many as were unready before our change.
    pub fn recovery(&self) -> Answer<()> {
        const AT_LEAST_SECONDS: i64 = 10;
        let seconds = i64::from(self.timing.soak_seconds).clamp(AT_LEAST_SECONDS, CRASH_LOOP_SECONDS);
        let mut times: Vec<_> = self.pods.iter().filter_map(|pod| self.tolerance.recovered_at(pod, seconds)).collect();
        times.sort_unstable();
        // A pod that has ended stays as it is, so it can't keep its workload from recovering.
        let unwell = self.pods.iter().filter(|pod| !pod.pod.has_ended() && self.is_unwell(pod)).count();
        let needed = (times.len() + unwell).saturating_sub(self.tolerance.unready_before()).max(1);
        Answer::from_time(times.get(needed - 1).copied(), self.tolerance.now, ())
    }

    /// Whether any pod has been ready for this long.
    pub fn one_has_run_well(&self, seconds: i64) -> Answer<()> {
        let ready = self.pods.iter().filter(|pod| pod.pod.is_ready());
        Answer::from_time(ready.map(|pod| pod.pod.readiness_since + seconds).min(), self.tolerance.now, ())
    }
}
