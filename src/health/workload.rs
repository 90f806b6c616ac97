//! What the judge of pods makes of several pods of one workload.

use super::WorkloadPod;
use super::pod::{Condition, Judge, Symptom};
use crate::api::ledger::{Failure, FailureCause};
use crate::api::policy::Kind;
use crate::inventory::workload::Workload;

#[derive(Clone, Copy)]
pub struct JudgedPod<'a> {
    pub pod: WorkloadPod<'a>,
    pub condition: Condition<'a>,
}

pub struct Health<'a> {
    pub judge: Judge<'a>,
    pub pods: Vec<JudgedPod<'a>>,
    /// When a pod's condition may change though no pod does, in Unix seconds.
    pub changes_at: Option<i64>,
}

impl<'a> Judge<'a> {
    pub fn health_of<'p: 'a>(self, pods: impl Iterator<Item = WorkloadPod<'p>>) -> Health<'a> {
        let mut health = Health { judge: self, pods: Vec::new(), changes_at: None };
        for pod in pods {
            let (condition, changes_at) = self.judge(pod.pod);
            health.pods.push(JudgedPod { pod, condition });
            health.changes_at = health.changes_at.into_iter().chain(changes_at).min();
        }
        // A pod that has failed stays for ever. It is history once a later one is Ready, or all that are wanted are.
        let is_whole = self.wanted.is_some_and(|wanted| health.count(|pod| pod.is_ready()) >= wanted);
        let newest_ready = health.pods.iter().filter(|one| one.is_ready()).map(|one| one.pod.pod.created).max();
        for one in &mut health.pods {
            if one.pod.pod.has_ended() && (is_whole || Some(one.pod.pod.created) < newest_ready) {
                one.condition = Condition::Gone;
            }
        }
        health
    }
}

impl<'a> JudgedPod<'a> {
    pub fn symptom(&self) -> Option<Symptom<'a>> {
        if let Condition::Failing(symptom) = self.condition { Some(symptom) } else { None }
    }

    pub fn is_failing(&self) -> bool {
        self.symptom().is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.pod.pod.is_ready()
    }

    /// Whether it says anything about its program.
    pub fn is_running(&self) -> bool {
        !matches!(self.condition, Condition::Gone | Condition::Blocked)
    }

    /// Whether it will soon be either good or failing.
    pub fn is_undecided(&self) -> bool {
        matches!(self.condition, Condition::Starting | Condition::Lapsing)
    }

    pub fn good_since(&self) -> Option<i64> {
        (self.condition == Condition::Good).then_some(self.pod.pod.readiness_since)
    }
}

impl Health<'_> {
    pub fn count(&self, is_counted: impl Fn(&JudgedPod) -> bool) -> usize {
        self.pods.iter().filter(|pod| is_counted(pod)).count()
    }

    /// How the first of its failing pods fails, if more than `excused` do.
    pub fn failure(&self, excused: usize) -> Option<Failure> {
        let first =
            self.pods.iter().find(|pod| pod.is_failing()).filter(|_| self.count(|pod| pod.is_failing()) > excused)?;
        let cause = match first.symptom()? {
            Symptom::KeepsEnding(_) | Symptom::CantStart | Symptom::Failed => FailureCause::Crashed,
            Symptom::Unready | Symptom::OutOfTime => FailureCause::ProgressDeadlineExceeded,
        };
        Some(Failure::new(cause, first.describe(), self.judge.clock.now))
    }

    /// When this many of its pods, and at least one, will have been good for `seconds`, if they stay so.
    pub fn good_for(&self, seconds: i64, count: usize) -> Option<i64> {
        let mut times: Vec<_> = self.pods.iter().filter_map(JudgedPod::good_since).collect();
        times.sort_unstable();
        // A node's clock may be ahead of ours, which must not matter where no time is asked for.
        let since = *times.get(count.max(1) - 1)?;
        Some(if seconds == 0 { self.judge.clock.now } else { since + seconds })
    }

    /// When all its running pods but `excused` will have been good for long enough to end a failure.
    pub fn recovers_at(&self, excused: usize) -> Option<i64> {
        self.good_for(self.judge.timing.recovery_seconds(), self.count(|pod| pod.is_running()).saturating_sub(excused))
    }

    /// When all its pods but `excused` will have been free of trouble for `seconds`.
    pub fn quiet_at(&self, seconds: i64, excused: usize) -> i64 {
        let troubled =
            self.pods.iter().filter(|pod| pod.is_running()).filter_map(|one| self.judge.troubled_until(one.pod.pod));
        nth_latest(troubled, excused).map_or(0, |time| time + seconds)
    }
}

/// The latest of the times, once the `skipped` latest are left out.
pub fn nth_latest(times: impl Iterator<Item = i64>, skipped: usize) -> Option<i64> {
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    times.into_iter().nth_back(skipped)
}

/// How many of so many pods may be unwell in a healthy workload: one in ten, but no member of a StatefulSet.
pub fn tolerated(workload: &Workload, pods: usize) -> usize {
    if workload.kind == Kind::StatefulSet { 0 } else { pods / 10 }
}
