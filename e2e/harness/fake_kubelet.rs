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

#[derive(Serialize, Deserialize, Clone, Copy)]
pub enum Behaviour {
    AlwaysCrashes,
    CrashesWithLinks,
    CrashesWithoutLinks,
    /// It runs, but is never ready.
    HangsWithoutLinks,
    /// It stays `Pending` for a moment, so that a test can see two rollouts overlap.
    StartsSlowly,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Ready,
    Unready,
    Crashed,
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

async fn report(client: kube::Client, pod: Value) {
    if pod["status"]["phase"] != "Pending" {
        return;
    }
    let has_links = pod["spec"]["enableServiceLinks"] == true;
    let health = match Option::<Behaviour>::deserialize(&pod["metadata"]["annotations"][ANNOTATION]).unwrap() {
        Some(Behaviour::AlwaysCrashes) => Health::Crashed,
        Some(Behaviour::CrashesWithLinks) if has_links => Health::Crashed,
        Some(Behaviour::CrashesWithoutLinks) if !has_links => Health::Crashed,
        Some(Behaviour::HangsWithoutLinks) if !has_links => Health::Unready,
        Some(Behaviour::StartsSlowly) => {
            tokio::time::sleep(Duration::from_millis(300)).await;
            Health::Ready
        }
        _ => Health::Ready,
    };
    write_status(&client, &pod, health).await;
}

async fn write_status(client: &kube::Client, pod: &Value, health: Health) {
    let is_ready = health == Health::Ready;
    let container_status = |container: &Value| {
        let status = json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": is_ready, "restartCount": 0, "state": {"running": {}}});
        let crash = json!({"restartCount": 1, "lastState": {"terminated": {"exitCode": 7, "reason": "Error"}}});
        if health == Health::Crashed { status.with(crash) } else { status }
    };
    let status = json!({
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now())}],
        "containerStatuses": Value::from_iter(pod["spec"]["containers"].items().iter().map(container_status)),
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
