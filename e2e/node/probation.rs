//! Programs that come up with links off, and fail later.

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
fn an_outage_of_a_shared_service_sets_off_one_undo_which_does_not_cure() {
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

    env.create([policy("Enforce").with(rollout_spec(json!({"maxConcurrent": 10, "soakSeconds": 10})))]);
    let operator = env.start_operator("");
    let count = |states: &[&str]| {
        let is_counted = |row: &&Value| states.contains(&state_of(row).as_str());
        env.report_rows(&names).iter().filter(is_counted).count()
    };
    wait_eq("the verified workloads", || count(&["Applied/Verified"]), 10);

    env.kubectl("scale deployment/db --replicas 0");
    let undone = ["RolledBack/StillDown"];
    wait_eq("the undone and the failing", || (count(&undone), count(&["Applied/Failing"])), (1, 9));
    env.wait_for_condition("Degraded", "True", "Failing");
    env.wait_for_count(&operator, "Applied/Failing", 9);

    env.kubectl("scale deployment/db --replicas 1");
    wait_eq("the held and the recovered", || (count(&undone), count(&["Applied/Verified"])), (1, 9));
    env.wait_for_condition("Degraded", "False", "NoneFailing");
    assert_eq!(env.proxy.restarts().len(), 10 + 1);
}

/// A program that is well for as long as `/tmp/well` exists. With links off, it removes that after `seconds`.
fn falling_ill(workload: Value, seconds: u32, probe: &str) -> Value {
    let script = format!(
        "trap 'exit 0' TERM; touch /tmp/well; {HAS_LINK} || {{ sleep {seconds}; rm /tmp/well; }}; sleep 9999 & wait"
    );
    let check = json!({"exec": {"command": ["test", "-e", "/tmp/well"]}, "periodSeconds": 1, "timeoutSeconds": 10, "initialDelaySeconds": 1});
    with_script(workload, &script).with_container(json!({probe: check}))
}

#[test]
#[ignore = "needs a kubelet"]
fn pods_that_turn_unready_once_the_old_ones_have_gone_are_undone_after_a_soak() {
    let env = TestEnv::new("turns-unready");
    create_backend(&env);
    env.deploy([falling_ill(deployment("web"), 8, "readinessProbe")]);
    // Were the deadline what ends this, the test would time out.
    env.create([policy("Enforce").with(rollout_spec(json!({"soakSeconds": 15, "progressDeadlineSeconds": 3600})))]);
    let _operator = env.start_operator("");
    assert_contains(&env.wait_for_state("web", "RolledBack/ProgressDeadlineExceeded"), "It then recovered");
    env.wait_for_ready_pods("web", true, 1);
}

#[test]
#[ignore = "needs a kubelet"]
fn a_program_that_its_liveness_probe_stops_with_code_0_is_undone() {
    let env = TestEnv::new("liveness");
    create_backend(&env);
    env.deploy([
        falling_ill(deployment("web"), 5, "livenessProbe").with_pod_spec(json!({"terminationGracePeriodSeconds": 10}))
    ]);
    env.create([policy("Enforce")]);
    let _operator = env.start_operator("");
    assert_contains(&env.wait_for_state("web", "RolledBack/Crashed"), "exited with code 0");
}

#[test]
#[ignore = "needs a kubelet"]
fn a_late_undo_does_not_wait_for_the_slot_of_a_rollout_that_is_stuck() {
    let env = TestEnv::new("slot-taken");
    create_backend(&env);
    let probe = json!({"readinessProbe": {"exec": {"command": ["sh", "-c", HAS_LINK]}, "periodSeconds": 1, "timeoutSeconds": 10}});
    env.deploy([
        with_script(deployment("a"), &format!("{HAS_LINK} && exec sleep 9999; sleep 20; exit 3")),
        deployment("b").with_container(probe),
    ]);
    env.create([policy("Enforce").with(rollout_spec(json!({"progressDeadlineSeconds": 3600})))]);
    let _operator = env.start_operator("");
    env.wait_for_states(&[("a", "RolledBack/Crashed"), ("b", "RollingOut")]);
    assert_eq!(env.proxy.restarts(), ["a", "b", "a"]);
}

#[test]
#[ignore = "needs a kubelet"]
fn a_stuck_member_is_deleted_when_the_owner_runs_the_command_in_the_message() {
    let env = TestEnv::new("owners-patch");
    create_backend(&env);
    let script = format!("{HAS_LINK} || test `hostname` != db-0 || exit 3; exec sleep 9999");
    let probe = json!({"readinessProbe": {"exec": {"command": ["true"]}, "periodSeconds": 1, "timeoutSeconds": 10, "initialDelaySeconds": 2}});
    env.deploy([with_script(stateful_set("db"), &script).with_replicas(3).with_container(probe)]);
    env.create([policy("Enforce").with(rollout_spec(json!({"soakSeconds": 3})))]);
    let _operator = env.start_operator("");
    let message = env.wait_for_state("db", "Applied/Failing");
    assert_contains(&message, "only while half of its pods or more are failing");
    env.run_command_in(&message, "To get the links back");
    env.wait_for_ready_pods("db", true, 3);
    env.wait_for_condition("Degraded", "False", "NoneFailing");
}

#[test]
#[ignore = "needs a kubelet"]
fn a_workload_that_crashes_with_its_owners_false_does_not_count_as_done() {
    let env = TestEnv::new("owners-false");
    create_backend(&env);
    let web = with_script(deployment("web"), &format!("{HAS_LINK} && exec sleep 9999; sleep 3; exit 3"));
    env.apply(&web);
    env.wait_for_rollout("Deployment/web");
    env.create([policy("Audit")]);
    let _operator = env.start_operator("");
    env.wait_for_state("web", "Pending/Audit");
    env.apply(&web.with_links(false));
    env.wait_for_state("web", "Applied/Failing");
    env.wait_for_condition("Degraded", "True", "Failing");
    env.wait_for_condition("Complete", "False", "Failed");
    let status = env.servicelinks("status -o json").json();
    assert_eq!((&status["done"], &status["failed"]), (&json!(0), &json!(1)));
    assert!(env.proxy.restarts().is_empty());
}

#[test]
#[ignore = "needs a kubelet"]
fn a_stateful_set_with_no_rolling_update_block_is_brought_back_after_all_its_members_have_failed() {
    let env = TestEnv::new("bare-strategy");
    create_backend(&env);
    let strategy = json!({"spec": {"updateStrategy": {"type": "RollingUpdate"}}});
    let database = falling_ill(stateful_set("db"), 9999, "readinessProbe").with(strategy);
    // Without links, a member falls ill once the ConfigMap says so.
    let script = format!(
        "trap 'exit 0' TERM; touch /tmp/well; {HAS_LINK} || {{ until [ -e /signal/ill ]; do sleep 1; done; rm /tmp/well; }}; sleep 9999 & wait"
    );
    let volume =
        json!({"volumes": [{"name": "signal", "configMap": {"name": "signal"}}], "terminationGracePeriodSeconds": 2});
    let mount = json!({"volumeMounts": [{"name": "signal", "mountPath": "/signal"}]});
    env.create([config_map("signal", json!({}))]);
    env.deploy([with_script(database, &script).with_pod_spec(volume).with_container(mount)]);
    env.create([policy("Enforce")]);
    let _operator = env.start_operator("");
    env.wait_for_state("db", "Applied/Verified");

    env.patch("ConfigMap/signal", json!({"data": {"ill": ""}}));
    // The kubelet brings a volume up to date when its pod changes.
    env.kubectl("annotate pods --all signalled=true");
    assert_contains(&env.wait_for_state("db", "RolledBack/ProgressDeadlineExceeded"), "It then recovered");
    env.wait_for_ready_pods("db", true, 2);
}
