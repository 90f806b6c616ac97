//! Crash anywhere: the operator is killed after its Nth write, for every N, and started again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::harness::cluster::collection;
use crate::harness::objects::*;
use crate::harness::proxy::{Call, Fault};
use crate::harness::scene::Scene;
use crate::harness::wait;

struct Story {
    name: &'static str,
    workloads: fn() -> Vec<Value>,
    mode: &'static str,
    /// Each workload's state and field at the end.
    end: &'static [(&'static str, &'static str, Option<bool>)],
    restarts: &'static [&'static str],
    event: (&'static str, usize),
}

/// False once `nth` is past the story's last write.
fn crash_after(story: &Story, nth: usize) -> bool {
    let scene = Scene::new(&format!("crash-{}-{nth}", story.name));
    let workloads = (story.workloads)();
    let objects: Vec<_> = workloads
        .iter()
        .map(|workload| format!("{}/{}", workload["kind"].text(), workload["metadata"]["name"].text()))
        .collect();
    scene.create(workloads);
    for object in &objects {
        scene.rolled_out(object);
        scene.patch(object, json!({"metadata": {"managedFields": [{}]}}));
    }
    scene.create([policy(story.mode)]);

    let (writes, has_overlapped) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let watch_pace = || {
        let (cluster, namespace, has_overlapped) = (scene.cluster.clone(), scene.name.clone(), has_overlapped.clone());
        // At the moment of a first patch, no pod of any other workload is still starting.
        move |call: &Call| {
            if call.is_restart() {
                let pods = cluster.get(&collection("Pod", &namespace));
                let is_starting = |pod: &Value| {
                    pod["metadata"]["labels"]["app"] != call.name() && pod["status"]["phase"] == "Pending"
                };
                has_overlapped.fetch_or(pods["items"].items().iter().any(is_starting), SeqCst);
            }
        }
    };
    let (count, check) = (writes.clone(), watch_pace());
    scene.proxy.set(move |call| {
        check(call);
        match count.fetch_add(call.is_write().into(), SeqCst) {
            before if before >= nth => Fault::Hang,
            before if before + 1 == nth && call.is_write() => Fault::Swallow,
            _ => Fault::None,
        }
    });
    let is_over = || {
        let (report, status) = (scene.report(), scene.get("ServiceLinkPolicy/links")["status"].take());
        let has = |name: &str, state: &str| {
            report["status"]["workloads"]
                .items()
                .iter()
                .any(|row| row["name"] == name && state.starts_with(row["state"].text()))
        };
        story.end.iter().all(|(name, state, _)| has(name, state))
            && status["workloads"]["pending"] == 0
            && status["workloads"]["rollingOut"] == 0
    };
    let mut operator = scene.spawn("");
    let has_crashed = || scene.proxy.calls(|call| call.is_write() && call.code != 0).len() >= nth;
    wait("the Nth write, or the end", || has_crashed() || is_over());
    let has_crashed = has_crashed();
    drop(operator);
    let check = watch_pace();
    scene.proxy.set(move |call| {
        check(call);
        Fault::None
    });
    operator = scene.start("");

    scene.expect(&story.end.iter().map(|(name, state, _)| (*name, *state)).collect::<Vec<_>>());
    scene.complete();
    scene.events(story.event.0, story.event.1);
    for (object, (.., links)) in objects.iter().zip(story.end) {
        scene.rolled_out(object);
        let workload = scene.get(object);
        assert_eq!(workload.links(), *links, "{object} after write {nth}");
        assert!(
            !workload["metadata"]["managedFields"].to_string().contains("f:enableServiceLinks"),
            "{object} after write {nth}"
        );
    }
    operator.stop();
    assert_eq!(scene.proxy.restarts(), story.restarts, "after write {nth}");
    assert!(!has_overlapped.load(SeqCst), "two rolled at once after write {nth}");
    has_crashed
}

fn crash_anywhere(story: &Story) {
    let lane = |first| (first..).step_by(2).take_while(|nth| crash_after(story, *nth)).count();
    let crashes: usize = std::thread::scope(|scope| {
        [1, 2].map(|first| scope.spawn(move || lane(first))).map(|lane| lane.join().unwrap())
    })
    .iter()
    .sum();
    assert!(crashes >= 8, "only {crashes} writes");
}

#[test]
fn in_a_migration() {
    crash_anywhere(&Story {
        name: "migration",
        workloads: || vec![deployment("a").behaves("slow"), deployment("b").behaves("slow")],
        mode: "Enforce",
        end: &[("a", "Applied/Verified", Some(false)), ("b", "Applied/Verified", Some(false))],
        restarts: &["a", "b"],
        event: ("LinksDisabled", 2),
    });
}

#[test]
fn in_a_rollback() {
    crash_anywhere(&Story {
        name: "rollback",
        workloads: || vec![stateful_set("a").behaves("needs-links")],
        mode: "Enforce",
        end: &[("a", "RolledBack/Crashed", None)],
        restarts: &["a", "a"],
        event: ("RolledBack", 1),
    });
}

#[test]
fn in_a_restore() {
    // As admission leaves them: our annotation, and a field with no manager.
    fn ours(name: &str) -> Value {
        deployment(name)
            .behaves("slow")
            .pod(json!({"enableServiceLinks": false}))
            .with(json!({"metadata": {"annotations": {"servicelinks.dev/changed": "x"}}}))
    }
    crash_anywhere(&Story {
        name: "restore",
        workloads: || vec![ours("a"), ours("b")],
        mode: "Restore",
        end: &[("a", "Compliant", None), ("b", "Compliant", None)],
        restarts: &["a", "b"],
        event: ("LinksRestored", 2),
    });
}
