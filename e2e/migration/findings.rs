//! The Events that the operator writes about findings.

use crate::harness::assert_contains;
use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;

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
