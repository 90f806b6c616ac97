//! The owner wins, whatever tool they use and whatever we have missed.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::proxy::{Call, Fault};
use crate::harness::scene::Scene;
use crate::harness::wait;

/// A chart of one object, installed or upgraded.
pub fn helm_release(scene: &Scene, object: &Value) {
    let chart = scene.cluster.dir.join(format!("{}-chart", scene.name));
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}").unwrap();
    std::fs::write(chart.join("templates/object.yaml"), serde_saphyr::to_string(object).unwrap()).unwrap();
    scene.cluster.helm(&format!("upgrade --install app {} -n {}", chart.display(), scene.name)).ok();
}

#[test]
fn what_is_taken_out_stays_out_across_restarts_and_a_deleted_report() {
    let scene = Scene::new("undo");
    scene.create([
        deployment("undone"),
        stateful_set("undone-set"),
        deployment("replaced"),
        deployment("reconciled"),
        deployment("unseen"),
    ]);
    scene.create([policy("Enforce").with(rollout(json!({"maxConcurrent": 5})))]);
    let operator = scene.start("");
    scene.complete();
    scene.kubectl("rollout undo deployment/undone statefulset/undone-set");
    scene.feed("replace -f -", &deployment("replaced")).ok();
    let reconcile =
        json!([{"op": "replace", "path": "/spec/template", "value": deployment("reconciled")["spec"]["template"]}]);
    scene.patch("Deployment/reconciled", reconcile.clone());
    let held = ["undone", "undone-set", "replaced", "reconciled"].map(|name| (name, "RemovedByOwner"));
    scene.expect(&held);
    scene.events("RemovedByOwner", 4);

    // Deleted under a running operator, the ledger is written again whole.
    let ledger = scene.report()["ledger"].clone();
    scene.delete("ServiceLinkReport/servicelinks");
    wait("the ledger", || scene.report()["ledger"] == ledger);
    drop(operator);
    let operator = scene.start("");
    scene.patch("Deployment/reconciled", reconcile);
    scene.prod(&operator);
    drop(operator);

    // With no operator and no report, the revisions still tell.
    scene.kubectl("rollout undo deployment/unseen");
    scene.delete("ServiceLinkReport/servicelinks");
    let _operator = scene.start("");
    scene.expect(&[&held[..], &[("unseen", "RemovedByOwner")]].concat());
    assert_eq!(scene.proxy.restarts().len(), 5);
}

#[test]
fn apply_and_helm_keep_our_change_and_restart_nothing() {
    let scene = Scene::new("apply");
    let deploy = |label: &str| {
        let labelled = |name| deployment(name).with(json!({"metadata": {"labels": {"release": label}}}));
        scene.feed("apply -f -", &labelled("client")).ok();
        scene.feed("apply --server-side -f -", &labelled("server")).ok();
        helm_release(&scene, &labelled("helm"));
    };
    deploy("one");
    scene.create([policy("Enforce")]);
    let _operator = scene.start("");
    scene.complete();
    deploy("two");
    for object in ["Deployment/client", "Deployment/server", "Deployment/helm"] {
        scene.rolled_out(object);
        assert_eq!((scene.get(object).links(), scene.revisions(object)), (Some(false), 2), "{object}");
    }
    helm_release(&scene, &deployment("helm").pod(json!({"enableServiceLinks": true})));
    assert!(scene.expect(&[("helm", "Skipped/Explicit")]).contains("Helm release app"));
}

#[test]
fn a_stale_view_overwrites_nothing_and_breaks_no_limit() {
    let scene = Scene::new("stale");
    scene.create(["a", "b", "c"].map(deployment));
    ["Deployment/a", "Deployment/b", "Deployment/c"].iter().for_each(|object| scene.rolled_out(object));
    let operator = scene.start("");
    scene.proxy.delay_watches(Some("/deployments"));
    scene.patch("Deployment/a", deployment("a").pod(json!({"enableServiceLinks": true})));
    scene.create([policy("Enforce")]);
    scene.expect(&[("a", "Skipped/Explicit"), ("b", "RollingOut"), ("c", "Pending/Queued")]);
    scene.prod(&operator);
    assert_eq!(scene.proxy.restarts(), ["b"]);
    assert_eq!(scene.proxy.calls(|call| call.is_restart() && call.code == 409).len(), 1);
    scene.proxy.heal();
    scene.complete();
    assert_eq!((scene.get("Deployment/a").links(), scene.proxy.restarts()), (Some(true), vec!["b".into(), "c".into()]));
}

#[test]
fn the_owner_may_step_in_during_our_soak() {
    let scene = Scene::new("soak");
    scene.create(["released", "remade"].map(deployment));
    scene.create([policy("Enforce").with(rollout(json!({"soakSeconds": 3600, "maxConcurrent": 2})))]);
    let _operator = scene.start("");
    wait("both patches", || scene.proxy.restarts().len() == 2);

    // A release that fails is theirs: we say so, and undo nothing.
    scene.patch("Deployment/released", deployment("released").behaves("needs-links"));
    assert!(scene.events("FailedWithLinksOff", 1)[0].contains("kubectl patch -n soak deployment/released"));
    scene.expect(&[("released", "Applied/Unverified")]);

    // The same name under a new uid inherits no slot, and no hold.
    scene.delete("Deployment/remade");
    scene.create([deployment("remade")]);
    scene.set(json!({"rollout": {"maxConcurrent": 1}}));
    wait("the new one's patch", || scene.proxy.restarts().len() == 3);
    assert_eq!(scene.proxy.restarts()[2], "remade");
    assert_eq!(scene.report()["ledger"]["entries"].as_object().unwrap().len(), 2);
}

#[test]
fn an_open_rollout_is_seen_through_when_its_policy_goes_or_changes() {
    for (name, is_deleted) in [("policy-deleted", true), ("policy-edited", false)] {
        let scene = Scene::new(name);
        scene.create([
            deployment("a").behaves("needs-links"),
            deployment("b"),
            policy("Enforce").with(rollout(json!({"maxFailures": 5}))),
        ]);
        ["Deployment/a", "Deployment/b"].iter().for_each(|object| scene.rolled_out(object));
        scene.proxy.set(|call| if call.url.contains("/pods") { Fault::Fail(503) } else { Fault::None });
        let operator = scene.start("");
        wait("the patch", || scene.proxy.restarts() == ["a"]);
        if is_deleted {
            scene.delete("ServiceLinkPolicy/links");
        } else {
            scene.set(json!({"mode": "Audit"}));
        }
        scene.expect(&[("b", if is_deleted { "Unmanaged" } else { "Pending/Audit" }), ("a", "RollingOut")]);
        scene.proxy.heal();
        scene.expect(&[("a", if is_deleted { "Unmanaged" } else { "RolledBack/Crashed" })]);
        scene.prod(&operator);
        assert_eq!((scene.proxy.restarts(), scene.get("Deployment/a").links()), (vec!["a".into(), "a".into()], None));
    }
}

#[test]
fn the_second_patch_is_sent_before_shutdown() {
    let scene = Scene::new("shutdown");
    scene.create([deployment("web"), policy("Enforce")]);
    let is_second = |call: &Call| call.is_workload_write() && !call.is_restart();
    scene.proxy.set(move |call| if is_second(call) { Fault::Fail(429) } else { Fault::None });
    let operator = scene.start("");
    wait("a few tries", || scene.proxy.calls(is_second).len() >= 5);
    let theirs = deployment("web").pod(json!({"enableServiceLinks": true}));
    assert!(scene.feed("apply --server-side -f -", &theirs).err.contains("conflict"));
    scene.proxy.heal();
    operator.stop();
    scene.feed("apply --server-side -f -", &theirs).ok();
}
