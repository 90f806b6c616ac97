//! The real controllers do what the simulator's model of them does, in the cases of `fixtures/controllers.yaml`.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::harness::cluster::Cluster;
use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::{fake_kubelet, wait_until};

#[test]
fn each_case_leaves_the_pods_that_the_model_does() {
    run_cases(Cluster::shared(), false);
}

/// Runs the cases that need the gate `MaxUnavailableStatefulSet`, or those that don't.
pub fn run_cases(cluster: Arc<Cluster>, has_gate: bool) {
    let cases: Vec<Value> = serde_saphyr::from_str(include_str!("../fixtures/controllers.yaml")).unwrap();
    let env = TestEnv::in_cluster(cluster, "controllers");
    let minor = env.cluster.get("/version")["minor"].take();
    let applies = |case: &Value| (case["gate"] == true) == has_gate && case["notOnMinor"] != minor;
    for (index, case) in cases.iter().enumerate().filter(|(_, case)| applies(case)) {
        let name = format!("case-{index}");
        let object = workload_of(case, &name);
        let workload = Workload { env: &env, name: &name, reference: object.reference() };
        env.deploy([object]);
        for step in case["steps"].items() {
            workload.take_step(step.text());
            workload.wait_until_settled();
        }
        assert_eq!(workload.pods(), case["pods"], "{}", case["name"]);
    }
}

fn workload_of(case: &Value, name: &str) -> Value {
    let kind = case["kind"].text();
    let strategy = if case["onDelete"] == true {
        json!({"type": "OnDelete"})
    } else {
        json!({"type": "RollingUpdate", "rollingUpdate": case["rollingUpdate"]})
    };
    let management = (case["parallel"] == true).then_some("Parallel");
    workload(kind, name).with(json!({"spec": match kind {
        "Deployment" => json!({"replicas": case["replicas"], "strategy": strategy}),
        "StatefulSet" => json!({"replicas": case["replicas"], "updateStrategy": strategy, "podManagementPolicy": management}),
        // The fake kubelet has two nodes.
        _ => json!({"updateStrategy": strategy}),
    }}))
}

struct Workload<'a> {
    env: &'a TestEnv,
    name: &'a str,
    reference: String,
}

impl Workload<'_> {
    fn take_step(&self, step: &str) {
        let (verb, ordinal) = step.split_once(' ').unwrap_or((step, "0"));
        // Only a StatefulSet's pods have ordinals. For the other kinds, any old pod stands for the one that is meant.
        let mut pods = self.env.pods(self.name);
        pods.retain(|pod| {
            self.reference.starts_with("StatefulSet") || pod["metadata"]["annotations"]["revision"].is_null()
        });
        let pod = || &pods[ordinal.parse::<usize>().unwrap()];
        let annotations = match verb {
            "unready" => return fake_kubelet::make_unready(&self.env.cluster, pod()),
            "evict" => return self.env.delete(&pod().reference()),
            "release" => json!({"revision": "new"}),
            "break" => json!({"revision": "new", fake_kubelet::ANNOTATION: Behaviour::AlwaysHangs}),
            _ => Value::Null,
        };
        self.env.patch(&self.reference, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}));
    }

    /// Each pod's revision, and a `!` if it is not Ready. One that the kubelet has not reported on has a `?`.
    fn pods(&self) -> String {
        let describe = |pod: &Value| {
            let status = pod["status"]["containerStatuses"][0]["ready"].as_bool();
            let mark = status.map_or("?", |is_ready| if is_ready { "" } else { "!" });
            format!("{}{mark}", pod["metadata"]["annotations"]["revision"].as_str().unwrap_or("old"))
        };
        let mut pods: Vec<_> = self.env.pods(self.name).iter().map(describe).collect();
        pods.sort();
        pods.join(" ")
    }

    /// Gives it a new generation, by a change that affects no pod. On 1.30 a StatefulSet's limit of revisions is fixed.
    fn touch_spec(&self) -> Value {
        let spec = self.env.get(&self.reference)["spec"].take();
        let change = match spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"].as_str() {
            Some("Retain") => json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}),
            Some(_) => json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}}),
            None => json!({"revisionHistoryLimit": spec["revisionHistoryLimit"].as_i64().unwrap() + 1}),
        };
        self.env.patch(&self.reference, json!({"spec": change}))
    }

    /// Waits until the controller has passed over the workload three times, knowing of all its pods, and changed none.
    fn wait_until_settled(&self) {
        let (mut last, mut passes) = (Vec::new(), 0);
        let look = || {
            let patched = self.touch_spec();
            let is_observed =
                |status: &Value| status["observedGeneration"].as_i64() >= patched["metadata"]["generation"].as_i64();
            let status =
                wait_until("a pass of the controller", || self.env.get(&self.reference)["status"].take(), is_observed);
            let (pods, states) = (self.env.pods(self.name), self.pods());
            let count =
                |fields: [&str; 2]| fields.iter().filter_map(|field| status[field].as_u64()).sum::<u64>() as usize;
            let knows_all = !states.contains('?')
                && count(["replicas", "currentNumberScheduled"]) == pods.len()
                && count(["readyReplicas", "numberReady"]) == pods.len() - states.matches('!').count();
            passes = if knows_all && pods == last { passes + 1 } else { 0 };
            last = pods;
            passes
        };
        wait_until("the controller to settle", look, |passes| *passes >= 3);
    }
}
