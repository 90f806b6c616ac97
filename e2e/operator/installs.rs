//! Namespaces that leave an operator's care, and namespaces that two operators both look after.

use serde_json::json;

use crate::harness::cluster::collection;
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::Proxy;
use crate::harness::test_env::{TestEnv, WEBHOOK_FLAG};
use crate::harness::{binary, fake_kubelet, wait_until};

#[test]
fn an_open_rollout_is_seen_through_after_its_namespace_leaves_the_selector() {
    let env = TestEnv::new("relabelled");
    env.deploy([deployment("a"), deployment("b")]);
    env.create([policy("Enforce").with(rollout_spec(json!({"soakSeconds": 3600, "maxFailures": 5})))]);
    let operator = env.start_operator("");
    let pod = env.wait_for_ready_pods("a", false, 1).remove(0);
    env.patch("Namespace/relabelled", json!({"metadata": {"labels": {"test-env": null}}}));
    env.wait_for_state("b", "Pending/Suspended");
    operator.kill();

    let operator = env.start_operator("");
    fake_kubelet::crash_loop(&env.cluster, &pod);
    env.wait_for_state("a", "RolledBack/Crashed");
    wait_until("its series to go", || operator.series_with("\"relabelled\""), Vec::is_empty);
    assert_eq!(env.proxy.restarts(), ["a", "a"]);
}

/// Starts an install called `other`, under the same account and for the namespaces with this label.
fn start_other(env: &TestEnv, proxy: &Proxy, selector: &str, flags: &str) -> Operator {
    let path = format!("{}/{}", collection("Role", &format!("{}-system", env.name)), env.name);
    let mut role = env.cluster.get(&path);
    let any_lease = json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]});
    role["rules"].as_array_mut().unwrap().push(any_lease);
    env.cluster.call("PUT", &path, Some(&role)).unwrap();
    let flags = format!("--name other --namespace-selector {selector} {flags}");
    Operator::spawn(&binary(), &env.kubeconfig(&proxy.url), flags.trim()).wait_until_ready()
}

#[test]
fn a_second_install_stalls_with_its_webhook_and_takes_over_once_the_first_is_gone() {
    let env = TestEnv::new("first-install");
    env.deploy([deployment("web")]);
    env.create([policy("Enforce").with(rollout_spec(json!({"soakSeconds": 3600})))]);
    let proxy = env.another_proxy();
    let first = start_other(&env, &proxy, "test-env=first-install", "--lease-duration 6s");
    let pod = env.wait_for_ready_pods("web", false, 1).remove(0);
    env.wait_for_ledger("allReadySince");

    let second = env.start_operator(WEBHOOK_FLAG);
    env.install_webhook(&second);
    let reviews = || {
        env.create_dry_run(&deployment("new"));
        second.metric("admission_reviews_total")
    };
    wait_until("its webhook to be called", reviews, |count| *count > Some(0.0));
    wait_until("a warning", || second.warnings("another servicelinks operator"), |lines| !lines.is_empty());
    second.wait_for_metric("namespace_other_operator", 1.0);
    assert_eq!(env.create_dry_run(&deployment("new")).links(), None);
    env.proxy.assert_no_calls(|call| call.is_write() && call.url.contains("/namespaces/first-install/"));

    first.kill();
    fake_kubelet::crash_loop(&env.cluster, &pod);
    env.wait_for_state("web", "RolledBack/Crashed");
    assert_eq!(env.proxy.restarts(), ["web"]);
    assert_eq!(env.create_dry_run(&deployment("new")).links(), Some(false));
}

#[test]
fn a_namespace_that_is_relabelled_passes_to_the_other_install_while_the_first_goes_on() {
    let env = TestEnv::new("handed-over");
    env.deploy([deployment("web")]);
    env.create([policy("Audit")]);
    let _first = env.start_operator("");
    env.wait_for_state("web", "Pending/Audit");
    let proxy = env.another_proxy();
    let _second = start_other(&env, &proxy, "test-env=handed-over-later", "");
    env.patch("Namespace/handed-over", json!({"metadata": {"labels": {"test-env": "handed-over-later"}}}));
    env.patch_policy(json!({"mode": "Enforce"}));
    env.wait_for_state("web", "Applied/Verified");
    assert_eq!(proxy.restarts(), ["web"]);
}
