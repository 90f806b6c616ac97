//! The verdict tells a workload that is only slow or short of pods from one that our change has broken.
//! Each case runs twice: as it is, and with a hidden need for a link. `node/verdicts.rs` has the cases
//! that take real containers.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::fake_kubelet::DEAD_NODE;
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, wait_eq, wait_until};

const DEADLINE_SECONDS: u64 = 10;

/// Runs a case for a healthy workload and for a dependent, side by side. The case must make its workload,
/// named `web`, with `with_program`.
fn assert_only_the_dependent_is_rolled_back(name: &str, case: fn(&TestEnv, WithProgram) -> Operator) {
    let run = |suffix: &str, with_program: WithProgram, state: &str, restarts: &[&str]| {
        let env = TestEnv::new(&format!("{name}-{suffix}"));
        let _operator = case(&env, with_program);
        env.wait_for_state("web", state);
        assert_eq!(env.proxy.restarts(), restarts);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run("healthy", |workload| workload, "Applied/Verified", &["web"]));
        // It hangs and doesn't crash, so that only the deadline can catch it.
        let hangs = |workload: Value| workload.with_behaviour(Behaviour::HangsWithoutLinks);
        run("dependent", hangs, "RolledBack/ProgressDeadlineExceeded", &["web", "web"]);
    });
}

type WithProgram = fn(Value) -> Value;

fn enforce(env: &TestEnv, soak_seconds: i32) -> Operator {
    let rollout =
        json!({"soakSeconds": soak_seconds, "progressDeadlineSeconds": DEADLINE_SECONDS, "downtime": "Allow"});
    env.create([policy("Enforce").with(rollout_spec(rollout))]);
    env.start_operator("")
}

#[test]
fn min_ready_seconds_may_be_longer_than_the_deadline() {
    assert_only_the_dependent_is_rolled_back("min-ready", |env, with_program| {
        let slow = json!({"spec": {"minReadySeconds": DEADLINE_SECONDS + 4}});
        env.deploy([with_program(deployment("web").with_replicas(2).with(slow))]);
        enforce(env, 0)
    });
}

#[test]
fn evictions_may_come_more_than_a_deadline_apart() {
    assert_only_the_dependent_is_rolled_back("evictions", |env, with_program| {
        env.deploy([with_program(deployment("web").with_behaviour(Behaviour::StartsSlowly))]);
        let operator = enforce(env, 3600);
        let new_pods = || Vec::from_iter(env.pods("web").into_iter().filter(|pod| pod.links() == Some(false)));
        let evict = |pod: &Value| {
            let eviction =
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}});
            // The pod of a rollout that has just been undone may be gone already.
            let _ = env.cluster.call("POST", &format!("{}/eviction", env.path(&pod.reference())), Some(&eviction));
        };
        let is_running = |pod: &Value| pod["status"]["phase"] == "Running";
        evict(&wait_until("a new pod", new_pods, |pods| pods.iter().any(is_running))[0]);
        wait_until("its replacement", new_pods, |pods| pods.iter().any(is_running));
        let replaced_at = Instant::now();
        while replaced_at.elapsed() < Duration::from_secs(DEADLINE_SECONDS + 3) {
            env.force_passes(&operator);
        }
        new_pods().iter().for_each(evict);
        env.force_passes(&operator);
        env.end_soak();
        operator
    });
}

#[test]
fn a_quota_may_allow_only_three_pods_of_four() {
    assert_only_the_dependent_is_rolled_back("three-of-four", |env, with_program| {
        env.set_quota(json!({"pods": "3"}));
        let strategy = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 2}}}});
        env.create([with_program(deployment("web").with_replicas(4).with(strategy))]);
        env.wait_for_ready_pods("web", true, 3);
        let operator = enforce(env, 0);
        // Freed quota doesn't wake a ReplicaSet, whose backoff soon outlasts the test's short deadline.
        let wake_replica_sets = || {
            let stamp = json!({"metadata": {"annotations": {"touched": jiff::Timestamp::now().to_string()}}});
            for replica_set in env.list("ReplicaSet") {
                env.patch(&replica_set.reference(), stamp.clone());
            }
            env.report_rows(&["web"])[0]["state"].take()
        };
        wait_until("a verdict", wake_replica_sets, |state| state == "Applied" || state == "RolledBack");
        operator
    });
}

#[test]
fn a_daemon_set_may_have_a_dead_node() {
    assert_only_the_dependent_is_rolled_back("dead-node", |env, with_program| {
        let strategy = json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}}});
        let dead_node = json!({"metadata": {"annotations": {DEAD_NODE: "two"}}});
        env.create([with_program(workload("DaemonSet", "web").with(strategy).with_template(dead_node))]);
        env.wait_for_ready_pods("web", true, 1);
        enforce(env, 0)
    });
}

#[test]
fn an_owners_undo_of_a_stalled_release_gives_their_good_version() {
    let env = TestEnv::new("stalled-release");
    env.deploy([deployment("web").with_container(env_value("good"))]);
    let broken = deployment("web").with_container(env_value("bad")).with_behaviour(Behaviour::AlwaysCrashes);
    env.patch("Deployment/web", broken.with(json!({"spec": {"progressDeadlineSeconds": 2}})));
    env.create([policy("Enforce").with(rollout_spec(json!({"progressDeadlineSeconds": 1})))]);
    let operator = env.start_operator("");
    let status = || env.get("Deployment/web")["status"].to_string();
    wait_until("the release to stall", status, |status| status.contains("ProgressDeadlineExceeded"));
    env.force_passes(&operator);
    env.wait_for_state("web", "Pending/OwnerRollout");
    env.proxy.assert_no_restarts();

    env.patch_policy(json!({"rollout": {"progressDeadlineSeconds": 600}}));
    env.kubectl("rollout undo deployment/web");
    env.wait_for_state("web", "Applied/Verified");
    assert_eq!(env.pods("web")[0]["spec"]["containers"][0]["env"][0]["value"], "good");
}

#[test]
fn a_rollout_that_is_paused_in_its_soak_gives_up_its_slot_and_says_so() {
    let env = TestEnv::new("paused-soak");
    env.deploy([deployment("a"), deployment("b")]);
    let _operator = enforce(&env, 3600);
    env.wait_for_ready_pods("a", false, 1);
    env.kubectl("rollout pause deployment/a");
    wait_eq("the restarts", || env.proxy.restarts(), ["a", "b"]);
    env.end_soak();
    assert_contains(&env.wait_for_states(&[("a", "RollingOut"), ("b", "Applied/Verified")])[0], "paused");
    env.kubectl("rollout resume deployment/a");
    env.wait_for_state("a", "Applied/Verified");
}

#[test]
fn a_workload_that_scales_up_in_every_soak_is_still_judged() {
    let env = TestEnv::new("scaling-soak");
    env.deploy([deployment("a").with_behaviour(Behaviour::StartsSlowly), deployment("b")]);
    let _operator = enforce(&env, 6);
    env.wait_for_ready_pods("a", false, 1);
    let scale_up_and_down = || {
        for replicas in [2, 1] {
            env.patch("Deployment/a", json!({"spec": {"replicas": replicas}}));
            env.wait_for_rollout("Deployment/a");
        }
        env.proxy.restarts()
    };
    wait_eq("the restarts", scale_up_and_down, ["a", "b"]);
    env.wait_for_state("a", "Applied/Verified");
}
