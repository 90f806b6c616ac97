//! Brings one workload's ledger entry up to date with what has happened to the workload.
//!
//! Every transition here follows from what can be seen now, not from the reply to a request, so a
//! crash or a lost reply changes nothing.

use super::verdict::{self, Verdict};
use super::{Action, Case, Effects, Pass, Target, messages};
use crate::api::ledger::{Entry, Phase, Run};
use crate::api::policy::{Kind, Mode};
use crate::api::report::{Level, Reason};
use crate::inventory::workload::LinksField;

pub(super) fn advance(case: &mut Case, pass: &Pass, effects: &mut Effects) {
    let workload = case.workload;
    let entry = case.entry.take();
    // A view older than the entry shows the workload as it was before we acted.
    if entry.as_ref().is_some_and(|entry| workload.generation < entry.generation) {
        case.entry = entry;
        return;
    }
    let mut step = Step { case, pass, effects, intent: None };
    let entry = match entry {
        None => step.unrecorded(None),
        Some(entry) => match entry.phase.turns_off() {
            Some(off) if entry.is_intent() => step.intent(entry, off),
            Some(off) => step.open(entry, off),
            None => step.closed(entry),
        },
    };
    (case.intent, case.entry) = (step.intent, entry);
    // Sent before the controller has seen the first patch, the second can make it lose its progress deadline.
    if let Some(claim) = workload.ownership.filter(|_| workload.status.is_observed && pass.may_send(workload, effects))
    {
        effects.actions.push(Action::Disown(Target::of(workload), claim));
    }
}

/// The entry that is left when an intent comes to nothing. Our view may be stale, so `Queued` notes
/// that the patch could still turn out to have landed.
pub fn withdrawn(intent: &Entry) -> Entry {
    let (phase, reason) = if intent.phase == Phase::Disabling {
        (Phase::Idle, Some(Reason::Queued))
    } else {
        (Phase::Changed, intent.reason)
    };
    Entry { phase, reason, run: None, detail: None, ..intent.clone() }
}

struct Step<'s, 'a> {
    case: &'s Case<'a>,
    pass: &'s Pass<'s>,
    effects: &'s mut Effects,
    intent: Option<Entry>,
}

impl Step<'_, '_> {
    fn running(&self, phase: Phase, last: Option<&Entry>) -> Entry {
        let now = self.pass.input.now;
        let run = Run { patched: true, since: now, progress_at: now, ..self.case.run() };
        Entry { run: Some(Box::new(run)), ..self.case.record(phase, last) }
    }

    fn changed(&self, reason: Reason, last: &Entry) -> Entry {
        Entry { reason: Some(reason), ..self.case.record(Phase::Changed, Some(last)) }
    }

    fn removed(&mut self, last: Option<&Entry>) -> Entry {
        let entry = self.case.hold(Phase::Removed, last);
        self.effects.notices.push(messages::removed(self.case, self.pass, &entry, last));
        entry
    }

    /// No change of ours is on record.
    fn unrecorded(&mut self, idle: Option<Entry>) -> Option<Entry> {
        let workload = self.case.workload;
        match workload.links_field {
            _ if !Kind::MUTABLE.contains(&workload.kind) => None,
            // Only a patch of ours leaves a claim, so the rollout is ours though its intent is lost.
            LinksField::OurFalse if workload.ownership.is_some() => Some(self.running(Phase::Disabling, idle.as_ref())),
            LinksField::OurFalse => Some(self.running(Phase::Released, idle.as_ref())),
            LinksField::Unset if workload.changed_annotation.is_some() && idle.is_none() => Some(self.removed(None)),
            _ => idle,
        }
    }

    fn intent(&mut self, mut entry: Entry, off: bool) -> Option<Entry> {
        let (workload, now) = (self.case.workload, self.pass.input.now);
        let (from, to) =
            if off { (LinksField::Unset, LinksField::OurFalse) } else { (LinksField::OurFalse, LinksField::Unset) };
        if workload.links_field == to {
            if entry.phase.is_undo() {
                entry.retries = self.case.hold(entry.phase, Some(&entry)).retries;
            }
            self.effects.notices.push(messages::landed(self.case, self.pass, &entry));
            let run = entry.run.get_or_insert_default();
            (run.patched, run.since, run.progress_at) = (true, now, now);
            return self.open(entry, off);
        }
        if workload.links_field != from {
            return None;
        }
        let Some(live) = self.pass.input.live else { return Some(entry) };
        if entry.phase.is_undo() {
            return Some(match (workload.template_hash == entry.template, off) {
                (false, false) => self.running(Phase::Released, Some(&entry)),
                (false, true) => self.case.record(Phase::Idle, Some(&entry)),
                (true, false) if self.pass.level == Level::OverLimit => {
                    Entry { detail: entry.detail.clone(), ..self.changed(Reason::StillDown, &entry) }
                }
                (true, _) => self.send(entry),
            });
        }
        if live.hold_starts {
            return Some(entry);
        }
        if off && workload.generation != entry.generation {
            // Either our patch never landed, or it did and the owner has since taken it out.
            match &live.evidence.history {
                Some(history) if workload.changed_annotation.is_none() && !history.contains(&workload.uid) => {}
                Some(_) => return Some(self.removed(Some(&entry))),
                None => {
                    self.effects.wants_history = true;
                    return Some(entry);
                }
            }
        }
        let left = withdrawn(&entry);
        self.intent = Some(entry);
        Some(left)
    }

    fn send(&mut self, entry: Entry) -> Entry {
        if self.pass.may_send(self.case.workload, self.effects) {
            self.effects.actions.push(Action::Patch(Target::of(self.case.workload), entry.phase));
        }
        entry
    }

    /// Our patch has landed.
    fn open(&mut self, mut entry: Entry, off: bool) -> Option<Entry> {
        let workload = self.case.workload;
        let is_disturbed = workload.links_field != if off { LinksField::OurFalse } else { LinksField::Unset }
            || workload.template_hash != entry.template;
        if is_disturbed {
            // The owner has stepped in, so there is no verdict to give.
            let closed = if entry.phase == Phase::Disabling {
                self.running(Phase::Released, Some(&entry))
            } else {
                self.close(&entry)
            };
            return self.closed(Entry { template: entry.template, ..closed });
        }
        let is_healing = entry.run.as_ref().is_some_and(|run| run.healing);
        let soaks = matches!(entry.phase, Phase::Disabling | Phase::Restoring);
        let verdict = if workload.status.pods_to_replace == 0 {
            Verdict::Passed
        } else {
            self.judge(&mut entry, soaks, is_healing && !soaks)
        };
        Some(match verdict {
            Verdict::Failed(reason, detail) if soaks => {
                let reason = if is_healing { Reason::StillDown } else { reason };
                self.fail(&entry, reason, detail, off)
            }
            Verdict::Wait => entry,
            // The change is done only once the owner can take the field without a conflict.
            _ if workload.ownership.is_some() => entry,
            _ => self.close(&entry),
        })
    }

    fn fail(&mut self, entry: &Entry, reason: Reason, detail: String, off: bool) -> Entry {
        let detail = Some(detail.into());
        if off && self.pass.level == Level::OverLimit {
            let kept = Entry { detail, ..self.changed(Reason::StillDown, entry) };
            self.effects.notices.push(messages::failed_in_place(self.case, self.pass, &kept));
            return kept;
        }
        let run = entry.run.as_ref().map(|run| Run {
            slot: run.slot,
            healing: run.healing,
            soak: run.soak,
            deadline: run.deadline,
            ..Run::default()
        });
        let phase = if off { Phase::UndoingDisable } else { Phase::UndoingRestore };
        self.send(Entry {
            reason: Some(reason),
            detail,
            run: run.map(Box::new),
            ..self.case.record(phase, Some(entry))
        })
    }

    /// `is_lost` is for a workload that was down before us: its old pods are not expected to be ready.
    fn judge(&mut self, entry: &mut Entry, soaks: bool, is_lost: bool) -> Verdict {
        let (workload, now) = (self.case.workload, self.pass.input.now);
        let run = entry.run.get_or_insert_default();
        if let Some(spec) = self.case.spec() {
            (run.soak, run.deadline) = (spec.rollout.soak_seconds, spec.rollout.progress_deadline_seconds);
        }
        if workload.paused {
            // Whatever is ready when it resumes counts as progress.
            run.high = -1;
        }
        let Some(live) = self.pass.input.live else { return Verdict::Wait };
        let seen = live.evidence.pods.get(&workload.uid).filter(|(generation, _)| *generation == workload.generation);
        let Some((_, pods)) = seen.filter(|_| workload.status.is_observed && !workload.paused) else {
            return Verdict::Wait;
        };
        if std::mem::replace(&mut entry.generation, workload.generation) < workload.generation {
            verdict::allow_for_edit(run, pods, now);
        }
        if entry.phase != Phase::Released {
            let stuck = verdict::stuck(workload, run, pods)
                .map(|pod| Action::DeletePod { name: pod.name.clone(), uid: pod.uid.clone() });
            let before = self.effects.actions.len();
            self.effects.actions.extend(stuck);
            if is_lost && self.effects.actions.len() == before {
                return Verdict::Passed;
            }
        }
        verdict::judge(run, workload, pods, soaks, now, live.steady_since)
    }

    fn close(&self, entry: &Entry) -> Entry {
        let held = |phase| Entry {
            reason: entry.reason,
            detail: entry.detail.clone(),
            ..self.case.record(phase, Some(entry))
        };
        let status = &self.case.workload.status;
        match entry.phase {
            Phase::UndoingDisable => held(Phase::RolledBack),
            Phase::UndoingRestore => held(Phase::RestoreFailed),
            Phase::Restoring | Phase::Returning => self.case.record(Phase::Idle, Some(entry)),
            _ if self.case.workload.kind == Kind::CronJob => self.running(Phase::Released, Some(entry)),
            _ if status.desired == 0 => self.changed(Reason::Unverified, entry),
            _ if status.pods_to_replace < status.desired
                && (!status.is_observed || status.updated < status.desired) =>
            {
                self.changed(Reason::TemplateOnly, entry)
            }
            _ => self.changed(Reason::Verified, entry),
        }
    }

    fn closed(&mut self, entry: Entry) -> Option<Entry> {
        let workload = self.case.workload;
        let is_retried = workload.retry_annotation.as_deref() == Some(&entry.retry_value());
        let retried = |phase| Entry { retries: entry.retries.saturating_add(1), ..self.case.record(phase, None) };
        match (entry.phase, workload.links_field) {
            (Phase::Idle, _) => self.unrecorded(Some(entry)),
            (Phase::RolledBack | Phase::Removed, LinksField::Unset) if is_retried => Some(retried(Phase::Idle)),
            (Phase::RolledBack | Phase::Removed, LinksField::Unset) => Some(entry),
            // `kubectl rollout undo` has gone back to the revision that failed.
            (Phase::RolledBack, LinksField::OurFalse | LinksField::RevivedFalse) => Some(entry),
            (Phase::Removed, LinksField::OurFalse) => self.unrecorded(Some(entry)),
            (_, LinksField::True | LinksField::OwnersFalse | LinksField::RevivedFalse) => None,
            // Admission takes our field out of a release that has come to need a link.
            (_, LinksField::Unset)
                if self.case.is_dependent() && workload.changed_annotation.as_deref() == Some(crate::api::RETURNED) =>
            {
                Some(self.case.record(Phase::Idle, Some(&entry)))
            }
            (_, LinksField::Unset) => Some(self.removed(Some(&entry))),
            (Phase::RestoreFailed, _) if is_retried => {
                Some(Entry { reason: Some(Reason::Verified), ..retried(Phase::Changed) })
            }
            (Phase::Released, _) => Some(self.released(entry)),
            (Phase::Changed, _) => Some(self.unproven(entry)),
            _ => Some(entry),
        }
    }

    /// Watches pods that we didn't start. A failure is reported, never rolled back.
    fn released(&mut self, mut entry: Entry) -> Entry {
        let (workload, status) = (self.case.workload, &self.case.workload.status);
        if workload.template_hash != entry.template {
            return self.running(Phase::Released, Some(&entry));
        }
        if status.desired == 0 {
            let has_run =
                status.last_good_run.zip(entry.run.as_ref()).is_some_and(|(started, run)| started > run.since);
            return if has_run { self.changed(Reason::Verified, &entry) } else { entry };
        }
        if status.pods_to_replace == 0 && status.is_observed && status.updated < status.desired {
            return self.changed(Reason::TemplateOnly, &entry);
        }
        match self.judge(&mut entry, true, false) {
            Verdict::Wait => entry,
            Verdict::Passed => self.close(&entry),
            Verdict::Failed(_, detail) => {
                let failed = Entry { detail: Some(detail.into()), ..self.changed(Reason::Unverified, &entry) };
                self.effects.notices.push(messages::failed_in_place(self.case, self.pass, &failed));
                failed
            }
        }
    }

    /// Takes up a change that had no verdict, once there are pods to give one.
    fn unproven(&mut self, entry: Entry) -> Entry {
        let (workload, status) = (self.case.workload, &self.case.workload.status);
        let is_new_release = workload.template_hash != entry.template;
        let is_first_scale_up =
            entry.reason == Some(Reason::Unverified) && entry.detail.is_none() && status.desired > 0;
        let is_worth_watching = match entry.reason {
            Some(Reason::Unverified) => is_new_release || is_first_scale_up,
            Some(Reason::TemplateOnly) => status.is_observed && status.updated >= status.desired,
            Some(Reason::StillDown) => is_new_release || (status.available > 0 && self.pass.level < Level::OverLimit),
            _ => false,
        };
        // It failed at `OverLimit`, where we could not roll back. Now we can.
        let is_owed_a_rollback =
            entry.reason == Some(Reason::StillDown) && self.pass.level < Level::OverLimit && status.is_rolling();
        let may_roll_back = !is_new_release && self.case.may_start() && self.case.mode() == Some(Mode::Enforce);
        if may_roll_back && (is_first_scale_up || is_owed_a_rollback) {
            let mut reopened = self.running(Phase::Disabling, Some(&entry));
            reopened.run.get_or_insert_default().healing = is_owed_a_rollback;
            reopened
        } else if is_worth_watching {
            self.running(Phase::Released, Some(&entry))
        } else {
            entry
        }
    }
}
