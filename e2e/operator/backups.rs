//! Objects that come back with new uids, and a cluster that comes back from a snapshot of etcd.

use serde_json::{Value, json};

use crate::harness::cluster::Cluster;
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::{Call, Fault};
use crate::harness::test_env::{POLICY, REPORT, TestEnv};
use crate::harness::{assert_contains, wait_until};

const HELD: [(&str, &str); 2] = [("fragile", "RolledBack/Crashed"), ("undone", "RemovedByOwner")];

fn manifests() -> [Value; 2] {
    [deployment("fragile").with_behaviour(Behaviour::CrashesWithoutLinks), deployment("undone")]
}

/// Returns once both workloads are held, after three restarts in all.
fn start_with_holds(env: &TestEnv) -> Operator {
    env.deploy(manifests());
    let operator = env.start_with_webhook(policy("Enforce").with(rollout_spec(json!({"maxFailures": 5}))), "");
    env.wait_for_states(&[HELD[0], ("undone", "Applied/Verified")]);
    env.kubectl("rollout undo deployment/undone");
    env.wait_for_states(&HELD);
    operator
}

#[track_caller]
fn assert_still_held(env: &TestEnv, operator: &Operator, restarts: usize) {
    for object in manifests().iter().map(Value::reference) {
        env.wait_for_rollout(&object);
        assert_eq!(env.get(&object).links(), None, "{object}");
        env.wait_for_ledger(env.get(&object)["metadata"]["uid"].text());
    }
    env.wait_until_planned(operator);
    env.wait_for_states(&HELD);
    assert_eq!(env.proxy.restarts().len(), restarts);
}

#[test]
fn holds_and_retries_survive_a_forced_replace() {
    let env = TestEnv::new("forced");
    let operator = start_with_holds(&env);
    env.run_command_in(&env.wait_for_states(&HELD)[0], "To try once more");
    env.wait_for_events("RolledBack", 2);
    env.wait_for_states(&HELD);
    for manifest in manifests() {
        env.kubectl_with_input("replace --force -f -", &manifest).ok();
    }
    assert_still_held(&env, &operator, 5);
    assert_contains(&env.wait_for_states(&HELD)[0], "retry=3");
}

#[test]
fn holds_survive_a_restore_from_backup() {
    let env = TestEnv::new("backup");
    start_with_holds(&env).kill();
    let backup = [REPORT, "Deployment/fragile", "Deployment/undone"].map(|object| env.get(object));
    env.kubectl("delete deployments,servicelinkreports --all");
    let as_restored =
        json!({"metadata": {"uid": null, "resourceVersion": null, "generation": null, "managedFields": null}});
    env.create(backup.map(|object| object.with(as_restored.clone())));
    assert_still_held(&env, &env.start_operator(""), 3);
}

#[test]
fn a_restore_of_etcd_makes_the_operator_start_afresh() {
    let cluster = Cluster::start(&[("NO_CONTROLLERS", "1")]);
    cluster.install_crds();
    // The last of these sees nothing until the restored cluster's resourceVersions have passed the old ones.
    let installs = [("alone", ""), ("elected", "--leader-elect"), ("cut-off", "")];
    let envs = installs.map(|(name, _)| TestEnv::in_cluster(cluster.clone(), name));
    for env in &envs {
        env.create([policy("Audit")]);
    }
    cluster.back_up_etcd();
    let use_up_versions = |batch: &str, count: usize| {
        let fillers = (0..count).map(|number| config_map(&format!("{batch}-{number}"), json!({})));
        cluster.create_all(fillers.map(|filler| ("default".into(), filler)));
    };
    use_up_versions("lost", 200);
    let mut operators = Vec::new();
    for (env, (_, flags)) in envs.iter().zip(installs) {
        env.patch_policy(json!({"mode": "Enforce"}));
        operators.push(env.start_operator(&format!("--request-timeout 5s {flags}")));
        env.wait_for_complete();
    }

    envs[2].proxy.inject(Fault::Fail(503), |_| true);
    cluster.restore_etcd();
    let mut assert_starts_afresh = |index: usize| {
        let (env, operator) = (&envs[index], &mut operators[index]);
        assert_eq!(env.get(POLICY)["spec"]["mode"], "Audit");
        assert!(!operator.wait_for_exit().success());
        assert_contains(&Value::from(operator.log_lines()).to_string(), "restore of etcd");
        env.proxy.assert_no_calls(Call::is_workload_write);
    };
    for env in &envs {
        env.create([workload("CronJob", "nightly")]);
    }
    assert_starts_afresh(0);
    assert_starts_afresh(1);
    use_up_versions("later", 400);
    envs[2].proxy.clear_faults();
    assert_starts_afresh(2);

    let _operator = envs[0].start_operator("");
    wait_until("the report", || envs[0].report_rows(&["nightly"]), |rows| rows[0]["reason"] == "Audit");
}
