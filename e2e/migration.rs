//! What is changed, what is left alone, and at what pace.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::proxy::Call;
use crate::harness::scene::Scene;
use crate::harness::{corpus, wait};

#[test]
fn nothing_is_written_until_asked_and_then_only_what_nobody_else_controls() {
    let scene = Scene::new("basics");
    let parent = scene.cluster.create(&scene.name, &config_map("parent", json!({})));
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": parent["metadata"]["uid"], "controller": true});
    let ignore = json!({"metadata": {"annotations": {"servicelinks.dev/ignore": "true"}}});
    scene.create([
        service("db"),
        deployment("web"),
        stateful_set("store"),
        workload("DaemonSet", "agent"),
        workload("CronJob", "nightly"),
        deployment("idle").with(json!({"spec": {"replicas": 0}})),
        stateful_set("manual").with(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})),
        stateful_set("staged").with(json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}})),
        deployment("explicit")
            .pod(json!({"enableServiceLinks": true}))
            .with(json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "shop"}}})),
        deployment("done").pod(json!({"enableServiceLinks": false})),
        deployment("ignored").with(ignore.clone()),
        deployment("ignored-too").template(ignore),
        deployment("owned").with(json!({"metadata": {"ownerReferences": [owner]}})),
        deployment("paused").with(json!({"spec": {"paused": true}})),
        deployment("dependent").container(reads("$(DB_SERVICE_HOST)")),
        deployment("recreate").with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
        deployment("other").with(json!({"metadata": {"labels": {"team": "other"}}})),
    ]);
    let operator = scene.start("");
    operator.wait_metric("workloads{namespace=\"basics\",state=\"Unmanaged\"", 16.0);
    scene.prod(&operator);
    assert!(scene.proxy.calls(Call::is_write).is_empty(), "a healthy namespace with no policy needs no report");

    let selector = json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["other"]}]});
    scene.create([policy("Audit").with(json!({"spec": {"workloadSelector": selector}}))]);
    scene.expect(&[("web", "Pending/Audit"), ("nightly", "Pending/Audit")]);
    scene.set(json!({"mode": "Enforce", "suspend": true}));
    scene.expect(&[("web", "Pending/Suspended")]);
    scene.set(json!({"suspend": false, "rollout": {"windows": closed_window()}}));
    scene.expect(&[("web", "Pending/Window"), ("idle", "Pending/Window")]);
    scene.condition("Ready", "True", "Reconciled");
    assert!(scene.proxy.calls(Call::is_workload_write).is_empty());

    scene.set(json!({"rollout": {"windows": [{"start": "00:00", "end": "24:00", "timeZone": "Asia/Tokyo"}]}}));
    let outcome = scene.complete();
    assert!(
        outcome.ends_with(
            "1 Dependent, 1 Downtime, 1 Explicit, 2 Ignored, 1 Owned, 1 Paused, 2 TemplateOnly, 1 Unmanaged."
        ),
        "{outcome}"
    );
    scene.expect(&[
        ("web", "Applied/Verified"),
        ("store", "Applied/Verified"),
        ("agent", "Applied/Verified"),
        ("nightly", "Applied/Unverified"),
        ("idle", "Applied/Unverified"),
        ("manual", "Applied/TemplateOnly"),
        ("staged", "Applied/TemplateOnly"),
        ("done", "Compliant"),
    ]);
    assert!(scene.expect(&[("explicit", "Skipped/Explicit")]).contains("Helm release shop"));
    assert!(scene.expect(&[("owned", "Skipped/Owned")]).contains("ConfigMap/parent"));
    let mut written: Vec<_> = scene
        .proxy
        .calls(|call| call.is_workload_write() && call.code == 200)
        .iter()
        .map(|call| call.name().to_string())
        .collect();
    written.sort();
    assert_eq!(
        written,
        ["agent", "idle", "manual", "nightly", "staged", "store", "web"].map(|name| [name, name]).concat(),
        "two patches each"
    );
    assert_eq!(scene.revisions("Deployment/web"), 2);
    scene.events("LinksDisabled", 7);

    // The owner takes the field with no conflict, by their tool or by the line that we give them.
    scene.feed("apply --server-side -f -", &deployment("web").pod(json!({"enableServiceLinks": true}))).ok();
    let message = scene.expect(&[("nightly", "Applied/Unverified")]);
    scene.kubectl(&message.split_once("kubectl ").unwrap().1.replace('\'', ""));
    scene.expect(&[("web", "Skipped/Explicit"), ("nightly", "Skipped/Explicit")]);

    scene.set(json!({"rollout": {"downtime": "Allow"}}));
    scene.expect(&[("recreate", "Applied/Verified")]);
}

#[test]
fn no_more_roll_at_once_than_the_namespace_and_the_cluster_allow() {
    let scene = Scene::new("pace");
    scene.add_namespace("pace-too");
    let soaking = policy("Enforce").with(rollout(json!({"maxConcurrent": 2, "soakSeconds": 3600})));
    let objects = || ["a", "b", "c"].map(deployment).into_iter().chain([soaking.clone()]);
    scene.create(objects());
    let operator = scene.start("--max-concurrent-rollouts 0");
    scene.expect(&[("a", "Pending/Suspended")]);
    drop(operator);

    let operator = scene.start("--max-concurrent-rollouts 3");
    operator.wait_metric("workloads{namespace=\"pace\",state=\"RollingOut\"", 2.0);
    scene.cluster.create_all(objects().map(|object| ("pace-too".into(), object)));
    operator.wait_metric("workloads{namespace=\"pace-too\",state=\"Pending\",reason=\"Queued\"", 2.0);
    wait("the third patch", || scene.proxy.restarts().len() == 3);
    // The count of open rollouts outlives the operator.
    drop(operator);
    let operator = scene.start("--max-concurrent-rollouts 3");
    scene.prod(&operator);
    assert_eq!(scene.proxy.restarts().len(), 3);

    scene.set(json!({"rollout": {"soakSeconds": 0}}));
    scene.complete();
    operator.wait_metric("workloads{namespace=\"pace-too\",state=\"RollingOut\"", 2.0);
}

#[test]
fn one_policy_governs_each_workload() {
    let scene = Scene::new("precedence");
    let tier = |name: &str| deployment(name).with(json!({"metadata": {"labels": {"tier": name}}}));
    let named = |name: &str, mode, spec| policy(mode).with(json!({"metadata": {"name": name}, "spec": spec}));
    let selects = |tiers: &[&str], priority: i32| json!({"priority": priority, "workloadSelector": {"matchExpressions": [{"key": "tier", "operator": "In", "values": tiers}]}});
    let everywhere = json!({"priority": 99, "namespaceSelector": {"matchLabels": {"scene": "precedence"}}});
    scene.patch("Namespace/precedence-system", json!({"metadata": {"labels": {"scene": "precedence"}}}));
    scene.cluster.create("precedence-system", &deployment("our-own"));
    scene.create([
        tier("low"),
        tier("high"),
        tier("rest"),
        named("a", "Audit", selects(&["low", "high"], 0)),
        named("b", "Enforce", selects(&["low"], 0)),
        named("c", "Enforce", selects(&["high"], 1)),
        named("precedence", "Enforce", everywhere).with(json!({"kind": "ClusterServiceLinkPolicy"})),
    ]);
    let _operator = scene.start("");
    scene.expect(&[("low", "Pending/Audit"), ("high", "Applied/Verified"), ("rest", "Applied/Verified")]);
    scene.condition_of("ClusterServiceLinkPolicy/precedence", "Complete", "True", "Complete");
    let status = &scene.get("ClusterServiceLinkPolicy/precedence")["status"];
    assert_eq!((&status["namespaces"], &status["workloads"]["total"]), (&json!(1), &json!(1)));
    assert_eq!(scene.proxy.restarts().len(), 2, "a cluster policy never reaches the operator's namespace");
}

#[test]
fn a_workload_that_comes_to_depend_on_a_link_gets_its_links_back() {
    let scene = Scene::new("late");
    let mount = json!({"volumeMounts": [{"name": "settings", "mountPath": "/etc/app"}]});
    let configured = deployment("configured")
        .container(mount)
        .pod(json!({"volumes": [{"name": "settings", "configMap": {"name": "settings"}}]}));
    scene.create([service("db"), config_map("settings", json!({"app.ini": "host = db"})), configured]);
    scene.create([deployment("early").container(reads("${QUEUE_SERVICE_HOST}")), policy("Enforce")]);
    let _operator = scene.start("");
    scene.expect(&[("configured", "Applied/Verified"), ("early", "Applied/Verified")]);

    scene.set(json!({"rollout": {"windows": closed_window()}}));
    scene.patch("ConfigMap/settings", json!({"data": {"app.ini": "host = ${DB_SERVICE_HOST}"}}));
    scene.create([service("queue")]);
    assert!(
        scene
            .expect(&[("configured", "Skipped/Dependent"), ("early", "Skipped/Dependent")])
            .contains("volumeMounts[0] refers to DB_SERVICE_HOST")
    );
    assert_eq!(scene.get("Deployment/configured").links(), None);
    scene.events("LinksRestored", 2);
}

#[test]
fn what_a_canary_controller_points_at_is_owned() {
    let scene = Scene::new("canaries");
    scene.create([deployment("by-argo"), deployment("by-flagger"), policy("Audit")]);
    // Before the CRDs exist.
    let _operator = scene.start("");
    for (group, version, kind, plural, field, target) in [
        ("argoproj.io", "v1alpha1", "Rollout", "rollouts", "workloadRef", "by-argo"),
        ("flagger.app", "v1beta1", "Canary", "canaries", "targetRef", "by-flagger"),
    ] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        scene.create([json!({"kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")}, "spec": spec})]);
        let canary = json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": {"name": "x"}, "spec": {field: {"kind": "Deployment", "name": target}}});
        wait("the CRD", || {
            scene
                .cluster
                .call("POST", &format!("/apis/{group}/{version}/namespaces/canaries/{plural}"), Some(&canary))
                .is_ok()
        });
    }
    assert!(scene.expect(&[("by-argo", "Skipped/Owned"), ("by-flagger", "Skipped/Owned")]).contains("Rollout/x"));
    scene.set(json!({"mode": "Enforce"}));
    scene.complete();
    assert!(scene.proxy.restarts().is_empty());
}

#[test]
#[ignore = "needs SERVICELINKS_CORPUS"]
fn corpus_online_boutique_migrates_whole() {
    let folder = corpus("online-boutique");
    let scene = Scene::new("boutique");
    scene.kubectl(&format!("apply -f {folder}"));
    scene.create([policy("Enforce").with(rollout(json!({"maxConcurrent": 3})))]);
    let _operator = scene.start("");
    assert!(scene.complete().ends_with("No workload is exposed."));
    let deployments = scene.list("Deployment");
    assert!(deployments.len() == 12 && deployments.iter().all(|deployment| deployment.links() == Some(false)));
    assert_eq!(scene.get("ServiceLinkPolicy/links")["status"]["variables"], 96);
}

#[test]
#[ignore = "needs SERVICELINKS_CORPUS"]
fn corpus_dependents_of_intro_to_k8s_are_left_alone() {
    let folder = corpus("intro-to-k8s");
    let scene = Scene::new("intro");
    scene.kubectl(&format!("apply -f {folder}"));
    scene.create([policy("Enforce")]);
    let _operator = scene.start("");
    scene.complete();
    assert!(
        scene
            .expect(&[("app-tier", "Skipped/Dependent")])
            .contains("initContainers[0].env[0].value refers to DATA_TIER_SERVICE_HOST")
    );
    assert!(
        scene
            .expect(&[("support-tier", "Skipped/Dependent")])
            .contains("containers[1].env[0].value refers to APP_TIER_SERVICE_PORT")
    );
    assert_eq!(scene.proxy.restarts(), ["data-tier"]);
}
