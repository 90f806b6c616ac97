//! The latest summary of each namespace, which metrics, cluster policies and the cluster-wide
//! limits all read. Only the leader's board has anything on it, so sums over replicas don't double.

use std::collections::{BTreeMap, BTreeSet};

use crate::links::Str;
use crate::plan::{Load, Summary, Want};

#[derive(Debug, Default)]
pub struct Board {
    summaries: BTreeMap<Str, Summary>,
    /// Who waits for what, in the order in which they are served.
    line: BTreeSet<(Want, Str)>,
    load: Load,
}

impl Board {
    /// Sets or removes a namespace's summary, and returns the namespaces to plan again for it.
    ///
    /// Only as many are called as `limits` leave room for, since thousands may be waiting. One that
    /// no longer needs its place says so in its next summary, and that calls the next.
    pub fn post(&mut self, namespace: &str, summary: Option<Summary>, limits: Load) -> Vec<Str> {
        let failures = self.load.failures;
        if let Some(last) = self.summaries.remove(namespace) {
            self.load = self.load - last.load;
            for want in last.wants {
                self.line.remove(&(want, namespace.into()));
            }
        }
        if let Some(summary) = summary {
            self.load = self.load + summary.load;
            self.line.extend(summary.wants.iter().map(|want| (*want, namespace.into())));
            self.summaries.insert(namespace.into(), summary);
        }
        if self.load.failures != failures {
            let waiting = self.iter().filter(|(name, summary)| *name != namespace && summary.is_waiting());
            return waiting.map(|(name, _)| name.clone()).collect();
        }
        let (room, batches) = (limits - self.load, (Want::Batch, Str::default()));
        let count = |room: i64| usize::try_from(room).unwrap_or(0);
        let for_slots = self.line.range(..&batches).take(count(room.slots));
        for_slots.chain(self.line.range(&batches..).take(count(room.batches))).map(|(_, name)| name.clone()).collect()
    }

    /// The load of every other namespace.
    pub fn elsewhere(&self, namespace: &str) -> Load {
        self.load - self.get(namespace).map(|summary| summary.load).unwrap_or_default()
    }

    /// How many other namespaces wait for a slot for a workload that is down.
    pub fn healing_elsewhere(&self, namespace: &str) -> i64 {
        self.line.iter().take_while(|(want, _)| *want == Want::SlotToHeal).filter(|(_, name)| name != namespace).count()
            as i64
    }

    pub fn get(&self, namespace: &str) -> Option<&Summary> {
        self.summaries.get(namespace)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Str, &Summary)> {
        self.summaries.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::report::{Reason, State};

    const LIMITS: Load = Load { slots: 1, batches: 1, failures: 5 };

    fn holding(load: Load) -> Option<Summary> {
        Some(Summary { load, ..Summary::default() })
    }

    fn wanting(want: Want) -> Option<Summary> {
        let states = [((State::Pending, Some(Reason::Queued)), 1)].into();
        Some(Summary { wants: [want].into(), states, ..Summary::default() })
    }

    fn full_board() -> Board {
        let mut board = Board::default();
        board.post("busy", holding(Load { failures: 0, ..LIMITS }), LIMITS);
        for (name, want) in [("a", Want::Slot), ("b", Want::Batch), ("c", Want::Batch), ("z", Want::SlotToHeal)] {
            assert!(board.post(name, wanting(want), LIMITS).is_empty());
        }
        board
    }

    #[test]
    fn freed_room_calls_one_namespace_after_another_and_one_that_is_down_first() {
        let mut board = full_board();
        assert_eq!((board.healing_elsewhere("busy"), board.healing_elsewhere("z")), (1, 0));
        assert_eq!(board.post("busy", None, LIMITS), ["z", "b"]);
        assert_eq!(board.post("b", holding(Load { batches: 1, ..Load::default() }), LIMITS), ["z"]);
        assert_eq!(board.post("z", holding(Load::default()), LIMITS), ["a"], "it had no use for the slot");
        assert!(board.post("a", holding(Load { slots: 1, ..Load::default() }), LIMITS).is_empty());
        assert_eq!(board.elsewhere("a"), Load { batches: 1, ..Load::default() });
    }

    #[test]
    fn a_failure_is_news_to_all_that_wait() {
        let failed = holding(Load { failures: 1, ..LIMITS });
        assert_eq!(full_board().post("busy", failed, LIMITS), ["a", "b", "c", "z"]);
    }
}
