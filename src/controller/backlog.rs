//! Our batched patches that the workloads' own controllers have yet to see.
//!
//! A batch takes no slot, and can be sent much faster than the Deployment controller, at its default
//! of 20 requests a second, makes ReplicaSets for it. That controller has one queue for the whole
//! cluster, so every owner's release would wait behind ours.

use std::collections::VecDeque;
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
        self.unseen.retain(|(sent, namespace, target)| {
            let workload = inventory.namespaces.get(namespace).and_then(|of| of.workload(target.kind, &target.name));
            sent.elapsed() < PATIENCE
                && workload.is_some_and(|now| now.generation == target.generation || !now.status.observed)
        });
        if self.limit > 0 && self.unseen.len() >= self.limit {
            return false;
        }
        self.unseen.push_back((Instant::now(), namespace.into(), target.clone()));
        self.unseen.drain(..self.unseen.len().saturating_sub(self.limit.max(2 * BEHIND)));
        true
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
