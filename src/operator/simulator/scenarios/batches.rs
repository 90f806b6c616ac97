//! Changes that restart nothing, which the operator sends in batches.

use super::*;

const TEAMS: [&str; 10] = ["t0", "t1", "t2", "t3", "t4", "t5", "t6", "t7", "t8", "t9"];
const NAMES: [&str; 3] = ["a", "b", "c"];
/// The operator keeps at most one second's worth of patches ahead of the Deployment controller.
const WRITES_PER_SECOND: usize = 20;

/// Starts to migrate thirty Deployments that have no replicas, while their controller looks at none of them.
fn start_batches(s: &mut Scenario) {
    s.flags.max_writes_per_second.get_or_insert(WRITES_PER_SECOND as u32);
    s.deploy(TEAMS.into_iter().flat_map(|team| NAMES.map(|name| deployment(name).in_namespace(team).replicas(0))));
    s.set_controllers_down(true);
    for team in TEAMS {
        s.create(policy("Enforce").in_namespace(team));
    }
    s.wait(seconds(15));
}

#[test]
fn batches_wait_for_a_controller_that_is_behind() {
    scenario(|s| {
        start_batches(s);
        assert_eq!(s.restarts().len(), WRITES_PER_SECOND);
    });
}

#[test]
fn only_eight_namespaces_have_a_batch_open_at_a_time() {
    scenario(|s| {
        // At this pace, not even the first namespace gets through its batch.
        s.flags.max_writes_per_second = Some(2);
        start_batches(s);
        let queued = TEAMS.iter().filter(|team| s.state(&format!("{team}/a")) == "Pending/Queued");
        assert_eq!(queued.count(), TEAMS.len() - 8);
        s.set_controllers_down(false);
        s.wait(minutes(5));
        assert_eq!(s.restarts().len(), TEAMS.len() * NAMES.len());
    });
}

#[test]
fn from_the_eleventh_unseen_patch_on_ownership_is_given_up_at_once() {
    scenario(|s| {
        start_batches(s);
        assert_eq!(s.ownership_patches(), s.restarts()[10..]);
    });
}

#[test]
fn a_rollout_starts_beside_waiting_batches_and_keeps_ownership_until_its_controller_has_seen_it() {
    scenario(|s| {
        s.deploy([deployment("web")]);
        start_batches(s);
        s.create(policy("Enforce"));
        s.wait(seconds(5));
        assert_eq!(s.restarts().last(), Some(&"web"));
        assert!(!s.ownership_patches().contains(&"web"));
        s.set_controllers_down(false);
        s.wait(seconds(5));
        assert!(s.ownership_patches().contains(&"web"));
    });
}

#[test]
fn batches_that_a_crash_interrupts_end_with_two_patches_for_each_workload() {
    scenario(|s| {
        start_batches(s);
        s.kill_operator();
        s.set_controllers_down(false);
        s.wait(minutes(2));
        let count = TEAMS.len() * NAMES.len();
        assert_eq!(s.metric("workloads", &["state=\"Applied\""]), Some(count as f64));
        assert_eq!((s.restarts().len(), s.ownership_patches().len()), (count, count));
    });
}
