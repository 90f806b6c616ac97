//! The judge of one pod, row by row of its table in `docs/safety.md`.

use std::ops::Range;

use serde_json::json;

use super::pods::*;
use super::setup::*;
use crate::api::ledger::{Baseline, Timing};
use crate::checks::tests::file;
use crate::health::clock::Clock;
use crate::health::pod::{Condition, Judge, Symptom};

/// One pod, as a watch has shown it time after time. It was made at time 1000, and is judged by the defaults.
#[derive(Clone)]
struct Case {
    setup: Setup,
    views: Vec<TestPod>,
    now: i64,
    baseline: Baseline,
    gaps: Vec<Range<i64>>,
    leading_since: i64,
}

fn seen(views: impl Into<Vec<TestPod>>, now: i64) -> Case {
    let (setup, views) = (web().our_false(), views.into());
    Case { setup, views, now, baseline: Baseline::default(), gaps: Vec::new(), leading_since: 0 }
}

fn condition(case: &Case) -> String {
    let mut inventory = case.setup.inventory();
    for view in &case.views {
        file(&mut inventory, &view.clone().of(&case.setup.object), case.now);
    }
    let Some(pod) = inventory.namespaces["shop"].pods.get("pod") else { return "no record".into() };
    let timing = Timing { soak_seconds: 60, deadline_seconds: 600 };
    let clock = Clock { now: case.now, gaps: &case.gaps, leading_since: case.leading_since };
    match Judge::new(&case.setup.workload(), timing, &case.baseline, clock).judge(pod).0 {
        Condition::Failing(Symptom::KeepsEnding(_)) => "Failing(KeepsEnding)".into(),
        other => format!("{other:?}"),
    }
}

const ENDING: &str = "Failing(KeepsEnding)";
const UNREADY: &str = "Failing(Unready)";
const OUT_OF_TIME: &str = "Failing(OutOfTime)";

fn ready() -> TestPod {
    ready_pod("pod")
}

fn unready() -> TestPod {
    unready_pod("pod")
}

fn lapsed_at(second: i64) -> TestPod {
    unready().ready_condition(false, second)
}

#[test]
fn a_pod_that_says_nothing_of_its_program_is_gone_or_blocked() {
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let evicted = json!({"phase": "Failed", "reason": "Evicted"});
    check(
        [
            ("terminating", seen([ready().with(json!({"metadata": {"deletionTimestamp": "x"}}))], 1000), "no record"),
            ("evicted", seen([unready().with(json!({"status": evicted}))], 1000), "no record"),
            ("on a lost node", seen([ready(), ready().ready_condition(false, 1100)], 9000), "Gone"),
            (
                "no node",
                seen([waiting_pod("pod", "").with(json!({"status": {"conditions": [unscheduled]}}))], 1000),
                "Blocked",
            ),
            ("no image", seen([waiting_pod("pod", "ImagePullBackOff")], 9000), "Blocked"),
            ("being created", seen([waiting_pod("pod", "ContainerCreating")], 1059), "Starting"),
            ("no volume", seen([waiting_pod("pod", "ContainerCreating")], 1060), "Blocked"),
            ("the runtime can't start it", seen([waiting_pod("pod", "RunContainerError")], 1060), "Failing(CantStart)"),
            (
                "its phase is Failed",
                seen([crashing_pod("pod").with(json!({"status": {"phase": "Failed"}}))], 1010),
                "Failing(Failed)",
            ),
        ],
        condition,
    );
}

#[test]
fn a_container_that_has_ended_twice_is_failing_until_it_outlasts_its_last_run() {
    let twice = || ready().exited(2, 1, 2000, 305);
    let being_created = crashing_pod("pod").container(json!({"restartCount": 1, "state": {"waiting": {"reason": ""}}}));
    check(
        [
            ("once", seen([crashing_pod("pod")], 1010), "Starting"),
            ("once, and back", seen([ready().exited(1, 137, 1005, 5)], 1010), "Good"),
            ("once, and the kubelet has counted the restart", seen([being_created], 1010), "Starting"),
            ("twice", seen([unready().exited(2, 1, 1020, 5).backing_off()], 1020), ENDING),
            ("twice, with code 0", seen([ready().exited(2, 0, 1150, 70)], 1160), ENDING),
            ("twice, in a sidecar", seen([looping_pod("pod").into_init_container("Always")], 1010), ENDING),
            ("twice, more than an hour apart", seen([ready().exited(2, 1, 9000, 3600)], 9001), "Good"),
            ("not yet twice as long as its last run", seen([twice()], 2609), ENDING),
            ("twice as long", seen([twice()], 2610), "Good"),
            ("an init container that keeps failing", seen([looping_pod("pod").into_init_container("")], 1010), ENDING),
            (
                "one that has succeeded",
                seen([ready().exited(2, 1, 1002, 0).completed().into_init_container("")], 1010),
                "Good",
            ),
            (
                "one that runs again after two reboots",
                seen([unready().exited(2, 0, 1002, 1).into_init_container("")], 1010),
                "Starting",
            ),
        ],
        condition,
    );
}

#[test]
fn a_reboot_and_a_habit_at_the_start_are_excused() {
    let rebooted =
        || ready().exited(2, 255, 2000, 500).container(json!({"lastState": {"terminated": {"reason": "Unknown"}}}));
    let with_habit = |view: TestPod, now| Case {
        baseline: Baseline { exits_at_start: [("app".into(), 2)].into(), ..Baseline::default() },
        ..seen([view], now)
    };
    check(
        [
            ("a crash, and then a reboot", seen([rebooted()], 2001), "Good"),
            ("a reboot, and then a crash", seen([rebooted(), ready().exited(3, 1, 2010, 10)], 2011), "Good"),
            ("a reboot, and then two", seen([rebooted(), ready().exited(4, 1, 2030, 10)], 2031), ENDING),
            ("its habit", with_habit(ready().exited(2, 1, 1012, 1), 1013), "Good"),
            ("its habit, and a crash later", with_habit(ready().exited(3, 1, 2000, 980), 2001), "Good"),
            ("two more than its habit", with_habit(ready().exited(4, 1, 1080, 1), 1081), ENDING),
            ("as many as its habit, but late", with_habit(ready().exited(2, 1, 2100, 100), 2101), ENDING),
        ],
        condition,
    );
}

#[test]
fn a_pod_that_was_ready_may_be_unready_for_a_soak_in_five() {
    let back_at = |second| ready().ready_condition(true, second);
    let flapping = || vec![ready(), lapsed_at(1100), back_at(1125), lapsed_at(1160), back_at(1185), lapsed_at(1220)];
    let first_seen = lapsed_at(1100).with(json!({"status": {"startTime": time(1000)}}));
    let gated =
        ready().ready_condition(false, 1100).with(json!({"spec": {"readinessGates": [{"conditionType": "lb"}]}}));
    check(
        [
            ("a second less than a soak", seen([ready(), lapsed_at(1100)], 1159), "Lapsing"),
            ("a soak", seen([ready(), lapsed_at(1100)], 1160), UNREADY),
            ("the same, at first sight", seen([first_seen], 1160), UNREADY),
            ("by a readiness gate", seen([ready(), gated], 1160), UNREADY),
            ("three lapses, nearly a soak", seen(flapping(), 1229), "Lapsing"),
            ("three lapses, a soak", seen(flapping(), 1230), UNREADY),
            ("Ready between its lapses", seen([flapping(), vec![back_at(1245)]].concat(), 1250), UNREADY),
            ("once those have grown old", seen([flapping(), vec![back_at(1245)]].concat(), 1416), "Good"),
            ("unready for a restart", seen([ready(), lapsed_at(1100).exited(1, 1, 1100, 100)], 1699), "Starting"),
            ("unready again after a restart", seen([ready(), lapsed_at(1200).exited(1, 1, 1100, 100)], 1260), UNREADY),
        ],
        condition,
    );
}

#[test]
fn a_pod_has_the_longest_of_three_times_to_start() {
    let probed = |now| {
        let probe = json!({"startupProbe": {"initialDelaySeconds": 100, "periodSeconds": 10, "failureThreshold": 170}});
        Case { setup: web().our_false().container(probe), ..seen([unready()], now) }
    };
    let slow_before =
        |now| Case { baseline: Baseline { start_seconds: 680, ..Baseline::default() }, ..seen([unready()], now) };
    check(
        [
            ("within the deadline", seen([unready()], 1599), "Starting"),
            ("past it", seen([unready()], 1600), OUT_OF_TIME),
            ("within its startupProbe", probed(2799), "Starting"),
            ("past it", probed(2800), OUT_OF_TIME),
            ("within twice what the old pods took", slow_before(2359), "Starting"),
            ("past it", slow_before(2360), OUT_OF_TIME),
        ],
        condition,
    );
}

#[test]
fn a_clock_pauses_while_pods_are_unseen_and_does_not_start_again() {
    let with_gaps = |now| Case { gaps: vec![1100..1130, 1500..1510], ..seen([unready()], now) };
    let just_started = |now| Case { leading_since: 5000, ..seen([unready()], now) };
    check(
        [
            ("before the gaps are made up for", with_gaps(1639), "Starting"),
            ("once they are", with_gaps(1640), OUT_OF_TIME),
            ("before a kubelet has had time to report", just_started(5009), "Starting"),
            ("once it has", just_started(5010), OUT_OF_TIME),
        ],
        condition,
    );
}

#[test]
fn a_lapse_does_not_bring_back_a_crash_loop_that_has_ended() {
    let looped = |pod: TestPod| pod.exited(3, 1, 1100, 5);
    let views = [looped(ready()).ready_condition(true, 1110), looped(lapsed_at(9000))];
    assert_eq!(condition(&seen(views.clone(), 9005)), "Lapsing");
    assert_eq!(condition(&seen(views, 9060)), UNREADY);
}
