//! It takes evidence to delete a pod, or to restart a workload that is down.

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::proxy::Call;
use crate::harness::test_env::TestEnv;
use crate::harness::{assert_contains, fake_kubelet, wait_eq};

fn is_deletion(call: &Call) -> bool {
    call.method == "DELETE" && call.is_workload_write()
}

#[test]
fn members_that_are_unready_for_an_election_are_not_deleted() {
    let env = TestEnv::new("election");
    env.deploy([stateful_set("db").with_replicas(3).with_behaviour(Behaviour::HangsWithoutLinks)]);
    env.create([policy("Enforce")]);
    let operator = env.start_operator("");
    wait_eq("the first member's links", || env.get("Pod/db-2")["spec"]["enableServiceLinks"].take(), false);
    let peers = [env.get("Pod/db-0"), env.get("Pod/db-1")];
    for peer in &peers {
        fake_kubelet::make_unready(&env.cluster, peer);
    }
    env.force_passes(&operator);
    env.force_passes(&operator);
    env.proxy.assert_no_calls(is_deletion);

    let let_members_join = || {
        let is_unready = |pod: &&Value| pod["status"]["containerStatuses"][0]["ready"] == false;
        env.pods("db").iter().filter(is_unready).for_each(|pod| fake_kubelet::make_ready(&env.cluster, pod));
        env.report_rows(&["db"])[0]["reason"].take()
    };
    wait_eq("the outcome", let_members_join, "Verified");
    env.proxy.assert_no_calls(is_deletion);
}

#[test]
fn a_heal_deletes_crashing_members_one_at_a_time_from_the_lowest() {
    let env = TestEnv::new("heal-order");
    env.create([service("redis")]);
    env.deploy([with_collision(stateful_set("db")).with_replicas(3)]);
    for pod in env.pods("db") {
        fake_kubelet::crash_loop(&env.cluster, &pod);
    }
    env.create([policy("Enforce")]);
    let _operator = env.start_operator("");
    env.wait_for_state("db", "Applied/Verified");
    let deleted = env.proxy.calls(|call| is_deletion(call) && call.succeeded());
    let names: Vec<_> = deleted.iter().map(Call::name).collect();
    assert_eq!(names, ["db-0", "db-1", "db-2"]);
}

#[test]
fn a_workload_that_is_down_is_not_healed_on_a_guess_or_while_it_is_only_slow() {
    let env = TestEnv::new("no-evidence");
    env.create([
        service("db"),
        service("redis"),
        stateful_set("recovering").with_replicas(1).with_behaviour(Behaviour::AlwaysHangs),
        with_collision(deployment("slow")).with_behaviour(Behaviour::AlwaysHangs),
        deployment("guess").with_behaviour(Behaviour::AlwaysCrashes),
        with_collision(deployment("z-proven")).with_behaviour(Behaviour::CrashesWithLinks),
        policy("Enforce").with(rollout_spec(json!({"windows": closed_window(), "maxConcurrent": 4}))),
    ]);
    let operator = env.start_operator("");
    env.wait_for_state("z-proven", "Applied/Verified");
    env.force_passes(&operator);
    env.wait_for_states(&["recovering", "slow", "guess"].map(|name| (name, "Pending/Down")));
    assert_eq!(env.proxy.restarts(), ["z-proven"]);
    env.proxy.assert_no_calls(is_deletion);
}

#[test]
fn a_policy_can_turn_healing_off() {
    let env = TestEnv::new("no-heal");
    let web = with_collision(deployment("web")).with_behaviour(Behaviour::CrashesWithLinks);
    env.create([service("redis"), web, policy("Enforce").with(rollout_spec(json!({"heal": false})))]);
    let operator = env.start_operator("");
    wait_eq(
        "the cause to be named",
        || env.wait_for_state("web", "Pending/Down").contains("Links are the likely"),
        true,
    );
    env.force_passes(&operator);
    assert_contains(&env.wait_for_state("web", "Pending/Down"), "rollout.heal: false");
    env.proxy.assert_no_restarts();
    env.patch_policy(json!({"rollout": {"heal": true}}));
    env.wait_for_state("web", "Applied/Verified");
}
