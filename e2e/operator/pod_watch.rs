//! What it costs to see every pod: nothing polls, and pods that come and go cause few writes.

use std::time::Instant;

use crate::harness::migration::{finish_migration, start_migration};
use crate::harness::objects::*;
use crate::harness::proxy::Call;
use crate::harness::test_env::TestEnv;

#[test]
fn a_migration_lists_pods_only_once() {
    let env = TestEnv::new("no-polling");
    let _operator = start_migration(&env, "");
    finish_migration(&env, &[&env.proxy]);
    let is_first_page = |call: &Call| call.url.contains("/pods") && call.url.ends_with("continue=");
    let lists = env.proxy.calls(is_first_page);
    assert_eq!(lists.len(), 1, "{lists:#?}");
}

#[test]
fn pods_that_come_and_go_show_in_the_metrics_at_once_and_rewrite_the_report_twice_a_minute() {
    let env = TestEnv::new("pod-churn");
    env.create([policy("Audit")]);
    let operator = env.start_operator("");
    env.wait_for_complete();
    let report_writes = || env.proxy.calls(|call| call.is_write() && call.url.contains("/servicelinkreports")).len();
    let (started, before) = (Instant::now(), report_writes());
    for count in 1..=4 {
        env.create([workload("Pod", &format!("task-{count}"))]);
        operator.wait_for_metric("namespace_exposed_workloads", count.into());
        env.wait_until_planned(&operator);
    }
    env.wait_for_state("task-4", "Unmanaged");
    let (writes, seconds) = (report_writes() - before, started.elapsed().as_secs() as usize);
    assert!(writes <= 1 + seconds / 30, "{writes} writes in {seconds} seconds");
}
