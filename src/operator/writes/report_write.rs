//! Whether and when to write a namespace's ServiceLinkReport, and which Events it gives rise to.

use std::time::{Duration, Instant};

use super::{are_intents_stored, has_report_changed};
use crate::api::finding::{self, Finding, Rule, Severity};
use crate::api::ledger::LedgerEntries;
use crate::api::report::{LIST_CAP, Level, NamespaceReport};
use crate::api::{digest, stored_len};
use crate::client::error::ApiError;
use crate::inventory::Namespace;
use crate::inventory::custom_resources::Report;
use crate::migration::{Action, ledger};
use crate::operator::clock::Now;
use crate::operator::state::NamespaceState;
use crate::report::{Summary, events};

/// etcd takes 1.5 MiB. The rest is for the report's metadata.
const REPORT_BYTES: usize = 1_400_000;
/// The most that the status takes of that. It leaves room for a full ledger.
const STATUS_BYTES: usize = 400_000;
/// How long the report may lag while a batch is being sent. The batch's end is written at the usual pace.
const GAP_DURING_BATCH: Duration = Duration::from_secs(30);
/// How long the report and the statuses may lag while nothing changes but that pods come and go.
pub const GAP_FOR_PODS: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum ReportWrite {
    /// A ledger that we can't read is never written over.
    LeaveUnreadable,
    /// Someone else has written the report since we planned.
    PlanAgain,
    UpToDate,
    NotBefore(Instant),
    Create,
    Replace {
        resource_version: u64,
    },
    /// A healthy namespace with no policy has no report.
    Delete {
        resource_version: u64,
    },
}

/// What the report should be, and what depends on it.
pub struct Wanted<'a> {
    pub report: &'a NamespaceReport,
    pub summary: &'a Summary,
    pub steady_digest: u64,
    pub changes: &'a [Action],
    pub is_watch_failing: bool,
}

/// Cuts a report down to what is stored beside this ledger. Each list loses its least important entries.
pub fn shorten(report: &mut NamespaceReport, ledger: &LedgerEntries) {
    let count = report.workloads.len() + report.findings.len();
    report.workloads.truncate(LIST_CAP);
    report.findings.truncate(LIST_CAP);
    for workload in &mut report.workloads {
        finding::shorten(&mut workload.message);
    }
    report.findings.iter_mut().for_each(Finding::shorten);

    let room = REPORT_BYTES.saturating_sub(ledger::size_of(ledger)).min(STATUS_BYTES);
    let used = keep_within(&mut report.workloads, room / 2);
    keep_within(&mut report.findings, room - used);
    report.omitted = (count - report.workloads.len() - report.findings.len()) as i64;
}

/// Keeps as many of the first entries as fit, and returns their size.
fn keep_within(entries: &mut Vec<impl serde::Serialize>, room: usize) -> usize {
    let mut used = 0;
    let fits = |entry: &&_| {
        let size = stored_len(*entry) + 1;
        let fits = used + size <= room;
        used += if fits { size } else { 0 };
        fits
    };
    entries.truncate(entries.iter().take_while(fits).count());
    used
}

pub fn decide(
    wanted: &Wanted,
    state: &NamespaceState,
    namespace: &Namespace,
    is_stopping: bool,
    now: Now,
) -> ReportWrite {
    let Ok(stored_ledger) = namespace.ledger() else { return ReportWrite::LeaveUnreadable };
    if has_report_changed(state, namespace) {
        return ReportWrite::PlanAgain;
    }
    let should_exist = !wanted.summary.policies.is_empty()
        || !state.ledger.is_empty()
        || wanted.report.level > Level::Ok
        || wanted.report.findings.iter().any(|finding| finding.severity > Severity::Note);
    let write = match namespace.report.as_deref() {
        None if should_exist => ReportWrite::Create,
        None => return ReportWrite::UpToDate,
        Some(stored) if !should_exist => ReportWrite::Delete { resource_version: stored.resource_version },
        Some(stored) if state.must_sign => {
            return ReportWrite::Replace { resource_version: stored.resource_version };
        }
        Some(stored) if stored.status_digest == digest(wanted.report) && *stored_ledger == *state.ledger => {
            return ReportWrite::UpToDate;
        }
        Some(stored) => ReportWrite::Replace { resource_version: stored.resource_version },
    };
    let is_ledger_lost = write == ReportWrite::Create && !state.ledger.is_empty();
    // etcd may have been restored, and the ledger in memory would then be newer than the workloads. The relist will tell.
    if is_ledger_lost && wanted.is_watch_failing {
        return ReportWrite::NotBefore(now.instant + Duration::from_secs(1));
    }
    let is_urgent = is_stopping || is_ledger_lost || !are_intents_stored(wanted.changes, state, namespace);
    let is_only_pods = state.report_digest == Some(wanted.steady_digest) && *stored_ledger == *state.ledger;
    let gap = if is_only_pods { GAP_FOR_PODS } else { Duration::ZERO }.max(gap(wanted, state));
    match state.report_written_at.map(|last| last + gap) {
        Some(due_at) if due_at > now.instant && !is_urgent => ReportWrite::NotBefore(due_at),
        _ => write,
    }
}

/// Every write sends the whole ledger, so a large one is written less often.
fn gap(wanted: &Wanted, state: &NamespaceState) -> Duration {
    let gap = Duration::from_millis(state.ledger.len() as u64 * 10).max(Duration::from_secs(1));
    let is_sending_batch = wanted.changes.iter().any(Action::is_batched);
    if is_sending_batch && wanted.report.level == state.announced_level { gap.max(GAP_DURING_BATCH) } else { gap }
}

/// Takes in the API server's reply to our write.
pub fn record_stored(state: &mut NamespaceState, stored: Report) -> Result<(), ApiError> {
    state.must_sign = false;
    state.report_version = Some(stored.resource_version);
    match stored.ledger {
        Ok(ledger) if ledger == state.ledger => {
            // The two are equal, so one copy will do.
            state.ledger = ledger;
            Ok(())
        }
        _ => Err(ApiError::not_kept("the ledger was not stored as sent; install the CRDs of this version")),
    }
}

/// Queues an Event for a change of level, and one for each new warning or error.
pub fn announce(state: &mut NamespaceState, report: &NamespaceReport, namespace: &Namespace, now: Now) {
    let mut new_events = Vec::new();
    if report.level != state.announced_level {
        let uid = namespace.meta.as_ref().map_or("", |meta| &meta.uid);
        new_events.push(events::level_changed(report, uid, now.wall));
    }
    for finding in &report.findings {
        // The size of the environment is announced as a level.
        let is_worth_an_event = finding.severity > Severity::Note && finding.rule != Rule::EnvironmentSize;
        if is_worth_an_event && !state.announced_findings.contains(&finding.identity()) {
            let workload = finding.kind.parse().ok().and_then(|kind| namespace.workload(kind, &finding.name));
            new_events
                .push(events::new_finding(finding, workload.map(|workload| workload.uid.clone()).unwrap_or_default()));
        }
    }
    state.announced_level = report.level;
    state.announced_findings = report.findings.iter().map(Finding::identity).collect();
    state.queue_events(new_events);
}
