//! The series that describe the cluster. They are read off the inventory and the board at scrape
//! time, so a deleted namespace's series go with it.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;

use super::board::Board;
use crate::cluster::{Cluster, now};

pub struct Gauges {
    pub cluster: Arc<Cluster>,
    pub board: Arc<Mutex<Board>>,
}

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Gauges")
    }
}

/// Label values are namespaces' names and our own words, so none needs escaping.
fn gauge<L: EncodeLabelSet>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    mut series: impl Iterator<Item = (L, i64)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    series.try_for_each(|(labels, value)| metric.encode_family(&labels)?.encode_gauge(&value))
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut encoder;
        let health = self.cluster.health();
        let stale = health.iter().map(|(resource, health)| {
            (
                [("resource", resource.plural())],
                health.trouble.as_ref().map_or(0, |trouble| (now() - trouble.since).max(1)),
            )
        });
        gauge(out, "watch_stale_seconds", "How long a watch has been failing; 0 while it works.", stale)?;
        let mut errors =
            out.encode_descriptor("watch_errors", "Failed lists and watches.", None, MetricType::Counter)?;
        for (resource, health) in &health {
            ConstCounter::new(health.errors).encode(errors.encode_family(&[("resource", resource.plural())])?)?;
        }

        // In the order in which a pass takes them.
        let inventory = self.cluster.inventory.read();
        let board = self.board.lock();
        let api_server = inventory.api_server();
        let rows = board.iter().filter_map(|(name, summary)| {
            Some((("namespace", name.as_str()), inventory.namespaces.get(name)?.links.figures(&api_server), summary))
        });
        let rows: Vec<_> = rows.collect();
        drop(inventory);
        let rows = || rows.iter().copied();
        gauge(
            out,
            "namespace_services",
            "Services that give links.",
            rows().map(|(name, figures, _)| ([name], figures.services)),
        )?;
        gauge(
            out,
            "namespace_variables",
            "Link variables in each container with links on.",
            rows().map(|(name, figures, _)| ([name], figures.variables)),
        )?;
        gauge(
            out,
            "namespace_bytes",
            "What those variables cost in execve.",
            rows().map(|(name, figures, _)| ([name], figures.bytes)),
        )?;
        gauge(
            out,
            "namespace_level",
            "0 Ok, 1 Warning, 2 Critical, 3 OverLimit.",
            rows().map(|(name, _, summary)| ([name], summary.level as i64)),
        )?;
        gauge(
            out,
            "namespace_exposed_workloads",
            "Workloads that still get the variables.",
            rows().map(|(name, _, summary)| ([name], summary.exposed)),
        )?;
        let thresholds = rows().flat_map(|(name, _, summary)| {
            [
                ([name, ("level", "Warning")], summary.limits.warning),
                ([name, ("level", "Critical")], summary.limits.critical),
            ]
        });
        gauge(out, "namespace_threshold_variables", "The variables from which a level applies.", thresholds)?;
        let states = rows().flat_map(|(name, _, summary)| {
            summary.states.iter().map(move |((state, reason), count)| {
                ([name, ("state", state.into()), ("reason", reason.map_or("", Into::into))], *count)
            })
        });
        gauge(out, "workloads", "Workloads by state and reason.", states)?;
        let findings = rows().flat_map(|(name, _, summary)| {
            summary.findings.iter().map(move |(rule, count)| ([name, ("rule", rule.into())], *count))
        });
        gauge(out, "findings", "Findings by rule.", findings)?;
        let collisions = rows().map(|(name, _, summary)| ([name], summary.collisions));
        gauge(out, "namespace_collisions", "Findings of link-collision at severity warning or error.", collisions)?;
        let stalls = rows().flat_map(|(name, _, summary)| {
            summary.stalls().into_iter().map(move |reason| ([name, ("reason", reason)], 1))
        });
        gauge(out, "namespace_stalled", "1 while a policy that reaches the namespace is Stalled.", stalls)
    }
}
