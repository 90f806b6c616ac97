//! Takes the baseline: how a workload's pods are doing just before our change.

use std::collections::BTreeMap;

use super::{WorkloadPod, current};
use crate::api::ledger::{Baseline, Failure, Restarting};
use crate::inventory::container_status::ContainerStatus;
use crate::inventory::image::ShortDigest;
use crate::inventory::pod::Pod;

/// A restart counts as recent for this long.
const LATELY_SECONDS: i64 = 3600;
/// A restart this soon after its pod was made counts however long ago that was, since new pods will do the same.
const POD_START_SECONDS: i64 = 300;
/// A run this short is a failure to start, and says nothing about how long the program lasts.
const FAILED_START_SECONDS: i64 = 1;
/// A container that keeps crashing sooner than this is down, though it may be Ready for a moment each time.
pub const SHORT_RUN_SECONDS: i64 = 10;
/// These bound the size of a ledger entry.
const MAX_CONTAINERS: usize = 8;
const MAX_IMAGES: usize = 8;

pub fn take(pods: &[WorkloadPod], now: i64) -> Baseline {
    let mut by_name = BTreeMap::<_, Restarting>::new();
    let mut steady = 0;
    for WorkloadPod { pod, .. } in pods {
        let mut is_steady = true;
        for container in pod.containers() {
            let Some(seen) = restarting(container, pod.created, now) else { continue };
            is_steady = false;
            // The worst of the pods is what the baseline records.
            let worst = by_name.entry(&container.name).or_insert_with(|| seen.clone());
            worst.crashed |= seen.crashed;
            worst.runs_for = worst.runs_for.into_iter().chain(seen.runs_for).min();
            worst.exits_at_start = worst.exits_at_start.max(seen.exits_at_start);
        }
        steady += i32::from(is_steady);
    }
    let ready = || pods.iter().filter(|pod| pod.pod.is_ready());
    Baseline {
        ready: ready().count() as i32,
        unready: (pods.len() - ready().count()) as i32,
        steady: if by_name.is_empty() { 0 } else { steady },
        ready_for: ready().map(|pod| now - pod.pod.readiness_since).fold(0, i64::max),
        restarting: by_name.into_values().take(MAX_CONTAINERS).collect(),
        images: running_images(pods),
    }
}

/// Whether a baseline taken now would excuse a crash loop of short runs in every pod. That is so as an outage ends,
/// and a change that broke the workload would then pass.
pub fn would_excuse_an_outage(pods: &[WorkloadPod], now: i64) -> bool {
    let is_short = |seen: Restarting| seen.crashed && seen.runs_for.is_some_and(|run| run < SHORT_RUN_SECONDS);
    pods.iter().all(|pod| restarts_in(pod.pod, now).next().is_some())
        && pods.iter().flat_map(|pod| restarts_in(pod.pod, now)).any(is_short)
}

fn restarts_in(pod: &Pod, now: i64) -> impl Iterator<Item = Restarting> {
    pod.containers().iter().filter_map(move |container| restarting(container, pod.created, now))
}

/// Whether it was in a loop of short runs, and has now outlasted them. Such a loop is no habit of the program.
fn has_come_up(container: &ContainerStatus, now: i64) -> bool {
    container.has_looped
        && container.crashes.iter().all(|crash| crash.ran_seconds < SHORT_RUN_SECONDS)
        && container.running_since().is_some_and(|since| now - since >= SHORT_RUN_SECONDS)
}

fn restarting(container: &ContainerStatus, pod_created: i64, now: i64) -> Option<Restarting> {
    let exit = container.last_exit.as_ref()?;
    let name = container.name.as_str().into();
    if container.is_init {
        let exits_at_start = container.exit_count - i32::from(container.is_ready);
        return Some(Restarting { container: name, crashed: true, runs_for: None, exits_at_start });
    }
    let was_at_start = (0..=POD_START_SECONDS).contains(&(exit.at - pod_created));
    if !was_at_start && now - exit.at > LATELY_SECONDS {
        return None;
    }
    let only_failed_to_start = exit.code != 0 && exit.ran_seconds <= FAILED_START_SECONDS && !container.has_looped;
    let has_usual_run = !only_failed_to_start && !has_come_up(container, now);
    Some(Restarting {
        container: name,
        crashed: !container.crashes.is_empty(),
        runs_for: has_usual_run.then(|| container.longest_run(now)),
        exits_at_start: if was_at_start { container.exit_count } else { 0 },
    })
}

fn digests<'p>(pod: &WorkloadPod<'p>) -> impl Iterator<Item = u32> + use<'p> {
    pod.pod.origin.images.iter().map(|(_, ShortDigest(bits))| (bits >> 32) as u32)
}

/// The images that these pods run.
fn running_images(pods: &[WorkloadPod]) -> Vec<u32> {
    let mut all: Vec<_> = pods.iter().flat_map(digests).collect();
    all.sort_unstable();
    all.dedup();
    if all.len() <= MAX_IMAGES { all } else { Vec::new() }
}

/// Adds to a failure that links may not be its cause, if the new pods run an image that the old ones didn't.
pub fn note_other_image(failure: &mut Failure, baseline: Option<&Baseline>, pods: &[WorkloadPod]) {
    let before = baseline.map_or(&[][..], |baseline| &baseline.images);
    if !before.is_empty() && current(pods).flat_map(digests).any(|digest| !before.contains(&digest)) {
        let detail = failure.detail.as_deref().unwrap_or("it failed");
        let note = "The new pods ran another image than the old ones, because a tag has moved, and an undo can't bring \
                    the old image back";
        failure.detail = Some(format!("{detail}. {note}").into());
    }
}
