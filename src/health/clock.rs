//! Time, as it counts for a verdict. It stands still while we can't see pods. Times are Unix seconds.

use std::ops::Range;

use crate::api::ledger::Stopwatch;

/// What the API server shows may be out of date just after an outage. A kubelet reports again within this long.
const SETTLING_SECONDS: i64 = 10;

#[derive(Clone, Copy, Debug)]
pub struct Clock<'a> {
    pub now: i64,
    /// The times in which a watch of pods was failing.
    pub gaps: &'a [Range<i64>],
    /// When this operator began to lead. We can't know whether the cluster was working before that.
    pub leading_since: i64,
}

impl Clock<'_> {
    /// The clock of a command, which looks only once.
    pub fn at(now: i64) -> Self {
        Self { now, gaps: &[], leading_since: 0 }
    }

    pub fn seconds_in(&self, time: Range<i64>) -> i64 {
        let length = |range: Range<i64>| (range.end - range.start).max(0);
        let unseen: i64 = self.gaps.iter().map(|gap| length(gap.start.max(time.start)..gap.end.min(time.end))).sum();
        length(time) - unseen
    }

    /// When `seconds` will have been counted since `start`, if no further gap comes.
    pub fn time_after(&self, start: i64, seconds: i64) -> i64 {
        self.now.max(start) + seconds - self.seconds_in(start..self.now)
    }

    /// The same for a time limit, past which something has failed.
    pub fn deadline(&self, start: i64, seconds: i64) -> i64 {
        self.time_after(start, seconds).max(self.leading_since + SETTLING_SECONDS)
    }

    pub fn read(&self, stopwatch: Stopwatch) -> i64 {
        stopwatch.seconds + stopwatch.since.map_or(0, |since| self.seconds_in(since..self.now))
    }

    /// A stopwatch changes only when it starts or stops, so that one which runs costs no write of the ledger.
    pub fn run_if(&self, is_running: bool, stopwatch: &mut Stopwatch) {
        if is_running {
            stopwatch.since.get_or_insert(self.now);
        } else {
            *stopwatch = Stopwatch { seconds: self.read(*stopwatch), since: None };
        }
    }
}
