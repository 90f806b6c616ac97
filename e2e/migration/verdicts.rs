//! Healthy workloads whose real controllers never report a whole rollout. The simulator runs the same cases into their
//! deadlines, and `node/verdicts.rs` has those that take real containers.

use serde_json::json;

use crate::harness::fake_kubelet::DEAD_NODE;
use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::wait_until;

/// Returns once `web` is verified. `meanwhile` is called again and again.
#[track_caller]
fn assert_migrates(env: &TestEnv, meanwhile: impl Fn()) {
    env.create([policy("Enforce").with(rollout_spec(json!({"downtime": "Allow"})))]);
    let _operator = env.start_operator("");
    let row = || {
        meanwhile();
        env.report_rows(&["web"]).remove(0)
    };
    wait_until("a verdict", row, |row| row["reason"] == "Verified");
    assert_eq!(env.proxy.restarts(), ["web"]);
}

#[test]
fn a_quota_may_allow_only_three_pods_of_four() {
    let env = TestEnv::new("three-of-four");
    env.set_quota(json!({"pods": "3"}));
    let strategy = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 2}}}});
    env.create([deployment("web").with_replicas(4).with(strategy)]);
    env.wait_for_ready_pods("web", true, 3);
    // Freed quota doesn't wake a ReplicaSet, whose backoff would soon outlast the test.
    assert_migrates(&env, || {
        let stamp = json!({"metadata": {"annotations": {"touched": jiff::Timestamp::now().to_string()}}});
        for replica_set in env.list("ReplicaSet") {
            env.patch(&replica_set.reference(), stamp.clone());
        }
    });
}

#[test]
fn a_daemon_set_may_have_a_dead_node() {
    let env = TestEnv::new("dead-node");
    let strategy = json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}}});
    let dead_node = json!({"metadata": {"annotations": {DEAD_NODE: "two"}}});
    env.create([workload("DaemonSet", "web").with(strategy).with_template(dead_node)]);
    env.wait_for_ready_pods("web", true, 1);
    assert_migrates(&env, || {});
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
    env.wait_until_planned(&operator);
    env.wait_for_state("web", "Pending/OwnerRollout");
    env.proxy.assert_no_restarts();

    env.patch_policy(json!({"rollout": {"progressDeadlineSeconds": 600}}));
    env.kubectl("rollout undo deployment/web");
    env.wait_for_state("web", "Applied/Verified");
    assert_eq!(env.pods("web")[0]["spec"]["containers"][0]["env"][0]["value"], "good");
}
