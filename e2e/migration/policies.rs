//! Which policy governs a workload.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, read_file};

/// A cluster policy that enforces in the test's namespaces, with a priority above every other.
fn cluster_policy(env: &TestEnv) -> Value {
    let spec = json!({"priority": 99, "namespaceSelector": {"matchLabels": {"test-env": env.name}}});
    policy("Enforce").with(json!({"kind": "ClusterServiceLinkPolicy", "metadata": {"name": env.name}, "spec": spec}))
}

/// Waits for the cluster policy to be complete, and asserts that it governs one workload in one namespace.
#[track_caller]
fn assert_cluster_policy_governs_one_workload(env: &TestEnv) {
    let policy = format!("ClusterServiceLinkPolicy/{}", env.name);
    env.wait_for_condition_of(&policy, "Complete", "True", "Complete");
    let status = env.get(&policy)["status"].take();
    assert_eq!(status["namespaces"], 1, "{status}");
    assert_eq!(status["workloads"]["total"], 1, "{status}");
}

#[test]
fn a_cluster_policy_never_reaches_the_operators_namespace() {
    let env = TestEnv::new("own-namespace");
    env.patch("Namespace/own-namespace-system", json!({"metadata": {"labels": {"test-env": env.name}}}));
    env.cluster.create("own-namespace-system", &deployment("operator"));
    env.create([deployment("web"), cluster_policy(&env)]);
    let _operator = env.start_operator("");
    env.wait_for_state("web", "Applied/Verified");
    assert_cluster_policy_governs_one_workload(&env);
    assert_eq!(env.proxy.restarts(), ["web"]);
}

#[test]
fn a_cluster_policy_names_the_platform_namespaces_that_it_reaches_and_the_sample_leaves_them_out() {
    let env = TestEnv::new("platform");
    env.add_namespace("openshift-console");
    env.patch(
        "Namespace/openshift-console",
        json!({"metadata": {"labels": {"openshift.io/cluster-monitoring": "true"}}}),
    );
    env.create([cluster_policy(&env)]);
    let _operator = env.start_operator("");
    let policy = "ClusterServiceLinkPolicy/platform";
    assert_contains(&env.wait_for_condition_of(policy, "Ready", "True", "Reconciled"), "openshift-console");
    assert_eq!(env.get(policy)["status"]["platformNamespaces"], json!(["openshift-console"]));

    let sample = parse_yaml(&read_file("config/samples/cluster.yaml")).remove(0);
    let exclusions = json!({"matchExpressions": sample["spec"]["namespaceSelector"]["matchExpressions"]});
    env.patch(policy, json!({"spec": {"namespaceSelector": exclusions}}));
    assert!(!env.wait_for_condition_of(policy, "Ready", "True", "Reconciled").contains("openshift"));
    let status = env.get(policy)["status"].take();
    assert_eq!((&status["namespaces"], &status["platformNamespaces"]), (&json!(1), &Value::Null));
}
