//! A workload that is failing with links off never counts as done.

use super::*;

#[track_caller]
fn assert_red(s: &Scenario, name: &str) {
    assert_eq!([s.state(name), s.condition("Degraded")], ["Applied/Failing", "True/Failing"]);
    assert_eq!(s.condition("Complete"), "False/Failed");
}

fn only_in(ordinal: i32, after_seconds: i64) -> Program {
    Program::NeedsLink(Need { symptom: Symptom::Crashes, after_seconds, place: Place::Member(ordinal) })
}

#[test]
fn a_program_that_its_liveness_probe_stops_with_code_0_is_undone() {
    scenario(|s| {
        s.deploy([deployment("web").running(Program::without_links(Symptom::Hangs, 40))]);
        s.create(policy("Enforce"));
        s.wait_for("web", "RolledBack/Crashed");
        assert_contains(&s.message("web"), "exited with code 0");
    });
}

#[test]
fn a_new_workload_that_keeps_exiting_with_code_0_is_failing() {
    scenario(|s| {
        s.create(policy("Enforce"));
        s.deploy([deployment("web")
            .running(Program::without_links(Symptom::ExitsWithZero, 5))
            .changed_by_our_webhook()]);
        assert_red(s, "web");
    });
}

#[test]
fn time_at_zero_replicas_does_not_count_toward_probation() {
    scenario(|s| {
        s.deploy([deployment("web").running(Program::without_links(Symptom::Crashes, 120))]);
        s.create(policy("Enforce"));
        s.wait_for("web", "Applied/Verified");
        s.scale("web", 0);
        s.wait(minutes(90));
        s.scale("web", 2);
        s.wait_for("web", "RolledBack/Crashed");
    });
}

#[test]
fn time_spent_starting_adds_up_over_short_wakes() {
    scenario(|s| {
        s.deploy([deployment("web").replicas(0).running(Program::NEVER_READY_WITHOUT_LINKS)]);
        s.create(policy("Enforce"));
        for replicas in [0, 1, 0, 1, 0, 1] {
            s.scale("web", replicas);
            s.wait(seconds(290));
        }
        assert_eq!(s.state("web"), "RolledBack/ProgressDeadlineExceeded");
    });
}

#[test]
fn pods_that_find_no_node_do_not_outvote_those_that_crash() {
    scenario(|s| {
        s.deploy([deployment("web").running(Program::without_links(Symptom::Crashes, 120))]);
        s.create(policy("Enforce"));
        s.wait_for("web", "Applied/Verified");
        s.set_nodes_full(true);
        s.scale("web", 5);
        s.wait(minutes(4));
        assert_eq!(s.links("web"), None);
    });
}

#[test]
fn a_primary_that_crashes_alone_is_reported_until_it_recovers_and_counts_as_a_failure() {
    for after_seconds in [0, 305] {
        scenario(|s| {
            s.deploy([stateful_set("db").running(only_in(0, after_seconds))]);
            s.create(policy("Enforce"));
            s.wait_for("db", "Applied/Failing");
            for _ in 0..40 {
                s.wait(seconds(45));
                assert_red(s, "db");
            }
            assert_eq!(s.condition("Stalled"), "True/TooManyFailures");
            assert_eq!(s.restarts(), ["db"]);
        });
    }
}

/// Deploys a CronJob that runs every two minutes, and lets it run once before its change.
fn change_cron_job(s: &mut Scenario, program: Program) {
    s.deploy([cron_job("report").scheduled(120, 20).running(program)]);
    s.create(policy("Enforce"));
}

#[test]
fn a_job_that_hangs_has_its_cron_job_undone_and_is_named() {
    scenario(|s| {
        change_cron_job(s, Program::without_links(Symptom::Hangs, 0));
        s.wait_for("report", "RolledBack/JobFailed");
        assert_contains(&s.message("report"), "has run far longer");
        assert_contains(&s.message("report"), "kubectl delete -n shop job/report-");
        assert_eq!(s.condition("Degraded"), "True/Failing");
    });
}

#[test]
fn a_cron_job_whose_first_job_had_no_work_is_undone_when_the_next_fails() {
    scenario(|s| {
        change_cron_job(s, Program::without_links(Symptom::Crashes, 60));
        s.wait_for("report", "Applied/Verified");
        s.wait_for("report", "RolledBack/JobFailed");
    });
}

#[test]
fn an_older_job_with_links_that_ends_after_ours_has_failed_does_not_hide_that() {
    scenario(|s| {
        s.deploy([cron_job("report").running(Program::CRASHES_WITHOUT_LINKS)]);
        s.start_job("report", minutes(3));
        s.create(policy("Enforce"));
        s.wait_for_restarts(["report"]);
        s.run_job("report");
        s.wait(minutes(1));
        assert_red(s, "report");
        s.wait(minutes(3));
        assert_eq!(s.state("report"), "RolledBack/JobFailed");
    });
}

#[test]
fn a_workload_that_crashes_with_its_owners_false_is_reported_and_not_undone() {
    for mode in ["Audit", "NextRollout"] {
        scenario(|s| {
            s.deploy([deployment("web").running(Program::without_links(Symptom::Crashes, 120))]);
            s.create(policy(mode));
            s.wait(minutes(1));
            s.set_links("web", Some(false));
            s.wait_for("web", "Compliant");
            s.wait(minutes(5));
            assert_red(s, "web");
            assert_eq!(s.restarts(), NONE);
        });
    }
}

#[test]
fn an_owners_false_that_runs_well_leaves_nothing_in_the_ledger() {
    scenario(|s| {
        s.deploy([deployment("web")]);
        s.create(policy("Audit"));
        s.wait(minutes(1));
        s.set_links("web", Some(false));
        s.wait(minutes(35));
        assert_eq!(s.report()["ledger"]["entries"], json!({}));
    });
}

#[test]
fn an_owners_return_to_the_revision_that_failed_is_reported() {
    scenario(|s| {
        s.deploy([deployment("web").running(Program::without_links(Symptom::Crashes, 20))]);
        s.create(policy("Enforce"));
        s.wait_for("web", "RolledBack/Crashed");
        s.undo_release("web");
        s.wait(minutes(3));
        assert_red(s, "web");
        assert_contains(&s.message("web"), "someone has returned to that revision");
    });
}

#[test]
fn a_policy_whose_last_workload_was_rolled_back_is_not_complete_until_its_owner_acts() {
    scenario(|s| {
        s.deploy([deployment("web").running(Program::CRASHES_WITHOUT_LINKS)]);
        s.create(policy("Enforce"));
        s.wait_for("web", "RolledBack/Crashed");
        s.wait(minutes(1));
        assert_eq!(s.condition("Complete"), "False/Failed");
        s.set_links("web", Some(true));
        s.wait_for_complete();
    });
}

#[test]
fn a_cron_job_whose_last_job_with_links_failed_is_judged_again_once_one_has_succeeded() {
    scenario(|s| {
        s.deploy([cron_job("report").using_database().running(Program::without_links(Symptom::Crashes, 60))]);
        s.set_database_down(true);
        s.run_job("report");
        s.set_database_down(false);
        s.create(policy("Enforce"));
        s.wait_for("report", "Applied/Unverified");
        s.run_job("report");
        s.wait_for("report", "Applied/Verified");
        s.run_job("report");
        s.wait_for("report", "RolledBack/JobFailed");
    });
}
