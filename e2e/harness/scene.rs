//! One test's corner of a cluster: a namespace, and operators that look after only that, under
//! their own copy of the chart's RBAC and behind a proxy.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::cluster::{Cluster, collection};
use super::objects::{Manifest, namespace, parse_yaml};
use super::operator::Operator;
use super::proxy::Proxy;
use super::{RUNTIME, Ran, binary, run, servicelinks, tool, until, wait};

pub struct Scene {
    pub cluster: Arc<Cluster>,
    /// Of the namespace, and of the Helm release.
    pub name: String,
    pub proxy: Proxy,
}

fn chart(values: &str) -> String {
    let arguments = format!("template scene-name config/chart -n scene-name-system --set crds.install=false,{values}");
    run(tool("helm").args(arguments.split(' ')), "").ok()
}

static CHART: LazyLock<String> = LazyLock::new(|| chart("webhook.pods=true"));

impl Scene {
    pub fn new(name: &str) -> Self {
        Self::within(Cluster::shared(), name, None)
    }

    pub fn within(cluster: Arc<Cluster>, name: &str, values: Option<&str>) -> Self {
        let system = format!("{name}-system");
        cluster.create("", &namespace(&system));
        for object in parse_yaml(&values.map_or_else(|| CHART.clone(), chart).replace("scene-name", name)) {
            if ["Account", "Role", "Binding", "Secret"].iter().any(|end| object["kind"].text().ends_with(end)) {
                cluster.create(&system, &object);
            }
        }
        let scene = Self { proxy: proxy_for(&cluster, name), cluster, name: name.into() };
        scene.add_namespace(name);
        scene
    }

    /// Another namespace for the same operators.
    pub fn add_namespace(&self, name: &str) {
        self.cluster.create("", &namespace(name).with(json!({"metadata": {"labels": {"scene": self.name}}})));
        // Its controller may be quicker; no pod can be made without it.
        let _ = self.cluster.call(
            "POST",
            &collection("ServiceAccount", name),
            Some(&json!({"metadata": {"name": "default"}})),
        );
    }

    /// For a second replica, so that each can be cut off and counted alone.
    pub fn another_proxy(&self) -> Proxy {
        proxy_for(&self.cluster, &self.name)
    }

    pub fn kubeconfig(&self, url: &str) -> PathBuf {
        let path = self.cluster.dir.join(format!("{}-{}", self.name, url.rsplit(':').next().unwrap()));
        let context = json!({"name": "c", "context": {"cluster": "c", "user": "u", "namespace": format!("{}-system", self.name)}});
        let config = json!({"clusters": [{"name": "c", "cluster": {"server": url}}], "users": [{"name": "u", "user": {}}], "contexts": [context], "current-context": "c"});
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }

    pub fn spawn_at(&self, url: &str, flags: &str) -> Operator {
        Operator::spawn(
            &binary(),
            &self.kubeconfig(url),
            &format!("--name {0} --namespace-selector scene={0} {flags}", self.name),
        )
    }

    pub fn spawn(&self, flags: &str) -> Operator {
        self.spawn_at(&self.proxy.url, flags)
    }

    pub fn start(&self, flags: &str) -> Operator {
        self.spawn(flags).ready()
    }

    /// Installs the chart's webhook, for this scene's namespaces and aimed at `operator`.
    pub fn route_webhook(&self, operator: &Operator) {
        let mut hook = parse_yaml(&CHART.replace("scene-name", &self.name))
            .into_iter()
            .find(|object| object["webhooks"].is_array())
            .unwrap();
        hook["webhooks"][0]["clientConfig"] =
            json!({"url": format!("https://{}/admit", operator.address("webhook-addr"))});
        // So that a busy machine makes no call fail open.
        hook["webhooks"][0]["timeoutSeconds"] = 10.into();
        hook["webhooks"][0]["namespaceSelector"]["matchLabels"] = json!({"scene": self.name});
        self.cluster.kubectl("apply --server-side -f -", &hook.to_string()).ok();
    }

    pub fn webhook_answers(&self) -> bool {
        let probe = json!({"apiVersion": "servicelinks.dev/v1alpha1", "kind": "ServiceLinkReport", "metadata": {"name": "test"}});
        let answer = self.cluster.call(
            "POST",
            &format!("{}?dryRun=All", collection("ServiceLinkReport", &self.name)),
            Some(&probe),
        );
        answer.unwrap()["metadata"]["annotations"].is_object()
    }

    /// `Kind/name` as a path.
    pub fn path(&self, object: &str) -> String {
        let (kind, name) = object.split_once('/').unwrap();
        format!("{}/{name}", collection(kind, &self.name))
    }

    #[track_caller]
    pub fn create(&self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.cluster.create(&self.name, &object);
        }
    }

    pub fn get(&self, object: &str) -> Value {
        self.cluster.get(&self.path(object))
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.cluster.get(&collection(kind, &self.name))["items"]
            .items()
            .iter()
            .map(|item| item.clone().with(json!({"kind": kind})))
            .collect()
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) -> Value {
        self.cluster.call("PATCH", &self.path(object), Some(&patch)).unwrap()
    }

    pub fn delete(&self, object: &str) {
        self.cluster.call("DELETE", &self.path(object), None).unwrap();
    }

    /// Changes the spec of the policy `links`.
    pub fn set(&self, spec: Value) {
        self.patch("ServiceLinkPolicy/links", json!({"spec": spec}));
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.feed(arguments, &Value::Null).ok()
    }

    /// kubectl, with `object` as its standard input.
    pub fn feed(&self, arguments: &str, object: &Value) -> Ran {
        self.cluster.kubectl(&format!("-n {} {arguments}", self.name), &object.to_string())
    }

    /// A command of the product, as the admin.
    pub fn cli(&self, arguments: &str) -> Ran {
        servicelinks(&format!("{arguments} -n {} --kubeconfig {}", self.name, self.cluster.kubeconfig()), "")
    }

    pub fn report(&self) -> Value {
        self.get("ServiceLinkReport/servicelinks")
    }

    /// Waits until the report shows each workload in its `State` or `State/Reason`, and returns the first one's message.
    #[track_caller]
    pub fn expect(&self, states: &[(&str, &str)]) -> String {
        let look = || {
            let report = self.report();
            let find = |(name, _): &(&str, &str)| {
                report["status"]["workloads"]
                    .items()
                    .iter()
                    .find(|row| row["name"] == *name)
                    .cloned()
                    .unwrap_or_default()
            };
            states.iter().map(find).collect::<Vec<_>>()
        };
        let is_as = |row: &Value, state: &str| {
            format!("{}/{}", row["state"].text(), row["reason"].text()).trim_end_matches('/') == state
        };
        let rows = until(&format!("{states:?}"), look, |rows| {
            rows.iter().zip(states).all(|(row, (_, state))| is_as(row, state))
        });
        rows[0]["message"].text().into()
    }

    /// Waits for a condition of the policy `links`, at its current generation, and returns its message.
    #[track_caller]
    pub fn condition(&self, kind: &str, status: &str, reason: &str) -> String {
        self.condition_of("ServiceLinkPolicy/links", kind, status, reason)
    }

    #[track_caller]
    pub fn condition_of(&self, policy: &str, kind: &str, status: &str, reason: &str) -> String {
        let look = || {
            let policy = self.get(policy);
            let is_it = |found: &&Value| {
                found["type"] == kind && found["observedGeneration"] == policy["metadata"]["generation"]
            };
            policy["status"]["conditions"].items().iter().find(is_it).cloned().unwrap_or_default()
        };
        until(&format!("{kind}={status} ({reason})"), look, |found| {
            found["status"] == status && found["reason"] == reason
        })["message"]
            .text()
            .into()
    }

    #[track_caller]
    pub fn complete(&self) -> String {
        self.condition("Complete", "True", "Complete")
    }

    /// Waits until a workload's own controller has nothing left to do.
    #[track_caller]
    pub fn rolled_out(&self, object: &str) {
        until(&format!("{object} to roll out"), || self.get(object), is_rolled_out);
    }

    /// Waits for `count` Events with this reason, and returns their messages. More is a failure.
    #[track_caller]
    pub fn events(&self, reason: &str, count: usize) -> Vec<String> {
        let look = || {
            self.list("Event")
                .iter()
                .filter(|event| event["reason"] == reason)
                .map(|event| event["message"].text().to_string())
                .collect::<Vec<_>>()
        };
        let found = until(&format!("{count} of {reason}"), look, |found| found.len() >= count);
        assert_eq!(found.len(), count, "{found:?}");
        found
    }

    /// How many ReplicaSets or ControllerRevisions a workload has.
    pub fn revisions(&self, object: &str) -> usize {
        let (kind, name) = object.split_once('/').unwrap();
        let all = self.list(if kind == "Deployment" { "ReplicaSet" } else { "ControllerRevision" });
        all.iter().filter(|revision| revision["metadata"]["ownerReferences"][0]["name"] == name).count()
    }

    pub fn pods(&self, app: &str) -> Vec<Value> {
        self.list("Pod")
            .into_iter()
            .filter(|pod| pod["metadata"]["labels"]["app"] == app && pod["metadata"]["deletionTimestamp"].is_null())
            .collect()
    }

    /// Makes the operator pass over the namespace again and again, for longer than it paces its
    /// writes: what it hasn't done by then, it isn't going to do.
    pub fn prod(&self, operator: &Operator) {
        let started = Instant::now();
        while started.elapsed() < Duration::from_millis(1500) {
            let before = operator.metric("reconciles_total");
            let stamp = jiff::Timestamp::now().as_microsecond().to_string();
            self.patch(&format!("Namespace/{}", self.name), json!({"metadata": {"labels": {"prod": stamp}}}));
            wait("another pass", || operator.metric("reconciles_total") > before);
        }
    }
}

fn is_rolled_out(workload: &Value) -> bool {
    let status = &workload["status"];
    let (wanted, counts) = match workload["kind"].text() {
        "DaemonSet" => {
            (&status["desiredNumberScheduled"], ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"])
        }
        _ => (&workload["spec"]["replicas"], ["replicas", "updatedReplicas", "availableReplicas"]),
    };
    status["observedGeneration"] == workload["metadata"]["generation"]
        && counts.iter().all(|count| *wanted == status[count].as_i64().unwrap_or(0))
}

fn proxy_for(cluster: &Cluster, name: &str) -> Proxy {
    let mut config = cluster.config.clone();
    config.auth_info.token = Some(cluster.token(&format!("{name}-system"), name).into());
    config.default_retry = false;
    let client = RUNTIME.block_on(async { kube::Client::try_from(config) }).unwrap();
    wait("the RBAC to take effect", || {
        RUNTIME.block_on(super::cluster::call(&client, "GET", "/api/v1/namespaces?limit=1", None)).is_ok()
    });
    Proxy::start(client)
}
