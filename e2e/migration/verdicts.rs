//! Workloads whose real controllers never report a whole rollout. The simulator runs the same cases for longer, and
//! `node/verdicts.rs` has those that take real containers.

use serde_json::json;

use crate::harness::fake_kubelet::DEAD_NODE;
use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::wait_until;

#[test]
fn one_that_a_quota_or_a_dead_node_keeps_short_of_a_pod_is_not_restarted() {
    let env = TestEnv::new("short-of-a-pod");
    let dead_node = json!({"metadata": {"annotations": {DEAD_NODE: "two"}}});
    env.create([workload("DaemonSet", "agent").with_template(dead_node)]);
    wait_until("its pods", || env.pods("agent").len(), |count| *count == 2);
    env.set_quota(json!({"pods": "5"}));
    env.create([deployment("web").with_replicas(4)]);
    env.wait_for_ready_pods("web", true, 3);
    env.create([policy("Enforce").with(rollout_spec(json!({"downtime": "Allow"})))]);
    let operator = env.start_operator("");
    env.wait_for_states(&[("agent", "Pending/Down"), ("web", "Pending/Down")]);
    env.wait_until_planned(&operator);
    env.proxy.assert_no_restarts();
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
