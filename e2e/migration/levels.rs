//! A namespace's level, and how it shows in Events, the report and metrics.

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::Call;
use crate::harness::test_env::{POLICY, TestEnv};
use crate::harness::{assert_contains, wait_eq, wait_until};

const FLAGS: &str = "--exec-limit 256Ki";

/// Starts an operator on a namespace that is three variables past the threshold of `Warning`.
fn start_at_warning(name: &str) -> (TestEnv, Operator) {
    let env = TestEnv::new(name);
    env.create([deployment("web"), service_with_ports("wide", 200)]);
    let operator = env.start_operator(FLAGS);
    env.wait_for_events("EnvironmentWarning", 1);
    (env, operator)
}

fn set_ports(env: &TestEnv, count: i32) {
    env.patch("Service/wide", service_with_ports("wide", count));
}

/// Goes just under the threshold, where only the remembered level keeps the namespace at `Warning`.
fn dip_under_the_threshold(env: &TestEnv) {
    set_ports(env, 190);
    wait_eq("the report's variables", || env.report()["status"]["variables"].take(), 953);
    env.create([policy("Audit")]);
    env.wait_for_condition("WithinThresholds", "False", "Warning");
}

#[test]
fn a_level_shows_in_an_event_the_report_and_a_metric_with_no_policy() {
    let (env, operator) = start_at_warning("level-shown");
    assert_contains(&env.wait_for_events("EnvironmentWarning", 1)[0], "adds 1,003 link variables");
    assert_contains(&env.kubectl("get events"), "namespace/level-shown");
    assert_contains(&env.kubectl("get slr --no-headers"), "Warning");
    operator.wait_for_metric("namespace_level{namespace=\"level-shown\"}", 1.0);
}

#[test]
fn a_settled_namespace_keeps_its_level_and_gets_no_write_after_a_restart() {
    let (env, operator) = start_at_warning("level-settled");
    dip_under_the_threshold(&env);
    env.wait_for_rollout("Deployment/web");
    env.wait_for_state("web", "Pending/Audit");
    env.wait_until_planned(&operator);
    operator.stop();
    let writes_before = env.proxy.calls(Call::is_write).len();
    let operator = env.start_operator(FLAGS);
    env.wait_until_planned(&operator);
    let new_writes = env.proxy.calls(Call::is_write).split_off(writes_before);
    assert!(new_writes.is_empty(), "{new_writes:#?}");
}

#[test]
fn the_report_goes_once_the_level_is_ok_and_there_is_no_policy() {
    let (env, _operator) = start_at_warning("level-report");
    env.create([policy("Audit")]);
    env.delete("Service/wide");
    env.wait_for_condition("WithinThresholds", "True", "WithinThresholds");
    env.delete(POLICY);
    wait_until("the report to go", || env.report(), |report| report.is_null());
}
