//! The operator and `scan` against a real control plane. They connect directly, over TLS, and
//! requests are counted by the API server.

use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};

use crate::fixture::{STANDARD, Shape, settle};
use crate::harness::cluster::{Cluster, call, collection};
use crate::harness::objects::{Manifest, config_map, deployment, policy, service};
use crate::harness::operator::Operator;
use crate::harness::scene::Scene;
use crate::harness::{RUNTIME, binary, http_get, servicelinks, signal, wait};
use crate::measure::*;

fn start(cluster: &Cluster, flags: &str) -> Operator {
    let operator = Operator::spawn(&binary(), &cluster.dir.join("kubeconfig"), flags);
    while !matches!(http_get(&operator.admin, "/readyz"), Some((200, _))) {
        std::thread::sleep(Duration::from_millis(10));
    }
    operator
}

fn peak(operator: &Operator) -> f64 {
    mebibytes(operator.pid(), "VmHWM").unwrap()
}

/// A restart of the API server expires every watch.
fn relist(cluster: &Cluster, operator: &Operator) {
    cluster.create("default", &service(&format!("bump-{}", operator.pid())));
    signal(std::fs::read_to_string(cluster.dir.join("kube-apiserver.pid")).unwrap().trim().parse().unwrap(), "KILL");
    patiently(|| operator.metric("watch_stale_seconds") > Some(0.0));
    patiently(|| operator.metric("watch_stale_seconds") == Some(0.0));
    assert!(
        operator.lines().iter().any(|line| line["message"].text().contains("listing again")),
        "nothing was listed again"
    );
}

fn service_to_metric(cluster: &Cluster, operator: &Operator, figure: &str) {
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

fn enforce(cluster: &Cluster, operator: &Operator, count: usize) -> f64 {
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

/// Both patches and an Event for each Deployment, eight namespaces at a time, as the operator sends them.
fn bare_client(cluster: &Cluster) -> f64 {
    let migrate = async |team: usize| {
        let namespace = format!("team-{team}");
        let paths: Vec<_> = (0..STANDARD.workloads)
            .map(|at| format!("{}/workload-{at}?fieldManager=bare", collection("Deployment", &namespace)))
            .collect();
        let first = json!({"metadata": {"annotations": {"changed": "x"}}, "spec": {"template": {"spec": {"enableServiceLinks": false}}}});
        let mut replies = Vec::new();
        for path in &paths {
            replies.push(call(&cluster.client, "PATCH", path, Some(&first)).await.unwrap());
        }
        for (path, reply) in paths.iter().zip(replies) {
            let at =
                reply["metadata"]["managedFields"].items().iter().position(|entry| entry["manager"] == "bare").unwrap();
            call(
                &cluster.client,
                "PATCH",
                path,
                Some(&json!([{"op": "remove", "path": format!("/metadata/managedFields/{at}")}])),
            )
            .await
            .unwrap();
            let event = json!({"metadata": {"generateName": "bare"}, "involvedObject": {"namespace": namespace}, "message": "x"});
            call(&cluster.client, "POST", &collection("Event", &namespace), Some(&event)).await.unwrap();
        }
    };
    seconds(|| RUNTIME.block_on(futures::stream::iter(0..STANDARD.namespaces).for_each_concurrent(8, migrate)))
}

pub fn fixture() {
    let cluster = STANDARD.cluster("fixture", true);
    settle(&cluster);
    let listing =
        median_of_three(|| seconds(|| ["Service", "Deployment"].map(|kind| raw(&cluster, &collection(kind, "")))));
    let ready = median_of_three(|| seconds(|| start(&cluster, "")));
    row(
        "Start to ready",
        format!("{ready:.2} s"),
        &format!("raw list: {listing:.2} s"),
        "twice that",
        ready <= 2.0 * listing,
    );
    let kubectl = seconds(|| cluster.kubectl("get services,deployments -A -o json", "").ok());
    let scan = median_of_three(|| {
        seconds(|| servicelinks(&format!("scan -A -o json --kubeconfig {}", cluster.kubeconfig()), "").ok())
    });
    row("`scan -A`", format!("{scan:.1} s"), &format!("`kubectl get`: {kubectl:.1} s"), "faster", scan < kubectl);

    let operator = start(&cluster, "--leader-elect --lease-duration 5m --max-writes-per-second 0");
    let at_start = peak(&operator);
    service_to_metric(&cluster, &operator, "A Service change to its metric, p99");
    settle(&cluster);
    let before = Requests::now(&cluster);
    enforce(&cluster, &operator, 5000);
    settle(&cluster);
    let after = Requests::now(&cluster);
    let patches = after.since(&before, &["\"deployments\"", "\"PATCH\""]);
    let events = after.since(&before, &["\"events.k8s.io\"", "\"POST\""]);
    row(
        "Migrating 5,000: requests",
        format!("{patches} patches, {events} Events"),
        "",
        "10,000 and 5,000",
        patches <= 10_000.0 && events <= 5000.0,
    );
    relist(&cluster, &operator);
    let most = peak(&operator);
    row(
        "Peak memory through start, a full migration and a relist",
        format!("{most:.1} MiB ({at_start:.1} at start)"),
        "",
        "40 MiB",
        most <= 40.0,
    );
    operator.stop();

    let operator = start(&cluster, "--leader-elect");
    settle(&cluster);
    let (before, cpu) = (Requests::now(&cluster), cpu_seconds(operator.pid()));
    std::thread::sleep(Duration::from_secs(65));
    let (share, after) = ((cpu_seconds(operator.pid()) - cpu) / 0.65, Requests::now(&cluster));
    let ours = "\"servicelinks.dev\"|\"apps\"|\"batch\"|\"events\"|\"pods\"";
    let (writes, lists) = (
        after.since(&before, &[WRITES, ours]),
        after.since(&before, &["\"LIST\"", &format!("{ours}|\"configmaps\"|\"namespaces\"")]),
    );
    row(
        "Settled, for 65 s",
        format!("{writes} writes, {lists} lists, {share:.2}% of a core"),
        "",
        "0, 0, 0.5%",
        writes + lists == 0.0 && share < 0.5,
    );
}

pub fn rate() {
    let cluster = STANDARD.cluster("rate", true);
    settle(&cluster);
    let operator = start(&cluster, "--max-writes-per-second 0");
    let (before, cpu) = (Requests::now(&cluster), cpu_seconds(operator.pid()));
    let took = enforce(&cluster, &operator, 5000);
    let (busy, after) = (cpu_seconds(operator.pid()) - cpu, Requests::now(&cluster));
    let reports = after.since(&before, &[WRITES, "\"servicelinkreports\""]);
    let controllers = |after: &Requests, before: &Requests| after.since(before, &["\"apps\"", "\"POST\"|\"PUT\""]);
    let measured = format!(
        "{took:.0} s, with {busy:.0} s of our CPU, {reports} report writes and {} writes by controllers",
        controllers(&after, &before)
    );
    drop((operator, cluster));

    let cluster = STANDARD.cluster("rate", true);
    settle(&cluster);
    let before = Requests::now(&cluster);
    let sent = bare_client(&cluster);
    let by_then = controllers(&Requests::now(&cluster), &before);
    // The operator must wait for this before each second patch. The bare client leaves it as a backlog.
    let is_observed = |team: usize| {
        let list = cluster.get(&collection("Deployment", &format!("team-{team}")));
        list["items"].items().iter().all(|item| item["status"]["observedGeneration"] == item["metadata"]["generation"])
    };
    let observed = sent + seconds(|| (0..STANDARD.namespaces).rev().for_each(|team| patiently(|| is_observed(team))));
    let baseline = format!("bare client: {sent:.0} s to send, with {by_then} writes by controllers");
    row(
        "Migrating 5,000 with the cap lifted",
        format!("{:.0}%: {measured}", 100.0 * sent / took),
        &baseline,
        "70% of its rate",
        sent / took >= 0.7,
    );
    let baseline = format!("bare client: {observed:.0} s");
    row(
        "The same, until the controller has seen every change",
        format!("{:.0}%", 100.0 * observed / took),
        &baseline,
        "70% of its rate",
        observed / took >= 0.7,
    );
}

pub fn config_maps() {
    let cluster = STANDARD.cluster("config-maps", false);
    let measure = || {
        let operator = start(&cluster, "");
        relist(&cluster, &operator);
        peak(&operator)
    };
    let without = measure();
    let text = "listen_address = 0.0.0.0:8080 # or LISTEN_PORT, or ${HOME}/config\n".repeat(1540);
    cluster
        .create_all((0..2000).map(|at| {
            (format!("team-{}", at % 100), config_map(&format!("settings-{at}"), json!({"app.conf": text})))
        }));
    let with = measure();
    row(
        "Peak memory through start and a relist, with 2,000 ConfigMaps of 100 KB",
        format!("{with:.1} MiB"),
        &format!("without: {without:.1} MiB"),
        "10 MiB more",
        with - without <= 10.0,
    );
}

/// The mean in milliseconds, and the share within one, of our own time for 1,000 reviews.
fn reviews(cluster: &Cluster, operator: &Operator, namespace: &str) -> (f64, f64) {
    let read = || {
        ["sum", "count", "bucket{le=\"0.001\"}"]
            .map(|series| operator.metric(&format!("admission_duration_seconds_{series}")).unwrap())
    };
    let (before, workload) = (
        read(),
        Shape { namespaces: 1, services: 0, workloads: 1 }
            .objects()
            .next()
            .unwrap()
            .1
            .with(json!({"metadata": {"name": "new"}})),
    );
    for _ in 0..1000 {
        assert_eq!(
            cluster
                .call("POST", &format!("{}?dryRun=All", collection("Deployment", namespace)), Some(&workload))
                .unwrap()
                .links(),
            Some(false)
        );
    }
    let after = read();
    let [sum, count, quick] = [0, 1, 2].map(|at| after[at] - before[at]);
    (1000.0 * sum / count, 100.0 * quick / count)
}

pub fn wide() {
    let cluster = Shape { namespaces: 1, services: 4000, workloads: 2000 }.cluster("wide", true);
    let scene = Scene::within(cluster.clone(), "narrow", None);
    scene.create((0..10).map(|at| service(&format!("service-{at}"))));
    let operator = start(&cluster, "--name narrow --operator-namespace narrow-system --webhook-addr 127.0.0.1:0");
    let thresholds = json!({"spec": {"thresholds": {"variables": {"warning": 30_000, "critical": 33_000}}}});
    cluster.create("team-0", &policy("Audit").with(thresholds));
    settle(&cluster);

    // In a burst the API server writes Events of its own, about addresses.
    let our_events = || {
        let events = cluster.get(&collection("Event", "team-0"));
        events["items"]
            .items()
            .iter()
            .filter(|event| event["reportingComponent"] == "servicelinks.dev/operator")
            .count()
    };
    let (before, events_before) = (Requests::now(&cluster), our_events());
    let took = seconds(|| {
        cluster.create_all((4000..5000).map(|at| ("team-0".into(), service(&format!("service-{at}")))));
        wait("the report", || {
            cluster.get(&format!("{}/servicelinks", collection("ServiceLinkReport", "team-0")))["status"]["services"]
                == 5000
        });
    });
    settle(&cluster);
    let after = Requests::now(&cluster);
    let [reports, statuses] =
        ["\"servicelinkreports\"", "\"servicelinkpolicies\""].map(|of| after.since(&before, &[WRITES, of]));
    let events = our_events() - events_before;
    let measured =
        format!("{reports} report and {statuses} status writes in {took:.1} s; {events} Events for 2 levels");
    row(
        "A burst of 1,000 Services",
        measured,
        "",
        "one a second each; one a level",
        reports.max(statuses) <= took.ceil() + 1.0 && events <= 2,
    );
    service_to_metric(&cluster, &operator, "A Service change to its metric among 5,000, p99");

    let links = format!("{}/links", collection("ServiceLinkPolicy", "team-0"));
    cluster.call("DELETE", &links, None).unwrap();
    settle(&cluster);
    let before = Requests::now(&cluster);
    let took = enforce(&cluster, &operator, 2000);
    patiently(|| {
        cluster.get(&format!("{}/servicelinks", collection("ServiceLinkReport", "team-0")))["status"]["workloads"][0]["state"]
            == "Applied"
    });
    // The report of the other namespace is among them.
    let writes = Requests::now(&cluster).since(&before, &[WRITES, "\"servicelinkreports\""]);
    row(
        "Migrating 2,000 Deployments beside 5,000 Services",
        format!("{writes} report writes in {took:.0} s; {:.0} MiB", peak(&operator)),
        "",
        "20 writes",
        writes <= 20.0,
    );

    scene.patch("Namespace/team-0", json!({"metadata": {"labels": {"scene": "narrow"}}}));
    scene.route_webhook(&operator);
    wait("the webhook", || scene.webhook_answers());
    settle(&cluster);
    let ((narrow, narrow_share), (wide, share)) =
        (reviews(&cluster, &operator, "narrow"), reviews(&cluster, &operator, "team-0"));
    let baseline = format!("among 10: mean {narrow:.2} ms, {narrow_share:.1}%");
    row(
        "Our time for a review, among 5,000 Services",
        format!("mean {wide:.2} ms, {share:.1}% within 1 ms"),
        &baseline,
        "99%, and the same",
        share >= 99.0 && wide < narrow * 1.25,
    );
}

/// Namespaces with Services, a ConfigMap and workloads come, are migrated, and go.
pub fn churn() {
    let cluster = Shape { namespaces: 10, ..STANDARD }.cluster("churn", true);
    let operator = start(&cluster, "--leader-elect --lease-duration 60s");
    enforce(&cluster, &operator, 500);
    let minutes: u64 = std::env::var("CHURN_MINUTES").map_or(60, |text| text.parse().unwrap());
    let (started, mut samples, mut rounds) = (Instant::now(), Vec::new(), 0);
    while started.elapsed().as_secs() < minutes * 60 {
        let name = format!("churn-{rounds}");
        cluster.create("", &crate::harness::objects::namespace(&name));
        let objects = Shape { namespaces: 1, services: 10, workloads: 3 }.objects().map(|(_, object)| object);
        cluster.create_all(
            objects.chain([config_map("settings", json!({"a": "$DB_PORT"}))]).map(|object| (name.clone(), object)),
        );
        std::thread::sleep(Duration::from_secs(8));
        cluster.call("DELETE", &format!("/api/v1/namespaces/{name}"), None).unwrap();
        rounds += 1;
        if started.elapsed().as_secs() >= (samples.len() as u64 + 1) * minutes * 10 {
            samples.push(mebibytes(operator.pid(), "VmRSS").unwrap());
        }
    }
    let migrated = operator.metric("patches_total{action=\"disable\",result=\"ok\"").unwrap() - 500.0;
    let measured = format!("{samples:.1?} MiB at each sixth; {rounds} namespaces, {migrated} migrations");
    row(
        &format!("Memory over {minutes} minutes of churn"),
        measured,
        "",
        "flat",
        samples[samples.len() - 1] < samples[0] + 1.0,
    );
}
