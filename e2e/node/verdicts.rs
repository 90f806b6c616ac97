//! The verdict tells a program that has trouble of its own, or is slow to stop, from one that our change has broken.
//! Most programs run twice: as it is, and with a hidden need for a link.

use serde_json::{Value, json};

use super::{HAS_LINK, create_backend, wait_for_restarts, with_script};
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::{TestEnv, state_of};
use crate::harness::{assert_contains, wait_eq, wait_ok, wait_until};

/// Creates `healthy` and `dependent`. `make` gets a Deployment, and a command for its program to run first.
fn create_both(env: &TestEnv, make: impl Fn(Value, &str) -> Value) {
    create_backend(env);
    env.create([make(deployment("healthy"), "true"), make(deployment("dependent"), &format!("{HAS_LINK} || exit 3"))]);
}

fn enforce(env: &TestEnv, rollout: Value) -> Operator {
    let side_by_side = json!({"maxConcurrent": 2, "maxFailures": 2, "downtime": "Allow"});
    env.create([policy("Enforce").with(rollout_spec(side_by_side.with(rollout)))]);
    env.start_operator("")
}

#[track_caller]
fn assert_only_the_dependent_is_rolled_back(env: &TestEnv) {
    env.wait_for_states(&[("healthy", "Applied/Verified"), ("dependent", "RolledBack/Crashed")]);
    let mut restarts = env.proxy.restarts();
    restarts.sort();
    assert_eq!(restarts, ["dependent", "dependent", "healthy"]);
}

#[test]
#[ignore = "needs a kubelet"]
fn the_grace_period_may_be_longer_than_the_deadline() {
    let env = TestEnv::new("grace");
    // As process 1, `sleep` ignores SIGTERM, and so uses up its whole grace period.
    create_both(&env, |workload, first| {
        with_script(workload, &format!("{first}; exec sleep 9999"))
            .with_pod_spec(json!({"terminationGracePeriodSeconds": 50}))
            .with(json!({"spec": {"strategy": {"type": "Recreate"}}}))
    });
    for name in ["healthy", "dependent"] {
        env.wait_for_ready_pods(name, true, 1);
    }
    let _operator = enforce(&env, json!({"soakSeconds": 10, "progressDeadlineSeconds": 40}));
    assert_only_the_dependent_is_rolled_back(&env);
}

#[test]
#[ignore = "needs a kubelet"]
fn an_init_container_may_fail_once_by_design() {
    let env = TestEnv::new("init-retry");
    create_both(&env, |workload, first| {
        let script = format!("{first}; test -e /state/tried || {{ touch /state/tried; exit 1; }}");
        let mount = json!({"name": "init", "volumeMounts": [{"name": "state", "mountPath": "/state"}]});
        let init =
            with_script(workload.clone(), &script)["spec"]["template"]["spec"]["containers"][0].take().with(mount);
        workload.with_pod_spec(json!({"initContainers": [init], "volumes": [{"name": "state", "emptyDir": {}}]}))
    });
    for name in ["healthy", "dependent"] {
        env.wait_for_ready_pods(name, true, 1);
    }
    let _operator = enforce(&env, json!({"soakSeconds": 3}));
    assert_only_the_dependent_is_rolled_back(&env);
}

#[test]
#[ignore = "needs a kubelet"]
fn a_program_may_exit_twice_as_it_starts_if_it_always_did() {
    let env = TestEnv::new("habit");
    create_both(&env, |workload, first| {
        let script =
            format!("{first}; echo >>/state/starts; test `wc -l </state/starts` -le 2 && exit 1; exec sleep 9999");
        with_script(workload, &script)
            .with_container(json!({"volumeMounts": [{"name": "state", "mountPath": "/state"}]}))
            .with_pod_spec(json!({"volumes": [{"name": "state", "emptyDir": {}}]}))
    });
    for name in ["healthy", "dependent"] {
        wait_for_restarts(&env, name, 2);
    }
    let _operator = enforce(&env, json!({"soakSeconds": 3}));
    assert_only_the_dependent_is_rolled_back(&env);
}

#[test]
#[ignore = "needs a kubelet"]
fn one_crash_in_the_soak_is_no_failure() {
    let env = TestEnv::new("one-crash");
    create_backend(&env);
    let script = format!(
        "{HAS_LINK} || test -e /state/crashed || {{ touch /state/crashed; sleep 4; exit 137; }}; exec sleep 9999"
    );
    env.deploy([with_script(deployment("web"), &script)
        .with_container(json!({"volumeMounts": [{"name": "state", "mountPath": "/state"}]}))
        .with_pod_spec(json!({"volumes": [{"name": "state", "emptyDir": {}}]}))]);
    let _operator = enforce(&env, json!({"soakSeconds": 10}));
    wait_for_restarts(&env, "web", 1);
    env.wait_for_state("web", "Applied/Verified");
    assert_eq!(env.proxy.restarts(), ["web"]);
}

#[test]
#[ignore = "needs a kubelet"]
fn a_parallel_stateful_set_is_not_started_while_a_member_is_away() {
    let env = TestEnv::new("member-away");
    let parallel = json!({"spec": {"podManagementPolicy": "Parallel", "replicas": 3}});
    env.deploy([stateful_set("db").with(parallel)]);
    env.create([budget("db", &["db"], 1)]);
    // With this quota used up, the member that is evicted can't come back, as in a drain with no other node.
    env.set_quota(json!({"pods": 2}));
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "db-0"}});
    wait_ok("the eviction", || {
        env.cluster.call("POST", &format!("{}/eviction", env.path("Pod/db-0")), Some(&eviction))
    });
    let operator = enforce(&env, json!({"soakSeconds": 3}));
    wait_until("the member to go", || env.get("Pod/db-0"), Value::is_null);
    env.wait_until_planned(&operator);
    assert_contains(&env.wait_for_state("db", "Pending/Down"), "It is not whole");
    assert!(env.proxy.restarts().is_empty());

    env.delete("ResourceQuota/team");
    // The controller would otherwise try again only after its backoff.
    env.patch("StatefulSet/db", json!({"spec": {"revisionHistoryLimit": 11}}));
    let look = || {
        assert!(env.get("StatefulSet/db")["status"]["readyReplicas"].as_i64() >= Some(2), "it keeps its quorum");
        state_of(&env.report_rows(&["db"])[0])
    };
    wait_eq("its state", look, "Applied/Verified");
}
