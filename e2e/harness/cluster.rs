//! A real control plane, and an admin's access to it.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::{Output, RUNTIME, fake_kubelet, root, run, signal, tool, wait_ok, wait_until};

pub struct Cluster {
    pub dir: PathBuf,
    pub config: kube::Config,
    pub client: kube::Client,
    /// This is `cluster/run`, which cleans up once its standard input closes.
    script: Option<Child>,
}

impl Cluster {
    /// The cluster that most tests share. It is started here unless `cluster/run` has started one.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(|| {
            let cluster = Cluster::from_environment().unwrap_or_else(|| Cluster::start(&[]));
            cluster.install_crds();
            if std::env::var_os("CLUSTER_HAS_NODE").is_none() {
                fake_kubelet::start(&cluster);
            }
            cluster
        });
        SHARED.clone()
    }

    /// The cluster that `cluster/run` started for this process, if there is one.
    pub fn from_environment() -> Option<Arc<Self>> {
        std::env::var_os("CLUSTER_DIR").map(|dir| Self::connect(dir.into(), None))
    }

    /// Starts a control plane of the caller's own, with no CRDs and no fake kubelet.
    pub fn start(environment: &[(&str, &str)]) -> Arc<Self> {
        let mut command = Command::new(root().join("e2e/cluster/run"));
        command.args(["sh", "-c", "echo \"$CLUSTER_DIR\"; exec cat"]).envs(environment.iter().copied());
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let dir =
            BufReader::new(script.stdout.take().unwrap()).lines().next().expect("the cluster did not start").unwrap();
        Self::connect(dir.into(), Some(script))
    }

    /// The same, with the CRDs and the fake kubelet.
    pub fn start_complete() -> Arc<Self> {
        let cluster = Self::start(&[]);
        cluster.install_crds();
        fake_kubelet::start(&cluster);
        cluster
    }

    fn connect(dir: PathBuf, script: Option<Child>) -> Arc<Self> {
        let file = kube::config::Kubeconfig::read_from(dir.join("kubeconfig")).unwrap();
        let mut config = RUNTIME.block_on(kube::Config::from_custom_kubeconfig(file, &Default::default())).unwrap();
        config.disable_compression = true;
        config.proxy_url = None;
        let _runtime = RUNTIME.enter();
        Arc::new(Self { dir, client: config.clone().try_into().unwrap(), config, script })
    }

    pub fn kubeconfig(&self) -> String {
        self.dir.join("kubeconfig").display().to_string()
    }

    pub fn install_crds(&self) {
        self.kubectl("apply --server-side -f crds", "").ok();
        for plural in ["servicelinkpolicies", "clusterservicelinkpolicies", "servicelinkreports", "servicelinkimages"] {
            wait_ok("the CRDs", || self.call("GET", &format!("/apis/servicelinks.dev/v1alpha1/{plural}"), None));
        }
        // This refreshes kubectl's cache of discovery, without which it doesn't know the short names.
        let resources = || self.kubectl("api-resources --api-group servicelinks.dev --no-headers", "");
        wait_until("kubectl to discover the CRDs", resources, |output| output.stdout.lines().count() == 4);
    }

    /// Kills the API server, which `cluster/run` then starts again on the same etcd.
    pub fn kill_api_server(&self) {
        self.signal("kube-apiserver", "KILL");
    }

    /// Copies etcd's data, as a snapshot of its disk would.
    pub fn back_up_etcd(&self) {
        self.signal("etcd", "STOP");
        run(Command::new("cp").current_dir(&self.dir).args(["-a", "etcd", "backup"]), "").ok();
        self.signal("etcd", "CONT");
    }

    /// Restarts the API server and etcd on that copy. Their resourceVersions go back.
    pub fn restore_etcd(&self) {
        std::fs::rename(self.dir.join("backup"), self.dir.join("restore")).unwrap();
        self.signal("etcd", "KILL");
        self.kill_api_server();
        self.wait_for_api_server();
    }

    pub fn wait_for_api_server(&self) {
        wait_until("the API server", || self.kubectl("get --raw /readyz", ""), |output| output.code == 0);
    }

    fn signal(&self, program: &str, name: &str) {
        let pid = std::fs::read_to_string(self.dir.join(format!("{program}.pid"))).unwrap();
        signal(pid.trim().parse().unwrap(), name);
    }

    /// Runs kubectl as the admin. `arguments` are split at spaces.
    pub fn kubectl(&self, arguments: &str, input: &str) -> Output {
        let mut kubectl = tool("kubectl");
        run(
            kubectl
                .env("KUBECONFIG", self.kubeconfig())
                .env("KUBECACHEDIR", self.dir.join("kubectl-cache"))
                .args(arguments.split(' ')),
            input,
        )
    }

    pub fn helm(&self, arguments: &str) -> Output {
        run(tool("helm").env("KUBECONFIG", self.kubeconfig()).args(arguments.split(' ')), "")
    }

    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value, kube::Error> {
        RUNTIME.block_on(call(&self.client, method, path, body))
    }

    /// Returns JSON's null if there is no such object.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        match self.call("GET", path, None) {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            found => found.unwrap(),
        }
    }

    #[track_caller]
    pub fn create(&self, namespace: &str, object: &Value) -> Value {
        self.call("POST", &collection(object["kind"].as_str().unwrap(), namespace), Some(object)).unwrap()
    }

    /// Creates many objects at once, each in the namespace that it is paired with.
    pub fn create_all(&self, objects: impl IntoIterator<Item = (String, Value)>) {
        use futures::StreamExt;
        RUNTIME.block_on(futures::stream::iter(objects).for_each_concurrent(8, async |(namespace, object)| {
            call(&self.client, "POST", &collection(object["kind"].as_str().unwrap(), &namespace), Some(&object))
                .await
                .unwrap();
        }));
    }

    pub fn token(&self, namespace: &str, account: &str) -> String {
        let path = format!("{}/{account}/token", collection("ServiceAccount", namespace));
        let request = json!({"spec": {"expirationSeconds": 86400}});
        self.call("POST", &path, Some(&request)).unwrap()["status"]["token"].as_str().unwrap().into()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // `wait` first closes the script's standard input, which tells it to clean up.
        if let Some(script) = &mut self.script {
            let _ = script.wait();
        }
    }
}

/// A PATCH is a JSON patch if its body is a list, and otherwise a merge patch.
pub async fn call(client: &kube::Client, method: &str, path: &str, body: Option<&Value>) -> Result<Value, kube::Error> {
    let media_type = match body {
        Some(Value::Array(_)) => "application/json-patch+json",
        _ if method == "PATCH" => "application/merge-patch+json",
        _ => "application/json",
    };
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", media_type)
        .header("user-agent", "owner");
    client.request(request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default()).unwrap()).await
}

/// The API path of a kind's objects. As in Kubernetes, an empty `namespace` means all namespaces.
pub fn collection(kind: &str, namespace: &str) -> String {
    let group = match kind {
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "ControllerRevision" => "apis/apps/v1",
        "CronJob" | "Job" => "apis/batch/v1",
        "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding" => "apis/rbac.authorization.k8s.io/v1",
        "PodDisruptionBudget" => "apis/policy/v1",
        "Lease" => "apis/coordination.k8s.io/v1",
        "CustomResourceDefinition" => "apis/apiextensions.k8s.io/v1",
        _ if kind.ends_with("WebhookConfiguration") => "apis/admissionregistration.k8s.io/v1",
        _ if kind.contains("ServiceLink") => "apis/servicelinks.dev/v1alpha1",
        _ => "api/v1",
    };
    let is_cluster_scoped = kind.starts_with("Cluster")
        || kind.ends_with("Configuration")
        || ["Namespace", "Node", "CustomResourceDefinition"].contains(&kind);
    let scope =
        if is_cluster_scoped || namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{group}{scope}/{}s", kind.to_lowercase().replace("policy", "policie"))
}
