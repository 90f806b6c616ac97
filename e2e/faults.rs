//! Faults in the middle of a migration. Each ends as the run with no fault does.

use std::sync::Arc;

use serde_json::json;

use crate::harness::cluster::Cluster;
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::{Call, Fault, Proxy};
use crate::harness::scene::Scene;
use crate::harness::{signal, stand_in, wait};

/// Three Deployments, of which the first will soak until `finish`.
fn stage(cluster: Arc<Cluster>, name: &str) -> Scene {
    let scene = Scene::within(cluster, name, None);
    scene.create(["a", "b", "c"].map(deployment));
    ["Deployment/a", "Deployment/b", "Deployment/c"].iter().for_each(|object| scene.rolled_out(object));
    scene.create([policy("Enforce").with(rollout(json!({"soakSeconds": 3600})))]);
    scene
}

fn midway(scene: &Scene, flags: &str) -> Operator {
    let operator = scene.start(flags);
    wait("the first patch", || !scene.proxy.restarts().is_empty());
    operator
}

fn hurry(scene: &Scene) {
    scene.set(json!({"rollout": {"soakSeconds": 0}}));
}

fn finish(scene: &Scene, proxies: &[&Proxy]) {
    hurry(scene);
    scene.expect(&["a", "b", "c"].map(|name| (name, "Applied/Verified")));
    scene.complete();
    scene.events("LinksDisabled", 3);
    let mut restarts: Vec<_> = proxies.iter().flat_map(|proxy| proxy.restarts()).collect();
    restarts.sort();
    assert_eq!(restarts, ["a", "b", "c"]);
    assert!(["a", "b", "c"].iter().all(|name| scene.revisions(&format!("Deployment/{name}")) == 2));
}

#[test]
fn no_fault() {
    let scene = stage(Cluster::shared(), "no-fault");
    let _operator = midway(&scene, "");
    finish(&scene, &[&scene.proxy]);
}

/// `lose` does something to the leader, and returns it if it lives on. `revive` undoes that.
fn hand_over(
    name: &str,
    lease: &str,
    lose: impl Fn(&Scene, Operator) -> Option<Operator>,
    revive: impl Fn(&Scene, &Operator),
) {
    let scene = stage(Cluster::shared(), name);
    let flags = format!("--leader-elect --lease-duration {lease} --request-timeout 5s");
    let (leader, proxy) = (midway(&scene, &flags), scene.another_proxy());
    let standby = scene.spawn_at(&proxy.url, &flags).ready();
    scene.prod(&leader);
    assert!(proxy.calls(Call::is_write).is_empty() && standby.metric("namespace_variables").is_none());

    let old = lose(&scene, leader);
    standby.wait_metric("leader", 1.0);
    let writes = scene.proxy.calls(|call| call.is_write() && call.code != 0).len();
    // Work that the old leader would jump at.
    hurry(&scene);
    if let Some(old) = &old {
        revive(&scene, old);
        old.wait_metric("leader", 0.0);
    }
    finish(&scene, &[&scene.proxy, &proxy]);
    assert_eq!(scene.proxy.calls(|call| call.is_write() && call.code != 0).len(), writes, "two writers");
    assert!(old.is_none_or(|old| old.metric("namespace_variables").is_none()), "sums would double");
}

#[test]
fn leader_killed() {
    hand_over("killed", "12s", |_, _| None, |_, _| {});
}

#[test]
fn leader_stopped_hands_over_without_waiting_for_its_lease() {
    let stop = |_: &Scene, leader: Operator| {
        leader.stop();
        None
    };
    hand_over("stopped", "10m", stop, |_, _| {});
}

#[test]
fn leader_cut_off_then_back() {
    let cut = |scene: &Scene, leader| {
        scene.proxy.set(|_| Fault::Hang);
        Some(leader)
    };
    hand_over("cut-off", "12s", cut, |scene, _| scene.proxy.heal());
}

#[test]
fn leader_frozen_then_back() {
    let freeze = |_: &Scene, leader: Operator| {
        signal(leader.pid(), "STOP");
        Some(leader)
    };
    hand_over("frozen", "12s", freeze, |_, leader| signal(leader.pid(), "CONT"));
}

#[test]
fn api_server_restarted() {
    let cluster = Cluster::start(&[]);
    cluster.install_crds();
    stand_in::start(&cluster);
    let scene = stage(cluster, "restarted");
    let operator = midway(&scene, "");
    signal(
        std::fs::read_to_string(scene.cluster.dir.join("kube-apiserver.pid")).unwrap().trim().parse().unwrap(),
        "KILL",
    );
    wait("stale data to show", || operator.metric("watch_stale_seconds") > Some(0.0));
    wait("the API server", || scene.cluster.kubectl("get --raw /readyz", "").code == 0);
    operator.wait_metric("watch_stale_seconds", 0.0);
    finish(&scene, &[&scene.proxy]);
}

#[test]
fn watch_expired_with_objects_deleted_meanwhile() {
    let scene = stage(Cluster::shared(), "expired");
    scene.create([service("gone"), deployment("z-gone")]);
    let operator = midway(&scene, "");
    operator.wait_metric("namespace_services", 1.0);
    // No list gets through either, so the deletions fall wholly into the gap.
    scene.proxy.set(|call| {
        match call.url.starts_with("/api/v1/services") || call.url.starts_with("/apis/apps/v1/deployments") {
            true => Fault::Fail(if call.is_watch() { 410 } else { 503 }),
            false => Fault::None,
        }
    });
    scene.proxy.cut_watches();
    for resource in ["services", "deployments"] {
        wait("a failed relist", || {
            operator.metric(&format!("watch_errors_total{{resource=\"{resource}\"")) >= Some(2.0)
        });
    }
    scene.delete("Service/gone");
    scene.delete("Deployment/z-gone");
    hurry(&scene);
    scene.prod(&operator);
    assert_eq!(scene.proxy.restarts(), ["a"], "nothing starts on a stale view");
    assert!(
        operator.metric("watch_stale_seconds{resource=\"services\"") > Some(0.0)
            && operator.metric("namespace_services") == Some(1.0)
    );
    scene.proxy.heal();
    finish(&scene, &[&scene.proxy]);
    assert_eq!((operator.metric("namespace_services"), operator.metric("workloads")), (Some(0.0), Some(3.0)));
}

#[test]
fn throttling_errors_hangs_and_lost_replies() {
    let scene = stage(Cluster::shared(), "flaky");
    let operator = midway(&scene, "--request-timeout 2s");
    scene.proxy.delay_watches(Some("/services"));
    wait("the hung watch to show", || operator.metric("watch_errors_total{resource=\"services\"") > Some(0.0));
    scene.proxy.heal();
    // Each kind of write meets each fault in turn, then gets through.
    let mut counts = std::collections::HashMap::<_, usize>::new();
    scene.proxy.set(move |call| {
        let kind = (
            call.is_restart(),
            ["/deployments", "/events", "/servicelinkreports", "/status", "/pods"]
                .iter()
                .position(|part| call.url.contains(part)),
        );
        let count = counts.entry(kind).or_default();
        *count += usize::from(call.is_write() || call.url.contains("/pods"));
        let faults = [Fault::Fail(429), Fault::Fail(500), Fault::Hang, Fault::Swallow];
        if call.is_write() || call.url.contains("/pods") {
            faults.get(*count - 1).copied().unwrap_or(Fault::None)
        } else {
            Fault::None
        }
    });
    finish(&scene, &[&scene.proxy]);
}

#[test]
fn permissions_taken_away_and_given_back() {
    let scene = stage(Cluster::shared(), "revoked");
    let operator = midway(&scene, "");
    let rules = scene.get("ClusterRole/revoked")["rules"].take();
    scene.patch("ClusterRole/revoked", json!({"rules": []}));
    wait("stale data to show", || {
        scene.proxy.cut_watches();
        operator.metric("watch_stale_seconds") > Some(0.0)
    });
    hurry(&scene);
    scene.patch("ClusterRole/revoked", json!({"rules": rules}));
    finish(&scene, &[&scene.proxy]);
    scene.condition("Ready", "True", "Reconciled");
}

#[test]
fn a_deleted_namespace_gives_up_its_slot() {
    let scene = Scene::new("heir");
    scene.add_namespace("doomed");
    let soaking = policy("Enforce").with(rollout(json!({"soakSeconds": 3600})));
    scene.cluster.create_all([deployment("x"), soaking].map(|object| ("doomed".into(), object)));
    let _operator = midway(&scene, "--max-concurrent-rollouts 1");
    scene.create([deployment("a"), policy("Enforce")]);
    scene.expect(&[("a", "Pending/Queued")]);
    scene.delete("Namespace/doomed");
    scene.expect(&[("a", "Applied/Verified")]);
    assert_eq!(scene.proxy.restarts(), ["x", "a"]);
}
