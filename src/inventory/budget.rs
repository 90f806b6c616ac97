//! What is kept of a PodDisruptionBudget: which pods it selects, and whether one of them may go.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::object::{Object, StatusCondition};
use crate::links::selector::{LabelHashes, short_hash};

/// A selector's further terms, and a term with more values, are left out. It then selects more pods, never fewer.
const MOST_TERMS: usize = 16;
const MOST_VALUES: usize = 64;

pub type BudgetObject = Object<BudgetSpec, BudgetStatus>;

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct BudgetSpec {
    selector: Option<LabelSelector>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
pub struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: i32,
    desired_healthy: i32,
    expected_pods: i32,
    conditions: Vec<StatusCondition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    terms: Box<[Term]>,
    pub allows: Disruptions,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disruptions {
    Now,
    NotNow,
    /// It allows none even at full health: it wants every pod, or its controller can't count them, as for a DaemonSet.
    Never,
}

/// A pod must have one of these labels or keys, or else it must have none of them.
#[derive(Clone, Debug, PartialEq)]
struct Term {
    hashes: Box<[u32]>,
    is_wanted: bool,
}

impl DisruptionBudget {
    /// `None` if it selects no pod, or is from a manifest and so has no status.
    pub fn new(object: &BudgetObject) -> Option<Self> {
        let selector = object.spec.selector.as_ref().filter(|_| object.metadata.is_stored())?;
        let labels = selector.match_labels.iter().flatten();
        let labels = labels.map(|(key, value)| Term { hashes: [short_hash(&[key, value])].into(), is_wanted: true });
        let expressions = selector.match_expressions.iter().flatten().map(|expression| {
            let (key, operator) = (expression.key.as_str(), expression.operator.as_str());
            let hashes = match operator {
                "In" | "NotIn" => expression.values.iter().flatten().map(|value| short_hash(&[key, value])).collect(),
                _ => [short_hash(&[key])].into(),
            };
            Term { hashes, is_wanted: matches!(operator, "In" | "Exists") }
        });
        let terms = labels.chain(expressions).filter(|term| term.hashes.len() <= MOST_VALUES).take(MOST_TERMS);

        let status = &object.status;
        let has_failed = status.conditions.iter().any(|condition| condition.reason.as_deref() == Some("SyncFailed"));
        let allows = if has_failed {
            Disruptions::Never
        } else if status.observed_generation < object.metadata.generation {
            Disruptions::NotNow
        } else if status.disruptions_allowed > 0 {
            Disruptions::Now
        } else if status.expected_pods > 0 && status.desired_healthy >= status.expected_pods {
            Disruptions::Never
        } else {
            Disruptions::NotNow
        };
        Some(Self { terms: terms.collect(), allows })
    }

    pub fn selects(&self, labels: &LabelHashes) -> bool {
        self.terms.iter().all(|term| term.hashes.iter().any(|hash| labels.contains(*hash)) == term.is_wanted)
    }

    /// Each is a set of labels, of which a pod that it selects has at least one.
    pub fn wanted_labels(&self) -> impl Iterator<Item = &[u32]> {
        self.terms.iter().filter(|term| term.is_wanted).map(|term| &*term.hashes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_selects_as_in_kubernetes() {
        let labels = [("app".into(), "db".into()), ("tier".into(), "".into())].into();
        let labels = LabelHashes::of_pod(Some(&labels));
        let expression = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for (selector, expected) in [
            (json!(null), false),
            (json!({}), true),
            (json!({"matchLabels": {"app": "db", "tier": ""}}), true),
            (json!({"matchLabels": {"app": "db", "tier": "one"}}), false),
            (expression("app", "In", &["web", "db"]), true),
            (expression("app", "NotIn", &["db"]), false),
            (expression("zone", "NotIn", &["a"]), true),
            (expression("tier", "Exists", &[]), true),
            (expression("zone", "Exists", &[]), false),
            (expression("tier", "DoesNotExist", &[]), false),
        ] {
            let object = json!({"metadata": {"uid": "x"}, "spec": {"selector": selector}});
            let budget = DisruptionBudget::new(&serde_json::from_value(object).unwrap());
            assert_eq!(budget.is_some_and(|budget| budget.selects(&labels)), expected, "{selector}");
        }
    }
}
