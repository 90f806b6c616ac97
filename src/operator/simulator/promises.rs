//! The promises that are checked at each write of the operator in a random history, and once that has settled.

use super::cluster::{Cluster, ObjectKey};
use super::manifests::{NAMESPACE, OPERATORS_NAMESPACE};
use super::pod::Stage;
use super::program::Program;
use super::workload::Workload;
use super::world::MAX_LAG;
use crate::api::BRAKE;
use crate::api::ledger::{LedgerEntries, RestoreCause};
use crate::api::policy::{Kind, Mode};
use crate::inventory::resource::Resource;
use crate::migration::Patch;

/// What has happened to one workload, whether or not the operator could see it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    /// The owner has taken our change out, and has not asked for a retry.
    pub was_taken_out: bool,
    /// We have turned its links off, and have not since given them back on purpose.
    pub was_tried: bool,
    /// Its pods are being replaced because of our patch, and the owner has not stepped in.
    pub is_our_rollout: bool,
    /// Its template is the one that our last patch left.
    pub is_our_template: bool,
    /// Our last patch turned links off in a workload that was up.
    pub is_ordinary_change: bool,
    /// It has been made again, and its predecessor may have been held.
    pub may_have_inherited_hold: bool,
}

impl Cluster {
    pub fn checks_promises(&self) -> bool {
        !self.records.is_empty()
    }

    /// The mode of the only policy.
    pub fn mode(&self) -> Option<Mode> {
        let (_, policy) = self.objects.iter().find(|(key, _)| key.resource == Resource::Policy)?;
        Some(serde_json::from_value(policy["spec"]["mode"].clone()).unwrap())
    }

    fn is_braked(&self) -> bool {
        let namespace = &self.objects[&ObjectKey::new(Resource::Namespace, "", OPERATORS_NAMESPACE)];
        namespace["metadata"]["annotations"][BRAKE] == "true"
    }

    fn is_visible_dependent(&self, index: usize) -> bool {
        self.workloads[index].design.program == Program::NamesLink && self.surroundings.has_db
    }

    fn needs_slot(&self, index: usize) -> bool {
        let workload = &self.workloads[index];
        // A rollout that fails at `OverLimit` can't be undone, and gives up its slot.
        let may_be_left_failing = self.was_ever_over_limit && workload.has_had_trouble;
        self.records[index].is_our_rollout && workload.has_old_pods() && !may_be_left_failing
    }

    /// For a patch of the operator, or of the webhook.
    pub fn check_turning_off(&self, index: usize) {
        assert!(!self.is_braked(), "nothing starts under the brake");
        assert!(!self.records[index].was_taken_out, "what is taken out stays out");
        assert!(!self.is_visible_dependent(index), "no visible dependent is cut off");
    }

    /// Checks a patch that is about to land, and records it.
    pub fn check_patch(&mut self, index: usize, patch: Patch) {
        let (workload, record, mode) = (&self.workloads[index], self.records[index], self.mode());
        let is_ours_to_change =
            if patch.field_after().is_off() { workload.template.field.is_none() } else { workload.has_our_false() };
        assert!(is_ours_to_change, "the owner wins");
        match patch {
            Patch::Disable => {
                self.check_turning_off(index);
                assert_eq!(mode, Some(Mode::Enforce), "harmless until asked");
                assert!(!record.was_tried, "one restart");
                let is_down_for_links = workload.rounds_down > MAX_LAG && workload.design.program == Program::Collides;
                assert!(
                    workload.rounds_down <= MAX_LAG || is_down_for_links || self.was_ever_over_limit,
                    "a guess never heals"
                );
            }
            Patch::Restore(RestoreCause::Policy) => {
                assert!(mode == Some(Mode::Restore) && !self.is_braked(), "harmless until asked")
            }
            Patch::Restore(RestoreCause::Dependency) => {
                assert!(mode.is_some_and(|mode| mode != Mode::Audit) && !self.is_braked(), "harmless until asked");
                assert!(self.is_visible_dependent(index), "a guess never gives links back");
            }
            _ => assert!(record.is_our_template, "an owner's release is never rolled back"),
        }
        if patch == Patch::UndoDisable {
            let has_failed = workload.has_had_trouble || workload.has_old_pods();
            assert!(has_failed, "only what fails is rolled back");
        }
        if !patch.field_after().is_off() {
            assert!(
                !self.surroundings.is_over_limit,
                "no links are given back where no container could start with them"
            );
        }
        let is_start = matches!(patch, Patch::Disable | Patch::Restore(RestoreCause::Policy));
        let replaces_pods = workload.replicas > workload.design.partition && !workload.design.on_delete;
        // Links go back at once if a workload is failing.
        let is_repair = patch != Patch::Disable && workload.has_had_trouble;
        let is_paced = is_start && !is_repair && replaces_pods && workload.design.kind != Kind::CronJob;
        assert!(
            !is_paced || !workload.has_old_pods() || self.surroundings.is_over_limit,
            "nothing starts in another's rollout"
        );
        assert!(!is_paced || !(0..self.workloads.len()).any(|other| self.needs_slot(other)), "one at a time");

        let is_ordinary_change = patch == Patch::Disable && workload.rounds_down == 0 && !workload.has_had_trouble;
        let was_tried = match patch {
            Patch::Disable => true,
            Patch::Restore(_) => false,
            _ => record.was_tried,
        };
        self.records[index] =
            Record { is_ordinary_change, was_tried, is_our_rollout: is_paced, is_our_template: true, ..record };
    }

    pub fn check_deletion(&self, index: usize, uid: &str) {
        let workload = &self.workloads[index];
        let pod = workload.pods.iter().find(|pod| pod.uid == uid).unwrap();
        assert!(
            workload.design.kind == Kind::StatefulSet && !workload.design.on_delete,
            "its controller replaces its pods"
        );
        assert!(pod.ordinal >= workload.design.partition, "a pod below the partition is left alone");
        let is_stuck = !pod.is_ready && (pod.is_crashing() || pod.stage != Stage::Running);
        assert!(is_stuck && pod.template != workload.template, "only a stuck pod is deleted");
        assert!(
            !self.records[index].is_ordinary_change || self.was_ever_over_limit,
            "an ordinary change deletes no pod"
        );
        // With a bare strategy, no replacement can come until the stuck pods above it have gone.
        let is_alone = workload.deleted_by_us.is_empty() || workload.design.has_bare_strategy;
        assert!(is_alone, "a StatefulSet has one pod down through us at most");
    }

    /// A program that needs a link can never have run well without it.
    fn check_not_green(&self, workload: &Workload) {
        let needs_link = workload.design.program.need().is_some();
        let has_our_false = workload.has_our_false() || workload.pods.iter().any(|pod| pod.is_changed_by_us);
        let Some(report) = self.report(NAMESPACE).filter(|_| needs_link && has_our_false && workload.is_failing())
        else {
            return;
        };
        let name = workload.design.name;
        let row = report["status"]["workloads"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
        assert!(
            row["reason"] != "Verified" && row["reason"] != "Unverified",
            "{name} is never green while broken: {row}"
        );
    }

    pub fn check_settled(&self, ledger: &LedgerEntries) {
        let mode = self.mode();
        for (index, (workload, record)) in self.workloads.iter().zip(&self.records).enumerate() {
            let name = workload.design.name;
            assert!(!workload.we_own_field, "the owner of {name} can apply with no conflict");
            self.check_not_green(workload);
            if self.surroundings.is_over_limit {
                continue;
            }
            let is_broken_by_us = record.is_our_rollout
                && workload.has_our_false()
                && workload.design.program == Program::CRASHES_WITHOUT_LINKS;
            assert!(
                !is_broken_by_us || mode != Some(Mode::Enforce),
                "our rollout of {name} is rolled back if it breaks it"
            );
            let is_cut_off = self.is_visible_dependent(index) && workload.has_our_false();
            let is_held = ledger.get(&workload.uid).is_some_and(|entry| entry.migration.failure().is_some());
            assert!(
                !is_cut_off || is_held || matches!(mode, None | Some(Mode::Audit)),
                "the dependent {name} gets its links back"
            );
            let is_easy = workload.design.program == Program::Indifferent
                && !workload.design.is_owned
                && !record.may_have_inherited_hold
                && mode == Some(Mode::Enforce)
                && !workload.has_old_pods()
                && workload.rounds_down == 0
                && !workload.is_failing();
            assert!(!is_easy || workload.template.field.is_some() || workload.was_ever_changed(), "{name} is migrated");
        }
    }
}
