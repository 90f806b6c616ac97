//! What is kept of a container that is unready or has restarted. Times are Unix seconds.

use super::pod_object::{ContainerStatusObject, StateDetail, seconds};
use crate::links::Str;

/// The runtime's reasons for a container that it has lost track of, as when its node reboots.
const LOST_REASONS: [&str; 2] = ["Unknown", "ContainerStatusUnknown"];
/// The kubelet's reasons for a container that it is about to start.
const CREATING_REASONS: [&str; 3] = ["", "ContainerCreating", "PodInitializing"];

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
    /// A status shows only the last exit, so this is carried over from one view of the pod to the next.
    pub last_reboot: Option<Reboot>,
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reboot {
    pub at: i64,
    /// The container's exits up to the reboot, that one included.
    pub exit_count: i32,
}

impl Exit {
    fn new(detail: &StateDetail, pod_created: i64) -> Self {
        let at = seconds(&detail.finished_at).unwrap_or(pod_created);
        let ran_seconds = seconds(&detail.started_at).map_or(0, |started| (at - started).max(0));
        Self { code: detail.exit_code, reason: detail.reason.clone(), at, ran_seconds }
    }
}

impl ContainerStatus {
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
        // `restartCount` goes up only once the kubelet creates the next container.
        let awaits_restart = match &state {
            ContainerState::Running { .. } => false,
            ContainerState::Terminated => true,
            ContainerState::Waiting { reason } => !CREATING_REASONS.contains(&reason.as_str()),
        };
        let has_exited = i32::from(last_exit.is_some());
        let exit_count = object.restart_count.saturating_add(has_exited * i32::from(awaits_restart)).max(has_exited);
        let has_succeeded =
            state == ContainerState::Terminated && last_exit.as_ref().is_some_and(|exit| exit.code == 0);
        let reboot = last_exit.as_ref().filter(|exit| LOST_REASONS.contains(&exit.reason.as_str()));
        Self {
            name: object.name.clone(),
            is_init,
            is_ready: if is_init { has_succeeded } else { object.ready },
            state,
            exit_count,
            last_reboot: reboot.map(|exit| Reboot { at: exit.at, exit_count }),
            last_exit,
        }
    }

    pub fn running_since(&self) -> Option<i64> {
        match self.state {
            ContainerState::Running { since } => Some(since),
            ContainerState::Waiting { .. } | ContainerState::Terminated => None,
        }
    }

    /// Why it waits, unless that is only for its turn to be created.
    pub fn waiting_reason(&self) -> Option<&str> {
        match &self.state {
            ContainerState::Waiting { reason } if !CREATING_REASONS.contains(&reason.as_str()) => Some(reason),
            _ => None,
        }
    }

    /// When it was last started again or, if it has not been yet, when it ended.
    pub fn restarted_at(&self) -> Option<i64> {
        let exit = self.last_exit.as_ref().filter(|_| !(self.is_init && self.is_ready))?;
        Some(self.running_since().unwrap_or(exit.at))
    }
}
