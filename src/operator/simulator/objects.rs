//! A simulated workload, and what it owns, as the API server would give them.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::workload::{Job, Pod, PodState, Program, Template, Workload};
use crate::api::policy::Kind;
use crate::api::{CHANGED, NAME, RETRY};
use crate::inventory::rollout::DEPLOYMENT_REVISION;

fn time(second: i64) -> Value {
    json!(Timestamp::from_second(second).unwrap())
}

fn controller(api_version: &str, kind: &str, name: &str, uid: &str) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}])
}

impl Workload {
    pub fn object(&self) -> Value {
        let args: &[&str] = match self.design.program {
            Program::NamesLink => &["$(DB_SERVICE_HOST)"],
            Program::Collides => &["--port", "$DB_PORT"],
            Program::ReadsBareName => &["$DB_PORT"],
            _ => &[],
        };
        let mut container = json!({"name": "app", "image": format!("app:{}", self.template.image), "args": args});
        if self.design.is_owned {
            container["envFrom"] = json!([{"configMapRef": {"name": "absent", "optional": true}}]);
        }
        let pod = json!({"enableServiceLinks": self.template.field, "terminationGracePeriodSeconds": 0, "containers": [container]});
        let mut object = self
            .design
            .kind
            .nest(json!({"metadata": {"labels": {"stamp": self.template.stamp.to_string()}}, "spec": pod}));
        object["apiVersion"] = self.design.kind.api_version().into();
        object["kind"] = json!(self.design.kind);
        object["metadata"] = json!({
            "namespace": "shop",
            "name": self.design.name,
            "uid": self.uid,
            "generation": self.generation,
            "resourceVersion": self.resource_version.to_string(),
            "annotations": {DEPLOYMENT_REVISION: self.observed_revisions.to_string()},
        });
        object["spec"]["replicas"] = self.replicas.into();
        object["spec"]["strategy"] = json!({"type": if self.design.on_delete { "OnDelete" } else { "RollingUpdate" }});
        if self.design.kind == Kind::StatefulSet && !self.design.on_delete {
            object["spec"]["strategy"]["rollingUpdate"] =
                json!({"partition": self.design.partition, "maxUnavailable": self.design.max_unavailable});
        }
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
        object
    }

    pub fn status(&self) -> Value {
        let observed = self.revisions[..self.observed_revisions].last().map(|(template, _)| *template);
        json!({
            "observedGeneration": self.observed_generation,
            "updateRevision": observed.map(|template| self.revision_name(template)),
            "replicas": self.pods.len(),
            "updatedReplicas": self.pods.iter().filter(|pod| Some(pod.template) == observed).count(),
            "availableReplicas": self.pods.iter().filter(|pod| pod.is_ready()).count(),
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
                let meta = json!({"namespace": "shop", "name": name, "uid": name, "annotations": annotations, "ownerReferences": self.as_controller()});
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
        let labels = json!({"pod-template-hash": revision, "controller-revision-hash": revision});
        json!({"namespace": "shop", "labels": labels, "ownerReferences": owner})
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
        let (state, restarts) = match pod.state {
            PodState::PullingImage => (json!({"waiting": {"reason": "ImagePullBackOff"}}), 0),
            PodState::Ready | PodState::Electing => (json!({"running": {"startedAt": time(pod.since)}}), pod.crashes),
            PodState::Crashing => (json!({"waiting": {"reason": "CrashLoopBackOff"}}), pod.crashes - 1),
        };
        let mut container = json!({"name": "app", "ready": pod.is_ready(), "restartCount": restarts, "state": state});
        if pod.crashes > 0 {
            container["lastState"] = json!({"terminated": {"exitCode": 1, "finishedAt": time(pod.last_crash)}});
        }
        let ready = json!({"type": "Ready", "status": if pod.is_ready() { "True" } else { "False" }, "lastTransitionTime": time(pod.since)});
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": meta,
            "spec": {"enableServiceLinks": pod.has_links()},
            "status": {"phase": "Running", "conditions": [ready], "containerStatuses": [container]},
        })
    }

    fn job_object(&self, job: &Job) -> Value {
        let name = format!("{}-{}", self.uid, job.created);
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"namespace": "shop", "name": name, "uid": name, "creationTimestamp": time(job.created), "ownerReferences": self.as_controller()},
            "spec": {"template": {"spec": {"enableServiceLinks": job.template.field, "containers": []}}},
            "status": {"conditions": [{"type": if job.has_succeeded { "Complete" } else { "Failed" }, "status": "True"}]},
        })
    }
}
