//! A simulated workload, and what it owns, as the API server would give them.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::manifests::Manifest;
use super::pod::{Pod, PodState, Program};
use super::workload::{Job, Template, Workload};
use crate::api::policy::Kind;
use crate::api::{CHANGED, NAME, RETRY};
use crate::inventory::rollout::{DAEMON_SET_GENERATION, DEPLOYMENT_REVISION};

fn time(second: i64) -> Value {
    json!(Timestamp::from_second(second).unwrap())
}

fn controller(api_version: &str, kind: &str, name: &str, uid: &str) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}])
}

impl Workload {
    pub fn object(&self) -> Value {
        let args: &[&str] = match self.template.program {
            Program::NamesLink => &["$(DB_SERVICE_HOST)"],
            Program::Collides => &["--port", "$DB_PORT"],
            Program::ReadsBareName => &["$DB_PORT"],
            _ => &[],
        };
        let mut container = json!({"name": "app", "image": format!("app:{}", self.template.image), "args": args});
        if self.design.is_owned {
            container["envFrom"] = json!([{"configMapRef": {"name": "absent", "optional": true}}]);
        }
        let container = self.container_patches.iter().cloned().fold(container, Value::with);
        let pod = json!({"enableServiceLinks": self.template.field, "terminationGracePeriodSeconds": 0, "containers": [container]});
        let mut object = self
            .design
            .kind
            .nest(json!({"metadata": {"labels": {"stamp": self.template.stamp.to_string()}}, "spec": pod}));
        object["apiVersion"] = self.design.kind.api_version().into();
        object["kind"] = json!(self.design.kind);
        object["metadata"] = json!({
            "namespace": self.design.namespace,
            "name": self.design.name,
            "uid": self.uid,
            "generation": self.generation,
            "resourceVersion": self.resource_version.to_string(),
            "annotations": {
                DEPLOYMENT_REVISION: self.observed_revisions.to_string(),
                DAEMON_SET_GENERATION: self.revisions.len().to_string(),
            },
        });
        object["spec"]["replicas"] = self.replicas.into();
        object["spec"]["paused"] = self.is_paused.into();
        object["spec"]["minReadySeconds"] = self.design.min_ready_seconds.into();
        object["spec"][if self.design.kind == Kind::Deployment { "strategy" } else { "updateStrategy" }] =
            self.strategy();
        object["status"] = self.status();
        if let Some(value) = &self.changed_annotation {
            object["metadata"]["annotations"][CHANGED] = value.as_str().into();
        }
        if let Some(value) = &self.retry_annotation {
            object["metadata"]["annotations"][RETRY] = value.as_str().into();
        }
        if self.we_own_field {
            object["metadata"]["managedFields"] = json!([{"manager": NAME, "fieldsV1": {"f:enableServiceLinks": {}}}]);
        }
        if self.design.is_owned {
            object["metadata"]["ownerReferences"] = controller("db.example/v1", "Database", "db", "db");
        }
        self.object_patches.iter().cloned().fold(object, Value::with)
    }

    fn strategy(&self) -> Value {
        let design = self.design;
        let limits = match (design.kind, design.max_surge) {
            _ if design.on_delete => return json!({"type": "OnDelete"}),
            (Kind::StatefulSet, _) => json!({"partition": design.partition, "maxUnavailable": design.max_unavailable}),
            (_, Some(surge)) => json!({"maxSurge": surge, "maxUnavailable": design.max_unavailable}),
            (_, None) => json!({}),
        };
        json!({"type": "RollingUpdate", "rollingUpdate": limits})
    }

    pub fn status(&self) -> Value {
        let observed = self.revisions[..self.observed_revisions].last().map(|(template, _)| *template);
        let updated = self.pods.iter().filter(|pod| Some(pod.template) == observed).count();
        if self.design.kind == Kind::DaemonSet {
            return json!({
                "observedGeneration": self.observed_generation,
                "desiredNumberScheduled": self.replicas,
                "currentNumberScheduled": self.pods.len(),
                "updatedNumberScheduled": updated,
                "numberAvailable": self.available,
            });
        }
        let mut conditions = Vec::new();
        if self.is_over_quota {
            let message = "pods are forbidden: exceeded quota: team";
            conditions.push(json!({"type": "ReplicaFailure", "status": "True", "message": message}));
        }
        if self.has_stalled && self.design.kind == Kind::Deployment {
            conditions.push(json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}));
        }
        json!({
            "observedGeneration": self.observed_generation,
            "updateRevision": observed.map(|template| self.revision_name(template)),
            "replicas": self.pods.len(),
            "updatedReplicas": updated,
            "availableReplicas": self.available,
            "conditions": conditions,
        })
    }

    fn revision_name(&self, template: Template) -> String {
        format!("{}-{}.{}{:?}", self.uid, template.image, template.stamp, template.field)
    }

    fn as_controller(&self) -> Value {
        controller(self.design.kind.api_version(), self.design.kind.into(), self.design.name, &self.uid)
    }

    pub fn pods_and_their_owners(&self) -> Vec<Value> {
        let mut objects: Vec<_> = self.pods.iter().map(|pod| self.pod_object(pod)).collect();
        objects.extend(self.jobs.iter().map(|job| self.job_object(job)));
        if self.design.kind == Kind::Deployment {
            // A template that is used again keeps its ReplicaSet, so a later entry here replaces an earlier one.
            for (number, (template, _)) in (1..).zip(&self.revisions[..self.observed_revisions]) {
                let name = self.revision_name(*template);
                let annotations = json!({DEPLOYMENT_REVISION: format!("{number}")});
                let meta = json!({"namespace": self.design.namespace, "name": name, "uid": name, "annotations": annotations, "ownerReferences": self.as_controller()});
                objects.push(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": meta}));
            }
        }
        objects
    }

    /// The metadata of a pod that is about to be created.
    pub fn pod_metadata(&self, template: Template) -> Value {
        let revision = self.revision_name(template);
        let owner = match self.design.kind {
            Kind::Deployment => controller("apps/v1", "ReplicaSet", &revision, &revision),
            _ => self.as_controller(),
        };
        let generation = self.revisions.iter().rposition(|(used, _)| *used == template).map_or(0, |index| index + 1);
        let labels = json!({
            "pod-template-hash": revision,
            "controller-revision-hash": revision,
            "pod-template-generation": generation.to_string(),
        });
        json!({"namespace": self.design.namespace, "labels": labels, "ownerReferences": owner})
    }

    fn pod_object(&self, pod: &Pod) -> Value {
        let mut meta = self.pod_metadata(pod.template);
        let is_stateful = self.design.kind == Kind::StatefulSet;
        meta["name"] =
            if is_stateful { format!("{}-{}", self.design.name, pod.ordinal) } else { pod.uid.clone() }.into();
        meta["uid"] = pod.uid.as_str().into();
        meta["creationTimestamp"] = time(pod.created);
        if pod.is_changed_by_us {
            meta["annotations"] = json!({CHANGED: "x"});
        }
        let status = pod_status(pod);
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": {"enableServiceLinks": pod.has_links()}, "status": status})
    }

    fn job_object(&self, job: &Job) -> Value {
        let name = format!("{}-{}", self.uid, job.created);
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"namespace": self.design.namespace, "name": name, "uid": name, "creationTimestamp": time(job.created), "ownerReferences": self.as_controller()},
            "spec": {"template": {"spec": {"enableServiceLinks": job.template.field, "containers": []}}},
            "status": {"conditions": [{"type": if job.has_succeeded { "Complete" } else { "Failed" }, "status": "True"}]},
        })
    }
}

fn pod_status(pod: &Pod) -> Value {
    let (state, restarts) = match pod.state {
        PodState::OnDeadNode => return json!({"phase": "Pending"}),
        PodState::PullingImage => (json!({"waiting": {"reason": "ImagePullBackOff"}}), 0),
        PodState::Ready | PodState::Unready => (json!({"running": {"startedAt": time(pod.started)}}), pod.crashes),
        PodState::Crashing => (json!({"waiting": {"reason": "CrashLoopBackOff"}}), pod.crashes - 1),
    };
    let mut container = json!({"name": "app", "ready": pod.is_ready(), "restartCount": restarts, "state": state});
    if pod.crashes > 0 {
        container["lastState"] = json!({"terminated": {"exitCode": 1, "finishedAt": time(pod.last_crash)}});
    }
    let is_ready = if pod.is_ready() { "True" } else { "False" };
    let ready = json!({"type": "Ready", "status": is_ready, "lastTransitionTime": time(pod.since)});
    json!({"phase": "Running", "conditions": [ready], "containerStatuses": [container]})
}
