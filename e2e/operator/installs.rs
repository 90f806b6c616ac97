//! Namespaces that leave an operator's care, and namespaces that two operators both look after.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::Call;
use crate::harness::test_env::TestEnv;
use crate::harness::{binary, fake_kubelet, wait_eq, wait_until};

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

#[test]
fn a_second_install_warns_and_stands_back() {
    let env = TestEnv::new("first-install");
    env.create([deployment("web"), service_with_ports("wide", 2), policy("Audit")]);
    let first = env.start_operator("");
    env.wait_for_state("web", "Pending/Audit");
    // With this limit, it would write another report than the first.
    let flags = "--name later --namespace-selector test-env=first-install --exec-limit 128Ki";
    let proxy = env.another_proxy();
    let second = Operator::spawn(&binary(), &env.kubeconfig(&proxy.url), flags).wait_until_ready();
    for operator in [&first, &second] {
        wait_until("a warning", || operator.warnings("another servicelinks operator"), |lines| !lines.is_empty());
        operator.wait_for_metric("namespace_other_operator", 1.0);
    }
    wait_eq("the report's limit", || env.report()["status"]["thresholds"]["execLimit"].take(), 2 << 20);

    env.patch_policy(json!({"mode": "Enforce"}));
    env.wait_for_state("web", "Applied/Verified");
    proxy.assert_no_calls(Call::is_workload_write);
    // It asks whether the first is still there when it starts, and again after a minute and after five.
    let writes = proxy.calls(|call| call.is_write() && call.succeeded() && call.url.contains("/servicelinkreports"));
    assert!(writes.len() <= 3, "{writes:#?}");
}
