//! Verdicts, holds and `Restore`. `node/migration.rs` shows the same with real containers.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::scene::Scene;
use crate::harness::wait;

fn retry(scene: &Scene, message: &str) {
    scene.kubectl(message.split_once("To try once more: kubectl ").unwrap().1.split(" To get").next().unwrap());
}

#[test]
fn a_failure_is_rolled_back_held_and_stops_the_rest_until_retried() {
    let scene = Scene::new("rollback");
    scene.add_namespace("rollback-too");
    scene.create([deployment("a").behaves("needs-links"), deployment("b"), policy("Enforce")]);
    ["Deployment/a", "Deployment/b"].iter().for_each(|object| scene.rolled_out(object));
    let operator = scene.start("--max-failures 1");
    let message = scene.expect(&[("a", "RolledBack/Crashed"), ("b", "Pending/TooManyFailures")]);
    assert!(message.contains("container main of pod a-") && message.contains("exited with code 7"), "{message}");
    assert_eq!(scene.get("Deployment/a").links(), None);
    assert!(scene.events("RolledBack", 1)[0].contains("kubectl rollout undo"));
    scene.condition("Stalled", "True", "TooManyFailures");
    scene.cluster.create_all([deployment("c"), policy("Enforce")].map(|object| ("rollback-too".into(), object)));
    operator.wait_metric("workloads{namespace=\"rollback-too\",state=\"Pending\",reason=\"TooManyFailures\"", 1.0);
    scene.delete("Namespace/rollback-too");
    wait("its series to go", || !operator.metrics().contains("rollback-too"));

    // The annotation stays, as one in Git would, and buys one attempt only.
    retry(&scene, &message);
    scene.events("RolledBack", 2);
    assert!(scene.expect(&[("a", "RolledBack/Crashed")]).contains("retry=3"));
    scene.prod(&operator);
    assert_eq!(scene.proxy.restarts().iter().filter(|name| *name == "a").count(), 4);
    assert_eq!(operator.metric("rollbacks_total"), Some(2.0));

    scene.kubectl("rollout undo deployment/a");
    wait("the broken revision to be named", || {
        scene.expect(&[("a", "RolledBack/Crashed")]).contains("someone has returned")
    });
    scene.patch("Deployment/a", deployment("a").pod(json!({"enableServiceLinks": true})));
    scene.expect(&[("a", "Skipped/Explicit"), ("b", "Applied/Verified")]);
    scene.condition("Ready", "True", "Reconciled");
}

#[test]
fn a_rollout_with_no_progress_fails_at_its_deadline_and_a_first_scale_up_is_soaked() {
    let scene = Scene::new("deadline");
    let idle = deployment("idle").behaves("needs-links").with(json!({"spec": {"replicas": 0}}));
    scene.create([stateful_set("hangs").behaves("hangs-without-links"), idle]);
    scene.rolled_out("StatefulSet/hangs");
    scene.create([policy("Enforce").with(rollout(json!({"progressDeadlineSeconds": 10, "maxFailures": 2})))]);
    let _operator = scene.start("");
    assert!(
        scene
            .expect(&[("hangs", "RolledBack/ProgressDeadlineExceeded"), ("idle", "Applied/Unverified")])
            .contains("pod hangs-1 is not ready")
    );
    scene.rolled_out("StatefulSet/hangs");
    scene.kubectl("scale deployment/idle --replicas 1");
    scene.expect(&[("idle", "RolledBack/Crashed")]);
}

#[test]
fn a_workload_that_stays_down_gets_its_links_back_and_is_no_failure() {
    let scene = Scene::new("still-down");
    scene.create([service("redis"), stateful_set("down").behaves("down"), policy("Enforce")]);
    let _operator = scene.start("");
    scene.expect(&[("down", "RolledBack/StillDown")]);
    scene.create([deployment("next")]);
    scene.expect(&[("next", "Applied/Verified")]);
}

#[test]
fn links_are_never_given_back_over_the_limit() {
    let scene = Scene::new("over-limit");
    let ports: Vec<_> = (1..=700).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    scene.create([
        service("wide").with(json!({"spec": {"ports": ports}})),
        deployment("down").behaves("down"),
        policy("Enforce"),
    ]);
    let _operator = scene.start("--exec-limit 128Ki");
    assert!(scene.expect(&[("down", "Applied/StillDown")]).contains("can't be given back"));
    scene.set(json!({"mode": "Restore"}));
    scene.expect(&[("down", "Skipped/OverLimit")]);
    assert_eq!(scene.proxy.restarts(), ["down"]);

    // The rollback is made up for once there is room.
    scene.set(json!({"mode": "Enforce"}));
    scene.expect(&[("down", "Applied/StillDown")]);
    scene.delete("Service/wide");
    scene.expect(&[("down", "RolledBack/StillDown")]);
}

#[test]
fn restore_takes_out_only_our_own_false_and_puts_it_back_if_that_fails() {
    let scene = Scene::new("restore");
    let off = json!({"enableServiceLinks": false});
    scene.create(["ours", "applied", "server-side"].map(deployment));
    scene.create([
        deployment("theirs").pod(off.clone()),
        service("redis"),
        deployment("zealous").behaves("hates-links"),
        policy("Enforce"),
    ]);
    let _operator = scene.start("");
    scene.complete();
    scene.feed("apply -f -", &deployment("applied").pod(off.clone())).ok();
    scene.feed("apply --server-side -f -", &deployment("server-side").pod(off)).ok();
    scene.expect(&[("applied", "Compliant"), ("server-side", "Compliant"), ("zealous", "Applied/Verified")]);

    scene.set(json!({"mode": "Restore"}));
    scene.expect(&[("ours", "Compliant"), ("zealous", "RolledBack/Crashed")]);
    let links = ["ours", "applied", "server-side", "theirs", "zealous"]
        .map(|name| scene.get(&format!("Deployment/{name}")).links());
    assert_eq!(links, [None, Some(false), Some(false), Some(false), Some(false)]);
    assert!(scene.get("Deployment/ours")["metadata"]["annotations"]["servicelinks.dev/changed"].is_null());

    // What we took out ourselves is no veto of the owner's.
    scene.set(json!({"mode": "Enforce"}));
    scene.expect(&[("ours", "Applied/Verified"), ("zealous", "Applied/Verified")]);
}
