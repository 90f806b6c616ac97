//! Each transition of a migration. A case gives the state before, what can be seen, and the state and writes after.

use serde_json::json;

use super::pods::*;
use super::setup::*;
use crate::api::{CHANGED, RESTORED_FOR_DEPENDENCY};

/// Under `Audit` nothing starts, so a case shows one transition alone.
fn audited() -> Setup {
    web().mode("Audit")
}

/// A state of a workload that has our `false`.
fn off_in(state: &str) -> Setup {
    web().our_false().in_state(state)
}

#[test]
fn from_untouched() {
    check_transitions([
        ("audited", audited(), "Untouched"),
        ("enforced", web(), "Intended(Disable), patch"),
        ("admission set the field", web().our_false(), "Applied+OnProbation"),
        (
            "our patch, with its intent lost",
            web().our_false_still_owned(),
            "Rolling(Disable)+OnProbation, release ownership",
        ),
        ("the owner set the field", web().field(false), "Untouched"),
        ("a Job can't be watched", web().our_false().job(), "Untouched"),
        ("only our annotation is left", web().annotated(CHANGED, "x"), "Held(RemovedByOwner), Event RemovedByOwner"),
        ("it has a past that is not known yet", web().then_edited(), "Untouched, list revisions"),
        ("its past is clean", web().then_edited().revisions_have_our_annotation(false), "Intended(Disable), patch"),
        (
            "its past shows an undo",
            web().then_edited().revisions_have_our_annotation(true),
            "Held(RemovedByOwner), Event RemovedByOwner",
        ),
    ]);
}

#[test]
fn from_idle_and_withdrawn() {
    let with_our_revision = |state| web().in_state(state).then_edited().revisions_have_our_annotation(true);
    check_transitions([
        ("idle: our own old revision is no undo", with_our_revision("Idle"), "Intended(Disable), patch"),
        ("idle: nor is our annotation", audited().annotated(CHANGED, RESTORED_FOR_DEPENDENCY).in_state("Idle"), "Idle"),
        ("idle: admission set the field", off_in("Idle"), "Applied+OnProbation"),
        ("withdrawn: nothing has happened since", web().in_state("Withdrawn"), "Intended(Disable), patch"),
        (
            "withdrawn: the patch landed unseen, and was undone",
            with_our_revision("Withdrawn"),
            "Held(RemovedByOwner), Event RemovedByOwner",
        ),
        (
            "withdrawn: the patch landed after all",
            web().in_state("Withdrawn").our_false_still_owned(),
            "Rolling(Disable)+OnProbation, release ownership",
        ),
    ]);
}

#[test]
fn from_intended() {
    let intended = || web().in_state("Intended(Disable)");
    check_transitions([
        ("not sent yet", intended(), "Intended(Disable), patch"),
        (
            "landed",
            intended().our_false_still_owned(),
            "Rolling(Disable)+OnProbation, release ownership, Event LinksDisabled",
        ),
        (
            "landed, but its controller hasn't seen it",
            intended().our_false_still_owned().with(json!({"metadata": {"generation": 2}})),
            "Rolling(Disable)+OnProbation, Event LinksDisabled",
        ),
        ("the owner set the field first", intended().field(true), "Untouched"),
        ("the policy no longer wants it", intended().mode("Audit"), "Withdrawn"),
        ("a watch is failing", intended().mode("Audit").watch_failing(), "Intended(Disable)"),
        ("the workload changed meanwhile", intended().then_edited(), "Intended(Disable), list revisions"),
        (
            "and it never landed",
            intended().then_edited().revisions_have_our_annotation(false),
            "Intended(Disable), patch",
        ),
        (
            "and it landed, and was undone",
            intended().then_edited().revisions_have_our_annotation(true),
            "Held(RemovedByOwner), Event RemovedByOwner",
        ),
        ("a restore, not sent yet", off_in("Intended(Restore)").mode("Restore"), "Intended(Restore), patch"),
        ("a restore, given up", off_in("Intended(Restore)"), "Applied"),
        ("a restore, landed", audited().in_state("Intended(Restore)"), "Rolling(Restore), Event LinksRestored"),
        (
            "a return, landed",
            audited().in_state("Intended(Restore/Dependency)"),
            "Rolling(Restore/Dependency), Event LinksRestored",
        ),
        ("a return that is no longer needed", off_in("Intended(Restore/Dependency)"), "Applied"),
    ]);
}

#[test]
fn a_template_that_another_webhook_changed_inside_our_request_is_still_ours() {
    let changed = |setup: Setup| setup.then_released().crashing();
    let intended = || web().in_state("Intended(Disable)");
    let edited_since = json!({"metadata": {"generation": 3}, "status": {"observedGeneration": 3}});
    let given_back = off_in("Intended(Restore/Dependency)")
        .dependent()
        .with(json!({"spec": {"template": {"spec": {"enableServiceLinks": null}}}}));
    check_transitions([
        ("a change", changed(intended().our_false()), "UndoIntended(Disable)+Failing, patch, Event LinksDisabled"),
        (
            "a change, and then what may be a release",
            changed(intended().our_false()).with(edited_since),
            "Applied+Failing, Event LinksDisabled, failing",
        ),
        (
            "an undo",
            web().in_state("UndoIntended(Disable)").then_released(),
            "Undoing(Disable)+Failing, Event RolledBack",
        ),
        (
            "a restore",
            changed(web().in_state("Intended(Restore)")),
            "UndoIntended(Restore), patch, Event LinksRestored",
        ),
        (
            "admission was quicker than a return",
            changed(given_back.annotated(CHANGED, RESTORED_FOR_DEPENDENCY)),
            "Idle, Event LinksRestored",
        ),
    ]);
}

#[test]
fn from_rolling_a_disable() {
    let rolling = || off_in("Rolling(Disable)");
    let unready = |setup: Setup| setup.pods([unready_pod("web-0")]);
    check_transitions([
        ("it has no pods yet", rolling(), "Rolling(Disable)+OnProbation"),
        ("its pods can't be seen", rolling().running_well().pods_unseen(), "Rolling(Disable)+OnProbation"),
        ("soaking", rolling().running_well().rollout(json!({"soakSeconds": 60})), "Rolling(Disable)+OnProbation"),
        ("soaked", rolling().running_well(), "Applied+OnProbation"),
        (
            "soaked, but we still own the field",
            rolling().running_well().our_false_still_owned(),
            "Rolling(Disable)+OnProbation, release ownership",
        ),
        ("a crash", rolling().crashing(), "UndoIntended(Disable)+Failing, patch"),
        ("a crash, with the policy gone", rolling().crashing().no_policy(), "UndoIntended(Disable)+Failing, patch"),
        (
            "a crash, while a watch is failing",
            rolling().crashing().watch_failing(),
            "UndoIntended(Disable)+Failing, patch",
        ),
        ("a crash, while we back off", rolling().crashing().refused_until(NOW + 1), "UndoIntended(Disable)+Failing"),
        ("a crash over the limit", rolling().crashing().over_limit(), "Rolling(Disable)+Failing, failing"),
        ("a crash, while paused", rolling().crashing().paused(), "Rolling(Disable)+Failing, failing"),
        ("just before the deadline", unready(rolling()).at(1599), "Rolling(Disable)+OnProbation"),
        ("at the deadline", unready(rolling()).at(1600), "UndoIntended(Disable)+Failing, patch"),
        ("no replicas", rolling().replicas(0), "Applied+OnProbation"),
        ("OnDelete", rolling().strategy("OnDelete").status(json!({"updatedReplicas": 0})), "Applied+OnProbation"),
        ("a CronJob", rolling().cron_job(), "Applied+OnProbation"),
        ("the owner released", rolling().then_released().crashing(), "Applied+Failing, failing"),
        ("the owner took it out", web().in_state("Rolling(Disable)"), "Held(RemovedByOwner), Event RemovedByOwner"),
        ("the owner set it", rolling().field(true), "Untouched"),
        (
            "it has come to need a link",
            web().our_false().dependent().in_state("Rolling(Disable)"),
            "Intended(Restore/Dependency)+OnProbation, patch",
        ),
        (
            "our view is older than the entry",
            web().then_edited().in_state("Rolling(Disable)").with(json!({"metadata": {"generation": 1}})),
            "Rolling(Disable)+OnProbation",
        ),
    ]);
}

#[test]
fn from_rolling_a_restore_or_a_return() {
    let (restoring, returning) =
        (|| audited().in_state("Rolling(Restore)"), || audited().in_state("Rolling(Restore/Dependency)"));
    check_transitions([
        ("a restore that soaked", restoring().running_well(), "Idle"),
        ("a restore that crashed", restoring().crashing(), "UndoIntended(Restore), patch"),
        (
            "a restore whose undo landed, with its intent lost",
            restoring().our_false_still_owned(),
            "Undoing(Restore), release ownership, Event RolledBack",
        ),
        ("a restore that the owner released over", restoring().then_released().crashing(), "Idle"),
        (
            "a return that soaks",
            returning().running_well().rollout(json!({"soakSeconds": 60})),
            "Rolling(Restore/Dependency)",
        ),
        ("a return that soaked", returning().running_well(), "Idle"),
        ("a return that crashed", returning().crashing(), "UndoIntended(Restore), patch"),
    ]);
}

#[test]
fn from_an_undo() {
    let intended = || off_in("UndoIntended(Disable)");
    let stuck = looping_pod("web-1").old();
    let blocked = |second: TestPod| {
        web().stateful_set().in_state("Undoing(Disable) after a block").pods([ready_pod("web-0"), second])
    };
    check_transitions([
        ("not sent yet", intended().no_policy(), "UndoIntended(Disable)+Failing, patch"),
        ("landed", web().in_state("UndoIntended(Disable)"), "Undoing(Disable)+Failing, Event RolledBack"),
        ("the owner released first", intended().then_released(), "Applied+Failing, failing"),
        ("the owner set the field first", intended().field(true).running_well(), "Untouched"),
        ("the namespace went over the limit first", intended().over_limit(), "Applied+Failing, failing"),
        ("its pods are back", web().in_state("Undoing(Disable)").running_well(), "Held(RolledBack)"),
        (
            "its pods are not back yet",
            web().in_state("Undoing(Disable)").pods([unready_pod("web-0")]),
            "Undoing(Disable)+Failing",
        ),
        ("its pods fail with links too", web().in_state("Undoing(Disable)").crashing(), "Held(RolledBack)"),
        ("it was down before us", web().in_state("Undoing(Disable) after a heal").crashing(), "Held(RolledBack)"),
        (
            "a StatefulSet's broken pod",
            web().stateful_set().in_state("Undoing(Disable)").pods([ready_pod("web-0"), stuck]),
            "Undoing(Disable)+Failing, delete web-1",
        ),
        (
            "of a block, with a pod still out",
            blocked(waiting_pod("web-1", "ErrImagePull")).after_a_pass().at(9000),
            "Undoing(Disable)",
        ),
        (
            "of a block, at OverLimit, where that pod could never start",
            blocked(waiting_pod("web-1", "ErrImagePull")).over_limit().after_a_pass().at(9000),
            "Held(RolledBack)",
        ),
        ("of a block, with every pod back", blocked(ready_pod("web-1")), "Held(RolledBack)"),
        ("of a restore, not sent yet", web().in_state("UndoIntended(Restore)"), "UndoIntended(Restore), patch"),
        ("of a restore, landed", off_in("UndoIntended(Restore)"), "Undoing(Restore), Event RolledBack"),
        ("of a restore, but the owner released", audited().in_state("UndoIntended(Restore)").then_released(), "Idle"),
        ("of a restore, done", off_in("Undoing(Restore)").running_well(), "Held(RestoreFailed)"),
    ]);
}

#[test]
fn from_an_owners_release() {
    let observing = || off_in("Observing");
    check_transitions([
        ("its pods run well", observing().running_well(), "Applied+OnProbation"),
        ("its pods crash", observing().crashing(), "Applied+Failing, failing"),
        ("it has no pods", observing().replicas(0), "Applied+OnProbation"),
        ("another release", observing().then_released(), "Applied+OnProbation"),
        ("OnDelete", observing().strategy("OnDelete").status(json!({"updatedReplicas": 0})), "Applied+OnProbation"),
        ("taken out", web().in_state("Observing"), "Held(RemovedByOwner), Event RemovedByOwner"),
        (
            "admission gave the links back",
            web().dependent().annotated(CHANGED, RESTORED_FOR_DEPENDENCY).in_state("Observing"),
            "Idle",
        ),
    ]);
}

#[test]
fn from_applied() {
    let old_pods = || off_in("Applied(TemplateOnly)").strategy("OnDelete");
    check_transitions([
        ("verified, and released again", off_in("Applied(Verified)").then_released(), "Applied"),
        ("taken out", web().in_state("Applied(Verified)"), "Held(RemovedByOwner), Event RemovedByOwner"),
        (
            "our view is from before our patch",
            web().then_edited().in_state("Applied(Verified)").with(json!({"metadata": {"generation": 1}})),
            "Applied",
        ),
        ("adopted", web().field(false).in_state("Applied(Verified)"), "Untouched"),
        ("restored", off_in("Applied(Verified)").mode("Restore"), "Intended(Restore), patch"),
        ("a new dependent", off_in("Applied(Verified)").dependent(), "Intended(Restore/Dependency), patch"),
        ("a new dependent, over the limit", off_in("Applied(Verified)").dependent().over_limit(), "Applied"),
        ("a new dependent, under the brake", off_in("Applied(Verified)").dependent().braked(), "Applied"),
        ("still no pods", off_in("Applied(NoPodsYet)").replicas(0), "Applied+OnProbation"),
        ("its first pods fail", off_in("Applied(NoPodsYet)").crashing(), "Applied+Failing, failing"),
        (
            "for five minutes",
            off_in("Applied(NoPodsYet)").crashing().after_a_pass().at(NOW + 300),
            "UndoIntended(Disable)+Failing, patch",
        ),
        ("a failed release is not ours to undo", off_in("Applied(Failing)").crashing(), "Applied+Failing, failing"),
        ("with no verdict on record", off_in("Applied(Unjudged)").crashing(), "Applied+Failing, failing"),
        ("old pods remain", old_pods().status(json!({"updatedReplicas": 0})), "Applied+OnProbation"),
        ("old pods are gone", old_pods(), "Applied+OnProbation"),
        (
            "down, and still over the limit",
            off_in("Applied(DownAtLimit)").down().over_limit(),
            "Applied+Failing, failing",
        ),
        (
            "down, and the level has fallen",
            off_in("Applied(DownAtLimit)").crash_looping(),
            "UndoIntended(Disable)+Failing, patch",
        ),
        ("up again", off_in("Applied(DownAtLimit)").over_limit().running_well(), "Applied+OnProbation"),
        (
            "old pods remain, and the new ones fail",
            old_pods()
                .status(json!({"updatedReplicas": 1}))
                .with(json!({"spec": {"replicas": 2}}))
                .pods([looping_pod("web-0"), ready_pod("web-1").old()]),
            "Applied+Failing, failing",
        ),
    ]);
}

#[test]
fn from_held() {
    let (rolled_back, removed) = (|| web().in_state("Held(RolledBack)"), || web().in_state("Held(RemovedByOwner)"));
    check_transitions([
        ("rolled back, and released again", rolled_back().then_released(), "Held(RolledBack)"),
        ("rolled back, and retried", rolled_back().retried("2"), "Intended(Disable), patch"),
        ("rolled back, and retried with another value", rolled_back().retried("3"), "Held(RolledBack)"),
        ("the owner went back to the failed revision", rolled_back().revived_false(), "Held(RolledBack)"),
        ("the owner set the field", rolled_back().field(true), "Untouched"),
        ("removed, and released again", removed().then_released(), "Held(RemovedByOwner)"),
        ("removed, and retried", removed().retried("2").mode("Audit"), "Idle"),
        ("removed, and put back", removed().our_false(), "Applied+OnProbation"),
        ("a failed restore", off_in("Held(RestoreFailed)").mode("Restore"), "Held(RestoreFailed)"),
        ("a failed restore, retried", off_in("Held(RestoreFailed)").retried("2"), "Applied"),
    ]);
}

#[test]
fn a_retry_annotation_that_is_already_there_lifts_no_new_hold() {
    let held = web().retried("7").in_state("Applied(Verified)").after_a_pass();
    check_transitions([
        ("the old value", held.clone(), "Held(RemovedByOwner)"),
        ("the next value", held.retried("8"), "Intended(Disable), patch"),
    ]);
}

#[test]
fn a_pod_that_failed_with_links_off_says_nothing_of_the_undo_whatever_its_revision_is_called() {
    let undoing = |has_links| web().in_state("Undoing(Disable)").pods([looping_pod("web-0").links(has_links)]);
    check_transitions([
        ("without links", undoing(false), "Undoing(Disable)"),
        ("with them", undoing(true), "Held(RolledBack)"),
    ]);
}
