//! What is kept of a container that is unready or has restarted. A pod's status shows only the last exit,
//! so the earlier ones are carried over from one view of the pod to the next. Times are Unix seconds.

use super::pod_object::{ContainerStatusObject, StateDetail, seconds};
use crate::links::Str;

/// A crash loop is this many non-zero exits within `CRASH_LOOP_SECONDS`.
pub const CRASH_LOOP_EXITS: usize = 3;
/// The kubelet also forgets its backoff once a container has run for this long.
pub const CRASH_LOOP_SECONDS: i64 = 600;
/// The longest that the kubelet waits before it starts a container again.
pub const MAX_BACKOFF_SECONDS: i64 = 300;

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerStatus {
    pub name: Str,
    /// It must end before the pod starts. A native sidecar is not one of these.
    pub is_init: bool,
    /// For an init container, this means that it has succeeded.
    pub is_ready: bool,
    pub state: ContainerState,
    /// How many times it has ended, with any code.
    pub exit_count: i32,
    pub last_exit: Option<Exit>,
    /// Its latest non-zero exits, oldest first. There are `CRASH_LOOP_EXITS` at most.
    pub crashes: Vec<Exit>,
    /// Its latest crash was part of a crash loop. It may have run well since.
    pub has_looped: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ContainerState {
    Waiting { reason: Str },
    Running { since: i64 },
    Terminated,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    pub code: i32,
    pub reason: Str,
    pub at: i64,
    pub ran_seconds: i64,
}

impl Exit {
    fn new(detail: &StateDetail, pod_created: i64) -> Self {
        let at = seconds(&detail.finished_at).unwrap_or(pod_created);
        let ran_seconds = seconds(&detail.started_at).map_or(0, |started| (at - started).max(0));
        Self { code: detail.exit_code, reason: detail.reason.clone(), at, ran_seconds }
    }
}

impl ContainerStatus {
    /// The status as a first view of the pod shows it.
    pub fn new(object: &ContainerStatusObject, is_init: bool, pod_created: i64) -> Self {
        let last_exit = object.state.terminated.as_ref().or(object.last_state.terminated.as_ref());
        let last_exit = last_exit.map(|detail| Exit::new(detail, pod_created));
        let state = if let Some(running) = &object.state.running {
            let fallback = last_exit.as_ref().map_or(pod_created, |exit| exit.at);
            ContainerState::Running { since: seconds(&running.started_at).unwrap_or(fallback) }
        } else if object.state.terminated.is_some() {
            ContainerState::Terminated
        } else {
            let reason = object.state.waiting.as_ref().map(|waiting| waiting.reason.clone());
            ContainerState::Waiting { reason: reason.unwrap_or_default() }
        };
        // `restartCount` goes up only when the container starts again.
        let awaits_restart = last_exit.is_some() && !matches!(state, ContainerState::Running { .. });
        let exit_count = object.restart_count.max(0).saturating_add(awaits_restart.into());
        let has_succeeded =
            state == ContainerState::Terminated && last_exit.as_ref().is_some_and(|exit| exit.code == 0);

        let mut crashes = Vec::new();
        if let Some(crash) = last_exit.as_ref().filter(|exit| exit.code != 0) {
            // All that is known of the earlier exits is that they came after the pod was made.
            let earlier = (exit_count as usize).clamp(1, CRASH_LOOP_EXITS) - 1;
            crashes = vec![Exit { at: pod_created, ..crash.clone() }; earlier];
            crashes.push(crash.clone());
        }
        let is_backing_off = !matches!(state, ContainerState::Running { .. })
            && crashes.len() == CRASH_LOOP_EXITS
            && crashes.iter().all(|crash| crash.ran_seconds < CRASH_LOOP_SECONDS);
        Self {
            name: object.name.clone(),
            is_init,
            is_ready: if is_init { has_succeeded } else { object.ready },
            state,
            exit_count,
            last_exit,
            has_looped: is_crash_loop(&crashes) || is_backing_off,
            crashes,
        }
    }

    /// Replaces the guesses of a first view with what was seen. `last` is `None` if the container was well until now.
    pub fn carry_crashes_from(&mut self, last: Option<&Self>) {
        self.crashes = last.map(|last| last.crashes.clone()).unwrap_or_default();
        self.has_looped = last.is_some_and(|last| last.has_looped);
        let Some(exit) = &self.last_exit else { return };
        let new_exits = self.exit_count - last.map_or(0, |last| last.exit_count);
        // While it creates the next container, the kubelet may count the restart and still show the same exit.
        let is_same_exit = |last: &Exit| new_exits <= 0 || (last == exit && self.running_since().is_none());
        if last.and_then(|last| last.last_exit.as_ref()).is_some_and(is_same_exit) {
            return;
        }
        if exit.code == 0 {
            self.has_looped = false;
            return;
        }
        let count = (new_exits.max(1) as usize).min(CRASH_LOOP_EXITS);
        self.crashes.extend(std::iter::repeat_n(exit.clone(), count));
        self.crashes.drain(..self.crashes.len().saturating_sub(CRASH_LOOP_EXITS));
        // The kubelet's backoff soon spreads the exits over more than ten minutes, but the loop goes on.
        let goes_on = self.has_looped && exit.ran_seconds < CRASH_LOOP_SECONDS;
        self.has_looped = goes_on || is_crash_loop(&self.crashes) || is_loop_in_longest_backoff(&self.crashes);
    }

    /// How long it lasts: the longest of its recent runs, the current one included.
    pub fn longest_run(&self, now: i64) -> i64 {
        let ended = self.crashes.iter().chain(&self.last_exit).map(|exit| exit.ran_seconds);
        let current = self.running_since().map_or(0, |since| now - since);
        ended.fold(current, i64::max)
    }

    pub fn running_since(&self) -> Option<i64> {
        match self.state {
            ContainerState::Running { since } => Some(since),
            ContainerState::Waiting { .. } | ContainerState::Terminated => None,
        }
    }

    pub fn waiting_reason(&self) -> Option<&str> {
        match &self.state {
            ContainerState::Waiting { reason } => Some(reason),
            ContainerState::Running { .. } | ContainerState::Terminated => None,
        }
    }

    /// The earliest that its exits can have begun, given the kubelet's backoff.
    pub fn exits_began_at(&self) -> Option<i64> {
        let last = self.last_exit.as_ref()?;
        let earlier_exits = i64::from(self.exit_count - 1).max(0);
        Some(last.at.saturating_sub(earlier_exits.saturating_mul(MAX_BACKOFF_SECONDS + last.ran_seconds)))
    }
}

fn is_crash_loop(crashes: &[Exit]) -> bool {
    match crashes {
        [first, .., last] => crashes.len() == CRASH_LOOP_EXITS && last.at - first.at <= CRASH_LOOP_SECONDS,
        _ => false,
    }
}

/// This is how a loop looks that began before we first saw the pod.
fn is_loop_in_longest_backoff(crashes: &[Exit]) -> bool {
    const SLACK_SECONDS: i64 = 30;
    let follows_backoff = |pair: &[Exit]| {
        let waited = pair[1].at - pair[1].ran_seconds - pair[0].at;
        (waited - MAX_BACKOFF_SECONDS).abs() <= SLACK_SECONDS && pair[1].ran_seconds < CRASH_LOOP_SECONDS
    };
    crashes.len() == CRASH_LOOP_EXITS && crashes.windows(2).all(follows_backoff)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    /// A container that has been started again after its `count`th exit, which ended a run of `ran` seconds.
    fn restarted(count: i32, code: i32, at: i64, ran: i64) -> ContainerStatus {
        let time = |second| Timestamp::from_second(second).unwrap();
        let exit = json!({"exitCode": code, "startedAt": time(at - ran), "finishedAt": time(at)});
        let object = json!({"restartCount": count, "state": {"running": {}}, "lastState": {"terminated": exit}});
        ContainerStatus::new(&serde_json::from_value(object).unwrap(), false, 1)
    }

    #[test]
    fn a_crash_loop_is_three_non_zero_exits_in_ten_minutes() {
        // Each exit is its code, its time, and how long the container had run.
        for (name, exits, expected) in [
            ("two crashes", &[(1, 5000, 9), (1, 5020, 9)][..], false),
            ("three", &[(1, 5000, 9), (1, 5020, 9), (1, 5600, 9)], true),
            ("three, too far apart", &[(1, 5000, 9), (1, 5020, 9), (1, 5601, 9)], false),
            ("clean exits", &[(0, 5000, 9), (0, 5020, 9), (0, 5040, 9)], false),
            ("a crash after clean exits", &[(0, 5000, 9), (0, 5020, 9), (1, 5040, 9)], false),
            ("a loop that backoff has slowed", &[(1, 5000, 9), (1, 5020, 9), (1, 5060, 9), (1, 5700, 340)], true),
            ("a loop first seen in its longest backoff", &[(1, 5000, 120), (1, 5425, 120), (1, 5850, 120)], true),
            ("a crash long after a loop", &[(1, 5000, 9), (1, 5020, 9), (1, 5060, 9), (1, 5700, 600)], false),
        ] {
            let mut last: Option<ContainerStatus> = None;
            for (count, (code, at, ran)) in (1..).zip(exits) {
                // A view that is delivered twice, as in a relist, must count once.
                for _ in 0..2 {
                    let mut status = restarted(count, *code, *at, *ran);
                    status.carry_crashes_from(last.as_ref());
                    last = Some(status);
                }
            }
            assert_eq!(last.unwrap().has_looped, expected, "{name}");
        }
    }

    #[test]
    fn a_first_view_finds_a_loop_only_in_a_young_pod_or_in_backoff() {
        assert!(restarted(3, 1, 500, 9).has_looped);
        assert!(!restarted(3, 1, 5000, 9).has_looped);
        let exit = json!({"exitCode": 128, "startedAt": "1970-01-01T00:00:00Z", "finishedAt": "2026-01-01T00:00:00Z"});
        let object = json!({"restartCount": 2, "state": {"waiting": {}}, "lastState": {"terminated": exit}});
        assert!(ContainerStatus::new(&serde_json::from_value(object).unwrap(), false, 1).has_looped);
    }
}
