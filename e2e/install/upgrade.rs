//! The operator starts on what each earlier release stored, in every phase of its ledger. Nothing that had
//! been patched restarts again, every hold stands, and each open rollout is seen through.
//!
//! If one of these tests fails, the change would break an upgrade. Never record its fixture again.

use serde_json::{Map, Value, json};

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::{POLICY, TestEnv};
use crate::harness::{assert_contains, fake_kubelet, recording, wait_eq, wait_until};

const NO_RESTARTS: [&str; 0] = [];

struct Upgrade {
    env: TestEnv,
    operator: Operator,
    /// The ledger's entries as the operator found them.
    stored: Map<String, Value>,
}

impl Upgrade {
    fn start(recording: &str) -> Self {
        Self::start_with_flags(recording, "")
    }

    fn start_with_flags(recording: &str, flags: &str) -> Self {
        Self::start_as(recording, &recording.replace('/', "-"), flags)
    }

    /// Tests that share a recording each need a `name` of their own.
    fn start_as(recording: &str, name: &str, flags: &str) -> Self {
        let env = TestEnv::new(&format!("upgrade-{name}"));
        let stored = recording::replay(&env, recording);
        // The first release's policies have no such field. Its new default would make every change wait.
        env.patch_policy(json!({"images": "Optional"}));
        let operator = env.start_operator(&format!("--log-level debug {flags}"));
        env.wait_until_planned(&operator);
        // An operator that can't read a ledger leaves everything as it is, which must not pass for success.
        // The edit makes it write the policy's status, so that the recorded status is not what is read.
        let generation = env.patch(POLICY, json!({"spec": {"priority": 1}}))["metadata"]["generation"].take();
        let status = wait_until(
            "the policy's status",
            || env.get(POLICY)["status"].take(),
            |status| status["observedGeneration"] == generation,
        );
        assert!(!status.to_string().contains("LedgerUnreadable"), "{status}");
        Self { env, operator, stored }
    }

    /// Asserts that every entry still holds the recorded values at these paths, in whatever format it is stored now.
    #[track_caller]
    fn assert_entries_keep(&self, paths: &[&str]) {
        let entries = self.env.report()["ledger"]["entries"].take();
        for (key, stored) in &self.stored {
            for value in paths.iter().filter_map(|path| stored.pointer(path)) {
                assert_contains(&entries[key].to_string(), &value.to_string());
            }
        }
    }

    /// Asserts that the operator has carried on where the last one stopped: it has restarted
    /// nothing, and has moved no entry on.
    #[track_caller]
    fn assert_undisturbed(&self, states: &[(&str, &str)]) {
        self.assert_entries_keep(&["/template", "/workload", "/goneSince"]);
        let entries = self.env.report()["ledger"]["entries"].take();
        for (key, stored) in &self.stored {
            assert_eq!(entries[key]["retries"], stored["retries"], "{key}");
        }
        let mut transitions = self.operator.log_lines();
        transitions.retain(|line| line["message"] == "transition");
        assert_eq!(transitions, [Value::Null; 0]);
        self.env.wait_for_states(states);
        self.env.proxy.assert_no_restarts();
    }

    /// Waits for a workload to settle in `state`, and asserts its `enableServiceLinks` and all the
    /// restarts that this operator has caused.
    #[track_caller]
    fn assert_ends<const N: usize>(&self, object: &str, state: &str, links: Option<bool>, restarts: [&str; N]) {
        // No test changes a template, so a different hash can only come from a change in how it is computed.
        self.assert_entries_keep(&["/template"]);
        let (_, name) = object.split_once('/').unwrap();
        self.env.wait_for_state(name, state);
        self.env.wait_for_rollout(object);
        self.env.wait_until_planned(&self.operator);
        self.assert_entries_keep(&["/template"]);
        assert_eq!(self.env.proxy.restarts(), restarts);
        let workload = self.env.get(object);
        assert_eq!(workload.links(), links);
        let managers = workload["metadata"]["managedFields"].to_string();
        assert!(!managers.contains("f:enableServiceLinks"), "the field still has an owner: {managers}");
    }

    /// Lets the pods of `web` that hang with links off become ready, until its rollout is over.
    fn let_pods_start(&self, replicas: usize) {
        let start_pods = || {
            let pods = self.env.pods("web");
            for pod in &pods {
                if pod["status"]["containerStatuses"][0]["ready"] == false {
                    fake_kubelet::make_ready(&self.env.cluster, pod);
                }
            }
            let summary = |pod: &Value| (pod.links(), pod["status"]["containerStatuses"][0]["ready"].as_bool());
            pods.iter().map(summary).collect::<Vec<_>>()
        };
        wait_eq("the pods' links and readiness", start_pods, vec![(Some(false), Some(true)); replicas]);
    }
}

#[test]
fn finished_changes_are_left_as_they_are() {
    let upgrade = Upgrade::start("6dbbb75/changed");
    upgrade.assert_undisturbed(&[
        ("verified", "Applied/Verified"),
        ("unverified", "Applied/Unverified"),
        ("failed-release", "Applied/Failing"),
        ("template-only", "Applied/TemplateOnly"),
        ("nightly", "Applied/Unverified"),
    ]);
    assert_contains(&upgrade.env.wait_for_state("failed-release", "Applied/Failing"), "exited with code 7");
}

#[test]
fn a_workload_that_was_verified_does_not_go_on_probation() {
    let Upgrade { env, operator, .. } = Upgrade::start_as("6dbbb75/changed", "no-probation", "");
    for pod in env.pods("verified") {
        fake_kubelet::crash_loop(&env.cluster, &pod);
    }
    // The watch delivers pods in order, so by this finding the operator has seen the crash loop.
    env.create([workload("Pod", "later").with_container(json!({"args": ["--port", "$LATER_PORT"]})), service("later")]);
    operator.wait_for_metric("namespace_collisions", 1.0);
    env.wait_until_planned(&operator);
    assert!(!env.wait_for_state("verified", "Applied/Verified").contains("on probation"));
    env.proxy.assert_no_restarts();
}

#[test]
fn a_changed_workload_that_now_counts_as_a_dependent_is_not_restarted() {
    let upgrade = Upgrade::start("6dbbb75/wider-rule");
    upgrade.assert_undisturbed(&[("absent", "Applied/Verified"), ("optional", "Applied/Verified")]);
    assert_contains(&upgrade.env.wait_for_state("absent", "Applied/Verified"), "a link that no Service gives now");
}

#[test]
fn a_hold_that_was_stored_with_no_name_survives_a_new_uid() {
    let Upgrade { env, operator, .. } = Upgrade::start_as("6dbbb75/held", "named-holds", "");
    env.wait_for_ledger("Deployment/removed");
    env.kubectl_with_input("replace --force -f -", &deployment("removed")).ok();
    env.wait_for_ledger(env.get("Deployment/removed")["metadata"]["uid"].text());
    env.wait_until_planned(&operator);
    env.wait_for_state("removed", "RemovedByOwner");
    env.proxy.assert_no_restarts();
}

#[test]
fn a_rollback_and_an_owners_removal_stay_held() {
    let upgrade = Upgrade::start("6dbbb75/held");
    upgrade.assert_undisturbed(&[("rolled-back", "RolledBack/Crashed"), ("removed", "RemovedByOwner")]);
    upgrade.assert_entries_keep(&["/detail"]);
}

#[test]
fn a_failed_restore_stays_held() {
    Upgrade::start("6dbbb75/restore-failed").assert_undisturbed(&[("web", "RolledBack/Crashed")]);
}

#[test]
fn a_rollback_that_the_limit_prevented_is_still_owed() {
    let upgrade = Upgrade::start_with_flags("6dbbb75/still-down", "--exec-limit 128Ki");
    upgrade.assert_undisturbed(&[("web", "Applied/StillDown")]);
    upgrade.env.delete("Service/wide");
    upgrade.env.wait_for_state("web", "RolledBack/StillDown");
    assert_eq!(upgrade.env.proxy.restarts(), ["web"]);
}

#[test]
fn a_finished_restore_is_not_taken_for_the_owners_removal() {
    let upgrade = Upgrade::start("6dbbb75/idle");
    upgrade.assert_undisturbed(&[("web", "Compliant")]);
    upgrade.env.patch_policy(json!({"mode": "Enforce"}));
    upgrade.assert_ends("Deployment/web", "Applied/Verified", Some(false), ["web"]);
}

#[test]
fn a_withdrawn_intent_waits_for_its_policy_and_is_then_sent_once() {
    let upgrade = Upgrade::start("6dbbb75/idle-queued");
    upgrade.assert_undisturbed(&[("web", "Pending/Suspended")]);
    upgrade.env.patch_policy(json!({"suspend": false}));
    upgrade.assert_ends("Deployment/web", "Applied/Verified", Some(false), ["web"]);
}

#[test]
fn an_owners_release_is_watched_to_its_end() {
    let upgrade = Upgrade::start("6dbbb75/released");
    upgrade.assert_undisturbed(&[("web", "Applied/Unverified")]);
    upgrade.let_pods_start(1);
    upgrade.env.end_soak();
    upgrade.assert_ends("Deployment/web", "Applied/Verified", Some(false), NO_RESTARTS);
}

#[test]
fn an_unsent_change_is_sent_once() {
    Upgrade::start("6dbbb75/disabling-intent").assert_ends("Deployment/web", "Applied/Verified", Some(false), ["web"]);
}

#[test]
fn an_unsent_change_waits_for_its_image_where_the_policy_gets_the_new_default() {
    let env = TestEnv::new("upgrade-new-default");
    recording::replay(&env, "6dbbb75/disabling-intent");
    let operator = env.start_operator("");
    env.wait_for_state("web", "Pending/ImageUnread");
    env.wait_until_planned(&operator);
    env.proxy.assert_no_restarts();
}

#[test]
fn a_change_whose_reply_was_lost_is_not_sent_again() {
    Upgrade::start("6dbbb75/disabling-reply-lost").assert_ends(
        "Deployment/web",
        "Applied/Verified",
        Some(false),
        NO_RESTARTS,
    );
}

#[test]
fn a_change_in_mid_rollout_keeps_its_slot_and_is_seen_through() {
    let upgrade = Upgrade::start("6dbbb75/disabling-mid-rollout");
    upgrade.assert_undisturbed(&[("web", "RollingOut"), ("worker", "Pending/Queued")]);
    let mut links: Vec<_> = upgrade.env.pods("web").iter().map(Manifest::links).collect();
    links.sort();
    assert_eq!(links, [Some(false), Some(true), Some(true)], "one new pod runs beside the two old ones");

    upgrade.let_pods_start(2);
    upgrade.env.wait_for_state("worker", "Applied/Verified");
    upgrade.assert_ends("Deployment/web", "Applied/Verified", Some(false), ["worker"]);
}

#[test]
fn a_change_in_its_soak_goes_on_soaking() {
    let upgrade = Upgrade::start("6dbbb75/disabling-soak");
    upgrade.assert_undisturbed(&[("web", "RollingOut")]);
    upgrade.assert_entries_keep(&["/run/since", "/run/readySince"]);
    upgrade.env.end_soak();
    upgrade.assert_ends("Deployment/web", "Applied/Verified", Some(false), NO_RESTARTS);
}

#[test]
fn a_change_whose_pods_crashed_unseen_is_rolled_back() {
    Upgrade::start("6dbbb75/disabling-crashed").assert_ends("Deployment/web", "RolledBack/Crashed", None, ["web"]);
}

#[test]
fn an_unsent_restore_is_sent_once() {
    Upgrade::start("6dbbb75/restoring-intent").assert_ends("Deployment/web", "Compliant", None, ["web"]);
}

#[test]
fn a_restore_in_its_soak_goes_on_soaking() {
    let upgrade = Upgrade::start("6dbbb75/restoring");
    upgrade.assert_undisturbed(&[("web", "RollingOut")]);
    upgrade.env.end_soak();
    upgrade.assert_ends("Deployment/web", "Compliant", None, NO_RESTARTS);
}

#[test]
fn an_unsent_return_of_links_to_a_dependent_is_sent_once() {
    Upgrade::start("6dbbb75/returning-intent").assert_ends("Deployment/web", "Skipped/Dependent", None, ["web"]);
}

#[test]
fn a_sent_return_of_links_to_a_dependent_is_seen_through() {
    Upgrade::start("6dbbb75/returning").assert_ends("Deployment/web", "Skipped/Dependent", None, NO_RESTARTS);
}

#[test]
fn an_unsent_rollback_is_sent_once() {
    Upgrade::start("6dbbb75/undoing-disable-intent").assert_ends("Deployment/web", "RolledBack/Crashed", None, ["web"]);
}

#[test]
fn a_sent_rollback_that_is_stuck_on_a_crashed_pod_is_seen_through() {
    Upgrade::start("6dbbb75/undoing-disable").assert_ends("StatefulSet/web", "RolledBack/Crashed", None, NO_RESTARTS);
}

#[test]
fn an_unsent_undo_of_a_restore_is_sent_once() {
    Upgrade::start("6dbbb75/undoing-restore-intent").assert_ends(
        "Deployment/web",
        "RolledBack/Crashed",
        Some(false),
        ["web"],
    );
}

#[test]
fn a_sent_undo_of_a_restore_is_seen_through() {
    Upgrade::start("6dbbb75/undoing-restore").assert_ends(
        "Deployment/web",
        "RolledBack/Crashed",
        Some(false),
        NO_RESTARTS,
    );
}

#[test]
fn a_probation_goes_on_and_can_still_end_in_a_rollback() {
    let upgrade = Upgrade::start("18d0646/probation");
    upgrade.assert_undisturbed(&[("web", "Applied/Verified")]);
    assert_contains(&upgrade.env.wait_for_state("web", "Applied/Verified"), "on probation until");
    for pod in upgrade.env.pods("web") {
        fake_kubelet::crash_loop(&upgrade.env.cluster, &pod);
    }
    upgrade.assert_ends("Deployment/web", "RolledBack/Crashed", None, ["web"]);
    assert_eq!(upgrade.env.report()["ledger"]["version"], 2);
}

#[test]
fn a_soak_keeps_its_start_and_its_slot() {
    let upgrade = Upgrade::start("18d0646/disabling-soak");
    upgrade.assert_undisturbed(&[("web", "RollingOut"), ("worker", "Pending/Queued")]);
    upgrade.assert_entries_keep(&["/run/since", "/run/readySince"]);
    upgrade.env.end_soak();
    upgrade.env.wait_for_state("worker", "Applied/Verified");
    upgrade.assert_ends("Deployment/web", "Applied/Verified", Some(false), ["worker"]);
}

#[test]
fn an_unsent_restore_of_a_workload_on_probation_is_sent_once() {
    Upgrade::start("18d0646/restoring-intent").assert_ends("Deployment/web", "Compliant", None, ["web"]);
}

#[test]
fn each_kind_of_hold_stands_and_that_of_a_deleted_workload_is_inherited() {
    let upgrade = Upgrade::start("18d0646/held");
    upgrade.assert_undisturbed(&[
        ("blocked", "RolledBack/Blocked"),
        ("crashed", "RolledBack/Crashed"),
        ("nightly", "RolledBack/JobFailed"),
    ]);
    upgrade.assert_entries_keep(&["/detail"]);
    upgrade.env.deploy([deployment("deleted")]);
    upgrade.env.wait_for_state("deleted", "RolledBack/Crashed");
    upgrade.env.proxy.assert_no_restarts();
}

#[test]
fn a_dependent_that_a_stored_image_result_shows_stays_one_though_the_result_is_deleted() {
    let upgrade = Upgrade::start("18d0646/dependents");
    upgrade.assert_undisturbed(&[("by-image", "Skipped/Dependent"), ("by-value", "Skipped/Dependent")]);
    assert_contains(&upgrade.env.wait_for_state("by-image", "Skipped/Dependent"), "/app/main.py");
    upgrade.env.kubectl("delete servicelinkimages --all");
    let message = || upgrade.env.wait_for_state("by-image", "Skipped/Dependent");
    wait_until("the result to be gone", message, |message| !message.contains("/app/main.py"));
    upgrade.env.proxy.assert_no_restarts();
}

#[test]
fn the_hold_on_pods_that_failed_is_kept() {
    let upgrade = Upgrade::start("18d0646/pods-held");
    upgrade.assert_undisturbed(&[]);
    upgrade.assert_entries_keep(&["/detail"]);
}
