//! What the operator logs about each workload at `--log-level debug`: its transitions, and why it waits.

use jiff::Timestamp;

use super::{messages, reasons};
use crate::api::ledger::state_name;
use crate::links::Str;
use crate::migration::classify::Classification;
use crate::migration::rollout::VerdictWait;
use crate::migration::{PlanContext, RolloutWait, WorkloadPlan};

#[derive(Debug, PartialEq)]
pub struct Explanation {
    pub kind: Str,
    pub name: Str,
    pub uid: Str,
    /// The names of its states before and after this plan, if they differ.
    pub transition: Option<(String, String)>,
    /// What it is waiting for, if anything.
    pub wait: Option<String>,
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
            kind: workload.kind_name().into(),
            name: workload.name.clone(),
            uid: workload.uid.clone(),
            transition: (before != after).then_some((before, after)),
            wait: wait_of(plan, context),
        }
    };
    plans.iter().map(explain_one).collect()
}

fn wait_of(plan: &WorkloadPlan, context: &PlanContext) -> Option<String> {
    if matches!(plan.classification, Classification::Pending(_) | Classification::Skipped(_))
        || plan.undo_wait.is_some()
    {
        return Some(messages::describe(plan, context).to_string());
    }
    Some(match plan.rollout_wait? {
        RolloutWait::Patch => "Our patch has not landed yet.".into(),
        RolloutWait::StartsBlocked(blocked) => reasons::starts_blocked(blocked).into(),
        RolloutWait::Revisions => "Only its revisions can tell whether our patch landed.".into(),
        RolloutWait::Verdict(wait) => why_no_verdict(wait),
        RolloutWait::Blocked => "Something other than links keeps its pods from starting.".into(),
        RolloutWait::OwnershipRelease => "We have not released our ownership of the field yet.".into(),
    })
}

fn why_no_verdict(wait: VerdictWait) -> String {
    match wait {
        VerdictWait::PodsUnseen => "Its pods can't be judged while a watch is failing.".into(),
        VerdictWait::Paused => "Its rollout is paused.".into(),
        VerdictWait::Controller => "Its controller has not seen its latest spec.".into(),
        VerdictWait::GoodPods { good, needed } => format!("{good} of {needed} new pods are ready."),
        VerdictWait::Soak { until } => {
            format!("Its new pods are ready, and soak until {}.", Timestamp::from_second(until).unwrap_or_default())
        }
        VerdictWait::OldPods => "Its old pods are not gone yet.".into(),
    }
}
