//! A cluster that is set up wrongly, or refuses the operator. Each case gets one clear message and
//! a backoff, and the operator recovers with no help once the cause is gone.

use serde_json::{Value, json};

use crate::harness::cluster::Cluster;
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::{Call, Fault};
use crate::harness::test_env::TestEnv;
use crate::harness::{RUNTIME, assert_contains, http_get, servicelinks, tls, wait_eq, wait_until};

#[track_caller]
fn assert_logged_once(operator: &Operator, text: &str) {
    assert_eq!(operator.warnings(text).len(), 1, "{text:?} in {:#?}", operator.warnings(""));
}

#[test]
fn missing_crds_are_logged_once_and_only_hold_up_the_operator() {
    let env = TestEnv::in_cluster(Cluster::start(&[("NO_CONTROLLERS", "1")]), "no-crds");
    let operator = env.spawn_operator("");
    operator.wait_for_metric_above("watch_errors_total{resource=\"servicelinkpolicies\"", 2.0);
    let (code, body) = http_get(&operator.admin, "/readyz").unwrap();
    assert_eq!(code, 503, "{body}");
    assert_contains(&body, "the CRDs are not installed");
    assert_logged_once(&operator, "CRDs");
    assert_eq!(http_get(&operator.admin, "/healthz").unwrap().0, 200);
    assert_eq!(env.servicelinks("scan -o json").json()["warnings"], json!([]), "scan needs nothing installed");
    let plan = format!("plan -o json --policy - -n no-crds --kubeconfig {}", env.cluster.kubeconfig());
    let plan = servicelinks(&plan, &policy("Enforce").to_string());
    assert_eq!((plan.code, plan.stderr.as_str()), (0, ""), "nor does plan");

    env.cluster.install_crds();
    env.create([policy("Audit")]);
    env.wait_for_condition("Ready", "True", "Reconciled");
}

#[test]
fn an_unreachable_api_server_is_logged_once() {
    let env = TestEnv::new("unreachable");
    env.create([policy("Audit")]);
    // The socket is bound, so that nothing else takes its port, but it does not listen yet.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let operator = env.spawn_operator_at(&format!("http://{}", socket.local_addr().unwrap()), "");
    operator.wait_for_metric_above("watch_errors_total{resource=\"services\"", 2.0);
    assert_logged_once(&operator, "\"message\":\"can't reach the API server at");
    assert_logged_once(&operator, "can't take or renew the Lease");

    env.proxy.serve(RUNTIME.block_on(async { socket.listen(64) }).unwrap());
    env.wait_for_condition("Ready", "True", "Reconciled");
}

/// Whether the operator's service account may do something, such as `list pods`.
fn may(env: &TestEnv, action: &str) -> bool {
    env.try_kubectl(&format!("auth can-i {action} --as system:serviceaccount:{0}-system:{0}", env.name)).code == 0
}

#[test]
fn an_audit_only_install_may_change_no_workload() {
    let env = TestEnv::with_chart_values("audit-only", "auditOnly=true");
    for action in ["patch deployments", "patch cronjobs", "delete pods", "get secrets"] {
        assert!(!may(&env, action), "it may {action}");
    }
    assert!(may(&env, "list pods"));
}

#[test]
fn a_missing_permission_to_watch_shows_in_the_policys_status() {
    let env = TestEnv::new("no-watch");
    let role = "ClusterRole/no-watch";
    let rules = env.get(role)["rules"].take();
    env.patch(role, json!([{"op": "replace", "path": "/rules/0/resources", "value": ["namespaces", "services"]}]));
    wait_eq("the permission to list ConfigMaps", || may(&env, "list configmaps"), false);
    env.create([deployment("web"), policy("Enforce")]);
    let operator = env.spawn_operator("");
    assert_contains(&env.wait_for_condition("Ready", "False", "WatchRefused"), "list and watch configmaps");

    env.patch(role, json!({"rules": rules}));
    env.wait_for_state("web", "Applied/Verified");
    assert_logged_once(&operator, "configmaps");
}

#[test]
fn a_missing_permission_to_patch_shows_in_the_policys_status() {
    let env = TestEnv::with_chart_values("no-patch", "auditOnly=true");
    env.create([deployment("web"), policy("Enforce")]);
    let operator = env.start_operator("");
    let message = env.wait_for_condition("Complete", "False", "PatchRefused");
    assert_contains(&message, "cannot patch resource \"deployments\"");

    env.patch("ClusterRole/no-patch", json!([{"op": "add", "path": "/rules/1/verbs/-", "value": "patch"}]));
    env.wait_for_state("web", "Applied/Verified");
    assert_logged_once(&operator, "cannot patch");
}

/// Installs a validating webhook that denies every update of the Deployment `a`.
fn freeze_deployment_a(env: &TestEnv) {
    let deny = |body: String| async move {
        let uid = body.parse::<Value>().unwrap()["request"]["uid"].take();
        let response = json!({"uid": uid, "allowed": false, "status": {"message": "frozen until Monday"}});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        ([("content-type", "application/json")], review.to_string())
    };
    let webhook = json!({
        "name": "freeze.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": tls::serve_webhook(axum::Router::new().fallback(deny)),
        "namespaceSelector": {"matchLabels": {"test-env": env.name}},
        "matchConditions": [{"name": "a", "expression": "request.name == 'a'"}],
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]}],
    });
    env.create([
        json!({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": env.name}, "webhooks": [webhook]}),
    ]);
    let dry_run = env.path("Deployment/a") + "?dryRun=All";
    let scale = || env.cluster.call("PATCH", &dry_run, Some(&json!({"spec": {"replicas": 2}})));
    wait_until("an update to be denied", scale, Result::is_err).unwrap_err();
}

#[test]
fn a_refused_patch_is_shown_and_holds_up_no_other_workload() {
    let env = TestEnv::new("denied");
    env.create(["a", "b", "c"].map(deployment));
    freeze_deployment_a(&env);
    env.proxy.inject(Fault::Fail(409), |call| call.is_restart() && call.name() == "b");
    env.create([policy("Enforce")]);
    let _operator = env.start_operator("");
    let messages =
        env.wait_for_states(&[("a", "Pending/PatchRefused"), ("b", "Pending/PatchRefused"), ("c", "Applied/Verified")]);
    assert_contains(&messages[0], "frozen until Monday");

    env.delete("ValidatingWebhookConfiguration/denied");
    env.proxy.clear_faults();
    env.wait_for_complete();
}

#[test]
fn a_refused_patch_is_retried_with_a_backoff_and_logged_once() {
    let env = TestEnv::new("denied-again");
    env.create([deployment("a")]);
    freeze_deployment_a(&env);
    env.create([policy("Enforce")]);
    let operator = env.start_operator("");
    env.proxy.wait_for_calls("the patch", 2, Call::is_restart);
    // With no backoff, each pass would try again.
    env.wait_for_passes(&operator, 10);
    let attempts = env.proxy.calls(Call::is_restart);
    assert!(attempts.len() < 7, "it does not back off: {attempts:#?}");
    assert_logged_once(&operator, "frozen until Monday");
}

#[test]
fn a_ledger_of_a_later_release_is_left_as_it_is() {
    let env = TestEnv::new("later");
    let ledger = json!({"version": 99, "entries": {"x": {"new": true}}});
    let report = json!({"apiVersion": "servicelinks.dev/v1alpha1", "kind": "ServiceLinkReport", "metadata": {"name": "servicelinks"}, "ledger": ledger});
    env.create([report, deployment("web"), policy("Enforce")]);
    let operator = env.start_operator("");
    assert_contains(&env.wait_for_condition("Stalled", "True", "LedgerUnreadable"), "version 99");
    env.wait_until_planned(&operator);
    assert_eq!(env.report()["ledger"], ledger);
    env.proxy.assert_no_restarts();
}
