//! Our batched patches that the workloads' own controllers have yet to see.
//!
//! A batch takes no slot, and can be sent much faster than the Deployment controller, at its default
//! of 20 requests a second, makes ReplicaSets for it. That controller has one queue for the whole
//! cluster, so every owner's release would wait behind ours.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::inventory::Inventory;
use crate::inventory::workload::Workload;
use crate::links::Str;
use crate::migration::{Patch, Target};

/// With this many of our patches to get through, a controller won't come to a new one for a while.
const FAR_BEHIND: usize = 10;
/// A workload that its controller never looks at must not hold up the rest for good.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Backlog {
    /// The oldest comes first.
    unseen: VecDeque<SentPatch>,
    limit: Option<usize>,
}

struct SentPatch {
    sent_at: Instant,
    namespace: Str,
    target: Target,
}

impl Backlog {
    pub fn new(limit: Option<usize>) -> Self {
        Self { unseen: VecDeque::new(), limit }
    }

    /// Drops the patches that their controllers have seen. A controller takes its queue in order, so once
    /// it has seen one patch, an earlier one that looks unseen is stuck, say on a quota, and not queued.
    pub fn forget_seen(&mut self, inventory: &Inventory, now: Instant) {
        let mut kinds_caught_up = HashSet::new();
        for patch in std::mem::take(&mut self.unseen).into_iter().rev() {
            let SentPatch { sent_at, namespace, target } = &patch;
            let namespace = inventory.namespaces.get(namespace);
            let Some(workload) = namespace.and_then(|namespace| namespace.workload(target.kind, &target.name)) else {
                continue;
            };
            if workload.generation != target.generation && workload.status.is_observed {
                kinds_caught_up.insert(target.kind);
            } else if now < *sent_at + PATIENCE && !kinds_caught_up.contains(&target.kind) {
                self.unseen.push_front(patch);
            }
        }
    }

    pub fn has_room(&self) -> bool {
        self.limit.is_none_or(|limit| self.unseen.len() < limit)
    }

    /// Counts a patch that is about to be sent.
    pub fn add(&mut self, namespace: &str, target: &Target, now: Instant) {
        self.unseen.push_back(SentPatch { sent_at: now, namespace: namespace.into(), target: target.clone() });
        // With no limit, we keep only enough to tell whether a controller is far behind.
        let kept = self.limit.unwrap_or(0).max(2 * FAR_BEHIND);
        self.unseen.drain(..self.unseen.len().saturating_sub(kept));
    }

    /// Takes back a patch that did not land.
    pub fn remove(&mut self, target: &Target) {
        self.unseen.retain(|patch| patch.target.uid != target.uid);
    }

    /// The release of ownership to send at once for a workload that we have just patched, if any.
    ///
    /// That patch usually waits for the workload's controller, which could otherwise lose its progress
    /// deadline. With no pods there is no deadline to lose, so the owner is not kept locked out while that
    /// controller is far behind. One that keeps up is still waited for, because its writes reorder
    /// `managedFields` and our patch would miss.
    pub fn early_ownership_release(&self, patched: &Workload) -> Option<Patch> {
        let has_no_pods = patched.status.desired == 0 && patched.status.total == 0;
        let earlier = self.unseen.iter().take_while(|patch| patch.target.uid != patched.uid);
        let is_far_behind = earlier.filter(|patch| patch.target.kind == patched.kind).count() >= FAR_BEHIND;
        let ownership = patched.ownership.filter(|_| has_no_pods && is_far_behind)?;
        Some(Patch::ReleaseOwnership(ownership))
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

    /// A backlog that is full with patches of `stuck` and `seen`, neither of which their controller has seen.
    fn full(sent_at: Instant) -> (Inventory, Backlog) {
        let (mut inventory, mut backlog) = (Inventory::default(), Backlog::new(Some(2)));
        for name in ["stuck", "seen"] {
            backlog.add("shop", &put(&mut inventory, name, 1, 1), sent_at);
            put(&mut inventory, name, 2, 1);
        }
        (inventory, backlog)
    }

    #[test]
    fn a_patch_holds_its_place_until_it_or_a_later_one_is_seen() {
        let now = Instant::now();
        let (mut inventory, mut backlog) = full(now);
        backlog.forget_seen(&inventory, now);
        assert!(!backlog.has_room());
        put(&mut inventory, "seen", 2, 2);
        backlog.forget_seen(&inventory, now);
        assert_eq!(backlog.unseen.len(), 0);
    }

    #[test]
    fn a_patch_that_is_never_seen_holds_its_place_for_a_minute() {
        let sent_at = Instant::now();
        for (seconds, has_room) in [(59, false), (60, true)] {
            let (inventory, mut backlog) = full(sent_at);
            backlog.forget_seen(&inventory, sent_at + Duration::from_secs(seconds));
            assert_eq!(backlog.has_room(), has_room, "after {seconds} s");
        }
    }
}
