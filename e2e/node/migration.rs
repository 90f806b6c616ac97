//! Real programs that break with links off, and with links on.

use serde_json::json;

use super::{HAS_LINK, script, unproxied};
use crate::harness::objects::*;
use crate::harness::scene::Scene;
use crate::harness::{http_get, until, wait};

const SERVE: &str = "exec httpd -f -p 8080 -h /tmp";

fn serves(scene: &Scene, app: &str) -> bool {
    let pods = scene.pods(app);
    !pods.is_empty()
        && pods
            .iter()
            .all(|pod| pod["status"]["podIP"].as_str().is_some_and(|ip| http_get(&format!("{ip}:8080"), "/").is_some()))
}

#[test]
#[ignore = "needs a kubelet"]
fn a_program_that_secretly_needs_a_link_is_rolled_back_and_serves_again() {
    let scene = Scene::new("secretive");
    let program = |workload| script(workload, &format!("{HAS_LINK} && {SERVE}; sleep 4; exit 3"));
    let probe = json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    scene.create([service("backend")]);
    scene.create(
        [
            deployment("plain"),
            deployment("probed").container(probe),
            stateful_set("set"),
            workload("DaemonSet", "daemon"),
        ]
        .map(program),
    );
    let objects = ["Deployment/plain", "Deployment/probed", "StatefulSet/set", "DaemonSet/daemon"];
    let names = objects.map(|object| object.split_once('/').unwrap().1);
    let all_serve = || {
        objects.iter().for_each(|object| scene.rolled_out(object));
        wait("every pod to serve", || names.iter().all(|name| serves(&scene, name)));
    };
    all_serve();

    let _operator = scene.start("");
    scene.create([policy("Enforce")
        .with(rollout(json!({"soakSeconds": 40, "maxConcurrent": 4, "maxFailures": 4, "downtime": "Allow"})))]);
    let look = || {
        assert_eq!(scene.get("Deployment/probed")["status"]["readyReplicas"], 1, "it never loses its last ready pod");
        scene.get("ServiceLinkPolicy/links")["status"]["workloads"].take()
    };
    until("four rollbacks", look, |counts| counts["rolledBack"] == 4);
    for name in names {
        let message = scene.expect(&[(name, "RolledBack/Crashed")]);
        assert!(
            message.contains(&format!("container main of pod {name}-")) && message.contains("exited with code 3"),
            "{message}"
        );
    }
    all_serve();
    assert!(names.iter().flat_map(|name| scene.pods(name)).all(|pod| pod.links() == Some(true)));

    scene.create([deployment("innocent")]);
    scene.expect(&[("innocent", "Pending/TooManyFailures")]);
    scene.condition("Stalled", "True", "TooManyFailures");
}

/// A window that is closed, and a soak that a crash loop's pauses soon outlast.
fn out_of_hours() -> serde_json::Value {
    policy("Enforce").with(rollout(json!({"soakSeconds": 3, "windows": closed_window()})))
}

#[test]
#[ignore = "needs a kubelet"]
fn a_workload_that_a_collision_broke_is_healed_outside_any_window() {
    let scene = Scene::new("collision");
    // The probe keeps a pod that is about to crash from counting as available.
    let probe = json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
    let program =
        |workload| script(workload, &format!("test ${{REDIS_PORT:-6379}} -gt 0 && {SERVE}")).container(probe.clone());
    let shielded = json!({"env": [{"name": "REDIS_PORT", "value": "6379"}]});
    scene.create([service("redis"), deployment("healthy")]);
    scene.rolled_out("Deployment/healthy");
    scene.create([program(deployment("web")), program(stateful_set("set"))]);
    scene.create([
        script(deployment("unrelated"), "exit 1").container(shielded).container(probe.clone()),
        out_of_hours(),
    ]);
    let _operator = scene.start("");
    scene.expect(&[
        ("web", "Applied/Verified"),
        ("set", "Applied/Verified"),
        ("unrelated", "Pending/Down"),
        ("healthy", "Pending/Window"),
    ]);
    assert!(serves(&scene, "web") && serves(&scene, "set"));
    assert_eq!(scene.proxy.restarts().len(), 2);
}

#[test]
#[ignore = "needs a kubelet"]
fn a_workload_whose_argument_list_is_too_long_is_healed() {
    let scene = Scene::new("too-long");
    let ports: Vec<_> = (1..=1600).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    scene.create(
        ["a", "b", "c"].map(|letter| unproxied(service(&letter.repeat(63))).with(json!({"spec": {"ports": ports}}))),
    );
    scene.create([script(deployment("web"), SERVE)
        .container(json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}))]);
    wait("the real failure", || {
        // A pod that started before the kubelet had heard of the Services is made again.
        scene
            .pods("web")
            .iter()
            .filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)
            .for_each(|pod| scene.delete(&format!("Pod/{}", pod["metadata"]["name"].text())));
        scene.feed("logs deployment/web", &json!({})).out.contains("argument list too long")
    });
    scene.create([out_of_hours()]);
    let _operator = scene.start("");
    scene.events("EnvironmentOverLimit", 1);
    scene.expect(&[("web", "Applied/Verified")]);
    assert!(serves(&scene, "web"));
}
