//! Whether a workload's pods may be restarted: what its owner has said, by budgets and annotations, and what else a
//! restart would ship.

use std::collections::HashMap;

use crate::health::WorkloadPod;
use crate::inventory::Namespace;
use crate::inventory::budget::{DisruptionBudget, Disruptions};
use crate::inventory::limits::LIST_ENTRIES;
use crate::inventory::restart::Disruption;
use crate::inventory::workload::Workload;
use crate::links::Str;

pub type NamedBudget<'a> = (&'a Str, &'a DisruptionBudget);

/// A namespace's PodDisruptionBudgets, each under the rarest label that it asks for.
#[derive(Default)]
pub struct BudgetIndex<'a> {
    by_label: HashMap<u32, Vec<NamedBudget<'a>>>,
    asking_for_none: Vec<NamedBudget<'a>>,
}

impl<'a> BudgetIndex<'a> {
    pub fn new(namespace: &'a Namespace) -> Self {
        let mut uses = HashMap::<u32, usize>::new();
        for hash in namespace.budgets.values().flat_map(DisruptionBudget::wanted_labels).flatten() {
            *uses.entry(*hash).or_default() += 1;
        }
        let mut index = Self::default();
        for (name, budget) in &namespace.budgets {
            match budget.wanted_labels().min_by_key(|hashes| hashes.iter().map(|hash| uses[hash]).sum::<usize>()) {
                Some(hashes) => {
                    hashes.iter().for_each(|hash| index.by_label.entry(*hash).or_default().push((name, budget)))
                }
                None => index.asking_for_none.push((name, budget)),
            }
        }
        index
    }

    /// The budgets that select the pods of the workload's template.
    pub fn of(&self, workload: &Workload) -> Vec<NamedBudget<'a>> {
        let labels = &workload.template.labels;
        let candidates =
            labels.iter().filter_map(|hash| self.by_label.get(&hash)).flatten().chain(&self.asking_for_none);
        candidates.take(LIST_ENTRIES).filter(|(_, budget)| budget.selects(labels)).copied().collect()
    }
}

/// Why the workload is not free to restart, if it isn't.
pub(super) fn of(workload: &Workload, pods: &[WorkloadPod], budgets: &[NamedBudget]) -> Option<Disruption> {
    if workload.status.pods_to_replace == 0 || workload.status.disruption.is_some() {
        workload.status.disruption
    } else if pods.iter().any(|pod| pod.pod.forbids_disruption) {
        Some(Disruption::Annotation)
    } else {
        budgets.iter().any(|(_, budget)| budget.allows == Disruptions::Never).then_some(Disruption::Budget)
    }
}

/// A ConfigMap that a restart would have the workload read again, and that was written after one of its pods read it.
pub(super) fn changed_config_map<'a>(
    workload: &'a Workload,
    pods: &[WorkloadPod],
    namespace: &Namespace,
) -> Option<&'a Str> {
    let running = pods.iter().filter(|pod| pod.pod.is_ready() && workload.status.pods_to_replace > 0);
    let read_at = running.map(|pod| pod.pod.configured_at()).min()?;
    let mut names = workload.template.config_maps_read_at_start();
    names.find(|name| namespace.config_maps.get(*name).is_some_and(|map| map.written_at > read_at))
}
