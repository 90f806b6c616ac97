//! Judges a CronJob by its Jobs.

use crate::inventory::container_status::CRASH_LOOP_EXITS;
use crate::inventory::owners::CronJobRun;
use crate::inventory::rollout::Ending;
use crate::inventory::workload::Workload;
use crate::links::Str;

#[derive(Debug, PartialEq)]
pub enum JobsVerdict {
    /// No Job has ended with links off.
    NoneYet,
    Succeeded,
    /// Every Job with links off has failed.
    Failed {
        detail: String,
    },
}

/// How the last Job before our change ended.
#[derive(Debug, PartialEq)]
pub enum LastJobBefore {
    Succeeded,
    Failed,
    Unknown,
}

/// `runs` are the Jobs that the cluster still has. The CronJob's own status stands in for those that were deleted.
pub fn judge(cron_job: &Workload, runs: &[(&Str, &CronJobRun)]) -> JobsVerdict {
    let Some(schedule) = &cron_job.status.schedule else { return JobsVerdict::NoneYet };
    let changed_at = changed_at(cron_job);
    let is_ours = |run: &CronJobRun| !run.has_links && run.created >= changed_at;
    let ours = || runs.iter().filter(|(_, run)| is_ours(run));

    let has_ended_since = !schedule.is_running && schedule.last_scheduled.is_some_and(|time| time > changed_at);
    let last_has_succeeded = schedule.last_succeeded >= schedule.last_scheduled;
    if (has_ended_since && last_has_succeeded) || ours().any(|(_, run)| run.ending == Some(Ending::Succeeded)) {
        return JobsVerdict::Succeeded;
    }
    let first_failure = ours().filter_map(|(name, run)| Some((run.created, failure(name, run)?))).min();
    match first_failure {
        Some((_, detail)) => JobsVerdict::Failed { detail },
        None if has_ended_since && ours().next().is_none() => {
            JobsVerdict::Failed { detail: "its last Job did not succeed, and has been deleted".into() }
        }
        None => JobsVerdict::NoneYet,
    }
}

fn changed_at(cron_job: &Workload) -> i64 {
    let time = cron_job.changed_annotation.as_ref().and_then(|text| text.parse::<jiff::Timestamp>().ok());
    time.map_or(0, jiff::Timestamp::as_second)
}

pub fn last_before(cron_job: &Workload, runs: &[(&Str, &CronJobRun)]) -> LastJobBefore {
    let earlier = || runs.iter().filter(|(_, run)| run.has_links);
    let is_running = earlier().any(|(_, run)| run.ending.is_none());
    let Some(schedule) = cron_job.status.schedule.as_ref().filter(|_| !is_running) else {
        return LastJobBefore::Unknown;
    };
    let failed = earlier().filter(|(name, run)| failure(name, run).is_some()).map(|(_, run)| run.created);
    let ran_before = |scheduled: &i64| *scheduled < changed_at(cron_job) && !ran_with_links_off(*scheduled, runs);
    let did_not_succeed = |scheduled: &i64| !schedule.is_running && schedule.last_succeeded < Some(*scheduled);
    let last_failed = failed.max().max(schedule.last_scheduled.filter(ran_before).filter(did_not_succeed));
    let succeeded = earlier().filter(|(_, run)| run.ending == Some(Ending::Succeeded)).map(|(_, run)| run.created);
    // `lastSuccessfulTime` is when a Job ended, and the next may have been made in that same second.
    let last_succeeded = succeeded.max().max(schedule.last_succeeded.map(|ended| ended - 1));
    match (last_succeeded, last_failed) {
        (None, None) => LastJobBefore::Unknown,
        _ if last_succeeded > last_failed => LastJobBefore::Succeeded,
        _ => LastJobBefore::Failed,
    }
}

/// A CronJob that is resumed makes up for the last start that it missed, so a Job may run long after its scheduled
/// time. The Job's name ends in that time, in minutes.
fn ran_with_links_off(scheduled: i64, runs: &[(&Str, &CronJobRun)]) -> bool {
    let suffix = format!("-{}", scheduled / 60);
    runs.iter().any(|(name, run)| !run.has_links && name.ends_with(&suffix))
}

/// Names a Job with links off that has not ended, and has lost as many pods as make a crash loop.
pub fn keeps_failing(runs: &[(&Str, &CronJobRun)]) -> Option<String> {
    let is_struggling = |run: &CronJobRun| run.ending.is_none() && run.failed_pods >= CRASH_LOOP_EXITS as i32;
    let (name, _) = runs.iter().find(|(_, run)| !run.has_links && is_struggling(run))?;
    Some(format!("the pods of Job {name} keep failing"))
}

/// How the latest Job that has ended failed, if it did.
pub fn latest_failure(runs: &[(&Str, &CronJobRun)]) -> Option<String> {
    let (name, run) = runs.iter().filter(|(_, run)| run.ending.is_some()).max_by_key(|(_, run)| run.created)?;
    failure(name, run)
}

fn failure(name: &str, run: &CronJobRun) -> Option<String> {
    match &run.ending {
        Some(Ending::Failed { reason }) => Some(format!("Job {name} failed ({reason})")),
        _ => None,
    }
}
