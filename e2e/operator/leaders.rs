//! Leader election. The leader is lost in the middle of a migration, and a standby finishes it.

use crate::harness::migration::{finish_migration, start_migration};
use crate::harness::operator::Operator;
use crate::harness::proxy::{Call, Fault, Proxy};
use crate::harness::signal;
use crate::harness::test_env::TestEnv;

struct Standby {
    operator: Operator,
    proxy: Proxy,
}

/// Starts a migration under a leader, and a standby beside it, which must stay idle.
fn start_two_replicas(env: &TestEnv, lease_duration: &str) -> (Operator, Standby) {
    let flags = format!("--leader-elect --lease-duration {lease_duration} --request-timeout 5s");
    let leader = start_migration(env, &flags);
    let proxy = env.another_proxy();
    let operator = env.spawn_operator_at(&proxy.url, &flags).wait_until_ready();
    env.wait_until_planned(&leader);
    proxy.assert_no_calls(Call::is_write);
    assert_exports_no_namespace(&operator);
    (leader, Standby { operator, proxy })
}

/// Only the leader may export a namespace's series, or sums over the replicas would double.
#[track_caller]
fn assert_exports_no_namespace(operator: &Operator) {
    assert_eq!(operator.metric("namespace_variables"), None);
}

/// Waits for the standby to lead, calls `meanwhile`, and asserts that the standby alone finishes the migration.
fn assert_takes_over(env: &TestEnv, standby: &Standby, meanwhile: impl FnOnce()) {
    let old_leaders_writes = || env.proxy.calls(|call| call.is_write() && call.status.is_some());
    standby.operator.wait_for_metric("leader", 1.0);
    let writes_before = old_leaders_writes().len();
    // This makes work that the old leader would do at once, if it still thought that it led.
    env.end_soak();
    meanwhile();
    finish_migration(env, &[&env.proxy, &standby.proxy]);
    let late_writes = old_leaders_writes().split_off(writes_before);
    assert!(late_writes.is_empty(), "the old leader still wrote: {late_writes:#?}");
}

#[test]
fn the_standby_takes_over_from_a_leader_that_is_killed() {
    let env = TestEnv::new("killed");
    let (leader, standby) = start_two_replicas(&env, "12s");
    leader.kill();
    assert_takes_over(&env, &standby, || {});
}

#[test]
fn a_leader_that_is_stopped_hands_over_without_waiting_for_its_lease() {
    let env = TestEnv::new("stopped");
    let (leader, standby) = start_two_replicas(&env, "10m");
    leader.stop();
    assert_takes_over(&env, &standby, || {});
}

#[test]
fn a_leader_that_was_cut_off_stands_down() {
    let env = TestEnv::new("cut-off");
    let (leader, standby) = start_two_replicas(&env, "12s");
    env.proxy.inject(Fault::Hang, |_| true);
    assert_takes_over(&env, &standby, || {
        env.proxy.clear_faults();
        leader.wait_for_metric("leader", 0.0);
    });
    assert_exports_no_namespace(&leader);
}

#[test]
fn a_leader_that_was_frozen_stands_down() {
    let env = TestEnv::new("frozen");
    let (leader, standby) = start_two_replicas(&env, "12s");
    signal(leader.pid(), "STOP");
    assert_takes_over(&env, &standby, || {
        signal(leader.pid(), "CONT");
        leader.wait_for_metric("leader", 0.0);
    });
    assert_exports_no_namespace(&leader);
}
