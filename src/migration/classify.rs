//! The state that a report shows for a workload. It comes from the workload's migration, its policy
//! and its own spec. `docs/states.md` has the same rules as a table, in the same order.

use super::budget::Waiting;
use super::dependents::DependentWait;
use super::healing::NoHeal;
use super::images::Coverage;
use super::workload_plan::Admitted;
use super::{StartsBlocked, WorkloadPlan};
use crate::api::ledger::{FailureCause, Hold, Migration, Outcome};
use crate::api::policy::{Downtime, Mode};
use crate::api::report::{Level, Reason, State};
use crate::inventory::custom_resources::Policy;
use crate::inventory::workload::LinksField;
use crate::policy::Brake;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Classification {
    RollingOut,
    RollingBack,
    Unmanaged,
    RolledBack(FailureCause),
    RemovedByOwner,
    Compliant,
    /// Its template leaves the field unset, and something else turns links off in its pods.
    PodsAlreadyOff,
    Applied(Reason),
    Skipped(Skip),
    Pending(Wait),
    /// The policy wants it changed now. Only the scheduler can still hold it up.
    Eligible,
}

/// Why we leave a workload alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Skip {
    Ignored,
    Owned,
    Explicit,
    Unchecked,
    Dependent,
    ImageUnread,
    ImageMoved,
    Paused,
    OverLimit,
    Downtime,
}

/// Why a workload that we would change is not changed yet. Times are Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    // `classify` finds these.
    Audit,
    InvalidPolicy,
    SuspendedPolicy,
    Deleting,
    Brake(Brake),
    MayBeDependent(DependentWait),
    ImageUnread,
    NextRollout,

    // `schedule` finds these.
    /// `retry_at` is `None` while we are trying again.
    PatchRefused {
        retry_at: Option<i64>,
    },
    Down(NoHeal),
    /// It has a pod available, but may be between two crashes. A baseline taken now would excuse any failure.
    Crashing {
        look_again_at: i64,
    },
    /// Pods of an earlier revision remain.
    OwnerRollout,
    /// Some of its pods are still starting, so a baseline taken now would ask too little of our change.
    PodsStarting {
        until: i64,
    },
    TooManyFailures(FailureLimit),
    Window {
        opens_at: i64,
    },
    LedgerFull,
    StartsBlocked(StartsBlocked),
    /// The namespace has `maxConcurrent` rollouts open.
    NamespaceSlot,
    /// The namespace must finish its batch first.
    NamespaceBatch,
    Cluster(Waiting),
    /// Its revisions, or those of a workload ahead of it, have not been listed.
    Revisions,
}

/// Which limit on failures has been reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureLimit {
    OfPolicy,
    OfCluster,
    Both,
}

pub(super) fn classify(plan: &WorkloadPlan, level: Level, brake: Option<Brake>) -> Classification {
    // `Restore` is about to take our change out, and a failure is no reason not to.
    let is_to_be_restored = plan.mode() == Some(Mode::Restore) && plan.workload.is_mutable() && plan.admitted.is_none();
    match plan.migration() {
        _ if is_to_be_restored && !plan.workload.paused => {}
        Some(Migration::Applied(Outcome::DownAtLimit { .. })) => return Classification::Applied(Reason::StillDown),
        _ if plan.failure.is_some() => return Classification::Applied(Reason::Failing),
        _ => {}
    }
    match plan.migration() {
        Some(Migration::Intended { .. } | Migration::Rolling { .. }) => return Classification::RollingOut,
        Some(Migration::UndoIntended { .. } | Migration::Undoing { .. }) => return Classification::RollingBack,
        _ => {}
    }
    let Some(policy) = plan.policy else { return Classification::Unmanaged };
    if plan.workload.ignored {
        return Classification::Skipped(Skip::Ignored);
    }
    let settled = match policy.spec.mode {
        Mode::Restore => settled_for_restore(plan),
        mode => settled_for_links_off(plan, mode),
    };
    if let Some(settled) = settled {
        return settled;
    }
    match reason_to_skip(plan, policy, level) {
        // No restore is coming after all, so the failure must stay in sight.
        Some(skip) if plan.failure.is_some() && skip != Skip::OverLimit => {
            return Classification::Applied(Reason::Failing);
        }
        Some(skip) => return Classification::Skipped(skip),
        None => {}
    }
    reason_to_wait(plan, policy, brake).map_or(Classification::Eligible, Classification::Pending)
}

/// `None` if it has a `false` of ours to take out. A hold blocks only the direction that failed.
fn settled_for_restore(plan: &WorkloadPlan) -> Option<Classification> {
    if plan.workload.links_field != LinksField::OurFalse || !plan.workload.is_mutable() {
        return Some(Classification::Compliant);
    }
    match plan.migration() {
        Some(Migration::Held(Hold::RestoreFailed(failure))) => Some(Classification::RolledBack(failure.cause)),
        _ => None,
    }
}

/// `None` if its links are on, and it is not held.
fn settled_for_links_off(plan: &WorkloadPlan, mode: Mode) -> Option<Classification> {
    if let Some(admitted) = plan.admitted.as_ref().filter(|_| !plan.is_exposed()) {
        let is_verified = *admitted == Admitted::Verified;
        return Some(Classification::Applied(if is_verified { Reason::Verified } else { Reason::Unverified }));
    }
    Some(match (plan.migration(), plan.workload.links_field) {
        (Some(Migration::Held(Hold::RestoreFailed(failure))), _) if mode == Mode::Audit || plan.needs_links_back() => {
            Classification::RolledBack(failure.cause)
        }
        (Some(Migration::Held(Hold::RolledBack(failure))), _) => Classification::RolledBack(failure.cause),
        (Some(Migration::Held(Hold::RemovedByOwner)), _) => Classification::RemovedByOwner,
        _ if plan.workload.custom.is_some() && plan.workload.is_stored && !plan.is_exposed() => {
            Classification::PodsAlreadyOff
        }
        (_, LinksField::OwnersFalse | LinksField::RevivedFalse) => Classification::Compliant,
        // Its restore failed, so it has our `false`, which is what this mode wants.
        (Some(Migration::Held(Hold::RestoreFailed(_))), _) if plan.workload.is_serving() => {
            Classification::Applied(Reason::Verified)
        }
        (Some(Migration::Applied(outcome)), LinksField::OurFalse) => Classification::Applied(outcome.reason()),
        (_, LinksField::OurFalse) => Classification::Applied(Reason::Unverified),
        (_, LinksField::Unset) if plan.are_new_pods_off() && plan.admitted.is_none() => Classification::PodsAlreadyOff,
        (_, LinksField::Unset | LinksField::True) => return None,
    })
}

fn reason_to_skip(plan: &WorkloadPlan, policy: &Policy, level: Level) -> Option<Skip> {
    let (workload, spec) = (plan.workload, &policy.spec);
    // In `NextRollout` the restart is the owner's own, and so is its downtime.
    let must_avoid_downtime =
        spec.mode != Mode::NextRollout && spec.rollout.downtime == Downtime::Forbid && !workload.allows_downtime;
    if plan.controlled_by.is_some() {
        Some(Skip::Owned)
    } else if workload.links_field == LinksField::True {
        Some(Skip::Explicit)
    } else if workload.links_field == LinksField::Unset && workload.is_field_in_manifest {
        // Our `false` would pass for the owner's there, so we could never roll it back.
        Some(Skip::Explicit)
    } else if plan.analysis.unchecked.is_some() && spec.mode != Mode::Restore {
        Some(Skip::Unchecked)
    } else if plan.is_dependent() && spec.mode != Mode::Restore {
        Some(Skip::Dependent)
    } else if plan.coverage() == Coverage::Moved && spec.mode != Mode::NextRollout && workload.kind.has_revisions() {
        Some(Skip::ImageMoved)
    } else if plan.lacks_required_images() && matches!(plan.coverage(), Coverage::Failed | Coverage::Partly) {
        Some(Skip::ImageUnread)
    } else if workload.paused {
        Some(Skip::Paused)
    } else if spec.mode == Mode::Restore && level == Level::OverLimit {
        Some(Skip::OverLimit)
    } else if must_avoid_downtime && workload.is_serving() && workload.status.downtime.is_some() {
        Some(Skip::Downtime)
    } else {
        None
    }
}

fn reason_to_wait(plan: &WorkloadPlan, policy: &Policy, brake: Option<Brake>) -> Option<Wait> {
    if policy.spec.mode == Mode::Audit {
        Some(Wait::Audit)
    } else if policy.invalid.is_some() {
        Some(Wait::InvalidPolicy)
    } else if policy.spec.suspend {
        Some(Wait::SuspendedPolicy)
    } else if plan.workload.deleting {
        Some(Wait::Deleting)
    } else if let Some(brake) = brake {
        Some(Wait::Brake(brake))
    } else if let Some(wait) = plan.dependent_wait.filter(|_| policy.spec.mode != Mode::Restore) {
        Some(Wait::MayBeDependent(wait))
    } else if plan.lacks_required_images() {
        Some(Wait::ImageUnread)
    } else if policy.spec.mode == Mode::NextRollout || !plan.workload.is_mutable() {
        Some(Wait::NextRollout)
    } else {
        None
    }
}

impl Classification {
    /// How reports, statuses and metrics name it.
    pub fn state_and_reason(self) -> (State, Option<Reason>) {
        match self {
            Self::RollingOut => (State::RollingOut, None),
            Self::RollingBack => (State::RollingBack, None),
            Self::Unmanaged => (State::Unmanaged, None),
            Self::RolledBack(cause) => (State::RolledBack, Some(cause.reason())),
            Self::RemovedByOwner => (State::RemovedByOwner, None),
            Self::Compliant => (State::Compliant, None),
            Self::PodsAlreadyOff => (State::Compliant, Some(Reason::PodsAlreadyOff)),
            Self::Applied(reason) => (State::Applied, Some(reason)),
            Self::Skipped(skip) => (State::Skipped, Some(skip.reason())),
            Self::Pending(wait) => (State::Pending, Some(wait.reason())),
            // A plan that only describes doesn't know what the operator has room for.
            Self::Eligible => (State::Pending, Some(Reason::Queued)),
        }
    }
}

impl Skip {
    fn reason(self) -> Reason {
        match self {
            Self::Ignored => Reason::Ignored,
            Self::Owned => Reason::Owned,
            Self::Explicit => Reason::Explicit,
            Self::Unchecked => Reason::Unchecked,
            Self::Dependent => Reason::Dependent,
            Self::ImageUnread => Reason::ImageUnread,
            Self::ImageMoved => Reason::ImageMoved,
            Self::Paused => Reason::Paused,
            Self::OverLimit => Reason::OverLimit,
            Self::Downtime => Reason::Downtime,
        }
    }
}

impl Wait {
    /// Several waits share one public reason. The workload's message tells them apart.
    fn reason(self) -> Reason {
        match self {
            Self::Audit => Reason::Audit,
            Self::InvalidPolicy | Self::SuspendedPolicy | Self::Deleting | Self::Brake(_) => Reason::Suspended,
            Self::MayBeDependent(DependentWait::WasDependent { .. }) => Reason::Dependent,
            Self::MayBeDependent(DependentWait::ConfigMapMissing { .. }) => Reason::Unchecked,
            Self::ImageUnread => Reason::ImageUnread,
            Self::NextRollout => Reason::NextRollout,
            Self::PatchRefused { .. } => Reason::PatchRefused,
            Self::Down(_) | Self::Crashing { .. } => Reason::Down,
            Self::OwnerRollout | Self::PodsStarting { .. } => Reason::OwnerRollout,
            Self::TooManyFailures(_) => Reason::TooManyFailures,
            Self::Window { .. } => Reason::Window,
            Self::LedgerFull
            | Self::StartsBlocked(_)
            | Self::NamespaceSlot
            | Self::NamespaceBatch
            | Self::Cluster(_)
            | Self::Revisions => Reason::Queued,
        }
    }

    /// When this wait ends by itself, if it does.
    pub fn ends_at(self) -> Option<i64> {
        match self {
            Self::PatchRefused { retry_at } => retry_at,
            Self::Down(NoHeal::NotBefore(time))
            | Self::Crashing { look_again_at: time }
            | Self::PodsStarting { until: time }
            | Self::Window { opens_at: time } => Some(time),
            _ => None,
        }
    }
}
