//! The alerts and the dashboard, on a real Prometheus that scrapes two replicas.

use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{HAS_LINK, unproxied, with_script};
use crate::harness::objects::*;
use crate::harness::test_env::{TestEnv, WEBHOOK_FLAG};
use crate::harness::{http_get, read_file, root, run, wait_eq, wait_until};

/// The node tier has a network namespace of its own, so the port is free.
const ADDRESS: &str = "127.0.0.1:9090";
const ALERTS: &str = "config/chart/files/alerts.yaml";

struct Prometheus(Child);

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Returns the sorted values of an instant query, and fails if Prometheus refuses the query.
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

fn read_yaml(file: &str) -> Value {
    parse_yaml(&read_file(file)).remove(0)
}

#[test]
#[ignore = "needs promtool"]
fn every_alert_passes_its_unit_test() {
    let tests = "e2e/fixtures/alerts-test.yaml";
    run(Command::new("promtool").current_dir(root()).args(["test", "rules", tests]), "").ok();
    let tested = read_yaml(tests).to_string();
    for rule in read_yaml(ALERTS)["groups"][0]["rules"].items() {
        assert!(tested.contains(rule["alert"].text()), "{tests} does not test {rule}");
    }
}

#[test]
#[ignore = "needs a kubelet and Prometheus"]
fn every_query_returns_what_the_scenario_implies() {
    let env = TestEnv::new("watched");
    env.create([unproxied(service_with_ports("wide", 200)), service("backend")]);
    let collides = deployment("collides")
        .with_container(json!({"args": ["sh", "-c", "sleep ${WIDE_PORT:-1}; sleep 9999"]}))
        .with_links(true);
    env.create([
        deployment("fine"),
        deployment("undone"),
        collides,
        with_script(deployment("z-fragile"), &format!("{HAS_LINK} && sleep 9999")),
    ]);
    for object in ["Deployment/fine", "Deployment/undone", "Deployment/z-fragile"] {
        env.wait_for_rollout(object);
    }
    let flags = "--leader-elect --lease-duration 60s";
    let audit = policy("Audit").with(rollout_spec(json!({"soakSeconds": 5, "maxConcurrent": 3})));
    let leader = env.start_with_webhook(audit, flags);
    let proxy = env.another_proxy();
    let standby = env.spawn_operator_at(&proxy.url, &format!("{WEBHOOK_FLAG} {flags}")).wait_until_ready();

    let config = env.cluster.dir.join("prometheus.yaml");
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
        .arg(env.cluster.dir.join("tsdb"))
        .args(["--web.listen-address", ADDRESS]);
    let _prometheus = Prometheus(command.stderr(Stdio::null()).spawn().unwrap());
    wait_until("Prometheus to be ready", || http_get(ADDRESS, "/-/ready"), |answer| matches!(answer, Some((200, _))));
    wait_eq("the replicas' `up`", || query("up"), [1.0, 1.0]);

    env.patch_policy(json!({"mode": "Enforce"}));
    env.wait_for_states(&[
        ("fine", "Applied/Verified"),
        ("undone", "Applied/Verified"),
        ("z-fragile", "RolledBack/Crashed"),
    ]);
    env.kubectl("rollout undo deployment/undone");
    env.wait_for_state("undone", "RemovedByOwner");
    run(Command::new("promtool").args(["check", "metrics"]), &leader.metrics()).ok();

    for panel in
        read_yaml("config/chart/files/dashboard.json")["panels"].items().iter().filter(|panel| panel["type"] != "row")
    {
        let values =
            || panel["targets"].items().iter().flat_map(|target| query(target["expr"].text())).collect::<Vec<_>>();
        let wait_for_values = |expected: &[f64]| wait_eq(panel["title"].text(), values, expected);
        match panel["title"].text() {
            "Namespaces above Ok" | "Workloads migrated" | "Leaders" => wait_for_values(&[1.0]),
            "Workloads exposed" => wait_for_values(&[3.0]),
            "Workloads held" | "Replicas by version" | "Services" => wait_for_values(&[2.0]),
            "Worst namespaces" => wait_for_values(&[1010.0]),
            "Least headroom before Critical" => wait_for_values(&[1.0 - 1010.0 / 2500.0]),
            "Migration progress" | "Workloads by state" => wait_for_values(&[1.0; 4]),
            "Findings" | "Findings here" => wait_for_values(&[1.0, 1.0]),
            "Link variables" => wait_for_values(&[1010.0, 1000.0, 2500.0]),
            "Bytes in execve" => wait_for_values(&[env.report()["status"]["bytes"].as_f64().unwrap()]),
            "Stale watches" => wait_for_values(&[0.0; 12]),
            "Watch errors" => wait_for_values(&[0.0]),
            title => {
                let queries = panel["targets"].items().len();
                wait_until(title, values, |seen| seen.len() >= queries && seen.iter().sum::<f64>() > 0.0);
            }
        }
    }

    let rules = read_yaml(ALERTS)["groups"][0]["rules"].take();
    let active = || {
        rules
            .items()
            .iter()
            .filter(|rule| !query(rule["expr"].text()).is_empty())
            .map(|rule| rule["alert"].text().replace("ServiceLinks", ""))
            .collect::<Vec<_>>()
    };
    wait_eq("the active alerts", active, ["Warning", "RolledBack", "RemovedByOwner", "PolicyStalled", "NewCollision"]);
    leader.kill();
    standby.kill();
    wait_eq("the active alerts", active, ["OperatorAbsent"]);
}
