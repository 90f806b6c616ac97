//! Workloads that are deleted and made again under the same name.

use serde_json::json;

use super::setup::*;
use crate::report::Plan;

fn made_again(setup: Setup) -> Setup {
    setup.with(json!({"metadata": {"uid": "new"}})).mode("Audit")
}

/// The state and the retries of each entry.
fn entries(plan: &Plan) -> String {
    let describe =
        |(key, entry): (_, &crate::api::ledger::LedgerEntry)| format!("{key}: {} {}", entry.migration, entry.retries);
    plan.ledger.iter().map(describe).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_workload_that_is_made_again_inherits_its_hold_and_its_retries_and_nothing_else() {
    let after = |before: Setup| made_again(web()).with_ledger_of(&before);
    let retried = || web().in_state("Held(RolledBack)").retried("2").mode("Audit").after_a_pass();
    let failed_restore = || web().our_false().in_state("Held(RestoreFailed)");
    check(
        [
            ("rolled back", after(web().in_state("Held(RolledBack)")), "new: Held(RolledBack) 0"),
            ("removed by its owner", after(web().in_state("Held(RemovedByOwner)")), "new: Held(RemovedByOwner) 0"),
            ("in the middle of an undo", after(web().in_state("Undoing(Disable)")), "new: Held(RolledBack) 0"),
            ("soaking", after(web().our_false().in_state("Rolling(Disable)")), ""),
            ("verified", after(web().our_false().in_state("Applied(Verified)")), ""),
            ("retried", after(retried()), "new: Idle 1"),
            ("a failed restore, made again with links", after(failed_restore()), "new: Idle 0"),
            (
                "and without",
                made_again(web().our_false()).with_ledger_of(&failed_restore()),
                "new: Held(RestoreFailed) 0",
            ),
            ("its owner sets the field", after(web().in_state("Held(RolledBack)")).field(true), ""),
            ("another kind", after(web().in_state("Held(RolledBack)")).stateful_set(), "web: Held(RolledBack) 0"),
        ],
        |setup| entries(&setup.plan()),
    );
}

#[test]
fn the_hold_of_a_deleted_workload_is_kept_for_a_week() {
    const WEEK: i64 = 7 * 86_400;
    let other = made_again(web()).with(json!({"metadata": {"name": "other"}}));
    let deleted = other.with_ledger_of(&web().in_state("Held(RolledBack)")).after_a_pass();
    let last_moment = deleted.clone().at(NOW + WEEK - 1).plan();
    assert_eq!(
        (entries(&last_moment).as_str(), last_moment.effects.replan_at),
        ("web: Held(RolledBack) 0", Some(NOW + WEEK))
    );
    assert_eq!(last_moment.summary.demand.usage.failures, 0);
    assert_eq!(entries(&deleted.at(NOW + WEEK).plan()), "");
}
