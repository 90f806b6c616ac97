//! `make demo`: a small shop in a crowded namespace, from the warning to the migration.

#[allow(dead_code, reason = "the tests use the rest")]
mod harness;

use std::collections::BTreeMap;

use harness::objects::{Manifest, deployment, env_value, policy, rollout_spec, service, stateful_set};
use harness::test_env::TestEnv;
use serde_json::json;

fn heading(text: &str) {
    println!("\n== {text}");
}

fn show_kubectl(env: &TestEnv, arguments: &str) {
    print!("\n$ kubectl -n shop {arguments}\n{}", env.kubectl(arguments));
}

/// How many variables a container of the frontend gets.
fn variables(env: &TestEnv) -> usize {
    env.servicelinks("env deploy/frontend -o json").json().items().len()
}

fn main() {
    println!("This is a real etcd, kube-apiserver and kube-controller-manager, on loopback.");
    println!("There is no kubelet: a stand-in marks pods ready, and no container runs.");
    let env = TestEnv::new("shop");

    heading("A shop of six workloads, in a namespace with 204 Services");
    let previews = (0..200).map(|number| format!("preview-{number}"));
    env.cluster.create_all(
        previews
            .chain(["frontend", "cart", "redis", "payments"].map(String::from))
            .map(|name| ("shop".into(), service(&name))),
    );
    env.create([
        deployment("frontend").with_container(json!({"image": "shop/storefront:1"})),
        deployment("cart").with_container(
            json!({"image": "shop/basket:1", "command": ["sh", "-c", "basket --redis-port ${REDIS_PORT:-6379}"]}),
        ),
        deployment("checkout").with_container(env_value("http://$(PAYMENTS_SERVICE_HOST)")),
        deployment("payments"),
        deployment("reports").with_links(true),
        stateful_set("orders"),
    ]);
    let before = variables(&env);

    heading("The operator warns before anyone has written a policy");
    let operator = env.start_operator("");
    env.wait_for_events("EnvironmentWarning", 1);
    show_kubectl(
        &env,
        "get events --field-selector reason=EnvironmentWarning -o custom-columns=REASON:.reason,MESSAGE:.message",
    );

    heading("An Audit policy shows what Enforce would do");
    env.create([policy("Audit").with(rollout_spec(json!({"soakSeconds": 2})))]);
    env.wait_for_state("frontend", "Pending/Audit");
    show_kubectl(&env, "get servicelinkreports");
    print!("\n$ servicelinks scan -n shop\n{}", env.servicelinks("scan").stdout);

    heading("Enforce: one workload at a time, each soaked for two seconds");
    env.patch_policy(json!({"mode": "Enforce"}));
    let mut shown = BTreeMap::new();
    let print_changes = || {
        let rows = env.report()["status"]["workloads"].take();
        for row in rows.items().iter().rev().filter(|row| row["reason"] != "Audit") {
            let name = row["name"].text();
            let state = format!("{} {}", row["state"].text(), row["reason"].text());
            if shown.get(name) != Some(&state) {
                println!("{}  {name:10}{}", jiff::Timestamp::now().strftime("%T"), state.trim_end());
                shown.insert(name.to_string(), state);
            }
        }
        rows
    };
    harness::wait_until("the migration", print_changes, |rows| {
        rows.items().iter().all(|row| row["state"] == "Applied" || row["state"] == "Skipped")
    });
    let outcome = env.wait_for_complete();
    show_kubectl(&env, "get servicelinkpolicies");

    heading("Before and after");
    println!("Variables in a frontend container: {before} before, {} after.\n{outcome}", variables(&env));
    println!("checkout was left alone: {}", env.wait_for_state("checkout", "Skipped/Dependent"));

    if std::env::args().any(|argument| argument == "--keep") {
        println!(
            "\nThe cluster stays up until Ctrl-C. The operator has no webhook, and looks after only namespaces with\nthe label test-env=shop. In another terminal:\n  export KUBECONFIG={}",
            env.cluster.kubeconfig()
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
