//! One process of the operator.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use super::objects::Manifest;
use super::{http_get, signal, until, wait};

pub struct Operator {
    child: Child,
    log: PathBuf,
    pub admin: String,
}

impl Operator {
    /// Returns once it listens, which may be before it is ready.
    pub fn spawn(binary: &Path, kubeconfig: &Path, flags: &str) -> Self {
        static STARTS: AtomicU32 = AtomicU32::new(0);
        let log = kubeconfig.with_extension(format!("{}.log", STARTS.fetch_add(1, Ordering::Relaxed)));
        let mut command = Command::new(binary);
        command
            .args(["run", "--admin-addr=127.0.0.1:0", "--kubeconfig"])
            .arg(kubeconfig)
            .args(flags.split_whitespace());
        let child =
            command.current_dir("/").stdin(Stdio::null()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
        let mut operator = Self { child, log, admin: String::new() };
        operator.admin = operator.address("admin-addr");
        operator
    }

    pub fn address(&self, flag: &str) -> String {
        let line = until(
            "the operator to listen",
            || self.lines().into_iter().find(|line| line["flag"] == flag),
            Option::is_some,
        );
        line.unwrap()["address"].text().into()
    }

    pub fn ready(self) -> Self {
        until(
            "the operator to be ready",
            || http_get(&self.admin, "/readyz"),
            |answer| matches!(answer, Some((200, _))),
        );
        self
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn lines(&self) -> Vec<Value> {
        std::fs::read_to_string(&self.log).unwrap().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The warnings in its log that have `text` in them.
    pub fn warnings(&self, text: &str) -> Vec<String> {
        self.lines()
            .iter()
            .filter(|line| line["level"] == "WARN")
            .map(Value::to_string)
            .filter(|line| line.contains(text))
            .collect()
    }

    pub fn metrics(&self) -> String {
        http_get(&self.admin, "/metrics").unwrap().1
    }

    /// The sum of the series that start with `servicelinks_` and then `start`.
    pub fn metric(&self, start: &str) -> Option<f64> {
        let (metrics, start) = (self.metrics(), format!("servicelinks_{start}"));
        metrics
            .lines()
            .filter(|line| line.starts_with(&start))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
    }

    #[track_caller]
    pub fn wait_metric(&self, start: &str, value: f64) {
        until(&format!("{start} to be {value}"), || self.metric(start), |seen| *seen == Some(value));
    }

    /// SIGTERM, and a clean exit.
    pub fn stop(mut self) {
        signal(self.pid(), "TERM");
        wait("the operator to exit", || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Operator {
    /// SIGKILL.
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = std::fs::read_to_string(&self.log).unwrap_or_default();
            log.lines().skip(log.lines().count().saturating_sub(25)).for_each(|line| eprintln!("{line}"));
        }
    }
}
