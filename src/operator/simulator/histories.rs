//! Random histories of owners' edits, Service changes, failing pods, another webhook, crashes, lost replies and stale
//! reads. `promises.rs` is checked at every write. A failure prints the shortest history that was found to cause it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::cluster::Fault;
use super::world::{DESIGNS, Edit, Step, Webhook, World};
use crate::api::ledger::tests::every_state;
use crate::api::policy::Mode;

fn edit() -> impl Strategy<Value = Edit> {
    let webhook = || select(&[Webhook::Reached, Webhook::Missed][..]);
    prop_oneof![
        1 => any::<bool>().prop_map(Edit::SetField),
        3 => Just(Edit::TakeOurFieldOut),
        4 => (0..4).prop_map(Edit::Scale),
        2 => Just(Edit::Retry),
        3 => webhook().prop_map(Edit::Release),
        2 => webhook().prop_map(Edit::Recreate),
    ]
}

/// One step, or a few that go together.
fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Mode::{Audit, Enforce, NextRollout, Restore};
    let mode =
        select(&[None, Some(Audit), Some(NextRollout), Some(Restore), Some(Restore), Some(Enforce), Some(Enforce)][..]);
    let fault =
        prop_oneof![Just(Fault::RepliesLost), Just(Fault::ReportRefused), (0..4usize).prop_map(Fault::CrashAfter)];
    let step = prop_oneof![
        16 => (0..DESIGNS.len(), edit()).prop_map(|(index, edit)| Step::Owner(index, edit)),
        2 => Just(Step::ToggleDb),
        1 => Just(Step::ToggleOverLimit),
        1 => Just(Step::ToggleRegistry),
        1 => Just(Step::ToggleDatabase),
        1 => Just(Step::ChangeOtherWebhook),
        1 => any::<bool>().prop_map(Step::Brake),
        4 => mode.prop_map(Step::Policy),
        1 => Just(Step::RestartOperator),
        5 => Just(Step::Tick),
        5 => select(&[Step::Deliver, Step::DeliverPods, Step::DeliverWorkloads][..]),
        5 => Just(Step::Pass(Fault::None)),
        10 => fault.prop_map(Step::Pass),
    ];
    prop_oneof![3 => step.prop_map(|step| vec![step]), 1 => Just(vec![Step::Tick, Step::Deliver, Step::Pass(Fault::None)])]
}

/// Returns the names of the states that were stored on the way.
fn run(history: &[Step]) -> BTreeSet<String> {
    let mut world = World::new();
    for step in history {
        world.step(*step);
    }
    world.step(Step::Settle);
    std::mem::take(&mut world.cluster.borrow_mut().stored_states)
}

fn run_for_two_minutes(world: &mut World) {
    for step in [Step::Tick, Step::Deliver, Step::Pass(Fault::None)].repeat(20) {
        world.step(step);
    }
}

/// The random histories have no images. In this one every image needs a link, so nothing may change.
fn run_with_dependent_images() -> BTreeSet<String> {
    let mut world = World::new();
    world.step(Step::ToggleDb);
    world.publish_images();
    run_for_two_minutes(&mut world);
    let cluster = world.cluster.borrow();
    assert!(cluster.workloads.iter().all(|workload| !workload.was_ever_changed()), "dependents are left alone");
    cluster.stored_states.clone()
}

#[test]
fn the_promises_hold_through_histories_that_reach_every_state() {
    let reached = RefCell::new(run_with_dependent_images());
    let outcome = TestRunner::new(crate::seeded(80)).run(&prop::collection::vec(steps(), 0..150), |history| {
        reached.borrow_mut().append(&mut run(&history.concat()));
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{}", failure.to_string().split_whitespace().collect::<Vec<_>>().join(" "));
    }
    let of_version_1 = every_state().into_values().map(|entry| entry.migration.to_string());
    let every_state: BTreeSet<_> = of_version_1.chain(["Untouched".into(), "Unwell".into()]).collect();
    assert_eq!(reached.into_inner(), every_state);
}

#[test]
fn a_heal_replaces_only_the_pods_from_the_partition_up() {
    let staged = DESIGNS.iter().position(|design| design.name == "colliding-staged").unwrap();
    let mut world = World::new();
    for step in [Step::ToggleDb, Step::Owner(staged, Edit::Recreate(Webhook::Missed)), Step::Settle] {
        world.step(step);
    }
    let cluster = world.cluster.borrow();
    let pods = cluster.workloads[staged].pods.iter();
    let ready: BTreeSet<_> = pods.filter(|pod| pod.is_ready).map(|pod| pod.ordinal).collect();
    assert_eq!(ready, [1, 2].into());
}
