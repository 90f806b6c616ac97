//! A migration in bulk: how fast it can go, and what it costs the workloads' owners.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};

use crate::drive::{enforce, start_operator};
use crate::fixture::{Controllers, STANDARD, Shape, wait_until_quiet};
use crate::harness::cluster::{Cluster, call, collection};
use crate::harness::objects::{Manifest, deployment};
use crate::harness::operator::Operator;
use crate::harness::{RUNTIME, wait_eq};
use crate::measure::*;

/// Sends both patches and an Event for each Deployment, in eight namespaces at a time, as the operator
/// does. Returns the seconds that it took.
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

/// Seconds until the Deployment controller has seen every change.
fn controller_catch_up(cluster: &Cluster) -> f64 {
    let unobserved = |team: usize| {
        let list = cluster.get(&collection("Deployment", &format!("team-{team}")));
        let is_unobserved = |item: &&Value| item["status"]["observedGeneration"] != item["metadata"]["generation"];
        list["items"].items().iter().filter(is_unobserved).count()
    };
    seconds(|| {
        for team in (0..STANDARD.namespaces).rev() {
            wait_long(&format!("no unobserved Deployment in team-{team}"), || unobserved(team), |count| *count == 0);
        }
    })
}

/// The longest time between the two patches of one workload, from the operator's log.
fn longest_gap(operator: &Operator) -> f64 {
    let mut first_patches = HashMap::new();
    let gaps = operator.log_lines().into_iter().filter(|line| line["message"] == "patched").filter_map(|line| {
        let at: jiff::Timestamp = line["timestamp"].text().parse().unwrap();
        let first = first_patches.insert((line["namespace"].to_string(), line["name"].to_string()), at)?;
        Some(at.duration_since(first).as_secs_f64())
    });
    quantile(gaps, 1.0)
}

pub fn rate() {
    let cluster = STANDARD.cluster("rate", Controllers::Quick);
    wait_until_quiet(&cluster);
    let operator = start_operator(&cluster, "--max-writes-per-second 0");
    let (before, cpu) = (Requests::now(&cluster), cpu_seconds(operator.pid()));
    let took = enforce(&cluster, &operator, 5000);
    let (busy, after) = (cpu_seconds(operator.pid()) - cpu, Requests::now(&cluster));
    let took_in_all = took + controller_catch_up(&cluster);
    let reports = after.since(&before, &[WRITES, "\"servicelinkreports\""]);
    let gap = longest_gap(&operator);
    // The baseline gets a fresh control plane, and the machine to itself.
    operator.kill();
    drop(cluster);

    let cluster = STANDARD.cluster("rate", Controllers::Quick);
    wait_until_quiet(&cluster);
    let sent = bare_client(&cluster);
    let sent_in_all = sent + controller_catch_up(&cluster);
    row(
        "Migrating 5,000 with the cap lifted",
        format!(
            "{:.0}%: {took:.0} s, with {busy:.0} s of our CPU, {reports} report writes, and at most {gap:.1} s between two patches",
            100.0 * sent / took
        ),
        &format!("bare client: {sent:.0} s"),
        "70% of its rate",
        sent / took >= 0.7,
    );
    row(
        "The same, until the controller has seen every change",
        format!("{:.0}%: {took_in_all:.0} s", 100.0 * sent_in_all / took_in_all),
        &format!("bare client: {sent_in_all:.0} s"),
        "70% of its rate",
        sent_in_all / took_in_all >= 0.7,
    );
}

/// Times an owner's releases during a migration, with every limit of the operator and of the
/// controller manager at its default.
pub fn owners() {
    let cluster = Shape { namespaces: 10, ..STANDARD }.cluster("owners", Controllers::AsShipped);
    let own = deployment("web").with_replicas(0).with_links(true);
    cluster.create("default", &own);
    wait_until_quiet(&cluster);
    let (path, mut releases) = (format!("{}/web", collection("Deployment", "default")), 0..);
    let mut release = || {
        std::thread::sleep(Duration::from_secs(1));
        let annotations = json!({"release": releases.next().unwrap().to_string()});
        let change = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
        seconds(|| {
            let generation = &cluster.call("PATCH", &path, Some(&change)).unwrap()["metadata"]["generation"];
            let observed = || cluster.get(&path)["status"]["observedGeneration"].take();
            wait_eq("the observed generation", observed, generation.clone());
        })
    };
    let alone = median_of_three(&mut release);
    let operator = start_operator(&cluster, "");
    let (took, longest) = std::thread::scope(|scope| {
        let migration = scope.spawn(|| enforce(&cluster, &operator, 500));
        let mut waits = Vec::new();
        while !migration.is_finished() {
            waits.push(release());
        }
        (migration.join().unwrap(), quantile(waits, 1.0))
    });
    let gap = longest_gap(&operator);
    row(
        "The longest that an owner's release waits for the Deployment controller while we migrate 500",
        format!("{longest:.1} s; migrated in {took:.0} s, with at most {gap:.1} s between two patches"),
        &format!("with no migration: {alone:.2} s"),
        "30 s",
        longest < 30.0,
    );
}
