//! What the webhook does to the writes that a real API server sends it.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::Fault;
use crate::harness::scene::Scene;
use crate::harness::{signal, wait};
use crate::owners::helm_release;

pub const WEBHOOK: &str = "--webhook-addr 127.0.0.1:0";

/// The policy is in force, and the webhook answers.
pub fn admitting(scene: &Scene, policy: Value, flags: &str) -> Operator {
    scene.create([policy]);
    let operator = scene.start(&format!("{WEBHOOK} {flags}"));
    scene.route_webhook(&operator);
    wait("the webhook", || scene.webhook_answers());
    operator
}

fn release(workload: Value, tag: &str) -> Value {
    workload.container(json!({"image": format!("app:{tag}")}))
}

#[test]
fn a_new_workload_is_born_with_links_off_unless_it_may_need_them() {
    let scene = Scene::new("born");
    scene.create([config_map("plain", json!({"A": "b"}))]);
    let kinds = json!({"spec": {"kinds": ["Deployment", "StatefulSet", "DaemonSet", "CronJob", "Job"]}});
    let operator = admitting(&scene, policy("Enforce").with(kinds), "");
    let from = |name| json!({"envFrom": [{"configMapRef": {"name": name}}]});
    for (object, links) in [
        (deployment("web").container(reads("$(KUBERNETES_SERVICE_HOST)")).container(from("plain")), Some(false)),
        (stateful_set("store"), Some(false)),
        (workload("DaemonSet", "agent"), Some(false)),
        (workload("CronJob", "nightly"), Some(false)),
        (workload("Job", "once"), Some(false)),
        (workload("Pod", "not-selected"), Some(true)),
        (deployment("explicit").pod(json!({"enableServiceLinks": true})), Some(true)),
    ] {
        assert_eq!(scene.cluster.create(&scene.name, &object).links(), links, "{object}");
    }
    for object in
        [deployment("early").container(reads("$(DB_SERVICE_HOST)")), deployment("unseen").container(from("later"))]
    {
        assert_eq!(scene.feed("create --dry-run=server -o json -f -", &object).json().links(), None, "{object}");
    }
    scene.expect(&[("web", "Applied/Verified"), ("store", "Applied/Verified")]);
    assert_eq!((scene.revisions("Deployment/web"), scene.proxy.restarts().len()), (1, 0));

    // A release that comes to need a link gets it at once, with no second restart.
    scene.create([service("db")]);
    operator.wait_metric("namespace_services", 1.0);
    assert_eq!(scene.patch("Deployment/web", deployment("web").container(reads("$(DB_SERVICE_HOST)"))).links(), None);
    scene.expect(&[("web", "Skipped/Dependent")]);
}

#[test]
fn only_a_release_changes_the_field() {
    let scene = Scene::new("release");
    let deploy = |tag: &str| {
        scene.feed("apply -f -", &release(deployment("client"), tag)).ok();
        scene.feed("apply --server-side -f -", &release(deployment("server"), tag)).ok();
        scene.feed("replace -f -", &release(deployment("replaced"), tag)).ok();
        helm_release(&scene, &release(deployment("helm"), tag));
    };
    let all_have = |links, revisions| {
        for object in ["Deployment/client", "Deployment/server", "Deployment/replaced", "Deployment/helm"] {
            scene.rolled_out(object);
            assert_eq!((scene.get(object).links(), scene.revisions(object)), (links, revisions), "{object}");
        }
    };
    let fidget = |tag: &str| {
        scene.kubectl(&format!("annotate deployments --all --overwrite note={tag}"));
        scene.kubectl(&format!("scale deployments --all --replicas {}", tag.len()));
        deploy(tag);
    };
    scene.create([release(deployment("replaced"), "1"), deployment("restarted")]);
    deploy("1");
    let _operator = admitting(&scene, policy("NextRollout"), "");
    fidget("1");
    all_have(None, 1);
    scene.kubectl("rollout restart deployment/restarted");
    scene.expect(&[("restarted", "Pending/NextRollout")]);
    assert_eq!(scene.get("Deployment/restarted").links(), None);

    deploy("22");
    all_have(Some(false), 2);
    fidget("22");
    all_have(Some(false), 2);
    scene.expect(&["client", "server", "replaced", "helm"].map(|name| (name, "Applied/Verified")));

    assert_eq!(scene.feed("diff -f -", &release(deployment("client"), "22")).ok(), "");
    assert_eq!(scene.feed("diff --server-side -f -", &release(deployment("server"), "22")).ok(), "");
    scene.kubectl("rollout restart deployment/client");
    assert_eq!(scene.get("Deployment/client").links(), Some(false));
    scene
        .feed("apply --server-side -f -", &release(deployment("server"), "22").pod(json!({"enableServiceLinks": true})))
        .ok();
    scene.expect(&[("server", "Skipped/Explicit")]);
    scene.condition("Ready", "True", "Reconciled");
    assert!(scene.proxy.restarts().is_empty());
}

#[test]
fn a_release_right_after_an_undo_keeps_its_links_though_the_ledger_lags() {
    let scene = Scene::new("lagging");
    let deploy = |tag| {
        scene.feed("apply -f -", &release(deployment("web"), tag)).ok();
        scene.rolled_out("Deployment/web");
    };
    deploy("1");
    let _operator = admitting(&scene, policy("NextRollout"), "");
    deploy("2");
    scene.expect(&[("web", "Applied/Verified")]);
    scene.proxy.set(|call| if call.method == "PUT" { Fault::Fail(503) } else { Fault::None });
    scene.kubectl("rollout undo deployment/web");
    deploy("3");
    assert_eq!(scene.get("Deployment/web").links(), None);
    scene.proxy.heal();
    scene.expect(&[("web", "RemovedByOwner")]);
}

#[test]
fn a_rollback_gets_the_old_revision_itself_and_is_left_so() {
    let scene = Scene::new("revert");
    let workloads = [
        ("Deployment/undone", deployment("undone")),
        ("StatefulSet/set", stateful_set("set")),
        ("Deployment/reverted", deployment("reverted")),
    ];
    let deploy = |tag| {
        for (object, workload) in &workloads {
            scene.feed("apply -f -", &release(workload.clone(), tag)).ok();
            scene.rolled_out(object);
        }
    };
    deploy("1");
    let _operator = admitting(&scene, policy("NextRollout"), "");
    deploy("2");
    scene.expect(&["undone", "set", "reverted"].map(|name| (name, "Applied/Verified")));
    scene.kubectl("rollout undo deployment/undone statefulset/set");
    // What `git revert` comes to.
    scene.feed("apply -f -", &release(deployment("reverted"), "1")).ok();
    scene.set(json!({"mode": "Enforce"}));
    scene.expect(&["undone", "set", "reverted"].map(|name| (name, "RemovedByOwner")));
    for (object, _) in &workloads {
        scene.rolled_out(object);
        assert_eq!((scene.get(object).links(), scene.revisions(object)), (None, 2), "{object}");
    }
    deploy("3");
    assert!(
        workloads.iter().all(|(object, _)| scene.get(object).links().is_none()) && scene.proxy.restarts().is_empty()
    );
}

#[test]
fn our_own_rollback_and_restore_pass_our_own_webhook() {
    let scene = Scene::new("own-writes");
    scene.create([deployment("a"), deployment("b").behaves("needs-links")]);
    let _operator = admitting(&scene, policy("Enforce").with(rollout(json!({"maxFailures": 2}))), "");
    scene.expect(&[("a", "Applied/Verified"), ("b", "RolledBack/Crashed")]);
    scene.create([deployment("born")]);
    scene.set(json!({"mode": "Restore"}));
    scene.expect(&[("a", "Compliant"), ("born", "Compliant")]);
    assert!(scene.list("Deployment").iter().all(|deployment| deployment.links().is_none()));
}

#[test]
fn pods_and_jobs_are_set_only_when_created() {
    let scene = Scene::new("pods");
    let parent = scene.cluster.create(&scene.name, &config_map("parent", json!({})));
    let owned = json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": parent["metadata"]["uid"], "controller": true}]}});
    let idle = json!({"spec": {"replicas": 0}});
    scene.create([
        workload("Pod", "old"),
        workload("Job", "old"),
        deployment("free").with(idle.clone()),
        deployment("owned").with(owned.clone()).with(idle),
    ]);
    let operator = admitting(&scene, policy("NextRollout").with(json!({"spec": {"kinds": ["Pod", "Job"]}})), "");
    for (pod, links) in [
        (workload("Pod", "bare"), false),
        (workload("Pod", "of-another").with(owned), false),
        (workload("Pod", "dependent").container(reads("$DB_SERVICE_HOST")), true),
    ] {
        assert_eq!(scene.cluster.create(&scene.name, &pod).links(), Some(links), "{pod}");
    }
    let chosen = workload("Pod", "chosen").pod(json!({"enableServiceLinks": true}));
    assert_eq!(scene.feed("apply --server-side -o json -f -", &chosen).json().links(), Some(true));
    scene.kubectl("scale deployments --all --replicas 1");
    for (name, links) in [("free", true), ("owned", false)] {
        scene.rolled_out(&format!("Deployment/{name}"));
        assert_eq!(scene.pods(name)[0].links(), Some(links), "{name}");
    }
    // Even where an admin has widened the rules.
    let rules = scene.get("MutatingWebhookConfiguration/pods")["webhooks"][0]["rules"]
        .to_string()
        .replace("[\"CREATE\"]", "[\"*\"]");
    scene.patch(
        "MutatingWebhookConfiguration/pods",
        json!([{"op": "replace", "path": "/webhooks/0/rules", "value": rules.parse::<Value>().unwrap()}]),
    );
    let reviews = operator.metric("admission_reviews_total");
    wait("an update to be reviewed", || {
        assert_eq!(scene.patch("Pod/old", json!({"spec": {"activeDeadlineSeconds": 9000}})).links(), Some(true));
        assert_eq!(scene.patch("Job/old", json!({"metadata": {"labels": {"a": "b"}}})).links(), None);
        operator.metric("admission_reviews_total") > reviews.map(|count| count + 3.0)
    });
}

#[test]
fn a_mistake_is_warned_of_as_it_is_made_where_a_policy_applies() {
    let scene = Scene::new("warnings");
    scene.create([deployment("netbox").container(json!({"image": "netboxcommunity/netbox:v4"}))]);
    let operator =
        admitting(&scene, policy("Audit").with(json!({"spec": {"thresholds": {"variables": {"warning": 14}}}})), "");
    let warnings = |object: &Value| scene.feed("apply -f -", object).err;
    assert_eq!(
        warnings(&service("redis")),
        "Warning: metadata.name: sets REDIS_PORT to a URL, which at their next restart may break deployment/netbox\n"
    );
    operator.wait_metric("namespace_services", 1.0);
    assert!(
        warnings(&service("second"))
            .starts_with("Warning: spec.ports: takes the namespace to level Warning: 14 link variables")
    );

    let long = format!("$({})", "X".repeat(300));
    let said = warnings(
        &deployment("web").container(reads(&long)).pod(json!({"nodeSelector": {"beta.kubernetes.io/os": "linux"}})),
    );
    assert!(
        said.contains("Warning: spec.template.spec.containers[0].env[0].value: $(XXX")
            && said.lines().all(|line| line.len() <= 9 + 256),
        "{said}"
    );
    assert_eq!(said.matches("nodeSelector[").count(), 1, "the API server has said it: {said}");
    assert_eq!(scene.get("Deployment/web").links(), None);

    scene.delete("ServiceLinkPolicy/links");
    scene.expect(&[("web", "Unmanaged")]);
    assert_eq!(warnings(&service("db")), "");
}

#[test]
fn with_the_operator_listing_hung_or_killed_everything_deploys() {
    let scene = Scene::new("fail-open");
    scene.create([policy("NextRollout")]);
    scene.proxy.set(|call| if call.url.starts_with("/api/v1/services") { Fault::Fail(503) } else { Fault::None });
    let operator = scene.spawn(WEBHOOK);
    scene.route_webhook(&operator);
    let created = |name: &str| {
        scene
            .cluster
            .call("POST", &(scene.path("Deployment/") + "?dryRun=All"), Some(&deployment(name)))
            .unwrap()
            .links()
    };
    wait("a review", || created("listing").is_none() && operator.metric("admission_reviews_total") > Some(0.0));
    scene.proxy.heal();
    wait("the webhook", || created("ready") == Some(false));
    signal(operator.pid(), "STOP");
    assert_eq!(created("hung"), None);
    drop(operator);
    assert_eq!(created("killed"), None);
}

#[test]
fn next_rollout_with_no_working_webhook_is_stalled() {
    let scene = Scene::new("no-webhook");
    scene.create([policy("NextRollout")]);
    let operator = scene.start("");
    assert!(scene.condition("Stalled", "True", "WebhookUnavailable").contains("--webhook-addr"));
    drop(operator);
    let operator = scene.start(&format!("{WEBHOOK} --request-timeout 3s"));
    wait("the probe to fail", || {
        scene.condition("Stalled", "True", "WebhookUnavailable").contains("does not reach it")
    });
    scene.route_webhook(&operator);
    scene.condition("Ready", "True", "Reconciled");
}
