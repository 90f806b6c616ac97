//! A crash at any point is harmless. The operator is killed after its Nth write, for every N, and
//! is started again. The simulator has the same cases, and more.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::harness::cluster::collection;
use crate::harness::objects::*;
use crate::harness::proxy::{Call, Fault};
use crate::harness::test_env::{POLICY, TestEnv, state_of};
use crate::harness::{assert_contains, fake_kubelet, wait_until};

struct Scenario {
    name: &'static str,
    workloads: Vec<Value>,
    policy: Value,
    /// What happens after the workloads are created, and before the policy is.
    prepare: fn(&TestEnv),
    /// What the cluster does meanwhile. It is called again and again.
    provoke: fn(&TestEnv),
    /// The scenario has at least this many writes.
    writes: usize,
    /// Every workload ends in this state, and with this value of `enableServiceLinks`.
    end_state: &'static str,
    end_links: Option<bool>,
    restarts: &'static [&'static str],
    /// Each workload gets one Event with this reason.
    event_reason: &'static str,
}

impl Scenario {
    /// Two Deployments lose their links, one after the other.
    fn migration() -> Self {
        Self {
            name: "migration",
            workloads: vec![slow_deployment("a"), slow_deployment("b")],
            policy: policy("Enforce"),
            prepare: wait_for_rollouts,
            provoke: |_| {},
            writes: 8,
            end_state: "Applied/Verified",
            end_links: Some(false),
            restarts: &["a", "b"],
            event_reason: "LinksDisabled",
        }
    }

    /// A workload named `a` loses its links, and gets them back.
    fn rollback(name: &'static str, workload: Value, end_state: &'static str) -> Self {
        let (workloads, restarts) = (vec![workload], &["a", "a"]);
        Self { name, workloads, end_state, end_links: None, restarts, event_reason: "RolledBack", ..Self::migration() }
    }

    fn workload_names(&self) -> Vec<&str> {
        self.workloads.iter().map(|workload| workload["metadata"]["name"].text()).collect()
    }
}

fn wait_for_rollouts(env: &TestEnv) {
    for workload in [env.list("Deployment"), env.list("StatefulSet")].concat() {
        env.wait_for_rollout(&workload.reference());
    }
}

/// Leaves the field with no manager, as the webhook does. One entry stays, because the API server stops tracking the
/// managers of an object that has none.
fn give_up_the_field(env: &TestEnv, workload: &Value) {
    let fields = json!({"f:spec": {"f:replicas": {}}});
    let entry = json!({"manager": "owner", "operation": "Update", "apiVersion": "apps/v1", "fieldsType": "FieldsV1", "fieldsV1": fields});
    env.patch(&workload.reference(), json!({"metadata": {"managedFields": [entry]}}));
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
        (scenario.provoke)(env);
        let report_rows = env.report_rows(&scenario.workload_names());
        let policy_counts = env.get(POLICY)["status"]["workloads"].take();
        let writes = env.proxy.calls(|call| call.is_write() && call.status.is_some()).len();
        Self { writes, report_rows, policy_counts }
    }

    fn is_finished(&self, scenario: &Scenario) -> bool {
        self.report_rows.iter().all(|row| state_of(row) == scenario.end_state)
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
    env.create(scenario.workloads.clone());
    (scenario.prepare)(&env);
    for workload in scenario.workloads.iter().filter(|workload| workload.links().is_some()) {
        give_up_the_field(&env, workload);
    }
    env.create([scenario.policy.clone()]);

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

    // The first proxy stays cut off. A request that the dead operator had already sent must not arrive after all.
    let (proxy, check_overlap) = (env.another_proxy(), overlap_check(&env, &overlapped));
    proxy.set_rule(move |call| {
        check_overlap(call);
        None
    });
    let operator = env.spawn_operator_at(&proxy.url, "").wait_until_ready();
    wait_until("the end", || Progress::of(&env, scenario), |progress| progress.is_finished(scenario));
    let end_states: Vec<_> = scenario.workload_names().into_iter().map(|name| (name, scenario.end_state)).collect();
    env.wait_for_states(&end_states);
    if ["Applied/Verified", "Compliant"].contains(&scenario.end_state) {
        env.wait_for_complete();
    } else {
        env.wait_for_condition("Complete", "False", "Failed");
    }
    env.wait_for_events(scenario.event_reason, scenario.workloads.len());
    if scenario.end_state != "Applied/Failing" {
        wait_for_rollouts(&env);
    }
    operator.stop();
    for object in scenario.workloads.iter().map(Value::reference) {
        let workload = env.get(&object);
        assert_eq!(workload.links(), scenario.end_links, "{object} after write {nth}");
        let managers = workload["metadata"]["managedFields"].to_string();
        assert_contains(&managers, "owner");
        assert!(!managers.contains("f:enableServiceLinks"), "{object} after write {nth}: {managers}");
    }
    assert_eq!([env.proxy.restarts(), proxy.restarts()].concat(), scenario.restarts, "after write {nth}");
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
    assert!(crashes >= scenario.writes, "only {crashes} writes");
}

fn slow_deployment(name: &str) -> Value {
    deployment(name).with_behaviour(Behaviour::StartsSlowly)
}

/// The webhook leaves a workload like this.
fn admitted(workload: Value) -> Value {
    workload.with_links(false).with(json!({"metadata": {"annotations": {"servicelinks.dev/changed": "x"}}}))
}

#[test]
fn a_migration_survives_a_crash_after_any_write() {
    crash_after_each_write(&Scenario::migration());
}

#[test]
fn a_rollback_survives_a_crash_after_any_write() {
    let workload = stateful_set("a").with_behaviour(Behaviour::CrashesWithoutLinks);
    crash_after_each_write(&Scenario::rollback("rollback", workload, "RolledBack/Crashed"));
}

#[test]
fn a_late_rollback_survives_a_crash_after_any_write() {
    let crash_on_probation = |env: &TestEnv| {
        if env.report_rows(&["a"])[0]["reason"] == "Verified" {
            for pod in env.pods("a").iter().filter(|pod| pod.links() == Some(false)) {
                fake_kubelet::crash_loop(&env.cluster, pod);
            }
        }
    };
    let scenario = Scenario::rollback("late", deployment("a"), "RolledBack/Crashed");
    crash_after_each_write(&Scenario { provoke: crash_on_probation, ..scenario });
}

#[test]
fn the_undo_of_a_blocked_rollout_survives_a_crash_after_any_write() {
    let workload = deployment("a").with_behaviour(Behaviour::CantPullWithoutLinks);
    let policy = policy("Enforce").with(rollout_spec(json!({"progressDeadlineSeconds": 1})));
    crash_after_each_write(&Scenario { policy, ..Scenario::rollback("blocked", workload, "RolledBack/Blocked") });
}

#[test]
fn the_undo_for_a_failed_job_survives_a_crash_after_any_write() {
    let run_once_changed = |env: &TestEnv| {
        if env.get("CronJob/a").links() == Some(false) && env.get("Job/after").is_null() {
            env.run_job("a", "after");
        }
    };
    let workload = cron_job("a").with_behaviour(Behaviour::FailsWithoutLinks);
    let scenario = Scenario::rollback("job", workload, "RolledBack/JobFailed");
    crash_after_each_write(&Scenario {
        prepare: |env| env.run_job("a", "before"),
        provoke: run_once_changed,
        ..scenario
    });
}

#[test]
fn the_report_of_a_failing_release_survives_a_crash_after_any_write() {
    crash_after_each_write(&Scenario {
        name: "failing",
        workloads: vec![admitted(deployment("a").with_behaviour(Behaviour::CrashesWithoutLinks))],
        prepare: |_| {},
        writes: 3,
        end_state: "Applied/Failing",
        restarts: &[],
        event_reason: "FailedWithLinksOff",
        ..Scenario::migration()
    });
}

#[test]
fn a_restore_survives_a_crash_after_any_write() {
    crash_after_each_write(&Scenario {
        name: "restore",
        workloads: vec![admitted(slow_deployment("a")), admitted(slow_deployment("b"))],
        policy: policy("Restore"),
        end_state: "Compliant",
        end_links: None,
        event_reason: "LinksRestored",
        ..Scenario::migration()
    });
}
