//! A simulated pod, and the program in it.

use super::workload::{Surroundings, Template};

/// How long `Program::NeedsLinkLater` runs. That outlasts the soak of a random history, and not its probation.
const LATER_SECONDS: i64 = 24;

/// What a workload's containers do about links.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Program {
    #[default]
    Indifferent,
    /// It crashes with links off, and nothing in its spec shows that.
    NeedsLinkUnseen,
    /// The same, once it has run for `LATER_SECONDS`.
    NeedsLinkLater,
    /// With links off it runs, and is never ready.
    HangsWithoutLinks,
    /// Its spec names a link of the Service `db`.
    NamesLink,
    /// It reads `DB_PORT` as a number, so it crashes with links on while the Service `db` exists.
    Collides,
    /// The same, but its spec doesn't show that it wants a number, so it looks like a dependent.
    ReadsBareName,
    /// Its members are unready for a moment whenever one of them is replaced.
    HoldsElections,
    AlwaysCrashes,
    AlwaysHangs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom {
    Crashes,
    Hangs,
}

impl Program {
    /// What is wrong with it, if anything, in a pod that is `age` seconds old.
    pub fn symptom(self, has_links: bool, age: i64, surroundings: Surroundings) -> Option<Symptom> {
        match self {
            _ if has_links && surroundings.is_over_limit => Some(Symptom::Crashes),
            Self::NeedsLinkUnseen if !has_links => Some(Symptom::Crashes),
            Self::NeedsLinkLater if !has_links && age >= LATER_SECONDS => Some(Symptom::Crashes),
            Self::HangsWithoutLinks if !has_links => Some(Symptom::Hangs),
            Self::Collides | Self::ReadsBareName if has_links && surroundings.has_db => Some(Symptom::Crashes),
            Self::Indifferent | Self::NamesLink if surroundings.is_shared_service_down => Some(Symptom::Crashes),
            Self::AlwaysCrashes => Some(Symptom::Crashes),
            Self::AlwaysHangs => Some(Symptom::Hangs),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub ordinal: i32,
    pub uid: String,
    pub template: Template,
    pub is_changed_by_us: bool,
    pub created: i64,
    pub state: PodState,
    /// When it last turned ready or unready.
    pub since: i64,
    /// When its container last started.
    pub started: i64,
    pub crashes: i32,
    pub last_crash: i64,
    /// It shows this, whatever its program would do.
    pub injected_symptom: Option<Symptom>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodState {
    /// No kubelet ever sees it.
    OnDeadNode,
    PullingImage,
    Ready,
    /// It runs, and its readiness probe fails.
    Unready,
    Crashing,
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.state == PodState::Ready
    }

    pub fn has_links(&self) -> bool {
        !self.template.is_off() && !self.is_changed_by_us
    }

    /// One round of the kubelet. The program needs `start_seconds` to become ready.
    pub fn run(&mut self, start_seconds: i64, mut surroundings: Surroundings, now: i64) {
        let is_pulling_in_vain = self.state == PodState::PullingImage && surroundings.is_registry_down;
        if is_pulling_in_vain || self.state == PodState::OnDeadNode {
            return;
        }
        if matches!(self.state, PodState::Ready | PodState::Unready) {
            // A container gets the links of today's Services each time that it starts, and keeps them while it runs.
            surroundings = Surroundings { has_db: false, is_over_limit: false, ..surroundings };
        } else {
            self.started = now;
        }
        let own_symptom = self.template.program.symptom(self.has_links(), now - self.created, surroundings);
        let state = match self.injected_symptom.or(own_symptom) {
            Some(Symptom::Crashes) => PodState::Crashing,
            Some(Symptom::Hangs) => PodState::Unready,
            None if now - self.started < start_seconds => PodState::Unready,
            None => PodState::Ready,
        };
        self.enter(state, now);
    }

    pub fn enter(&mut self, state: PodState, now: i64) {
        if self.is_ready() != (state == PodState::Ready) {
            self.since = now;
        }
        if state == PodState::Crashing {
            (self.crashes, self.last_crash) = (self.crashes + 1, now);
        }
        self.state = state;
    }
}
