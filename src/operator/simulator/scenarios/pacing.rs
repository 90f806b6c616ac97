//! The limits on how many rollouts run at a time.

use super::*;

/// Deploys three workloads in each of these namespaces, and lets them be Ready for an hour.
fn deploy_long_before(s: &mut Scenario, namespaces: &[(&'static str, [&'static str; 3])]) {
    for (namespace, names) in namespaces {
        s.deploy(names.map(|name| deployment(name).in_namespace(namespace)));
    }
    s.wait(minutes(60));
}

/// Applies a policy that rolls two at a time, and soaks them for an hour.
fn start_long_soaks(s: &mut Scenario, namespace: &'static str) {
    s.create(policy("Enforce").in_namespace(namespace).with_rollout(json!({"maxConcurrent": 2, "soakSeconds": 3600})));
    s.wait(minutes(1));
}

/// Takes the cluster's three slots: two in `shop`, and one in `other`.
fn fill_every_slot(s: &mut Scenario) {
    s.flags.max_concurrent_rollouts = 3;
    deploy_long_before(s, &[("shop", ["a", "b", "c"]), ("other", ["x", "y", "z"])]);
    start_long_soaks(s, "shop");
    start_long_soaks(s, "other");
}

#[test]
fn no_more_roll_at_once_than_the_namespace_and_the_cluster_allow_even_after_a_crash() {
    scenario(|s| {
        fill_every_slot(s);
        s.kill_operator();
        s.wait(minutes(10));
        assert_eq!(s.restarts(), ["a", "b", "x"]);
        assert_eq!(s.states(["c", "other/y", "other/z"]), ["Pending/Queued"; 3]);
    });
}

#[test]
fn a_finished_namespace_passes_its_slots_on() {
    scenario(|s| {
        fill_every_slot(s);
        s.patch_policy(json!({"rollout": {"soakSeconds": 0}}));
        s.wait_for_complete();
        s.wait(minutes(1));
        assert_eq!(s.states(["other/x", "other/y", "other/z"]), ["RollingOut", "RollingOut", "Pending/Queued"]);
    });
}

#[test]
fn a_deleted_namespace_passes_its_slot_on() {
    scenario(|s| {
        s.flags.max_concurrent_rollouts = 1;
        deploy_long_before(s, &[("doomed", ["x", "y", "z"])]);
        start_long_soaks(s, "doomed");
        s.deploy([deployment("a")]);
        s.create(policy("Enforce"));
        s.wait(minutes(5));
        assert_eq!(s.state("a"), "Pending/Queued");
        s.delete_namespace("doomed");
        s.wait_for("a", "Applied/Verified");
        assert_eq!(s.restarts(), ["x", "a"]);
    });
}

/// Migrates six Deployments that have no replicas in the namespace `careless`, and then scales them up.
fn scale_up_parked_deployments(s: &mut Scenario, program: Program) {
    let names = ["p1", "p2", "p3", "p4", "p5", "p6"];
    s.create(policy("Enforce").in_namespace("careless"));
    s.deploy(names.map(|name| deployment(name).in_namespace("careless").running(program).replicas(0)));
    for name in names {
        s.scale(&format!("careless/{name}"), 1);
    }
    s.wait(minutes(1));
}

#[test]
fn one_namespaces_failures_do_not_stop_the_cluster() {
    scenario(|s| {
        s.flags.max_failures = 5;
        scale_up_parked_deployments(s, Program::CRASHES_WITHOUT_LINKS);
        s.wait(minutes(15));
        assert_eq!(s.metric("workloads", &["state=\"RolledBack\""]), Some(6.0));
        s.deploy([deployment("web")]);
        s.create(policy("Enforce"));
        s.wait_for("web", "Applied/Verified");
    });
}

#[test]
fn workloads_that_their_owners_scale_up_take_no_slots() {
    scenario(|s| {
        s.flags.max_concurrent_rollouts = 3;
        scale_up_parked_deployments(s, Program::NeverReady);
        s.deploy([deployment("web")]);
        s.create(policy("Enforce"));
        s.wait_for("web", "Applied/Verified");
        assert_eq!(s.metric("workloads", &["namespace=\"careless\"", "reason=\"Unverified\""]), Some(6.0));
    });
}
