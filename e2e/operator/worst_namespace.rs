//! One namespace can't hurt another, whatever its objects hold. The operator runs under a cap on its memory.

use serde_json::{Value, json};

use crate::harness::cluster::{Cluster, collection};
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::{TestEnv, WEBHOOK_FLAG, state_of};
use crate::harness::worst::*;
use crate::harness::{fake_kubelet, wait_until, with_memory_cap};

const MEBIBYTES: u32 = 128;

/// These objects would slow every operator that lists them, so they have a cluster of their own.
#[test]
#[ignore = "must run alone: `make test-worst`"]
fn a_namespace_of_the_worst_objects_hurts_no_other() {
    let env = TestEnv::in_cluster(Cluster::start_complete(), "victim");
    let create_in = |namespace: &str, objects: Vec<Value>| {
        env.add_namespace(namespace);
        // One at a time, since some take the API server seconds.
        for object in objects.into_iter().chain([policy("Enforce")]) {
            env.cluster.create(namespace, &object);
        }
    };
    let report_of =
        |namespace: &str| env.cluster.get(&format!("{}/servicelinks", collection("ServiceLinkReport", namespace)));
    env.deploy([deployment("web")]);
    env.create([policy("Enforce").with(rollout_spec(json!({"soakSeconds": 3600})))]);
    create_in("escaped", (0..210).map(|number| with_escaped_finding(&format!("app-{number}"))).collect());
    create_in("worst", hundred_objects());

    let flags = format!("{} {WEBHOOK_FLAG} --leader-elect --lease-duration 30s", env.operator_flags());
    let operator = Operator::spawn_with(with_memory_cap(MEBIBYTES), &env.kubeconfig(&env.proxy.url), &flags);
    let operator = operator.wait_until_ready();
    env.install_webhook(&operator);
    env.wait_for_webhook();
    let pod = env.wait_for_ready_pods("web", false, 1).remove(0);
    let mut has_crashed = false;
    let keep_busy = || {
        let dry_run = format!("{}?dryRun=All", collection("Deployment", "worst"));
        assert_eq!(env.cluster.call("POST", &dry_run, Some(&mounts_times_sources("new", 2000))).unwrap().links(), None);
        let stamp = jiff::Timestamp::now().as_microsecond().to_string();
        env.patch("Namespace/worst", json!({"metadata": {"labels": {"touched": stamp}}}));
        if !std::mem::replace(&mut has_crashed, true) {
            fake_kubelet::crash_loop(&env.cluster, &pod);
        }
        state_of(&env.report_rows(&["web"])[0])
    };
    wait_until("the rollback", keep_busy, |state| state == "RolledBack/Crashed");

    let worst = wait_until("the report", || report_of("worst")["status"].take(), Value::is_object);
    for row in worst["workloads"].items() {
        // These are within every limit.
        let expected =
            if row["name"].text().starts_with("mounts-kept") { "Skipped/Paused" } else { "Skipped/Unchecked" };
        assert_eq!(state_of(row), expected, "{row}");
    }
    assert_eq!(worst["workloads"].items().len(), 31);
    let escaped = wait_until("the report", || report_of("escaped")["status"].take(), Value::is_object);
    assert!(escaped["omitted"].as_i64() > Some(0) && escaped["findings"][0].is_object(), "{}", escaped["omitted"]);
    assert!(escaped.to_string().replace('<', "\\u003c").len() < 410_000);

    assert_eq!((operator.warnings("Lease"), operator.metric("leader")), (Vec::new(), Some(1.0)));
}
