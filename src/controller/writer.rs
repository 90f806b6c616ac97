//! The one way out for the controller's writes: paced, and refused once the Lease may have run out.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::api::NAME;
use crate::api::error::ApiError;
use crate::cluster::client::Client;

pub use crate::cluster::client::{JSON_PATCH, MERGE_PATCH};

/// Until when this replica may write. It is read before each write, so a process that was frozen
/// past its Lease stops before it has noticed anything else.
pub type Fence = Arc<Mutex<Instant>>;

pub struct Writer {
    client: Client,
    fence: Option<Fence>,
    gap: Duration,
    next_turn: Mutex<Instant>,
}

impl Writer {
    /// `per_second` of 0 is no cap.
    pub fn new(client: Client, fence: Option<Fence>, per_second: u32) -> Self {
        let gap = Duration::from_secs(1).checked_div(per_second).unwrap_or_default();
        Self { client, fence, gap, next_turn: Mutex::new(Instant::now()) }
    }

    pub async fn send(&self, method: Method, path: &str, media_type: &str, body: &Value) -> Result<Vec<u8>, ApiError> {
        if !self.gap.is_zero() {
            let turn = {
                let mut next = self.next_turn.lock();
                let turn = Instant::now().max(*next);
                *next = turn + self.gap;
                turn
            };
            tokio::time::sleep_until(turn).await;
        }
        let left = self
            .fence
            .as_ref()
            .map_or(self.client.timeout, |fence| fence.lock().saturating_duration_since(Instant::now()));
        if left.is_zero() {
            return Err(ApiError::no_answer("this replica is no longer the leader"));
        }
        // The server is told the same limit, so that it drops what we have given up on.
        let left = left.min(self.client.timeout);
        let url = format!(
            "{path}{}fieldManager={NAME}&timeout={}ms",
            if path.contains('?') { '&' } else { '?' },
            left.as_millis().max(1)
        );
        self.client.bounded(left, self.client.send(method, &url, Some((media_type, body)))).await
    }
}
