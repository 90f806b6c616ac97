//! Other webhooks change templates, inside our patches and inside owners' writes.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::other_webhook::{self, add_missing_label, pull_from_mirror};
use crate::harness::test_env::TestEnv;
use crate::harness::wait_eq;

#[test]
fn a_patch_that_another_webhook_adds_to_keeps_its_slot_and_its_rollback() {
    let env = TestEnv::new("labelled");
    env.deploy([deployment("a"), deployment("b").with_behaviour(Behaviour::CrashesWithoutLinks), deployment("c")]);
    other_webhook::install(&env, "labels", add_missing_label);
    env.create([policy("Enforce").with(rollout_spec(json!({"soakSeconds": 3600})))]);
    let operator = env.start_operator("");
    env.wait_for_ready_pods("a", false, 1);
    env.wait_until_planned(&operator);
    assert_eq!(env.get("Deployment/a")["spec"]["template"]["metadata"]["labels"]["cost-centre"], "shared");
    assert_eq!(env.proxy.restarts(), ["a"]);

    env.end_soak();
    env.wait_for_states(&[("a", "Applied/Verified"), ("b", "RolledBack/Crashed"), ("c", "Pending/TooManyFailures")]);
    assert_eq!(env.proxy.restarts(), ["a", "b", "b"]);
}

/// `prefix` puts the webhook that rewrites images before ours, or after it.
fn assert_only_a_release_turns_links_off(name: &str, prefix: &str) {
    let env = TestEnv::new(name);
    other_webhook::install(&env, prefix, pull_from_mirror);
    let write_with_each_tool = |tag: &str| {
        let at_version = |name| deployment(name).with_container(json!({"image": format!("app:{tag}")}));
        env.apply(&at_version("client"));
        env.kubectl_with_input("apply --server-side --force-conflicts -f -", &at_version("server")).ok();
        env.replace(&at_version("replaced"));
    };
    let assert_all_have = |links: Option<bool>, revisions: usize| {
        for object in env.list("Deployment").iter().map(Value::reference) {
            env.wait_for_rollout(&object);
            assert_eq!((env.get(&object).links(), env.revision_count(&object)), (links, revisions), "{object}");
        }
    };
    env.create([deployment("replaced").with_container(json!({"image": "app:1"}))]);
    write_with_each_tool("1");
    let _operator = env.start_with_webhook(policy("NextRollout"), "");
    write_with_each_tool("1");
    assert_all_have(None, 1);
    for _ in 0..2 {
        write_with_each_tool("2");
        assert_all_have(Some(false), 2);
    }

    // This is what `git revert` comes to, and it must give the old revision itself.
    write_with_each_tool("1");
    assert_all_have(None, 2);
    wait_eq("the holds", || env.get("ServiceLinkPolicy/links")["status"]["workloads"]["removedByOwner"].take(), 3);
}

#[test]
fn behind_a_webhook_that_rewrites_images_only_a_release_turns_links_off() {
    assert_only_a_release_turns_links_off("mirror-first", "aaa");
}

#[test]
fn ahead_of_a_webhook_that_rewrites_images_only_a_release_turns_links_off() {
    assert_only_a_release_turns_links_off("mirror-last", "zzz");
}
