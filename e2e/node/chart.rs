//! The chart runs the operator on a real kubelet. Its image is made of the binary under test, which spares a second
//! build. `install.rs` tests the image that is shipped.

use std::process::Command;

use serde_json::json;

use super::lifecycle::{REPOSITORY, check_helm_lifecycle, helm_install};
use crate::harness::cluster::Cluster;
use crate::harness::image::{digest, tar};
use crate::harness::test_env::TestEnv;
use crate::harness::{binary, run};

/// A layer with the binary, and the shared libraries that it needs.
fn binary_layer() -> Vec<u8> {
    let linked = run(Command::new("ldd").arg(binary()), "").ok();
    let mut files = vec![("servicelinks", std::fs::read(binary()).unwrap())];
    for library in linked.split_whitespace().filter(|word| word.starts_with('/')) {
        files.push((library.trim_start_matches('/'), std::fs::read(library).unwrap()));
    }
    tar(&files.iter().map(|(path, content)| (*path, content.as_slice())).collect::<Vec<_>>())
}

fn import_image(cluster: &Cluster) {
    let layer = binary_layer();
    let architecture = cluster.get("/api/v1/nodes/node")["status"]["nodeInfo"]["architecture"].take();
    let config = json!({
        "os": "linux",
        "architecture": architecture,
        "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]},
        "config": {"User": "65532:65532", "Entrypoint": ["/servicelinks"]},
    });
    let manifest =
        json!([{"RepoTags": [format!("{REPOSITORY}:test")], "Config": "config.json", "Layers": ["layer.tar"]}]);
    let (manifest, config) = (manifest.to_string(), config.to_string());
    let files = [("manifest.json", manifest.as_bytes()), ("config.json", config.as_bytes()), ("layer.tar", &layer)];
    let archive = cluster.dir.join("image.tar");
    std::fs::write(&archive, tar(&files)).unwrap();
    run(Command::new("ctr").args(["--namespace", "k8s.io", "images", "import"]).arg(archive), "").ok();
}

#[test]
#[ignore = "needs a kubelet"]
fn the_chart_installs_migrates_upgrades_and_uninstalls() {
    let cluster = Cluster::from_environment().unwrap();
    import_image(&cluster);
    // That namespace enforces the Restricted Pod Security standard.
    cluster.kubectl("apply -f config/base/namespace.yaml", "").ok();
    helm_install(&cluster, "");
    check_helm_lifecycle(&TestEnv::in_cluster(cluster, "by-helm"));
}
