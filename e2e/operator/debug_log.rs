//! What an SRE can read at `--log-level debug`.

use serde_json::{Value, json};

use crate::harness::migration::{finish_migration, start_migration};
use crate::harness::objects::Manifest;
use crate::harness::operator::Operator;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, wait_until};

fn lines_about(operator: &Operator, name: &str, message: &str) -> Vec<Value> {
    operator.log_lines().into_iter().filter(|line| line["name"] == name && line["message"] == message).collect()
}

#[test]
fn each_transition_is_logged_in_the_span_of_its_pass() {
    let env = TestEnv::new("debug-transitions");
    let operator = start_migration(&env, "--log-level debug");
    finish_migration(&env, &[&env.proxy]);
    let lines = lines_about(&operator, "a", "transition");
    let states: Vec<_> = lines.iter().map(|line| line["to"].text()).collect();
    assert_eq!(states, ["Intended(Disable)", "Rolling(Disable)+OnProbation", "Applied+OnProbation"]);
    assert_eq!(lines[0]["span"], json!({"name": "pass", "namespace": env.name}));
}

#[test]
fn a_reason_to_wait_is_logged_once_however_many_passes_find_it() {
    let env = TestEnv::new("debug-waits");
    let operator = start_migration(&env, "--log-level debug");
    let is_soaking = |lines: &Vec<Value>| lines.iter().any(|line| line["reason"].text().contains("soak until"));
    wait_until("the soak to be logged", || lines_about(&operator, "a", "waiting"), is_soaking);
    env.wait_until_planned(&operator);
    let lines = lines_about(&operator, "b", "waiting");
    assert_eq!(lines.len(), 1, "{lines:?}");
    assert_contains(lines[0]["reason"].text(), "rollout.maxConcurrent");
}
