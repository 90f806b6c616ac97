//! The limits on how many rollouts run at a time.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::TestEnv;
use crate::harness::wait_eq;

const THREE_SLOTS: &str = "--max-concurrent-rollouts 3";

/// Three Deployments, and a policy that rolls two at a time and soaks them for an hour.
fn three_deployments() -> impl Iterator<Item = Value> {
    let policy = policy("Enforce").with(rollout_spec(json!({"maxConcurrent": 2, "soakSeconds": 3600})));
    ["a", "b", "c"].map(deployment).into_iter().chain([policy])
}

/// Takes the cluster's three slots: two in the test's namespace, and one in `<name>-too`.
fn fill_every_slot(env: &TestEnv) -> Operator {
    let other = format!("{}-too", env.name);
    env.add_namespace(&other);
    env.create(three_deployments());
    let operator = env.start_operator(THREE_SLOTS);
    operator.wait_for_metric(&format!("workloads{{namespace=\"{}\",state=\"RollingOut\"", env.name), 2.0);
    env.cluster.create_all(three_deployments().map(|object| (other.clone(), object)));
    operator.wait_for_metric(&format!("workloads{{namespace=\"{other}\",state=\"Pending\",reason=\"Queued\""), 2.0);
    wait_eq("the number of restarts", || env.proxy.restarts().len(), 3);
    operator
}

#[test]
fn no_more_roll_at_once_than_the_namespace_and_the_cluster_allow_even_after_a_crash() {
    let env = TestEnv::new("pace");
    fill_every_slot(&env).kill();
    let operator = env.start_operator(THREE_SLOTS);
    env.force_passes(&operator);
    let restarts = env.proxy.restarts();
    assert_eq!(restarts.len(), 3, "{restarts:?}");
}

#[test]
fn a_finished_namespace_passes_its_slots_on() {
    let env = TestEnv::new("finished");
    let operator = fill_every_slot(&env);
    env.end_soak();
    env.wait_for_complete();
    operator.wait_for_metric("workloads{namespace=\"finished-too\",state=\"RollingOut\"", 2.0);
}

#[test]
fn a_deleted_namespace_passes_its_slot_on() {
    let env = TestEnv::new("heir");
    env.add_namespace("doomed");
    let soaking = policy("Enforce").with(rollout_spec(json!({"soakSeconds": 3600})));
    env.cluster.create_all([deployment("x"), soaking].map(|object| ("doomed".into(), object)));
    let _operator = env.start_operator("--max-concurrent-rollouts 1");
    wait_eq("the restarts", || env.proxy.restarts(), ["x"]);
    env.create([deployment("a"), policy("Enforce")]);
    env.wait_for_state("a", "Pending/Queued");
    env.delete("Namespace/doomed");
    env.wait_for_state("a", "Applied/Verified");
    assert_eq!(env.proxy.restarts(), ["x", "a"]);
}

/// Migrates six Deployments that have no replicas in the namespace `<name>-careless`, and then scales them up.
fn scale_up_parked_deployments(env: &TestEnv, behaviour: Behaviour, flags: &str) -> (String, Operator) {
    let careless = format!("{}-careless", env.name);
    env.add_namespace(&careless);
    let parked =
        (0..6).map(|number| deployment(&format!("parked-{number}")).with_behaviour(behaviour).with_replicas(0));
    env.cluster.create_all(parked.chain([policy("Enforce")]).map(|object| (careless.clone(), object)));
    let operator = env.start_operator(flags);
    operator.wait_for_metric(&format!("workloads{{namespace=\"{careless}\",state=\"Applied\""), 6.0);
    env.cluster.kubectl(&format!("-n {careless} scale deployments --all --replicas 1"), "").ok();
    (careless, operator)
}

#[test]
fn one_namespaces_failures_do_not_stop_the_cluster() {
    let env = TestEnv::new("fair-failures");
    let (careless, operator) = scale_up_parked_deployments(&env, Behaviour::CrashesWithoutLinks, "--max-failures 5");
    operator.wait_for_metric(&format!("workloads{{namespace=\"{careless}\",state=\"RolledBack\""), 6.0);
    env.create([deployment("web"), policy("Enforce")]);
    env.wait_for_state("web", "Applied/Verified");
}

#[test]
fn one_namespaces_rollouts_do_not_take_every_slot() {
    let env = TestEnv::new("fair-slots");
    let (careless, operator) = scale_up_parked_deployments(&env, Behaviour::AlwaysHangs, THREE_SLOTS);
    operator.wait_for_metric(&format!("workloads{{namespace=\"{careless}\",state=\"RollingOut\""), 6.0);
    env.create([deployment("web"), policy("Enforce")]);
    env.wait_for_state("web", "Applied/Verified");
}
