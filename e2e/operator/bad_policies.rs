//! The schema of a policy, and what becomes of a policy that is wrong.

use serde_json::json;

use crate::harness::cluster::{Cluster, collection};
use crate::harness::objects::*;
use crate::harness::test_env::{POLICY, TestEnv};
use crate::harness::{assert_contains, wait_until};

#[test]
fn the_api_server_names_the_field_of_a_bad_policy() {
    let env = TestEnv::new("schema");
    let window = |fields| json!({"rollout": {"windows": [json!({"start": "01:00", "end": "02:00"}).with(fields)]}});
    for (spec, field) in [
        (json!({"mode": null}), "spec.mode"),
        (json!({"mode": "enforce"}), "spec.mode"),
        (json!({"kinds": ["ReplicaSet"]}), "spec.kinds[0]"),
        (json!({"kinds": []}), "spec.kinds"),
        (json!({"rollout": {"maxConcurrent": 0}}), "spec.rollout.maxConcurrent"),
        (json!({"thresholds": {"variables": {"warning": 3000}}}), "spec.thresholds.variables.warning"),
        (
            json!({"workloadSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}),
            "spec.workloadSelector.matchExpressions[0].values",
        ),
        (window(json!({"start": "25:00"})), "spec.rollout.windows[0].start"),
        (window(json!({"end": "01:00"})), "spec.rollout.windows[0].end"),
        (
            json!({"sysctls": {"forbidden": ["net.*"], "allowedUnsafe": ["net.core.somaxconn"]}}),
            "spec.sysctls.allowedUnsafe",
        ),
        (json!({"disabledRules": ["nope"]}), "spec.disabledRules[0]"),
    ] {
        let bad = policy("Audit").with(json!({"spec": spec}));
        let refusal = env.cluster.call("POST", &collection("ServiceLinkPolicy", &env.name), Some(&bad)).unwrap_err();
        assert_contains(&refusal.to_string(), &format!("{field}:"));
    }
    let without_selector = policy("Audit").with(json!({"kind": "ClusterServiceLinkPolicy"}));
    assert_contains(&env.kubectl_with_input("create -f -", &without_selector).stderr, "spec.namespaceSelector");
}

#[test]
fn the_api_server_fills_in_a_policys_defaults() {
    let env = TestEnv::new("defaults");
    env.create([policy("Audit").with(json!({"spec": {"images": null, "kinds": null, "rollout": null}}))]);
    let stored = env.get(POLICY);
    let rollout = json!({"maxConcurrent": 1, "soakSeconds": 60, "progressDeadlineSeconds": 600, "probationSeconds": 1800, "maxFailures": 1, "downtime": "Forbid", "heal": true, "windows": []});
    assert_eq!(stored["spec"]["rollout"], rollout);
    assert_eq!(stored["spec"]["images"], "Required");
    assert_eq!(stored["spec"]["kinds"], json!(["Deployment", "StatefulSet"]));
    assert_eq!(stored["spec"]["thresholds"]["variables"]["critical"], 2500);
    assert_eq!(stored["status"]["observedGeneration"], -1);
}

#[test]
fn the_api_server_accepts_the_sample_policies() {
    TestEnv::new("samples").kubectl("apply --dry-run=server -f config/samples");
}

#[test]
fn kubectl_explain_describes_a_policys_fields() {
    let cluster = Cluster::shared();
    // The API server publishes a CRD's schema a moment after it starts to serve the CRD.
    let explain = || cluster.kubectl("explain slp.spec.rollout.soakSeconds", "");
    assert_contains(&wait_until("the schema", explain, |output| output.code == 0).stdout, "must have been ready");
}

#[test]
fn an_unknown_time_zone_stalls_that_policy_alone_until_it_is_fixed() {
    let env = TestEnv::new("zone");
    let all_day = |zone| json!({"rollout": {"windows": [{"start": "00:00", "end": "24:00", "timeZone": zone}]}});
    let good = policy("Enforce").with(json!({"metadata": {"name": "other"}, "spec": {"priority": -1}}));
    let bad = policy("Enforce").with(json!({"spec": all_day("Mars/Olympus").with(json!({"kinds": ["Deployment"]}))}));
    env.create([deployment("web"), stateful_set("store"), good, bad]);
    let _operator = env.start_operator("");
    let message = env.wait_for_condition("Stalled", "True", "InvalidSpec");
    assert!(message.starts_with("spec.rollout.windows[0].timeZone: \"Mars/Olympus\""), "{message}");
    env.wait_for_states(&[("store", "Applied/Verified"), ("web", "Pending/Suspended")]);
    env.patch_policy(all_day("America/Lima"));
    env.wait_for_state("web", "Applied/Verified");
}
