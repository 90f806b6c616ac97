//! A policy's status, from its tally.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::Deserialize;

use super::Tally;
use crate::api::policy::Mode;
use crate::api::status::{Counts, Progress};
use crate::inventory::custom_resources::Policy;

pub fn progress(policy: &Policy, tally: &Tally, now: i64) -> Progress {
    let mut counts = Counts::default();
    tally.states.iter().for_each(|((state, _), count)| counts.add(*state, *count));
    let stall = policy.invalid.clone().map(|cause| ("InvalidSpec", cause)).or_else(|| tally.stall.clone());
    let (stalled, reason, message) = match stall {
        Some((reason, message)) => (true, reason, message),
        None if policy.spec.suspend => (false, "Suspended", "The policy is suspended: nothing new starts.".into()),
        None => (false, "Reconciled", format!("The policy is at work in mode {}.", policy.spec.mode)),
    };
    let within = match &tally.beyond {
        Some((level, namespace)) => (
            false,
            level.to_string(),
            format!("Namespace {namespace} is at level {level}, and workloads there still get the variables."),
        ),
        None => (true, "WithinThresholds".into(), "The level is Ok, or no workload gets the variables.".into()),
    };
    let before = Vec::<Condition>::deserialize(&policy.status["conditions"]).unwrap_or_default();
    let condition = |(kind, (is_true, reason, message)): (&str, (bool, String, String))| {
        let status = if is_true { "True" } else { "False" };
        let since = before
            .iter()
            .find(|last| last.type_ == kind && last.status == status)
            .map(|last| last.last_transition_time.clone());
        let last_transition_time = since.unwrap_or_else(|| Time(Timestamp::from_second(now).unwrap_or_default()));
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason,
            message,
            observed_generation: Some(policy.generation),
            last_transition_time,
        }
    };
    let conditions = [
        ("Ready", (!stalled, reason.into(), message.clone())),
        ("Stalled", (stalled, reason.into(), message)),
        ("Complete", complete(policy, tally, counts)),
        ("WithinThresholds", within),
    ];
    Progress {
        observed_generation: policy.generation,
        workloads: Some(counts),
        conditions: conditions.map(condition).into(),
    }
}

fn complete(policy: &Policy, tally: &Tally, counts: Counts) -> (bool, String, String) {
    let rolling = counts.rolling_out + counts.rolling_back;
    let is_complete = counts.pending + rolling == 0;
    let exposed: Vec<_> = tally.exposed.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    let mut message = match is_complete {
        true => "Nothing is pending or rolling.".into(),
        false => format!("{} pending, {rolling} rolling.", counts.pending),
    };
    message += &match policy.spec.mode {
        Mode::Restore => format!(
            " Changes of ours left: {} skipped or held, {} that no policy selects.",
            counts.skipped + counts.rolled_back,
            tally.unselected
        ),
        _ if exposed.is_empty() => " No workload is exposed.".into(),
        _ => format!(" Still exposed: {}.", exposed.join(", ")),
    };
    message.extend(tally.refusal.iter().flat_map(|refusal| [" ", refusal]));
    let reason = match policy.spec.mode {
        _ if is_complete => "Complete",
        _ if tally.refusal.is_some() => "PatchRefused",
        Mode::Audit => "Audit",
        _ => "InProgress",
    };
    (is_complete, reason.into(), message)
}
