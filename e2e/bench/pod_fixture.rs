//! The fixture with pods that are running, as a kubelet would report them.

use std::path::PathBuf;

use futures::StreamExt;
use serde_json::{Value, json};

use crate::fixture::{Controllers, STANDARD, copy, snapshot, start_on, wait_until_quiet};
use crate::harness::RUNTIME;
use crate::harness::cluster::{Cluster, call, collection};
use crate::harness::objects::{Manifest, controlled_by};

pub const PODS_EACH: usize = 6;
const STARTED: &str = "2026-01-01T00:00:00Z";

fn running_status(pod: &Value) -> Value {
    let names = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let conditions = names.map(|name| json!({"type": name, "status": "True", "lastTransitionTime": STARTED}));
    let (image, digest) = (pod["spec"]["containers"][0]["image"].text(), "0123456789abcdef".repeat(4));
    let container = json!({
        "name": "main", "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": STARTED}},
        "image": image, "imageID": format!("{image}@sha256:{digest}"), "containerID": format!("containerd://{digest}"),
    });
    json!({"status": {
        "phase": "Running", "conditions": conditions, "containerStatuses": [container], "startTime": STARTED,
        "hostIP": "10.0.0.1", "hostIPs": [{"ip": "10.0.0.1"}], "podIP": "10.1.0.1", "podIPs": [{"ip": "10.1.0.1"}],
    }})
}

fn pod_of(replica_set: &Value, index: usize) -> Value {
    let meta = &replica_set["metadata"];
    let name = format!("{}-pod{index:02}", meta["name"].text());
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": meta["namespace"]}});
    replica_set["spec"]["template"].clone().with(pod).with(controlled_by(replica_set))
}

/// The object itself and, for a Deployment, its ReplicaSet and pods as the API server would hold them.
pub fn with_running_pods(object: Value, count: usize) -> Vec<Value> {
    if object["kind"] != "Deployment" || count == 0 {
        return vec![object];
    }
    let stored = |name: &str| {
        let annotations = json!({"deployment.kubernetes.io/revision": "1"});
        json!({"metadata": {"name": name, "uid": format!("{name:0>36}"), "annotations": annotations}})
    };
    let name = object["metadata"]["name"].text().to_string();
    let status = json!({"status": {"replicas": count, "updatedReplicas": count, "availableReplicas": count}});
    let deployment = object.with(stored(&name)).with_replicas(count as i32).with(status);
    let replica_set = (deployment.clone().with(json!({"kind": "ReplicaSet"})))
        .with(stored(&format!("{name}-5d8f7c9b64")))
        .with(controlled_by(&deployment))
        .with_template(json!({"metadata": {"labels": {"pod-template-hash": "5d8f7c9b64"}}}));
    let pods = (0..count).map(|index| pod_of(&replica_set, index)).map(|pod| pod.clone().with(running_status(&pod)));
    [deployment, replica_set.clone()].into_iter().chain(pods).collect()
}

/// A snapshot of etcd in which each Deployment of the standard fixture has its pods.
pub fn snapshot_with_pods() -> PathBuf {
    let without_pods = STANDARD.snapshot();
    snapshot("etcd-with-pods", |etcd| {
        copy(&without_pods, etcd);
        // The controllers would take far longer to make the pods, with an Event and two status writes for each.
        add_pods(&start_on(etcd, Controllers::None));
        wait_until_quiet(&start_on(etcd, Controllers::Quick));
    })
}

fn add_pods(cluster: &Cluster) {
    let send = async |method, kind, of: &Value, suffix: &str, body: &Value| {
        let path = format!("{}{suffix}", collection(kind, of["metadata"]["namespace"].text()));
        call(&cluster.client, method, &path, Some(body)).await.unwrap();
    };
    let add_to = async |replica_set: &Value| {
        let replica_set = &replica_set.clone().with(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet"}));
        for pod in (0..PODS_EACH).map(|index| pod_of(replica_set, index)) {
            send("POST", "Pod", &pod, "", &pod).await;
            let status = format!("/{}/status", pod["metadata"]["name"].text());
            send("PATCH", "Pod", &pod, &status, &running_status(&pod)).await;
        }
        let meta = &replica_set["metadata"];
        let scale = json!({"spec": {"replicas": PODS_EACH}});
        // With another figure here, the Deployment controller would go on scaling and never start a rollout.
        let annotations = json!({"deployment.kubernetes.io/desired-replicas": PODS_EACH.to_string()});
        let scale_and_annotate = scale.clone().with(json!({"metadata": {"annotations": annotations}}));
        send("PATCH", "ReplicaSet", replica_set, &format!("/{}", meta["name"].text()), &scale_and_annotate).await;
        let deployment = format!("/{}", meta["ownerReferences"][0]["name"].text());
        send("PATCH", "Deployment", replica_set, &deployment, &scale).await;
    };
    let replica_sets = cluster.get(&collection("ReplicaSet", ""));
    RUNTIME.block_on(futures::stream::iter(replica_sets["items"].items()).for_each_concurrent(8, add_to));
}
