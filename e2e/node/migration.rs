//! Real programs that break with links off, and with links on.

use serde_json::{Value, json};

use super::{HAS_LINK, create_backend, create_too_many_links, with_script};
use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, http_get, wait_until};

const SERVE: &str = "exec httpd -f -p 8080 -h /tmp";

/// What each pod of a workload answers on port 8080, by the pod's name.
fn responses(env: &TestEnv, app: &str) -> Vec<(String, Option<(u16, String)>)> {
    let ask = |pod: &Value| http_get(&format!("{}:8080", pod["status"]["podIP"].as_str()?), "/");
    env.pods(app).iter().map(|pod| (pod["metadata"]["name"].text().into(), ask(pod))).collect()
}

fn all_serve(responses: &[(String, Option<(u16, String)>)]) -> bool {
    !responses.is_empty() && responses.iter().all(|(_, response)| response.is_some())
}

#[track_caller]
fn assert_serves(env: &TestEnv, app: &str) {
    let responses = responses(env, app);
    assert!(all_serve(&responses), "{app}: {responses:?}");
}

#[test]
#[ignore = "needs a kubelet"]
fn a_program_that_secretly_needs_a_link_is_rolled_back_and_serves_again() {
    let env = TestEnv::new("secretive");
    let program = |workload| with_script(workload, &format!("{HAS_LINK} && {SERVE}; sleep 4; exit 3"));
    let probe = json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    create_backend(&env);
    env.create(
        [
            deployment("plain"),
            deployment("probed").with_container(probe),
            stateful_set("set"),
            workload("DaemonSet", "daemon"),
        ]
        .map(program),
    );
    let objects = ["Deployment/plain", "Deployment/probed", "StatefulSet/set", "DaemonSet/daemon"];
    let names = objects.map(|object| object.split_once('/').unwrap().1);
    let wait_until_all_serve = || {
        for (object, name) in objects.into_iter().zip(names) {
            env.wait_for_rollout(object);
            wait_until("every pod to serve", || responses(&env, name), |responses| all_serve(responses));
        }
    };
    wait_until_all_serve();

    let _operator = env.start_operator("");
    env.create([policy("Enforce")
        .with(rollout_spec(json!({"soakSeconds": 10, "maxConcurrent": 4, "maxFailures": 4, "downtime": "Allow"})))]);
    let look = || {
        assert_eq!(env.get("Deployment/probed")["status"]["readyReplicas"], 1, "it never loses its last ready pod");
        env.get("ServiceLinkPolicy/links")["status"]["workloads"].take()
    };
    wait_until("four rollbacks", look, |counts| counts["rolledBack"] == 4);
    for name in names {
        let message = env.wait_for_state(name, "RolledBack/Crashed");
        assert_contains(&message, &format!("container main of pod {name}-"));
        assert_contains(&message, "exited with code 3");
    }
    wait_until_all_serve();
    for pod in names.iter().flat_map(|name| env.pods(name)) {
        assert_eq!(pod.links(), Some(true), "{}", pod.reference());
    }

    env.create([deployment("innocent")]);
    env.wait_for_state("innocent", "Pending/TooManyFailures");
    env.wait_for_condition("Stalled", "True", "TooManyFailures");
}

/// A policy whose window is closed, and whose soak is soon outlasted by the pauses of a crash loop.
fn policy_outside_its_window() -> Value {
    policy("Enforce").with(rollout_spec(json!({"soakSeconds": 3, "windows": closed_window()})))
}

#[test]
#[ignore = "needs a kubelet"]
fn a_workload_that_a_collision_broke_is_healed_outside_any_window() {
    let env = TestEnv::new("collision");
    // The probe keeps a pod that is about to crash from counting as available.
    let probe = json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    let program = |workload| {
        with_script(workload, &format!("test ${{REDIS_PORT:-6379}} -gt 0 && {SERVE}")).with_container(probe.clone())
    };
    let shielded = json!({"env": [{"name": "REDIS_PORT", "value": "6379"}]});
    env.create([service("redis"), deployment("healthy")]);
    // Once the kubelet knows of this Service, it knows of `redis` too.
    create_backend(&env);
    env.wait_for_rollout("Deployment/healthy");
    env.create([program(deployment("web")), program(stateful_set("set"))]);
    env.create([
        with_script(deployment("unrelated"), "exit 1").with_container(shielded).with_container(probe.clone()),
        policy_outside_its_window(),
    ]);
    let _operator = env.start_operator("");
    env.wait_for_states(&[
        ("web", "Applied/Verified"),
        ("set", "Applied/Verified"),
        ("unrelated", "Pending/Down"),
        ("healthy", "Pending/Window"),
    ]);
    assert_serves(&env, "web");
    env.wait_for_rollout("StatefulSet/set");
    assert_serves(&env, "set");
    assert_eq!(env.proxy.restarts().len(), 2);
}

#[test]
#[ignore = "needs a kubelet"]
fn a_workload_whose_argument_list_is_too_long_is_healed() {
    let env = TestEnv::new("too-long");
    create_too_many_links(&env);
    env.create([with_script(deployment("web"), SERVE)
        .with_container(json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}))]);
    let logs = || {
        // A pod that started before the kubelet had heard of the Services is made again.
        for pod in env.pods("web") {
            if pod["status"]["containerStatuses"][0]["ready"] == true {
                env.delete(&pod.reference());
            }
        }
        env.try_kubectl("logs deployment/web")
    };
    wait_until("the container to fail", logs, |logs| logs.stdout.contains("argument list too long"));
    env.create([policy_outside_its_window()]);
    let _operator = env.start_operator("");
    env.wait_for_events("EnvironmentOverLimit", 1);
    env.wait_for_state("web", "Applied/Verified");
    assert_serves(&env, "web");
}
