//! Waiting longer after each failure, and saying each cause once.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
    until: Option<Instant>,
    pub cause: Option<String>,
}

impl Backoff {
    /// From a quarter of a second to 16 seconds. True if the cause is a new one.
    pub fn fail(&mut self, cause: String) -> bool {
        self.until = Some(Instant::now() + Duration::from_millis(250 << self.failures.min(6)));
        self.failures = self.failures.saturating_add(1);
        self.cause.replace(cause) != self.cause
    }

    pub fn succeed(&mut self) {
        *self = Self::default();
    }

    /// How much of the wait is left, if any.
    pub fn remaining(&self) -> Option<Duration> {
        self.until?.checked_duration_since(Instant::now())
    }
}
