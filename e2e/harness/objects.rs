//! Small manifests.

use serde_json::{Value, json};

const IMAGE: &str = "test.invalid/busybox:1";

pub trait Manifest {
    /// A JSON merge patch.
    fn with(self, patch: Value) -> Value;
    /// Merges into a workload's pod template.
    fn template(self, patch: Value) -> Value;
    fn pod(self, patch: Value) -> Value;
    /// Merges into its first container.
    fn container(self, patch: Value) -> Value;
    /// What the stand-in makes of its pods.
    fn behaves(self, how: &str) -> Value;
    /// The pod template's `enableServiceLinks`.
    fn links(&self) -> Option<bool>;
    fn items(&self) -> &[Value];
    fn text(&self) -> &str;
}

fn template_path(object: &Value) -> &'static str {
    match object["kind"].as_str() {
        Some("Pod") => "",
        Some("CronJob") => "/spec/jobTemplate/spec/template",
        _ => "/spec/template",
    }
}

fn merge_at(mut object: Value, below_template: &str, patch: Value) -> Value {
    let path = format!("{}{below_template}", template_path(&object));
    let part = object.pointer_mut(&path).unwrap();
    *part = part.take().with(patch);
    object
}

impl Manifest for Value {
    fn with(self, patch: Value) -> Value {
        let (Value::Object(mut fields), Value::Object(changes)) = (self, patch.clone()) else { return patch };
        for (key, change) in changes {
            let merged = fields.remove(&key).unwrap_or_default().with(change);
            fields.extend((!merged.is_null()).then_some((key, merged)));
        }
        fields.into()
    }

    fn template(self, patch: Value) -> Value {
        merge_at(self, "", patch)
    }

    fn pod(self, patch: Value) -> Value {
        merge_at(self, "/spec", patch)
    }

    fn container(self, patch: Value) -> Value {
        merge_at(self, "/spec/containers/0", patch)
    }

    fn behaves(self, how: &str) -> Value {
        self.template(json!({"metadata": {"annotations": {"stand-in": how}}}))
    }

    fn links(&self) -> Option<bool> {
        self.pointer(template_path(self)).expect("not a workload")["spec"]["enableServiceLinks"].as_bool()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }
}

pub fn workload(kind: &str, name: &str) -> Value {
    let (labels, spec) = (
        json!({"app": name}),
        json!({"terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": IMAGE}]}),
    );
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let job = json!({"template": template.clone().with(json!({"spec": {"restartPolicy": "Never"}}))});
    let (api_version, spec) = match kind {
        "Pod" => ("v1", spec),
        "Job" => ("batch/v1", job),
        "CronJob" => ("batch/v1", json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": job}})),
        _ => ("apps/v1", json!({"selector": {"matchLabels": labels}, "template": template})),
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn deployment(name: &str) -> Value {
    workload("Deployment", name)
}

/// Two replicas, so that its rollout is no downtime.
pub fn stateful_set(name: &str) -> Value {
    workload("StatefulSet", name).with(json!({"spec": {"replicas": 2, "serviceName": name}}))
}

pub fn service(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}})
}

pub fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// Called `links`, for every kind that can be patched, and with no soak.
pub fn policy(mode: &str) -> Value {
    let spec = json!({"mode": mode, "kinds": ["Deployment", "StatefulSet", "DaemonSet", "CronJob"], "rollout": {"soakSeconds": 0}});
    json!({"apiVersion": "servicelinks.dev/v1alpha1", "kind": "ServiceLinkPolicy", "metadata": {"name": "links"}, "spec": spec})
}

pub fn rollout(fields: Value) -> Value {
    json!({"spec": {"rollout": fields}})
}

pub fn reads(value: &str) -> Value {
    json!({"env": [{"name": "TARGET", "value": value}]})
}

/// A window that is at least a day away.
pub fn closed_window() -> Value {
    let day =
        jiff::Timestamp::now().checked_add(jiff::SignedDuration::from_hours(72)).unwrap().strftime("%a").to_string();
    json!([{"days": [day], "start": "01:00", "end": "02:00"}])
}

pub fn parse_yaml(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple::<Value>(text).unwrap().into_iter().filter(|document| !document.is_null()).collect()
}
