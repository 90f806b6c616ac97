//! Workloads that need a link keep it through gaps, and get it back only on strong evidence.

use super::*;

fn settings(text: &str) -> Value {
    config_map("settings", json!({"app.ini": text}))
}

#[test]
fn a_dependent_keeps_its_links_while_its_service_or_config_map_is_made_again() {
    scenario(|s| {
        let names = ["strong", "bare", "configured"];
        s.create(service("db"));
        s.create(settings("host = ${DB_SERVICE_HOST}"));
        s.deploy([
            deployment("strong").env_value("${DB_SERVICE_HOST}"),
            deployment("bare").env_value("${DB_PORT}"),
            deployment("configured").mounting("settings"),
        ]);
        s.create(policy("Enforce"));
        s.wait(minutes(1));
        assert_eq!(s.states(names), ["Skipped/Dependent"; 3]);

        s.delete("Service/db");
        s.delete("ConfigMap/settings");
        let in_the_gap = ["Skipped/Dependent", "Pending/Dependent", "Pending/Unchecked"];
        s.wait(minutes(1));
        assert_eq!(s.states(names), in_the_gap);
        s.kill_operator();
        s.wait(minutes(5));
        assert_eq!(s.states(names), in_the_gap);

        s.create(service("db"));
        s.create(settings("host = ${DB_SERVICE_HOST}"));
        s.wait(minutes(15));
        assert_eq!(s.states(names), ["Skipped/Dependent"; 3]);
        assert_eq!(s.restarts(), NONE);
    });
}

/// Migrates `web`, whose settings name no link yet.
fn migrate_with_settings(s: &mut Scenario, program: Program) {
    s.create(service("db"));
    s.create(settings("host = db"));
    s.deploy([deployment("web").running(program).mounting("settings")]);
    s.create(policy("Enforce"));
    s.wait_for("web", "Applied/Verified");
}

#[test]
fn a_workload_that_comes_to_depend_on_a_link_gets_its_links_back_in_the_next_window() {
    scenario_with_crashes(|s| {
        migrate_with_settings(s, Program::Indifferent);
        s.patch_policy(json!({"rollout": {"windows": closed_window()}}));
        s.patch("ConfigMap/settings", settings("host = ${DB_SERVICE_HOST}"));
        s.wait(minutes(5));
        assert_contains(
            &s.message("web"),
            "It is to get them back. It waits for the next of the policy's rollout.windows.",
        );
        s.patch_policy(json!({"rollout": {"windows": []}}));
        s.wait_for("web", "Skipped/Dependent");
        assert_contains(&s.message("web"), "volumeMounts[0] refers to DB_SERVICE_HOST");
        assert_eq!(s.links("web"), None);
        assert_eq!(s.events("LinksRestored").len(), 1);
    });
}

#[test]
fn a_restore_for_a_dependency_that_breaks_the_workload_is_undone_and_not_tried_again() {
    scenario_with_crashes(|s| {
        migrate_with_settings(s, Program::Collides);
        s.patch("ConfigMap/settings", settings("host = ${DB_SERVICE_HOST}"));
        s.wait_for("web", "RolledBack/Crashed");
        assert_contains(&s.message("web"), "With links back on");
        s.wait(minutes(30));
        assert_eq!(s.links("web"), Some(false));
        assert_eq!(s.restarts(), ["web"; 3]);
    });
}

#[test]
fn a_new_service_does_not_bring_back_the_links_of_a_workload_that_reads_its_bare_name() {
    scenario(|s| {
        s.deploy([deployment("web").env_value("${APP_PORT}")]);
        s.create(policy("Enforce"));
        s.wait_for("web", "Applied/Verified");
        s.create(service("app"));
        s.wait(minutes(15));
        assert_eq!(s.state("web"), "Applied/Verified");
        assert_contains(&s.message("web"), "APP_PORT");
        assert_eq!(s.restarts(), ["web"]);
    });
}
