//! What we say that a container gets, against what a real kubelet gives it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::unproxied;
use crate::harness::objects::*;
use crate::harness::scene::Scene;
use crate::harness::{servicelinks, until};
use crate::scan_files::{patched, stream};

type Environment = BTreeMap<String, String>;

/// Runs the pod with `env` as its command, until the kubelet has heard of the Service that gives `last`.
fn real(scene: &Scene, pod: &Value, last: &str) -> Environment {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let run = || {
        let name = format!("run-{}", RUNS.fetch_add(1, Ordering::Relaxed));
        scene.create([pod
            .clone()
            .with(json!({"metadata": {"name": name}, "spec": {"restartPolicy": "Never"}}))
            .container(json!({"command": ["env"]}))]);
        until(
            "the pod to end",
            || scene.get(&format!("Pod/{name}"))["status"].take(),
            |status| status["phase"] == "Succeeded",
        );
        let lines = scene.kubectl(&format!("logs {name}"));
        let pairs = lines.lines().map(|line| line.split_once('=').unwrap());
        // The image's and the runtime's own.
        pairs
            .filter(|(name, _)| !["PATH", "HOSTNAME", "HOME"].contains(name))
            .map(|(name, value)| (name.into(), value.into()))
            .collect::<Environment>()
    };
    until("the kubelet's links", run, |environment| environment.contains_key(last))
}

fn assert_foretold(ours: &Value, real: &Environment) {
    assert_eq!(ours.items().iter().map(|row| row["name"].text()).collect::<Vec<_>>(), real.keys().collect::<Vec<_>>());
    for row in ours.items() {
        let value = &real[row["name"].text()];
        let is_candidate =
            row["hint"].text().trim_matches(['<', '>']).split(" or ").any(|candidate| candidate == value);
        assert!(row["value"] == *value || (row["name"] == "A_SERVICE_PORT" && is_candidate), "{row} is {value}");
    }
}

fn cost(environment: &Environment) -> i64 {
    environment.iter().map(|(name, value)| (name.len() + value.len() + 10) as i64).sum()
}

#[test]
#[ignore = "needs a kubelet"]
fn our_links_and_figures_are_the_kubelets() {
    let scene = Scene::new("links");
    let with = |name, spec| service(name).with(json!({"spec": spec}));
    let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}, {"name": "signal", "port": 9, "protocol": "SCTP"}]);
    scene.create([
        service("a"),
        service("a-service"),
        with("named", json!({"ports": [{"name": "http-alt", "port": 8080, "targetPort": 1}]})),
        with("many-ports", json!({"ports": ports})),
        with("headless", json!({"clusterIP": "None"})),
        with("alias", json!({"type": "ExternalName", "externalName": "example.com"})),
        with("z", json!({"type": "NodePort"})),
        deployment("web").with(json!({"spec": {"replicas": 0}})),
        policy("Audit"),
    ]);
    let _operator = scene.start("");
    let on = real(&scene, &workload("Pod", ""), "Z_PORT");
    let off = real(&scene, &workload("Pod", "").pod(json!({"enableServiceLinks": false})), "KUBERNETES_PORT");
    assert_foretold(&scene.cli("env deploy/web -o json").json(), &on);

    scene.expect(&[("web", "Pending/Audit")]);
    let status = scene.report()["status"].take();
    // A shared name is counted at its longer value.
    let spare = (on["A_SERVICE_PORT_80_TCP"].len() - on["A_SERVICE_PORT"].len()) as i64;
    assert_eq!(
        [&status["services"], &status["variables"], &status["bytes"]],
        [5, (on.len() - off.len()) as i64, cost(&on) - cost(&off) + spare]
    );
}

#[test]
#[ignore = "needs a kubelet"]
fn eight_hundred_services_give_5600_variables() {
    let scene = Scene::new("crowd");
    scene
        .cluster
        .create_all((1..800).map(|number| ("crowd".into(), unproxied(service(&format!("test-service-{number:04}"))))));
    scene.create([service("last")]);
    let operator = scene.start("");
    let mut links = real(&scene, &workload("Pod", ""), "LAST_PORT");
    links.retain(|name, _| !name.starts_with("KUBERNETES_"));
    assert_eq!(links.len(), 5600);
    operator.wait_metric("namespace_variables", 5600.0);
    operator.wait_metric("namespace_bytes", cost(&links) as f64);
}

#[test]
#[ignore = "needs a kubelet"]
fn env_follows_every_rule_of_precedence_and_expansion() {
    let scene = Scene::new("precedence");
    let text = |name: &str, value: &str| json!({"name": name, "value": value});
    let key = |name: &str, map: &str, key: &str| json!({"name": name, "valueFrom": {"configMapKeyRef": {"name": map, "key": key, "optional": true}}});
    let env = json!([
        text("FORWARD", "$(LATER) $(DB_PORT_80_TCP_PORT)"),
        text("LATER", "later"),
        text("DB_PORT_80_TCP_PORT", "own"),
        text("DB_PORT", "$(DB_PORT)/self"),
        text("DB_PORT_80_TCP_PROTO", ""),
        text("TWICE", "one"),
        text("TWICE", "$(TWICE),two"),
        text("BOTH", "env over $(BOTH)"),
        text("SEES_ENV_FROM", "$(DB_SERVICE_PORT) $(P_SHARED) $(RAW)"),
        text("ODD", "$$(LATER) $$$(LATER) $(NONE) $(A$(LATER)) $(open $$ $LATER ${LATER} $(PATH) $(HOSTNAME) $"),
        key("DB_SERVICE_HOST", "first", "absent"),
        key("DB_PORT_80_TCP_ADDR", "absent", "absent"),
        key("BY_KEY", "first", "RAW"),
        json!({"name": "HERE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}),
    ]);
    let from = |name: &str, prefix: &str| json!({"prefix": prefix, "configMapRef": {"name": name, "optional": true}});
    let container = json!({"env": env, "envFrom": [from("first", ""), from("second", ""), from("first", "P_"), from("absent", "")]});
    scene.create([
        config_map("first", json!({"SHARED": "first", "BOTH": "map", "RAW": "$(LATER)", "DB_SERVICE_PORT": "1"}))
            .with(json!({"binaryData": {"BINARY": "AA=="}})),
        config_map("second", json!({"SHARED": "second"})),
        service("db"),
        service("kubernetes"),
        service("z"),
    ]);
    for (name, links, last) in [("on", true, "Z_PORT"), ("off", false, "HERE")] {
        let pod = |kind| workload(kind, name).container(container.clone()).pod(json!({"enableServiceLinks": links}));
        scene.create([pod("Deployment")
            .with(json!({"spec": {"replicas": 0}}))
            .container(json!({"args": ["ARG=$(TWICE) $(DB_PORT) $$(X) $(Z_SERVICE_PORT)"]}))]);
        let mut real = real(
            &scene,
            &pod("Pod").container(json!({"args": ["ARG=$(TWICE) $(DB_PORT) $$(X) $(Z_SERVICE_PORT)"]})),
            last,
        );
        let args = format!("args: [\"ARG={}\"]\n", real.remove("ARG").unwrap());
        assert!(scene.cli(&format!("env deploy/{name}")).ok().contains(&args), "{args}");
        assert_foretold(&scene.cli(&format!("env deploy/{name} -o json")).json(), &real);
    }
}

#[test]
#[ignore = "needs a kubelet"]
fn a_patched_dependent_resolves_with_links_off() {
    let scene = Scene::new("patched");
    let here = json!({"metadata": {"namespace": "patched"}});
    let dependent = deployment("web")
        .container(reads("$(DB_SERVICE_HOST):$(DB_SERVICE_PORT)"))
        .container(json!({"args": ["ARG=$(DB_PORT)"]}));
    let source = stream(&[service("db").with(here.clone()), dependent.with(here)]);
    let built = parse_yaml(&patched("dependent", &source, &servicelinks("scan -o patch -f -", &source).ok()));
    scene.create([service("db")]);
    let spec = built.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"]["spec"].clone();
    let real = real(&scene, &workload("Pod", "").pod(spec), "TARGET");
    assert_eq!([&real["TARGET"], &real["ARG"]], ["db:80", "tcp://db:80"]);
    assert!(!real.contains_key("DB_PORT_80_TCP"), "links are off");
}
