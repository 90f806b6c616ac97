//! The objects that are measured against, and control planes that start with them.

use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::harness::cluster::Cluster;
use crate::harness::objects::{Manifest, deployment, namespace, service};
use crate::harness::run;
use crate::measure::{patiently, raw, scratch};

/// `services` and `workloads` are for each namespace.
#[derive(Clone, Copy)]
pub struct Shape {
    pub namespaces: usize,
    pub services: usize,
    pub workloads: usize,
}

#[derive(Clone, Copy)]
pub enum Controllers {
    None,
    /// Allowed 500 requests a second each.
    Quick,
    /// Allowed 20, which is kube-controller-manager's default.
    AsShipped,
}

pub const STANDARD: Shape = Shape { namespaces: 100, services: 100, workloads: 50 };

impl Shape {
    /// Each with its namespace. The Deployments have no replicas, and 15 env entries.
    pub fn objects(self) -> impl Iterator<Item = (String, Value)> {
        let env =
            Value::from_iter((0..15).map(
                |at| json!({"name": format!("SETTING_NUMBER_{at}"), "value": format!("the value of setting {at}")}),
            ));
        (0..self.namespaces).flat_map(move |team| {
            let env = env.clone();
            let workloads = (0..self.workloads).map(move |at| {
                deployment(&format!("workload-{at}"))
                    .with(json!({"spec": {"replicas": 0}}))
                    .container(json!({"env": env}))
            });
            let services = (0..self.services).map(|at| service(&format!("service-{at}")));
            services.chain(workloads).map(move |object| (format!("team-{team}"), object))
        })
    }

    pub fn load(self, cluster: &Cluster) {
        cluster.install_crds();
        cluster.create_all((0..self.namespaces).map(|team| (String::new(), namespace(&format!("team-{team}")))));
        cluster.create_all(self.objects());
        settle(cluster);
    }

    /// A control plane on a copy of a snapshot, which is made the first time.
    pub fn cluster(self, part: &str, controllers: Controllers) -> Arc<Cluster> {
        let snapshot = scratch(&format!("etcd-{}-{}-{}", self.namespaces, self.services, self.workloads));
        let working = scratch(&format!("etcd-{part}"));
        let _ = std::fs::remove_dir_all(&working);
        let start = |controllers| {
            let setting = match controllers {
                Controllers::None => ("NO_CONTROLLERS", "1"),
                Controllers::Quick => ("CONTROLLER_QPS", "500"),
                Controllers::AsShipped => ("CONTROLLER_QPS", "20"),
            };
            Cluster::start(&[("ETCD_DIR", working.to_str().unwrap()), setting])
        };
        if !snapshot.exists() {
            eprintln!("Loading {}; later runs start from it.", snapshot.display());
            self.load(&start(Controllers::Quick));
            std::fs::rename(&working, &snapshot).unwrap();
        }
        run(Command::new("cp").arg("-a").arg(&snapshot).arg(&working), "").ok();
        let cluster = start(controllers);
        cluster.install_crds();
        cluster
    }
}

/// Waits until nothing has been written for a few seconds.
pub fn settle(cluster: &Cluster) {
    let mut last = 0;
    patiently(|| {
        std::thread::sleep(std::time::Duration::from_secs(3));
        let list: Value = raw(cluster, "/api/v1/namespaces?limit=1").parse().unwrap();
        let version: u64 = list["metadata"]["resourceVersion"].text().parse().unwrap();
        // The API server renews a Lease of its own.
        version - std::mem::replace(&mut last, version) < 2
    });
}
