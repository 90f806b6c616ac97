//! Which policy governs a workload.

use super::*;

const CLUSTER_POLICY: &str = "ClusterServiceLinkPolicy/links";

/// It enforces, with a priority above every other.
fn cluster_policy() -> Value {
    policy("Enforce")
        .with(json!({"kind": "ClusterServiceLinkPolicy", "spec": {"priority": 99, "namespaceSelector": {}}}))
}

#[track_caller]
fn assert_cluster_policy_governs_one_workload(s: &Scenario) {
    assert_eq!(s.condition_of(CLUSTER_POLICY, "Complete").0, "True/Complete");
    let status = s.get(CLUSTER_POLICY)["status"].take();
    assert_eq!(status["namespaces"], 1, "{status}");
    assert_eq!(status["workloads"]["total"], 1, "{status}");
}

#[test]
fn a_namespaced_policy_wins_then_the_higher_priority_then_the_first_name() {
    scenario(|s| {
        let names = ["low", "high", "rest"];
        s.deploy(names.map(|name| deployment(name).with(json!({"metadata": {"labels": {"tier": name}}}))));
        for (name, mode, priority, tiers) in
            [("a", "Audit", 0, &names[..2]), ("b", "Enforce", 0, &["low"]), ("c", "Enforce", 1, &["high"])]
        {
            let selector = json!({"matchExpressions": [{"key": "tier", "operator": "In", "values": tiers}]});
            let spec = json!({"priority": priority, "workloadSelector": selector});
            s.create(policy(mode).with(json!({"metadata": {"name": name}, "spec": spec})));
        }
        s.create(cluster_policy());
        s.wait(minutes(10));
        assert_eq!(s.states(names), ["Pending/Audit", "Applied/Verified", "Applied/Verified"]);
        assert_eq!(s.restarts(), ["high", "rest"]);
        assert_cluster_policy_governs_one_workload(s);
    });
}

#[test]
fn a_cluster_policy_never_reaches_the_operators_namespace() {
    scenario(|s| {
        s.deploy([deployment("web"), deployment("servicelinks").in_namespace(OPERATORS_NAMESPACE)]);
        s.create(cluster_policy());
        s.wait(minutes(10));
        assert_eq!(s.restarts(), ["web"]);
        assert_cluster_policy_governs_one_workload(s);
    });
}

fn reach_a_platform_namespace(s: &mut Scenario) {
    let labels = json!({"metadata": {"labels": {"openshift.io/cluster-monitoring": "true"}}});
    s.create(namespace("openshift-console").with(labels));
    s.create(cluster_policy());
    s.wait(minutes(1));
}

#[test]
fn a_cluster_policy_names_the_platform_namespaces_that_it_reaches() {
    scenario(|s| {
        reach_a_platform_namespace(s);
        let (ready, message) = s.condition_of(CLUSTER_POLICY, "Ready");
        assert_eq!(ready, "True/Reconciled");
        assert_contains(&message, "openshift-console");
        assert_eq!(s.get(CLUSTER_POLICY)["status"]["platformNamespaces"], json!(["openshift-console"]));
    });
}

#[test]
fn the_sample_cluster_policy_leaves_the_platform_namespaces_out() {
    scenario(|s| {
        reach_a_platform_namespace(s);
        let sample = include_str!("../../../../config/samples/cluster.yaml");
        let sample: Value = serde_saphyr::from_multiple(sample).unwrap().remove(0);
        let exclusions = json!({"matchExpressions": sample["spec"]["namespaceSelector"]["matchExpressions"]});
        s.patch(CLUSTER_POLICY, json!({"spec": {"namespaceSelector": exclusions}}));
        s.wait(minutes(1));
        let (_, message) = s.condition_of(CLUSTER_POLICY, "Ready");
        assert!(!message.contains("openshift"), "{message}");
        let status = s.get(CLUSTER_POLICY)["status"].take();
        assert_eq!((&status["namespaces"], &status["platformNamespaces"]), (&json!(1), &Value::Null));
    });
}
