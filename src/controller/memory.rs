//! What the leader remembers of one namespace between passes. All of it can be lost: what matters
//! is in the report, or can be seen again.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::error::ApiError;
use crate::api::ledger::Entries;
use crate::api::report::{Level, Limits};
use crate::cluster::backoff::Backoff;
use crate::inventory::Namespace;
use crate::links::Str;
use crate::plan::{Notice, Refusal, Target};

/// Each kind of request backs off alone, so that a refused Event holds up no rollback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Evidence,
    Patches,
    Pods,
    Events,
    Report,
    Status,
    Probe,
}

#[derive(Default)]
pub struct Memory {
    /// The Namespace that this is the memory of.
    uid: Str,
    /// Ahead of the stored ledger by the closings that wait for the next write.
    pub ledger: Arc<Entries>,
    /// The version of the stored report that `ledger` takes account of.
    pub report_version: u64,
    pub level: Option<(Level, Limits)>,
    /// What Events have been queued for.
    pub announced_level: Level,
    pub announced_findings: Box<[u64]>,
    pub refusals: HashMap<Str, Refusal>,
    /// A patch that had no answer, and so may have landed. Nothing starts until we know.
    pub doubtful: Option<Target>,
    pub outbox: VecDeque<Notice>,
    /// When each awaited workload's pods were last fetched, and its version then.
    pub polled: HashMap<Str, (Instant, u64)>,
    /// When pods last could not be listed. Time without sight doesn't count against a rollout.
    pub steady_since: i64,
    pub report_written: Option<Instant>,
    pub status_written: Option<Instant>,
    /// What the webhook was last found to work with, or since when it has not worked.
    pub probed: Option<Result<u64, Instant>>,
    backoffs: HashMap<Lane, Backoff>,
    refused: HashSet<Lane>,
    pub wake_in: Option<Duration>,
    pub has_failed: bool,
}

impl Memory {
    /// Takes in the stored report, if it is not the one that we last saw or wrote. A report that
    /// was deleted or emptied takes nothing away: we write it again from here.
    pub fn catch_up(&mut self, namespace: &Namespace) {
        let uid = namespace.meta.as_ref().map(|meta| meta.uid.clone()).unwrap_or_default();
        if self.uid != uid {
            *self = Self { uid, ..Self::default() };
        }
        let Some(report) = namespace.report.as_ref().filter(|report| report.resource_version != self.report_version)
        else {
            return;
        };
        if self.level.is_none() {
            self.level = report.level;
            self.announced_level = report.level.map(|(level, _)| level).unwrap_or_default();
            self.announced_findings = report.findings.clone();
        }
        self.report_version = report.resource_version;
        let Ok(stored) = &report.ledger else { return };
        if self.ledger.is_empty() || self.ledger == *stored {
            self.ledger = stored.clone();
        }
        for (uid, entry) in stored.iter() {
            if self.ledger.get(uid).is_none_or(|ours| ours.generation < entry.generation) {
                Arc::make_mut(&mut self.ledger).insert(uid.clone(), entry.clone());
            }
        }
    }

    pub fn is_unsaved(&self, namespace: &Namespace) -> bool {
        let is_ahead = namespace.ledger().is_ok_and(|stored| *stored != *self.ledger);
        (is_ahead && self.level.is_some()) || !self.outbox.is_empty()
    }

    pub fn wake(&mut self, within: Duration) {
        self.wake_in = Some(self.wake_in.map_or(within, |sooner| sooner.min(within)));
    }

    /// Whether a lane's backoff is over. If not, we wake when it is.
    pub fn is_open(&mut self, lane: Lane) -> bool {
        self.backoffs.get(&lane).and_then(Backoff::remaining).inspect(|left| self.wake(*left)).is_none()
    }

    /// Whether `gap` has passed since `last`. If not, we wake when it has.
    pub fn is_due(&mut self, last: Option<Instant>, gap: Duration) -> bool {
        last.and_then(|last| gap.checked_sub(last.elapsed())).inspect(|left| self.wake(*left)).is_none()
    }

    /// Why a lane is failing, if it is.
    pub fn cause(&self, lane: Lane) -> Option<&str> {
        self.backoffs.get(&lane)?.cause.as_deref()
    }

    /// The same, unless waiting is likely to mend it.
    pub fn refusal(&self, lane: Lane) -> Option<&str> {
        self.cause(lane).filter(|_| self.refused.contains(&lane))
    }

    pub fn clear(&mut self, lane: Lane) {
        if self.backoffs.remove(&lane).is_some() {
            self.wake(Duration::ZERO);
        }
    }

    /// Opens or backs off a lane by the outcome of a request, and logs each new cause once.
    pub fn note<T>(&mut self, lane: Lane, namespace: &str, doing: &str, result: Result<T, ApiError>) -> Option<T> {
        match &result {
            Ok(_) => self.clear(lane),
            Err(error) => {
                self.has_failed = true;
                let is_refusal = !error.is_transient();
                let _ = if is_refusal { self.refused.insert(lane) } else { self.refused.remove(&lane) };
                if self.backoffs.entry(lane).or_default().fail(format!("can't {doing}: {error}")) {
                    tracing::warn!(namespace, %error, "can't {doing}");
                    self.wake(Duration::ZERO);
                }
                self.is_open(lane);
            }
        }
        result.ok()
    }
}
