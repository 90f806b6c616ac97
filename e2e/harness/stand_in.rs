//! Stands in for a kubelet where there is none: it reports pods as running, and runs nothing.
//! The annotation `stand-in` makes a pod play a part.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube_runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

use super::RUNTIME;
use super::cluster::{Cluster, call, collection};
use super::objects::Manifest;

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

async fn report(client: kube::Client, pod: Value) {
    if pod["status"]["phase"] != "Pending" {
        return;
    }
    let has_links = pod["spec"]["enableServiceLinks"] == true;
    let (is_ready, has_crashed) = match (pod["metadata"]["annotations"]["stand-in"].text(), has_links) {
        ("down", _) | ("needs-links", false) | ("hates-links", true) => (false, true),
        ("hangs-without-links", false) => (false, false),
        ("slow", _) => {
            tokio::time::sleep(Duration::from_millis(300)).await;
            (true, false)
        }
        _ => (true, false),
    };
    let container = |container: &Value| {
        let status = json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": is_ready, "restartCount": 0, "state": {"running": {}}});
        let crash = json!({"restartCount": 1, "lastState": {"terminated": {"exitCode": 7, "reason": "Error"}}});
        if has_crashed { status.with(crash) } else { status }
    };
    let status = json!({
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now())}],
        "containerStatuses": Value::from_iter(pod["spec"]["containers"].items().iter().map(container)),
    });
    let path =
        format!("{}/{}/status", collection("Pod", pod["metadata"]["namespace"].text()), pod["metadata"]["name"].text());
    let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
    // A pod that is already gone needs nothing, and one missed in an outage comes again with the watch.
    while let Err(kube::Error::Service(_) | kube::Error::HyperError(_)) =
        call(&client, "PATCH", &path, Some(&patch)).await
    {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
