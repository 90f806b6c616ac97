//! Puts the operator through its paces on a real control plane. It connects directly, over TLS, and
//! requests are counted by the API server.

use std::time::Duration;

use serde_json::json;

use crate::harness::cluster::Cluster;
use crate::harness::objects::{Manifest, policy, service};
use crate::harness::operator::Operator;
use crate::harness::{binary, http_get, signal};
use crate::measure::{mebibytes, patiently, quantile, row, seconds};

pub fn start(cluster: &Cluster, flags: &str) -> Operator {
    let operator = Operator::spawn(&binary(), &cluster.dir.join("kubeconfig"), flags);
    while !matches!(http_get(&operator.admin, "/readyz"), Some((200, _))) {
        std::thread::sleep(Duration::from_millis(10));
    }
    operator
}

pub fn peak(operator: &Operator) -> f64 {
    mebibytes(operator.pid(), "VmHWM").unwrap()
}

/// A restart of the API server expires every watch.
pub fn relist(cluster: &Cluster, operator: &Operator) {
    cluster.create("default", &service(&format!("bump-{}", operator.pid())));
    signal(std::fs::read_to_string(cluster.dir.join("kube-apiserver.pid")).unwrap().trim().parse().unwrap(), "KILL");
    patiently(|| operator.metric("watch_stale_seconds") > Some(0.0));
    patiently(|| operator.metric("watch_stale_seconds") == Some(0.0));
    assert!(
        operator.lines().iter().any(|line| line["message"].text().contains("listing again")),
        "nothing was listed again"
    );
}

pub fn service_to_metric(cluster: &Cluster, operator: &Operator, figure: &str) {
    let series = "namespace_services{namespace=\"team-0\"}";
    let before = crate::harness::until("the first plan", || operator.metric(series), Option::is_some).unwrap();
    let samples = (1..=200).map(|count| {
        let mut sample = seconds(|| cluster.create("team-0", &service(&format!("timed-{count}"))));
        sample += seconds(|| while operator.metric(series) != Some(before + f64::from(count)) {});
        std::thread::sleep(Duration::from_millis(30));
        sample * 1000.0
    });
    let p99 = quantile(samples, 0.99);
    row(figure, format!("{p99:.0} ms, the create request included"), "", "100 ms", p99 < 100.0);
}

pub fn enforce(cluster: &Cluster, operator: &Operator, count: usize) -> f64 {
    let everywhere = json!({"kind": "ClusterServiceLinkPolicy", "spec": {"namespaceSelector": {}}});
    seconds(|| {
        cluster.create("", &policy("Enforce").with(everywhere));
        let applied = || {
            operator
                .metrics()
                .lines()
                .filter(|line| line.contains("\"Applied\""))
                .map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap())
                .sum::<usize>()
        };
        patiently(|| applied() == count);
    })
}
