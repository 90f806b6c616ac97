//! What is read of a real PodDisruptionBudget's status, and of a real ConfigMap's record of its writers.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, fake_kubelet, wait_eq, wait_until};

#[test]
fn a_rollout_waits_while_its_budget_is_used_up_and_is_skipped_if_that_allows_nothing() {
    let env = TestEnv::new("budgets");
    env.deploy([stateful_set("zone-a"), stateful_set("zone-b").with_links(true), deployment("pinned")]);
    env.create([budget("zones", &["zone-a", "zone-b"], 1), budget("zero", &["pinned"], 0)]);
    let sibling = env.pods("zone-b").remove(0);
    fake_kubelet::make_unready(&env.cluster, &sibling);
    wait_eq("the healthy pods", || env.get("PodDisruptionBudget/zones")["status"]["currentHealthy"].take(), 3);
    wait_eq("the wanted pods", || env.get("PodDisruptionBudget/zero")["status"]["desiredHealthy"].take(), 1);
    env.create([policy("Enforce")]);
    let plan = env.servicelinks("plan").ok().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&plan, "PodDisruptionBudget zones must first allow a disruption");
    assert_contains(&plan, "PodDisruptionBudget zero allows no disruption");

    let _operator = env.start_operator("");
    let messages = env.wait_for_states(&[("zone-a", "Pending/Queued"), ("pinned", "Skipped/Downtime")]);
    assert_contains(&messages[0], "PodDisruptionBudget zones");
    fake_kubelet::make_ready(&env.cluster, &sibling);
    env.wait_for_state("zone-a", "Applied/Verified");
}

#[test]
fn an_edit_of_a_config_maps_data_keeps_its_user_from_being_restarted_and_a_new_label_does_not() {
    let env = TestEnv::new("config-changed");
    let names = ["edited", "labelled"];
    env.create(names.map(|name| config_map(name, json!({"MODE": "old"}))));
    env.deploy(names.map(|name| deployment(name).with_container(env_from(name))));
    // Times are in whole seconds.
    let deployed_at = jiff::Timestamp::now().as_second();
    wait_until("the next second", || jiff::Timestamp::now().as_second(), |second| *second > deployed_at);
    env.kubectl(r#"patch configmap/edited -p {"data":{"MODE":"new"}}"#);
    env.kubectl("label configmap/labelled team=shop");
    env.create([policy("Enforce")]);
    let _operator = env.start_operator("");
    env.wait_for_states(&[("edited", "Skipped/ConfigChanged"), ("labelled", "Applied/Verified")]);
}

#[test]
fn a_budget_whose_controller_can_not_count_its_pods_allows_nothing() {
    let env = TestEnv::new("budget-failed");
    env.deploy([workload("DaemonSet", "agent")]);
    env.create([budget("agents", &["agent"], 1), policy("Enforce")]);
    let _operator = env.start_operator("");
    assert_contains(&env.wait_for_state("agent", "Skipped/Downtime"), "PodDisruptionBudget agents");
}
