//! Kubernetes' controllers, as far as they matter here. `e2e/fixtures/controllers.yaml` has the cases in which this
//! model and the real ones are shown to agree.

use super::pod::{Pod, Stage};
use super::program::{Program, Surroundings, Symptom};
use super::workload::{Job, Template, Workload};
use crate::api::policy::Kind;

/// A Deployment's default `progressDeadlineSeconds`.
const PROGRESS_DEADLINE_SECONDS: i64 = 600;
const ELECTION_SECONDS: i64 = 10;
/// The garbage collector leaves far more, but more would show nothing new.
const FAILED_PODS_KEPT: usize = 3;

impl Workload {
    /// One round of the kubelet, and then of the workload's controller.
    pub fn reconcile(&mut self, surroundings: Surroundings, now: i64) {
        let is_new_spec = self.observed_generation != self.generation;
        self.observed_generation = self.generation;
        self.observed_revisions = self.revisions.len();
        for pod in &mut self.pods {
            pod.run(self.design.habits, surroundings, now);
        }
        self.remove_failed_pods();
        match self.design.kind {
            Kind::CronJob => self.reconcile_cron_job(surroundings, now),
            Kind::StatefulSet => self.reconcile_stateful_set(surroundings, now),
            Kind::DaemonSet => self.reconcile_daemon_set(surroundings, now),
            _ => self.reconcile_deployment(surroundings, now),
        }

        let available = self.count_available(now, |_| true);
        if is_new_spec || available != self.available || self.has_old_pods() != self.had_old_pods {
            self.last_progress_at = now;
        }
        (self.available, self.had_old_pods) = (available, self.has_old_pods());
        let deadline = self.last_progress_at + PROGRESS_DEADLINE_SECONDS + self.design.min_ready_seconds;
        self.has_stalled = self.had_old_pods && now > deadline;
        self.record_trouble();
    }

    /// A ReplicaSet leaves a failed pod where it is. The other controllers delete it.
    fn remove_failed_pods(&mut self) {
        let failed: Vec<_> = self.pods.extract_if(.., |pod| pod.stage == Stage::Failed).collect();
        if self.design.kind == Kind::Deployment {
            self.failed_pods.extend(failed);
            self.failed_pods.drain(..self.failed_pods.len().saturating_sub(FAILED_PODS_KEPT));
        }
    }

    fn is_available(&self, pod: &Pod, now: i64) -> bool {
        pod.is_ready && now - pod.since >= self.design.min_ready_seconds
    }

    fn count_available(&self, now: i64, is_counted: impl Fn(&Pod) -> bool) -> usize {
        self.pods.iter().filter(|pod| is_counted(pod) && self.is_available(pod, now)).count()
    }

    fn reconcile_deployment(&mut self, surroundings: Surroundings, now: i64) {
        if !self.replica_sets.iter().any(|(template, _)| *template == self.template) {
            self.replica_sets.push((self.template, 0));
        }
        // Scaling the old ones down makes room for the new one to grow.
        for _ in 0..2 {
            self.scale_replica_sets(now);
        }
        self.is_over_quota = false;
        for (template, size) in self.replica_sets.clone() {
            let mut own: Vec<_> = self.pods.extract_if(.., |pod| pod.template == template).collect();
            own.sort_by_key(|pod| (!pod.is_ready, pod.created));
            own.truncate(size);
            let free_ordinals: Vec<_> =
                (0..).filter(|ordinal| own.iter().all(|pod| pod.ordinal != *ordinal)).take(size - own.len()).collect();
            self.pods.append(&mut own);
            for ordinal in free_ordinals {
                if self.design.pod_quota.is_some_and(|quota| self.pods.len() >= quota) {
                    self.is_over_quota = true;
                } else {
                    self.create_pod(ordinal, template, surroundings, now);
                }
            }
        }
    }

    /// Old pods go only as far as enough stay available, and new ones that are not available count against that.
    fn scale_replica_sets(&mut self, now: i64) {
        let (replicas, (surge, max_unavailable)) = (self.replicas as usize, self.rollout_limits());
        let available: Vec<_> = (self.replica_sets.iter())
            .map(|(template, size)| self.count_available(now, |pod| pod.template == *template).min(*size))
            .collect();
        let new = self.replica_sets.iter().position(|(template, _)| *template == self.template).unwrap();
        let mut sizes: Vec<_> = self.replica_sets.iter().map(|(_, size)| (*size).min(replicas)).collect();
        sizes[new] = (sizes[new] + (replicas + surge).saturating_sub(sizes.iter().sum())).min(replicas);

        let least_available = replicas.saturating_sub(max_unavailable);
        let new_unavailable = sizes[new].saturating_sub(available[new]);
        let mut spare = sizes.iter().sum::<usize>().saturating_sub(least_available + new_unavailable);
        let mut spare_available = available.iter().sum::<usize>().saturating_sub(least_available).min(spare);
        for old in (0..sizes.len()).filter(|index| *index != new) {
            let unavailable = sizes[old].saturating_sub(available[old]).min(spare);
            let serving = (sizes[old] - unavailable).min(spare_available);
            sizes[old] -= unavailable + serving;
            spare -= unavailable;
            spare_available -= serving;
        }
        for ((_, size), scaled) in self.replica_sets.iter_mut().zip(sizes) {
            *size = scaled;
        }
    }

    /// Each node has one pod. An old one that is not ready is replaced at once.
    fn reconcile_daemon_set(&mut self, surroundings: Surroundings, now: i64) {
        let (template, replicas) = (self.template, self.replicas);
        self.pods.retain(|pod| pod.ordinal < replicas);
        if !self.design.on_delete {
            self.pods.retain(|pod| pod.template == template || pod.is_ready);
            let spare =
                (self.count_available(now, |_| true) + self.rollout_limits().1).saturating_sub(replicas as usize);
            self.pods.extract_if(.., |pod| pod.template != template).take(spare).for_each(drop);
        }
        for ordinal in 0..replicas {
            if self.member(ordinal).is_none() {
                self.create_pod(ordinal, template, surroundings, now);
            }
        }
    }

    fn reconcile_stateful_set(&mut self, surroundings: Surroundings, now: i64) {
        let replicas = self.replicas;
        self.pods.retain(|pod| pod.ordinal < replicas);
        let up_to_date = self.count_available(now, |pod| pod.template == self.template);
        if up_to_date == replicas as usize || self.completed_template.is_none() {
            self.completed_template = Some(self.template);
        }
        if self.create_members(surroundings, now) {
            for ordinal in self.members_to_replace(now) {
                self.ready_members_taken += usize::from(self.member(ordinal).is_some_and(|pod| pod.is_ready));
                self.pods.retain(|pod| pod.ordinal != ordinal);
            }
            self.create_members(surroundings, now);
        }
    }

    /// Returns whether the controller goes on to update pods. Under `OrderedReady`, it stops at an unavailable one.
    fn create_members(&mut self, surroundings: Surroundings, now: i64) -> bool {
        for ordinal in 0..self.replicas {
            if self.member(ordinal).is_none() {
                self.hold_election(now);
                let unchanged = self.pods.iter().filter(|pod| Some(pod.template) == self.completed_template).count();
                let partition = if self.design.has_bare_strategy { unchanged as i32 } else { self.design.partition };
                let below_partition = self.completed_template.filter(|_| ordinal < partition);
                self.create_pod(ordinal, below_partition.unwrap_or(self.template), surroundings, now);
            }
            if !self.design.is_parallel && !self.is_member_available(ordinal, now) {
                return false;
            }
        }
        true
    }

    /// Without the gate `MaxUnavailableStatefulSet`, the controller looks only at the members above the one that it takes.
    fn members_to_replace(&self, now: i64) -> Vec<i32> {
        let mut from_the_top = (self.design.partition..self.replicas).rev();
        let is_due = |ordinal: &i32| self.member(*ordinal).is_some_and(|pod| self.is_due_for_replacement(pod));
        if self.design.has_max_unavailable_gate {
            let unavailable = self.replicas as usize - self.count_available(now, |_| true);
            return from_the_top.filter(is_due).take(self.rollout_limits().1.saturating_sub(unavailable)).collect();
        }
        let next = from_the_top.find(|ordinal| is_due(ordinal) || !self.is_member_available(*ordinal, now));
        next.filter(is_due).into_iter().collect()
    }

    fn is_member_available(&self, ordinal: i32, now: i64) -> bool {
        self.member(ordinal).is_some_and(|pod| self.is_available(pod, now))
    }

    fn hold_election(&mut self, now: i64) {
        if self.design.program == Program::HoldsElections {
            for pod in &mut self.pods {
                pod.in_election_until = now + ELECTION_SECONDS;
            }
        }
    }

    fn create_pod(&mut self, ordinal: i32, template: Template, surroundings: Surroundings, now: i64) {
        let stage = if self.design.dead_node == Some(ordinal) {
            Stage::OnDeadNode
        } else {
            Stage::Unscheduled { until: self.no_room_until.remove(&ordinal).unwrap_or(now) }
        };
        self.pods_made += 1;
        let mut pod = Pod::new(ordinal, format!("{}-{ordinal}-{}", self.uid, self.pods_made), template, stage, now);
        pod.is_changed_by_us = self.webhook_changes_pods && template.field.is_none();
        pod.run(self.design.habits, surroundings, now);
        self.pods.push(pod);
    }

    /// Its `concurrencyPolicy` is `Forbid`. As by default, it keeps three Jobs that succeeded and one that failed.
    fn reconcile_cron_job(&mut self, surroundings: Surroundings, now: i64) {
        for job in &mut self.jobs {
            job.has_ended |= job.ends_at.is_some_and(|time| time <= now);
        }
        for (succeeds, kept) in [(true, 3), (false, 1)] {
            let is_meant = |job: &Job| job.has_ended && job.succeeds == succeeds;
            let surplus = self.jobs.iter().filter(|job| is_meant(job)).count().saturating_sub(kept);
            self.jobs.extract_if(.., |job| is_meant(job)).take(surplus).for_each(drop);
        }
        if let Some(gap) = self.design.seconds_between_jobs
            && self.jobs.last().is_none_or(|last| last.has_ended && now >= last.created + gap)
        {
            self.run_job(self.design.job_seconds, surroundings, now);
        }
    }

    pub fn run_job(&mut self, seconds: i64, surroundings: Surroundings, now: i64) {
        let (template, habits) = (self.template, self.design.habits);
        let need = template.program.need().filter(|_| template.is_off());
        let symptom = need.filter(|need| 60 * self.jobs_without_links >= need.after_seconds).map(|need| need.symptom);
        self.jobs_without_links += i64::from(template.is_off());
        let is_broken =
            template.program == Program::AlwaysCrashes || (habits.uses_database && surroundings.is_database_down);
        let ends = symptom.is_none_or(|symptom| symptom == Symptom::Crashes);
        self.jobs.push(Job {
            created: now,
            template,
            ends_at: ends.then_some(now + seconds),
            has_ended: ends && seconds == 0,
            succeeds: symptom.is_none() && !is_broken,
            wants_link: symptom.is_some(),
        });
    }
}
