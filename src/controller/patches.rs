//! Writes to workloads and their pods. Each is guarded, so that a stale view changes nothing.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Context;
use super::memory::{Lane, Memory};
use super::pass::BUDGET;
use super::writer::{JSON_PATCH, MERGE_PATCH};
use crate::api::error::{ApiError, ErrorKind};
use crate::api::ledger::Phase;
use crate::api::policy::Kind;
use crate::api::{self, NAME};
use crate::cluster::client::JSON;
use crate::cluster::now;
use crate::cluster::paths::path_of;
use crate::inventory::Record;
use crate::inventory::resource::Resource;
use crate::inventory::workload::{FieldOwnership, Workload};
use crate::plan::{Action, Refusal, Target, withdrawn};

pub async fn send(context: &Context, namespace: &str, memory: &mut Memory, actions: impl IntoIterator<Item = &Action>) {
    let started = Instant::now();
    for action in actions {
        if started.elapsed() > BUDGET {
            return memory.wake(Duration::ZERO);
        }
        match action {
            Action::DeletePod { name, uid } if memory.is_open(Lane::Pods) => {
                let path = path_of(Resource::Workload(Kind::Pod), namespace, name);
                let result = match context.writer.send(Method::DELETE, &path, JSON, &json!({"preconditions": {"uid": uid}})).await {
                    Err(error) if error.is_stale_view() => Ok(()),
                    result => result.map(|_| tracing::info!(namespace, pod = %name, "deleted a stuck pod of the revision that we replaced")),
                };
                memory.note(Lane::Pods, namespace, "delete a StatefulSet's stuck pod", result);
            }
            Action::Disown(target, claim) if may_patch(context, memory) => {
                patch(context, namespace, memory, target, None, (JSON_PATCH, second_patch(target, *claim))).await;
            }
            Action::Patch(target, phase)
                if may_patch(context, memory) && (phase.is_undo() || !context.is_stopping()) =>
            {
                while action.is_batched() && !admit(context, namespace, target) {
                    if started.elapsed() > BUDGET {
                        return memory.wake(Duration::ZERO);
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                let first = (MERGE_PATCH, first_patch(target, *phase));
                match patch(context, namespace, memory, target, Some(*phase), first).await {
                    Some(patched) => disown_early(context, namespace, memory, &patched).await,
                    None => context.backlog.lock().withdraw(target),
                }
            }
            _ => {}
        }
    }
}

fn admit(context: &Context, namespace: &str, target: &Target) -> bool {
    let inventory = context.cluster.inventory.read();
    context.backlog.lock().admit(&inventory, namespace, target)
}

/// The second patch usually waits for the workload's controller, which could otherwise lose its
/// progress deadline. With no pods there is no deadline to lose, so the owner is not kept locked out
/// for as long as that controller is behind. One that keeps up is still waited for: its writes
/// reorder `managedFields`, and our patch would miss.
async fn disown_early(context: &Context, namespace: &str, memory: &mut Memory, workload: &Workload) {
    let (target, has_no_pods) = (Target::of(workload), workload.status.desired == 0 && workload.status.total == 0);
    if let Some(claim) = workload.ownership.filter(|_| has_no_pods && context.backlog.lock().is_behind(&target)) {
        patch(context, namespace, memory, &target, None, (JSON_PATCH, second_patch(&target, claim))).await;
    }
}

/// Finds out what became of a patch that had no answer.
pub async fn resolve_doubt(context: &Context, namespace: &str, memory: &mut Memory) {
    let Some(target) = memory.doubtful.clone().filter(|_| memory.is_open(Lane::Patches)) else { return };
    match context
        .cluster
        .reread(Resource::Workload(target.kind), namespace, &target.name, target.resource_version)
        .await
    {
        // The lane's backoff stays, in case reads work and patches don't.
        Ok(()) => memory.doubtful = None,
        failed => memory.note(Lane::Patches, namespace, "patch a workload", failed).unwrap_or_default(),
    }
}

/// At shutdown there is no time to back off.
fn may_patch(context: &Context, memory: &mut Memory) -> bool {
    context.is_stopping() || (memory.is_open(Lane::Patches) && memory.doubtful.is_none())
}

fn first_patch(target: &Target, phase: Phase) -> Value {
    let is_off = phase.turns_off() == Some(true);
    let mut patch = target.kind.nest(json!({"spec": {"enableServiceLinks": is_off.then_some(false)}}));
    let mark = is_off.then(|| api::changed_at(jiff::Timestamp::now()));
    patch["metadata"] = json!({"uid": target.uid, "resourceVersion": target.resource_version.to_string(), "annotations": {api::CHANGED: mark}});
    patch
}

fn second_patch(target: &Target, claim: FieldOwnership) -> Value {
    let entry = format!("/metadata/managedFields/{}", claim.index);
    // An empty managedFields means "leave as it is", so the only entry can only be hollowed out.
    let remove = if claim.is_only_entry { format!("{entry}/fieldsV1/f:spec") } else { entry.clone() };
    json!([
        {"op": "test", "path": "/metadata/uid", "value": target.uid},
        {"op": "test", "path": format!("{entry}/manager"), "value": NAME},
        {"op": "remove", "path": remove},
    ])
}

/// `phase` is `None` for the second patch. Gives the patched workload, if the patch is known to have landed.
async fn patch(
    context: &Context,
    namespace: &str,
    memory: &mut Memory,
    target: &Target,
    phase: Option<Phase>,
    (media_type, body): (&str, Value),
) -> Option<Box<Workload>> {
    let resource = Resource::Workload(target.kind);
    let action = match phase {
        None => "disown",
        Some(Phase::Disabling) => "disable",
        Some(phase) if phase.is_undo() => "rollback",
        Some(_) => "restore",
    };
    let reply =
        context.writer.send(Method::PATCH, &path_of(resource, namespace, &target.name), media_type, &body).await;
    let result = reply.and_then(|json| context.cluster.file_reply(resource, &json)).and_then(|item| {
        let Record::Workload(now) = item.record else { return Ok(None) };
        let has_stuck =
            phase.map_or(now.ownership.is_none(), |phase| phase.turns_off() == Some(now.links_field.is_off()));
        let message = "it was accepted, but something, perhaps another webhook, put the old value back";
        if has_stuck { Ok(Some(now)) } else { Err(ApiError::not_kept(message)) }
    });
    let error = match result {
        Ok(patched) => {
            tracing::info!(namespace, kind = %target.kind, name = %target.name, action, "patched");
            context.metrics.patched(action, "ok");
            if let Some(undo) = phase.filter(|phase| phase.is_undo()) {
                context.metrics.rolled_back(if undo == Phase::UndoingDisable { "disable" } else { "restore" });
            }
            memory.refusals.remove(&target.uid);
            memory.clear(Lane::Patches);
            return patched;
        }
        Err(error) => error,
    };
    // With no answer the patch may have landed, so its intent and its slot stay until we know.
    let reread = match error.kind {
        ErrorKind::NoAnswer | ErrorKind::Throttled => Err(error.clone()),
        _ => context.cluster.reread(resource, namespace, &target.name, target.resource_version).await,
    };
    if memory.note(Lane::Patches, namespace, "patch a workload", reread).is_none() {
        memory.doubtful = Some(target.clone());
        context.metrics.patched(action, "error");
        return None;
    }
    let inventory = context.cluster.inventory.read();
    let current =
        inventory.namespaces.get(namespace).and_then(|namespace| namespace.workload(target.kind, &target.name));
    // A failed `test` in a JSON patch, and a wrong uid, answer 422.
    if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Conflict | ErrorKind::Invalid)
        && current.is_none_or(|current| current.resource_version != target.resource_version)
    {
        // If the field is gone now, that was the owner and not us, and it must read as their veto.
        if matches!(phase, Some(Phase::Restoring | Phase::Returning)) {
            Arc::make_mut(&mut memory.ledger)
                .entry(target.uid.to_string())
                .and_modify(|entry| *entry = withdrawn(entry));
        }
        context.metrics.patched(action, "conflict");
        return None;
    }
    context.metrics.patched(action, "refused");
    let last = memory.refusals.get(&target.uid);
    let (cause, count) = (error.to_string(), last.map_or(0, |last| last.count + 1));
    if last.is_none_or(|last| last.cause != cause) {
        tracing::warn!(namespace, kind = %target.kind, name = %target.name, action, %error, "our patch was refused");
    }
    memory.refusals.insert(target.uid.clone(), Refusal { cause, count, retry_at: now() + (2 << count.min(7)) });
    memory.has_failed = true;
    memory.wake(Duration::ZERO);
    None
}
