//! The image, in a cluster, from the chart and from kustomize.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::cluster::{Cluster, collection};
use crate::harness::objects::*;
use crate::harness::scene::Scene;
use crate::harness::{root, run, wait};

const REPOSITORY: &str = "test.invalid/servicelinks";

fn pod_uids(scene: &Scene) -> Vec<Value> {
    scene.pods("web").iter().map(|pod| pod["metadata"]["uid"].clone()).collect()
}

/// Migrates a namespace, disturbs the operator, restores, and removes it.
fn lifecycle(scene: &Scene, upgrade: impl Fn(), uninstall: impl Fn()) {
    let cluster = &scene.cluster;
    let settle = || {
        cluster.kubectl("rollout status -n servicelinks deployment/servicelinks --timeout 180s", "").ok();
        wait("the webhook, through its Service", || scene.webhook_answers());
    };
    settle();
    assert_eq!(
        cluster.get(&format!("{}/servicelinks", collection("Deployment", "servicelinks")))["status"]["readyReplicas"],
        2
    );
    scene.create([deployment("web")]);
    scene.rolled_out("Deployment/web");
    let always = json!([{"start": "00:00", "end": "24:00", "timeZone": "Pacific/Auckland"}]);
    scene.create([policy("Enforce").with(rollout(json!({"soakSeconds": 1, "windows": always})))]);
    scene.expect(&[("web", "Applied/Verified")]);
    wait("a workload to be born with links off", || {
        scene.feed("create --dry-run=server -o json -f -", &deployment("new")).json().links() == Some(false)
    });

    let before = pod_uids(scene);
    upgrade();
    settle();
    scene.set(json!({"priority": 1}));
    scene.complete();
    assert_eq!((pod_uids(scene), before.len()), (before.clone(), 1));

    scene.set(json!({"mode": "Restore"}));
    scene.expect(&[("web", "Compliant")]);
    let before = pod_uids(scene);
    assert_eq!(scene.pods("web")[0].links(), Some(true));
    uninstall();
    wait("the operator to go", || cluster.get(&collection("Pod", "servicelinks"))["items"].items().is_empty());
    assert_eq!(cluster.get(&collection("MutatingWebhookConfiguration", ""))["items"], json!([]));
    assert_eq!(pod_uids(scene), before);
}

#[test]
#[ignore = "needs a kubelet, and the image"]
fn from_nothing_to_migrated_and_back() {
    let cluster = Cluster::outer().unwrap();
    let archive = std::env::var("IMAGE_ARCHIVE").unwrap();
    assert!(std::fs::metadata(&archive).unwrap().len() < 25_000_000);
    run(Command::new("ctr").args(["--namespace", "k8s.io", "images", "import", &archive]), "").ok();
    // Restricted Pod Security is enforced there.
    cluster.kubectl("apply -f config/base/namespace.yaml", "").ok();

    let helm = |more: &str| {
        drop(cluster.helm(&format!("upgrade --install servicelinks config/chart -n servicelinks --set image.repository={REPOSITORY},image.tag=test{more}")).ok())
    };
    helm("");
    let scene = Scene::within(cluster.clone(), "by-helm", None);
    lifecycle(&scene, || helm(",maxFailures=6"), || drop(cluster.helm("uninstall servicelinks -n servicelinks").ok()));
    assert!(scene.report()["ledger"].is_object(), "the CRDs, and so the ledgers, are kept");

    let overlay = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("overlay");
    std::fs::create_dir_all(&overlay).unwrap();
    let base = "../".repeat(overlay.ancestors().count() - 1)
        + root().join("config/base").to_str().unwrap().trim_start_matches('/');
    let kustomization =
        json!({"resources": [base], "images": [{"name": "servicelinks", "newName": REPOSITORY, "newTag": "test"}]});
    std::fs::write(overlay.join("kustomization.yaml"), kustomization.to_string()).unwrap();
    let kubectl =
        |arguments: &str| drop(cluster.kubectl(&arguments.replace("OVERLAY", overlay.to_str().unwrap()), "").ok());
    kubectl("apply --server-side -k OVERLAY");
    let upgrade = || {
        ["apply --server-side -k OVERLAY", "rollout restart -n servicelinks deployment/servicelinks"]
            .into_iter()
            .for_each(kubectl)
    };
    lifecycle(&Scene::within(cluster.clone(), "by-kustomize", None), upgrade, || {
        kubectl("delete -f config/base/operator.yaml")
    });
}
