//! The mode `Restore`, which gives links back.

use super::*;

fn migrate_then_restore(s: &mut Scenario, program: Program) {
    s.create(service("db"));
    s.deploy([deployment("web").running(program)]);
    s.create(policy("Enforce"));
    s.wait_for("web", "Applied/Verified");
    s.patch_policy(json!({"mode": "Restore"}));
}

#[test]
fn a_restore_that_fails_is_undone() {
    scenario_with_crashes(|s| {
        migrate_then_restore(s, Program::Collides);
        s.wait_for("web", "RolledBack/Crashed");
        assert_eq!(s.links("web"), Some(false));
    });
}

#[test]
fn a_workload_whose_restore_failed_is_done_again_under_enforce() {
    scenario(|s| {
        migrate_then_restore(s, Program::Collides);
        s.wait_for("web", "RolledBack/Crashed");
        s.patch_policy(json!({"mode": "Enforce"}));
        s.wait_for("web", "Applied/Verified");
        assert_eq!(s.restarts(), ["web"; 3]);
    });
}

/// The operator took the field out itself, which must not read as the owner's veto.
#[test]
fn a_restored_workload_can_be_migrated_again() {
    scenario_with_crashes(|s| {
        migrate_then_restore(s, Program::Indifferent);
        s.wait_for("web", "Compliant");
        s.patch_policy(json!({"mode": "Enforce"}));
        s.wait_for("web", "Applied/Verified");
        assert_eq!(s.restarts(), ["web"; 3]);
    });
}
