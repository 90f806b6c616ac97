//! What the simulator assumes of controllers, where that takes a cluster of its own or minutes of a CronJob's time.

use serde_json::{Value, json};

use crate::harness::cluster::Cluster;
use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, fake_kubelet, wait_until};
use crate::migration::controllers::run_cases;

#[test]
fn with_the_gate_each_case_leaves_the_pods_that_the_model_does() {
    let cluster = Cluster::start(&[("FEATURE_GATES", "MaxUnavailableStatefulSet=true")]);
    cluster.install_crds();
    fake_kubelet::start(&cluster);
    run_cases(cluster, true);
}

#[test]
fn a_cron_job_under_forbid_starts_no_job_beside_one_that_hangs() {
    let env = TestEnv::new("forbid");
    let every_minute = json!({"spec": {"schedule": "* * * * *", "concurrencyPolicy": "Forbid"}});
    env.create([cron_job("report").with(every_minute).with_behaviour(Behaviour::AlwaysHangs)]);
    let has_skipped = |events: &Vec<Value>| events.iter().any(|event| event["reason"] == "JobAlreadyActive");
    wait_until("a start to be skipped", || env.list("Event"), has_skipped);
    assert_eq!(env.list("Job").len(), 1);
    assert_eq!(env.get("CronJob/report")["status"]["active"].items().len(), 1);
}

#[test]
fn a_daemon_sets_rollout_is_blocked_by_a_pod_that_never_leaves_a_lost_node() {
    let cluster = Cluster::start(&[]);
    cluster.install_crds();
    fake_kubelet::start(&cluster);
    let env = TestEnv::in_cluster(cluster, "lost-node");
    env.deploy([workload("DaemonSet", "agent")]);
    // A pod on a lost node stays when it is deleted, since no kubelet confirms that.
    let pods = env.pods("agent");
    let lost = pods.iter().find(|pod| pod["spec"]["affinity"].to_string().contains("\"two\"")).unwrap();
    env.patch(&lost.reference(), json!({"metadata": {"finalizers": ["test.invalid/lost"]}}));
    let taint = json!({"spec": {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]}});
    env.cluster.call("PATCH", "/api/v1/nodes/two", Some(&taint)).unwrap();
    fake_kubelet::make_unready(&env.cluster, lost);
    let status = || env.get("DaemonSet/agent")["status"].take();
    wait_until("the node to be left out", status, |status| status["desiredNumberScheduled"] == 1);

    env.create([policy("Enforce").with(rollout_spec(json!({"downtime": "Allow", "progressDeadlineSeconds": 1})))]);
    let _operator = env.start_operator("");
    assert_contains(&env.wait_for_state("agent", "RolledBack/Blocked"), "a node that is lost or tainted");
}
