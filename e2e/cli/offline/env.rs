//! `env` on manifests. `node/environment.rs` compares its output with a real kubelet's.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::cli::transcript;
use crate::harness::objects::*;
use crate::harness::servicelinks;

/// A Service `db`, and a Deployment `web` whose env entries shadow, use and ignore its links.
fn manifests() -> String {
    let entries = json!([
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "k"}}},
        {"name": "DB_SERVICE_PORT", "value": "1"},
        {"name": "URL", "value": "$(DB_PORT)"},
        {"name": "BOTH", "value": "$(KEY)!"},
    ]);
    let db = service("db").with(json!({"spec": {"clusterIP": "10.0.0.5"}}));
    yaml_stream(&[db, deployment("web").with_container(json!({"env": entries}))])
}

fn variable(name: &str) -> Value {
    let rows = servicelinks("env deploy/web -o json -f -", &manifests()).json();
    rows.items().iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {rows}")).clone()
}

#[test]
fn env_shows_what_would_go_and_what_would_change_with_links_off() {
    let link = json!({"name": "DB_PORT", "value": "tcp://10.0.0.5:80", "origin": "service/db", "withLinksOff": null});
    assert_eq!(variable("DB_PORT"), link);
    assert_eq!(variable("URL")["withLinksOff"]["value"], "$(DB_PORT)");
}

#[test]
fn table() {
    assert_snapshot!(transcript("env deploy/web -f -", &manifests()));
}

#[test]
fn json() {
    assert_snapshot!(transcript("env deploy/web -o json -f -", &manifests()));
}

#[test]
fn env_shows_the_link_that_an_entry_shadows() {
    assert_eq!(variable("DB_SERVICE_PORT")["shadows"], json!([{"value": "80", "origin": "service/db"}]));
}

#[test]
fn env_marks_a_value_that_it_cannot_know() {
    assert_eq!(variable("BOTH"), json!({"name": "BOTH", "value": null, "origin": "env", "hint": "<key k, not read>!"}));
}
