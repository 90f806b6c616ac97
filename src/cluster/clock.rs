//! The time. The cache and the controller are given a clock, so that tests can move it.

use std::time::Instant;

use jiff::Timestamp;

use crate::plan::operator::Now;

pub trait Clock: Send + Sync {
    fn now(&self) -> Now;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Now {
        Now { wall: Timestamp::now(), instant: Instant::now() }
    }
}

/// Unix seconds, for code that has no clock of its own.
pub fn now() -> i64 {
    SystemClock.now().second()
}
