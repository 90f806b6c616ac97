//! What namespaces share: the cluster-wide limits, and what one takes of them or waits for.

use std::ops::{Add, Sub};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// Open rollouts that restart pods.
    pub slots: i64,
    /// Namespaces that are sending a batch of changes that restart nothing.
    pub batches: i64,
    /// Workloads that stand rolled back.
    pub failures: i64,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            slots: self.slots + other.slots,
            batches: self.batches + other.batches,
            failures: self.failures + other.failures,
        }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + Self { slots: -other.slots, batches: -other.batches, failures: -other.failures }
    }
}

/// All that a namespace lacks to start something. The first is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Want {
    /// For a workload that is down, perhaps of its links.
    SlotToHeal,
    Slot,
    Batch,
}
