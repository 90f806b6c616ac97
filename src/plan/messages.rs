//! The words of states and Events: what happened, and what the reader can do about it.

use serde_json::json;

use super::{Case, Notice, Pass};
use crate::api::finding::Finding;
use crate::api::ledger::{Entry, Phase};
use crate::api::policy::{Kind, Mode};
use crate::api::report::{Level, NamespaceReport, Reason, State};
use crate::api::{self, digest};
use crate::checks::namespace::describe_size;
use crate::inventory::workload::LinksField;
use crate::links::Str;
use crate::links::services::Figures;

/// `-n shop deployment/web`. Names in a cluster are safe for a shell; those in a manifest may not be.
fn handle(case: &Case, pass: &Pass) -> String {
    let quote = |name: &str| match name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b)) {
        true => name.to_string(),
        false => format!("'{}'", name.replace('\'', r"'\''")),
    };
    format!("-n {} {}/{}", quote(pass.input.name), case.workload.kind.lowercase(), quote(&case.workload.name))
}

fn way_back(case: &Case, pass: &Pass) -> String {
    if pass.level == Level::OverLimit {
        return "Links can't be given back while the namespace is OverLimit: no container would start.".into();
    }
    if !Kind::MUTABLE.contains(&case.workload.kind) {
        return "To get the links back, create it again with enableServiceLinks: true.".into();
    }
    let patch = case.workload.kind.nest(json!({"spec": {"enableServiceLinks": true}}));
    format!("To get the links back: kubectl patch {} -p '{patch}'", handle(case, pass))
}

fn retry(case: &Case, pass: &Pass, entry: &Entry) -> String {
    format!(
        "To try once more: kubectl annotate --overwrite {} {}={}",
        handle(case, pass),
        api::RETRY,
        entry.retry_value()
    )
}

fn failure(entry: &Entry) -> String {
    let detail = entry.detail.as_deref().unwrap_or("it failed");
    match (entry.phase, entry.reason) {
        (Phase::UndoingRestore | Phase::RestoreFailed, _) => format!("With links back on, {detail}."),
        (_, Some(Reason::StillDown)) => format!("It is down with links off too: {detail}."),
        _ => format!("With links off, {detail}."),
    }
}

fn dependency(case: &Case) -> String {
    match case.analysis.dependencies.first() {
        Some(found) if found.service.is_some() => format!("{} refers to {}", found.path, found.variable),
        Some(found) => format!("{} builds a name around {}", found.path, found.variable),
        None => "it referred to a link".into(),
    }
}

pub(super) fn state(case: &Case, pass: &Pass) -> String {
    let mut text = situation(case, pass);
    let refusal = pass.input.live.and_then(|live| live.refusals.get(&case.workload.uid));
    if let Some(refusal) = refusal.filter(|_| case.reason != Some(Reason::PatchRefused)) {
        text += &format!(" Our last patch was refused: {}.", refusal.cause);
    }
    if case.workload.links_field == LinksField::OurFalse && case.phase().and_then(Phase::turns_off) != Some(false) {
        text += &format!(" {}", way_back(case, pass));
    }
    text
}

fn situation(case: &Case, pass: &Pass) -> String {
    let is_restore = case.mode() == Some(Mode::Restore);
    match (case.state, case.reason, &case.entry) {
        (State::RollingBack, _, Some(entry)) => format!("{} We are undoing our change.", failure(entry)),
        (State::RollingOut, _, Some(entry)) => match entry.phase {
            Phase::Disabling => "Turning links off; we roll back if the new pods fail.".into(),
            Phase::Restoring => "Giving the links back; we undo that if the new pods fail.".into(),
            _ => format!("Giving the links back, because {}.", dependency(case)),
        },
        (State::RolledBack, _, Some(entry))
            if entry.phase == Phase::RolledBack && case.workload.links_field.is_off() =>
        {
            format!(
                "{} We undid that, but someone has returned to that revision. Set enableServiceLinks in its source.",
                failure(entry)
            )
        }
        (State::RolledBack, _, Some(entry)) => {
            format!("{} We undid our change. {}", failure(entry), retry(case, pass, entry))
        }
        (State::RemovedByOwner, _, Some(entry)) => {
            format!("Our change was taken out, so it stays out. {}", retry(case, pass, entry))
        }
        (State::Compliant, ..) if is_restore => "It has no change of ours to take out.".into(),
        (State::Compliant, ..) => "Its owner has turned links off.".into(),
        (State::Applied, ..) if case.is_dependent() => format!("Links are off, yet {}.", dependency(case)),
        (State::Applied, _, Some(entry)) if entry.phase == Phase::Changed && entry.detail.is_some() => failure(entry),
        (_, Some(reason), _) => cause(case, pass, reason),
        _ => "No policy selects it. Add its kind or labels to one.".into(),
    }
}

fn cause(case: &Case, pass: &Pass, reason: Reason) -> String {
    let workload = case.workload;
    match reason {
        Reason::Verified => "Links are off, and its pods ran well.".into(),
        Reason::Unverified => "Links are off; no pod has been seen to run well that way yet.".into(),
        Reason::TemplateOnly => "Links are off in the template, but old pods keep them until they are replaced.".into(),
        Reason::Crashed | Reason::ProgressDeadlineExceeded | Reason::StillDown => "It is down with links off.".into(),
        Reason::Ignored => format!("It has the annotation {}. Remove that to include it.", api::IGNORE),
        Reason::Owned => {
            format!("{} controls it. Set enableServiceLinks there.", case.owner.as_deref().unwrap_or("Another object"))
        }
        Reason::Explicit => {
            let author = workload.true_set_by.as_deref().unwrap_or("its manifest");
            format!("It has enableServiceLinks: true, from {author}. If that is only a default, change it there.")
        }
        Reason::Dependent => {
            format!("{}. Use the Service's DNS name, or see `servicelinks scan -o patch`.", dependency(case))
        }
        Reason::Paused => "Its rollouts are paused. It is taken up when they resume.".into(),
        Reason::Downtime => {
            format!(
                "A rollout would leave no pod serving: {}. Set rollout.downtime: Allow to go ahead.",
                workload.status.downtime.unwrap_or_default()
            )
        }
        Reason::OverLimit => "Delete Services first.".into(),
        Reason::Audit => "No reference to a link found. Mode Enforce would turn links off.".into(),
        Reason::NextRollout if Kind::MUTABLE.contains(&workload.kind) => {
            "No reference to a link found. Its next release turns links off.".into()
        }
        Reason::NextRollout => {
            "No reference to a link found. It can't be changed, but admission can set one that is created again.".into()
        }
        Reason::Suspended => match case.policy {
            Some(policy) if policy.invalid.is_some() => {
                format!("Policy {} is invalid; its status says why.", policy.name)
            }
            Some(policy) if policy.spec.suspend => {
                format!("Policy {} is suspended. Set suspend: false to go on.", policy.name)
            }
            _ if workload.deleting => "It is being deleted.".into(),
            _ => "The operator runs with --max-concurrent-rollouts=0.".into(),
        },
        Reason::PatchRefused => {
            let refusal = pass.input.live.and_then(|live| live.refusals.get(&workload.uid));
            format!(
                "Our patch was refused: {}. We keep trying, less and less often.",
                refusal.map_or("", |refusal| &refusal.cause)
            )
        }
        Reason::Down => "It has no pod available. We wait until it is up, or until links are the likely cause.".into(),
        Reason::OwnerRollout => "Someone else's rollout is under way. We wait for it to finish or stall.".into(),
        Reason::TooManyFailures => {
            "Too many workloads stand RolledBack. Settle those, or raise maxFailures or --max-failures.".into()
        }
        Reason::Window => "It waits for the next of the policy's rollout.windows.".into(),
        Reason::Queued => "It waits for its turn.".into(),
    }
}

fn notice(case: &Case, reason: &'static str, is_warning: bool, occasion: i64, text: String) -> Notice {
    let workload = case.workload;
    let key = digest(&(&workload.uid, reason, occasion));
    Notice {
        kind: <&str>::from(workload.kind).into(),
        name: workload.name.clone(),
        uid: workload.uid.clone(),
        reason,
        is_warning,
        text,
        key,
    }
}

/// For an intent whose patch has landed.
pub(super) fn landed(case: &Case, pass: &Pass, intent: &Entry) -> Notice {
    let (reason, text) = match intent.phase {
        Phase::Disabling => (
            "LinksDisabled",
            format!("Set enableServiceLinks: false; no reference to a link was found. {}", way_back(case, pass)),
        ),
        Phase::Restoring => ("LinksRestored", "Took our enableServiceLinks: false out, as the policy asks.".into()),
        Phase::Returning => {
            ("LinksRestored", format!("Took our enableServiceLinks: false out, because {}.", dependency(case)))
        }
        _ => {
            let caution = "Don't run kubectl rollout undo now: it leads to the revision that failed.";
            ("RolledBack", format!("{} We undid our change. {caution} {}", failure(intent), retry(case, pass, intent)))
        }
    };
    // Each intent is made at a generation of its own.
    notice(case, reason, intent.phase.is_undo(), intent.generation, text)
}

pub(super) fn removed(case: &Case, pass: &Pass, held: &Entry, last: Option<&Entry>) -> Notice {
    let text = format!("Our enableServiceLinks: false was taken out, so it stays out. {}", retry(case, pass, held));
    notice(case, "RemovedByOwner", false, last.map_or(0, |last| last.generation), text)
}

/// For a failure that we don't roll back: the owner's own release, or any at `OverLimit`.
pub(super) fn failed_in_place(case: &Case, pass: &Pass, entry: &Entry) -> Notice {
    notice(
        case,
        "FailedWithLinksOff",
        true,
        entry.template.cast_signed(),
        format!("{} {}", failure(entry), way_back(case, pass)),
    )
}

/// `occasion` tells this change of level from earlier ones to the same level.
pub fn level_notice(report: &NamespaceReport, uid: &str, occasion: impl serde::Serialize) -> Notice {
    let NamespaceReport { name, services, variables, bytes, level, exposed, thresholds, .. } = report;
    let size =
        describe_size(name, Figures { services: *services, variables: *variables, bytes: *bytes }, *level, *thresholds);
    let advice = match (level, exposed) {
        (Level::Ok, _) | (_, 0) => "Nothing needs doing.".into(),
        _ => format!(
            "Run `servicelinks scan -n {name}` to see them, and apply a ServiceLinkPolicy to turn their links off."
        ),
    };
    let reason = match level {
        Level::Ok => "EnvironmentRecovered",
        Level::Warning => "EnvironmentWarning",
        Level::Critical => "EnvironmentCritical",
        Level::OverLimit => "EnvironmentOverLimit",
    };
    let text = format!("{size} Workloads exposed: {exposed}. {advice}");
    Notice {
        kind: "Namespace".into(),
        name: name.into(),
        uid: uid.into(),
        reason,
        is_warning: *level > Level::Ok,
        text,
        key: digest(&(uid, reason, occasion)),
    }
}

pub fn finding_notice(finding: &Finding, uid: Str) -> Notice {
    let text = format!("{}: {}: {}", finding.rule, finding.path, finding.message);
    let key = digest(&(&uid, finding.identity()));
    Notice {
        kind: finding.kind.as_str().into(),
        name: finding.name.as_str().into(),
        uid,
        reason: "Finding",
        is_warning: true,
        text,
        key,
    }
}
