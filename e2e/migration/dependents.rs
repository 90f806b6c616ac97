//! Workloads that need a link keep it through gaps, and get it back only on strong evidence.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, servicelinks, wait_until};

fn settings(text: &str) -> Value {
    config_map("settings", json!({"app.ini": text}))
}

#[test]
fn a_dependent_keeps_its_links_while_its_service_or_config_map_is_made_again() {
    let env = TestEnv::new("gap");
    let needed = [service("db"), settings("host = ${DB_SERVICE_HOST}")];
    env.create(needed.clone());
    env.deploy([
        deployment("strong").with_container(env_value("${DB_SERVICE_HOST}")),
        deployment("bare").with_container(env_value("${DB_PORT}")),
        with_mounted(deployment("configured"), "settings"),
    ]);
    env.create([policy("Enforce")]);
    let operator = env.start_operator("");
    let all_dependent = ["strong", "bare", "configured"].map(|name| (name, "Skipped/Dependent"));
    env.wait_for_states(&all_dependent);

    env.kubectl("delete service/db configmap/settings");
    let in_the_gap =
        [("strong", "Skipped/Dependent"), ("bare", "Pending/Dependent"), ("configured", "Pending/Unchecked")];
    env.wait_for_states(&in_the_gap);
    operator.kill();
    let operator = env.start_operator("");
    env.force_passes(&operator);
    env.wait_for_states(&in_the_gap);

    env.create(needed);
    env.wait_for_states(&all_dependent);
    env.proxy.assert_no_restarts();
}

#[test]
fn the_operator_the_webhook_and_scan_agree_on_who_is_a_dependent() {
    let env = TestEnv::new("one-rule");
    let headless = service("peers").with(json!({"spec": {"clusterIP": "None"}}));
    let cases = [
        ("elsewhere", env_value("${LATER_SERVICE_HOST}"), true),
        ("api-server", env_value("${KUBERNETES_SERVICE_HOST}"), false),
        ("headless", env_value("${PEERS_SERVICE_HOST}"), false),
        ("bare-name", json!({"args": ["--port", "${AUTH_SERVICE_PORT}"]}), false),
        ("own", json!({"args": ["$OWN_SERVICE_HOST"], "env": [{"name": "OWN_SERVICE_HOST", "value": "x"}]}), false),
    ];
    let workload = |name, container: &Value| deployment(name).with_container(container.clone()).with_replicas(0);
    let mut objects = vec![headless, service("auth-service")];
    objects.extend(cases.iter().map(|(name, container, _)| workload(name, container)));
    env.create(objects.clone());
    let _operator = env.start_with_webhook(policy("NextRollout"), "");
    let scan = servicelinks("scan -o json -f -", &yaml_stream(&objects)).json();
    for (name, container, is_dependent) in &cases {
        env.wait_for_state(name, if *is_dependent { "Skipped/Dependent" } else { "Pending/NextRollout" });
        assert_eq!(env.create_dry_run(&workload("new", container)).links().is_none(), *is_dependent, "{name}");
        let row = scan["namespaces"][0]["workloads"].items().iter().find(|row| row["name"] == *name).unwrap();
        assert_eq!(row["reason"] == "Dependent", *is_dependent, "{row}");
    }
}

#[test]
fn a_workload_that_comes_to_depend_on_a_link_gets_its_links_back_outside_any_window() {
    let env = TestEnv::new("late");
    env.create([service("db"), settings("host = db"), with_mounted(deployment("web"), "settings"), policy("Enforce")]);
    let _operator = env.start_operator("");
    env.wait_for_state("web", "Applied/Verified");

    env.patch_policy(json!({"rollout": {"windows": closed_window()}}));
    env.patch("ConfigMap/settings", settings("host = ${DB_SERVICE_HOST}"));
    assert_contains(&env.wait_for_state("web", "Skipped/Dependent"), "volumeMounts[0] refers to DB_SERVICE_HOST");
    assert_eq!(env.get("Deployment/web").links(), None);
    env.wait_for_events("LinksRestored", 1);
}

#[test]
fn a_new_service_does_not_bring_back_the_links_of_a_workload_that_reads_its_bare_name() {
    let env = TestEnv::new("bare-return");
    env.create([deployment("web").with_container(env_value("${APP_PORT}")), policy("Enforce")]);
    let operator = env.start_operator("");
    env.wait_for_state("web", "Applied/Verified");
    env.create([service("app")]);
    wait_until("the warning", || env.wait_for_state("web", "Applied/Verified"), |message| message.contains("APP_PORT"));
    env.force_passes(&operator);
    assert_eq!(env.proxy.restarts(), ["web"]);
}

#[test]
fn a_return_of_links_that_breaks_the_workload_is_undone_and_not_tried_again() {
    let env = TestEnv::new("return-fails");
    let web = with_collision(with_mounted(deployment("web"), "settings")).with_behaviour(Behaviour::CrashesWithLinks);
    env.create([service("redis"), settings("host = redis"), web, policy("Enforce")]);
    let operator = env.start_operator("");
    env.wait_for_state("web", "Applied/Verified");
    env.patch("ConfigMap/settings", settings("host = ${REDIS_SERVICE_HOST}"));
    assert_contains(&env.wait_for_state("web", "RolledBack/Crashed"), "With links back on");
    env.force_passes(&operator);
    assert_eq!((env.get("Deployment/web").links(), env.proxy.restarts().len()), (Some(false), 3));
}
