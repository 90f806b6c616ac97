//! Writes policies' statuses: only when they differ, and at most once a second.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Context;
use super::memory::{Lane, Memory};
use super::writer::MERGE_PATCH;
use crate::api::report::{Level, NamespaceReport};
use crate::api::status::{ClusterPolicyStatus, PolicyStatus};
use crate::cluster::now;
use crate::cluster::paths::path_of;
use crate::inventory::custom_resources::Policy;
use crate::inventory::resource::Resource;
use crate::plan::conditions::progress;
use crate::plan::governance::reaches;
use crate::plan::{Summary, Tally};

#[derive(Clone, Copy)]
pub struct Figures([i64; 3], Level);

impl Figures {
    pub fn of(report: &NamespaceReport) -> Self {
        Self([report.services, report.variables, report.bytes], report.level)
    }
}

/// A request that keeps failing, and that the migration can't do without.
pub fn stall(memory: &Memory) -> Option<(&'static str, String)> {
    let cause = [Lane::Report, Lane::Evidence, Lane::Pods].into_iter().find_map(|lane| memory.refusal(lane))?;
    Some((if cause.contains("too large") { "LedgerFull" } else { "RequestRefused" }, format!("The operator {cause}")))
}

fn tally_of<'a>(summary: &'a Summary, policy: &Policy) -> Option<&'a Tally> {
    summary.tallies.iter().find(|tally| tally.uid == policy.uid && tally.generation == policy.generation)
}

fn policies(context: &Context, name: &str) -> Vec<Arc<Policy>> {
    context
        .cluster
        .inventory
        .read()
        .namespaces
        .get(name)
        .into_iter()
        .flat_map(|namespace| namespace.policies.values().cloned())
        .collect()
}

pub async fn write(
    context: &Context,
    name: &str,
    memory: &mut Memory,
    summary: &Summary,
    Figures(figures, level): Figures,
) {
    let [services, variables, bytes] = figures.map(Some);
    let statuses = policies(context, name).into_iter().filter_map(|policy| {
        let progress = progress(&policy, tally_of(summary, &policy)?, now());
        Some((policy, json!(PolicyStatus { progress, services, variables, bytes, level: Some(level) })))
    });
    send(context, name, memory, statuses.collect()).await;
}

/// Before every watch has listed, all that can be said is why not.
fn blind(context: &Context, policies: Vec<Arc<Policy>>) -> Vec<(Arc<Policy>, Value)> {
    let Some(trouble) = context.cluster.trouble().filter(|trouble| trouble.is_refusal) else { return Vec::new() };
    let tally = Tally { stall: Some(("WatchRefused", trouble.message)), ..Tally::default() };
    let status = |policy: Arc<Policy>| {
        let mut conditions = progress(&policy, &tally, now()).conditions;
        conditions.retain(|condition| matches!(condition.type_.as_str(), "Ready" | "Stalled"));
        let status = json!({"conditions": conditions, "observedGeneration": policy.generation});
        (policy, status)
    };
    policies.into_iter().map(status).collect()
}

pub async fn write_blind(context: &Context, name: &str, memory: &mut Memory) {
    send(context, name, memory, blind(context, policies(context, name))).await;
}

pub async fn write_cluster(context: &Context, memory: &mut Memory) {
    if !memory.is_due(memory.status_written, Duration::from_secs(1)) {
        return;
    }
    let statuses = {
        let inventory = context.cluster.inventory.read();
        let policies = inventory.cluster_policies.values().cloned();
        let status = |policy: Arc<Policy>| {
            let board = context.metrics.board.lock();
            let is_reached = |name: &&crate::links::Str| {
                context
                    .options
                    .namespace(&inventory, name)
                    .is_some_and(|namespace| reaches(&policy, name, namespace, &context.options.settings))
            };
            let (mut total, mut namespaces) = (Tally::default(), 0);
            for name in inventory.namespaces.keys().filter(is_reached) {
                // Until every namespace has been planned with this generation, `Complete` could be a lie.
                total.merge(tally_of(board.get(name)?, &policy)?);
                namespaces += 1;
            }
            // An operator that looks after only some namespaces leaves the other policies to other operators.
            if namespaces == 0 && context.options.namespaces != Default::default() {
                return None;
            }
            let status =
                json!(ClusterPolicyStatus { progress: progress(&policy, &total, now()), namespaces: Some(namespaces) });
            Some((policy, status))
        };
        match context.is_primed.load(Ordering::Relaxed) {
            true => policies.filter_map(status).collect(),
            false if context.options.namespaces == Default::default() => blind(context, policies.collect()),
            false => Vec::new(),
        }
    };
    send(context, "", memory, statuses).await;
}

async fn send(context: &Context, namespace: &str, memory: &mut Memory, mut statuses: Vec<(Arc<Policy>, Value)>) {
    statuses.retain(|(policy, status)| {
        status.as_object().into_iter().flatten().any(|(field, value)| policy.status[field] != *value)
    });
    if statuses.is_empty()
        || !memory.is_open(Lane::Status)
        || !memory.is_due(memory.status_written, Duration::from_secs(1))
    {
        return;
    }
    for (policy, status) in statuses {
        let resource = if policy.namespaces.is_some() { Resource::ClusterPolicy } else { Resource::Policy };
        let path = format!("{}/status", path_of(resource, namespace, &policy.name));
        let patch = json!({"metadata": {"resourceVersion": policy.resource_version.to_string()}, "status": status});
        let result = match context.writer.send(Method::PATCH, &path, MERGE_PATCH, &patch).await {
            Err(error) if error.is_stale_view() => {
                memory.wake(Duration::from_secs(1));
                context.cluster.reread(resource, namespace, &policy.name, policy.resource_version).await
            }
            reply => reply.and_then(|json| context.cluster.file_reply(resource, &json)).map(drop),
        };
        memory.note(Lane::Status, namespace, "write a policy's status", result);
    }
    memory.status_written = Some(Instant::now());
}
