//! No workload is restarted at a bad moment.

use super::*;

#[test]
fn a_parallel_stateful_set_with_a_member_away_for_a_drain_is_not_started() {
    for replicas in [2, 3] {
        scenario(|s| {
            s.deploy([stateful_set("db").parallel().replicas(replicas).start_seconds(45)]);
            s.drain("db", 0, minutes(5));
            s.create(policy("Enforce"));
            s.wait(minutes(4));
            assert_eq!((s.state("db").as_str(), s.ready_pods("db")), ("Pending/Down", replicas as usize - 1));
            assert_contains(&s.message("db"), "pod db-0 is Unschedulable");
            s.wait_for("db", "Applied/Verified");
        });
    }
}

#[test]
fn a_member_that_is_drained_or_dies_once_in_the_soak_undoes_nothing() {
    let troubles: [fn(&mut Scenario); 2] = [|s| s.drain("db", 0, minutes(15)), |s| s.crash_once("db", 0)];
    for trouble in troubles {
        scenario(|s| {
            s.deploy([stateful_set("db").parallel()]);
            s.create(policy("Enforce"));
            s.wait(seconds(40));
            trouble(s);
            s.wait(minutes(20));
            assert_eq!((s.state("db").as_str(), s.restarts()), ("Applied/Verified", vec!["db"]));
        });
    }
}

#[test]
fn a_stateful_set_waits_while_a_sibling_under_the_same_budget_is_a_member_short() {
    scenario(|s| {
        s.deploy([stateful_set("zone-a"), stateful_set("zone-b").links(true)]);
        s.add_budget(&["zone-a", "zone-b"], 1);
        s.drain("zone-b", 1, minutes(5));
        s.create(policy("Enforce"));
        s.wait(minutes(4));
        assert_eq!(s.state("zone-a"), "Pending/Queued");
        assert_contains(&s.message("zone-a"), "PodDisruptionBudget zone-a");
        s.wait_for("zone-a", "Applied/Verified");
    });
}

#[test]
fn two_rollouts_do_not_both_take_the_one_pod_that_a_budget_allows() {
    scenario(|s| {
        s.deploy(["zone-a", "zone-b"].map(|name| stateful_set(name).start_seconds(20)));
        s.add_budget(&["zone-a", "zone-b"], 1);
        s.create(policy("Enforce").with_rollout(json!({"maxConcurrent": 2})));
        s.wait_for_complete();
        assert_eq!(s.most_rollouts_at_once(), 1);
    });
}

#[test]
fn a_pod_whose_owner_has_said_that_it_must_not_be_disturbed_is_left_alone() {
    scenario(|s| {
        let annotated = |name, key: &str, value| {
            deployment(name).replicas(1).with_template(json!({"metadata": {"annotations": {key: value}}}))
        };
        s.deploy([
            annotated("karpenter", "karpenter.sh/do-not-disrupt", "true"),
            annotated("autoscaler", "cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
            deployment("budgeted").replicas(1),
        ]);
        s.add_budget(&["budgeted"], 0);
        s.create(policy("Enforce"));
        s.wait_for_complete();
        assert_eq!(s.states(["karpenter", "autoscaler", "budgeted"]), ["Skipped/Downtime"; 3]);
        assert_eq!(s.restarts(), NONE);
    });
}

#[test]
fn a_workload_that_a_custom_resource_owns_without_controlling_it_is_left_alone() {
    scenario(|s| {
        let owner =
            json!({"apiVersion": "kafka.strimzi.io/v1beta2", "kind": "Kafka", "name": "events", "controller": false});
        s.deploy([deployment("exporter").with(json!({"metadata": {"ownerReferences": [owner]}}))]);
        s.create(policy("Enforce"));
        s.wait_for("exporter", "Skipped/Owned");
        assert_contains(&s.message("exporter"), "Kafka/events");
    });
}

#[test]
fn a_database_that_comes_to_name_a_link_is_not_restarted_against_its_policy_until_it_fails() {
    let settings = |text| config_map("scripts", json!({"backup.ini": text}));
    for spec in [json!({"mode": "NextRollout", "rollout": {"downtime": "Allow"}}), json!({})] {
        scenario(|s| {
            s.create(service("db"));
            s.create(settings("host = db"));
            s.deploy([stateful_set("store").replicas(1).mounting("scripts").changed_by_our_webhook()]);
            s.create(policy("Enforce").with_spec(spec.clone()));
            s.patch("ConfigMap/scripts", settings("host = ${DB_SERVICE_HOST}"));
            s.wait(minutes(40));
            assert_contains(&s.message("store"), "gets them back at its next release");
            assert_eq!(s.restarts(), NONE);
            s.set_symptom("store", 0..1, Some(Symptom::Crashes));
            s.wait_for("store", "Skipped/Dependent");
            assert_eq!(s.ready_pods("store"), 1);
        });
    }
}

#[test]
fn a_restart_does_not_ship_an_edit_of_a_config_map_that_is_given_as_env() {
    scenario(|s| {
        s.create(config_map("settings", json!({"MODE": "old"})));
        s.deploy([deployment("web").with_container(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}))]);
        let written = json!([{"time": Timestamp::from_second(s.now()).unwrap(), "fieldsV1": {"f:data": {}}}]);
        s.patch("ConfigMap/settings", json!({"metadata": {"managedFields": written}, "data": {"MODE": "new"}}));
        s.create(policy("Enforce"));
        s.wait_for("web", "Skipped/ConfigChanged");
        s.release("web", Program::Indifferent);
        s.wait_for("web", "Applied/Verified");
    });
}

#[test]
fn one_replica_whose_successor_could_not_run_beside_it_is_left_alone() {
    scenario(|s| {
        let claim = json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}});
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "apart"}}});
        let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let workloads = [
            deployment("locked").with_template(claim),
            deployment("port").with_container(json!({"ports": [{"containerPort": 80, "hostPort": 80}]})),
            deployment("apart").with_template(json!({"spec": {"affinity": apart}})),
        ];
        s.deploy(workloads.map(|workload| workload.replicas(1)));
        s.create(policy("Enforce"));
        s.wait_for_complete();
        assert_eq!(s.states(["locked", "port", "apart"]), ["Skipped/Downtime"; 3]);
    });
}

#[test]
fn only_a_namespaced_policy_changes_a_namespace_of_the_platform() {
    scenario(|s| {
        s.deploy([deployment("router").in_namespace("openshift-ingress")]);
        s.create(
            policy("Enforce").with(json!({"kind": "ClusterServiceLinkPolicy", "spec": {"namespaceSelector": {}}})),
        );
        s.wait_for("openshift-ingress/router", "Skipped/Owned");
        s.create(policy("Enforce").in_namespace("openshift-ingress"));
        s.wait_for("openshift-ingress/router", "Applied/Verified");
    });
}

#[test]
fn a_workload_that_crashes_now_and_then_waits_and_after_a_day_lets_the_migration_end() {
    scenario(|s| {
        s.deploy([deployment("flaky")
            .replicas(1)
            .habits(Habits { crashes_after_seconds: Some(3000), ..Habits::default() })]);
        s.wait(minutes(50));
        s.create(policy("Enforce"));
        s.wait(minutes(23 * 60));
        assert_eq!([s.state("flaky"), s.condition("Complete")], ["Pending/Down", "False/InProgress"]);
        s.kill_operator();
        s.wait(minutes(61));
        assert_eq!([s.state("flaky"), s.condition("Complete")], ["Pending/Down", "True/Complete"]);
        assert_eq!(s.restarts(), NONE);
    });
}

#[test]
fn a_workload_whose_budget_stays_used_up_lets_the_migration_end_after_a_day() {
    scenario(|s| {
        s.deploy([stateful_set("a"), stateful_set("b").with_owners_field(Some(true))]);
        s.add_budget(&["a", "b"], 1);
        s.drain("b", 0, minutes(48 * 60));
        s.create(policy("Enforce"));
        s.wait(minutes(23 * 60));
        assert_eq!([s.state("a"), s.condition("Complete")], ["Pending/Queued", "False/InProgress"]);
        s.wait(minutes(61));
        assert_eq!([s.state("a"), s.condition("Complete")], ["Pending/Queued", "True/Complete"]);
    });
}
