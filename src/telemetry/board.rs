//! The latest summary of each namespace, which metrics, cluster policies and the cluster-wide
//! limits all read. Only the leader's board has anything on it, so sums over replicas don't double.

use std::collections::{BTreeMap, BTreeSet};

use crate::links::Str;
use crate::plan::Summary;

#[derive(Debug, Default)]
pub struct Board {
    summaries: BTreeMap<Str, Summary>,
    waiting: BTreeSet<Str>,
    open: i64,
    failures: i64,
}

impl Board {
    /// Sets or removes a namespace's summary, and returns the namespaces that this makes room for.
    pub fn post(&mut self, namespace: &str, summary: Option<Summary>) -> Vec<Str> {
        let (open, failures) = summary.as_ref().map_or((0, 0), |summary| (summary.open, summary.failures));
        let others = self.elsewhere(namespace);
        let frees = others.0 + open < self.open || others.1 + failures != self.failures;
        (self.open, self.failures) = (others.0 + open, others.1 + failures);
        self.waiting.remove(namespace);
        let woken = self.waiting.iter().filter(|_| frees).cloned().collect();
        self.waiting.extend(summary.iter().filter(|summary| summary.is_waiting()).map(|_| namespace.into()));
        match summary {
            Some(summary) => self.summaries.insert(namespace.into(), summary),
            None => self.summaries.remove(namespace),
        };
        woken
    }

    /// The open rollouts, and the failures, of every other namespace.
    pub fn elsewhere(&self, namespace: &str) -> (i64, i64) {
        let (open, failures) = self.get(namespace).map_or((0, 0), |summary| (summary.open, summary.failures));
        (self.open - open, self.failures - failures)
    }

    pub fn get(&self, namespace: &str) -> Option<&Summary> {
        self.summaries.get(namespace)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Str, &Summary)> {
        self.summaries.iter()
    }
}
