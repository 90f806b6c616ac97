//! The alerts and the dashboard, on a real Prometheus that scrapes two replicas.

use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{HAS_LINK, script, unproxied};
use crate::admission::{WEBHOOK, admitting};
use crate::harness::objects::*;
use crate::harness::scene::Scene;
use crate::harness::{http_get, root, run, until, wait};

/// The network namespace is ours alone, so the port is free.
const ADDRESS: &str = "127.0.0.1:9090";
const ALERTS: &str = "config/chart/files/alerts.yaml";

struct Prometheus(Child);

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The values of an instant query, sorted. One that doesn't parse is a failure.
fn query(expression: &str) -> Vec<f64> {
    let expression = expression.replace("$namespace", "watched").replace("$__rate_interval", "10m");
    let encoded: String = expression.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let (code, body) = http_get(ADDRESS, &format!("/api/v1/query?query={encoded}")).unwrap();
    assert_eq!(code, 200, "{expression}: {body}");
    let mut values: Vec<f64> = body.parse::<Value>().unwrap()["data"]["result"]
        .items()
        .iter()
        .map(|series| series["value"][1].text().parse().unwrap())
        .collect();
    values.sort_by(f64::total_cmp);
    values
}

fn read(file: &str) -> Value {
    parse_yaml(&std::fs::read_to_string(root().join(file)).unwrap()).remove(0)
}

#[test]
#[ignore = "needs promtool"]
fn every_alert_passes_its_unit_test() {
    let tests = "e2e/fixtures/alerts-test.yaml";
    run(Command::new("promtool").current_dir(root()).args(["test", "rules", tests]), "").ok();
    let tested = read(tests).to_string();
    read(ALERTS)["groups"][0]["rules"]
        .items()
        .iter()
        .for_each(|rule| assert!(tested.contains(rule["alert"].text()), "{rule}"));
}

#[test]
#[ignore = "needs a kubelet and Prometheus"]
fn every_query_returns_what_the_scenario_implies() {
    let scene = Scene::new("watched");
    let ports: Vec<_> = (1..=200).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    scene.create([unproxied(service("wide")).with(json!({"spec": {"ports": ports}})), service("backend")]);
    let collides = deployment("collides")
        .container(json!({"args": ["sh", "-c", "sleep ${WIDE_PORT:-1}; sleep 9999"]}))
        .pod(json!({"enableServiceLinks": true}));
    scene.create([
        deployment("fine"),
        deployment("undone"),
        collides,
        script(deployment("z-fragile"), &format!("{HAS_LINK} && sleep 9999")),
    ]);
    ["Deployment/fine", "Deployment/undone", "Deployment/z-fragile"].iter().for_each(|object| scene.rolled_out(object));
    let flags = "--leader-elect --lease-duration 60s";
    let (leader, proxy) = (
        admitting(&scene, policy("Audit").with(rollout(json!({"soakSeconds": 5, "maxConcurrent": 3}))), flags),
        scene.another_proxy(),
    );
    let standby = scene.spawn_at(&proxy.url, &format!("{WEBHOOK} {flags}")).ready();

    let config = scene.cluster.dir.join("prometheus.yaml");
    let job = json!({"job_name": "servicelinks", "honor_labels": true, "static_configs": [{"targets": [leader.admin, standby.admin], "labels": {"namespace": "operator"}}]});
    std::fs::write(
        &config,
        json!({"global": {"scrape_interval": "1s"}, "rule_files": [root().join(ALERTS)], "scrape_configs": [job]})
            .to_string(),
    )
    .unwrap();
    let mut command = Command::new("prometheus");
    command
        .arg("--config.file")
        .arg(config)
        .arg("--storage.tsdb.path")
        .arg(scene.cluster.dir.join("tsdb"))
        .args(["--web.listen-address", ADDRESS]);
    let _prometheus = Prometheus(command.stderr(Stdio::null()).spawn().unwrap());
    wait("both replicas to be scraped", || {
        http_get(ADDRESS, "/-/ready").is_some_and(|(code, _)| code == 200) && query("up") == [1.0, 1.0]
    });

    scene.set(json!({"mode": "Enforce"}));
    scene.expect(&[("fine", "Applied/Verified"), ("undone", "Applied/Verified"), ("z-fragile", "RolledBack/Crashed")]);
    scene.kubectl("rollout undo deployment/undone");
    scene.expect(&[("undone", "RemovedByOwner")]);
    run(Command::new("promtool").args(["check", "metrics"]), &leader.metrics()).ok();

    for panel in
        read("config/chart/files/dashboard.json")["panels"].items().iter().filter(|panel| panel["type"] != "row")
    {
        let values =
            || panel["targets"].items().iter().flat_map(|target| query(target["expr"].text())).collect::<Vec<_>>();
        let exactly = |expected: &[f64]| drop(until(panel["title"].text(), values, |seen| seen == expected));
        match panel["title"].text() {
            "Namespaces above Ok" | "Workloads migrated" | "Leaders" => exactly(&[1.0]),
            "Workloads exposed" => exactly(&[3.0]),
            "Workloads held" | "Replicas by version" | "Services" => exactly(&[2.0]),
            "Worst namespaces" => exactly(&[1010.0]),
            "Least headroom before Critical" => exactly(&[1.0 - 1010.0 / 2500.0]),
            "Migration progress" | "Workloads by state" => exactly(&[1.0; 4]),
            "Findings" | "Findings here" => exactly(&[1.0, 1.0]),
            "Link variables" => exactly(&[1010.0, 1000.0, 2500.0]),
            "Bytes in execve" => exactly(&[scene.report()["status"]["bytes"].as_f64().unwrap()]),
            "Stale watches" => exactly(&[0.0; 12]),
            "Watch errors" => exactly(&[0.0]),
            _ => drop(until(panel["title"].text(), values, |seen| {
                seen.len() >= panel["targets"].items().len() && seen.iter().sum::<f64>() > 0.0
            })),
        }
    }

    let rules = read(ALERTS)["groups"][0]["rules"].take();
    let active = || {
        rules
            .items()
            .iter()
            .filter(|rule| !query(rule["expr"].text()).is_empty())
            .map(|rule| rule["alert"].text().replace("ServiceLinks", ""))
            .collect::<Vec<_>>()
    };
    until("the alerts", active, |names| {
        *names == ["Warning", "RolledBack", "RemovedByOwner", "PolicyStalled", "NewCollision"]
    });
    drop((leader, standby));
    until("the alerts", active, |names| *names == ["OperatorAbsent"]);
}
