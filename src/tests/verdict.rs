//! How a rollout of ours is judged by its pods, from the baseline to the verdict.

use serde_json::json;

use super::pods::*;
use super::setup::*;
use crate::api::ledger::{LedgerEntries, NO_ENTRIES};
use crate::api::policy::Kind;
use crate::checks::tests::file;
use crate::inventory::Inventory;
use crate::inventory::listed::Listed;
use crate::inventory::resource::Resource;

const WAITS: &str = "RollingOut";
const PASSES: &str = "Applied/Verified";
const CRASHED: &str = "RollingBack: Crashed";
const OVERDUE: &str = "RollingBack: ProgressDeadlineExceeded";
const BLOCKED: &str = "RollingBack: Blocked";

/// One rollout, which begins at time 1000. Its pods are seen again and again, as a watch would show them.
struct Rollout {
    setup: Setup,
    inventory: Inventory,
    ledger: LedgerEntries,
    message: String,
}

fn soaked(seconds: i32) -> Setup {
    web().rollout(json!({"soakSeconds": seconds}))
}

/// It has been ready since time 100.
fn steady_pod(name: &str) -> TestPod {
    ready_pod(name).created_at(100).ready_condition(true, 100)
}

impl Rollout {
    /// Every pod was steady before our change.
    fn of(setup: Setup) -> Self {
        let replicas = setup.object["spec"]["replicas"].as_i64().unwrap();
        Self::after(setup, (0..replicas).map(|index| steady_pod(&format!("web-{index}"))).collect::<Vec<_>>())
    }

    fn after(setup: Setup, pods_before: impl Into<Vec<TestPod>>) -> Self {
        let before = setup.clone().pods(pods_before).at(1000);
        let ledger = before.plan_with(&before.inventory(), &NO_ENTRIES).ledger;
        let setup = setup.our_false();
        let mut rollout = Self { inventory: setup.inventory(), setup, ledger, message: String::new() };
        assert_eq!(rollout.at(1000, []), WAITS);
        rollout
    }

    fn at(&mut self, now: i64, pods: impl Into<Vec<TestPod>>) -> String {
        let mut listed = Listed::default();
        file(&mut self.inventory, &self.setup.object, now);
        for pod in pods.into() {
            let pod = pod.of(&self.setup.object);
            listed.insert("shop", pod["metadata"]["name"].as_str().unwrap());
            file(&mut self.inventory, &pod, now);
        }
        self.inventory.remove_unlisted(Resource::Workload(Kind::Pod), &listed, u64::MAX);
        let plan = self.setup.clone().at(now).plan_with(&self.inventory, &self.ledger);
        let state = state_in(&plan);
        self.message = plan.report.workloads[0].message.clone();
        self.ledger = plan.ledger;
        match self.ledger["web"].migration.failure() {
            Some(failure) => format!("{state}: {:?}", failure.cause),
            None => state,
        }
    }

    /// Asserts that it waits at each of these views.
    #[track_caller]
    fn waits<const N: usize>(&mut self, views: impl IntoIterator<Item = (i64, [TestPod; N])>) {
        for (now, pods) in views {
            assert_eq!(self.at(now, pods), WAITS, "at {now}: {}", self.message);
        }
    }

    fn edit(&mut self, edit: impl FnOnce(Setup) -> Setup) {
        self.setup = edit(self.setup.clone()).then_edited();
    }

    #[track_caller]
    fn assert_says(&self, part: &str) {
        assert!(self.message.contains(part), "expected {part:?} in {:?}", self.message);
    }
}

fn ready() -> [TestPod; 1] {
    [ready_pod("new")]
}

fn unready() -> [TestPod; 1] {
    [unready_pod("new")]
}

#[test]
fn a_soak_starts_again_when_a_pod_turns_unready() {
    let mut rollout = Rollout::of(soaked(60));
    rollout.waits([(1010, ready()), (1050, unready()), (1055, ready()), (1115, ready())]);
    assert_eq!(rollout.at(1116, ready()), PASSES);
}

#[test]
fn a_pod_that_keeps_turning_unready_fails_a_long_soak() {
    let mut rollout = Rollout::of(soaked(3600));
    rollout.waits([(1010, ready()), (2000, unready()), (2100, ready()), (3000, unready()), (3100, ready())]);
    assert_eq!(rollout.at(4000, unready()), OVERDUE);
}

#[test]
fn a_sidecar_or_a_gate_that_keeps_a_pod_unready_fails_the_change_and_is_named() {
    let gated = ready_pod("new")
        .ready_condition(false, 1000)
        .with(json!({"spec": {"readinessGates": [{"conditionType": "lb"}]}}));
    for (pod, named) in
        [(unready_pod("new").into_init_container("Always"), "container init of pod new"), (gated, "gate lb")]
    {
        let mut rollout = Rollout::of(soaked(0));
        rollout.waits([(1599, [pod.clone()])]);
        assert_eq!(rollout.at(1600, [pod]), OVERDUE);
        rollout.assert_says(named);
    }
}

#[test]
fn the_deadline_allows_for_the_workloads_own_settings() {
    let slow = json!({"spec": {"minReadySeconds": 700, "template": {"spec": {"terminationGracePeriodSeconds": 800}}}});
    let mut rollout = Rollout::of(soaked(0).with(slow));
    rollout.waits([(3099, unready())]);
    assert_eq!(rollout.at(3100, unready()), OVERDUE);
}

#[test]
fn an_outage_of_our_own_view_runs_down_no_deadline() {
    let mut rollout = Rollout::of(soaked(60));
    rollout.setup.can_see_since = 4990;
    rollout.waits([(5589, unready())]);
    assert_eq!(rollout.at(5590, unready()), OVERDUE);
}

#[test]
fn evictions_neither_fail_a_soak_nor_start_it_again() {
    let mut rollout = Rollout::of(soaked(3600));
    rollout.waits([(1010, ready())]);
    for time in [2000, 3000, 4000] {
        let name = format!("made-at-{time}");
        rollout.waits([(time, [])]);
        rollout.waits([
            (time + 590, [unready_pod(&name).created_at(time)]),
            (time + 595, [ready_pod(&name).created_at(time)]),
        ]);
    }
    assert_eq!(rollout.at(4611, [ready_pod("made-at-4000").created_at(4000)]), PASSES);
}

#[test]
fn a_replacement_has_a_deadline_of_its_own() {
    let mut rollout = Rollout::of(soaked(3600));
    let replacement = || [unready_pod("second").created_at(2300)];
    rollout.waits([(1010, ready())]);
    rollout.waits([(2000, [])]);
    rollout.waits([(2899, replacement())]);
    assert_eq!(rollout.at(2900, replacement()), OVERDUE);
}

#[test]
fn a_scale_up_does_not_start_the_soak_again() {
    let mut rollout = Rollout::of(soaked(60));
    rollout.waits([(1010, ready())]);
    rollout.edit(|setup| setup.replicas(2));
    let pods = || [ready_pod("new"), unready_pod("added").created_at(1060)];
    rollout.waits([(1060, pods())]);
    assert_eq!(rollout.at(1071, pods()), PASSES);
}

#[test]
fn a_scale_up_buys_a_stuck_rollout_no_time() {
    let mut rollout = Rollout::of(soaked(60));
    rollout.edit(|setup| setup.replicas(2));
    let pods = || [unready_pod("new"), unready_pod("added").created_at(1590)];
    rollout.waits([(1590, pods())]);
    assert_eq!(rollout.at(1600, pods()), OVERDUE);
}

#[test]
fn an_owners_restart_during_our_rollout_starts_the_deadline_afresh() {
    let mut rollout = Rollout::of(soaked(0).replicas(2));
    rollout.waits([(1010, [ready_pod("first"), unready_pod("second")])]);
    rollout.edit(|setup| setup);
    let pods = || [ready_pod("first").old().links(false), unready_pod("third").created_at(1500)];
    rollout.waits([(1590, pods()), (2189, pods())]);
    assert_eq!(rollout.at(2190, pods()), OVERDUE);
}

#[test]
fn as_many_pods_must_be_ready_as_were_before() {
    let before = || [steady_pod("a"), steady_pod("b"), steady_pod("c"), unready_pod("d")];
    let mut rollout = Rollout::after(soaked(0).replicas(4), before());
    rollout.waits([(1010, [ready_pod("e"), ready_pod("f"), unready_pod("g"), unready_pod("h")])]);
    assert_eq!(rollout.at(1020, [ready_pod("e"), ready_pod("f"), ready_pod("g"), unready_pod("h")]), PASSES);
}

#[test]
fn no_old_pod_may_remain() {
    let mut rollout = Rollout::of(soaked(0));
    rollout.waits([(1010, [ready_pod("new"), steady_pod("web-0").old()])]);
    assert_eq!(rollout.at(1020, ready()), PASSES);
}

#[test]
fn a_pod_below_the_partition_is_not_judged() {
    let partition = json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}});
    let mut rollout = Rollout::of(soaked(60).stateful_set().with(partition));
    rollout.waits([(1010, [crashing_pod("web-0").old(), ready_pod("web-1")])]);
}

#[test]
fn only_what_links_cannot_cause_is_blocked() {
    let scheduled =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Insufficient cpu."});
    let unschedulable = waiting_pod("new", "").with(json!({"status": {"conditions": [scheduled]}}));
    for (pod, verdict, named) in [
        (unschedulable, BLOCKED, "Insufficient cpu"),
        (waiting_pod("new", "ImagePullBackOff"), BLOCKED, "ImagePullBackOff"),
        (waiting_pod("new", "ContainerCreating"), BLOCKED, "no container of pod new has been created"),
        (waiting_pod("new", "RunContainerError"), OVERDUE, "RunContainerError"),
    ] {
        let mut rollout = Rollout::of(soaked(0));
        assert_eq!(rollout.at(1600, [pod]), verdict, "{named}");
        rollout.assert_says(named);
    }
}

#[test]
fn a_quota_is_named() {
    let mut rollout = Rollout::of(soaked(0));
    let condition = json!({"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: small"});
    rollout.edit(|setup| setup.status(json!({"updatedReplicas": 0, "conditions": [condition]})));
    assert_eq!(rollout.at(1600, [steady_pod("web-0").old()]), BLOCKED);
    rollout.assert_says("exceeded quota: small");
}

#[test]
fn one_crash_fails_the_change_whichever_container_it_is_in() {
    for pod in
        [crashing_pod("new"), ready_pod("new").exited(1, 1, 1005, 4), crashing_pod("new").into_init_container("Always")]
    {
        assert_eq!(Rollout::of(soaked(60)).at(1010, [pod]), CRASHED);
    }
}

#[test]
fn a_restart_long_ago_excuses_no_crash() {
    let before = [steady_pod("web-0").created_at(1).exited(1, 1, 400, 399)];
    let mut rollout = Rollout::after(soaked(60), before.clone());
    assert_eq!(rollout.at(1010, [crashing_pod("new")]), WAITS, "a restart within the hour");
    let plan = web().pods(before).at(4001).plan();
    assert_eq!(json!(plan.ledger["web"].migration.open_start())["baseline"], json!({"ready": 1, "readyFor": 3901}));
}

#[test]
fn an_init_container_may_fail_and_then_succeed_but_not_loop() {
    let failed =
        |count| [unready_pod("new").exited(count, 1, 1000 + i64::from(count), 0).backing_off().into_init_container("")];
    let mut rollout = Rollout::of(soaked(0));
    rollout.waits([(1001, failed(1)), (1002, failed(2))]);
    assert_eq!(rollout.at(1010, [ready_pod("new").exited(2, 1, 1002, 0).completed().into_init_container("")]), PASSES);

    let mut rollout = Rollout::of(soaked(0));
    rollout.waits([(1001, failed(1)), (1002, failed(2))]);
    assert_eq!(rollout.at(1003, failed(3)), CRASHED);
}

/// Plays a container that runs for `ran` seconds, exits with `code`, and is down for five, until there is a verdict.
fn verdict_on_cycles(before: TestPod, code: i32, ran: i64) -> String {
    let mut rollout = Rollout::after(soaked(60), [before]);
    let (mut now, mut pod) = (1001, ready_pod("new"));
    for count in 1.. {
        let down = unready_pod("new").exited(count, code, now + ran, ran).backing_off();
        for (time, view) in [(now, pod), (now + ran, down)] {
            let verdict = rollout.at(time, [view]);
            if verdict != WAITS {
                return verdict;
            }
        }
        now += ran + 5;
        pod = ready_pod("new").exited(count, code, now - 5, ran);
    }
    unreachable!()
}

#[test]
fn restarts_are_excused_only_at_a_rate_like_the_one_before() {
    let flaky = || ready_pod("web-0").created_at(1).exited(9, 1, 990, 20);
    let worker = || ready_pod("web-0").created_at(1).exited(9, 0, 990, 20);
    let failed_once_at_start = || ready_pod("web-0").created_at(995).exited(1, 1, 999, 0);
    let back_from_outage = || ready_pod("web-0").created_at(500).exited(5, 1, 988, 3);
    check(
        [
            ("a flaky program", (flaky(), 1, 15), PASSES),
            ("a flaky program that now dies at once", (flaky(), 1, 1), CRASHED),
            ("a worker", (worker(), 0, 20), PASSES),
            ("a worker that had not yet ended", (ready_pod("web-0").ready_condition(true, 995), 0, 20), PASSES),
            ("a worker that now crashes", (worker(), 1, 20), CRASHED),
            ("a server that now ends at once", (steady_pod("web-0"), 0, 1), OVERDUE),
            ("a program that failed once, and now always does", (failed_once_at_start(), 1, 0), CRASHED),
            ("a program that is back from an outage, and now crashes later", (back_from_outage(), 1, 15), CRASHED),
        ],
        |(before, code, ran)| verdict_on_cycles(before.clone(), *code, *ran),
    );
}

#[test]
fn nothing_starts_while_the_baseline_would_excuse_an_outage() {
    const CRASHING: &str = "Pending/Down";
    let back_at = |name, time| ready_pod(name).created_at(500).exited(5, 1, time, 3);
    let looping = || unready_pod("b").created_at(500).exited(5, 1, 900, 3).backing_off();
    let with = |pods: Vec<TestPod>| web().replicas(pods.len() as _).pods(pods).at(1000);
    check(
        [
            ("up for nine seconds", with(vec![back_at("a", 991)]), CRASHING),
            ("up for ten", with(vec![back_at("a", 990)]), WAITS),
            ("one is back, and one is not", with(vec![back_at("a", 900), looping()]), CRASHING),
            ("both are back", with(vec![back_at("a", 900), back_at("b", 990)]), WAITS),
            ("only one ever crashed", with(vec![steady_pod("a"), looping()]), WAITS),
        ],
        |setup| state_in(&setup.plan()),
    );
    assert_eq!(with(vec![back_at("a", 1000)]).plan().effects.replan_at, Some(1010));
}

#[test]
fn in_a_heal_the_baseline_excuses_nothing() {
    let down = web().colliding().down().pods([looping_pod("web-0")]);
    let start = json!(down.plan().ledger["web"].migration.open_start());
    assert_eq!((&start["isHeal"], &start["baseline"]), (&json!(true), &json!({"ready": 0})));
}

#[test]
fn a_daemon_sets_new_pods_are_known_by_their_generation_or_their_hash() {
    let same_hash =
        json!({"metadata": {"labels": {"controller-revision-hash": "new", "pod-template-generation": "0"}}});
    let setup = web().with(json!({"kind": "DaemonSet", "status": {"desiredNumberScheduled": 2}})).replicas(2);
    let undoing = setup.in_state("Undoing(Disable)").pods([ready_pod("replaced")]);
    let survivor = merged(ready_pod("survivor").of(&undoing.object), same_hash);
    assert_eq!(outcome(&undoing.clone().plan()), "Undoing(Disable)");
    assert_eq!(outcome(&undoing.beside(survivor).plan()), "Held(RolledBack)");
}
