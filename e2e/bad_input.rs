//! Bad policies and a hostile set-up: one clear message, a backoff, and recovery with no help.

use serde_json::json;

use crate::harness::cluster::Cluster;
use crate::harness::objects::*;
use crate::harness::proxy::{Call, Fault};
use crate::harness::scene::Scene;
use crate::harness::{RUNTIME, http_get, until, wait};

#[test]
fn the_api_server_fills_in_defaults_and_names_the_field_of_a_bad_policy() {
    let scene = Scene::new("schema");
    let window = |fields| json!({"rollout": {"windows": [json!({"start": "01:00", "end": "02:00"}).with(fields)]}});
    for (spec, field) in [
        (json!({"mode": null}), "spec.mode"),
        (json!({"mode": "enforce"}), "spec.mode"),
        (json!({"kinds": ["ReplicaSet"]}), "spec.kinds[0]"),
        (json!({"kinds": []}), "spec.kinds"),
        (json!({"rollout": {"maxConcurrent": 0}}), "spec.rollout.maxConcurrent"),
        (json!({"thresholds": {"variables": {"warning": 3000}}}), "spec.thresholds.variables.warning"),
        (
            json!({"workloadSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}),
            "spec.workloadSelector.matchExpressions[0].values",
        ),
        (window(json!({"start": "25:00"})), "spec.rollout.windows[0].start"),
        (window(json!({"end": "01:00"})), "spec.rollout.windows[0].end"),
        (
            json!({"sysctls": {"forbidden": ["net.*"], "allowedUnsafe": ["net.core.somaxconn"]}}),
            "spec.sysctls.allowedUnsafe",
        ),
        (json!({"disabledRules": ["nope"]}), "spec.disabledRules[0]"),
    ] {
        let refusal = scene
            .cluster
            .call("POST", &scene.path("ServiceLinkPolicy/"), Some(&policy("Audit").with(json!({"spec": spec}))))
            .unwrap_err();
        assert!(refusal.to_string().contains(&format!("{field}:")), "{refusal}");
    }
    assert!(
        scene
            .feed("create -f -", &policy("Audit").with(json!({"kind": "ClusterServiceLinkPolicy"})))
            .err
            .contains("spec.namespaceSelector")
    );

    scene.create([policy("Audit").with(json!({"spec": {"kinds": null, "rollout": null}}))]);
    let stored = scene.get("ServiceLinkPolicy/links");
    let rollout = json!({"maxConcurrent": 1, "soakSeconds": 60, "progressDeadlineSeconds": 600, "maxFailures": 1, "downtime": "Forbid", "windows": []});
    assert_eq!(
        (&stored["spec"]["rollout"], &stored["spec"]["kinds"]),
        (&rollout, &json!(["Deployment", "StatefulSet"]))
    );
    assert_eq!(
        (&stored["spec"]["thresholds"]["variables"]["critical"], &stored["status"]["observedGeneration"]),
        (&json!(2500), &json!(-1))
    );
    scene.kubectl("apply --dry-run=server -f config/samples");
    assert!(scene.kubectl("explain slp.spec.rollout.soakSeconds").contains("must stay ready"));
}

#[test]
fn an_unknown_time_zone_stalls_that_policy_alone() {
    let scene = Scene::new("zone");
    let window = |zone| json!({"rollout": {"windows": [{"start": "00:00", "end": "24:00", "timeZone": zone}]}});
    let other = policy("Enforce").with(json!({"metadata": {"name": "other"}, "spec": {"priority": -1}}));
    scene.create([
        deployment("web"),
        stateful_set("store"),
        other,
        policy("Enforce")
            .with(json!({"spec": window("Mars/Olympus")}))
            .with(json!({"spec": {"kinds": ["Deployment"]}})),
    ]);
    let _operator = scene.start("");
    assert!(
        scene
            .condition("Stalled", "True", "InvalidSpec")
            .starts_with("spec.rollout.windows[0].timeZone: \"Mars/Olympus\"")
    );
    scene.expect(&[("store", "Applied/Verified"), ("web", "Pending/Suspended")]);
    scene.set(window("America/Lima"));
    scene.expect(&[("web", "Applied/Verified")]);
}

#[test]
fn missing_crds_are_said_once() {
    let scene = Scene::within(Cluster::start(&[("NO_CONTROLLERS", "1")]), "no-crds", None);
    let operator = scene.spawn("");
    wait("a few tries", || operator.metric("watch_errors_total{resource=\"servicelinkpolicies\"") >= Some(3.0));
    let (code, body) = http_get(&operator.admin, "/readyz").unwrap();
    assert!(code == 503 && body.contains("the CRDs are not installed"), "{body}");
    assert_eq!((operator.warnings("CRDs").len(), http_get(&operator.admin, "/healthz").unwrap().0), (1, 200));
    assert_eq!(scene.cli("scan -o json").json()["warnings"], json!([]), "scan needs nothing installed");
    scene.cluster.install_crds();
    scene.create([policy("Audit")]);
    scene.condition("Ready", "True", "Reconciled");
}

#[test]
fn an_unreachable_api_server_is_said_once() {
    let scene = Scene::new("unreachable");
    scene.create([policy("Audit")]);
    // Bound, so that nothing else takes the port, but not yet listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let operator = scene.spawn_at(&format!("http://{}", socket.local_addr().unwrap()), "");
    wait("a few tries", || operator.metric("watch_errors_total{resource=\"services\"") >= Some(3.0));
    assert_eq!(operator.warnings("can't reach the API server at").len(), 1, "{:?}", operator.warnings(""));

    scene.proxy.serve(RUNTIME.block_on(async { socket.listen(64) }).unwrap());
    scene.condition("Ready", "True", "Reconciled");
}

#[test]
fn missing_permissions_show_in_status() {
    let scene = Scene::within(Cluster::shared(), "rights", Some("auditOnly=true"));
    let rules = scene.get("ClusterRole/rights")["rules"].take();
    let can = |verb: &str| {
        scene.feed(&format!("auth can-i {verb} --as system:serviceaccount:rights-system:rights"), &json!({})).code == 0
    };
    assert!(
        !can("patch deployments")
            && !can("patch cronjobs")
            && !can("delete pods")
            && !can("get secrets")
            && can("list pods")
    );
    scene.patch(
        "ClusterRole/rights",
        json!([{"op": "replace", "path": "/rules/0/resources", "value": ["namespaces", "services"]}]),
    );
    wait("the right to go", || !can("list configmaps"));
    scene.create([deployment("web"), policy("Enforce")]);
    let operator = scene.spawn("");
    assert!(scene.condition("Ready", "False", "WatchRefused").contains("list and watch configmaps"));

    scene.patch("ClusterRole/rights", json!({"rules": rules}));
    assert!(scene.condition("Complete", "False", "PatchRefused").contains("cannot patch resource \"deployments\""));
    scene.patch("ClusterRole/rights", json!([{"op": "add", "path": "/rules/1/verbs/-", "value": "patch"}]));
    scene.expect(&[("web", "Applied/Verified")]);
    assert_eq!((operator.warnings("configmaps").len(), operator.warnings("cannot patch").len()), (1, 1));
}

#[test]
fn a_denied_patch_is_shown_backs_off_and_holds_up_no_other() {
    let scene = Scene::new("denied");
    scene.create([deployment("a"), deployment("b"), deployment("c")]);
    let review = |body: String| async move {
        let uid = serde_json::from_str::<serde_json::Value>(&body).unwrap()["request"]["uid"].take();
        let response = json!({"uid": uid, "allowed": false, "status": {"message": "frozen until Monday"}});
        (
            [("content-type", "application/json")],
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string(),
        )
    };
    let client = crate::webhook_server::serve_tls(axum::Router::new().fallback(review));
    let hook = json!({
        "name": "freeze.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client,
        "namespaceSelector": {"matchLabels": {"scene": "denied"}}, "matchConditions": [{"name": "a", "expression": "request.name == 'a'"}],
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]}],
    });
    scene.create([
        json!({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "denied"}, "webhooks": [hook]}),
    ]);
    wait("the other webhook", || {
        scene
            .cluster
            .call("PATCH", &(scene.path("Deployment/a") + "?dryRun=All"), Some(&json!({"spec": {"replicas": 2}})))
            .is_err()
    });
    scene.proxy.set(|call| if call.is_restart() && call.name() == "b" { Fault::Fail(409) } else { Fault::None });
    scene.create([policy("Enforce")]);
    let operator = scene.start("");
    assert!(
        scene
            .expect(&[("a", "Pending/PatchRefused"), ("b", "Pending/PatchRefused"), ("c", "Applied/Verified")])
            .contains("frozen until Monday")
    );

    let is_a = |call: &Call| call.is_restart() && call.name() == "a";
    until("a second try", || scene.proxy.calls(is_a).len(), |tries| *tries >= 2);
    scene.prod(&operator);
    assert!(scene.proxy.calls(is_a).len() < 7, "it backs off");
    assert_eq!(operator.warnings("frozen until Monday").len(), 1);
    scene.delete("ValidatingWebhookConfiguration/denied");
    scene.proxy.heal();
    scene.complete();
}

#[test]
fn a_ledger_of_a_later_release_is_left_as_it_is() {
    let scene = Scene::new("later");
    let ledger = json!({"version": 2, "entries": {"x": {"new": true}}});
    let report = json!({"apiVersion": "servicelinks.dev/v1alpha1", "kind": "ServiceLinkReport", "metadata": {"name": "servicelinks"}, "ledger": ledger});
    scene.create([report, deployment("web"), policy("Enforce")]);
    let operator = scene.start("");
    assert!(scene.condition("Stalled", "True", "LedgerUnreadable").contains("version 2"));
    scene.prod(&operator);
    assert!(scene.report()["ledger"] == ledger && scene.proxy.restarts().is_empty());
}
