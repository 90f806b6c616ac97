//! What it costs to see every pod, and how soon a crash is acted on.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::drive::{force_relist, peak_memory, seconds_to_rollback, service_to_metric, start_operator};
use crate::fixture::{Controllers, STANDARD, start_on_copy, wait_until_quiet};
use crate::harness::cluster::{Cluster, call, collection};
use crate::harness::objects::{Manifest, policy, rollout_spec};
use crate::harness::operator::Operator;
use crate::harness::{RUNTIME, fake_kubelet};
use crate::measure::*;
use crate::pod_fixture::{PODS_EACH, snapshot_with_pods};

pub fn pods() {
    let cluster = start_on_copy(&snapshot_with_pods(), "pods", Controllers::Quick);
    wait_until_quiet(&cluster);
    start_to_ready(&cluster);
    let everywhere = json!({"kind": "ClusterServiceLinkPolicy", "spec": {"namespaceSelector": {}}});
    cluster.create("", &policy("Audit").with(everywhere));
    let operator = start_operator(&cluster, "--max-concurrent-rollouts 100 --max-failures 200");
    wait_until_quiet(&cluster);
    let at_start = peak_memory(&operator);
    force_relist(&cluster, &operator);
    wait_until_quiet(&cluster);
    let most = peak_memory(&operator);
    let measured = format!("{most:.1} MiB ({at_start:.1} at start)");
    row("Peak memory through start and a relist, with 30,000 pods", measured, "", "40 MiB", most <= 40.0);
    idle_updates(&cluster, &operator);
    service_to_metric(&cluster, &operator, "A Service change to its metric, among 30,000 pods, p99");
    crash_to_rollback(&cluster);
}

fn start_to_ready(cluster: &Cluster) {
    let list = |kind| get_text(cluster, &collection(kind, "")).len();
    let listing = median_of_three(|| seconds(|| ["Service", "Deployment", "Pod"].map(list)));
    let ready = median_of_three(|| seconds(|| start_operator(cluster, "")));
    let (measured, baseline) = (format!("{ready:.2} s"), format!("raw list: {listing:.2} s"));
    row("Start to ready, with 30,000 pods", measured, &baseline, "1.25 times that", ready <= 1.25 * listing);
}

fn pods_in(cluster: &Cluster, namespace: &str) -> Vec<Value> {
    cluster.get(&collection("Pod", namespace))["items"].items().to_vec()
}

/// Changes an annotation of a hundred pods a second.
fn idle_updates(cluster: &Cluster, operator: &Operator) {
    const COUNT: u32 = 3000;
    let pods = pods_in(cluster, "team-9");
    let passes = || operator.metric("reconciles_total").unwrap();
    let (requests, passes_before, cpu) = (Requests::now(cluster), passes(), cpu_seconds(operator.pid()));
    let started = Instant::now();
    let update = async |(number, pod): (u32, &Value)| {
        tokio::time::sleep_until((started + Duration::from_millis(10) * number).into()).await;
        let path = format!("{}/{}", collection("Pod", "team-9"), pod["metadata"]["name"].text());
        let patch = json!({"metadata": {"annotations": {"heartbeat": number.to_string()}}});
        call(&cluster.client, "PATCH", &path, Some(&patch)).await.unwrap();
    };
    RUNTIME.block_on(futures::future::join_all((0..COUNT).zip(pods.iter().cycle()).map(update)));
    let took = started.elapsed().as_secs_f64();
    let share = 100.0 * (cpu_seconds(operator.pid()) - cpu) / took;
    let writes = Requests::now(cluster).since(&requests, &[WRITES, "\"servicelinks.dev\"|\"events.k8s.io\""]);
    let passes = passes() - passes_before;
    row(
        &format!("{:.0} pod updates a second that change nothing that is kept", f64::from(COUNT) / took),
        format!("{passes} passes, {writes} writes, {share:.1}% of a core"),
        "",
        "0, 0, 3%",
        passes + writes == 0.0 && share < 3.0,
    );
}

/// Brings one Deployment of each namespace into its soak, since the undos of a namespace take turns. Its pods then crash
/// one by one, and the crash that makes it half of them is timed.
fn crash_to_rollback(cluster: &Cluster) {
    fake_kubelet::start(cluster);
    let namespaces: Vec<_> = (0..STANDARD.namespaces).map(|team| format!("team-{team}")).collect();
    let labels = json!({"timed": "true"});
    let timed = json!({"spec": {"workloadSelector": {"matchLabels": labels}}});
    for namespace in &namespaces {
        let path = format!("{}/workload-0", collection("Deployment", namespace));
        cluster.call("PATCH", &path, Some(&json!({"metadata": {"labels": labels}}))).unwrap();
        let policy = policy("Enforce").with(rollout_spec(json!({"soakSeconds": 86400})));
        cluster.create(namespace, &policy.with(timed.clone()));
    }
    let new_pods = |namespace: &String| {
        let pods = cluster.get(&format!("{}?labelSelector=app%3Dworkload-0", collection("Pod", namespace)));
        let is_new = |pod: &&Value| pod["spec"]["enableServiceLinks"] == false;
        pods["items"].items().iter().filter(is_new).cloned().collect::<Vec<_>>()
    };
    let count = || namespaces.iter().flat_map(new_pods).count();
    wait_long("the rollouts", count, |count| *count == namespaces.len() * PODS_EACH);
    wait_until_quiet(cluster);
    let samples = namespaces.iter().map(new_pods).map(|pods| {
        let (last, earlier) = pods[..PODS_EACH / 2].split_last().unwrap();
        earlier.iter().for_each(|pod| fake_kubelet::crash_loop(cluster, pod));
        1000.0 * seconds_to_rollback(cluster, last)
    });
    let p99 = quantile(samples, 0.99);
    let measured = format!("{p99:.0} ms, the status write included");
    row("A crash in a pod's status to the rollback patch, p99", measured, "", "1 s", p99 < 1000.0);
}
