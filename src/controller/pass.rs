//! One pass over one namespace: gather evidence, plan, then write in the order that makes a crash
//! at any point harmless.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::memory::{Lane, Memory};
use super::{Context, events, patches, probe, reports, statuses};
use crate::api::error::ErrorKind;
use crate::cluster::{lookup, now};
use crate::inventory::workload::Workload;
use crate::inventory::{Inventory, Touched};
use crate::plan::evidence::{self, Evidence};
use crate::plan::{self, Action, Input, Live, Plan};

/// A pass sends requests of one kind for this long, then plans again: its view must not grow old.
pub const BUDGET: Duration = Duration::from_secs(1);

/// Fills the board from the stored ledgers, so that the cluster-wide limits hold from the first start.
pub fn prime(context: &Context, inventory: &Inventory) {
    for name in inventory.namespaces.keys() {
        let Some(namespace) = context.options.namespace(inventory, name) else { continue };
        let plan = plan::plan(&Input::as_stored(inventory, name, namespace, &context.options.settings, now()));
        // Without its tallies it doesn't count as planned yet, and no status is written from it.
        let summary = plan::Summary { tallies: Vec::new(), ..plan.summary };
        context.metrics.board.lock().post(name, Some(summary), context.options.limits());
    }
}

pub async fn run(context: &Context, name: &str, memory: &mut Memory) -> Option<()> {
    if !context.is_primed.load(Ordering::Relaxed) {
        statuses::write_blind(context, name, memory).await;
        return None;
    }
    memory.catch_up(context.options.namespace(&context.cluster.inventory.read(), name)?);
    patches::resolve_doubt(context, name, memory).await;
    let mut evidence = gather(context, name, memory).await;
    let mut plan = decide(context, name, memory, &evidence)?;
    if plan.effects.wants_history && memory.is_open(Lane::Evidence) {
        evidence.history =
            memory.note(Lane::Evidence, name, "list revisions", lookup::history(&context.cluster.client, name).await);
        plan = decide(context, name, memory, &evidence)?;
    } else if !plan.effects.wants_history && memory.polled.is_empty() {
        memory.clear(Lane::Evidence);
    }
    if let Some(at) = plan.effects.wake_at {
        let millis = (at * 1000 - jiff::Timestamp::now().as_millisecond()).clamp(50, 3_600_000);
        memory.wake(Duration::from_millis(millis.unsigned_abs()));
    }
    let Plan { report, effects, summary, .. } = plan;
    let is_retried = |uid: &str| {
        effects
            .actions
            .iter()
            .any(|action| matches!(action, Action::Patch(target, _) | Action::Disown(target, _) if target.uid == uid))
    };
    memory.refusals.retain(|uid, refusal| refusal.retry_at > now() || summary.is_waiting() || is_retried(uid));
    if !effects.actions.iter().any(|action| matches!(action, Action::DeletePod { .. }))
        && (!evidence.pods.is_empty() || memory.polled.is_empty())
    {
        memory.clear(Lane::Pods);
    }

    let (disowns, changes) =
        effects.actions.split_at(effects.actions.partition_point(|action| matches!(action, Action::Disown(..))));
    patches::send(context, name, memory, disowns).await;
    // An Event goes out before the ledger moves past its cause, so a crash repeats it under the same name.
    events::flush(context, name, memory).await;
    let figures = statuses::Figures::of(&report);
    let is_recorded = reports::save(context, name, memory, report, changes).await;
    // A rollback doesn't wait for a ledger that can't be written. After a crash it reads as the owner's.
    let is_allowed = |action: &&Action| !matches!(action, Action::Patch(_, phase) if !is_recorded && !phase.is_undo());
    patches::send(context, name, memory, changes.iter().filter(is_allowed)).await;
    events::flush(context, name, memory).await;
    probe::check(context, name, memory, &summary).await;
    statuses::write(context, name, memory, &summary, figures).await;
    Some(())
}

/// Fetches the pods of the rollouts that are due for a look.
async fn gather(context: &Context, name: &str, memory: &mut Memory) -> Evidence {
    let mut due: Vec<(bool, Workload)> = Vec::new();
    {
        let (inventory, ledger) = (context.cluster.inventory.read(), memory.ledger.clone());
        let last_polls = std::mem::take(&mut memory.polled);
        for (workload, is_ours) in
            inventory.namespaces.get(name).into_iter().flat_map(|namespace| evidence::awaited(namespace, &ledger))
        {
            let last = last_polls.get(&workload.uid).copied();
            memory.polled.extend(last.map(|last| (workload.uid.clone(), last)));
            let soak = ledger.get(workload.uid.as_str()).and_then(|entry| entry.run.as_ref()).map_or(0, |run| run.soak);
            let gap = match last {
                Some((_, version)) if is_ours && version != workload.resource_version => Duration::from_millis(100),
                _ => Duration::from_millis((i64::from(soak) * 100).clamp(500, 5000).unsigned_abs()),
            };
            if workload.status.is_observed && memory.is_due(last.map(|(at, _)| at), gap) {
                memory.wake(gap);
                due.push((is_ours, workload.clone()));
            }
        }
    }
    // Our own rollouts first, then the owners' releases that have waited longest.
    due.sort_by_key(|(is_ours, workload)| (!is_ours, memory.polled.get(&workload.uid).map(|(at, _)| *at)));
    let mut evidence = Evidence::default();
    let started = Instant::now();
    for (is_ours, workload) in due {
        if !memory.is_open(Lane::Evidence) || (!is_ours && started.elapsed() > BUDGET / 10) {
            break;
        }
        memory.polled.insert(workload.uid.clone(), (Instant::now(), workload.resource_version));
        let pods = lookup::pods(&context.cluster.client, name, &workload).await;
        if pods.as_ref().is_err_and(|error| error.kind != ErrorKind::Forbidden) {
            memory.steady_since = now();
        }
        evidence.pods.extend(
            memory
                .note(Lane::Evidence, name, "list pods and revisions", pods)
                .map(|pods| (workload.uid, (workload.generation, pods))),
        );
    }
    evidence
}

/// Plans, and takes the slots, in one step: no other namespace can come between.
fn decide(context: &Context, name: &str, memory: &mut Memory, evidence: &Evidence) -> Option<Plan> {
    let (cluster, options) = (&context.cluster, &context.options);
    let (trouble, steady_since) = (cluster.trouble(), cluster.steady_since().max(memory.steady_since));
    let inventory = cluster.inventory.read();
    let namespace = options.namespace(&inventory, name)?;
    memory.catch_up(namespace);
    let unreadable = namespace.ledger().err();
    let mut board = context.metrics.board.lock();
    let live = Live {
        evidence,
        refusals: &memory.refusals,
        room: options.limits() - board.elsewhere(name),
        healing_elsewhere: board.healing_elsewhere(name),
        brake: options.max_concurrent_rollouts == 0,
        // With no way to see pods, a change could not be rolled back.
        hold_starts: trouble.is_some()
            || memory.doubtful.is_some()
            || context.is_stopping()
            || (memory.cause(Lane::Evidence).is_some() && !memory.polled.is_empty()),
        steady_since,
    };
    let (settings, ledger, live) = (&options.settings, &memory.ledger, Some(live).filter(|_| unreadable.is_none()));
    let mut plan = plan::plan(&Input {
        inventory: &inventory,
        name,
        namespace,
        settings,
        ledger,
        last_level: memory.level,
        now: now(),
        live,
    });

    let stall = match (unreadable, trouble.filter(|trouble| trouble.is_refusal)) {
        (Some(cause), _) => {
            Some(("LedgerUnreadable", format!("The ledger of {name} can't be read: {cause}. Upgrade the operator.")))
        }
        (_, Some(trouble)) => Some(("WatchRefused", trouble.message)),
        _ => statuses::stall(memory),
    };
    for tally in &mut plan.summary.tallies {
        let webhook = tally.needs_webhook.then(|| probe::stall(context, name, memory)).flatten();
        tally.stall = tally.stall.take().or_else(|| stall.clone()).or(webhook);
    }
    // A batch that can't be sent keeps no other namespace waiting.
    if [Lane::Evidence, Lane::Report, Lane::Patches].into_iter().any(|lane| memory.cause(lane).is_some()) {
        plan.summary.load.batches = 0;
    }
    if board.get(name) != Some(&plan.summary) {
        let status = (!inventory.cluster_policies.is_empty()).then_some(Touched::ClusterStatus);
        let called = board.post(name, Some(plan.summary.clone()), options.limits());
        cluster.touch(called.into_iter().map(Touched::Namespace).chain(status));
    }
    drop(board);

    memory.level = Some((plan.report.level, plan.report.thresholds));
    if unreadable.is_none() {
        if *memory.ledger != plan.ledger {
            memory.ledger = Arc::new(std::mem::take(&mut plan.ledger));
        }
        events::queue(memory, plan.effects.notices.drain(..));
    }
    if memory.is_open(Lane::Evidence)
        && evidence::awaited(namespace, &memory.ledger)
            .any(|(workload, _)| workload.status.is_observed && !memory.polled.contains_key(&workload.uid))
    {
        memory.wake(Duration::from_millis(100));
    }
    Some(plan)
}
