//! The lines at `--log-level debug` that say what each workload is doing, and why it isn't moving.

use std::collections::HashMap;

use crate::links::Str;
use crate::report::Explanation;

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
                transition(namespace, &kind, &name, &from, &to);
            }
            let Some(reason) = wait else { continue };
            if last_waits.remove(&uid).as_ref() != Some(&reason) {
                tracing::debug!(namespace, %kind, %name, reason, "waiting");
            }
            self.last_waits.insert(uid, reason);
        }
    }
}

pub(super) fn transition(namespace: &str, kind: &str, name: &str, from: &str, to: &str) {
    tracing::debug!(namespace, kind, name, from, to, "transition");
}
