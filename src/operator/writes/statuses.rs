//! Writes the statuses of policies.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::policy_status::{self, StatusWrite};
use crate::api::report::NamespaceReport;
use crate::links::Str;
use crate::operator::context::Context;
use crate::operator::pass::Pass;
use crate::operator::pass_result::{PassResult, Request};
use crate::operator::requests::ApiServer;
use crate::operator::requests::failing::{FailingRequests, RequestKind};
use crate::report::Summary;

impl<A: ApiServer> Pass<'_, A> {
    pub async fn write_statuses(&mut self, summary: &Summary, report: &NamespaceReport, steady_digest: u64) {
        let now = self.now();
        let writes = self
            .context
            .with_namespace(self.name, |namespace| policy_status::of_namespace(namespace, summary, report, now));
        let writes = writes.unwrap_or_default();
        if writes.is_empty() {
            self.state.status_digest = Some(steady_digest);
            return;
        }
        let is_only_pods = self.state.status_digest == Some(steady_digest);
        match policy_status::not_before_for_pods(self.state.status_written_at, now) {
            Some(time) if is_only_pods => self.result.come_back_by(time),
            _ => {
                self.state.status_digest = None;
                self.send_statuses(writes).await;
            }
        }
    }

    pub async fn write_statuses_while_listing(&mut self) {
        let Context { cache, options, .. } = self.context;
        let failure = cache.watches.failure();
        let writes = self.context.with_namespace(self.name, |namespace| {
            policy_status::while_listing(&namespace.policies, failure.as_ref(), &options.settings, cache.now())
        });
        self.send_statuses(writes.unwrap_or_default()).await;
    }

    async fn send_statuses(&mut self, writes: Vec<StatusWrite>) {
        send(self.context, writes, &mut self.state.failing, &mut self.state.status_written_at, &mut self.result).await;
    }
}

/// What is remembered between passes over the cluster policies.
#[derive(Default)]
pub struct ClusterStatuses {
    failing: FailingRequests,
    written_at: Option<Instant>,
    /// A digest of the last status that we wrote for each policy, by uid.
    written: HashMap<Str, u64>,
}

impl ClusterStatuses {
    pub async fn write(&mut self, context: &Context<impl ApiServer>) -> PassResult {
        let (Context { cache, options, .. }, now) = (context, context.now());
        let mut result = PassResult::default();
        // Adding up every namespace is costly, so it waits until the sum could be written.
        if let Some(time) = policy_status::not_before(self.written_at, now) {
            result.come_back_by(time);
            return result;
        }
        let mut digests = HashMap::new();
        let writes = if context.has_started() {
            let inventory = cache.inventory.read();
            self.written.retain(|uid, _| inventory.cluster_policies.values().any(|policy| policy.uid == *uid));
            let due =
                policy_status::of_cluster(&inventory, &cache.summaries.read(), &self.written, &options.settings, now);
            digests.extend(due.iter().map(|due| (due.write.policy.uid.clone(), due.digest)));
            due.into_iter().map(|due| due.write).collect()
        } else {
            let failure = cache.watches.failure();
            policy_status::while_listing(
                &cache.inventory.read().cluster_policies,
                failure.as_ref(),
                &options.settings,
                now,
            )
        };
        let stored = send(context, writes, &mut self.failing, &mut self.written_at, &mut result).await;
        self.written.extend(stored.iter().filter_map(|uid| digests.remove_entry(uid)));
        result.come_back_by(self.failing.next_retry_after(now.instant));
        result
    }
}

/// Returns the uids of the policies whose statuses were stored.
async fn send(
    context: &Context<impl ApiServer>,
    writes: Vec<StatusWrite>,
    failing: &mut FailingRequests,
    written_at: &mut Option<Instant>,
    result: &mut PassResult,
) -> Vec<Str> {
    let mut stored = Vec::new();
    if writes.is_empty() || !failing.may_try(RequestKind::Status, context.now()) {
        return stored;
    }
    if let Some(time) = policy_status::not_before(*written_at, context.now()) {
        result.come_back_by(time);
        return stored;
    }
    for write in &writes {
        let policy = &write.policy;
        let outcome = match context.api.write_status(write).await {
            Ok(reply) => {
                context.cache.store_reply(policy.resource(), reply);
                stored.push(policy.uid.clone());
                Ok(())
            }
            Err(error) if error.is_stale_view() => {
                result.come_back_by(context.now().instant + Duration::from_secs(1));
                context.read_again(policy.resource(), &policy.namespace, &policy.name, policy.resource_version).await
            }
            Err(error) => Err(error),
        };
        let request =
            Request { kind: RequestKind::Status, namespace: &policy.namespace, doing: "write a policy's status" };
        result.record(failing, request, outcome, context.now());
    }
    *written_at = Some(context.now().instant);
    stored
}
