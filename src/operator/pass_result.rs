//! What a pass leaves for the reconcile loop: whether a request failed, and when to come back.

use std::time::Instant;

use super::clock::Now;
use super::requests::failing::{FailingRequests, FailureChange, RequestKind};
use crate::client::error::ApiError;

#[derive(Debug, Default)]
pub struct PassResult {
    /// When to run the next pass, if nothing changes before then.
    pub next_pass_at: Option<Instant>,
    /// The last request that failed.
    pub error: Option<ApiError>,
}

/// One request, as a log line or a status names it.
pub struct Request<'a> {
    pub kind: RequestKind,
    pub namespace: &'a str,
    /// This completes the sentence "can't …".
    pub doing: &'static str,
}

impl PassResult {
    pub fn come_back_by(&mut self, time: impl Into<Option<Instant>>) {
        self.next_pass_at = self.next_pass_at.into_iter().chain(time.into()).min();
    }

    /// A request that has begun or ceased to fail changes what the plan says, so it is made again at once.
    pub fn take_note_of(&mut self, change: FailureChange, now: Now) {
        if change == FailureChange::Changed {
            self.come_back_by(now.instant);
        }
    }

    /// Hands a request's outcome to its backoff, and logs each new cause of failure once.
    pub fn record<T>(
        &mut self,
        failing: &mut FailingRequests,
        Request { kind, namespace, doing }: Request,
        outcome: Result<T, ApiError>,
        now: Now,
    ) -> Option<T> {
        match outcome {
            Ok(value) => {
                self.take_note_of(failing.clear(kind), now);
                Some(value)
            }
            Err(error) => {
                let change = failing.record_failure(kind, doing, &error, now);
                if change == FailureChange::Changed {
                    tracing::warn!(namespace, %error, "can't {doing}");
                }
                self.take_note_of(change, now);
                self.error = Some(error);
                None
            }
        }
    }
}
