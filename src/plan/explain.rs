//! What the operator logs about each workload at `--log-level debug`: its transitions, and why it waits.

use jiff::Timestamp;

use super::classify::Classification;
use super::verdict::RolloutWait;
use super::{PlanContext, WorkloadPlan, messages};
use crate::api::migration::state_name;
use crate::api::policy::Kind;
use crate::links::Str;

#[derive(Debug, PartialEq)]
pub struct Explanation {
    pub kind: Kind,
    pub name: Str,
    pub uid: Str,
    /// The names of its states before and after this plan, if they differ.
    pub transition: Option<(String, String)>,
    pub wait: WaitReport,
}

#[derive(Debug, PartialEq)]
pub enum WaitReport {
    NotWaiting,
    /// Its pods were not listed for this plan, so what was last said still stands.
    NoNews,
    Waiting(String),
}

pub(super) fn explain(plans: &[WorkloadPlan], context: &PlanContext) -> Vec<Explanation> {
    if !context.operator().is_some_and(|operator| operator.explains) {
        return Vec::new();
    }
    let explain_one = |plan: &WorkloadPlan| {
        let workload = plan.workload;
        let before = state_name(context.input.ledger.get(workload.uid.as_str()));
        let after = state_name(plan.entry.as_ref());
        Explanation {
            kind: workload.kind,
            name: workload.name.clone(),
            uid: workload.uid.clone(),
            transition: (before != after).then_some((before, after)),
            wait: wait_of(plan, context),
        }
    };
    plans.iter().map(explain_one).collect()
}

fn wait_of(plan: &WorkloadPlan, context: &PlanContext) -> WaitReport {
    if let Classification::Pending(_) | Classification::Skipped(_) = plan.classification {
        return WaitReport::Waiting(messages::describe(plan, context));
    }
    WaitReport::Waiting(match plan.rollout_wait {
        None => return WaitReport::NotWaiting,
        Some(RolloutWait::PodList) => return WaitReport::NoNews,
        Some(RolloutWait::Patch) => "Our patch has not landed yet.".into(),
        Some(RolloutWait::StartsBlocked(blocked)) => messages::starts_blocked(blocked).into(),
        Some(RolloutWait::Revisions) => "Only its revisions can tell whether our patch landed.".into(),
        Some(RolloutWait::Paused) => "Its rollout is paused.".into(),
        Some(RolloutWait::Controller) => "Its controller has not seen its latest spec.".into(),
        Some(RolloutWait::ReadyPods { ready, needed }) => format!("{ready} of {needed} new pods are ready."),
        Some(RolloutWait::Soak { until }) => {
            format!("Its new pods are ready, and soak until {}.", Timestamp::from_second(until).unwrap_or_default())
        }
        Some(RolloutWait::OldPods) => "Its old pods are not gone yet.".into(),
        Some(RolloutWait::OwnershipRelease) => "We have not released our ownership of the field yet.".into(),
    })
}
