//! No input costs more than its size. The binary runs under a cap on its memory; the benchmark has the times.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::test_env::state_of;
use crate::harness::worst::*;
use crate::harness::{Output, assert_contains, run, with_memory_cap};

const MEBIBYTES: u32 = 128;

fn run_capped(arguments: &str, input: &str) -> Output {
    run(with_memory_cap(MEBIBYTES).args(arguments.split(' ')), input)
}

fn scan(objects: &[Value]) -> Value {
    run_capped("scan -o json -f -", &yaml_stream(objects)).json()["namespaces"][0].take()
}

/// Asserts that the one workload is not taken for clean, and that little is said about it.
#[track_caller]
fn assert_unchecked(report: &Value) {
    assert_eq!(state_of(&report["workloads"][0]), "Skipped/Unchecked", "{}", report["workloads"]);
    let findings = report["findings"].items();
    assert!(findings.iter().any(|finding| finding["rule"] == "unchecked"));
    assert!(findings.len() <= 1001, "{} findings", findings.len());
}

#[test]
fn many_keys_that_are_mounted_many_times_are_unchecked() {
    assert_unchecked(&scan(&[service("db"), config_map_of_keys("keys", 10_000), mounting("web", "keys", 60)]));
}

#[test]
fn many_sources_that_are_mounted_many_times_are_unchecked() {
    assert_unchecked(&scan(&[mounts_times_sources("web", 2000)]));
}

#[test]
fn many_words_beside_many_env_entries_are_unchecked() {
    let web = with_env_entries(mounting("web", "words", 20), 3000, "x");
    assert_unchecked(&scan(&[config_map_of_words("words", 70_000), web]));
}

#[test]
fn the_findings_of_one_object_are_capped() {
    let with_references = |count| with_env_entries(deployment("web"), count, "$(UNDEFINED)");
    assert_eq!(scan(&[with_references(200)])["findings"].items().len(), 200);
    assert_unchecked(&scan(&[with_references(2000)]));
}

#[test]
fn nested_aliases_are_refused_before_they_are_expanded() {
    let mut manifest = String::from("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: nested}\nl0: &l0 {a: x}\n");
    for level in 1..12 {
        let fields: Vec<_> = ('a'..'f').map(|key| format!("{key}: *l{}", level - 1)).collect();
        manifest += &format!("l{level}: &l{level} {{{}}}\n", fields.join(", "));
    }
    let output = run_capped("scan -f -", &manifest);
    assert_eq!(output.code, 2);
    assert_contains(&output.stderr, "aliases");
}

#[test]
fn a_list_whose_api_version_is_too_long_to_copy_into_each_item_is_refused() {
    let manifest = format!("apiVersion: a/{}\nkind: PodList\nitems: [{}]\n", "x".repeat(100_000), "{},".repeat(2000));
    let output = run_capped("scan -f -", &manifest);
    assert_eq!(output.code, 2);
    assert_contains(&output.stderr, "kind or apiVersion is over");
}

#[test]
fn an_environment_that_multiplies_itself_is_refused() {
    let mut entries = vec![json!({"name": "BIG", "value": "x".repeat(100_000)})];
    entries.extend((0..4000).map(|number| json!({"name": format!("COPY{number}"), "value": "$(BIG)"})));
    let output =
        run_capped("env deploy/web -f -", &deployment("web").with_container(json!({"env": entries})).to_string());
    assert_eq!(output.code, 2);
    assert_contains(&output.stderr, "16 MiB");
}
