//! Which workloads the operator changes, and which it leaves alone.

use super::*;

/// Those of the assorted workloads that `Enforce` changes.
const CHANGED: [&str; 7] = ["agent", "idle", "manual", "nightly", "staged", "store", "web"];

/// Deploys sixteen workloads: one of every kind, and one for every reason to leave a workload alone.
fn deploy_assorted_workloads(s: &mut Scenario) {
    let ignore = json!({"metadata": {"annotations": {"servicelinks.dev/ignore": "true"}}});
    let release = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "shop"}}});
    s.create(service("db"));
    s.deploy([
        deployment("web"),
        stateful_set("store"),
        daemon_set("agent"),
        cron_job("nightly"),
        deployment("idle").replicas(0),
        stateful_set("manual").on_delete(),
        stateful_set("staged").partition(1),
        deployment("explicit").links(true).with(release),
        deployment("done").links(false),
        deployment("ignored").with(ignore.clone()),
        deployment("ignored-too").with_template(ignore),
        deployment("owned").owned(),
        deployment("paused"),
        deployment("dependent").running(Program::NamesLink),
        deployment("recreate").recreated(),
        deployment("other").with(json!({"metadata": {"labels": {"team": "other"}}})),
    ]);
    s.set_paused("paused", true);
}

/// The policy selects all of them but `other`.
fn deploy_assorted_workloads_under(s: &mut Scenario, mode: &str, spec: Value) {
    deploy_assorted_workloads(s);
    let selector = json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["other"]}]});
    s.create(policy(mode).with_spec(json!({"workloadSelector": selector})).with_spec(spec));
}

fn migrate_assorted_workloads(s: &mut Scenario) {
    deploy_assorted_workloads_under(s, "Enforce", json!({}));
    s.wait_for_complete();
}

#[test]
fn a_healthy_namespace_with_no_policy_gets_no_write() {
    scenario(|s| {
        deploy_assorted_workloads(s);
        s.wait(minutes(10));
        assert_eq!(s.metric("workloads", &["state=\"Unmanaged\""]), Some(16.0));
        assert_eq!(s.write_count(), 0);
    });
}

#[test]
fn no_workload_is_changed_under_audit() {
    scenario(|s| {
        deploy_assorted_workloads_under(s, "Audit", json!({}));
        s.wait(minutes(10));
        assert_eq!(s.states(CHANGED), ["Pending/Audit"; 7]);
        assert_eq!(s.restarts(), NONE);
    });
}

#[test]
fn no_workload_is_changed_while_the_policy_is_suspended() {
    scenario(|s| {
        deploy_assorted_workloads_under(s, "Enforce", json!({"suspend": true}));
        s.wait(minutes(10));
        assert_eq!(s.states(CHANGED), ["Pending/Suspended"; 7]);
        assert_eq!(s.restarts(), NONE);
    });
}

#[test]
fn no_workload_is_changed_until_a_window_opens() {
    scenario(|s| {
        // The clock starts at 22:46 in Tokyo.
        let windows = json!([{"start": "23:00", "end": "24:00", "timeZone": "Asia/Tokyo"}]);
        deploy_assorted_workloads_under(s, "Enforce", json!({"rollout": {"windows": windows}}));
        s.wait(minutes(10));
        assert_eq!(s.states(CHANGED), ["Pending/Window"; 7]);
        assert_eq!(s.condition("Ready"), "True/Reconciled");
        assert_eq!(s.restarts(), NONE);
        s.wait_for_complete();
        assert_eq!(s.states(["web", "idle"]), ["Applied/Verified", "Applied/Unverified"]);
    });
}

#[test]
fn enforce_reports_what_became_of_each_workload() {
    scenario(|s| {
        migrate_assorted_workloads(s);
        let left = "1 Dependent, 1 Downtime, 1 Explicit, 2 Ignored, 1 Owned, 1 Paused, 2 TemplateOnly, 1 Unmanaged.";
        assert_contains(&s.condition_message("Complete"), left);
        assert_eq!(s.states(["web", "store", "agent"]), ["Applied/Verified"; 3]);
        assert_eq!(s.states(["nightly", "idle"]), ["Applied/Unverified"; 2]);
        assert_eq!(s.states(["manual", "staged"]), ["Applied/TemplateOnly"; 2]);
        assert_eq!(s.states(["done", "explicit", "owned"]), ["Compliant", "Skipped/Explicit", "Skipped/Owned"]);
        assert_contains(&s.message("explicit"), "Helm release shop");
        assert_contains(&s.message("owned"), "Database/db");
    });
}

#[test]
fn enforce_sends_two_patches_to_each_workload_that_nobody_else_controls_and_none_to_the_rest() {
    scenario(|s| {
        migrate_assorted_workloads(s);
        for mut patched in [s.restarts(), s.ownership_patches()] {
            patched.sort();
            assert_eq!(patched, CHANGED);
        }
        assert_eq!(s.events("LinksDisabled").len(), CHANGED.len());
    });
}

#[test]
fn a_rollout_that_causes_downtime_starts_once_the_policy_allows_it() {
    scenario(|s| {
        s.deploy([deployment("web").recreated()]);
        s.create(policy("Enforce"));
        s.wait(minutes(10));
        assert_eq!(s.state("web"), "Skipped/Downtime");
        s.patch_policy(json!({"rollout": {"downtime": "Allow"}}));
        s.wait_for("web", "Applied/Verified");
    });
}
