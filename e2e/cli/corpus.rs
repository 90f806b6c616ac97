//! Public applications' manifests, read from the folder that `SERVICELINKS_CORPUS` names.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::test_env::{POLICY, TestEnv};
use crate::harness::{assert_contains, servicelinks};

fn manifests_of(application: &str) -> String {
    let root = std::env::var("SERVICELINKS_CORPUS").expect("this test needs SERVICELINKS_CORPUS; see CONTRIBUTING.md");
    format!("{root}/manifests/{application}")
}

#[test]
#[ignore = "needs SERVICELINKS_CORPUS"]
fn scan_gives_the_known_figures_and_no_false_dependent() {
    for (application, variables, dependents) in [
        ("online-boutique", 96, 0),
        ("kubernetes-examples", 21, 0),
        ("bookinfo", 40, 0),
        ("kube-prometheus", 55, 0),
        ("voting-app", 32, 0),
        ("intro-to-k8s", 15, 2),
        ("contour", 21, 2),
    ] {
        let scan = servicelinks(&format!("scan -o json -f {}", manifests_of(application)), "");
        assert_eq!(scan.code, 0, "{application}: {}", scan.stderr);
        let namespaces = scan.json()["namespaces"].take();
        let total: i64 = namespaces.items().iter().map(|namespace| namespace["variables"].as_i64().unwrap()).sum();
        assert_eq!(total, variables, "{application}");
        let workloads = namespaces.items().iter().flat_map(|namespace| namespace["workloads"].items());
        assert_eq!(workloads.filter(|row| row["reason"] == "Dependent").count(), dependents, "{application}");
    }
}

#[test]
#[ignore = "needs SERVICELINKS_CORPUS"]
fn online_boutique_migrates_whole() {
    let manifests = manifests_of("online-boutique");
    let env = TestEnv::new("boutique");
    env.kubectl(&format!("apply -f {manifests}"));
    env.create([policy("Enforce").with(rollout_spec(json!({"maxConcurrent": 3})))]);
    let _operator = env.start_operator("");
    let outcome = env.wait_for_complete();
    assert!(outcome.ends_with("No workload is exposed."), "{outcome}");
    let links: Vec<_> = env.list("Deployment").iter().map(Manifest::links).collect();
    assert_eq!(links, [Some(false); 12]);
    assert_eq!(env.get(POLICY)["status"]["variables"], 96);
}

#[test]
#[ignore = "needs SERVICELINKS_CORPUS"]
fn the_dependents_of_intro_to_k8s_are_left_alone() {
    let manifests = manifests_of("intro-to-k8s");
    let env = TestEnv::new("intro");
    env.kubectl(&format!("apply -f {manifests}"));
    env.create([policy("Enforce")]);
    let _operator = env.start_operator("");
    env.wait_for_complete();
    let messages = env.wait_for_states(&[("app-tier", "Skipped/Dependent"), ("support-tier", "Skipped/Dependent")]);
    assert_contains(&messages[0], "initContainers[0].env[0].value refers to DATA_TIER_SERVICE_HOST");
    assert_contains(&messages[1], "containers[1].env[0].value refers to APP_TIER_SERVICE_PORT");
    assert_eq!(env.proxy.restarts(), ["data-tier"]);
}
