//! The statuses of policies that differ from what is stored.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::report_write::GAP_FOR_PODS;
use crate::api::digest;
use crate::api::policy::Selector;
use crate::api::report::NamespaceReport;
use crate::api::status::{ClusterPolicyStatus, PolicyStatus};
use crate::inventory::custom_resources::Policy;
use crate::inventory::{Inventory, Namespace};
use crate::links::Str;
use crate::operator::clock::Now;
use crate::operator::watches::health::WatchFailure;
use crate::policy::{Settings, is_platform_namespace, reaches};
use crate::report::conditions::{first_few, progress, ready_and_stalled};
use crate::report::{PolicySummary, Summary};

pub struct StatusWrite {
    pub policy: Arc<Policy>,
    /// A merge patch of its status.
    pub status: Value,
}

impl StatusWrite {
    fn if_changed(policy: &Arc<Policy>, status: Value) -> Option<Self> {
        let has_changed = status.as_object()?.iter().any(|(field, value)| policy.status[field] != *value);
        has_changed.then(|| Self { policy: policy.clone(), status })
    }
}

/// Statuses are written at most once a second. This is when that second ends, if it hasn't yet.
pub fn not_before(written_at: Option<Instant>, now: Now) -> Option<Instant> {
    written_at.map(|last| last + Duration::from_secs(1)).filter(|due_at| *due_at > now.instant)
}

/// The same for a change that comes only from pods that come and go.
pub fn not_before_for_pods(written_at: Option<Instant>, now: Now) -> Option<Instant> {
    written_at.map(|last| last + GAP_FOR_PODS).filter(|due_at| *due_at > now.instant)
}

pub fn of_namespace(namespace: &Namespace, summary: &Summary, report: &NamespaceReport, now: Now) -> Vec<StatusWrite> {
    let status_of = |policy: &Arc<Policy>| {
        let status = PolicyStatus {
            progress: progress(policy, summary.of_policy(policy)?, now.second()),
            services: Some(report.services),
            variables: Some(report.variables),
            bytes: Some(report.bytes),
            level: Some(report.level),
        };
        StatusWrite::if_changed(policy, json!(status))
    };
    namespace.policies.values().filter_map(status_of).collect()
}

/// The status of a cluster policy, and a digest of what it was made from.
pub struct ClusterStatusWrite {
    pub write: StatusWrite,
    pub digest: u64,
}

/// `written` has the digest of the last status that we wrote for each policy, by uid.
pub fn of_cluster(
    inventory: &Inventory,
    summaries: &BTreeMap<Str, Arc<Summary>>,
    written: &HashMap<Str, u64>,
    settings: &Settings,
    now: Now,
) -> Vec<ClusterStatusWrite> {
    let status_of = |policy: &Arc<Policy>| {
        let mut total = PolicySummary { brake: settings.cluster_brake(inventory), ..PolicySummary::default() };
        let is_reached = |name: &&Str| {
            let namespace = settings.managed_namespace(inventory, name);
            namespace.is_some_and(|namespace| {
                settings.selects(name, namespace) && reaches(policy, name, namespace, settings)
            })
        };
        let is_ours = |name: &&Str| summaries.get(*name).is_none_or(|summary| summary.other_install.is_none());
        let (reached, left_to_others): (Vec<_>, Vec<_>) =
            inventory.namespaces.keys().filter(is_reached).partition(is_ours);
        for name in &reached {
            // Until every namespace has been planned with this generation, `Complete` could be untrue.
            total.merge(summaries.get(*name)?.of_policy(policy)?);
        }
        let mut status = cluster_status(policy, &total, &reached, now);
        name_namespaces_with_failures(&mut status, summaries);
        let messages: Vec<_> = status.progress.conditions.iter().map(|condition| &condition.message).collect();
        let digest = digest(&(policy.generation, status.progress.workloads, reached.len(), messages));
        // Operators that each have some of its namespaces would otherwise write over one another for ever.
        let has_nothing_new = reached.is_empty() || written.get(&policy.uid) == Some(&digest);
        if has_nothing_new && (may_share_cluster(settings) || !left_to_others.is_empty()) {
            return None;
        }
        Some(ClusterStatusWrite { write: StatusWrite::if_changed(policy, json!(status))?, digest })
    };
    inventory.cluster_policies.values().filter_map(status_of).collect()
}

/// Only a cluster policy names them, since a tenant may read a namespaced one.
fn name_namespaces_with_failures(status: &mut ClusterPolicyStatus, summaries: &BTreeMap<Str, Arc<Summary>>) {
    for condition in status.progress.conditions.iter_mut().filter(|condition| condition.reason == "TooManyFailures") {
        let with_failures = summaries.iter().filter(|(_, summary)| summary.demand.usage.failures > 0);
        condition.message += &format!(" Namespaces with failures: {}.", first_few(with_failures.map(|(name, _)| name)));
    }
}

fn cluster_status(policy: &Policy, total: &PolicySummary, reached: &[&Str], now: Now) -> ClusterPolicyStatus {
    const MOST_LISTED: usize = 100;
    let platform: Vec<_> =
        reached.iter().map(|name| name.to_string()).filter(|name| is_platform_namespace(name)).collect();
    let mut progress = progress(policy, total, now.second());
    if let Some(ready) = progress.conditions.iter_mut().find(|condition| condition.type_ == "Ready")
        && !platform.is_empty()
    {
        ready.message += &format!(
            " It changes nothing in the namespaces that seem to belong to the platform: {}. A ServiceLinkPolicy in one of them would.",
            first_few(platform.iter())
        );
    }
    let platform_namespaces = (!platform.is_empty()).then(|| platform.into_iter().take(MOST_LISTED).collect());
    ClusterPolicyStatus { progress, namespaces: Some(reached.len() as i64), platform_namespaces }
}

/// An operator that looks after only some namespaces leaves the other cluster policies to other operators.
fn may_share_cluster(settings: &Settings) -> bool {
    settings.namespace_selector != Selector::default()
}

/// Until every watch has listed, all that a status can say is why one hasn't.
pub fn while_listing(
    policies: &BTreeMap<Str, Arc<Policy>>,
    failure: Option<&WatchFailure>,
    settings: &Settings,
    now: Now,
) -> Vec<StatusWrite> {
    let Some(stall) = failure.and_then(WatchFailure::stall) else { return Vec::new() };
    let status_of = |policy: &Arc<Policy>| {
        let conditions = ready_and_stalled(policy, Some(&stall), None, now.second());
        StatusWrite::if_changed(policy, json!({"conditions": conditions, "observedGeneration": policy.generation}))
    };
    let is_ours = |policy: &&Arc<Policy>| policy.namespaces.is_none() || !may_share_cluster(settings);
    policies.values().filter(is_ours).filter_map(status_of).collect()
}
