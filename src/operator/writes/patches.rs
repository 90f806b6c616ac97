//! Sends a pass's writes to workloads and their pods.

use std::time::Duration;

use super::patch_outcome::{self, PatchOutcome};
use crate::api::ledger::state_name;
use crate::client::error::ApiError;
use crate::inventory::Record;
use crate::inventory::resource::Resource;
use crate::inventory::workload::Workload;
use crate::migration::{Action, Patch, Target};
use crate::operator::clock::Now;
use crate::operator::pass::Pass;
use crate::operator::requests::ApiServer;
use crate::operator::requests::failing::{FailureChange, RequestKind};
use crate::operator::{debug_log, writes};

const PATCHING: &str = "patch a workload";

impl<A: ApiServer> Pass<'_, A> {
    pub async fn send_actions(&mut self, actions: impl IntoIterator<Item = &Action>) {
        let started = self.now();
        for action in actions {
            if self.is_step_out_of_time(started) {
                return self.come_back_at_once();
            }
            if !writes::may_send(action, self.state, self.context.is_stopping(), self.now()) {
                continue;
            }
            match action {
                Action::DeletePod { name, uid } => self.delete_pod(name, uid).await,
                Action::Patch(target, patch) => {
                    if action.is_batched() {
                        self.wait_for_room_in_backlog(started).await;
                        if self.is_step_out_of_time(started) {
                            return self.come_back_at_once();
                        }
                        self.context.backlog.lock().add(self.name, target, self.now().instant);
                    }
                    self.patch_and_follow_up(target, *patch).await;
                }
            }
        }
    }

    /// Returns early if the step runs out of time.
    async fn wait_for_room_in_backlog(&self, started: Now) {
        let has_room = || {
            let inventory = self.context.cache.inventory.read();
            let mut backlog = self.context.backlog.lock();
            backlog.forget_seen(&inventory, self.now().instant);
            backlog.has_room()
        };
        while !has_room() && !self.is_step_out_of_time(started) {
            self.context.cache.clock.sleep(Duration::from_millis(50)).await;
        }
    }

    async fn delete_pod(&mut self, name: &str, uid: &str) {
        let outcome = match self.context.api.delete_pod(self.name, name, uid).await {
            Ok(()) => {
                tracing::info!(
                    namespace = self.name,
                    pod = name,
                    "deleted a stuck pod of the revision that we replaced"
                );
                Ok(())
            }
            // It is gone already, or the pod of that name is a new one.
            Err(error) if error.is_stale_view() => Ok(()),
            Err(error) => Err(error),
        };
        self.record(RequestKind::DeletePod, "delete a StatefulSet's stuck pod", outcome);
    }

    async fn patch_and_follow_up(&mut self, target: &Target, patch: Patch) {
        let patched = self.patch(target, patch).await;
        if matches!(patch, Patch::ReleaseOwnership(_)) {
            return;
        }
        let Some(patched) = patched else { return self.context.backlog.lock().remove(target) };
        let release = self.context.backlog.lock().early_ownership_release(&patched);
        if let Some(release) = release {
            self.patch(&Target::of(&patched), release).await;
        }
    }

    /// Returns the patched workload, if the patch is known to have landed.
    async fn patch(&mut self, target: &Target, patch: Patch) -> Option<Box<Workload>> {
        match self.send_patch(target, patch).await {
            Ok(patched) => {
                self.record(RequestKind::Patch, PATCHING, Ok(()));
                self.record_patch(target, patch, PatchOutcome::Landed { template_hash: patched.template_hash });
                Some(patched)
            }
            Err(error) => {
                let outcome = self.look_into_failure(target, error).await;
                self.record_patch(target, patch, outcome);
                None
            }
        }
    }

    async fn send_patch(&self, target: &Target, patch: Patch) -> Result<Box<Workload>, ApiError> {
        let reply = self.context.api.patch(self.name, target, patch, self.now().wall).await?;
        self.context.cache.store_reply(Resource::Workload(target.kind), reply.clone());
        let Record::Workload(patched) = reply.record else { return Err(ApiError::malformed("it is not a workload")) };
        patch_outcome::check_reply(patch, &patched)?;
        Ok(patched)
    }

    async fn look_into_failure(&mut self, target: &Target, error: ApiError) -> PatchOutcome {
        let read = if patch_outcome::is_worth_reading_again(&error) {
            self.read_again(target).await
        } else {
            Err(error.clone())
        };
        if self.record(RequestKind::Patch, PATCHING, read).is_none() {
            return PatchOutcome::Unconfirmed;
        }
        let inventory = self.context.cache.inventory.read();
        let namespace = inventory.namespaces.get(self.name);
        patch_outcome::outcome_of_failure(
            error,
            target,
            namespace.and_then(|of| of.workload(target.kind, &target.name)),
        )
    }

    /// Finds out what became of a patch that had no answer.
    pub async fn confirm_last_patch(&mut self) {
        let Some(target) = self.state.unconfirmed_patch.clone() else { return };
        if !self.may_try(RequestKind::Patch) {
            return;
        }
        match self.read_again(&target).await {
            // This doesn't count as a success for the backoff, since reads may work while patches don't.
            Ok(()) => self.state.unconfirmed_patch = None,
            failed => {
                self.record(RequestKind::Patch, PATCHING, failed);
            }
        }
    }

    async fn read_again(&self, target: &Target) -> Result<(), ApiError> {
        self.context.read_again(Resource::Workload(target.kind), self.name, &target.name, target.resource_version).await
    }

    /// Hands the outcome to the planner, the metrics and the log.
    fn record_patch(&mut self, target: &Target, patch: Patch, outcome: PatchOutcome) {
        let (namespace, Target { kind, name, uid, .. }, action) = (self.name, target, metric_label(patch));
        let before = state_name(self.state.ledger.get(uid.as_str()));
        let change = patch_outcome::record(self.state, target, patch, &outcome, self.context.now());
        let after = state_name(self.state.ledger.get(uid.as_str()));
        if before != after {
            debug_log::transition(namespace, kind.into(), name, &before, &after);
        }

        let metrics = &self.context.metrics;
        match outcome {
            PatchOutcome::Landed { .. } => {
                tracing::info!(namespace, %kind, %name, action, "patched");
                metrics.patched(action, "ok");
                match patch {
                    Patch::UndoDisable => metrics.rolled_back("disable"),
                    Patch::UndoRestore => metrics.rolled_back("restore"),
                    _ => {}
                }
            }
            PatchOutcome::Unconfirmed => metrics.patched(action, "error"),
            PatchOutcome::Conflict => {
                tracing::debug!(namespace, %kind, %name, action, "the workload had changed; planning again");
                metrics.patched(action, "conflict");
            }
            PatchOutcome::Refused(error) => {
                if change == FailureChange::Changed {
                    tracing::warn!(namespace, %kind, %name, action, %error, "our patch was refused");
                }
                metrics.patched(action, "refused");
                self.result.error = Some(error);
                self.come_back_at_once();
            }
        }
    }
}

fn metric_label(patch: Patch) -> &'static str {
    match patch {
        Patch::Disable => "disable",
        Patch::Restore(_) => "restore",
        Patch::UndoDisable | Patch::UndoRestore => "rollback",
        Patch::ReleaseOwnership(_) => "disown",
    }
}
