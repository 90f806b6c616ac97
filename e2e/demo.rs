//! `make demo`: a small shop in a crowded namespace, from `scan` to `status`.

#[allow(dead_code, reason = "the tests use the rest")]
mod harness;

use harness::image::text_layer;
use harness::objects::{Manifest, deployment, env_value, parse_yaml, service, stateful_set};
use harness::registry::Registry;
use harness::test_env::TestEnv;
use serde_json::json;

/// The README's policy. All but the soak is left at its default.
const POLICY: &str = "\
apiVersion: servicelinks.dev/v1alpha1
kind: ServiceLinkPolicy
metadata: {name: links}
spec: {mode: Enforce, rollout: {soakSeconds: 2}}
";

/// The code of a program that needs a link. Without it the program would keep running, so no rollback would notice.
const INVOICES_CODE: &str = "payments = os.environ.get('PAYMENTS_SERVICE_HOST', 'localhost')";

fn heading(text: &str) {
    println!("\n== {text}");
}

fn show_kubectl(env: &TestEnv, arguments: &str) {
    print!("\n$ kubectl -n shop {arguments}\n{}", env.kubectl(arguments));
}

fn show(env: &TestEnv, arguments: &str) {
    print!("\n$ servicelinks {arguments} -n shop\n{}", env.servicelinks(arguments).stdout);
}

/// How many variables a container of the frontend gets.
fn variables(env: &TestEnv) -> usize {
    env.servicelinks("env deploy/frontend -o json").json().items().len()
}

fn create_shop(env: &TestEnv, registry: &Registry) {
    let previews = (0..200).map(|number| format!("preview-{number}"));
    let services = previews.chain(["frontend", "cart", "redis", "payments"].map(String::from));
    env.cluster.create_all(services.map(|name| ("shop".into(), service(&name))));

    let cart_command = json!({"command": ["sh", "-c", "cart --redis-port ${REDIS_PORT:-6379}"]});
    let workloads = [
        (deployment("frontend"), "serve()"),
        (deployment("cart").with_container(cart_command), "serve()"),
        (deployment("checkout").with_container(env_value("http://$(PAYMENTS_SERVICE_HOST)")), "serve()"),
        (deployment("invoices"), INVOICES_CODE),
        (deployment("payments"), "serve()"),
        (stateful_set("orders"), "serve()"),
    ];
    env.deploy(workloads.map(|(workload, code)| {
        let name = format!("shop/{}:1", workload["metadata"]["name"].text());
        let image = registry.push(&name, &[&text_layer("app/main.py", code)]);
        workload.with_container(json!({"image": image}))
    }));
}

fn main() {
    println!("This is a real etcd, kube-apiserver, kube-controller-manager and image registry, on loopback.");
    println!("There is no kubelet: a stand-in marks pods ready, and no container runs.");
    let registry = Registry::start("demo");
    let env = TestEnv::new("shop");

    heading("A shop of six workloads, in a namespace with 204 Services");
    create_shop(&env, &registry);
    let before = variables(&env);

    heading("Look. This needs nothing installed");
    show(&env, "scan");

    heading("The operator warns before anyone has written a policy");
    let operator = env.start_operator("");
    env.wait_for_events("EnvironmentWarning", 1);
    show_kubectl(
        &env,
        "get events --field-selector reason=EnvironmentWarning -o custom-columns=REASON:.reason,MESSAGE:.message",
    );

    heading("Read the images, and plan. Only its image shows that invoices needs a link");
    let publish = "images --publish -n shop";
    let published = registry.servicelinks(&format!("{publish} --kubeconfig {}", env.cluster.kubeconfig()), "");
    print!("\n$ servicelinks {publish}\n{}", published.ok());
    let file = env.cluster.dir.join("policy.yaml");
    std::fs::write(&file, POLICY).unwrap();
    show(&env, &format!("plan --policy {}", file.display()));

    heading("Migrate: one workload at a time, each soaked for two seconds");
    env.create(parse_yaml(POLICY));
    env.wait_for_state("cart", "Applied/Verified");
    show(&env, "status");
    let outcome = env.wait_for_complete();
    env.wait_for_states(&[("orders", "Applied/Verified"), ("invoices", "Skipped/Dependent")]);
    assert_eq!(env.proxy.restarts(), ["cart", "frontend", "payments", "orders"]);
    show(&env, "status");
    show_kubectl(&env, "get servicelinkpolicies");

    heading("Before and after");
    println!("Variables in a frontend container: {before} before, {} after.\n{outcome}", variables(&env));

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
