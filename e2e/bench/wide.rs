//! One namespace at Kubernetes' own limits: 5,000 Services and 2,000 Deployments.

use serde_json::json;

use crate::drive::{enforce, peak_memory, service_to_metric, start_operator};
use crate::fixture::{Controllers, Shape, wait_until_quiet};
use crate::harness::cluster::{Cluster, collection};
use crate::harness::objects::{Manifest, policy, service};
use crate::harness::operator::Operator;
use crate::harness::test_env::TestEnv;
use crate::harness::wait_eq;
use crate::measure::*;

/// Sends 1,000 reviews. Returns the operator's mean time for one in milliseconds, and the percentage
/// that took it at most a millisecond.
fn reviews(cluster: &Cluster, operator: &Operator, namespace: &str) -> (f64, f64) {
    let read = || {
        ["sum", "count", "bucket{le=\"0.001\"}"]
            .map(|series| operator.metric(&format!("admission_duration_seconds_{series}")).unwrap())
    };
    let before = read();
    let (_, workload) = Shape { namespaces: 1, services: 0, workloads: 1 }.objects().next().unwrap();
    let workload = workload.with(json!({"metadata": {"name": "new"}}));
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
    let cluster = Shape { namespaces: 1, services: 4000, workloads: 2000 }.cluster("wide", Controllers::Quick);
    let env = TestEnv::in_cluster(cluster.clone(), "narrow");
    env.create((0..10).map(|at| service(&format!("service-{at}"))));
    let operator =
        start_operator(&cluster, "--name narrow --operator-namespace narrow-system --webhook-addr 127.0.0.1:0");
    let thresholds = json!({"spec": {"thresholds": {"variables": {"warning": 30_000, "critical": 33_000}}}});
    cluster.create("team-0", &policy("Audit").with(thresholds));
    wait_until_quiet(&cluster);

    // In a burst the API server writes Events of its own, about addresses.
    let our_events = || {
        let events = cluster.get(&collection("Event", "team-0"));
        events["items"]
            .items()
            .iter()
            .filter(|event| event["reportingComponent"] == "servicelinks.dev/operator")
            .count()
    };
    let report_path = format!("{}/servicelinks", collection("ServiceLinkReport", "team-0"));
    let report_status = || cluster.get(&report_path)["status"].take();
    let (before, events_before) = (Requests::now(&cluster), our_events());
    let took = seconds(|| {
        cluster.create_all((4000..5000).map(|at| ("team-0".into(), service(&format!("service-{at}")))));
        wait_eq("the report's Services", || report_status()["services"].take(), 5000);
    });
    wait_until_quiet(&cluster);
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
    wait_until_quiet(&cluster);
    let before = Requests::now(&cluster);
    let took = enforce(&cluster, &operator, 2000);
    wait_long("the report", || report_status()["workloads"][0]["state"].take(), |state| state == "Applied");
    // The report of the other namespace is among them.
    let writes = Requests::now(&cluster).since(&before, &[WRITES, "\"servicelinkreports\""]);
    row(
        "Migrating 2,000 Deployments beside 5,000 Services",
        format!("{writes} report writes in {took:.0} s; {:.0} MiB", peak_memory(&operator)),
        "",
        "20 writes",
        writes <= 20.0,
    );

    env.patch("Namespace/team-0", json!({"metadata": {"labels": {"test-env": "narrow"}}}));
    env.install_webhook(&operator);
    env.wait_for_webhook();
    wait_until_quiet(&cluster);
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
