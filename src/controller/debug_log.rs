//! The lines at `--log-level debug` that say what each workload is doing, and why it isn't moving.

use std::collections::HashMap;

use crate::api::policy::Kind;
use crate::links::Str;
use crate::plan::{Explanation, WaitReport};

/// A namespace is planned again and again, so each workload's wait is logged only when it changes.
#[derive(Default)]
pub(super) struct DebugLog {
    /// By workload uid.
    last_waits: HashMap<Str, String>,
}

impl DebugLog {
    pub fn write(&mut self, namespace: &str, explanations: Vec<Explanation>) {
        let mut last_waits = std::mem::take(&mut self.last_waits);
        for Explanation { kind, name, uid, transition: states, wait } in explanations {
            if let Some((from, to)) = states {
                transition(namespace, kind, &name, &from, &to);
            }
            let reason = match (wait, last_waits.remove(&uid)) {
                (WaitReport::NotWaiting, _) | (WaitReport::NoNews, None) => continue,
                (WaitReport::NoNews, Some(last)) => last,
                (WaitReport::Waiting(reason), last) => {
                    if last.as_ref() != Some(&reason) {
                        tracing::debug!(namespace, %kind, %name, reason, "waiting");
                    }
                    reason
                }
            };
            self.last_waits.insert(uid, reason);
        }
    }
}

pub(super) fn transition(namespace: &str, kind: Kind, name: &str, from: &str, to: &str) {
    tracing::debug!(namespace, %kind, name, from, to, "transition");
}
