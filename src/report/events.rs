//! The Events that the operator records.

use super::commands::{after_a_rollback, how_to_get_links_back, how_to_retry};
use super::messages::{dependency, describe, what_failed};
use crate::api::digest;
use crate::api::finding::Finding;
use crate::api::ledger::RestoreCause;
use crate::api::ledger::{Change, LedgerEntry};
use crate::api::report::{Level, NamespaceReport};
use crate::checks::namespace::describe_size;
use crate::inventory::workload::Workload;
use crate::links::Str;
use crate::links::services::Figures;
use crate::migration::classify::Classification;
use crate::migration::{Occurrence, PlanContext, WorkloadPlan};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The kind, name and uid of the object that the Event is about.
    pub kind: Str,
    /// `None` leaves it to be looked up by the kind.
    pub api_version: Option<Str>,
    pub name: Str,
    pub uid: Str,
    pub event_type: EventType,
    pub reason: &'static str,
    pub message: String,
    /// This is the same each time that one occurrence is reported, even after a crash. It goes into the
    /// Event's name, so the API server stores a repeat only once.
    pub key: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum EventType {
    Normal,
    Warning,
}

/// `occurrence` tells this Event from the workload's others with the same reason.
fn about_workload(
    workload: &Workload,
    event_type: EventType,
    reason: &'static str,
    occurrence: i64,
    message: String,
) -> Event {
    Event {
        kind: workload.kind_name().into(),
        api_version: Some(workload.api_version().into()),
        name: workload.name.clone(),
        uid: workload.uid.clone(),
        event_type,
        reason,
        message,
        key: digest(&(&workload.uid, reason, occurrence)),
    }
}

/// One Event for each thing that the plan has found to have happened to the workload.
pub(super) fn of_occurrences(plan: &WorkloadPlan, context: &PlanContext) -> impl Iterator<Item = Event> {
    plan.occurrences.iter().map(|occurrence| match occurrence {
        Occurrence::ChangeLanded { change, generation } => change_landed(plan, context, *change, *generation),
        Occurrence::UndoLanded { undoing } => undo_landed(plan.workload, context, undoing),
        Occurrence::RemovedByOwner { held, change_generation } => {
            removed_by_owner(plan.workload, context, held, *change_generation)
        }
    })
}

fn change_landed(plan: &WorkloadPlan, context: &PlanContext, change: Change, generation: i64) -> Event {
    let (reason, message) = match change {
        Change::Disable => {
            let way_back = how_to_get_links_back(plan.workload, context);
            (
                "LinksDisabled",
                format!("servicelinks set enableServiceLinks: false; no reference to a link was found. {way_back}"),
            )
        }
        Change::Restore(RestoreCause::Policy) => {
            ("LinksRestored", "servicelinks took its enableServiceLinks: false out, as the policy asks.".into())
        }
        Change::Restore(RestoreCause::Dependency) => (
            "LinksRestored",
            format!("servicelinks took its enableServiceLinks: false out, because {}.", dependency(plan, context)),
        ),
    };
    // Each intent is made at a generation of its own.
    about_workload(plan.workload, EventType::Normal, reason, generation, message)
}

fn undo_landed(workload: &Workload, context: &PlanContext, undoing: &LedgerEntry) -> Event {
    let warning = if workload.kind.has_revisions() {
        " Don't run kubectl rollout undo now: it leads to the revision that failed."
    } else {
        ""
    };
    let message = format!(
        "{} servicelinks undid its change.{warning} {}",
        what_failed(&undoing.migration).unwrap_or_default(),
        after_a_rollback(workload, context, undoing)
    );
    about_workload(workload, EventType::Warning, "RolledBack", undoing.generation, message)
}

fn removed_by_owner(workload: &Workload, context: &PlanContext, held: &LedgerEntry, change_generation: i64) -> Event {
    let message = format!(
        "The enableServiceLinks: false of servicelinks was taken out, so it stays out. {}",
        how_to_retry(workload, context, held)
    );
    about_workload(workload, EventType::Normal, "RemovedByOwner", change_generation, message)
}

/// For a failure that is not being rolled back. Each release of a workload gets one such Event.
pub(super) fn failing_with_links_off(plan: &WorkloadPlan, context: &PlanContext) -> Option<Event> {
    plan.failure.as_ref().filter(|_| matches!(plan.classification, Classification::Applied(_)))?;
    let (workload, message) = (plan.workload, describe(plan, context).to_string());
    Some(about_workload(
        workload,
        EventType::Warning,
        "FailedWithLinksOff",
        workload.template_hash.cast_signed(),
        message,
    ))
}

/// The time tells this change of level from earlier ones to the same level.
pub fn level_changed(report: &NamespaceReport, namespace_uid: &str, time: jiff::Timestamp) -> Event {
    let NamespaceReport { ref name, services, variables, bytes, level, exposed, thresholds, .. } = *report;
    let size = describe_size(name, Figures { services, variables, bytes }, level, thresholds);
    let advice = if level == Level::Ok || exposed == 0 {
        "Nothing needs doing.".into()
    } else {
        format!("Run `servicelinks scan -n {name}` to see them, and apply a ServiceLinkPolicy to turn their links off.")
    };
    let (event_type, reason) = match level {
        Level::Ok => (EventType::Normal, "EnvironmentRecovered"),
        Level::Warning => (EventType::Warning, "EnvironmentWarning"),
        Level::Critical => (EventType::Warning, "EnvironmentCritical"),
        Level::OverLimit => (EventType::Warning, "EnvironmentOverLimit"),
    };
    Event {
        kind: "Namespace".into(),
        api_version: None,
        name: name.into(),
        uid: namespace_uid.into(),
        event_type,
        reason,
        message: format!("{size} Workloads exposed: {exposed}. {advice}"),
        key: digest(&(namespace_uid, reason, time)),
    }
}

pub fn new_finding(finding: &Finding, uid: Str) -> Event {
    Event {
        kind: finding.kind.as_str().into(),
        api_version: None,
        name: finding.name.as_str().into(),
        key: digest(&(&uid, finding.identity())),
        uid,
        event_type: EventType::Warning,
        reason: "Finding",
        message: format!("{}: {}: {}", finding.rule, finding.path, finding.message),
    }
}
