//! Events. Each is named after its occurrence, so one that is sent twice is stored once.

use std::time::Duration;

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::time::Instant;

use super::Context;
use super::memory::{Lane, Memory};
use super::pass::BUDGET;
use crate::api::error::ErrorKind;
use crate::cluster::client::JSON;
use crate::cluster::paths::collection;
use crate::inventory::resource::Resource;
use crate::plan::Notice;

/// While Events are refused, the oldest beyond this many are dropped. The report still has it all.
const OUTBOX: usize = 1000;
/// The API server's limit.
const NOTE_BYTES: usize = 1024;

pub fn queue(memory: &mut Memory, notices: impl IntoIterator<Item = Notice>) {
    memory.outbox.extend(notices);
    memory.outbox.drain(..memory.outbox.len().saturating_sub(OUTBOX));
}

pub async fn flush(context: &Context, namespace: &str, memory: &mut Memory) {
    let started = Instant::now();
    while !memory.outbox.is_empty() && memory.is_open(Lane::Events) {
        if started.elapsed() > BUDGET {
            return memory.wake(Duration::ZERO);
        }
        let Some(notice) = memory.outbox.front() else { break };
        let api_version = Resource::all().find(|resource| resource.kind() == notice.kind).map(Resource::api_version);
        let stem = notice.name[..notice.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let event = json!({
            "metadata": {"name": format!("{stem}.{:016x}", notice.key)},
            "eventTime": MicroTime(jiff::Timestamp::now()),
            "type": if notice.is_warning { "Warning" } else { "Normal" },
            "reason": notice.reason,
            "action": "Reconcile",
            "note": notice.text[..notice.text.floor_char_boundary(NOTE_BYTES)],
            // Set for a Namespace too: only then may its Event be stored inside it.
            "regarding": {"apiVersion": api_version, "kind": notice.kind, "namespace": namespace, "name": notice.name, "uid": notice.uid},
            "reportingController": "servicelinks.dev/operator",
            "reportingInstance": context.options.identity,
        });
        let result = match context.writer.send(Method::POST, &collection("events.k8s.io/v1", "events", Some(namespace)), JSON, &event).await {
            Err(error) if error.kind == ErrorKind::Conflict => Ok(()),
            Err(error) if matches!(error.kind, ErrorKind::BadRequest | ErrorKind::Invalid) => {
                tracing::warn!(namespace, %error, reason = notice.reason, "dropped an Event that will never be accepted");
                Ok(())
            }
            result => result.map(|_| tracing::info!(namespace, kind = %notice.kind, name = %notice.name, reason = notice.reason, "{}", notice.text)),
        };
        if memory.note(Lane::Events, namespace, "create Events", result).is_some() {
            memory.outbox.pop_front();
        }
    }
    memory.outbox.shrink_to_fit();
}
