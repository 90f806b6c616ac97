//! Which workloads the operator changes, and which it leaves alone.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::proxy::Call;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, wait_ok};

/// Creates sixteen workloads: one of every kind, and one for every reason to leave a workload alone.
fn create_assorted_workloads(env: &TestEnv) {
    let parent = env.cluster.create(&env.name, &config_map("parent", json!({})));
    let ignore = json!({"metadata": {"annotations": {"servicelinks.dev/ignore": "true"}}});
    env.create([
        service("db"),
        deployment("web"),
        stateful_set("store"),
        workload("DaemonSet", "agent"),
        workload("CronJob", "nightly"),
        deployment("idle").with_replicas(0),
        stateful_set("manual").with(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})),
        stateful_set("staged").with(json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}})),
        deployment("explicit")
            .with_links(true)
            .with(json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "shop"}}})),
        deployment("done").with_links(false),
        deployment("ignored").with(ignore.clone()),
        deployment("ignored-too").with_template(ignore),
        deployment("owned").with(controlled_by(&parent)),
        deployment("paused").with(json!({"spec": {"paused": true}})),
        deployment("dependent").with_container(env_value("$(DB_SERVICE_HOST)")),
        deployment("recreate").with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
        deployment("other").with(json!({"metadata": {"labels": {"team": "other"}}})),
    ]);
}

/// Creates the assorted workloads, and a policy that selects all of them but `other`.
fn create_assorted_workloads_under(env: &TestEnv, mode: &str) {
    create_assorted_workloads(env);
    let selector = json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["other"]}]});
    env.create([policy(mode).with(json!({"spec": {"workloadSelector": selector}}))]);
}

#[test]
fn a_healthy_namespace_with_no_policy_gets_no_write() {
    let env = TestEnv::new("unmanaged");
    create_assorted_workloads(&env);
    let operator = env.start_operator("");
    operator.wait_for_metric("workloads{namespace=\"unmanaged\",state=\"Unmanaged\"", 16.0);
    env.wait_until_planned(&operator);
    env.proxy.assert_no_calls(Call::is_write);
}

#[test]
fn enforce_reports_what_became_of_each_workload() {
    let env = TestEnv::new("outcomes");
    create_assorted_workloads_under(&env, "Enforce");
    let _operator = env.start_operator("");
    let outcome = env.wait_for_complete();
    let left = "1 Dependent, 1 Downtime, 1 Explicit, 2 Ignored, 1 Owned, 1 Paused, 2 TemplateOnly, 1 Unmanaged.";
    assert!(outcome.ends_with(left), "{outcome}");
    env.wait_for_states(&[
        ("web", "Applied/Verified"),
        ("store", "Applied/Verified"),
        ("agent", "Applied/Verified"),
        ("nightly", "Applied/Unverified"),
        ("idle", "Applied/Unverified"),
        ("manual", "Applied/TemplateOnly"),
        ("staged", "Applied/TemplateOnly"),
        ("done", "Compliant"),
    ]);
    assert_contains(&env.wait_for_state("explicit", "Skipped/Explicit"), "Helm release shop");
    assert_contains(&env.wait_for_state("owned", "Skipped/Owned"), "ConfigMap/parent");
}

#[test]
fn enforce_sends_two_patches_to_each_workload_that_nobody_else_controls_and_none_to_the_rest() {
    let env = TestEnv::new("two-patches");
    create_assorted_workloads_under(&env, "Enforce");
    let _operator = env.start_operator("");
    env.wait_for_complete();
    let patches = env.proxy.calls(|call| call.is_workload_write() && call.succeeded());
    let mut patched: Vec<_> = patches.iter().map(Call::name).collect();
    patched.sort();
    let changed = ["agent", "idle", "manual", "nightly", "staged", "store", "web"];
    assert_eq!(patched, changed.map(|name| [name, name]).concat());
    assert_eq!(env.revision_count("Deployment/web"), 2);
    env.wait_for_events("LinksDisabled", changed.len());
}

#[test]
fn a_workload_that_a_canary_controller_points_at_is_left_alone() {
    let env = TestEnv::new("canaries");
    env.create([deployment("by-argo"), deployment("by-flagger"), policy("Audit")]);
    // The operator starts before the CRDs exist, so it has to discover them.
    let _operator = env.start_operator("");
    for (group, version, kind, plural, field, target) in [
        ("argoproj.io", "v1alpha1", "Rollout", "rollouts", "workloadRef", "by-argo"),
        ("flagger.app", "v1beta1", "Canary", "canaries", "targetRef", "by-flagger"),
    ] {
        env.create([custom_kind(group, version, kind, plural)]);
        let canary = json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": {"name": "x"}, "spec": {field: {"kind": "Deployment", "name": target}}});
        let path = format!("/apis/{group}/{version}/namespaces/canaries/{plural}");
        wait_ok("the CRD to be served", || env.cluster.call("POST", &path, Some(&canary)));
    }
    let messages = env.wait_for_states(&[("by-argo", "Skipped/Owned"), ("by-flagger", "Skipped/Owned")]);
    assert_contains(&messages[0], "Rollout/x");
    env.patch_policy(json!({"mode": "Enforce"}));
    env.wait_for_complete();
    env.proxy.assert_no_restarts();
}
