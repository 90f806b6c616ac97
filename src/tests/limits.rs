//! What is past a limit is never taken for clean, and no stored value is too odd to plan with.

use serde_json::{Value, json};

use super::setup::*;
use crate::api::finding::Rule;
use crate::api::ledger::tests::stored_states;

fn config_map(name: &str, words: usize) -> Value {
    let text: String = (0..words).map(|number| format!("$W{number}_PORT ")).collect();
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"file": text}})
}

/// It mounts the ConfigMap `z`, and has this many `envFrom` sources.
fn mounting(sources: usize) -> Setup {
    let sources: Vec<_> = (0..sources).map(|_| json!({"secretRef": {"name": "s"}})).collect();
    let mount = json!({"envFrom": sources, "volumeMounts": [{"name": "v", "mountPath": "/m"}]});
    let volumes = json!({"volumes": [{"name": "v", "configMap": {"name": "z"}}]});
    web().container(mount).with(json!({"spec": {"template": {"spec": volumes}}}))
}

fn reading(sources: usize, words: usize) -> Setup {
    mounting(sources).beside(config_map("z", words))
}

fn with_containers(count: usize) -> Setup {
    let containers: Vec<_> = (0..count).map(|number| json!({"name": format!("c{number}"), "image": "a"})).collect();
    web().with(json!({"spec": {"template": {"spec": {"containers": containers}}}}))
}

#[test]
fn a_workload_past_a_limit_is_unchecked() {
    let ports: Vec<_> = (1..=1001).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    let wide = merged(service("wide"), json!({"spec": {"ports": ports}}));
    let naming = |name| web().args(&[name]).beside(wide.clone());
    let end_of_time = json!({"spec": {"template": {"metadata": {"creationTimestamp": "9999-12-31T23:59:59Z"}}}});
    check(
        [
            ("many words", reading(0, 5000), "RollingOut"),
            ("too many", reading(0, 9000), "Skipped/Unchecked"),
            ("many words, each looked up in many sources", reading(200, 5000), "Skipped/Unchecked"),
            ("as many sources as are kept", reading(200, 0), "RollingOut"),
            ("one more", reading(201, 0), "Skipped/Unchecked"),
            ("as many containers as are kept", with_containers(200), "RollingOut"),
            ("one container more", with_containers(201), "Skipped/Unchecked"),
            ("the last port that is kept", naming("$(WIDE_SERVICE_PORT_P1000)"), "Skipped/Dependent"),
            ("a later port", naming("$(WIDE_SERVICE_PORT_P1001)"), "Skipped/Unchecked"),
            ("a value that can't be parsed", web().with(end_of_time), "Skipped/Unchecked"),
        ],
        |setup| state_in(&setup.plan()),
    );
    let findings = naming("$(WIDE_SERVICE_PORT_P1001)").plan().report.findings;
    assert!(findings.iter().all(|finding| finding.rule != Rule::UnresolvedReference), "{findings:?}");
}

/// It selects no workload, and takes about 1 MiB to keep.
fn large_policy(number: usize) -> Value {
    let expression = json!({"key": "k", "operator": "In", "values": vec!["v"; 256]});
    let spec = json!({"workloadSelector": {"matchExpressions": vec![&expression; 64]}});
    merged(policy(spec), json!({"metadata": {"name": format!("large-{number}")}}))
}

#[test]
fn a_config_map_that_finds_its_namespace_full_leaves_its_user_unchecked() {
    let after_policies = |count| {
        let config_maps = ["u", "v", "w", "x", "y", "z"].map(|name| config_map(name, 7000));
        state_in(&(0..count).map(large_policy).chain(config_maps).fold(mounting(0), Setup::beside).plan())
    };
    assert_eq!([after_policies(14), after_policies(17)], ["RollingOut", "Skipped/Unchecked"]);
}

#[test]
fn once_a_namespace_has_used_its_steps_only_small_workloads_are_checked() {
    let setup = reading(0, 5000);
    let named = |number| json!({"metadata": {"name": format!("large-{number}"), "uid": format!("large-{number}")}});
    let large: Vec<_> = (1..50).map(|number| merged(setup.object.clone(), named(number))).collect();
    let plan = large.into_iter().fold(setup, Setup::beside).beside(deployment("z-small", 1)).plan();
    let unchecked: Vec<_> =
        plan.report.workloads.iter().filter(|row| state_of_row(row) == "Skipped/Unchecked").collect();
    assert!(unchecked.len() >= 10 && unchecked.len() < 15, "forty fit into 200,000 steps: {}", unchecked.len());
    assert!(unchecked.iter().all(|row| row.name != "z-small"));
}

#[test]
fn large_policies_count_toward_their_namespaces_limit() {
    let inventory = (0..20).map(large_policy).fold(web(), Setup::beside).inventory();
    assert_eq!(inventory.namespaces["shop"].policies.values().filter(|policy| policy.invalid.is_some()).count(), 3);
}

#[test]
fn an_open_rollout_is_kept_whatever_numbers_its_entry_holds() {
    for (time, seconds) in [(i64::MAX, i32::MAX), (i64::MIN, i32::MIN)] {
        let run = json!({"since": time, "progressAt": time, "readySince": time, "shortSince": time, "soak": seconds, "deadline": seconds});
        for state in ["Observing", "Rolling(Disable)"] {
            let entry = merged(stored_states().remove(state).unwrap(), json!({"run": run}));
            for setup in [web().down(), web().running_well()] {
                assert!(setup.no_policy().our_false().stored_as(entry.clone()).plan().ledger.contains_key("web"));
            }
        }
    }
}
