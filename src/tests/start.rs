//! The conditions for a start, row by row of their table in `docs/safety.md`.

use serde_json::{Value, json};

use super::pods::*;
use super::setup::*;
use crate::migration::Input;
use crate::report::plan;

const STARTS: &str = "RollingOut";
const DOWN: &str = "Pending/Down";
const DOWNTIME: &str = "Skipped/Downtime";

fn state_of(setup: &Setup) -> String {
    state_in(&setup.plan())
}

/// `count` pods, of which the first are these and the rest are steady.
fn with_pods(setup: Setup, count: usize, first: impl Into<Vec<TestPod>>) -> Setup {
    let mut pods = first.into();
    pods.extend((pods.len()..count).map(|index| steady_pod(&format!("web-{index}"))));
    setup.replicas(count as i32).rollout(json!({"soakSeconds": 60})).pods(pods)
}

#[test]
fn every_pod_must_have_been_ready_for_a_soak() {
    let unready = |count| (0..count).map(|index| unready_pod(&format!("web-{index}"))).collect::<Vec<_>>();
    check(
        [
            ("ready for 59 s", with_pods(web(), 2, [ready_pod("web-0")]).at(1059), DOWN),
            ("for 60", with_pods(web(), 2, [ready_pod("web-0")]).at(1060), STARTS),
            ("a pod that the watch has not shown yet", web().pods([]), DOWN),
            ("one of nine is unready", with_pods(web(), 9, unready(1)), DOWN),
            ("one of ten", with_pods(web(), 10, unready(1)), STARTS),
            ("two of ten", with_pods(web(), 10, unready(2)), DOWN),
            ("one of ten members", with_pods(web().stateful_set(), 10, unready(1)), DOWN),
            ("nothing restarts", with_pods(web().stateful_set().strategy("OnDelete"), 3, unready(2)), STARTS),
        ],
        state_of,
    );
    assert_eq!(with_pods(web(), 2, [ready_pod("web-0")]).plan().effects.replan_at, Some(1060));
}

#[test]
fn no_container_may_have_restarted_in_the_last_hour_but_as_its_pod_started() {
    let restarted = |at, ran| with_pods(web(), 2, [steady_pod("web-0").exited(1, 1, at, ran)]);
    check(
        [
            ("59 minutes ago", restarted(1000, 900).at(4599), DOWN),
            ("an hour ago", restarted(1000, 900).at(4600), STARTS),
            ("as its pod started", restarted(105, 5), STARTS),
            ("early, but after it had come up", restarted(300, 200), DOWN),
            ("early, and it has not yet outlasted that run", restarted(150, 50).at(249), DOWN),
        ],
        state_of,
    );
}

fn budget(status: Value) -> Value {
    let metadata = json!({"name": "quorum", "uid": "quorum", "generation": 1});
    let status = merged(json!({"observedGeneration": 1, "expectedPods": 3, "desiredHealthy": 2}), status);
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": {"selector": {}}, "status": status})
}

#[test]
fn a_rollout_that_takes_a_pod_away_needs_its_budgets() {
    let (allowing, used_up) = (|| budget(json!({"disruptionsAllowed": 1})), || budget(json!({})));
    let zero = || budget(json!({"desiredHealthy": 3}));
    let of_others = merged(used_up(), json!({"spec": {"selector": {"matchLabels": {"app": "other"}}}}));
    let set = || web().stateful_set();
    let restored = || set().our_false().in_state("Applied(Verified)").mode("Restore");
    check(
        [
            ("it allows one", set().beside(allowing()), STARTS),
            ("it allows none now", set().beside(used_up()), "Pending/Queued"),
            (
                "its status is out of date",
                set().beside(merged(allowing(), json!({"metadata": {"generation": 2}}))),
                "Pending/Queued",
            ),
            ("it selects other pods", set().beside(of_others), STARTS),
            ("the rollout only adds pods", web().beside(used_up()), STARTS),
            ("it never allows one", web().beside(zero()), DOWNTIME),
            ("and that is waived", set().beside(zero()).rollout(json!({"downtime": "Allow"})), STARTS),
            ("a restore", restored().beside(used_up()), "Pending/Queued"),
        ],
        state_of,
    );
    assert!(message_of(&set().beside(used_up())).contains("PodDisruptionBudget quorum"));
}

#[test]
fn a_workload_must_be_free_to_restart() {
    let with_spec =
        |spec| web().with(json!({"spec": {"template": {"metadata": {"labels": {"app": "web"}}, "spec": spec}}}));
    let claim = |read_only| json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data", "readOnly": read_only}}]});
    let apart_from = |app| {
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}});
        with_spec(json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}))
    };
    let annotated =
        |key: &str, value| web().pods([steady_pod("web-0").with(json!({"metadata": {"annotations": {key: value}}}))]);
    let host_port = || web().container(json!({"ports": [{"containerPort": 80, "hostPort": 80}]}));
    check(
        [
            ("one replica with a claim", with_spec(claim(false)), DOWNTIME),
            ("that it only reads", with_spec(claim(true)), STARTS),
            ("two replicas with a claim", with_spec(claim(false)).replicas(2), STARTS),
            ("a hostPort", host_port(), DOWNTIME),
            ("a hostPort, in a rollout that takes a pod away first", host_port().replicas(4), STARTS),
            ("anti-affinity to itself", apart_from("web"), DOWNTIME),
            ("to another", apart_from("db"), STARTS),
            ("do-not-disrupt", annotated("karpenter.sh/do-not-disrupt", "true"), DOWNTIME),
            ("not safe to evict", annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), DOWNTIME),
            ("safe to evict", annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"), STARTS),
            ("its owner allows downtime", host_port().annotated("servicelinks.dev/allow-downtime", "true"), STARTS),
            ("the restart is its owner's", host_port().mode("NextRollout"), "Pending/NextRollout"),
        ],
        state_of,
    );
}

#[test]
fn a_restart_must_not_ship_an_edit_of_a_config_map() {
    let map = |field: &str, second| {
        let writer = json!({"manager": "kubectl", "time": time(second), "fieldsV1": {field: {}}});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "managedFields": [writer]}, "data": {"A": "b"}})
    };
    let as_env = || web().container(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}));
    let mounted = |sub_path| {
        let volumes = json!([{"name": "settings", "configMap": {"name": "settings"}}]);
        let mount = json!({"name": "settings", "mountPath": "/etc/app", "subPath": sub_path});
        web()
            .container(json!({"volumeMounts": [mount]}))
            .with(json!({"spec": {"template": {"spec": {"volumes": volumes}}}}))
    };
    check(
        [
            ("as env, written as the pods started", as_env().beside(map("f:data", 100)), STARTS),
            ("written later", as_env().beside(map("f:data", 101)), "Skipped/ConfigChanged"),
            ("only its labels were", as_env().beside(map("f:metadata", 101)), STARTS),
            ("by subPath", mounted("A").beside(map("f:data", 101)), "Skipped/ConfigChanged"),
            ("as a volume, which the pods already see", mounted("").beside(map("f:data", 101)), STARTS),
            ("waived", as_env().beside(map("f:data", 101)).rollout(json!({"downtime": "Allow"})), STARTS),
        ],
        state_of,
    );
}

#[test]
fn a_custom_resource_that_owns_a_workload_need_not_control_it() {
    let owned_by = |api_version| {
        web().with(json!({"metadata": {"ownerReferences": [{"apiVersion": api_version, "kind": "X", "name": "x"}]}}))
    };
    check(
        [
            ("Strimzi", owned_by("kafka.strimzi.io/v1beta2"), "Skipped/Owned"),
            ("Envoy Gateway", owned_by("gateway.networking.k8s.io/v1"), "Skipped/Owned"),
            ("a ConfigMap, which only has it deleted along with itself", owned_by("v1"), STARTS),
        ],
        state_of,
    );
}

#[test]
fn the_estimate_of_a_plan_goes_by_how_long_the_pods_took_to_start() {
    let seconds_if_ready_after = |seconds: i64| {
        let pod = ready_pod("web-0").ready_condition(true, 1000 + seconds);
        let setup = with_pods(web(), 1, [pod]);
        let inventory = setup.inventory();
        let plan = plan(&Input::as_stored(&inventory, "shop", &inventory.namespaces["shop"], &setup.settings, 9000));
        plan.details[0].forecast.as_ref().unwrap().seconds
    };
    assert_eq!(seconds_if_ready_after(900) - seconds_if_ready_after(5), 895);
}
