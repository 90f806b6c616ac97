//! Programs that pass their soak, and crash later.

use serde_json::{Value, json};

use super::{HAS_LINK, create_backend, with_script};
use crate::harness::objects::*;
use crate::harness::test_env::{TestEnv, state_of};
use crate::harness::{assert_contains, wait_eq};

#[test]
#[ignore = "needs a kubelet"]
fn a_program_that_crashes_only_after_its_soak_is_rolled_back() {
    let env = TestEnv::new("late-crash");
    create_backend(&env);
    env.deploy([with_script(deployment("web"), &format!("{HAS_LINK} && exec sleep 9999; sleep 20; exit 3"))]);
    env.create([policy("Enforce")]);
    let operator = env.start_operator("");
    assert_contains(&env.wait_for_state("web", "Applied/Verified"), "on probation until");
    assert_contains(&env.wait_for_state("web", "RolledBack/Crashed"), "crash loop");
    env.wait_for_ready_pods("web", true, 1);
    env.wait_for_events("RolledBack", 1);
    env.wait_for_condition("Stalled", "True", "TooManyFailures");
    env.wait_for_count(&operator, "RolledBack/Crashed", 1);
}

#[test]
#[ignore = "needs a kubelet"]
fn an_outage_of_a_shared_service_rolls_back_no_more_than_max_failures() {
    let env = TestEnv::new("shared-outage");
    let ports = json!({"spec": {"selector": {"app": "db"}, "ports": [{"port": 8080}]}});
    let address = env.cluster.create(&env.name, &service("db").with(ports))["spec"]["clusterIP"].take();
    let ignored = json!({"metadata": {"annotations": {"servicelinks.dev/ignore": "true"}}});
    env.deploy([with_script(deployment("db"), "exec httpd -f -p 8080 -h /etc").with(ignored)]);
    // With no endpoint, the Service refuses a connection at once.
    let script =
        format!("while wget -q -O /dev/null http://{}:8080/hostname; do sleep 3; done; exit 3", address.text());
    let names: Vec<_> = (0..10).map(|index| format!("client-{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let probe = with_script(
        workload("Pod", "probe"),
        &format!("until wget -O - http://{}:8080/hostname; do sleep 1; done", address.text()),
    );
    env.create([probe.with_pod_spec(json!({"restartPolicy": "Never"}))]);
    wait_eq("the Service to answer", || env.get("Pod/probe")["status"]["phase"].take(), "Succeeded");
    env.deploy(names.iter().map(|name| with_script(deployment(name), &script)));

    env.create([policy("Enforce").with(rollout_spec(json!({"maxConcurrent": 10, "maxFailures": 2})))]);
    let operator = env.start_operator("");
    let count = |states: &[&str]| {
        let is_counted = |row: &&Value| states.contains(&state_of(row).as_str());
        env.report_rows(&names).iter().filter(is_counted).count()
    };
    wait_eq("the verified workloads", || count(&["Applied/Verified"]), 10);

    env.kubectl("scale deployment/db --replicas 0");
    let undone = ["RollingBack", "RolledBack/Crashed"];
    wait_eq("the undone and the failing", || (count(&undone), count(&["Applied/Failing"])), (2, 8));
    env.wait_for_condition("Degraded", "True", "Failing");
    env.wait_for_count(&operator, "Applied/Failing", 8);

    env.kubectl("scale deployment/db --replicas 1");
    wait_eq("the held and the recovered", || (count(&["RolledBack/Crashed"]), count(&["Applied/Verified"])), (2, 8));
    env.wait_for_condition("Degraded", "False", "NoneFailing");
    assert_eq!(env.proxy.restarts().len(), 10 + 2);
}
