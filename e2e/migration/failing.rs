//! Failing Pods and Jobs, where no real container is needed. `node/failing.rs` has the workloads that we patch.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, wait_eq};

fn admit_pods_and_jobs(env: &TestEnv) -> Operator {
    env.start_with_webhook(policy("NextRollout").with(json!({"spec": {"kinds": ["Pod", "Job"]}})), "")
}

#[test]
fn a_job_that_fails_with_links_off_degrades_its_policy_until_it_is_deleted() {
    let env = TestEnv::new("failed-job");
    let _operator = admit_pods_and_jobs(&env);
    let one_try = json!({"spec": {"backoffLimit": 0}});
    env.create([workload("Job", "import").with(one_try).with_behaviour(Behaviour::FailsWithoutLinks)]);
    assert_contains(&env.wait_for_state("import", "Applied/Failing"), "create it again with enableServiceLinks: true");
    env.wait_for_condition("Degraded", "True", "Failing");
    env.kubectl("delete job/import");
    env.wait_for_condition("Degraded", "False", "NoneFailing");
}

#[test]
fn once_a_changed_pod_has_failed_the_webhook_leaves_its_successors_alone_until_a_retry() {
    let env = TestEnv::new("failed-pods");
    let owner = env.cluster.create(&env.name, &config_map("db", json!({})));
    let _operator = admit_pods_and_jobs(&env);
    let pod = |name: &str| -> Value {
        workload("Pod", name).with(controlled_by(&owner)).with_behaviour(Behaviour::CrashesWithoutLinks)
    };
    assert_eq!(env.cluster.create(&env.name, &pod("db-1")).links(), Some(false));
    env.wait_for_state("db", "Applied/Failing");
    let links_of_next_pod = || env.create_dry_run(&pod("next")).links();
    wait_eq("the next pod's links", links_of_next_pod, Some(true));

    env.delete("Pod/db-1");
    assert_eq!(env.cluster.create(&env.name, &pod("db-2")).links(), Some(true));
    env.wait_for_condition("Degraded", "False", "NoneFailing");
    let message = env.wait_for_state("db", "Skipped/Owned");
    env.run_command_in(&message, "To try once more");
    wait_eq("the next pod's links", links_of_next_pod, Some(false));
}

#[test]
fn diagnose_takes_no_evicted_pod_for_a_failure() {
    let env = TestEnv::new("evicted-pod");
    env.deploy([deployment("web")]);
    let pod = env.pods("web").remove(0);
    let killed = json!({"ready": false, "state": {"running": null, "terminated": {"exitCode": 137}}});
    let container = pod["status"]["containerStatuses"][0].clone().with(killed);
    let status = json!({"status": {"phase": "Failed", "reason": "Evicted", "containerStatuses": [container]}});
    env.patch(&format!("{}/status", pod.reference()), status);
    let report = env.servicelinks("diagnose deploy/web -o json");
    assert_eq!((report.code, report.json()["verdict"].text()), (0, "NotFailing"), "{report:?}");
}
