//! A simulated PodDisruptionBudget, and its controller.

use serde_json::{Value, json};

use super::workload::Workload;

/// It is in the namespace `shop`, and is named after the first of its workloads.
pub struct Budget {
    pub workloads: &'static [&'static str],
    pub max_unavailable: i32,
}

impl Budget {
    pub fn object(&self, all: &[Workload]) -> Value {
        let selected = || all.iter().filter(|workload| self.workloads.contains(&workload.design.name));
        let expected: i32 = selected().map(|workload| workload.replicas).sum();
        let (healthy, desired) =
            (selected().map(Workload::ready_pods).sum::<usize>() as i32, expected - self.max_unavailable);
        json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": self.workloads[0]},
            "spec": {"selector": {"matchExpressions": [{"key": "app", "operator": "In", "values": self.workloads}]}},
            "status": {"expectedPods": expected, "desiredHealthy": desired, "disruptionsAllowed": (healthy - desired).max(0)},
        })
    }
}
