//! Transitions from the states in which no change of ours is under way.

use super::judging::Judged;
use super::{Advance, entry_for};
use crate::api::RETURNED;
use crate::api::migration::{Change, Entry, Hold, Migration, Outcome, Progress, Terms};
use crate::api::policy::{Kind, Mode};
use crate::api::report::Level;
use crate::inventory::workload::LinksField;
use crate::plan::events;
use crate::plan::verdict::Verdict;

impl Advance<'_, '_> {
    /// The ledger knows of no `false` of ours on this workload. The workload itself may show otherwise.
    pub(super) fn no_change_on_record(&mut self, entry: Option<&Entry>) -> Option<Entry> {
        let workload = self.workload;
        if !Kind::MUTABLE.contains(&workload.kind) {
            return None;
        }
        match workload.links_field {
            // Only a patch of ours makes us a field manager, so this rollout is ours though its intent is lost.
            LinksField::OurFalse if workload.ownership.is_some() => {
                Some(entry_for(workload, self.start_rolling(self.terms()), entry))
            }
            // Admission put our `false` into the owner's own release.
            LinksField::OurFalse => Some(entry_for(workload, self.start_observing(), entry)),
            LinksField::Unset if workload.changed_annotation.is_some() && entry.is_none() => {
                Some(self.hold_as_removed(None))
            }
            _ => entry.cloned(),
        }
    }

    pub(super) fn observing(&mut self, entry: &Entry, progress: Progress) -> Option<Entry> {
        let status = &self.workload.status;
        if self.workload.links_field != LinksField::OurFalse {
            return self.our_false_is_gone(entry);
        }
        if self.is_new_release(entry) {
            return Some(self.move_to(self.start_observing(), entry));
        }
        if status.desired == 0 {
            // It has no pods to judge, but a CronJob proves itself by a Job that succeeds.
            let has_run_well = status.last_good_run.is_some_and(|scheduled| scheduled > progress.started_at);
            return Some(if has_run_well { self.move_to_applied(Outcome::Verified, entry) } else { entry.clone() });
        }
        if status.pods_to_replace == 0 && status.is_observed && status.updated < status.desired {
            return Some(self.move_to_applied(Outcome::TemplateOnly, entry));
        }
        let Judged { verdict, generation, progress } = self.judge_owners_release(entry, progress);
        Some(match verdict {
            Verdict::Wait(wait) => {
                self.wait(Entry { migration: Migration::Observing(Box::new(progress)), generation, ..*entry }, wait)
            }
            Verdict::Passed => self.move_to(self.state_after_pass(), entry),
            Verdict::Failed(failure) => {
                let detail = failure.detail.unwrap_or_default();
                let failed = self.move_to_applied(Outcome::ReleaseFailed { detail }, entry);
                self.effects.events.push(events::failed_with_links_off(self.workload, self.context, &failed));
                failed
            }
        })
    }

    /// A change that has had no good verdict is taken up again once there are new pods to give one.
    pub(super) fn applied(&mut self, entry: &Entry, outcome: &Outcome) -> Option<Entry> {
        if self.workload.links_field != LinksField::OurFalse {
            return self.our_false_is_gone(entry);
        }
        let status = &self.workload.status;
        let is_new_release = self.is_new_release(entry);
        let is_below_limit = self.context.level < Level::OverLimit;
        let may_roll_back = !is_new_release && self.plan.may_start() && self.plan.mode() == Some(Mode::Enforce);
        let next = match outcome {
            Outcome::NoPodsYet if status.desired > 0 && may_roll_back => self.start_rolling(self.terms()),
            Outcome::NoPodsYet if status.desired > 0 || is_new_release => self.start_observing(),
            Outcome::ReleaseFailed { .. } if is_new_release => self.start_observing(),
            Outcome::TemplateOnly if status.is_observed && status.updated >= status.desired => self.start_observing(),
            // We could not undo the change while the namespace was `OverLimit`. Now a failure is undone.
            Outcome::DownAtLimit { .. } if is_below_limit && status.is_rolling() && may_roll_back => {
                self.start_rolling(Terms { is_heal: true, ..self.terms() })
            }
            Outcome::DownAtLimit { .. } if is_new_release || (is_below_limit && status.available > 0) => {
                self.start_observing()
            }
            _ => return Some(entry.clone()),
        };
        Some(self.move_to(next, entry))
    }

    pub(super) fn held(&mut self, entry: &Entry, hold: &Hold) -> Option<Entry> {
        match (hold, self.workload.links_field) {
            (Hold::RolledBack(_) | Hold::RemovedByOwner, LinksField::Unset) => {
                Some(self.stay_held_unless_retried(entry, Migration::Idle))
            }
            (Hold::RestoreFailed(_), LinksField::OurFalse) => {
                Some(self.stay_held_unless_retried(entry, Migration::Applied(Outcome::Verified)))
            }
            // `kubectl rollout undo` has gone back to the revision that failed.
            (Hold::RolledBack(_), LinksField::OurFalse | LinksField::RevivedFalse) => Some(entry.clone()),
            (Hold::RemovedByOwner, LinksField::OurFalse) => self.no_change_on_record(Some(entry)),
            (Hold::RestoreFailed(_), LinksField::Unset) => self.our_false_is_gone(entry),
            // The owner has set the field, which ends any hold.
            (_, LinksField::True | LinksField::OwnersFalse | LinksField::RevivedFalse) => None,
        }
    }

    fn stay_held_unless_retried(&self, entry: &Entry, lifted: Migration) -> Entry {
        if self.workload.retry_annotation.as_deref() == Some(&entry.retry_value()) {
            Entry { retries: entry.retries.saturating_add(1), ..self.move_to(lifted, entry) }
        } else {
            entry.clone()
        }
    }

    /// The entry says that our `false` stands, and it doesn't.
    fn our_false_is_gone(&mut self, entry: &Entry) -> Option<Entry> {
        if self.workload.links_field != LinksField::Unset {
            return None;
        }
        // Admission takes our field out of a release that has come to need a link, and says so in our annotation.
        if self.plan.is_dependent() && self.workload.changed_annotation.as_deref() == Some(RETURNED) {
            return Some(self.move_to(Migration::Idle, entry));
        }
        Some(self.hold_as_removed(Some(entry)))
    }

    /// Where a workload stands once its rollout with links off has passed, or had no pods to replace.
    pub(super) fn state_after_pass(&self) -> Migration {
        let status = &self.workload.status;
        let spares_some_pods = status.pods_to_replace < status.desired;
        if self.workload.kind == Kind::CronJob {
            self.start_observing()
        } else if status.desired == 0 {
            Migration::Applied(Outcome::NoPodsYet)
        } else if spares_some_pods && (!status.is_observed || status.updated < status.desired) {
            Migration::Applied(Outcome::TemplateOnly)
        } else {
            Migration::Applied(Outcome::Verified)
        }
    }

    pub(super) fn start_observing(&self) -> Migration {
        Migration::Observing(self.new_progress())
    }

    /// Takes up a rollout with links off as our own, with no patch. If it fails, it is rolled back.
    fn start_rolling(&self, terms: Terms) -> Migration {
        Migration::Rolling { change: Change::Disable, terms, progress: self.new_progress() }
    }

    fn new_progress(&self) -> Box<Progress> {
        Box::new(Progress::starting(self.plan.timing(), self.context.now()))
    }

    fn terms(&self) -> Terms {
        Terms { takes_slot: self.workload.status.pods_to_replace > 0, is_heal: false }
    }

    fn move_to_applied(&self, outcome: Outcome, entry: &Entry) -> Entry {
        self.move_to(Migration::Applied(outcome), entry)
    }
}
