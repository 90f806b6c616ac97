//! What `status`, kubectl and the policies' messages say of a migration under way.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::scan_cluster::{create_viewer, grant_view};
use super::transcript_of;
use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, binary, wait_until};

fn cluster_policy(env: &TestEnv, spec: Value) -> Value {
    let selector = json!({"spec": {"namespaceSelector": {"matchLabels": {"test-env": env.name}}}});
    policy("Enforce")
        .with(json!({"kind": "ClusterServiceLinkPolicy", "metadata": {"name": env.name}, "spec": spec}))
        .with(selector)
}

#[test]
fn status_counts_each_stage_and_has_the_command_for_what_needs_a_person() {
    let env = TestEnv::new("standing");
    env.deploy([
        deployment("a-fragile").with_behaviour(Behaviour::CrashesWithoutLinks),
        deployment("b-soaking"),
        deployment("c-queued"),
        deployment("done").with_links(false),
        stateful_set("single").with_replicas(1),
    ]);
    assert_eq!(env.servicelinks("status -o json").json()["left"], 4);
    env.create([policy("Enforce").with(rollout_spec(json!({"soakSeconds": 3600, "maxFailures": 2})))]);
    assert_snapshot!("status_with_no_operator", transcript_of("status", &env.servicelinks("status")));
    let _operator = env.start_operator("");
    env.wait_for_states(&[("a-fragile", "RolledBack/Crashed"), ("b-soaking", "RollingOut")]);

    // The rest of this output has times and the names of pods.
    let status = env.servicelinks("status").ok();
    for part in [
        "20%  1 of 5 workloads done\n1 rolling, 1 waiting, 1 failed, 1 left",
        "servicelinks.dev/retry=",
        "allow-downtime=true",
    ] {
        assert_contains(&status, part);
    }
    let columns = || env.kubectl("get slp").split_whitespace().map(String::from).collect::<Vec<_>>();
    let cells = wait_until("the columns", columns, |cells| cells.len() == 26 && cells[19..22] == ["1", "1", "1"]);
    assert_eq!(cells[6..10], ["ROLLING", "FAILED", "LEFT", "SUSPENDED"]);
}

#[test]
fn a_viewer_sees_what_a_cluster_policy_is_about_to_do() {
    let env = TestEnv::new("viewer-status");
    let as_viewer = create_viewer(&env);
    grant_view(&env, &as_viewer);
    env.delete("ServiceLinkPolicy/links");
    assert_contains(&as_viewer("scan").ok(), "deployment/web  No policy");
    env.cluster.create("", &cluster_policy(&env, json!({"rollout": {"windows": closed_window()}})));
    let _operator = env.start_operator("");
    env.wait_for_state("web", "Pending/Window");

    let status = as_viewer("status -o json");
    assert_eq!((status.json()["workloads"][0]["reason"].text(), status.stderr.as_str()), ("Window", ""));
    assert_eq!(as_viewer("scan -o json").json()["namespaces"][0]["workloads"][0]["reason"], "Window");
    assert_contains(&as_viewer("plan").stderr, "a cluster policy governs workloads here");
    let everywhere = as_viewer("status -A");
    assert_eq!((everywhere.code, everywhere.stdout.as_str()), (2, ""));

    // Only the policy that the viewer can't read says that links are meant to be on.
    env.patch("ClusterServiceLinkPolicy/viewer-status", json!({"spec": {"mode": "Restore"}}));
    env.wait_for_state("web", "Compliant");
    assert_eq!(as_viewer("status -o json").json()["workloads"][0]["stage"], "done");
}

#[test]
fn old_pods_with_links_are_left_and_only_the_new_one_is_to_be_deleted_once_it_fails() {
    let env = TestEnv::new("pods-left");
    let on_delete = |name| stateful_set(name).with(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}));
    env.deploy([on_delete("by-owner"), on_delete("fragile").with_behaviour(Behaviour::CrashesWithoutLinks)]);
    env.patch("StatefulSet/by-owner", json!({"spec": {"template": {"spec": {"enableServiceLinks": false}}}}));
    env.create([policy("Enforce")]);
    let _operator = env.start_operator("");
    env.wait_for_state("fragile", "Applied/TemplateOnly");
    assert_eq!(env.servicelinks("status -o json").json()["left"], 2);

    env.delete("Pod/fragile-1");
    env.wait_for_state("fragile", "RolledBack/Crashed");
    let step = env.servicelinks("status -o json").json()["workloads"][0]["nextStep"].take();
    assert!(step.text().ends_with("kubectl delete -n pods-left pod/fragile-1"), "{step}");
}

#[test]
fn watch_shows_each_change() {
    let env = TestEnv::new("watching");
    env.deploy([deployment("web")]);
    let arguments = ["status", "--watch", "-n", &env.name, "--kubeconfig", &env.cluster.kubeconfig()];
    // If the change is never shown, `timeout` ends the output and with it the test.
    let mut watch =
        Command::new("timeout").arg("180").arg(binary()).args(arguments).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map_while(Result::ok);
    let at_first = lines.next().unwrap_or_default();
    env.patch("Deployment/web", json!({"spec": {"template": {"spec": {"enableServiceLinks": false}}}}));
    let has_finished = lines.any(|line| line.contains("100%  1 of 1 workload done"));
    crate::harness::signal(watch.id(), "TERM");
    watch.wait().unwrap();
    assert!(at_first.contains(" 0%") && has_finished, "{at_first}");
}

#[test]
fn a_cluster_policy_names_the_limit_that_binds_and_what_other_policies_keep_from_it() {
    let env = TestEnv::new("limited");
    env.add_namespace("limited-audited");
    env.cluster.create("limited-audited", &policy("Audit"));
    env.cluster.create("limited-audited", &deployment("web"));
    env.deploy([deployment("a-fragile").with_behaviour(Behaviour::CrashesWithoutLinks), deployment("b-next")]);
    env.cluster.create("", &cluster_policy(&env, json!({"rollout": {"soakSeconds": 600, "maxFailures": 1}})));
    let _operator = env.start_operator("--max-failures 1");

    let policy = "ClusterServiceLinkPolicy/limited";
    env.wait_for_state("a-fragile", "RolledBack/Crashed");
    let stalled = env.wait_for_condition_of(policy, "Stalled", "True", "TooManyFailures");
    assert_contains(&stalled, "the operator's --max-failures");
    assert_contains(&stalled, "Namespaces with failures: limited.");
    assert_contains(
        &env.wait_for_state("b-next", "Pending/TooManyFailures"),
        "both rollout.maxFailures and --max-failures",
    );
    assert_contains(
        &env.wait_for_condition_of(policy, "Complete", "False", "InProgress"),
        "1 exposed workloads, in limited-audited.",
    );
}

#[test]
fn whoever_applies_is_told_when_the_webhook_sets_the_field() {
    let env = TestEnv::new("told");
    let _operator = env.start_with_webhook(policy("NextRollout"), "");
    assert_contains(
        &env.kubectl_with_input("create -f -", &deployment("web")).stderr,
        "servicelinks set this to false",
    );
    assert_eq!(env.replace(&deployment("web")).stderr, "");
}
