//! Finds out whether the API server really reaches our webhook for a namespace. The webhook fails
//! open, so a firewall or a wrong certificate would otherwise go unseen. The probe is a dry run,
//! and is repeated only when something suggests that the answer has changed.

use std::sync::atomic::Ordering;

use http::Method;
use serde_json::json;
use tokio::time::Instant;

use super::Context;
use super::memory::{Lane, Memory};
use crate::api::error::ApiError;
use crate::api::{PROBE, digest};
use crate::cluster::client::JSON;
use crate::cluster::paths::collection_of;
use crate::inventory::object::Object;
use crate::inventory::resource::Resource;
use crate::plan::Summary;

pub async fn check(context: &Context, name: &str, memory: &mut Memory, summary: &Summary) {
    let Some(webhook) =
        context.options.webhook.as_ref().filter(|_| summary.tallies.iter().any(|tally| tally.needs_webhook))
    else {
        memory.probed = None;
        return;
    };
    let circumstances = {
        let inventory = context.cluster.inventory.read();
        let Some(namespace) = inventory.namespaces.get(name) else { return };
        // A release that comes through without our field may have missed the webhook.
        let exposed: Vec<_> = namespace
            .workloads
            .values()
            .filter(|workload| !workload.links_field.is_off())
            .map(|workload| workload.template_hash)
            .collect();
        let labels = namespace.meta.as_ref().map(|meta| format!("{:?}", meta.labels));
        digest(&(webhook.load(Ordering::Relaxed), labels, exposed))
    };
    if memory.probed == Some(Ok(circumstances)) || context.is_stopping() || !memory.is_open(Lane::Probe) {
        return;
    }
    let probe = json!({"apiVersion": Resource::Report.api_version(), "kind": Resource::Report.kind(), "metadata": {"name": "probe"}});
    let reply = context
        .writer
        .send(Method::POST, &format!("{}?dryRun=All", collection_of(Resource::Report, Some(name))), JSON, &probe)
        .await;
    let result = reply.and_then(|json| {
        let reply: Object<serde::de::IgnoredAny> = serde_json::from_slice(&json).map_err(ApiError::malformed)?;
        reply
            .metadata
            .annotation(PROBE)
            .map(drop)
            .ok_or(ApiError::no_answer("a dry run came back without the webhook's mark"))
    });
    let was_stalled = stall(context, name, memory).is_some();
    memory.probed = match (memory.note(Lane::Probe, name, "reach the webhook", result), memory.probed) {
        (Some(()), _) => Some(Ok(circumstances)),
        (None, Some(Err(since))) => Some(Err(since)),
        (None, _) => Some(Err(Instant::now())),
    };
    if stall(context, name, memory).is_some() != was_stalled {
        memory.wake(std::time::Duration::ZERO);
    }
}

pub fn stall(context: &Context, name: &str, memory: &Memory) -> Option<(&'static str, String)> {
    let cause = match memory.probed {
        _ if context.options.webhook.is_none() => "the operator runs without --webhook-addr".into(),
        // A Service takes a while to send traffic to a replica that has just started.
        Some(Err(since)) if since.elapsed() > context.cluster.client.timeout => {
            format!(
                "the API server does not reach it for namespace {name}. Check the MutatingWebhookConfiguration, its selectors and the network"
            )
        }
        _ => return None,
    };
    Some(("WebhookUnavailable", format!("NextRollout needs the webhook, but {cause}.")))
}
