//! An intent that is given up leaves the workload as it was before, with all that was known of it.

use serde_json::json;

use super::setup::*;

/// Stores an intent to restore. Then the policy goes back to `Enforce` before the patch is sent.
fn after_a_restore_is_given_up(state: &str) -> Setup {
    let intended = web().our_false().in_state(state).mode("Restore").after_a_pass();
    assert!(outcome(&intended.plan()).starts_with("Intended(Restore)"));
    intended.mode("Enforce").after_a_pass()
}

/// Stores an intent to give a dependent its links back. Then its Service is deleted before the patch is sent.
fn after_a_restore_for_a_dependency_is_given_up(state: &str) -> Setup {
    let without_service = web().our_false().args(&["$(DB_SERVICE_HOST)"]).in_state(state);
    let with_service = without_service.clone().beside(service("db"));
    assert!(outcome(&with_service.plan()).starts_with("Intended(Restore/Dependency)"));
    without_service.with_ledger_of(&with_service).after_a_pass()
}

#[test]
fn an_owners_failed_release_is_still_not_rolled_back() {
    let setup = after_a_restore_is_given_up("Applied(Failing)").crashing();
    assert_eq!(outcome(&setup.after_a_pass().plan()), "Applied+Failing, failing");
}

#[test]
fn a_release_that_is_being_observed_is_still_not_rolled_back() {
    let setup = after_a_restore_is_given_up("Observing").crashing();
    assert_eq!(outcome(&setup.after_a_pass().plan()), "Applied+Failing, failing");
}

#[test]
fn a_release_during_the_intent_is_still_the_owners() {
    let intended = web().our_false().in_state("Applied(NoPodsYet)").replicas(0).mode("Restore").after_a_pass();
    let released = intended.then_released().replicas(1).mode("Enforce").after_a_pass().crashing();
    assert_eq!(outcome(&released.after_a_pass().plan()), "Applied+Failing, failing");
}

#[test]
fn a_failed_restore_stays_held_with_its_cause_under_a_return_that_an_earlier_release_intended() {
    let intent = json!({"phase": "Returning", "reason": "Crashed", "run": {"slot": true, "soak": 60, "deadline": 600}});
    let plan = web().our_false().stored_as(intent).mode("Restore").plan();
    assert_eq!((outcome(&plan).as_str(), state_in(&plan).as_str()), ("Held(RestoreFailed)", "RolledBack/Crashed"));
}

#[test]
fn a_rollout_of_ours_is_still_rolled_back() {
    let setup = after_a_restore_for_a_dependency_is_given_up("Rolling(Disable)").crashing();
    assert_eq!(outcome(&setup.plan()), "UndoIntended(Disable)+Failing, patch");
}

#[test]
fn an_intent_of_the_first_release_leads_to_no_rollback_and_loses_no_hold() {
    let over = |reason: &str| {
        let intent =
            json!({"phase": "Returning", "reason": reason, "run": {"slot": true, "soak": 60, "deadline": 600}});
        web().our_false().stored_as(intent).after_a_pass().crashing()
    };
    check(
        [
            ("an owner's failed release, or no pods yet", over("Unverified"), "Applied+Failing, failing"),
            ("a failed restore", over("Crashed").mode("Restore"), "Held(RestoreFailed)"),
        ],
        |setup| outcome(&setup.plan()),
    );
}
