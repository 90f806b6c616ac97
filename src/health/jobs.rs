//! How a CronJob's Jobs have done. Times are Unix seconds.

use super::pod::Symptom;
use super::workload::Health;
use crate::api::ledger::Baseline;
use crate::inventory::owners::CronJobRun;
use crate::inventory::rollout::Ending;
use crate::inventory::workload::Workload;
use crate::links::Str;

/// Under `concurrencyPolicy: Replace` a Job may never be marked as failed, so this many failed pods count as that.
const FAILED_PODS: i32 = 3;
/// A Job hangs if it runs this many times as long as the last good one, and past the deadline.
const TIMES_AS_LONG: i64 = 3;

/// A CronJob's Jobs that the cluster still has, with their names.
pub type Runs<'a> = &'a [(&'a Str, &'a CronJobRun)];

pub struct EndedJob {
    pub created: i64,
    /// How long it took, or how it failed.
    pub outcome: Result<i64, String>,
}

/// The Jobs with or without links that were made since then and have ended, oldest first.
pub fn ended(cron_job: &Workload, runs: Runs, has_links: bool, since: i64) -> Vec<EndedJob> {
    let mut jobs = Vec::new();
    for (name, run) in runs.iter().filter(|(_, run)| run.has_links == has_links && run.created >= since) {
        let outcome = match &run.ending {
            Some(Ending::Succeeded) => Ok(run.ended_at - run.created),
            Some(Ending::Failed { reason }) => Err(format!("Job {name} failed ({reason})")),
            None => continue,
        };
        jobs.push(EndedJob { created: run.created, outcome });
    }
    // The CronJob's own status stands in for a last Job that has been deleted.
    if let Some(schedule) = cron_job.status.schedule.as_ref().filter(|schedule| !schedule.is_running)
        && let Some(created) = schedule.last_scheduled.filter(|time| *time > since)
        && has_links != cron_job.links_field.is_off()
        && runs.iter().all(|(_, run)| run.created < created)
    {
        let seconds = schedule.last_succeeded.map(|ended| ended - created).filter(|seconds| *seconds >= 0);
        jobs.push(EndedJob {
            created,
            outcome: seconds.ok_or("its last Job did not succeed, and has been deleted".into()),
        });
    }
    jobs.sort_by_key(|job| job.created);
    jobs
}

/// From the last Job with links that has ended. `None` if there is none.
pub fn baseline(cron_job: &Workload, runs: Runs) -> Option<Box<Baseline>> {
    Some(Box::new(match ended(cron_job, runs, true, 0).pop()?.outcome {
        Ok(seconds) => baseline_of_good_job(seconds),
        Err(_) => Baseline { unwell_percent: 100, ..Baseline::default() },
    }))
}

pub fn baseline_of_good_job(seconds: i64) -> Baseline {
    Baseline { start_seconds: seconds.clamp(1, i32::MAX.into()) as i32, ..Baseline::default() }
}

/// When the oldest of these pods of running Jobs will have run for too long. Without a good Job to go by, none can.
pub fn overrun_at(health: &Health) -> Option<i64> {
    let usual = Some(i64::from(health.judge.baseline.start_seconds)).filter(|seconds| *seconds > 0)?;
    let running = health.pods.iter().filter(|one| one.is_running() && !one.pod.pod.has_ended());
    let since = running.map(|one| one.pod.pod.readiness_since).min()?;
    Some(health.judge.clock.deadline(since, (TIMES_AS_LONG * usual).max(health.judge.timing.deadline_seconds.into())))
}

/// How a Job with links off that has not ended is failing, if one is. `health` is that of such Jobs' pods.
pub fn trouble_in_running(runs: Runs, health: &Health) -> Option<String> {
    let running = || runs.iter().filter(|(_, run)| !run.has_links && run.ending.is_none());
    if let Some((name, _)) = running().find(|(_, run)| run.failed_pods >= FAILED_PODS) {
        return Some(format!("the pods of Job {name} keep failing"));
    }
    if let Some(pod) = health.pods.iter().find(|pod| matches!(pod.symptom(), Some(Symptom::KeepsEnding(_)))) {
        return Some(pod.describe());
    }
    overrun_at(health).filter(|time| *time <= health.judge.clock.now)?;
    let (name, _) = running().min_by_key(|(_, run)| run.created)?;
    Some(format!("Job {name} has run far longer than the last one with links"))
}

/// How the latest Job that has ended failed, if it did.
pub fn latest_failure(runs: Runs) -> Option<String> {
    let (name, run) = runs.iter().filter(|(_, run)| run.ending.is_some()).max_by_key(|(_, run)| run.created)?;
    let Some(Ending::Failed { reason }) = &run.ending else { return None };
    Some(format!("Job {name} failed ({reason})"))
}
