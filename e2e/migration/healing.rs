//! A heal beside the real StatefulSet controller, which replaces no member while another is down.

use crate::harness::fake_kubelet;
use crate::harness::objects::*;
use crate::harness::proxy::Call;
use crate::harness::test_env::TestEnv;

fn is_deletion(call: &Call) -> bool {
    call.method == "DELETE" && call.is_workload_write()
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
