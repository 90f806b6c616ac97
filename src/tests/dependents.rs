//! Workloads whose Service or ConfigMap is not there just now.

use serde_json::{Value, json};

use super::setup::*;

fn settings(text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"file": text}})
}

fn with_settings(is_optional: bool) -> Setup {
    web().container(json!({"envFrom": [{"configMapRef": {"name": "settings", "optional": is_optional}}]}))
}

/// Plans `before`, and then `after` at `NOW` and again this many seconds later.
fn later(before: Setup, after: Setup, seconds: i64) -> Setup {
    after.with_ledger_of(&before).after_a_pass().at(NOW + seconds)
}

#[test]
fn a_strong_name_makes_a_dependent_unless_it_can_be_no_link() {
    let headless = || merged(service("db"), json!({"spec": {"clusterIP": "None"}}));
    let naming = |text| web().args(&[text]);
    check(
        [
            ("its Service is not there", naming("$DB_SERVICE_HOST"), "Skipped/Dependent"),
            ("its port is not there", naming("$DB_PORT_81_TCP_ADDR").beside(service("db")), "Skipped/Dependent"),
            ("a piece, with no Service at all", naming("${NAME}_SERVICE_HOST"), "Skipped/Dependent"),
            ("it only begins like the API server's", naming("$KUBERNETES_DASHBOARD_SERVICE_HOST"), "Skipped/Dependent"),
            ("the API server's", naming("$KUBERNETES_SERVICE_HOST"), "RollingOut"),
            ("its Service gives no links", naming("$DB_SERVICE_HOST").beside(headless()), "RollingOut"),
            ("it is a bare name", naming("db:$(DB_SERVICE_PORT)").beside(service("db-service")), "RollingOut"),
            ("a bare name of no Service", naming("$DB_PORT"), "RollingOut"),
        ],
        |setup| state_in(&setup.plan()),
    );
}

#[test]
fn one_that_stops_being_a_dependent_waits_ten_minutes_unless_it_was_released() {
    let bare = || web().args(&["$DB_PORT"]);
    let was_bare = |after, seconds| later(bare().beside(service("db")), after, seconds);
    let made_again = bare().with(json!({"metadata": {"uid": "new"}}));
    let emptied = |seconds| {
        let with_text = |text| with_settings(false).beside(settings(text));
        later(with_text("$DB_SERVICE_HOST"), with_text(""), seconds)
    };
    check(
        [
            ("its Service is deleted", was_bare(bare(), 599), "Pending/Dependent"),
            ("and stays away", was_bare(bare(), 600), "RollingOut"),
            ("it is made again itself", was_bare(made_again, 599), "Pending/Dependent"),
            ("a release has dropped the name", was_bare(web(), 0), "RollingOut"),
            ("its ConfigMap is emptied", emptied(599), "Pending/Dependent"),
            ("and stays empty", emptied(600), "RollingOut"),
        ],
        |setup| state_in(&setup.plan()),
    );
    assert_eq!(was_bare(bare(), 1).plan().effects.replan_at, Some(NOW + 600));
}

#[test]
fn one_whose_config_map_is_missing_waits_for_it() {
    let optional = |after, seconds| later(with_settings(true), after, seconds);
    let released = with_settings(true).container(json!({"image": "web:2"}));
    check(
        [
            ("a required one", with_settings(false).after_a_pass().at(NOW + 9000), "Pending/Unchecked"),
            ("an optional one", optional(with_settings(true), 599), "Pending/Unchecked"),
            ("that never comes", optional(with_settings(true), 600), "RollingOut"),
            (
                "a release doesn't start the wait again",
                released.with_ledger_of(&with_settings(true)).at(NOW + 600),
                "RollingOut",
            ),
            ("it has come", optional(with_settings(true).beside(settings("")), 1), "RollingOut"),
        ],
        |setup| state_in(&setup.plan()),
    );
}

#[test]
fn links_are_not_given_back_in_a_gap_or_inside_the_owners_rollout() {
    let changed = |setup: Setup| setup.dependent().our_false().in_state("Applied(Verified)");
    check_transitions([
        ("nothing stands in the way", changed(web()), "Intended(Restore/Dependency), patch"),
        ("the ConfigMap that sets the name is being made again", changed(with_settings(false)), "Applied"),
        ("old pods remain", changed(web()).status(json!({"replicas": 2})), "Applied"),
    ]);
}

#[test]
fn a_mounted_key_is_found_however_its_path_is_spelled() {
    let mounting = |path: &str, sub_path: &str| {
        let volume = json!({"name": "v", "configMap": {"name": "settings", "items": [{"key": "file", "path": path}]}});
        web()
            .with(json!({"spec": {"template": {"spec": {"volumes": [volume]}}}}))
            .container(json!({"volumeMounts": [{"name": "v", "mountPath": "/m", "subPath": sub_path}]}))
            .beside(settings("$DB_SERVICE_HOST"))
    };
    check(
        [
            ("with a leading dot", mounting("./run.sh", "run.sh"), "Skipped/Dependent"),
            ("through the kubelet's own folder", mounting("run.sh", "..data"), "Skipped/Dependent"),
            ("another file is mounted", mounting("run.sh", "other.sh"), "RollingOut"),
        ],
        |setup| state_in(&setup.plan()),
    );
}

#[test]
fn no_part_of_a_value_reaches_a_report() {
    for value in ["a$(SECRETISH)b", "k_SERVICE_PORT_SECRETISH", "SECRETISH_SERVICE_HOST", "$(SECRETISH_SERVICE_HOST)"] {
        let in_spec = web().container(json!({"env": [{"name": "PASSWORD", "value": value}]}));
        let in_config_map = with_settings(false).beside(settings(value));
        for setup in [in_spec.clone(), in_config_map] {
            let report = json!(setup.beside(service("db")).plan().report).to_string();
            assert!(!report.to_uppercase().contains("SECRETISH"), "{report}");
        }
        assert!(!in_spec.plan().report.findings.is_empty(), "{value}");
    }
}
