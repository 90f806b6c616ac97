//! When to list the pods of each rollout that is waiting for a verdict.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::Now;
use crate::api::error::{ApiError, ErrorKind};
use crate::api::ledger::Entries;
use crate::api::migration::{Migration, Timing};
use crate::inventory::Namespace;
use crate::inventory::workload::Workload;
use crate::links::Str;

/// How soon we look at a rollout that has just begun, or one of ours whose workload has changed.
const SOON: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct PodPolls {
    /// By workload uid.
    last: HashMap<Str, Poll>,
    /// When a list of pods last failed through an outage, in Unix seconds.
    last_outage: Option<i64>,
}

#[derive(Clone, Copy)]
struct Poll {
    at: Instant,
    resource_version: u64,
}

/// Our own rollouts are looked at first, because only they can be rolled back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StartedBy {
    Us,
    Owner,
}

struct Rollout<'a> {
    workload: &'a Workload,
    started_by: StartedBy,
    timing: Timing,
}

fn rollouts<'a>(namespace: &'a Namespace, ledger: &'a Entries) -> impl Iterator<Item = Rollout<'a>> {
    namespace.workloads.values().filter(|workload| workload.status.desired > 0).filter_map(|workload| {
        let migration = &ledger.get(workload.uid.as_str())?.migration;
        let started_by = if matches!(migration, Migration::Observing(_)) { StartedBy::Owner } else { StartedBy::Us };
        Some(Rollout { workload, started_by, timing: migration.progress()?.timing })
    })
}

impl PodPolls {
    /// Whether we have tried to list the pods of any rollout that is still open.
    pub fn has_any(&self) -> bool {
        !self.last.is_empty()
    }

    /// Since when neither the watches nor the lists of pods have had an outage.
    pub fn can_see_since(&self, watching_since: i64) -> i64 {
        self.last_outage.map_or(watching_since, |outage| outage.max(watching_since))
    }

    pub fn forget_finished(&mut self, namespace: &Namespace, ledger: &Entries) {
        if self.has_any() {
            let open: HashSet<_> = rollouts(namespace, ledger).map(|rollout| &rollout.workload.uid).collect();
            self.last.retain(|uid, _| open.contains(uid));
        }
    }

    /// The workloads whose pods should be listed now. Of each party's, those that have waited longest come first.
    pub fn due(&self, namespace: &Namespace, ledger: &Entries, now: Now) -> Vec<(StartedBy, Workload)> {
        let mut due: Vec<_> = rollouts(namespace, ledger)
            .filter(|rollout| rollout.workload.status.is_observed)
            .filter(|rollout| self.last_poll(rollout).is_none_or(|last| last.at + self.gap(rollout) <= now.instant))
            .collect();
        due.sort_by_key(|rollout| (rollout.started_by, self.last_poll(rollout).map(|last| last.at)));
        due.into_iter().map(|rollout| (rollout.started_by, rollout.workload.clone())).collect()
    }

    /// When to pass over the namespace again for the sake of its rollouts.
    pub fn next_due_at(&self, namespace: &Namespace, ledger: &Entries, now: Now) -> Option<Instant> {
        let due_at = |rollout: Rollout| match self.last_poll(&rollout) {
            None => now.instant + SOON,
            Some(last) if last.at + self.gap(&rollout) > now.instant => last.at + self.gap(&rollout),
            // This pass had no time for it, so coming back at once would leave no time for anything else.
            Some(_) => now.instant + self.gap(&rollout),
        };
        rollouts(namespace, ledger).filter(|rollout| rollout.workload.status.is_observed).map(due_at).min()
    }

    pub fn record(&mut self, workload: &Workload, error: Option<&ApiError>, now: Now) {
        self.last.insert(workload.uid.clone(), Poll { at: now.instant, resource_version: workload.resource_version });
        if error.is_some_and(|error| error.kind != ErrorKind::Forbidden) {
            self.last_outage = Some(now.second());
        }
    }

    fn last_poll(&self, rollout: &Rollout) -> Option<Poll> {
        self.last.get(&rollout.workload.uid).copied()
    }

    /// A tenth of the soak, from half a second to five seconds.
    fn gap(&self, rollout: &Rollout) -> Duration {
        let has_changed =
            self.last_poll(rollout).is_some_and(|last| last.resource_version != rollout.workload.resource_version);
        if rollout.started_by == StartedBy::Us && has_changed {
            return SOON;
        }
        let soak = Duration::from_secs(rollout.timing.soak_seconds.unsigned_abs().into());
        (soak / 10).clamp(Duration::from_millis(500), Duration::from_secs(5))
    }
}
