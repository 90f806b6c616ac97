//! The public Helm charts that write `enableServiceLinks: true` by default, and the value that changes it in each.

use crate::inventory::workload::Workload;

const WITH_ONE_VALUE: [&str; 10] =
    ["keycloak", "rabbitmq", "mongodb", "zookeeper", "memcached", "milvus", "solr", "haproxy", "grafana", "promtail"];

/// The chart's name, from a label such as `helm.sh/chart: redis-23.1.1`.
pub fn chart_of(workload: &Workload) -> Option<&str> {
    let label = workload.labels.get("helm.sh/chart").or_else(|| workload.labels.get("chart"))?;
    let starts_version = |(index, _): &(usize, &str)| {
        let number = label[index + 1..].trim_start_matches('v').split('.').next().unwrap_or_default();
        number.parse::<u32>().is_ok()
    };
    Some(label.match_indices('-').find(starts_version).map_or(label, |(index, _)| &label[..index]))
}

pub fn value_of(workload: &Workload) -> Option<String> {
    let component = workload.labels.get("app.kubernetes.io/component");
    let is_from_bitnami = workload.template.containers.iter().any(|container| container.image.contains("bitnami"));
    let section = match (chart_of(workload)?, component) {
        ("grafana", _) if is_from_bitnami => "grafana".into(),
        ("loki", _) => "loki".into(),
        ("prometheus", Some("server") | None) => "server".into(),
        ("redis" | "valkey", Some("node")) => "sentinel".into(),
        ("kafka", Some("controller-eligible")) => "controller".into(),
        ("kafka", Some("kafka-provisioning")) => "provisioning".into(),
        ("redis" | "valkey" | "kafka" | "grafana-loki" | "grafana-tempo", Some(component)) => to_camel_case(component),
        (chart, _) => return WITH_ONE_VALUE.contains(&chart).then(|| "enableServiceLinks".into()),
    };
    Some(format!("{section}.enableServiceLinks"))
}

fn to_camel_case(name: &str) -> String {
    let mut camel = String::new();
    for (index, word) in name.split('-').enumerate() {
        let mut letters = word.chars();
        camel.extend(letters.next().map(|first| if index == 0 { first } else { first.to_ascii_uppercase() }));
        camel.extend(letters);
    }
    camel
}
