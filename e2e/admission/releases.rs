//! What the webhook does when an owner releases, or rolls back, a workload that already exists.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::proxy::Fault;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, wait_eq, wait_until};

/// Each of these Deployments is named for the way in which `release_with_every_tool` deploys it.
const DEPLOYMENTS: [&str; 4] = ["client", "server", "replaced", "helm"];

fn at_version(workload: Value, tag: &str) -> Value {
    workload.with_container(json!({"image": format!("app:{tag}")}))
}

fn release_with_every_tool(env: &TestEnv, tag: &str) {
    env.apply(&at_version(deployment("client"), tag));
    env.apply_server_side(&at_version(deployment("server"), tag));
    env.replace(&at_version(deployment("replaced"), tag));
    env.helm_release(&at_version(deployment("helm"), tag));
}

/// Deploys version 1 with every tool, and only then starts the webhook.
fn deploy_then_start_webhook(env: &TestEnv) -> Operator {
    env.create([at_version(deployment("replaced"), "1")]);
    release_with_every_tool(env, "1");
    assert_all_have(env, None, 1);
    env.start_with_webhook(policy("NextRollout"), "")
}

/// Annotates and scales every Deployment, and deploys the version that it already has.
fn edit_without_releasing(env: &TestEnv, current_tag: &str) {
    env.kubectl("annotate deployments --all note=edited");
    env.kubectl("scale deployments --all --replicas 2");
    release_with_every_tool(env, current_tag);
}

#[track_caller]
fn assert_all_have(env: &TestEnv, links: Option<bool>, revisions: usize) {
    for name in DEPLOYMENTS {
        let object = format!("Deployment/{name}");
        env.wait_for_rollout(&object);
        assert_eq!((env.get(&object).links(), env.revision_count(&object)), (links, revisions), "{object}");
    }
}

/// Deploys version 1 of `web`, starts the webhook, and has it turn links off in version 2.
fn migrate_by_release(env: &TestEnv, apply: fn(&TestEnv, &Value)) -> Operator {
    apply(env, &at_version(deployment("web"), "1"));
    env.wait_for_rollout("Deployment/web");
    let operator = env.start_with_webhook(policy("NextRollout"), "");
    apply(env, &at_version(deployment("web"), "2"));
    env.wait_for_rollout("Deployment/web");
    env.wait_for_state("web", "Applied/Verified");
    operator
}

#[test]
fn an_edit_that_is_no_release_does_not_set_the_field() {
    let env = TestEnv::new("no-release");
    let _operator = deploy_then_start_webhook(&env);
    edit_without_releasing(&env, "1");
    assert_all_have(&env, None, 1);
    env.proxy.assert_no_restarts();
}

#[test]
fn a_release_by_any_tool_turns_links_off_for_good() {
    let env = TestEnv::new("release");
    let _operator = deploy_then_start_webhook(&env);
    release_with_every_tool(&env, "2");
    assert_all_have(&env, Some(false), 2);
    edit_without_releasing(&env, "2");
    assert_all_have(&env, Some(false), 2);
    env.wait_for_states(&DEPLOYMENTS.map(|name| (name, "Applied/Verified")));
    env.wait_for_condition("Ready", "True", "Reconciled");
    env.proxy.assert_no_restarts();
}

#[test]
fn a_rollout_restart_does_not_set_the_field() {
    let env = TestEnv::new("restart-before");
    env.create([deployment("web")]);
    let _operator = env.start_with_webhook(policy("NextRollout"), "");
    env.kubectl("rollout restart deployment/web");
    env.wait_for_state("web", "Pending/NextRollout");
    assert_eq!(env.get("Deployment/web").links(), None);
    env.proxy.assert_no_restarts();
}

#[test]
fn a_rollout_restart_keeps_links_off() {
    let env = TestEnv::new("restart-after");
    let _operator = migrate_by_release(&env, TestEnv::apply);
    env.kubectl("rollout restart deployment/web");
    assert_eq!(env.get("Deployment/web").links(), Some(false));
}

#[test]
fn kubectl_diff_shows_no_drift_after_links_are_turned_off() {
    let check = |name, apply, diff| {
        let env = TestEnv::new(name);
        let _operator = migrate_by_release(&env, apply);
        assert_eq!(env.kubectl_with_input(diff, &at_version(deployment("web"), "2")).ok(), "", "{diff}");
    };
    check("diff-client", TestEnv::apply, "diff -f -");
    check("diff-server", TestEnv::apply_server_side, "diff --server-side -f -");
}

#[test]
fn the_owner_can_turn_links_back_on_with_no_conflict() {
    let env = TestEnv::new("release-explicit");
    let _operator = migrate_by_release(&env, TestEnv::apply_server_side);
    env.apply_server_side(&at_version(deployment("web"), "2").with_links(true));
    env.wait_for_state("web", "Skipped/Explicit");
    env.wait_for_condition("Ready", "True", "Reconciled");
    env.proxy.assert_no_restarts();
}

#[test]
fn a_release_that_comes_to_need_a_link_gets_it_in_the_same_rollout() {
    let env = TestEnv::new("release-dependent");
    let operator = env.start_with_webhook(policy("Enforce"), "");
    env.create([deployment("web"), service("db")]);
    env.wait_for_state("web", "Applied/Verified");
    operator.wait_for_metric("namespace_services", 1.0);
    let dependent = deployment("web").with_container(env_value("$(DB_SERVICE_HOST)"));
    assert_eq!(env.patch("Deployment/web", dependent).links(), None);
    env.wait_for_state("web", "Skipped/Dependent");
}

#[test]
fn a_release_right_after_an_undo_keeps_its_links_though_the_ledger_lags() {
    let env = TestEnv::new("lagging");
    let _operator = migrate_by_release(&env, TestEnv::apply);
    env.proxy.inject(Fault::Fail(503), |call| call.method == "PUT");
    env.kubectl("rollout undo deployment/web");
    env.apply(&at_version(deployment("web"), "3"));
    env.wait_for_rollout("Deployment/web");
    assert_eq!(env.get("Deployment/web").links(), None);
    env.proxy.clear_faults();
    env.wait_for_state("web", "RemovedByOwner");
}

#[test]
fn an_owners_rollback_gets_the_old_revision_itself_and_keeps_its_links_from_then_on() {
    let env = TestEnv::new("revert");
    let workloads = [deployment("undone"), stateful_set("set"), deployment("reverted")];
    let names = ["undone", "set", "reverted"];
    let release_all = |tag| {
        for workload in &workloads {
            env.apply(&at_version(workload.clone(), tag));
            env.wait_for_rollout(&workload.reference());
        }
    };
    release_all("1");
    let _operator = env.start_with_webhook(policy("NextRollout"), "");
    release_all("2");
    env.wait_for_states(&names.map(|name| (name, "Applied/Verified")));

    env.kubectl("rollout undo deployment/undone statefulset/set");
    // This is what `git revert` comes to.
    env.apply(&at_version(deployment("reverted"), "1"));
    env.patch_policy(json!({"mode": "Enforce"}));
    env.wait_for_states(&names.map(|name| (name, "RemovedByOwner")));
    for object in workloads.iter().map(Value::reference) {
        env.wait_for_rollout(&object);
        assert_eq!((env.get(&object).links(), env.revision_count(&object)), (None, 2), "{object}");
    }

    release_all("3");
    for object in workloads.iter().map(Value::reference) {
        assert_eq!(env.get(&object).links(), None, "{object}");
    }
    env.proxy.assert_no_restarts();
}

#[test]
fn an_undo_to_a_revision_that_admission_gave_its_links_is_not_cancelled() {
    let env = TestEnv::new("undo-returned");
    env.create([service("db"), config_map("settings", json!({"host": "$DB_SERVICE_HOST"}))]);
    let _operator = env.start_with_webhook(policy("NextRollout"), "");
    env.deploy([deployment("web")]);
    env.wait_for_state("web", "Applied/Verified");
    assert_eq!(env.patch("Deployment/web", deployment("web").with_container(env_from("settings"))).links(), None);
    env.wait_for_state("web", "Skipped/Dependent");
    env.wait_for_rollout("Deployment/web");
    // This is what our patch leaves once the ConfigMap has been mended, and ten minutes have passed.
    env.patch("ConfigMap/settings", json!({"data": {"host": "db"}}));
    env.wait_for_state("web", "Pending/Dependent");
    let patch = deployment("web")
        .with_links(false)
        .with(json!({"metadata": {"annotations": {"servicelinks.dev/changed": "x"}}}));
    env.patch(
        "Deployment/web?fieldManager=servicelinks",
        patch.with(json!({"spec": {"template": {"spec": {"containers": null}}}})),
    );
    env.wait_for_state("web", "Applied/Verified");
    env.kubectl("rollout undo deployment/web");
    assert_eq!(env.get("Deployment/web").links(), None);
}

#[test]
fn a_workload_that_adopts_its_predecessors_pods_does_not_restart_them() {
    let env = TestEnv::new("orphans");
    let workloads = [stateful_set("db"), deployment("web")];
    env.deploy(workloads.clone());
    let _operator = env.start_with_webhook(policy("NextRollout"), "");
    env.kubectl("delete statefulset/db deployment/web --cascade=orphan");
    for workload in &workloads {
        wait_eq("a new workload's field", || env.create_dry_run(workload).links(), None);
    }
    assert_eq!(env.create_dry_run(&stateful_set("other")).links(), Some(false));
}

#[test]
fn a_release_goes_through_unchanged_if_its_revisions_are_not_listed_within_the_webhooks_timeout() {
    let env = TestEnv::new("slow-revisions");
    env.deploy([at_version(deployment("web"), "1")]);
    let operator = env.start_with_webhook(policy("NextRollout"), "");
    env.proxy.inject(Fault::Hang, |call| call.url.contains("/replicasets"));
    assert_eq!(env.patch("Deployment/web", at_version(deployment("web"), "2")).links(), None);
    let warnings = wait_until("a warning", || operator.warnings("can't list revisions"), |lines| !lines.is_empty());
    // The tests give the webhook a timeout of 10 seconds.
    assert_contains(&warnings[0], r#""seconds_allowed":6"#);
}
