//! The Events that the operator writes about findings.

use serde_json::json;

use crate::harness::assert_contains;
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::TestEnv;

/// Starts an operator on a Deployment with two mistakes, of which the policy has one's rule turned off.
fn start_with_one_finding(name: &str) -> (TestEnv, Operator) {
    let env = TestEnv::new(name);
    let mistakes = json!({"nodeSelector": {"beta.kubernetes.io/os": "linux"}, "nodeName": "one"});
    env.create([
        deployment("old").with_pod_spec(mistakes).with_replicas(0),
        policy("Audit").with(json!({"spec": {"disabledRules": ["fixed-node"]}})),
    ]);
    let operator = env.start_operator("");
    (env, operator)
}

#[test]
fn a_finding_is_one_event_unless_its_rule_is_off() {
    let (env, operator) = start_with_one_finding("findings");
    assert_contains(&env.wait_for_events("Finding", 1)[0], "Use kubernetes.io/os");
    operator.wait_for_metric("findings{namespace=\"findings\"", 1.0);
}

#[test]
fn after_a_restart_only_a_new_finding_is_announced() {
    let (env, operator) = start_with_one_finding("new-finding");
    env.wait_for_events("Finding", 1);
    operator.stop();
    let operator = env.start_operator("");
    env.create([service("a"), service("a-service")]);
    operator.wait_for_metric("findings{namespace=\"new-finding\",rule=\"ambiguous-variable\"", 1.0);
    env.wait_for_events("Finding", 2);
    // The API server may show an Event before the proxy has recorded the request. A clean exit comes after both.
    operator.stop();
    let writes = env.proxy.calls(|call| call.is_write() && call.url.contains("/events"));
    assert_eq!(writes.len(), 2, "{writes:#?}");
}

#[test]
fn no_part_of_a_value_reaches_the_report_an_event_or_the_log() {
    let env = TestEnv::new("secret-values");
    let values =
        ["a$(SECRETISH)b", "k_SERVICE_PORT_SECRETISH", "$SECRETISH_SERVICE_HOST", "${x}_SERVICE_PORT_SECRETISH"];
    env.create(
        values.iter().zip(1..).map(|(value, number)| {
            deployment(&format!("app-{number}")).with_container(env_value(value)).with_replicas(0)
        }),
    );
    env.create([policy("Audit")]);
    let operator = env.start_operator("--log-level debug");
    env.wait_for_states(&[("app-1", "Pending/Audit"), ("app-3", "Skipped/Dependent")]);
    env.wait_for_events("Finding", 1);
    for written in [env.report(), env.list("Event").into(), operator.log_lines().into()] {
        assert!(!written.to_string().contains("SECRETISH"), "{written}");
    }
    // Whoever runs `scan` can read the manifests anyway.
    assert_contains(&env.servicelinks("scan").stdout, "$(SECRETISH)");
}
