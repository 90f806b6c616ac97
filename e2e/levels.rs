//! Levels, their Events and metrics, and the quiet of a settled cluster.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::proxy::Call;
use crate::harness::scene::Scene;
use crate::harness::wait;

#[test]
fn each_change_of_level_is_one_event_and_a_settled_cluster_gets_no_writes() {
    let scene = Scene::new("levels");
    // 3 + 5 variables for each port.
    let ports = |count: i32| json!({"spec": {"ports": (1..=count).map(|port| json!({"name": format!("p{port}"), "port": port})).collect::<Vec<_>>()}});
    scene.create([deployment("web"), service("wide").with(ports(200))]);
    let operator = scene.start("--exec-limit 256Ki");
    assert!(scene.events("EnvironmentWarning", 1)[0].contains("adds 1,003 link variables"));
    assert!(scene.kubectl("get events").contains("namespace/levels"));
    assert!(scene.kubectl("get slr --no-headers").contains("Warning"));
    operator.wait_metric("namespace_level{namespace=\"levels\"}", 1.0);

    // Just under the threshold, which only a remembered level keeps at Warning.
    scene.patch("Service/wide", ports(190));
    wait("the report", || scene.report()["status"]["variables"] == 953);
    scene.create([policy("Audit")]);
    scene.condition("WithinThresholds", "False", "Warning");
    scene.rolled_out("Deployment/web");
    scene.prod(&operator);
    let writes = scene.proxy.calls(Call::is_write).len();
    operator.stop();
    let operator = scene.start("--exec-limit 256Ki");
    scene.prod(&operator);
    assert_eq!(scene.proxy.calls(Call::is_write).len(), writes);

    scene.patch("Service/wide", ports(500));
    scene.events("EnvironmentCritical", 1);
    scene.patch("Service/wide", ports(1500));
    scene.events("EnvironmentOverLimit", 1);
    scene.delete("Service/wide");
    scene.events("EnvironmentRecovered", 1);
    scene.events("EnvironmentWarning", 1);
    scene.condition("WithinThresholds", "True", "WithinThresholds");

    scene.delete("ServiceLinkPolicy/links");
    wait("the report to go", || scene.report().is_null());
    scene.delete("Namespace/levels");
    wait("its series to go", || !operator.metrics().contains("\"levels\""));
}

#[test]
fn a_new_warning_is_one_event_unless_its_rule_is_off() {
    let scene = Scene::new("findings");
    let old = deployment("old")
        .pod(json!({"nodeSelector": {"beta.kubernetes.io/os": "linux"}, "nodeName": "one"}))
        .with(json!({"spec": {"replicas": 0}}));
    scene.create([old, policy("Audit").with(json!({"spec": {"disabledRules": ["fixed-node"]}}))]);
    let operator = scene.start("");
    assert!(scene.events("Finding", 1)[0].contains("Use kubernetes.io/os"));
    operator.wait_metric("findings{namespace=\"findings\"", 1.0);
    operator.stop();
    let operator = scene.start("");
    scene.create([service("a"), service("a-service")]);
    operator.wait_metric("findings{namespace=\"findings\",rule=\"ambiguous-variable\"", 1.0);
    scene.events("Finding", 2);
    assert_eq!(scene.proxy.calls(|call| call.is_write() && call.url.contains("/events")).len(), 2);
}
