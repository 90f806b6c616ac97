//! When a rollout of ours has passed, and when it is blocked.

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

impl Rollout {
    /// Every pod was steady before our change.
    fn of(setup: Setup) -> Self {
        let replicas = setup.object["spec"]["replicas"].as_i64().unwrap();
        Self::after(setup, (0..replicas).map(|index| steady_pod(&format!("web-{index}"))).collect::<Vec<_>>())
    }

    fn after(setup: Setup, pods_before: impl Into<Vec<TestPod>>) -> Self {
        let before = setup.clone().pods(pods_before).rollout(json!({"soakSeconds": 0})).at(1000);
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

#[test]
fn a_soak_starts_again_after_a_lapse_or_a_restart() {
    for back in [ready_pod("new"), ready_pod("new").exited(1, 137, 1050, 50)] {
        let back = || [back.clone().ready_condition(true, 1055)];
        let mut rollout = Rollout::of(soaked(60));
        rollout.waits([
            (1010, ready()),
            (1050, [unready_pod("new").ready_condition(false, 1050)]),
            (1055, back()),
            (1115, back()),
        ]);
        assert_eq!(rollout.at(1116, back()), PASSES);
    }
}

#[test]
fn a_long_soak_does_not_put_off_the_rollback_of_a_pod_that_has_turned_unready() {
    let lapsed = || [unready_pod("new").ready_condition(false, 2000)];
    let mut rollout = Rollout::of(soaked(3600));
    rollout.waits([(1010, ready()), (2599, lapsed())]);
    assert_eq!(rollout.at(2600, lapsed()), OVERDUE);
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
fn the_deadline_of_a_blocked_rollout_allows_for_the_workloads_own_settings() {
    let slow = json!({"spec": {"minReadySeconds": 700, "template": {"spec": {"terminationGracePeriodSeconds": 800}}}});
    let pods = || [waiting_pod("new", "ErrImagePull"), steady_pod("web-0").old()];
    let mut rollout = Rollout::of(soaked(0).with(slow));
    rollout.waits([(1000, pods()), (3099, pods())]);
    assert_eq!(rollout.at(3100, pods()), BLOCKED);
}

#[test]
fn evictions_neither_fail_a_soak_nor_start_it_again() {
    let mut rollout = Rollout::of(soaked(3600));
    rollout.waits([(1010, ready())]);
    for time in [2000, 3000, 4000] {
        let name = format!("made-at-{time}");
        rollout.waits([(time, [])]);
        rollout.waits([
            (time + 590, [unready_pod(&name).started_at(time)]),
            (time + 595, [ready_pod(&name).created_at(time)]),
        ]);
    }
    assert_eq!(rollout.at(4611, [ready_pod("made-at-4000").created_at(4000)]), PASSES);
}

#[test]
fn a_replacement_has_a_deadline_of_its_own() {
    let mut rollout = Rollout::of(soaked(3600));
    let replacement = || [unready_pod("second").started_at(2300)];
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
    let pods = || [ready_pod("new"), unready_pod("added").started_at(1060)];
    rollout.waits([(1060, pods())]);
    assert_eq!(rollout.at(1071, pods()), PASSES);
}

#[test]
fn a_scale_up_buys_a_stuck_rollout_no_time() {
    let mut rollout = Rollout::of(soaked(60));
    rollout.edit(|setup| setup.replicas(2));
    let pods = || [unready_pod("new"), unready_pod("added").started_at(1590)];
    rollout.waits([(1590, pods())]);
    assert_eq!(rollout.at(1600, pods()), OVERDUE);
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
    rollout.waits([(1010, [looping_pod("web-0").old(), ready_pod("web-1")])]);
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
        (waiting_pod("new", "RunContainerError"), "RollingBack: Crashed", "RunContainerError"),
    ] {
        let mut rollout = Rollout::of(soaked(0));
        let pods = || [pod.clone(), steady_pod("web-0").old()];
        rollout.at(1060, pods());
        assert_eq!(rollout.at(1660, pods()), verdict, "{named}");
        rollout.assert_says(named);
    }
}

#[test]
fn a_quota_is_named() {
    let mut rollout = Rollout::of(soaked(0));
    let condition = json!({"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: small"});
    rollout.edit(|setup| setup.status(json!({"updatedReplicas": 0, "conditions": [condition]})));
    rollout.waits([(1000, [steady_pod("web-0").old()])]);
    assert_eq!(rollout.at(1600, [steady_pod("web-0").old()]), BLOCKED);
    rollout.assert_says("exceeded quota: small");
}

#[test]
fn a_blocked_rollout_with_no_old_pod_left_is_not_undone() {
    let pods = || [ready_pod("new"), waiting_pod("added", "ErrImagePull")];
    let mut rollout = Rollout::of(soaked(60).replicas(2));
    rollout.waits([(1010, pods()), (1609, pods())]);
    assert_eq!(rollout.at(1610, pods()), PASSES);
}

#[test]
fn a_blocked_stateful_set_is_not_undone_if_that_would_restart_a_ready_member() {
    let pods = || [steady_pod("web-0").old(), waiting_pod("web-1", "ErrImagePull"), ready_pod("web-2")];
    let mut rollout = Rollout::of(soaked(60).stateful_set().replicas(3));
    rollout.waits([(1010, pods()), (9000, pods())]);
    rollout.assert_says("It is not undone while a member is away");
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
