//! How a rollout is judged by its pods.

use serde_json::json;

use super::setup::*;
use crate::api::migration::{FailureCause, Progress, Timing};
use crate::inventory::workload::Workload;
use crate::plan::evidence::{Lineage, PodView, Revision, pod_view};
use crate::plan::verdict::{Goal, Verdict, allow_for_edit, judge};

#[derive(Debug, PartialEq)]
enum Seen {
    Waits,
    Passes,
    Fails(FailureCause),
}

const OVERDUE: Seen = Seen::Fails(FailureCause::ProgressDeadlineExceeded);

/// A rollout with a deadline of ten minutes.
struct Rollout {
    workload: Workload,
    progress: Progress,
    can_see_since: i64,
}

fn rollout(soak_seconds: i32, started_at: i64) -> Rollout {
    let progress = Progress::starting(Timing { soak_seconds, deadline_seconds: 600 }, started_at);
    Rollout { workload: web().workload(), progress, can_see_since: 0 }
}

impl Rollout {
    fn at(&mut self, now: i64, pods: &[PodView]) -> Seen {
        match judge(&mut self.progress, &self.workload, pods, Goal::Soaked, now, self.can_see_since) {
            Verdict::Wait(_) => Seen::Waits,
            Verdict::Passed => Seen::Passes,
            Verdict::Failed(failure) => Seen::Fails(failure.cause),
        }
    }
}

fn ready() -> [PodView; 1] {
    [ready_pod("web-0")]
}

fn unready() -> [PodView; 1] {
    [unready_pod("web-0")]
}

#[test]
fn a_soak_starts_again_when_a_pod_turns_unready() {
    let mut rollout = rollout(60, 0);
    for (now, pods) in [(10, ready()), (50, unready()), (55, ready()), (115, ready())] {
        assert_eq!(rollout.at(now, &pods), Seen::Waits, "at {now}");
    }
    assert_eq!(rollout.at(116, &ready()), Seen::Passes);
}

#[test]
fn an_outage_runs_down_no_deadline() {
    let mut rollout = Rollout { can_see_since: 4990, ..rollout(60, 0) };
    assert_eq!(rollout.at(5589, &unready()), Seen::Waits);
    assert_eq!(rollout.at(5590, &unready()), OVERDUE);
}

#[test]
fn scaling_buys_a_stuck_rollout_no_time() {
    let mut rollout = rollout(3600, 0);
    allow_for_edit(&mut rollout.progress, &unready(), 590);
    assert_eq!(rollout.at(600, &unready()), OVERDUE);
}

#[test]
fn one_drained_node_fails_no_long_soak_but_flapping_does() {
    let mut rollout = rollout(3600, 0);
    for (now, pods) in [(10, ready()), (2000, unready()), (2100, ready())] {
        assert_eq!(rollout.at(now, &pods), Seen::Waits, "at {now}");
    }
    assert_eq!(rollout.at(3000, &unready()), OVERDUE);
}

#[test]
fn a_pod_below_the_partition_is_not_judged() {
    let workload =
        web().stateful_set().with(json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}})).workload();
    let pods = [crashing_pod("web-0"), unready_pod("web-1")];
    assert_eq!(Rollout { workload, ..rollout(0, 0) }.at(1, &pods), Seen::Waits);
}

#[test]
fn an_owners_restart_during_our_rollout_starts_the_deadline_afresh() {
    let mut rollout = rollout(0, 0);
    rollout.progress.most_ready = Some(1);
    let pods = [PodView { lineage: Lineage::Other, ..ready_pod("before") }, unready_pod("after")];
    allow_for_edit(&mut rollout.progress, &pods, 590);
    assert_eq!(rollout.at(1189, &pods), Seen::Waits);
    assert_eq!(rollout.at(1190, &pods), OVERDUE);
}

#[test]
fn a_crash_counts_unless_its_pod_is_ready_and_long_older_than_the_rollout() {
    let crashed = || Seen::Fails(FailureCause::Crashed);
    for (created, ready, expected) in [(0, true, Seen::Waits), (0, false, crashed()), (9500, true, crashed())] {
        let pods = [PodView { created, ready, ..crashing_pod("web-0") }];
        assert_eq!(rollout(60, 10_000).at(10_001, &pods), expected, "created at {created}, ready: {ready}");
    }
}

#[test]
fn only_the_templates_own_containers_in_our_revision_are_judged() {
    let workload = web().workload();
    let revision = |uid: &str, is_off| Revision {
        uid: uid.into(),
        number: 1,
        hashes: Default::default(),
        template_hash: workload.template_hash,
        is_off,
        has_our_annotation: false,
    };
    let view = |owner: &str, crashed: &str| {
        let status =
            |name: &str| json!({"name": name, "ready": name != crashed, "restartCount": i32::from(name == crashed)});
        let meta = json!({"name": "p", "ownerReferences": [{"uid": owner, "controller": true}]});
        let pod = json!({"metadata": meta, "status": {"containerStatuses": [status("injected"), status("app")]}});
        let revisions = [revision("current", false), revision("replaced", true)];
        let view = pod_view(&workload, &revisions, &serde_json::from_value(pod).unwrap())?;
        Some((view.lineage, view.ready, view.crash.is_some()))
    };
    assert_eq!(view("current", "injected"), Some((Lineage::Current, true, false)));
    assert_eq!(view("replaced", "app"), Some((Lineage::Replaced, false, true)));
    assert_eq!(view("stranger", "app"), None);
}
