//! Workloads that only our webhook can have changed: Jobs, Pods, and the Pods of a controller whose template is out
//! of our reach. Nothing here can be rolled back.
//!
//! Jobs and Pods come and go in great numbers, so they have no ledger entry, and are judged afresh in each plan.

use super::inheritance::without_pods;
use super::{Advance, entry_for};
use crate::api::ledger::{Failure, FailureCause, LedgerEntry, Migration, PodsOutcome};
use crate::api::policy::Kind;
use crate::health::pod::Symptom;
use crate::health::workload::Health;
use crate::inventory::rollout::Ending;
use crate::inventory::workload::LinksField;
use crate::migration::workload_plan::Admitted;

impl Advance<'_, '_> {
    pub(super) fn judge_job_or_pod(&mut self) {
        let workload = self.workload;
        let is_changed = match workload.kind {
            Kind::Job => workload.links_field == LinksField::OurFalse,
            _ => workload.links_field.is_off() && workload.changed_annotation.is_some(),
        };
        if !is_changed {
            return;
        }
        self.plan.admitted = Some(Admitted::Unverified);
        match &workload.status.ending {
            Some(Ending::Succeeded) => self.plan.admitted = Some(Admitted::Verified),
            Some(Ending::Failed { reason }) if workload.kind == Kind::Job => {
                self.plan.failure =
                    Some(Failure::new(FailureCause::JobFailed, format!("the Job failed ({reason})"), 0));
            }
            _ => self.judge_changed_pods(&self.plan.health(None, self.plan.pods, self.context)),
        }
    }

    /// For a workload that has no entry of another kind.
    pub(super) fn pods_changed(
        &mut self,
        entry: Option<&LedgerEntry>,
        outcome: Option<&PodsOutcome>,
    ) -> Option<LedgerEntry> {
        let workload = self.workload;
        let is_out_of_reach = workload.custom.is_some()
            || (self.plan.controlled_by.is_some() && workload.links_field == LinksField::Unset);
        if !is_out_of_reach {
            return None;
        }
        let changed = self.plan.pods.iter().filter(|pod| pod.pod.origin.is_changed_by_us);
        let next = self.next_pods_outcome(&self.plan.health(None, changed, self.context), outcome);
        let next = entry_for(workload, Migration::PodsChanged(next?), entry);
        Some(match (&next.migration, outcome) {
            (Migration::PodsChanged(PodsOutcome::Verified), _) => next,
            (_, None) => next.with_retry_used_up(workload.retry_annotation.as_deref()),
            (_, Some(_)) if workload.retry_annotation.as_deref() == Some(&next.retry_value()) => return None,
            (_, Some(_)) => next,
        })
    }

    fn next_pods_outcome(&mut self, health: &Health, outcome: Option<&PodsOutcome>) -> Option<PodsOutcome> {
        if health.pods.is_empty() {
            return outcome.cloned().map(without_pods);
        }
        if outcome == Some(&PodsOutcome::Verified) {
            self.plan.admitted = Some(Admitted::Verified);
            return outcome.cloned();
        }
        self.judge_changed_pods(health);
        if let Some(PodsOutcome::Failing { detail }) = outcome
            && !self.has_come(health.recovers_at(self.plan.excused(health)))
        {
            self.plan.failure = Some(Failure::new(FailureCause::Crashed, detail.to_string(), 0));
        }
        match (self.plan.failure.as_ref().and_then(|failure| failure.detail.clone()), outcome) {
            (Some(detail), _) => Some(PodsOutcome::Failing { detail }),
            (None, Some(failed)) => Some(without_pods(failed.clone())),
            (None, None) => {
                let served_at = health.good_for(self.plan.soak_and_probation_seconds(), 1);
                self.has_come(served_at).then_some(PodsOutcome::Verified)
            }
        }
    }

    /// These pods have no probation on record, so each one's age stands in for it.
    fn judge_changed_pods(&mut self, health: &Health) {
        self.effects.replan_by(health.changes_at);
        let longest_age = health.judge.start_seconds + self.plan.soak_and_probation_seconds();
        let is_job = self.workload.kind == Kind::Job;
        let has_failed_young = health.pods.iter().any(|one| match one.symptom() {
            // A Job's pod need not be Ready to do its work.
            None | Some(Symptom::Unready | Symptom::OutOfTime) if is_job => false,
            symptom => {
                symptom.is_some_and(|symptom| symptom.began_at(one.pod.pod) <= one.pod.pod.created + longest_age)
            }
        });
        if has_failed_young && self.context.can_see_pods() {
            self.plan.failure = health.failure(self.plan.excused(health));
        }
        let has_soaked = self.has_come(health.good_for(health.judge.timing.soak_seconds.into(), 1));
        self.plan.admitted = Some(if has_soaked { Admitted::Verified } else { Admitted::Unverified });
    }

    /// If the time is yet to come, this asks for a plan then. Nothing is concluded from pods that we can't see.
    fn has_come(&mut self, time: Option<i64>) -> bool {
        let now = self.context.now();
        self.effects.replan_by(time.filter(|time| *time > now));
        time.is_some_and(|time| time <= now) && self.context.can_see_pods()
    }
}
