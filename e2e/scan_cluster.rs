//! `scan` against a real API server, which is also the oracle for the field checks.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::scene::Scene;
use crate::harness::{root, servicelinks, wait};
use crate::scan_files::{patched, stream};

fn findings(scan: &Value) -> Vec<Value> {
    let namespaced = scan["namespaces"].items().iter().flat_map(|namespace| namespace["findings"].items());
    namespaced.chain(scan["clusterFindings"].items()).cloned().collect()
}

fn fixture(name: &str) -> String {
    std::fs::read_to_string(root().join("e2e/fixtures").join(name)).unwrap()
}

#[test]
fn every_warning_of_the_api_server_is_among_our_findings() {
    let scene = Scene::new("oracle");
    let ask = |document: &str| {
        let answer = scene.cluster.kubectl("create -n oracle --dry-run=server -f -", document);
        assert_eq!(answer.code, 0, "{answer:?}");
        (answer.err, findings(&servicelinks("scan -o json -f -", document).json()))
    };
    let mut count = 0;
    for document in fixture("warnings.yaml").split("---\n") {
        let (warnings, ours) = ask(document);
        assert!(!ours.is_empty(), "{document}");
        for warning in warnings.lines().map(|line| line.strip_prefix("Warning: ").unwrap()) {
            // A few warnings are sentences that start with their field, or that name only their volume.
            let theirs = warning.split([' ', ':']).next().unwrap().to_lowercase();
            let is_it = |finding: &Value| match finding["path"].text().to_lowercase() {
                path if theirs == "volume" => {
                    path.contains(if warning.contains("\"hollow\"") { "volumes[11]" } else { "volumes[10]" })
                }
                path if theirs == "annotation" => path.contains(warning.split(' ').nth(1).unwrap()),
                path => path == theirs,
            };
            assert!(
                ours.iter().any(is_it),
                "{warning}\nis not among {:#?}",
                ours.iter().map(|finding| finding["path"].text()).collect::<Vec<_>>()
            );
            count += 1;
        }
    }
    assert!(count > 50, "only {count} warnings");
    let clean = stream(&[
        service("web"),
        deployment("web"),
        stateful_set("web"),
        workload("CronJob", "web"),
        workload("Pod", "web"),
    ]);
    assert_eq!(ask(&clean), (String::new(), vec![]));
}

#[test]
fn a_cluster_and_its_manifests_give_the_same_findings_and_patches() {
    let scene = Scene::new("mirror");
    let old = stateful_set("old").pod(json!({"nodeSelector": {"beta.kubernetes.io/os": "linux"}, "serviceAccount": "a", "serviceAccountName": "default"}));
    let old = old.container(json!({"resources": {"limits": {"memory": "1.1Gi"}}}));
    let source = fixture("shop.yaml") + &stream(&[old, workload("Job", "once"), service("payments-service")]);
    scene.cluster.kubectl("apply -n mirror -f -", &source).ok();
    ["Deployment/cart", "StatefulSet/old"].iter().for_each(|object| scene.rolled_out(object));
    let essence = |scan: Value| {
        let found: Vec<_> =
            findings(&scan).into_iter().map(|finding| finding.with(json!({"source": null, "message": null}))).collect();
        (found, scan["namespaces"][0]["workloads"].clone(), scan["namespaces"][0]["variables"].clone())
    };
    let live = essence(scene.cli("scan -o json").json());
    assert!(live.0.len() >= 6, "{live:?}");
    assert_eq!(live, essence(servicelinks("scan -n mirror -o json -f -", &source).json()));
    let dump = scene.kubectl("get all -o yaml");
    assert_eq!(live, essence(servicelinks("scan -o json -f -", &dump).json()));
    let everywhere = scene.cli("scan -A -o json").json();
    assert_eq!(
        everywhere["namespaces"].items().iter().find(|namespace| namespace["name"] == "mirror").unwrap()["workloads"],
        live.1
    );

    // What the operator has changed is patched in the source too, after which it is the owner's.
    scene.create([policy("Enforce")]);
    let _operator = scene.start("");
    scene.complete();
    let built = parse_yaml(&patched("mirror", &source, &scene.cli("scan -o patch").out));
    built
        .iter()
        .filter(|object| object["kind"] != "Job")
        .for_each(|object| drop(scene.feed("apply -f -", object).ok()));
    scene.expect(&[("cart", "Compliant"), ("checkout", "Compliant"), ("old", "Compliant")]);
    assert_eq!(scene.revisions("Deployment/cart"), 2);
}

#[test]
fn a_reader_of_one_namespace_is_told_what_they_may_not_read() {
    let scene = Scene::new("viewer");
    let secret = json!({"envFrom": [{"secretRef": {"name": "keys"}}]});
    scene.create([
        service("db"),
        deployment("web").container(secret),
        policy("Audit"),
        json!({"kind": "ServiceAccount", "metadata": {"name": "viewer"}}),
    ]);
    let kubeconfig = scene.cluster.dir.join("viewer");
    let mut config = parse_yaml(&std::fs::read_to_string(scene.cluster.kubeconfig()).unwrap()).remove(0);
    config["users"][0]["user"]["token"] = scene.cluster.token("viewer", "viewer").into();
    config["contexts"][0] =
        config["contexts"][0].clone().with(json!({"name": "mine", "context": {"namespace": "viewer"}}));
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    let as_viewer =
        |command: &str| servicelinks(&format!("{command} --context mine --kubeconfig {}", kubeconfig.display()), "");
    let refused = as_viewer("scan");
    assert!(refused.code == 2 && refused.err.contains("may not list services"), "{refused:?}");

    scene.kubectl("create rolebinding view --clusterrole view --serviceaccount viewer:viewer");
    wait("the role, with ours aggregated into it", || !as_viewer("scan").err.contains(" servicelinkpolicies"));
    let scan = as_viewer("scan -o json");
    assert!(scan.code == 0 && scan.err.contains("may not list") && scan.err.contains("podtemplates"), "{scan:?}");
    assert_eq!(scan.json()["namespaces"][0]["variables"], 7);
    let env = as_viewer("env deploy/web");
    assert!(
        env.code == 0 && env.out.contains("DB_SERVICE_HOST") && env.err.contains("secret/keys was not read"),
        "{env:?}"
    );
    assert!(
        servicelinks(&format!("scan -n absent --kubeconfig {}", scene.cluster.kubeconfig()), "")
            .err
            .contains("\"absent\" not found")
    );
}
