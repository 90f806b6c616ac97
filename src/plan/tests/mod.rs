//! Cases that are hard to stage in a cluster. `histories` searches for the ones nobody thought of.

mod admission;
mod histories;
mod setup;
mod states;
mod transitions;

use serde_json::{Value, json};

use super::evidence::{Lineage, PodView, pod_view};
use super::verdict::{Verdict, judge};
use super::*;
use crate::api::ledger::{Entry, Run};
use crate::api::policy::Mode;
use crate::api::report::{Reason, State};
use crate::checks::tests::{deployment, inventory_of};

fn policy(rollout: Value) -> Value {
    json!({"apiVersion": "servicelinks.dev/v1alpha1", "kind": "ServiceLinkPolicy", "metadata": {"name": "p"}, "spec": {"mode": "Enforce", "rollout": rollout}})
}

fn service(name: &str) -> Value {
    let spec = json!({"clusterIP": "10.0.0.1", "ports": [{"port": 80}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

fn stored(name: &str, replicas: i32, status: Value) -> Value {
    let mut object = deployment(json!({"containers": [{"name": "app"}]}));
    object["metadata"] = json!({"name": name, "uid": name, "generation": 1});
    (object["spec"]["replicas"], object["status"]) = (replicas.into(), status);
    object
}

fn plan_at(inventory: &Inventory, ledger: &Entries, now: i64) -> Plan {
    plan_with(inventory, ledger, now, &HashMap::new(), |_| ())
}

fn plan_with(
    inventory: &Inventory,
    ledger: &Entries,
    now: i64,
    refusals: &HashMap<Str, Refusal>,
    adjust: fn(&mut Live),
) -> Plan {
    let evidence = Evidence::default();
    let mut live = Live {
        evidence: &evidence,
        refusals,
        room: Load { slots: 10, batches: 1, failures: 5 },
        healing_elsewhere: 0,
        brake: false,
        hold_starts: false,
        steady_since: 0,
    };
    adjust(&mut live);
    let (namespace, settings) = (&inventory.namespaces["shop"], &Settings::default());
    plan(&Input { inventory, name: "shop", namespace, settings, ledger, last_level: None, now, live: Some(live) })
}

#[test]
fn someone_elses_rollout_is_waited_for_until_it_stalls() {
    let status = json!({"observedGeneration": 1, "replicas": 3, "updatedReplicas": 1, "availableReplicas": 2});
    let inventory = inventory_of([policy(json!({})), stored("web", 2, status)]);
    let waiting = plan_at(&inventory, &Entries::new(), 599);
    assert_eq!((waiting.report.workloads[0].reason, waiting.effects.wake_at), (Some(Reason::OwnerRollout), Some(600)));
    assert_eq!(plan_at(&inventory, &Entries::new(), 600).report.workloads[0].state, State::RollingOut);
}

#[test]
fn changes_that_restart_nothing_go_in_batches_until_the_ledger_is_full() {
    let idle = (0..9000).map(|at| stored(&format!("{at:036}"), 0, json!({"observedGeneration": 1})));
    let inventory = inventory_of(idle.chain([policy(json!({}))]));
    let first = plan_at(&inventory, &Entries::new(), 0);
    assert_eq!((first.ledger.len(), first.summary.load), (500, Load { batches: 1, ..Load::default() }));
    assert_eq!(plan_at(&inventory, &first.ledger, 5).ledger, first.ledger, "an open batch costs no further write");

    let held = Entry { phase: Phase::Removed, run: None, ..first.ledger.values().next().unwrap().clone() };
    let ledger = (0..6500).map(|at| (format!("{at:036}"), held.clone())).collect();
    let full = plan_at(&inventory, &ledger, 0);
    assert_eq!(full.summary.stalls(), ["LedgerFull"].into());
    assert!(full.ledger.len() > 6500 && serde_json::to_string(&full.ledger).unwrap().len() < 900_000);
}

#[test]
fn a_batch_goes_on_only_while_it_has_a_place_and_retries_hold_none() {
    let inventory = inventory_of([policy(json!({})), stored("idle", 0, json!({"observedGeneration": 1}))]);
    let intents = plan_at(&inventory, &Entries::new(), 0).ledger;
    let displaced = plan_with(&inventory, &intents, 1, &HashMap::new(), |live| live.room.batches = 0);
    assert_eq!((displaced.effects.actions.len(), displaced.summary.wants), (0, [Want::Batch].into()));
    let refusals = [("idle".into(), Refusal { cause: "no".into(), count: 0, retry_at: 0 })].into();
    let retry = plan_with(&inventory, &intents, 1, &refusals, |_| ());
    assert_eq!((retry.effects.actions.len(), retry.summary.load.batches), (1, 0));
}

#[test]
fn the_last_slot_is_left_for_another_namespaces_workload_that_is_down() {
    let serving = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    let inventory = inventory_of([policy(json!({})), stored("web", 1, serving)]);
    let plan = |adjust| plan_with(&inventory, &Entries::new(), 0, &HashMap::new(), adjust).summary;
    let yielded = plan(|live| (live.room.slots, live.healing_elsewhere) = (1, 1));
    assert_eq!((yielded.load.slots, yielded.wants), (0, [Want::Slot].into()));
    assert_eq!(plan(|live| (live.room.slots, live.healing_elsewhere) = (2, 1)).load.slots, 1);
}

#[test]
fn a_workload_that_is_down_keeps_its_place_while_its_history_is_fetched() {
    let serving = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    let mut down = stored("web", 1, json!({"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1}));
    down["metadata"]["generation"] = 2.into();
    down["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["--port", "$DB_PORT"]);
    let inventory = inventory_of([policy(json!({})), service("db"), stored("api", 1, serving), down]);
    let effects = plan_at(&inventory, &Entries::new(), 61).effects;
    assert!(effects.wants_history && effects.actions.is_empty(), "{effects:?}");
}

#[test]
fn a_dependent_gets_its_links_back_though_an_earlier_restore_failed() {
    let mut web = stored("web", 1, json!({"observedGeneration": 1}));
    web["metadata"]["annotations"] = json!({crate::api::CHANGED: "x"});
    web["spec"]["template"]["spec"] =
        json!({"enableServiceLinks": false, "containers": [{"name": "app", "args": ["$(DB_SERVICE_HOST)"]}]});
    let inventory = inventory_of([policy(json!({})), service("db"), web]);
    let held = serde_json::from_value(json!({"web": {"phase": "RestoreFailed", "generation": 1, "template": "0"}}));
    let actions = plan_at(&inventory, &held.unwrap(), 0).effects.actions;
    assert!(matches!(actions[..], [Action::Patch(_, Phase::Returning)]), "{actions:?}");
}

fn pod(name: &str, ready: bool) -> PodView {
    PodView {
        name: name.into(),
        uid: name.into(),
        lineage: Lineage::Current,
        created: 0,
        ready,
        crash: None,
        waiting: None,
    }
}

fn web() -> Workload {
    let status = json!({"observedGeneration": 1});
    inventory_of([stored("web", 1, status)]).namespaces["shop"].workload(Kind::Deployment, "web").unwrap().clone()
}

#[test]
fn a_soak_restarts_when_a_pod_is_unready_and_an_outage_runs_down_no_deadline() {
    let pod = |ready| [pod("p", ready)];
    let mut run = Run { soak: 60, deadline: 600, ..Run::default() };
    for (now, ready, steady_since, has_ended) in [
        (10, true, 0, false),
        (50, false, 0, false),
        (5000, false, 4990, false),
        (5001, true, 4990, false),
        (5061, true, 4990, false),
        (5062, true, 4990, true),
    ] {
        assert_eq!(
            judge(&mut run, &web(), &pod(ready), true, now, steady_since),
            if has_ended { Verdict::Passed } else { Verdict::Wait },
            "at {now}"
        );
    }
    assert!(matches!(
        judge(&mut run, &web(), &pod(false), true, 5590, 4990),
        Verdict::Failed(Reason::ProgressDeadlineExceeded, _)
    ));
}

#[test]
fn scaling_buys_a_stuck_rollout_no_time_and_one_drained_node_fails_no_long_soak() {
    let (ready, unready) = ([pod("p", true)], [pod("p", false)]);
    let mut run = Run { soak: 3600, deadline: 600, ..Run::default() };
    verdict::allow_for_edit(&mut run, &unready, 590);
    assert!(matches!(judge(&mut run.clone(), &web(), &unready, true, 600, 0), Verdict::Failed(..)));
    for (now, pods) in [(10, &ready), (2000, &unready), (2100, &ready)] {
        assert_eq!(judge(&mut run, &web(), pods, true, now, 0), Verdict::Wait);
    }
    assert!(matches!(judge(&mut run, &web(), &unready, true, 3000, 0), Verdict::Failed(..)));

    let mut partitioned = Workload { kind: Kind::StatefulSet, ..web() };
    (partitioned.status.desired, partitioned.status.first_ordinal) = (2, 1);
    let pods = [PodView { crash: Some("long ago".into()), ..pod("web-0", true) }, pod("web-1", false)];
    assert_eq!(judge(&mut Run { deadline: 600, ..Run::default() }, &partitioned, &pods, true, 1, 0), Verdict::Wait);
}

#[test]
fn an_owners_restart_during_our_rollout_starts_the_deadline_afresh() {
    let mut run = Run { deadline: 600, high: 1, ..Run::default() };
    let pods = [PodView { lineage: Lineage::Other, ..pod("before", true) }, pod("after", false)];
    verdict::allow_for_edit(&mut run, &pods, 590);
    assert_eq!(judge(&mut run, &web(), &pods, true, 1189, 0), Verdict::Wait);
    assert!(matches!(judge(&mut run, &web(), &pods, true, 1190, 0), Verdict::Failed(..)));
}

#[test]
fn a_crash_counts_unless_its_pod_is_ready_and_long_older_than_our_watch() {
    for (created, ready, has_failed) in [(0, true, false), (0, false, true), (9500, true, true)] {
        let mut run = Run { since: 10_000, progress_at: 10_000, soak: 60, deadline: 600, ..Run::default() };
        let pods = [PodView { created, crash: Some("crashed".into()), ..pod("p", ready) }];
        let verdict = judge(&mut run, &web(), &pods, true, 10_001, 0);
        assert_eq!(matches!(verdict, Verdict::Failed(Reason::Crashed, _)), has_failed, "{created} {ready}");
    }
}

#[test]
fn only_the_templates_own_containers_in_our_revision_are_judged() {
    let workload = web();
    let revision = |uid: &str, is_off| evidence::Revision {
        uid: uid.into(),
        number: 1,
        hashes: Default::default(),
        template_hash: workload.template_hash,
        is_off,
        marked: false,
    };
    let view = |owner: &str, crashed: &str| {
        let status =
            |name: &str| json!({"name": name, "ready": name != crashed, "restartCount": i32::from(name == crashed)});
        let meta = json!({"name": "p", "ownerReferences": [{"uid": owner, "controller": true}]});
        let pod = serde_json::from_value(
            json!({"metadata": meta, "status": {"containerStatuses": [status("injected"), status("app")]}}),
        )
        .unwrap();
        pod_view(&workload, &[revision("current", false), revision("replaced", true)], &pod)
            .map(|view| (view.lineage, view.ready, view.crash.is_some()))
    };
    assert_eq!(view("current", "injected"), Some((Lineage::Current, true, false)));
    assert_eq!(view("replaced", "app"), Some((Lineage::Replaced, false, true)));
    assert_eq!(view("stranger", "app"), None);
}
