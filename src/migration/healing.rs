//! Whether a workload that is down is changed all the same, because its links are the likely cause.

use super::{PlanContext, WorkloadPlan};
use crate::api::finding::Severity;
use crate::api::ledger::FailureCause;
use crate::api::policy::Mode;
use crate::api::report::Level;
use crate::health::pod::Symptom;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Heal {
    /// The evidence is proof, so it goes first, outside windows and `maxFailures`.
    First,
    /// It takes its turn, like any change.
    InTurn,
}

/// Why a workload that is down is not healed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoHeal {
    NoEvidence,
    /// It has not been down for a whole soak. The time is in Unix seconds.
    NotBefore(i64),
    TurnedOff,
    /// Another workload of the namespace is still down after a heal.
    LastOneFailed,
}

/// `has_a_heal_failed` is whether `is_still_down` holds for any workload of the namespace.
pub(super) fn assess(plan: &WorkloadPlan, context: &PlanContext, has_a_heal_failed: bool) -> Result<Heal, NoHeal> {
    let spec = plan.spec().filter(|spec| spec.mode == Mode::Enforce).ok_or(NoHeal::NoEvidence)?;
    let down_since = plan.workload.status.down_since.ok_or(NoHeal::NoEvidence)?;
    let heal = by_evidence(plan, context).ok_or(NoHeal::NoEvidence)?;
    // The clock counts whole seconds, so only a second more is sure to be enough.
    let due_at = down_since + i64::from(spec.rollout.soak_seconds) + 1;
    if !spec.rollout.heal {
        Err(NoHeal::TurnedOff)
    } else if has_a_heal_failed && !context.is_over_limit {
        Err(NoHeal::LastOneFailed)
    } else if context.now() < due_at {
        Err(NoHeal::NotBefore(due_at))
    } else {
        Ok(heal)
    }
}

/// A pod that is only slow to start is no evidence, and neither is a finding that is only a note.
fn by_evidence(plan: &WorkloadPlan, context: &PlanContext) -> Option<Heal> {
    // A pod may be Ready and not yet available, under `minReadySeconds`.
    if plan.pods.iter().any(|pod| pod.pod.is_ready()) {
        return None;
    }
    let health = plan.health(None, plan.pods.iter().filter(|pod| pod.pod.origin.has_links), context);
    let collisions = health.pods.iter().filter_map(|pod| match pod.symptom()? {
        Symptom::KeepsEnding(container) => Some(plan.analysis.collision_in(&container.name)),
        Symptom::CantStart => Some(None),
        _ => None,
    });
    let worst_collision = collisions.max()?;
    if context.is_over_limit || worst_collision == Some(Severity::Error) {
        Some(Heal::First)
    } else if context.level >= Level::Critical || worst_collision == Some(Severity::Warning) {
        Some(Heal::InTurn)
    } else {
        None
    }
}

/// Whether we have tried to heal it, and it has stayed down.
pub(super) fn is_still_down(plan: &WorkloadPlan) -> bool {
    let failure = plan.migration().and_then(|migration| migration.failure());
    failure.is_some_and(|failure| failure.cause == FailureCause::StillDown) && plan.workload.is_down()
}
