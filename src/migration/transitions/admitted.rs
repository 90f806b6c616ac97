//! Workloads that only our webhook can have changed: Jobs, Pods, and the Pods of a controller whose template is out
//! of our reach. Nothing here can be rolled back.
//!
//! Jobs and Pods come and go in great numbers, so they have no ledger entry, and are judged afresh in each plan.

use super::inheritance::without_pods;
use super::{Advance, entry_for};
use crate::api::ledger::{LedgerEntry, Migration, PodsOutcome};
use crate::api::policy::Kind;
use crate::health::probation::PodGroup;
use crate::inventory::rollout::Ending;
use crate::inventory::workload::LinksField;
use crate::migration::workload_plan::Admitted;

impl<'a> Advance<'_, 'a> {
    pub(super) fn judge_job_or_pod(&mut self) {
        let workload = self.workload;
        let is_changed = match workload.kind {
            Kind::Job => workload.links_field == LinksField::OurFalse,
            _ => workload.links_field.is_off() && workload.changed_annotation.is_some(),
        };
        if !is_changed {
            return;
        }
        let group = self.current_pods(None);
        self.admitted = Some(match &workload.status.ending {
            Some(Ending::Succeeded) => Admitted::Verified,
            Some(Ending::Failed { reason }) if workload.kind == Kind::Job => {
                Admitted::Failing(format!("the Job failed ({reason})").into())
            }
            _ => self.judge_changed_pods(&group),
        });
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
        let changed = self.plan.pods.iter().filter(|pod| pod.pod.origin.is_changed_by_us).collect();
        let group = PodGroup { pods: changed, ..self.current_pods(None) };
        let next = self.next_pods_outcome(&group, outcome);
        let next = entry_for(workload, Migration::PodsChanged(next?), entry);
        Some(match (&next.migration, outcome) {
            (Migration::PodsChanged(PodsOutcome::Verified), _) => next,
            (_, None) => next.with_retry_used_up(workload.retry_annotation.as_deref()),
            (_, Some(_)) if workload.retry_annotation.as_deref() == Some(&next.retry_value()) => return None,
            (_, Some(_)) => next,
        })
    }

    fn next_pods_outcome(&mut self, group: &PodGroup, outcome: Option<&PodsOutcome>) -> Option<PodsOutcome> {
        if group.pods.is_empty() {
            return outcome.cloned().map(without_pods);
        }
        match outcome {
            Some(PodsOutcome::Verified) => {
                self.admitted = Some(Admitted::Verified);
                Some(PodsOutcome::Verified)
            }
            Some(PodsOutcome::Failing { detail }) if self.conclude(group.recovery()).is_none() => {
                self.admitted = Some(Admitted::Failing(detail.clone()));
                outcome.cloned()
            }
            _ => {
                let admitted = self.judge_changed_pods(group);
                self.admitted = Some(admitted.clone());
                match (admitted, outcome) {
                    (Admitted::Failing(detail), _) => Some(PodsOutcome::Failing { detail }),
                    (_, Some(failed)) => Some(without_pods(failed.clone())),
                    (_, None) => {
                        let has_run_well =
                            self.conclude(group.one_has_run_well(self.plan.soak_and_probation_seconds()));
                        has_run_well.map(|()| PodsOutcome::Verified)
                    }
                }
            }
        }
    }

    fn judge_changed_pods(&mut self, group: &PodGroup) -> Admitted {
        if let Some(detail) = self.conclude(group.early_failure(self.plan.early_failure_seconds())) {
            return Admitted::Failing(detail.into());
        }
        match self.conclude(group.one_has_run_well(group.timing.soak_seconds.into())) {
            Some(()) => Admitted::Verified,
            None => Admitted::Unverified,
        }
    }
}
