//! Measures four figures for one workload, from the truth about its program and from what its users can see.
//! Nothing here asks the operator's judge. Time in which the operator can't see pods is not counted.

use super::super::pod::{Pod, Stage, WantOfLink};
use super::super::program::Symptom;
use super::super::scenario::{Scenario, TICK};
use super::super::workload::{Template, Workload};
use super::history::Event;
use crate::api::policy::Kind;

const TICK_SECONDS: i64 = TICK.as_secs() as i64;
const SOAK_SECONDS: i64 = 60;
const PROBATION_SECONDS: i64 = 1800;
const DEADLINE_SECONDS: i64 = 600;
/// What the operator gets to act, once a symptom has shown what it is.
const REACTION_SECONDS: i64 = 10;
/// After a scale from zero there are no earlier pods to compare with, and an undo waits this long.
const COLD_START_SECONDS: i64 = 300;
const JOBS_ON_PROBATION: i64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    /// No pod serves, and the first undo of the namespace is late.
    LateUndo,
    /// A pod shows its symptom, and the workload counts as done for too long.
    DoneWhileBroken,
    /// A workload that needs no link is rolled back or called failing, after one unrelated event at most.
    HealthyBlamed,
    /// Our patch has a Ready member taken from a StatefulSet that is short of one for another cause.
    MemberTaken,
}

/// Where our change of the workload stands. The figures are about a change that is ours alone.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    NotMade,
    Stands,
    UndoneOrTakenOver,
}

pub struct Meter {
    name: &'static str,
    change: Change,
    template: Template,
    /// How long a pod has been Ready with links off, before any showed its symptom.
    seconds_on_probation: i64,
    has_shown_symptom: bool,
    was_scaled_to_zero: bool,
    unrelated_events: u32,
    has_had_reboot: bool,
    /// No operator may have seen the exit that shows a reboot, or it has forgotten.
    may_have_missed_reboot: bool,
    /// When we changed it, it had no pod that showed its habits.
    has_hidden_habit: bool,
    seconds_unseen: i64,
    seconds_unserved: i64,
    /// For the pod whose symptom has lasted longest: its uid, when that began, and for how long it has counted as done.
    done_while_broken: Option<(String, i64, i64)>,
    /// At a patch of a StatefulSet: its `ready_members_taken`, and the members that were away for another cause.
    taken_before_patch: Option<(usize, Vec<Option<String>>)>,
    /// The figures for which this history is a case, and those whose bound it has broken.
    pub measured: Vec<Figure>,
    pub broken: Vec<Figure>,
}

/// What one tick has shown, besides the workload itself.
pub struct Tick<'a> {
    pub scenario: &'a Scenario,
    pub can_operator_see: bool,
    pub has_undone_before: bool,
}

impl Meter {
    pub fn new(workload: &Workload) -> Self {
        Self {
            name: workload.design.name,
            change: Change::NotMade,
            template: workload.template,
            seconds_on_probation: 0,
            has_shown_symptom: false,
            was_scaled_to_zero: false,
            unrelated_events: 0,
            has_had_reboot: false,
            may_have_missed_reboot: false,
            has_hidden_habit: false,
            seconds_unseen: 0,
            seconds_unserved: 0,
            done_while_broken: None,
            taken_before_patch: None,
            measured: Vec::new(),
            broken: Vec::new(),
        }
    }

    /// Whether there is nothing left to measure. `is_quiet` says that the last event was long ago.
    pub fn has_nothing_left(&self, scenario: &Scenario, is_quiet: bool) -> bool {
        let (workload, state) = (scenario.workload(self.name), scenario.state(self.name));
        let has_symptom_to_come = workload.design.program.need().is_some() && self.change == Change::Stands;
        let is_over = self.change == Change::UndoneOrTakenOver && self.taken_before_patch.is_none();
        let is_on_its_way = ["RollingOut", "Pending/Queued"].contains(&state.as_str());
        is_over || (is_quiet && !is_on_its_way && (!has_symptom_to_come || state == "Applied/TemplateOnly"))
    }

    /// Takes in an event that has just befallen this workload, or the whole cluster.
    pub fn note(&mut self, event: Event, workload: &Workload) {
        match event {
            Event::Crash | Event::Drain | Event::Reboot | Event::ScaleUp | Event::NodesFull => {
                self.unrelated_events += 1
            }
            Event::ScaleToZero => {
                self.unrelated_events += 1;
                self.was_scaled_to_zero = true;
            }
            // An outage is many crashes.
            Event::DatabaseDown if workload.design.habits.uses_database => self.unrelated_events += 2,
            Event::Release | Event::UndoRelease | Event::SetField(_) if self.change == Change::Stands => {
                self.change = Change::UndoneOrTakenOver;
            }
            // The operator's memory of earlier lapses is gone.
            Event::OperatorCrashes => drop(self.done_while_broken.take_if(|_| flaps(workload))),
            _ => {}
        }
        let is_between_runs = |pod: &Pod| pod.containers.iter().any(|container| container.running_since.is_none());
        self.has_had_reboot |= event == Event::Reboot;
        self.may_have_missed_reboot |= matches!(event, Event::OperatorCrashes | Event::WatchFails(_))
            || (event == Event::Reboot && workload.pods.iter().any(is_between_runs));
        self.template = workload.template;
    }

    pub fn measure(&mut self, tick: &Tick) {
        let (workload, state) = (tick.scenario.workload(self.name), tick.scenario.state(self.name));
        let was_ours = self.change == Change::Stands;
        self.count_members_taken(&workload);
        if workload.template != self.template {
            self.template = workload.template;
            self.note_our_patch(&workload);
        }
        if workload.design.program.need().is_none() {
            if was_ours {
                self.look_for_blame(&workload, &state);
            }
            return;
        }
        if self.change != Change::Stands || !self.is_symptom_on_probation(&workload) {
            self.seconds_unserved = 0;
            return;
        }
        if !tick.can_operator_see {
            self.seconds_unseen += TICK_SECONDS;
            return;
        }
        let counts_as_done = ["Applied/Verified", "Applied/Unverified", "Compliant"].contains(&state.as_str());
        if workload.design.kind == Kind::CronJob {
            let now = tick.scenario.now() - self.seconds_unseen;
            let has_shown = |ends_at: Option<i64>, created| ends_at.unwrap_or(created + DEADLINE_SECONDS);
            let mut broken = workload.jobs.iter().filter(|job| job.wants_link);
            let is_overdue = broken.any(|job| now > has_shown(job.ends_at, job.created) + REACTION_SECONDS);
            // An outage that fails a Job with links too leaves nothing to compare with.
            if self.unrelated_events < 2 {
                self.record(Figure::DoneWhileBroken, is_overdue && counts_as_done);
            }
            return;
        }
        self.time_done_while_broken(&workload, counts_as_done);
        if !tick.has_undone_before {
            self.time_outage(&workload);
        }
    }

    fn record(&mut self, figure: Figure, is_broken: bool) {
        for (list, is_added) in [(&mut self.measured, true), (&mut self.broken, is_broken)] {
            if is_added && !list.contains(&figure) {
                list.push(figure);
            }
        }
    }

    fn note_our_patch(&mut self, workload: &Workload) {
        let is_change = self.change == Change::NotMade && workload.template.is_off();
        // A change that restarts nothing doesn't wait for full health, and the figures are not about one that lacked it.
        let is_sick =
            workload.design.habits.crashes_after_seconds.is_some() || workload.ready_pods() < workload.pods.len();
        let is_change = is_change && !(workload.design.on_delete && is_sick);
        let habits = workload.design.habits;
        let has_crashed = |pod: &Pod| pod.containers[0].exits > habits.exits_at_start;
        self.has_hidden_habit |= is_change
            && ((habits.exits_at_start > 0 && workload.pods.is_empty())
                || (habits.crashes_after_seconds.is_some() && !workload.pods.iter().any(has_crashed)));
        self.change = if is_change { Change::Stands } else { Change::UndoneOrTakenOver };
        if workload.design.kind == Kind::StatefulSet {
            self.record(Figure::MemberTaken, false);
            self.taken_before_patch = Some((workload.ready_members_taken, members_away(workload)));
        }
    }

    fn count_members_taken(&mut self, workload: &Workload) {
        if let Some((before, away)) = self.taken_before_patch.take().filter(|(_, away)| !away.is_empty()) {
            let is_still_short = members_away(workload).iter().any(|member| away.contains(member));
            self.record(Figure::MemberTaken, workload.ready_members_taken > before && is_still_short);
        }
    }

    fn look_for_blame(&mut self, workload: &Workload, state: &str) {
        // A program that exits as it starts does so again after a reboot, and that is excused only if the reboot is known.
        let is_ambiguous =
            workload.design.habits.exits_at_start > 0 && self.has_had_reboot && self.may_have_missed_reboot;
        if self.unrelated_events <= 1
            && !is_ambiguous
            && !self.has_hidden_habit
            && workload.design.kind != Kind::CronJob
        {
            let is_blamed = ["RollingBack", "RolledBack", "Applied/Failing"].iter().any(|bad| state.starts_with(bad));
            self.record(Figure::HealthyBlamed, is_blamed);
        }
    }

    /// Whether its symptom has begun, and did so before its probation ended.
    fn is_symptom_on_probation(&mut self, workload: &Workload) -> bool {
        let is_in_time = match workload.design.kind {
            Kind::CronJob => workload.jobs_without_links <= JOBS_ON_PROBATION,
            _ => self.seconds_on_probation < SOAK_SECONDS + PROBATION_SECONDS,
        };
        let shows_symptom = symptoms(workload).next().is_some() || workload.jobs.iter().any(|job| job.wants_link);
        self.has_shown_symptom = shows_symptom && (is_in_time || self.has_shown_symptom);
        if workload.pods.iter().any(|pod| pod.is_ready && !pod.has_links()) {
            self.seconds_on_probation += TICK_SECONDS;
        }
        self.has_shown_symptom
    }

    fn time_outage(&mut self, workload: &Workload) {
        let allowed = symptoms(workload).filter_map(|(pod, want)| seconds_allowed(pod, want, workload)).min();
        let Some(allowed) = allowed.filter(|_| workload.ready_pods() == 0) else {
            self.seconds_unserved = 0;
            return;
        };
        let patience = if self.was_scaled_to_zero { COLD_START_SECONDS } else { 0 };
        self.record(Figure::LateUndo, self.seconds_unserved > allowed + patience);
        self.seconds_unserved += TICK_SECONDS;
    }

    fn time_done_while_broken(&mut self, workload: &Workload, counts_as_done: bool) {
        let timed =
            symptoms(workload).filter_map(|(pod, want)| Some((pod, want, seconds_allowed(pod, want, workload)?)));
        let Some((pod, want, allowed)) = timed.min_by_key(|(pod, want, _)| (want.since, pod.ordinal)) else { return };
        let last = self.done_while_broken.take().filter(|(uid, since, _)| (uid, *since) == (&pod.uid, want.since));
        let seconds = last.map_or(0, |(_, _, seconds)| seconds);
        self.record(Figure::DoneWhileBroken, counts_as_done && seconds > allowed);
        self.done_while_broken = Some((pod.uid.clone(), want.since, seconds + TICK_SECONDS));
    }
}

fn flaps(workload: &Workload) -> bool {
    workload.design.program.need().is_some_and(|need| need.symptom == Symptom::Flaps)
}

fn symptoms(workload: &Workload) -> impl Iterator<Item = (&Pod, WantOfLink)> {
    let pods =
        workload.pods.iter().chain(&workload.failed_pods).filter(|pod| !matches!(pod.stage, Stage::NodeDown { .. }));
    pods.filter_map(|pod| Some((pod, pod.want_of_link()?)))
}

/// The bound for a symptom. `None` while a container that ends has done so only once.
fn seconds_allowed(pod: &Pod, want: WantOfLink, workload: &Workload) -> Option<i64> {
    let start_seconds = workload.design.habits.start_seconds;
    let was_not_ready = pod.since < want.since || Some(pod.since) == pod.start_time;
    let symptom =
        if want.symptom == Symptom::TurnsUnready && was_not_ready { Symptom::NeverStarts } else { want.symptom };
    let seconds = match symptom {
        Symptom::Crashes | Symptom::ExitsWithZero | Symptom::Hangs => (want.exits >= 2).then_some(0)?,
        Symptom::FailsPod => 0,
        Symptom::TurnsUnready => SOAK_SECONDS,
        Symptom::Flaps => return Some(5 * SOAK_SECONDS),
        Symptom::NeverStarts if start_seconds > DEADLINE_SECONDS => 1800,
        Symptom::NeverStarts => DEADLINE_SECONDS,
    };
    Some(seconds + REACTION_SECONDS)
}

/// The uid of each member that is unready for another cause than links, or `None` if it has no pod.
fn members_away(workload: &Workload) -> Vec<Option<String>> {
    let members = (0..workload.replicas).map(|ordinal| workload.member(ordinal));
    let away = members.filter(|member| member.is_none_or(|pod| !pod.is_ready && pod.want_of_link().is_none()));
    away.map(|member| member.map(|pod| pod.uid.clone())).collect()
}
