//! Steps that several parts of the benchmark take. The operator connects to a real control plane
//! directly, over TLS, and the API server counts its requests.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::cluster::{Cluster, collection};
use crate::harness::objects::{Manifest, policy, service};
use crate::harness::operator::Operator;
use crate::harness::{binary, fake_kubelet, http_get, wait_until};
use crate::measure::{Requests, mebibytes, quantile, row, seconds, wait_long};

/// Polls more often than the harness does, because the time to ready is one of the figures.
pub fn start_operator(cluster: &Cluster, flags: &str) -> Operator {
    let operator = Operator::spawn(&binary(), &cluster.dir.join("kubeconfig"), flags);
    while !matches!(http_get(&operator.admin, "/readyz"), Some((200, _))) {
        std::thread::sleep(Duration::from_millis(10));
    }
    operator
}

pub fn peak_memory(operator: &Operator) -> f64 {
    mebibytes(operator.pid(), "VmHWM").unwrap()
}

/// Makes the operator list everything again, by a restart of the API server, which expires every watch.
pub fn force_relist(cluster: &Cluster, operator: &Operator) {
    cluster.create("default", &service(&format!("bump-{}", operator.pid())));
    cluster.kill_api_server();
    let stale_seconds = || operator.metric("watch_stale_seconds");
    wait_long("the watches to fail", stale_seconds, |seconds| *seconds > Some(0.0));
    wait_long("the watches to recover", stale_seconds, |seconds| *seconds == Some(0.0));
    // The new API server counts from zero.
    let lists = Requests::now(cluster).count(&["\"LIST\"", "\"deployments\""]);
    assert!(lists > 0.0, "nothing was listed again");
}

/// The peak memory of a new operator, through its start and a relist.
pub fn peak_through_relist(cluster: &Cluster) -> f64 {
    let operator = start_operator(cluster, "");
    force_relist(cluster, &operator);
    peak_memory(&operator)
}

/// Times how long a new Service takes to show in the metrics, and prints the row.
pub fn service_to_metric(cluster: &Cluster, operator: &Operator, figure: &str) {
    let series = "namespace_services{namespace=\"team-0\"}";
    let before = wait_until("the first plan", || operator.metric(series), Option::is_some).unwrap();
    let samples = (1..=200).map(|count| {
        let mut sample = seconds(|| cluster.create("team-0", &service(&format!("timed-{count}"))));
        sample += seconds(|| while operator.metric(series) != Some(before + f64::from(count)) {});
        std::thread::sleep(Duration::from_millis(30));
        sample * 1000.0
    });
    let p99 = quantile(samples, 0.99);
    row(figure, format!("{p99:.0} ms, the create request included"), "", "100 ms", p99 < 100.0);
}

/// Puts a Deployment's pod into a crash loop, and times how long the rollback patch takes. It then pauses, so that
/// samples don't overlap.
pub fn seconds_to_rollback(cluster: &Cluster, pod: &Value) -> f64 {
    let meta = &pod["metadata"];
    let path = format!("{}/{}", collection("Deployment", meta["namespace"].text()), meta["labels"]["app"].text());
    let sample = seconds(|| {
        fake_kubelet::crash_loop(cluster, pod);
        while cluster.get(&path).links().is_some() {
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    std::thread::sleep(Duration::from_millis(500));
    sample
}

/// Enforces in every namespace, and returns the seconds until `count` workloads are `Applied`.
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
        wait_long(&format!("{count} workloads to be Applied"), applied, |applied| *applied == count);
    })
}
