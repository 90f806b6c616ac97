//! Pods for the tables of cases, as the API server would give them.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::setup::merged;
use crate::api::CHANGED;

pub fn time(second: i64) -> Value {
    json!(Timestamp::from_second(second).unwrap())
}

#[derive(Clone)]
pub struct TestPod {
    object: Value,
    is_old: bool,
}

/// It is of its workload's current revision, and was made at time 1000.
pub fn ready_pod(name: &str) -> TestPod {
    let container = json!({"name": "app", "ready": true, "state": {"running": {"startedAt": time(1000)}}});
    let object = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "uid": name, "creationTimestamp": time(1000)},
        "spec": {"containers": [{"name": "app", "image": "web:1"}]},
        "status": {"phase": "Running", "containerStatuses": [container]},
    });
    TestPod { object, is_old: false }.ready_condition(true, 1000)
}

/// It has been ready since time 100.
pub fn steady_pod(name: &str) -> TestPod {
    ready_pod(name).started_at(100)
}

pub fn unready_pod(name: &str) -> TestPod {
    ready_pod(name).container(json!({"ready": false})).ready_condition(false, 1000)
}

pub fn crashing_pod(name: &str) -> TestPod {
    unready_pod(name).exited(1, 1, 1002, 1).backing_off()
}

pub fn looping_pod(name: &str) -> TestPod {
    unready_pod(name).exited(3, 1, 1008, 1).backing_off()
}

/// No container of it has been created.
pub fn waiting_pod(name: &str, reason: &str) -> TestPod {
    unready_pod(name).container(json!({"state": {"running": null, "waiting": {"reason": reason}}}))
}

impl TestPod {
    pub fn with(self, patch: Value) -> Self {
        Self { object: merged(self.object, patch), ..self }
    }

    pub fn ready_condition(self, is_ready: bool, since: i64) -> Self {
        let status = if is_ready { "True" } else { "False" };
        self.with(
            json!({"status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": time(since)}]}}),
        )
    }

    pub fn container(mut self, patch: Value) -> Self {
        let container = &mut self.object["status"]["containerStatuses"][0];
        *container = merged(container.take(), patch);
        self
    }

    pub fn running_image(self, digest: &str) -> Self {
        self.container(json!({"imageID": format!("docker.io/library/web@{digest}")}))
    }

    /// Its container has exited `count` times, last at `at` after a run of `ran` seconds, and has been started again.
    pub fn exited(self, count: i32, code: i32, at: i64, ran: i64) -> Self {
        let exit = json!({"exitCode": code, "reason": "Error", "startedAt": time(at - ran), "finishedAt": time(at)});
        let state = json!({"running": {"startedAt": time(at)}});
        self.container(json!({"restartCount": count, "state": state, "lastState": {"terminated": exit}}))
    }

    /// After `exited`: it has not been started again.
    pub fn backing_off(self) -> Self {
        let count = self.object["status"]["containerStatuses"][0]["restartCount"].as_i64().unwrap() - 1;
        let state = json!({"running": null, "waiting": {"reason": "CrashLoopBackOff"}});
        self.container(json!({"restartCount": count, "state": state}))
    }

    /// Makes its container's status that of an init container, or with `restart_policy` "Always" of a sidecar.
    pub fn into_init_container(mut self, restart_policy: &str) -> Self {
        let status = merged(self.object["status"]["containerStatuses"][0].take(), json!({"name": "init"}));
        let app = json!({"name": "app", "ready": true, "state": {"running": {}}});
        self.with(json!({
            "spec": {"initContainers": [{"name": "init", "restartPolicy": restart_policy}]},
            "status": {"initContainerStatuses": [status], "containerStatuses": [app]},
        }))
    }

    pub fn completed(self) -> Self {
        self.container(json!({"state": {"running": null, "terminated": {"exitCode": 0, "finishedAt": time(1005)}}}))
    }

    pub fn created_at(self, second: i64) -> Self {
        self.with(json!({"metadata": {"creationTimestamp": time(second)}}))
    }

    /// It was made at this time, and has been as it is ever since.
    pub fn started_at(self, second: i64) -> Self {
        let is_ready = self.object["status"]["conditions"][0]["status"] == "True";
        let running = json!({"state": {"running": {"startedAt": time(second)}}});
        self.created_at(second).container(running).ready_condition(is_ready, second)
    }

    /// It is of the revision before, whose links were the opposite of the template's unless `links` says otherwise.
    pub fn old(self) -> Self {
        Self { is_old: true, ..self }
    }

    pub fn links(self, enabled: bool) -> Self {
        self.with(json!({"spec": {"enableServiceLinks": enabled}}))
    }

    pub fn changed_by_our_webhook(self) -> Self {
        self.links(false).with(json!({"metadata": {"annotations": {CHANGED: "x"}}}))
    }

    pub fn controlled_by(self, api_version: &str, kind: &str, name: &str) -> Value {
        merged(self.object, controller(api_version, kind, name))
    }

    pub fn bare(self) -> Value {
        self.object
    }

    /// The pod as one of this workload's.
    pub fn of(mut self, workload: &Value) -> Value {
        let (kind, name) = (workload["kind"].as_str().unwrap(), workload["metadata"]["name"].as_str().unwrap());
        if self.object["spec"]["enableServiceLinks"].is_null() {
            let is_off = workload["spec"]["template"]["spec"]["enableServiceLinks"] == false;
            let enabled = is_off == self.is_old;
            self = self.links(enabled);
        }
        let (hash, generation) = if self.is_old { ("old", "1") } else { ("new", "2") };
        let labels =
            json!({"pod-template-hash": hash, "controller-revision-hash": hash, "pod-template-generation": generation});
        let pod = self.with(json!({"metadata": {"labels": labels}}));
        match kind {
            "Deployment" => pod.controlled_by("apps/v1", "ReplicaSet", &format!("{name}-{hash}")),
            _ => pod.controlled_by(workload["apiVersion"].as_str().unwrap(), kind, name),
        }
    }
}

/// A patch that gives an object a controller, whose uid is its name.
pub fn controller(api_version: &str, kind: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

pub fn replica_set(name: &str, revision: u32) -> Value {
    let annotations = json!({"deployment.kubernetes.io/revision": revision.to_string()});
    json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": name, "uid": name, "annotations": annotations}})
}

/// A Job of the CronJob `web`, which has ended with the condition `ending` unless that is empty.
pub fn job(name: &str, created: i64, has_links: bool, ending: &str) -> Value {
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "uid": name, "creationTimestamp": time(created)},
        "spec": {"template": {"spec": {"enableServiceLinks": has_links, "containers": []}}},
        "status": {"conditions": [{"type": ending, "status": "True", "reason": "BackoffLimitExceeded"}]},
    });
    merged(job, controller("batch/v1", "CronJob", "web"))
}
