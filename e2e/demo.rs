//! `make demo`: a small shop in a crowded namespace, from the warning to the migration.

#[allow(dead_code, reason = "the tests use the rest")]
mod harness;

use std::collections::BTreeMap;

use harness::objects::{Manifest, deployment, policy, reads, rollout, service, stateful_set};
use harness::scene::Scene;
use serde_json::json;

fn heading(text: &str) {
    println!("\n== {text}");
}

fn show(scene: &Scene, arguments: &str) {
    print!("\n$ kubectl -n shop {arguments}\n{}", scene.kubectl(arguments));
}

fn variables(scene: &Scene) -> usize {
    scene.cli("env deploy/frontend -o json").json().items().len()
}

fn main() {
    println!("This is a real etcd, kube-apiserver and kube-controller-manager, on loopback.");
    println!("There is no kubelet: a stand-in marks pods ready, and no container runs.");
    let scene = Scene::new("shop");

    heading("A shop of six workloads, in a namespace with 204 Services");
    let previews = (0..200).map(|number| format!("preview-{number}"));
    scene.cluster.create_all(
        previews
            .chain(["frontend", "cart", "redis", "payments"].map(String::from))
            .map(|name| ("shop".into(), service(&name))),
    );
    scene.create([
        deployment("frontend").container(json!({"image": "shop/storefront:1"})),
        deployment("cart").container(
            json!({"image": "shop/basket:1", "command": ["sh", "-c", "basket --redis-port ${REDIS_PORT:-6379}"]}),
        ),
        deployment("checkout").container(reads("http://$(PAYMENTS_SERVICE_HOST)")),
        deployment("payments"),
        deployment("reports").pod(json!({"enableServiceLinks": true})),
        stateful_set("orders"),
    ]);
    let before = variables(&scene);

    heading("The operator warns before anyone has written a policy");
    let operator = scene.start("");
    scene.events("EnvironmentWarning", 1);
    show(
        &scene,
        "get events --field-selector reason=EnvironmentWarning -o custom-columns=REASON:.reason,MESSAGE:.message",
    );

    heading("An Audit policy shows what Enforce would do");
    scene.create([policy("Audit").with(rollout(json!({"soakSeconds": 2})))]);
    scene.expect(&[("frontend", "Pending/Audit")]);
    show(&scene, "get servicelinkreports");
    print!("\n$ servicelinks scan -n shop\n{}", scene.cli("scan").out);

    heading("Enforce: one workload at a time, each soaked for two seconds");
    scene.set(json!({"mode": "Enforce"}));
    let mut shown = BTreeMap::new();
    harness::wait("the migration", || {
        let report = scene.report();
        let rows = report["status"]["workloads"].items();
        for row in rows.iter().rev().filter(|row| row["reason"] != "Audit") {
            let state = format!("{} {}", row["state"].text(), row["reason"].text());
            if shown.insert(row["name"].to_string(), state.clone()).as_ref() != Some(&state) {
                println!("{}  {:10}{}", jiff::Timestamp::now().strftime("%T"), row["name"].text(), state.trim_end());
            }
        }
        rows.iter().all(|row| row["state"] == "Applied" || row["state"] == "Skipped")
    });
    let outcome = scene.complete();
    show(&scene, "get servicelinkpolicies");

    heading("Before and after");
    println!("Variables in a frontend container: {before} before, {} after.\n{outcome}", variables(&scene));
    println!("checkout was left alone: {}", scene.expect(&[("checkout", "Skipped/Dependent")]));

    if std::env::args().any(|argument| argument == "--keep") {
        println!(
            "\nThe cluster stays up until Ctrl-C. The operator has no webhook, and looks after only namespaces with\nthe label scene=shop. In another terminal:\n  export KUBECONFIG={}",
            scene.cluster.kubeconfig()
        );
        println!(
            "  {} get slr -A\n  curl {}/metrics",
            harness::tool("kubectl").get_program().display(),
            operator.admin
        );
        loop {
            std::thread::park();
        }
    }
    operator.stop();
}
