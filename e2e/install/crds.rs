//! A cluster whose CRDs lack ServiceLinkImage and have the old default for `images`, and the changelog's steps that
//! bring it up to date.

use std::process::Command;

use serde_json::json;

use crate::harness::cluster::{Cluster, collection};
use crate::harness::objects::*;
use crate::harness::test_env::{POLICY, TestEnv};
use crate::harness::{assert_contains, binary, http_get, read_file, run, tool, wait_ok, wait_until};

const INSTALL_CRDS: &str = "servicelinks crds | kubectl apply --server-side -f -";

fn run_in_shell(cluster: &Cluster, command: &str) {
    let (product, kubectl) = (binary(), std::path::PathBuf::from(tool("kubectl").get_program()));
    let path = format!("{}:{}", product.parent().unwrap().display(), kubectl.parent().unwrap().display());
    let mut shell = Command::new("/bin/sh");
    shell.env("PATH", path).env("KUBECONFIG", cluster.kubeconfig());
    run(shell.env("KUBECACHEDIR", cluster.dir.join("shell-cache")).args(["-c", command]), "").ok();
}

#[test]
fn a_missing_crd_stops_the_operator_and_the_changelogs_steps_lead_to_the_new_default() {
    let cluster = Cluster::start(&[("NO_CONTROLLERS", "1")]);
    let mut old_crds = parse_yaml(&read_file("crds/crds.yaml").replace("default: Required", "default: Optional"));
    old_crds.retain(|crd| crd["spec"]["names"]["kind"] != "ServiceLinkImage");
    cluster.kubectl("apply --server-side -f -", &yaml_stream(&old_crds)).ok();
    for kind in ["ServiceLinkPolicy", "ClusterServiceLinkPolicy"] {
        wait_ok("the CRDs", || cluster.call("GET", &collection(kind, ""), None));
    }
    let env = TestEnv::in_cluster(cluster.clone(), "old-crds");
    let namespaced = policy("Enforce").with(json!({"spec": {"images": null}}));
    let cluster_wide = json!({"kind": "ClusterServiceLinkPolicy", "spec": {"namespaceSelector": {}}});
    env.create([namespaced.clone(), namespaced.with(cluster_wide), cron_job("nightly")]);
    let stored = || [POLICY, "ClusterServiceLinkPolicy/links"].map(|policy| env.get(policy)["spec"]["images"].take());
    assert_eq!(stored(), ["Optional"; 2]);

    let operator = env.spawn_operator("");
    assert_contains(&env.wait_for_condition("Ready", "False", "WatchRefused"), INSTALL_CRDS);
    let (code, body) = http_get(&operator.admin, "/readyz").unwrap();
    assert_eq!(code, 503, "{body}");
    assert_contains(&body, INSTALL_CRDS);
    // Stored policies stay `Optional` until the last step, so a running operator would rightly start before it.
    operator.stop();

    run_in_shell(&cluster, INSTALL_CRDS);
    assert_eq!(stored(), ["Optional"; 2], "new CRDs alone don't change a stored policy");
    let changelog = read_file("CHANGELOG.md");
    let step = changelog.lines().find(|line| line.contains(r#""images":null"#)).unwrap();
    // The API server takes a moment to go by a new CRD, and until then it fills in the old default again.
    let after_step = || {
        run_in_shell(&cluster, step);
        stored()
    };
    wait_until("the new default", after_step, |images| *images == ["Required"; 2]);

    let _operator = env.start_operator("");
    env.wait_for_state("nightly", "Pending/ImageUnread");
    env.proxy.assert_no_restarts();
}
