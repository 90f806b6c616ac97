//! Stands in for a kubelet where there is none: it reports pods as running, and runs nothing.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube_runtime::{WatchStreamExt, watcher};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::RUNTIME;
use super::cluster::{Cluster, call, collection};
use super::objects::Manifest;

/// The pod annotation that holds a `Behaviour`. A pod without it is ready at once.
pub const ANNOTATION: &str = "fake-kubelet";
/// The pod annotation that names a node, `one` or `two`, on which a DaemonSet's pod never starts.
pub const DEAD_NODE: &str = "fake-kubelet-dead-node";

#[derive(Serialize, Deserialize, Clone, Copy)]
pub enum Behaviour {
    /// This and the next two are crash loops.
    AlwaysCrashes,
    CrashesWithLinks,
    CrashesWithoutLinks,
    /// It runs, but is never ready.
    HangsWithoutLinks,
    AlwaysHangs,
    /// As if the registry had gone down just before links were turned off.
    CantPullWithoutLinks,
    /// For the pod of a Job, which otherwise succeeds at once.
    FailsWithoutLinks,
    /// It stays `Pending` for a moment, so that a test can see two rollouts overlap.
    StartsSlowly,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Ready,
    Unready,
    CrashLoop,
    CantPull,
    Ended { code: i32 },
}

/// Registers two nodes, and reports on every pending pod from now on.
pub fn start(cluster: &Cluster) {
    for name in ["one", "two"] {
        cluster.create("", &json!({"kind": "Node", "apiVersion": "v1", "metadata": {"name": name}}));
        cluster.call("PATCH", &format!("/api/v1/nodes/{name}"), Some(&json!({"spec": {"taints": null}}))).unwrap();
    }
    let client = cluster.client.clone();
    let pending = watcher::Config::default().fields("status.phase=Pending");
    let pods = watcher(kube::Api::<Pod>::all(client.clone()), pending).default_backoff().applied_objects();
    RUNTIME.spawn(
        pods.filter_map(async |pod| pod.ok()).for_each_concurrent(16, move |pod| report(client.clone(), json!(pod))),
    );
}

/// Makes a pod that hangs ready after all.
pub fn make_ready(cluster: &Cluster, pod: &Value) {
    RUNTIME.block_on(write_status(&cluster.client, pod, Health::Ready));
}

/// Makes a pod fail its readiness probe, with no crash.
pub fn make_unready(cluster: &Cluster, pod: &Value) {
    RUNTIME.block_on(write_status(&cluster.client, pod, Health::Unready));
}

/// Puts a pod that is running into a crash loop.
pub fn crash_loop(cluster: &Cluster, pod: &Value) {
    RUNTIME.block_on(write_status(&cluster.client, pod, Health::CrashLoop));
}

async fn report(client: kube::Client, pod: Value) {
    if pod["status"]["phase"] != "Pending" || pod["status"]["containerStatuses"].is_array() || is_on_dead_node(&pod) {
        return;
    }
    let has_links = pod["spec"]["enableServiceLinks"] == true;
    let health = match Option::<Behaviour>::deserialize(&pod["metadata"]["annotations"][ANNOTATION]).unwrap() {
        Some(Behaviour::AlwaysCrashes) => Health::CrashLoop,
        Some(Behaviour::AlwaysHangs) => Health::Unready,
        Some(Behaviour::CrashesWithLinks) if has_links => Health::CrashLoop,
        Some(Behaviour::CrashesWithoutLinks) if !has_links => Health::CrashLoop,
        Some(Behaviour::HangsWithoutLinks) if !has_links => Health::Unready,
        Some(Behaviour::CantPullWithoutLinks) if !has_links => Health::CantPull,
        Some(Behaviour::FailsWithoutLinks) => Health::Ended { code: if has_links { 0 } else { 7 } },
        Some(Behaviour::StartsSlowly) => {
            tokio::time::sleep(Duration::from_millis(300)).await;
            Health::Ready
        }
        _ => Health::Ready,
    };
    write_status(&client, &pod, health).await;
}

/// The DaemonSet controller names a pod's node in its affinity, and there is no scheduler to bind it.
fn is_on_dead_node(pod: &Value) -> bool {
    let node = pod["metadata"]["annotations"][DEAD_NODE].as_str();
    node.is_some_and(|node| pod["spec"]["affinity"].to_string().contains(&format!("[\"{node}\"]")))
}

fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

fn container_status(container: &Value, health: Health) -> Value {
    let crash = json!({"terminated": {"exitCode": 7, "reason": "Error", "finishedAt": now()}});
    let waiting = |reason: &str| json!({"running": null, "waiting": {"reason": reason}});
    let status = json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": health == Health::Ready, "restartCount": 0, "state": {"running": {}}});
    status.with(match health {
        Health::Ready | Health::Unready => json!({}),
        Health::CrashLoop => json!({"restartCount": 3, "lastState": crash, "state": waiting("CrashLoopBackOff")}),
        Health::CantPull => json!({"state": waiting("ImagePullBackOff")}),
        Health::Ended { code } => json!({"state": {"running": null, "terminated": {"exitCode": code}}}),
    })
}

async fn write_status(client: &kube::Client, pod: &Value, health: Health) {
    let is_ready = health == Health::Ready;
    let containers = pod["spec"]["containers"].items().iter().map(|container| container_status(container, health));
    let phase = match health {
        Health::CantPull => "Pending",
        Health::Ended { code: 0 } => "Succeeded",
        Health::Ended { .. } => "Failed",
        _ => "Running",
    };
    // A change starts only once the pods have been Ready for a soak, which no test should have to wait for.
    let is_long_ready = is_ready && pod["spec"]["enableServiceLinks"] == true;
    let since = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(if is_long_ready { 25 } else { 0 });
    let status = json!({
        "phase": phase,
        "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": format!("{since:.0}")}],
        "containerStatuses": containers.into_iter().collect::<Value>(),
    });
    let path =
        format!("{}/{}/status", collection("Pod", pod["metadata"]["namespace"].text()), pod["metadata"]["name"].text());
    let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
    // Only an outage is worth another try. A refusal means that the pod is already gone.
    while let Err(kube::Error::Service(_) | kube::Error::HyperError(_)) =
        call(client, "PATCH", &path, Some(&patch)).await
    {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
