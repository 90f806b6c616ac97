//! A crash at any point is harmless. The operator is killed after its Nth write, for every N, and
//! is started again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::harness::cluster::collection;
use crate::harness::objects::*;
use crate::harness::proxy::{Call, Fault};
use crate::harness::test_env::{POLICY, TestEnv};
use crate::harness::wait_until;

struct Scenario {
    name: &'static str,
    workloads: Vec<Value>,
    mode: &'static str,
    /// Every workload ends in this state, and with this value of `enableServiceLinks`.
    end_state: &'static str,
    end_links: Option<bool>,
    restarts: &'static [&'static str],
    /// Each workload gets one Event with this reason.
    event_reason: &'static str,
}

impl Scenario {
    fn workload_names(&self) -> Vec<&str> {
        self.workloads.iter().map(|workload| workload["metadata"]["name"].text()).collect()
    }
}

/// How far the first operator has got.
#[derive(Debug)]
struct Progress {
    writes: usize,
    report_rows: Vec<Value>,
    policy_counts: Value,
}

impl Progress {
    fn of(env: &TestEnv, scenario: &Scenario) -> Self {
        let report_rows = env.report_rows(&scenario.workload_names());
        let policy_counts = env.get(POLICY)["status"]["workloads"].take();
        let writes = env.proxy.calls(|call| call.is_write() && call.status.is_some()).len();
        Self { writes, report_rows, policy_counts }
    }

    fn is_finished(&self, scenario: &Scenario) -> bool {
        let state = scenario.end_state.split('/').next().unwrap();
        self.report_rows.iter().all(|row| row["state"] == state)
            && self.policy_counts["pending"] == 0
            && self.policy_counts["rollingOut"] == 0
    }
}

/// Returns a check for the proxy to run on each request. It sets `overlapped` if a workload is
/// restarted while a pod of another workload is still starting.
fn overlap_check(env: &TestEnv, overlapped: &Arc<AtomicBool>) -> impl Fn(&Call) + Send + use<> {
    let (cluster, pods, overlapped) = (env.cluster.clone(), collection("Pod", &env.name), overlapped.clone());
    move |call| {
        let is_another_starting =
            |pod: &Value| pod["metadata"]["labels"]["app"] != call.name() && pod["status"]["phase"] == "Pending";
        if call.is_restart() && cluster.get(&pods)["items"].items().iter().any(is_another_starting) {
            overlapped.store(true, Ordering::SeqCst);
        }
    }
}

/// Runs the scenario with a crash after write number `nth`, and checks how it ends. Returns false
/// if the scenario was over in fewer writes.
fn run_with_crash(scenario: &Scenario, nth: usize) -> bool {
    let env = TestEnv::new(&format!("crash-{}-{nth}", scenario.name));
    env.deploy(scenario.workloads.clone());
    for workload in &scenario.workloads {
        env.patch(&workload.reference(), json!({"metadata": {"managedFields": [{}]}}));
    }
    env.create([policy(scenario.mode)]);

    let overlapped = Arc::new(AtomicBool::new(false));
    let check_overlap = overlap_check(&env, &overlapped);
    let mut writes = 0;
    env.proxy.set_rule(move |call| {
        check_overlap(call);
        if writes == nth {
            return Some(Fault::Hang);
        }
        if call.is_write() {
            writes += 1;
        }
        (writes == nth).then_some(Fault::DropReply)
    });
    let operator = env.spawn_operator("");
    let progress = wait_until(
        &format!("write {nth}, or the end"),
        || Progress::of(&env, scenario),
        |progress| progress.writes >= nth || progress.is_finished(scenario),
    );
    operator.kill();

    let check_overlap = overlap_check(&env, &overlapped);
    env.proxy.set_rule(move |call| {
        check_overlap(call);
        None
    });
    let operator = env.start_operator("");
    let end_states: Vec<_> = scenario.workload_names().into_iter().map(|name| (name, scenario.end_state)).collect();
    env.wait_for_states(&end_states);
    env.wait_for_complete();
    env.wait_for_events(scenario.event_reason, scenario.workloads.len());
    for object in scenario.workloads.iter().map(Value::reference) {
        env.wait_for_rollout(&object);
        let workload = env.get(&object);
        assert_eq!(workload.links(), scenario.end_links, "{object} after write {nth}");
        let managers = workload["metadata"]["managedFields"].to_string();
        assert!(!managers.contains("f:enableServiceLinks"), "{object} after write {nth}: {managers}");
    }
    operator.stop();
    assert_eq!(env.proxy.restarts(), scenario.restarts, "after write {nth}");
    assert!(!overlapped.load(Ordering::SeqCst), "two workloads rolled at once after write {nth}");
    progress.writes >= nth
}

fn crash_after_each_write(scenario: &Scenario) {
    let crash_after_every_other_write = |first: usize| {
        let mut crashes = 0;
        while run_with_crash(scenario, first + 2 * crashes) {
            crashes += 1;
        }
        crashes
    };
    // The runs mostly wait, so the odd and the even writes are taken side by side.
    let crashes = std::thread::scope(|scope| {
        let odd = scope.spawn(|| crash_after_every_other_write(1));
        let even = crash_after_every_other_write(2);
        odd.join().unwrap() + even
    });
    assert!(crashes >= 8, "only {crashes} writes");
}

fn slow_deployment(name: &str) -> Value {
    deployment(name).with_behaviour(Behaviour::StartsSlowly)
}

#[test]
fn a_migration_survives_a_crash_after_any_write() {
    crash_after_each_write(&Scenario {
        name: "migration",
        workloads: vec![slow_deployment("a"), slow_deployment("b")],
        mode: "Enforce",
        end_state: "Applied/Verified",
        end_links: Some(false),
        restarts: &["a", "b"],
        event_reason: "LinksDisabled",
    });
}

#[test]
fn a_rollback_survives_a_crash_after_any_write() {
    crash_after_each_write(&Scenario {
        name: "rollback",
        workloads: vec![stateful_set("a").with_behaviour(Behaviour::CrashesWithoutLinks)],
        mode: "Enforce",
        end_state: "RolledBack/Crashed",
        end_links: None,
        restarts: &["a", "a"],
        event_reason: "RolledBack",
    });
}

#[test]
fn a_restore_survives_a_crash_after_any_write() {
    // The webhook leaves a workload like this: with its annotation, and a field that has no manager.
    let admitted = |name| {
        let annotation = json!({"metadata": {"annotations": {"servicelinks.dev/changed": "x"}}});
        slow_deployment(name).with_links(false).with(annotation)
    };
    crash_after_each_write(&Scenario {
        name: "restore",
        workloads: vec![admitted("a"), admitted("b")],
        mode: "Restore",
        end_state: "Compliant",
        end_links: None,
        restarts: &["a", "b"],
        event_reason: "LinksRestored",
    });
}
