//! The objects that are measured against, and control planes that start with them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::harness::cluster::Cluster;
use crate::harness::objects::{Manifest, deployment, namespace, service};
use crate::harness::run;
use crate::measure::{get_text, scratch, wait_long};

/// The size of a fixture: how many namespaces it has, and how many Services and workloads each of them has.
#[derive(Clone, Copy)]
pub struct Shape {
    pub namespaces: usize,
    pub services: usize,
    pub workloads: usize,
}

#[derive(Clone, Copy)]
pub enum Controllers {
    None,
    /// Each controller may make 500 requests a second.
    Quick,
    /// Each may make 20, which is kube-controller-manager's default.
    AsShipped,
}

pub const STANDARD: Shape = Shape { namespaces: 100, services: 100, workloads: 50 };

impl Shape {
    /// Every object of the fixture, paired with its namespace. The Deployments have no replicas, and 15 env entries.
    pub fn objects(self) -> impl Iterator<Item = (String, Value)> {
        let env: Value = (0..15)
            .map(|at| json!({"name": format!("SETTING_NUMBER_{at}"), "value": format!("the value of setting {at}")}))
            .collect();
        (0..self.namespaces).flat_map(move |team| {
            let env = env.clone();
            let workloads = (0..self.workloads).map(move |at| {
                deployment(&format!("workload-{at}")).with_replicas(0).with_container(json!({"env": env}))
            });
            let services = (0..self.services).map(|at| service(&format!("service-{at}")));
            services.chain(workloads).map(move |object| (format!("team-{team}"), object))
        })
    }

    pub fn load(self, cluster: &Cluster) {
        cluster.install_crds();
        cluster.create_all((0..self.namespaces).map(|team| (String::new(), namespace(&format!("team-{team}")))));
        cluster.create_all(self.objects());
        wait_until_quiet(cluster);
    }

    /// Starts a control plane on a copy of a snapshot of etcd. The first call makes the snapshot.
    pub fn cluster(self, part: &str, controllers: Controllers) -> Arc<Cluster> {
        start_on_copy(&self.snapshot(), part, controllers)
    }

    pub fn snapshot(self) -> PathBuf {
        let name = format!("etcd-{}-{}-{}", self.namespaces, self.services, self.workloads);
        snapshot(&name, |etcd| self.load(&start_on(etcd, Controllers::Quick)))
    }
}

/// The folder of a snapshot of etcd. If there is none yet, `load` fills the folder that it is given.
pub fn snapshot(name: &str, load: impl FnOnce(&Path)) -> PathBuf {
    let (finished, unfinished) = (scratch(name), scratch(&format!("{name}-loading")));
    if !finished.exists() {
        eprintln!("Loading {}; later runs start from it.", finished.display());
        let _ = std::fs::remove_dir_all(&unfinished);
        load(&unfinished);
        std::fs::rename(&unfinished, &finished).unwrap();
    }
    finished
}

pub fn copy(snapshot: &Path, to: &Path) {
    let _ = std::fs::remove_dir_all(to);
    run(Command::new("cp").arg("-a").arg(snapshot).arg(to), "").ok();
}

pub fn start_on(etcd: &Path, controllers: Controllers) -> Arc<Cluster> {
    let setting = match controllers {
        Controllers::None => ("NO_CONTROLLERS", "1"),
        Controllers::Quick => ("CONTROLLER_QPS", "500"),
        Controllers::AsShipped => ("CONTROLLER_QPS", "20"),
    };
    Cluster::start(&[("ETCD_DIR", etcd.to_str().unwrap()), setting])
}

pub fn start_on_copy(snapshot: &Path, part: &str, controllers: Controllers) -> Arc<Cluster> {
    let working = scratch(&format!("etcd-{part}"));
    copy(snapshot, &working);
    let cluster = start_on(&working, controllers);
    cluster.install_crds();
    cluster
}

/// Waits until nothing has been written for a few seconds.
pub fn wait_until_quiet(cluster: &Cluster) {
    let resource_version = || {
        let list: Value = get_text(cluster, "/api/v1/namespaces?limit=1").parse().unwrap();
        list["metadata"]["resourceVersion"].text().parse::<u64>().unwrap()
    };
    let recent_writes = || {
        let before = resource_version();
        std::thread::sleep(std::time::Duration::from_secs(3));
        resource_version() - before
    };
    // One write is allowed, because the API server renews a Lease of its own.
    wait_long("the writes to stop", recent_writes, |writes| *writes < 2);
}
