//! Our batched patches that the workloads' own controllers have yet to see.
//!
//! A batch takes no slot, and can be sent much faster than the Deployment controller, at its default
//! of 20 requests a second, makes ReplicaSets for it. That controller has one queue for the whole
//! cluster, so every owner's release would wait behind ours.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::inventory::Inventory;
use crate::links::Str;
use crate::plan::Target;

/// From this many, a controller is behind: it won't come to a new patch for a while.
const BEHIND: usize = 10;
/// A workload that its controller never looks at must not hold up the rest for good.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Backlog {
    unseen: VecDeque<(Instant, Str, Target)>,
    /// 0 is no limit.
    limit: usize,
}

impl Backlog {
    pub fn new(limit: u32) -> Self {
        Self { unseen: VecDeque::new(), limit: limit as usize }
    }

    /// Counts a patch that is about to be sent. False if there is no room for it yet.
    pub fn admit(&mut self, inventory: &Inventory, namespace: &str, target: &Target) -> bool {
        self.forget_seen(inventory);
        if self.limit > 0 && self.unseen.len() >= self.limit {
            return false;
        }
        self.unseen.push_back((Instant::now(), namespace.into(), target.clone()));
        self.unseen.drain(..self.unseen.len().saturating_sub(self.limit.max(2 * BEHIND)));
        true
    }

    /// A controller takes its queue in order. So once it has seen a patch, an earlier one that still
    /// shows as unseen is stuck, say on a quota, and no sign of a queue.
    fn forget_seen(&mut self, inventory: &Inventory) {
        let mut reached = HashSet::new();
        for (sent, namespace, target) in std::mem::take(&mut self.unseen).into_iter().rev() {
            match inventory.namespaces.get(&namespace).and_then(|of| of.workload(target.kind, &target.name)) {
                Some(now) if now.generation != target.generation && now.status.is_observed => {
                    reached.insert(target.kind);
                }
                Some(_) if sent.elapsed() < PATIENCE && !reached.contains(&target.kind) => {
                    self.unseen.push_front((sent, namespace, target));
                }
                _ => {}
            }
        }
    }

    /// Takes back a patch that did not land.
    pub fn withdraw(&mut self, target: &Target) {
        self.unseen.retain(|(.., sent)| sent.uid != target.uid);
    }

    /// Whether the controller of this patch's workload has many earlier ones to get through.
    pub fn is_behind(&self, target: &Target) -> bool {
        let earlier = self.unseen.iter().take_while(|(.., sent)| sent.uid != target.uid);
        earlier.filter(|(.., sent)| sent.kind == target.kind).count() >= BEHIND
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::policy::Kind;
    use crate::checks::tests::{deployment, file};

    fn put(inventory: &mut Inventory, name: &str, generation: i64, observed: i64) -> Target {
        let mut object = deployment(json!({}));
        object["metadata"] = json!({"name": name, "uid": name, "generation": generation});
        object["status"] = json!({"observedGeneration": observed});
        file(inventory, &object, 0);
        Target::of(inventory.namespaces["shop"].workload(Kind::Deployment, name).unwrap())
    }

    #[test]
    fn a_patch_holds_its_place_until_it_or_a_later_one_is_seen() {
        let (mut inventory, mut backlog) = (Inventory::default(), Backlog::new(2));
        let [stuck, seen, third, fourth] =
            ["stuck", "seen", "third", "fourth"].map(|name| put(&mut inventory, name, 1, 1));
        assert!(backlog.admit(&inventory, "shop", &stuck) && backlog.admit(&inventory, "shop", &seen));
        put(&mut inventory, "stuck", 2, 1);
        put(&mut inventory, "seen", 2, 1);
        assert!(!backlog.admit(&inventory, "shop", &third));
        put(&mut inventory, "seen", 2, 2);
        assert!(backlog.admit(&inventory, "shop", &third) && backlog.admit(&inventory, "shop", &fourth));
    }
}
