//! The operator is never green while a workload is broken, even one that it can't change or roll back.

use serde_json::{Value, json};

use super::prometheus::Prometheus;
use super::{HAS_LINK, create_backend, create_too_many_links, custom_owner, wait_for_log, with_script};
use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, wait_eq, wait_until};

#[test]
#[ignore = "needs a kubelet and Prometheus"]
fn the_size_alert_stays_on_while_the_pods_of_other_controllers_die_of_their_links() {
    let env = TestEnv::new("other-owners");
    env.deploy([deployment("migrated")]);
    create_too_many_links(&env);
    // These containers end soon, so they start again with the links even if the kubelet was late to hear of them.
    let short_lived = |workload| with_script(workload, "sleep 1");
    let by_rollout = custom_owner(&env, "argoproj.io", "Rollout", "canary");
    let by_database = custom_owner(&env, "db.example.com", "Database", "orders");
    env.create([
        short_lived(workload("ReplicaSet", "canary-abc")).with(by_rollout),
        short_lived(workload("Pod", "orders-1")).with(by_database),
        policy("Enforce"),
    ]);
    let operator = env.start_operator("");
    let prometheus = Prometheus::start(&env, &[&operator]);
    wait_for_log(&env, "pod/orders-1", "argument list too long");

    env.wait_for_states(&[("migrated", "Applied/Verified"), ("canary", "Skipped/Owned"), ("orders", "Skipped/Owned")]);
    env.wait_for_condition("WithinThresholds", "False", "OverLimit");
    operator.wait_for_metric("namespace_exposed_workloads", 2.0);
    wait_eq("the size alert", || prometheus.alerts("ServiceLinksOverLimit"), ["other-owners: firing"]);
    let scan = env.servicelinks("scan");
    assert_eq!(scan.code, 1, "{scan:?}");
    assert_contains(&scan.stdout, "servicelinks diagnose -n other-owners database/orders");
}

/// Enforces on the Deployment `web`, waits until its new pod runs unready, and returns its message once it is rolled back.
fn roll_back_unready_pod(env: &TestEnv) -> String {
    env.create([policy("Enforce")]);
    let operator = env.start_operator("");
    let is_new_and_running =
        |pod: &Value| pod.links() == Some(false) && pod["status"]["containerStatuses"][0]["ready"] == true;
    wait_until("a new pod to run", || env.pods("web"), |pods| pods.iter().any(is_new_and_running));
    env.wait_until_planned(&operator);
    env.wait_for_state("web", "RollingOut");
    env.patch_policy(json!({"rollout": {"progressDeadlineSeconds": 5}}));
    let message = env.wait_for_state("web", "RolledBack/ProgressDeadlineExceeded");
    env.wait_for_condition("Stalled", "True", "TooManyFailures");
    env.wait_for_count(&operator, "RolledBack/ProgressDeadlineExceeded", 1);
    message
}

#[test]
#[ignore = "needs a kubelet"]
fn a_native_sidecar_that_is_unready_without_its_link_is_rolled_back() {
    let env = TestEnv::new("sidecar");
    let probe = json!({"exec": {"command": ["sh", "-c", HAS_LINK]}, "periodSeconds": 2, "timeoutSeconds": 30});
    let image = deployment("web")["spec"]["template"]["spec"]["containers"][0]["image"].take();
    let sidecar = json!({"name": "proxy", "image": image, "restartPolicy": "Always", "readinessProbe": probe});
    create_backend(&env);
    env.deploy([deployment("web").with_pod_spec(json!({"initContainers": [sidecar]}))]);
    assert_contains(&roll_back_unready_pod(&env), "container proxy of pod web-");
}

#[test]
#[ignore = "needs a kubelet"]
fn a_pod_whose_readiness_gate_stays_false_is_rolled_back() {
    let env = TestEnv::new("gate");
    env.create(
        [deployment("web").with_pod_spec(json!({"readinessGates": [{"conditionType": "example.com/in-pool"}]}))],
    );
    let pods = wait_until("a pod", || env.pods("web"), |pods| !pods.is_empty());
    let open_gate = json!({"status": {"conditions": [{"type": "example.com/in-pool", "status": "True"}]}});
    env.kubectl(&format!("patch {} --subresource status -p {open_gate}", pods[0].reference()));
    env.wait_for_rollout("Deployment/web");
    assert_contains(&roll_back_unready_pod(&env), "readiness gate example.com/in-pool");
}

#[test]
#[ignore = "needs a kubelet"]
fn a_cron_job_gets_its_links_back_if_its_first_job_fails_without_them() {
    let env = TestEnv::new("cron");
    create_backend(&env);
    env.create([with_script(cron_job("needy"), HAS_LINK), with_script(cron_job("plain"), "true")]);
    for name in ["needy", "plain"] {
        env.run_job(name, &format!("{name}-before"));
    }
    env.create([policy("Enforce")]);
    let operator = env.start_operator("");
    env.wait_for_states(&[("needy", "Applied/Unverified"), ("plain", "Applied/Unverified")]);
    for name in ["needy", "plain"] {
        env.patch(&format!("CronJob/{name}"), json!({"spec": {"schedule": "* * * * *"}}));
    }
    let messages = env.wait_for_states(&[("needy", "RolledBack/JobFailed"), ("plain", "Applied/Verified")]);
    assert_contains(&messages[0], "BackoffLimitExceeded");
    assert_eq!(env.get("CronJob/needy").links(), None);
    env.wait_for_count(&operator, "RolledBack/JobFailed", 1);
    env.wait_for_condition("Ready", "True", "Reconciled");
}

#[test]
#[ignore = "needs a kubelet and Prometheus"]
fn a_release_and_a_new_workload_that_crash_raise_an_alert_and_an_idle_one_does_not() {
    let env = TestEnv::new("crashing-releases");
    let needy = |name| with_script(deployment(name), &format!("{HAS_LINK} && exec sleep 9999; exit 3"));
    create_backend(&env);
    env.deploy([needy("released")]);
    env.add_namespace("idle");
    env.cluster.create("idle", &policy("NextRollout"));
    // A container with no probe is ready for a moment before it crashes.
    let operator = env.start_with_webhook(policy("NextRollout").with(rollout_spec(json!({"soakSeconds": 30}))), "");
    let prometheus = Prometheus::start(&env, &[&operator]);
    env.cluster.create("idle", &needy("parked").with_replicas(0));
    operator.wait_for_metric("workloads{namespace=\"idle\",state=\"Applied\",reason=\"Unverified\"", 1.0);
    env.kubectl("set env deployment/released VERSION=2");
    env.create([needy("new")]);

    let messages = env.wait_for_states(&[("released", "Applied/Failing"), ("new", "Applied/Failing")]);
    assert_contains(&messages[0], "exited with code 3");
    env.wait_for_events("FailedWithLinksOff", 2);
    env.wait_for_condition("Degraded", "True", "Failing");
    env.wait_for_condition("Ready", "True", "Reconciled");
    env.wait_for_count(&operator, "Applied/Failing", 2);
    let alerts = || prometheus.alerts("ServiceLinksFailingWithLinksOff");
    wait_eq("the alert", alerts, ["crashing-releases: firing"]);
    env.proxy.assert_no_restarts();

    for message in &messages {
        let (_, command) = message.split_once("To get the links back: kubectl ").unwrap();
        env.kubectl(&command.replace('\'', ""));
    }
    env.wait_for_condition("Degraded", "False", "NoneFailing");
    wait_until("the alert to end", alerts, Vec::is_empty);
}

/// Makes the API server turn links off in every Pod of the namespace, with no help from the operator.
fn turn_links_off_in_every_pod(env: &TestEnv) {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": kind, "metadata": {"name": env.name}, "spec": spec});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let selector = json!({"matchLabels": {"test-env": env.name}});
    let expression = "Object{spec: Object.spec{enableServiceLinks: false}}";
    let spec = json!({
        "matchConstraints": {"namespaceSelector": selector, "resourceRules": [rule]},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}],
    });
    env.apply_server_side(&object("MutatingAdmissionPolicy", spec));
    env.apply_server_side(&object("MutatingAdmissionPolicyBinding", json!({"policyName": env.name})));
    wait_eq("a new pod's links", || env.create_dry_run(&workload("Pod", "probe")).links(), Some(false));
}

#[test]
#[ignore = "needs a kubelet"]
fn workloads_whose_pods_already_have_links_off_are_not_exposed_and_not_restarted() {
    let env = TestEnv::new("already-off");
    turn_links_off_in_every_pod(&env);
    env.create([service("redis")]);
    env.deploy([
        with_script(deployment("collides"), "test ${REDIS_PORT:-6379} -gt 0 && exec sleep 9999"),
        deployment("dependent").with_container(env_value("${REDIS_SERVICE_HOST}")),
    ]);
    env.create([policy("Enforce")]);
    let operator = env.start_operator("");
    env.wait_for_states(&[("collides", "Compliant/PodsAlreadyOff"), ("dependent", "Compliant/PodsAlreadyOff")]);
    env.wait_for_complete();
    env.wait_for_count(&operator, "Compliant/PodsAlreadyOff", 2);
    assert_eq!(operator.metric("namespace_exposed_workloads"), Some(0.0));
    let report = env.report();
    let findings = report["status"]["findings"].items().iter();
    let findings: Vec<_> =
        findings.map(|found| ["name", "rule", "severity"].map(|field| found[field].text())).collect();
    assert_eq!(findings, [["dependent", "link-dependency", "warning"]]);
    env.proxy.assert_no_restarts();
}
