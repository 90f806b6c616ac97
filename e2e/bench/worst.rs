//! What one namespace of the worst objects costs the operator, and the other namespaces.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::drive::{peak_memory, seconds_to_rollback, start_operator};
use crate::harness::cluster::{Cluster, collection};
use crate::harness::objects::*;
use crate::harness::worst::hundred_objects;
use crate::measure::{quantile, row, wait_long};

const VICTIMS: usize = 20;

pub fn worst() {
    let cluster = Cluster::start_complete();
    // The undos of one namespace take turns, so each victim has its own.
    let victims = (0..VICTIMS).map(|number| (format!("victim-{number}"), vec![deployment("web")]));
    for (name, objects) in victims.chain([("worst".into(), hundred_objects())]) {
        cluster.create("", &namespace(&name));
        let objects = objects.into_iter().chain([policy("Enforce").with(rollout_spec(json!({"soakSeconds": 86400})))]);
        cluster.create_all(objects.map(|object| (name.clone(), object)));
    }
    let operator = start_operator(&cluster, "--leader-elect --max-concurrent-rollouts 100 --max-failures 200");
    let new_pods = || {
        let pods = cluster.get("/api/v1/pods?labelSelector=app%3Dweb")["items"].items().to_vec();
        let is_new_and_running =
            |pod: &Value| pod["spec"]["enableServiceLinks"] == false && pod["status"]["phase"] == "Running";
        pods.into_iter().filter(is_new_and_running).collect::<Vec<_>>()
    };
    wait_long("the rollouts", || new_pods().len(), |count| *count == VICTIMS);

    let is_done = AtomicBool::new(false);
    let slowest = std::thread::scope(|scope| {
        scope.spawn(|| keep_editing(&cluster, &is_done));
        let slowest = quantile(new_pods().iter().map(|pod| seconds_to_rollback(&cluster, pod)), 1.0);
        is_done.store(true, Ordering::Relaxed);
        slowest
    });
    let figure =
        format!("The slowest of {VICTIMS} rollbacks beside a namespace of the worst objects, while those are edited");
    row(&figure, format!("{slowest:.2} s"), "", "2 s", slowest < 2.0);
    let (most, lease_warnings) = (peak_memory(&operator), operator.warnings("Lease").len());
    let measured = format!("{most:.1} MiB; {lease_warnings} warnings about the Lease");
    row("Peak memory through that", measured, "", "128 MiB; none", most < 128.0 && lease_warnings == 0);
}

/// Has the operator read the objects and plan their namespace again and again.
fn keep_editing(cluster: &Cluster, is_done: &AtomicBool) {
    let objects = [
        ("ConfigMap", "words-0"),
        ("ConfigMap", "kept-0"),
        ("Deployment", "arguments-0"),
        ("Deployment", "containers-0"),
    ];
    for ((kind, name), edit) in objects.into_iter().cycle().zip(0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
        let patch = json!({"metadata": {"labels": {"edit": edit.to_string()}}});
        cluster.call("PATCH", &format!("{}/{name}", collection(kind, "worst")), Some(&patch)).unwrap();
        std::thread::sleep(Duration::from_millis(50));
    }
}
