//! The time. The operator is given a clock, so that tests can move it.

use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use jiff::Timestamp;

/// One reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For times that are stored, or compared with the cluster's.
    pub wall: Timestamp,
    /// For pacing and backoff, which must not jump when the wall clock is set.
    pub instant: Instant,
}

impl Now {
    /// Unix seconds.
    pub fn second(self) -> i64 {
        self.wall.as_second()
    }

    /// When to look again for something that is due at this Unix second. That is never at once, which
    /// could spin, and never more than an hour away, in case the wall clock is set meanwhile.
    pub fn instant_of(self, second: i64) -> Instant {
        let millis = second.saturating_mul(1000).saturating_sub(self.wall.as_millisecond());
        self.instant + Duration::from_millis(millis.clamp(50, 3_600_000).unsigned_abs())
    }
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Now;

    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()>;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Now {
        Now { wall: Timestamp::now(), instant: Instant::now() }
    }

    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(time))
    }
}

/// Unix seconds, for code that has no clock of its own.
pub fn now() -> i64 {
    SystemClock.now().second()
}
