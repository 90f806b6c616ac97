//! A real Prometheus that scrapes operators, and evaluates the chart's alerts.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::{Value, json};

use crate::harness::objects::Manifest;
use crate::harness::operator::Operator;
use crate::harness::test_env::TestEnv;
use crate::harness::{http_get, root, wait_eq, wait_until};

pub const ALERTS: &str = "config/chart/files/alerts.yaml";

pub struct Prometheus {
    child: Child,
    address: String,
}

impl Prometheus {
    /// Returns once it has scraped every operator.
    pub fn start(env: &TestEnv, operators: &[&Operator]) -> Self {
        // The node tier has a network namespace of its own, so these ports are free.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(9090);
        let address = format!("127.0.0.1:{}", NEXT_PORT.fetch_add(1, Ordering::Relaxed));
        let targets: Vec<_> = operators.iter().map(|operator| &operator.admin).collect();
        let job = json!({"job_name": "servicelinks", "honor_labels": true, "static_configs": [{"targets": targets, "labels": {"namespace": "operator"}}]});
        let intervals = json!({"scrape_interval": "2s", "evaluation_interval": "2s"});
        let config = json!({"global": intervals, "rule_files": [root().join(ALERTS)], "scrape_configs": [job]});
        let path = env.cluster.dir.join(format!("{}-prometheus.yaml", env.name));
        std::fs::write(&path, config.to_string()).unwrap();

        let mut command = Command::new("prometheus");
        command.arg("--config.file").arg(&path).arg("--storage.tsdb.path").arg(path.with_extension("tsdb"));
        let child = command.args(["--web.listen-address", &address]).stderr(Stdio::null()).spawn().unwrap();
        let prometheus = Self { child, address };
        let is_ready = |answer: &_| matches!(answer, Some((200, _)));
        wait_until("Prometheus to be ready", || http_get(&prometheus.address, "/-/ready"), is_ready);
        wait_eq("the operators' `up`", || prometheus.query("up"), vec![1.0; operators.len()]);
        prometheus
    }

    /// The series of an instant query. It fails if Prometheus refuses the query.
    fn series(&self, expression: &str) -> Vec<Value> {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", expression).finish();
        let (code, body) = http_get(&self.address, &format!("/api/v1/query?{query}")).unwrap();
        assert_eq!(code, 200, "{expression}: {body}");
        body.parse::<Value>().unwrap()["data"]["result"].items().to_vec()
    }

    /// The sorted values of an instant query.
    pub fn query(&self, expression: &str) -> Vec<f64> {
        let series = self.series(expression);
        let mut values: Vec<f64> = series.iter().map(|series| series["value"][1].text().parse().unwrap()).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    /// Each namespace for which an alert is active, as `namespace: pending` or `namespace: firing`.
    pub fn alerts(&self, name: &str) -> Vec<String> {
        let series = self.series(&format!("ALERTS{{alertname=\"{name}\"}}"));
        let describe = |labels: &Value| format!("{}: {}", labels["namespace"].text(), labels["alertstate"].text());
        series.iter().map(|series| describe(&series["metric"])).collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
