//! Every part of the product has the same idea of which workloads need a link.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::servicelinks;
use crate::harness::test_env::TestEnv;

#[test]
fn the_operator_the_webhook_and_scan_agree_on_who_is_a_dependent() {
    let env = TestEnv::new("one-rule");
    let headless = service("peers").with(json!({"spec": {"clusterIP": "None"}}));
    let cases = [
        ("elsewhere", env_value("${LATER_SERVICE_HOST}"), true),
        ("api-server", env_value("${KUBERNETES_SERVICE_HOST}"), false),
        ("headless", env_value("${PEERS_SERVICE_HOST}"), false),
        ("bare-name", json!({"args": ["--port", "${AUTH_SERVICE_PORT}"]}), false),
        ("own", json!({"args": ["$OWN_SERVICE_HOST"], "env": [{"name": "OWN_SERVICE_HOST", "value": "x"}]}), false),
    ];
    let workload = |name, container: &Value| deployment(name).with_container(container.clone()).with_replicas(0);
    let mut objects = vec![headless, service("auth-service")];
    objects.extend(cases.iter().map(|(name, container, _)| workload(name, container)));
    env.create(objects.clone());
    let _operator = env.start_with_webhook(policy("NextRollout"), "");
    let scan = servicelinks("scan -o json -f -", &yaml_stream(&objects)).json();
    for (name, container, is_dependent) in &cases {
        env.wait_for_state(name, if *is_dependent { "Skipped/Dependent" } else { "Pending/NextRollout" });
        assert_eq!(env.create_dry_run(&workload("new", container)).links().is_none(), *is_dependent, "{name}");
        let row = scan["namespaces"][0]["workloads"].items().iter().find(|row| row["name"] == *name).unwrap();
        assert_eq!(row["reason"] == "Dependent", *is_dependent, "{row}");
    }
}
