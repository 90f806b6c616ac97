//! Changes that restart nothing, in bulk. The control plane has no controllers, and the test plays
//! the Deployment controller, so that it can fall behind.

use std::time::Instant;

use serde_json::json;

use crate::harness::cluster::{Cluster, collection};
use crate::harness::objects::*;
use crate::harness::proxy::Call;
use crate::harness::scene::Scene;
use crate::harness::wait;

fn catch_up(cluster: &Cluster) {
    for item in cluster.get(&collection("Deployment", ""))["items"].items() {
        let (meta, count) = (&item["metadata"], &item["spec"]["replicas"]);
        if item["status"]["observedGeneration"] != meta["generation"] {
            let path = format!("{}/{}/status", collection("Deployment", meta["namespace"].text()), meta["name"].text());
            let counts = json!({"replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count});
            let status = counts.with(json!({"observedGeneration": meta["generation"]}));
            cluster.call("PATCH", &path, Some(&json!({"status": status}))).unwrap();
        }
    }
}

#[test]
fn batches_wait_for_a_slow_controller_lock_no_owner_out_for_long_and_hold_up_nothing_else() {
    let cluster = Cluster::start(&[("NO_CONTROLLERS", "1")]);
    cluster.install_crds();
    let scene = Scene::within(cluster.clone(), "bulk", None);
    let teams: Vec<_> = (0..10).map(|at| format!("team-{at}")).collect();
    for team in &teams {
        scene.add_namespace(team);
        let idle = (0..24).map(|at| deployment(&format!("idle-{at}")).with(json!({"spec": {"replicas": 0}})));
        cluster.create_all(idle.chain([policy("Enforce")]).map(|object| (team.clone(), object)));
    }
    scene.create([deployment("web")]);
    catch_up(&cluster);

    let (started, operator) = (Instant::now(), scene.start("--max-writes-per-second 20"));
    // After a minute the operator stops waiting, so only a machine that has stood still may see more.
    let assert_sent = |seen: usize, expected: usize| {
        assert!(seen == expected || started.elapsed().as_secs() >= 60, "{seen} patches, not {expected}");
    };
    let second_patches = || scene.proxy.calls(|call| call.is_workload_write() && !call.is_restart()).len();
    wait("a second's worth of patches", || scene.proxy.restarts().len() >= 20);
    wait("those beyond the tenth to be disowned unseen", || second_patches() >= 10);
    let queued = |team: &&String| {
        operator.metric(&format!("workloads{{namespace=\"{team}\",state=\"Pending\",reason=\"Queued\"")) == Some(24.0)
    };
    wait("all but eight namespaces to wait their turn", || teams.iter().filter(queued).count() == 2);
    scene.prod(&operator);
    assert_sent(scene.proxy.restarts().len(), 20);
    assert_sent(second_patches(), 10);

    scene.create([policy("Enforce")]);
    wait("a rollout to start beside the batches", || scene.proxy.restarts().contains(&"web".into()));
    scene.prod(&operator);
    let of_web = scene.proxy.calls(|call| call.is_workload_write() && call.name() == "web");
    assert_eq!(of_web.len(), 1, "with pods, the controller is waited for however far behind it is");

    drop(operator);
    let operator = scene.start("--max-writes-per-second 0");
    wait("every batch", || {
        catch_up(&cluster);
        let applied = |team| operator.metric(&format!("workloads{{namespace=\"{team}\",state=\"Applied\""));
        teams.iter().all(|team| applied(team) == Some(24.0))
    });
    let is_sent = |call: &Call| call.is_workload_write() && call.code == 200 && call.name() != "web";
    assert_eq!(scene.proxy.calls(is_sent).len(), 2 * 240);
}
