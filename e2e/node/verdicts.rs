//! The verdict tells a program that always restarted, or is slow to stop, from one that our change has broken.
//! Each program runs twice: as it is, and with a hidden need for a link.

use serde_json::{Value, json};

use super::{HAS_LINK, create_backend, wait_for_restarts, with_script};
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::TestEnv;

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

/// Judges a program that exits with `code` every twenty seconds, through a soak that outlasts one run.
fn judge_program_that_exits(name: &str, code: i32) {
    let env = TestEnv::new(name);
    create_both(&env, |workload, first| with_script(workload, &format!("{first}; sleep 20; exit {code}")));
    for name in ["healthy", "dependent"] {
        wait_for_restarts(&env, name, 1);
    }
    let _operator = enforce(&env, json!({"soakSeconds": 28}));
    assert_only_the_dependent_is_rolled_back(&env);
}

#[test]
#[ignore = "needs a kubelet"]
fn a_worker_may_exit_with_code_0() {
    judge_program_that_exits("worker", 0);
}

#[test]
#[ignore = "needs a kubelet"]
fn a_program_may_be_as_flaky_as_it_was() {
    judge_program_that_exits("flaky-before", 1);
}

#[test]
#[ignore = "needs a kubelet"]
fn a_crash_loop_that_has_just_ended_is_not_taken_for_the_programs_habit() {
    let env = TestEnv::new("just-back");
    create_backend(&env);
    // Only the pod from before our change has links, and its first three starts fail.
    let script =
        format!("echo >>/state/starts; {HAS_LINK} && test `wc -l </state/starts` -le 3 && exit 1; exec sleep 9999");
    env.create([with_script(deployment("web"), &script)
        .with_container(json!({"volumeMounts": [{"name": "state", "mountPath": "/state"}]}))
        .with_pod_spec(json!({"volumes": [{"name": "state", "emptyDir": {}}]}))]);
    wait_for_restarts(&env, "web", 3);
    let _operator = enforce(&env, json!({"soakSeconds": 3}));
    env.wait_for_state("web", "Applied/Verified");

    let report = env.report();
    let entry = report["ledger"]["entries"].as_object().unwrap().values().next().unwrap();
    let before = &entry["state"]["Applied"]["OnProbation"]["baseline"]["restarting"][0];
    assert_eq!((&before["crashed"], &before["runsFor"]), (&json!(true), &Value::Null), "{entry}");
}
