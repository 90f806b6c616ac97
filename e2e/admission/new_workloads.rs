//! What the webhook does to new objects, and what happens when it can't be reached.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::Fault;
use crate::harness::test_env::{TestEnv, WEBHOOK_FLAG};
use crate::harness::{assert_contains, signal, wait_eq, wait_until};

#[test]
fn a_new_workload_of_a_selected_kind_gets_links_off_with_no_restart() {
    let env = TestEnv::new("new-workloads");
    env.create([config_map("plain", json!({"A": "b"}))]);
    let kinds = json!({"spec": {"kinds": ["Deployment", "StatefulSet", "DaemonSet", "CronJob", "Job"]}});
    let _operator = env.start_with_webhook(policy("Enforce").with(kinds), "");
    let web =
        deployment("web").with_container(env_value("$(KUBERNETES_SERVICE_HOST)")).with_container(env_from("plain"));
    for (object, links) in [
        (web, Some(false)),
        (stateful_set("store"), Some(false)),
        (workload("DaemonSet", "agent"), Some(false)),
        (workload("CronJob", "nightly"), Some(false)),
        (workload("Job", "once"), Some(false)),
        (workload("Pod", "not-selected"), Some(true)),
        (deployment("explicit").with_links(true), Some(true)),
    ] {
        assert_eq!(env.cluster.create(&env.name, &object).links(), links, "{object}");
    }
    env.wait_for_states(&[("web", "Applied/Verified"), ("store", "Applied/Verified")]);
    assert_eq!(env.revision_count("Deployment/web"), 1);
    env.proxy.assert_no_restarts();
}

#[test]
fn a_new_workload_that_may_need_a_link_keeps_its_links() {
    let env = TestEnv::new("may-need-links");
    let _operator = env.start_with_webhook(policy("Enforce"), "");
    for object in [
        deployment("before-its-service").with_container(env_value("$(DB_SERVICE_HOST)")),
        deployment("before-its-config-map").with_container(env_from("later")),
    ] {
        assert_eq!(env.create_dry_run(&object).links(), None, "{object}");
    }
}

#[test]
fn a_workload_with_no_room_for_our_annotation_deploys_unchanged() {
    let env = TestEnv::new("full-annotations");
    let _operator = env.start_with_webhook(policy("NextRollout"), "");
    let with_annotation =
        |bytes| deployment("web").with(json!({"metadata": {"annotations": {"a": "x".repeat(bytes)}}}));
    assert_eq!(env.create_dry_run(&with_annotation(255 << 10)).links(), Some(false));
    assert_eq!(env.create_dry_run(&with_annotation((256 << 10) - 1)).links(), None);
}

#[test]
fn the_operators_own_rollback_and_restore_pass_its_webhook() {
    let env = TestEnv::new("own-writes");
    env.create([deployment("a"), deployment("b").with_behaviour(Behaviour::CrashesWithoutLinks)]);
    let _operator = env.start_with_webhook(policy("Enforce").with(rollout_spec(json!({"maxFailures": 2}))), "");
    env.wait_for_states(&[("a", "Applied/Verified"), ("b", "RolledBack/Crashed")]);
    env.create([deployment("new")]);
    env.patch_policy(json!({"mode": "Restore"}));
    env.wait_for_states(&[("a", "Compliant"), ("new", "Compliant")]);
    for deployment in env.list("Deployment") {
        assert_eq!(deployment.links(), None, "{}", deployment.reference());
    }
}

fn admit_pods_and_jobs(env: &TestEnv) -> Operator {
    env.start_with_webhook(policy("NextRollout").with(json!({"spec": {"kinds": ["Pod", "Job"]}})), "")
}

#[test]
fn a_new_pod_gets_links_off_unless_it_needs_or_asks_for_them() {
    let env = TestEnv::new("new-pods");
    let parent = env.cluster.create(&env.name, &config_map("parent", json!({})));
    let _operator = admit_pods_and_jobs(&env);
    for (pod, links) in [
        (workload("Pod", "bare"), false),
        (workload("Pod", "of-another").with(controlled_by(&parent)), false),
        (workload("Pod", "dependent").with_container(env_value("$DB_SERVICE_HOST")), true),
    ] {
        assert_eq!(env.cluster.create(&env.name, &pod).links(), Some(links), "{pod}");
    }
    let explicit = workload("Pod", "explicit").with_links(true);
    assert_eq!(env.kubectl_with_input("apply --server-side -o json -f -", &explicit).json().links(), Some(true));
    let applied = workload("Pod", "applied").with_links(true);
    assert_eq!(env.kubectl_with_input("apply -o json -f -", &applied).json().links(), Some(true));
}

#[test]
fn a_deployments_pods_are_set_only_if_another_controller_owns_the_deployment() {
    let env = TestEnv::new("owned-pods");
    let parent = env.cluster.create(&env.name, &config_map("parent", json!({})));
    env.create([
        deployment("free").with_replicas(0),
        deployment("owned").with(controlled_by(&parent)).with_replicas(0),
    ]);
    let _operator = admit_pods_and_jobs(&env);
    env.kubectl("scale deployments --all --replicas 1");
    for (name, links) in [("free", true), ("owned", false)] {
        env.wait_for_rollout(&format!("Deployment/{name}"));
        assert_eq!(env.pods(name)[0].links(), Some(links), "{name}");
    }
}

#[test]
fn an_existing_pod_or_job_is_never_changed_even_if_an_admin_widens_the_webhooks_rules() {
    let env = TestEnv::new("old-pods");
    env.create([workload("Pod", "old"), workload("Job", "old")]);
    let operator = admit_pods_and_jobs(&env);
    let configuration = "MutatingWebhookConfiguration/old-pods";
    let rules = env.get(configuration)["webhooks"][0]["rules"].to_string().replace("[\"CREATE\"]", "[\"*\"]");
    let rules: Value = rules.parse().unwrap();
    env.patch(configuration, json!([{"op": "replace", "path": "/webhooks/0/rules", "value": rules}]));

    let reviews_before = operator.metric("admission_reviews_total").unwrap();
    let update_both = || {
        assert_eq!(env.patch("Pod/old", json!({"spec": {"activeDeadlineSeconds": 9000}})).links(), Some(true));
        assert_eq!(env.patch("Job/old", json!({"metadata": {"labels": {"a": "b"}}})).links(), None);
        operator.metric("admission_reviews_total").unwrap() - reviews_before
    };
    wait_until("several updates to be reviewed", update_both, |reviews| *reviews > 3.0);
}

fn links_of_a_new_deployment(env: &TestEnv) -> Option<bool> {
    env.create_dry_run(&deployment("new")).links()
}

#[test]
fn workloads_deploy_unchanged_until_the_operator_has_listed_the_cluster() {
    let env = TestEnv::new("still-listing");
    env.create([policy("NextRollout")]);
    env.proxy.inject(Fault::Fail(503), |call| call.url.starts_with("/api/v1/services"));
    let operator = env.spawn_operator(WEBHOOK_FLAG);
    env.install_webhook(&operator);
    let deploy = || {
        assert_eq!(links_of_a_new_deployment(&env), None);
        operator.metric("admission_reviews_total")
    };
    wait_until("a review", deploy, |reviews| *reviews > Some(0.0));
    env.proxy.clear_faults();
    wait_eq("a new Deployment's field", || links_of_a_new_deployment(&env), Some(false));
}

#[test]
fn workloads_deploy_unchanged_while_the_operator_is_hung_or_dead() {
    let env = TestEnv::new("fail-open");
    let operator = env.start_with_webhook(policy("NextRollout"), "");
    wait_eq("a new Deployment's field", || links_of_a_new_deployment(&env), Some(false));
    signal(operator.pid(), "STOP");
    assert_eq!(links_of_a_new_deployment(&env), None, "while it is hung");
    operator.kill();
    assert_eq!(links_of_a_new_deployment(&env), None, "once it is dead");
}

#[test]
fn next_rollout_is_stalled_if_the_operator_serves_no_webhook() {
    let env = TestEnv::new("no-webhook");
    env.create([policy("NextRollout")]);
    let _operator = env.start_operator("");
    assert_contains(&env.wait_for_condition("Stalled", "True", "WebhookUnavailable"), "--webhook-addr");
}

#[test]
fn next_rollout_is_stalled_until_the_api_server_reaches_the_webhook() {
    let env = TestEnv::new("unrouted-webhook");
    env.create([policy("NextRollout")]);
    let operator = env.start_operator(&format!("{WEBHOOK_FLAG} --request-timeout 3s"));
    wait_until(
        "the probe to fail",
        || env.wait_for_condition("Stalled", "True", "WebhookUnavailable"),
        |message| message.contains("does not reach it"),
    );
    env.install_webhook(&operator);
    env.wait_for_condition("Ready", "True", "Reconciled");
}
