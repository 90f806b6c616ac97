//! Writes a namespace's ServiceLinkReport, and queues the Events for what is new in it.

use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::time::Instant;

use super::memory::{Lane, Memory};
use super::{Context, events};
use crate::api::error::ApiError;
use crate::api::finding::{Finding, Rule, Severity};
use crate::api::ledger;
use crate::api::report::{LIST_CAP, Level, NamespaceReport};
use crate::api::{NAME, digest};
use crate::cluster::client::JSON;
use crate::cluster::paths::{collection_of, path_of};
use crate::inventory::Record;
use crate::inventory::resource::Resource;
use crate::plan::governance::Governance;
use crate::plan::{Action, finding_notice, level_notice};

/// Users' text goes into messages, and the report must stay small enough to hold its ledger.
const MESSAGE_BYTES: usize = 1000;

/// How long the report may lag while a batch is being sent. Its end is written at the usual pace.
const BATCH_GAP: Duration = Duration::from_secs(30);

fn capped(mut report: NamespaceReport) -> NamespaceReport {
    report.omitted =
        (report.workloads.len().saturating_sub(LIST_CAP) + report.findings.len().saturating_sub(LIST_CAP)) as i64;
    report.workloads.truncate(LIST_CAP);
    report.findings.truncate(LIST_CAP);
    let of_findings = report
        .findings
        .iter_mut()
        .flat_map(|finding| [&mut finding.message, &mut finding.path].into_iter().chain(&mut finding.variable));
    for text in of_findings.chain(report.workloads.iter_mut().map(|workload| &mut workload.message)) {
        text.truncate(text.floor_char_boundary(MESSAGE_BYTES));
    }
    report
}

/// True if the stored ledger holds the intent of every patch in `actions`.
pub async fn save(
    context: &Context,
    name: &str,
    memory: &mut Memory,
    report: NamespaceReport,
    actions: &[Action],
) -> bool {
    let report = capped(report);
    let (version, is_wanted, is_current, has_intents) = {
        let inventory = context.cluster.inventory.read();
        let Some(namespace) = inventory.namespaces.get(name) else { return false };
        let stored = namespace.report.as_deref();
        // A ledger that we can't read is never written over.
        let Ok(ledger) = namespace.ledger() else { return false };
        if stored.is_some_and(|stored| stored.resource_version != memory.report_version) {
            memory.wake(Duration::ZERO);
            return false;
        }
        let has_policy = !Governance::new(&inventory, name, namespace, &context.options.settings).policies.is_empty();
        let has_findings = report.findings.iter().any(|finding| finding.severity > Severity::Note);
        let is_wanted = has_policy || has_findings || report.level > Level::Ok || !memory.ledger.is_empty();
        let is_current = stored.map_or(!is_wanted, |stored| {
            is_wanted && stored.status_digest == digest(&report) && *ledger == *memory.ledger
        });
        let is_held = |action: &Action| !matches!(action, Action::Patch(target, _) if ledger.get(target.uid.as_str()) != memory.ledger.get(target.uid.as_str()));
        (stored.map(|stored| stored.resource_version), is_wanted, is_current, actions.iter().all(is_held))
    };
    if is_current {
        memory.clear(Lane::Report);
        announce(context, name, memory, &report);
        return true;
    }
    // Every write sends the whole ledger, so a large one is written less often.
    let mut gap = Duration::from_millis((memory.ledger.len() as u64 * 10).max(1000));
    if actions.iter().any(Action::is_batched) && report.level == memory.announced_level {
        gap = gap.max(BATCH_GAP);
    }
    let is_urgent = !has_intents || context.is_stopping() || (version.is_none() && !memory.ledger.is_empty());
    if !(is_urgent || memory.is_due(memory.report_written, gap)) || !memory.is_open(Lane::Report) {
        return has_intents;
    }
    let result = if is_wanted {
        write(context, name, memory, &report, version).await
    } else {
        delete(context, name, version).await
    };
    memory.report_written = Some(Instant::now());
    let is_written = result.is_ok();
    let result = match result {
        // Someone else has written or deleted it. The next pass starts from what is there.
        Err(error)
            if error.is_stale_view()
                && context.cluster.reread(Resource::Report, name, NAME, version.unwrap_or(0)).await.is_ok() =>
        {
            memory.wake(Duration::from_secs(1));
            return false;
        }
        result => result,
    };
    memory.note(Lane::Report, name, "write the ServiceLinkReport", result);
    // After the write, which is what keeps a restart from repeating these.
    announce(context, name, memory, &report);
    is_written || has_intents
}

async fn write(
    context: &Context,
    name: &str,
    memory: &mut Memory,
    report: &NamespaceReport,
    version: Option<u64>,
) -> Result<(), ApiError> {
    let body = json!({
        "apiVersion": Resource::Report.api_version(),
        "kind": Resource::Report.kind(),
        "metadata": {"name": NAME, "resourceVersion": version.map(|version| version.to_string())},
        "status": report,
        "ledger": {"version": ledger::VERSION, "entries": memory.ledger},
    });
    let (method, path) = match version {
        Some(_) => (Method::PUT, path_of(Resource::Report, name, NAME)),
        None => (Method::POST, collection_of(Resource::Report, Some(name))),
    };
    let reply = context.writer.send(method, &path, JSON, &body).await?;
    drop(body);
    if let Record::Report(stored) = context.cluster.file_reply(Resource::Report, &reply)?.record {
        memory.report_version = stored.resource_version;
        match stored.ledger {
            Ok(ledger) if ledger == memory.ledger => memory.ledger = ledger,
            _ => {
                return Err(ApiError::not_kept("the ledger was not stored as sent; install this release's CRDs"));
            }
        }
    }
    Ok(())
}

async fn delete(context: &Context, name: &str, version: Option<u64>) -> Result<(), ApiError> {
    let version = version.unwrap_or(0);
    let guard = json!({"preconditions": {"resourceVersion": version.to_string()}});
    context.writer.send(Method::DELETE, &path_of(Resource::Report, name, NAME), JSON, &guard).await?;
    context.cluster.forget(Resource::Report, name, NAME, version);
    Ok(())
}

fn announce(context: &Context, name: &str, memory: &mut Memory, report: &NamespaceReport) {
    let inventory = context.cluster.inventory.read();
    let Some(namespace) = inventory.namespaces.get(name) else { return };
    if std::mem::replace(&mut memory.announced_level, report.level) != report.level {
        let uid = namespace.meta.as_ref().map_or("", |meta| &meta.uid);
        events::queue(memory, [level_notice(report, uid, jiff::Timestamp::now())]);
    }
    let known =
        std::mem::replace(&mut memory.announced_findings, report.findings.iter().map(Finding::identity).collect());
    // The level has Events of its own.
    let is_news = |finding: &&Finding| {
        finding.severity > Severity::Note
            && finding.rule != Rule::EnvironmentSize
            && !known.contains(&finding.identity())
    };
    let notices = report.findings.iter().filter(is_news).map(|finding| {
        let workload = finding.kind.parse().ok().and_then(|kind| namespace.workload(kind, &finding.name));
        finding_notice(finding, workload.map(|workload| workload.uid.clone()).unwrap_or_default())
    });
    events::queue(memory, notices);
}
