//! How far a rollout of ours has come. It goes by pods, because a workload's own status calls a pod with no probe
//! "rolled out" a moment before it crashes. Whether they are failing is not asked here.

use super::{PlanContext, WorkloadPlan};
use crate::api::ledger::{Baseline, RolloutProgress};
use crate::api::policy::Kind;
use crate::health::workload::{Health, tolerated};
use crate::health::{Lineage, current};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait(VerdictWait),
    Passed,
    /// It has made no progress by its deadline, for this reason.
    Blocked(String),
}

/// Why a rollout has no verdict yet. Times are Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VerdictWait {
    Paused,
    /// The workload's controller has not seen its latest spec.
    Controller,
    /// The watch of pods is failing, or this plan only describes.
    PodsUnseen,
    GoodPods {
        good: usize,
        needed: usize,
    },
    Soak {
        until: i64,
    },
    OldPods,
}

/// An undo is not soaked as a change is. It has passed once its pods have been good for long enough to recover.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Soaked,
    Recovered,
}

/// The pods of a rollout, once they can be judged.
pub struct Rollout<'a> {
    plan: &'a WorkloadPlan<'a>,
    /// That of the pods of the current revision.
    pub health: Health<'a>,
}

impl<'a> Rollout<'a> {
    pub fn new(
        plan: &'a WorkloadPlan,
        baseline: Option<&'a Baseline>,
        context: &'a PlanContext,
    ) -> Result<Self, VerdictWait> {
        if plan.workload.paused {
            Err(VerdictWait::Paused)
        } else if !plan.workload.status.is_observed {
            Err(VerdictWait::Controller)
        } else if context.operator().is_none() || !context.can_see_pods() {
            Err(VerdictWait::PodsUnseen)
        } else {
            Ok(Self { plan, health: plan.health(baseline, current(plan.pods), context) })
        }
    }

    /// Records in `progress` how far the pods have come. Returns the verdict, and when that may change by itself.
    pub fn verdict(&self, progress: &mut RolloutProgress, goal: Goal) -> (Verdict, Option<i64>) {
        let (health, status) = (&self.health, &self.plan.workload.status);
        let (clock, timing) = (health.judge.clock, health.judge.timing);
        let to_replace = status.pods_to_replace as usize;
        let needed = to_replace.saturating_sub(self.plan.excused_among(to_replace, health)).max(1);
        let good = health.count(|pod| pod.good_since().is_some());
        if good >= needed {
            progress.all_ready_since.get_or_insert(clock.now);
        }
        let passes_at = match goal {
            Goal::Soaked => progress.all_ready_since.filter(|_| good > 0).map(|since| self.soaked_at(since)),
            Goal::Recovered => health.good_for(timing.recovery_seconds(), needed),
        };
        let wait = match passes_at {
            None => VerdictWait::GoodPods { good, needed },
            Some(until) if clock.now < until => VerdictWait::Soak { until },
            Some(_) if self.plan.has_old_pods() => VerdictWait::OldPods,
            Some(_) => return (Verdict::Passed, None),
        };

        let obstacle = self.obstacle().filter(|_| !matches!(wait, VerdictWait::Soak { .. }));
        progress.stalled_since = obstacle.as_ref().map(|_| progress.stalled_since.unwrap_or(clock.now));
        let Some((obstacle, since)) = obstacle.zip(progress.stalled_since) else {
            return (Verdict::Wait(wait), passes_at.filter(|time| *time > clock.now));
        };
        let last_progress = health.pods.iter().filter_map(|pod| pod.good_since()).fold(since, i64::max);
        let allowed = i64::from(timing.deadline_seconds) + i64::from(status.slack_seconds);
        match clock.deadline(last_progress, allowed) {
            deadline if clock.now < deadline => (Verdict::Wait(wait), Some(deadline)),
            _ => (Verdict::Blocked(format!("there was no progress for {allowed}s, and {obstacle}")), None),
        }
    }

    /// The soak goes on while a pod is replaced or added. A restart or a lapse starts it again, for one deadline at most.
    fn soaked_at(&self, all_ready_since: i64) -> i64 {
        let (clock, timing) = (self.health.judge.clock, self.health.judge.timing);
        // The clock counts whole seconds, so only a second more is sure to be enough.
        let soak = i64::from(timing.soak_seconds) + i64::from(timing.soak_seconds > 0);
        let earliest = clock.time_after(all_ready_since, soak);
        let quiet_at = self.health.quiet_at(soak, tolerated(self.plan.workload, self.health.pods.len()));
        quiet_at.clamp(earliest, earliest + i64::from(timing.deadline_seconds))
    }

    /// What keeps the rollout from going on, if anything does. A controller that is only slow is no obstacle.
    fn obstacle(&self) -> Option<String> {
        let (workload, health) = (self.plan.workload, &self.health);
        if health.pods.iter().any(|pod| pod.is_undecided()) {
            return None;
        }
        if let Some(cause) = &workload.status.create_failure {
            return Some(format!("its controller can't create pods: {cause}"));
        }
        if let Some(pod) = health.pods.iter().find(|pod| pod.good_since().is_none() && !pod.pod.pod.has_ended()) {
            return Some(pod.describe());
        }
        if workload.kind == Kind::Deployment {
            return None;
        }
        let others =
            health.judge.health_of(self.plan.pods.iter().filter(|pod| pod.lineage != Lineage::Current).copied());
        if let Some(pod) = others.pods.iter().find(|pod| !pod.is_ready()) {
            return Some(format!("its controller replaces no pod while {}", pod.describe()));
        }
        if workload.status.has_misplaced_pod {
            return Some("a pod on a node that is lost or tainted counts against its maxUnavailable".into());
        }
        let (made, wanted) = (self.plan.pods.len(), workload.status.desired as usize);
        (made < wanted)
            .then(|| format!("its controller has made only {made} of {wanted} pods; the workload's Events say why"))
    }
}
