//! A workload as the API server has it, with its controller and its pods.

use serde_json::Value;

use super::manifests::NAMESPACE;
use super::pod::{Pod, PodState, Program};
use crate::api::policy::Kind;

/// A Deployment's default `progressDeadlineSeconds`.
const PROGRESS_DEADLINE_SECONDS: i64 = 600;

/// What stays the same through a workload's life.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Design {
    pub namespace: &'static str,
    pub name: &'static str,
    pub kind: Kind,
    /// The program of its first release.
    pub program: Program,
    pub on_delete: bool,
    /// A StatefulSet's pods with a lower ordinal keep their template.
    pub partition: i32,
    /// With `None`, a Deployment starts all its new pods before it takes an old one away.
    pub max_surge: Option<usize>,
    /// Above 1, a StatefulSet also manages its pods in parallel.
    pub max_unavailable: usize,
    pub min_ready_seconds: i64,
    /// How long its program takes to become ready.
    pub start_seconds: i64,
    /// The most pods that a quota lets a Deployment have.
    pub pod_quota: Option<usize>,
    /// The ordinal of a DaemonSet's node on which nothing runs.
    pub dead_node: Option<i32>,
    /// How often a CronJob runs. With `None`, it runs only when a test says so.
    pub seconds_between_jobs: Option<i64>,
    /// Another controller owns it, so only its Pods can be changed.
    pub is_owned: bool,
}

impl Design {
    pub const fn new(name: &'static str, kind: Kind, program: Program) -> Self {
        Self {
            namespace: NAMESPACE,
            name,
            kind,
            program,
            on_delete: false,
            partition: 0,
            max_surge: None,
            max_unavailable: 1,
            min_ready_seconds: 0,
            start_seconds: 0,
            pod_quota: None,
            dead_node: None,
            seconds_between_jobs: None,
            is_owned: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Template {
    pub image: u64,
    pub program: Program,
    pub field: Option<bool>,
    /// The value of a label that another webhook sets.
    pub stamp: u64,
}

impl Template {
    pub fn is_off(self) -> bool {
        self.field == Some(false)
    }
}

/// What decides whether a container starts and runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Surroundings {
    pub has_db: bool,
    pub is_over_limit: bool,
    pub is_registry_down: bool,
    pub is_shared_service_down: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub created: i64,
    pub template: Template,
    pub has_succeeded: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub design: Design,
    pub uid: String,
    pub resource_version: u64,
    pub generation: i64,
    pub observed_generation: i64,
    pub replicas: i32,
    pub template: Template,
    /// The last template that all of a StatefulSet's pods had. Those below a partition are made from it.
    pub completed_template: Option<Template>,
    pub changed_annotation: Option<String>,
    pub retry_annotation: Option<String>,
    /// We are a manager of the field.
    pub we_own_field: bool,
    /// Each template that it has had, and whether it had our annotation then.
    pub revisions: Vec<(Template, bool)>,
    /// How many of those its controller has seen.
    pub observed_revisions: usize,
    pub pods: Vec<Pod>,
    pub jobs: Vec<Job>,
    /// The webhook would turn links off in a Pod that it made now.
    pub webhook_changes_pods: bool,
    /// A new pod has been unready, or a Job has failed, since our last patch.
    pub has_had_trouble: bool,
    /// The ordinals of the pods that we have deleted, and whose replacements have not started.
    pub deleted_by_us: Vec<i32>,
    /// For how many rounds it has had pods and no ready one.
    pub rounds_down: u32,
    /// Only its object says so. No test changes the template of a paused workload.
    pub is_paused: bool,
    pub available: usize,
    /// Its controller wanted another pod, and the quota refused it.
    pub is_over_quota: bool,
    /// When its controller last saw it finished, or getting on.
    pub last_progress_at: i64,
    pub has_stalled: bool,
    /// Merge patches of the object and of its container.
    pub object_patches: Vec<Value>,
    pub container_patches: Vec<Value>,
}

impl Workload {
    pub fn new(design: Design, uid: String) -> Self {
        Self {
            design,
            uid,
            resource_version: 0,
            generation: 0,
            observed_generation: 0,
            replicas: if design.kind == Kind::StatefulSet { 3 } else { 2 },
            template: Template { program: design.program, ..Template::default() },
            completed_template: None,
            changed_annotation: None,
            retry_annotation: None,
            we_own_field: false,
            revisions: Vec::new(),
            observed_revisions: 0,
            pods: Vec::new(),
            jobs: Vec::new(),
            webhook_changes_pods: false,
            has_had_trouble: false,
            deleted_by_us: Vec::new(),
            rounds_down: 0,
            is_paused: false,
            available: 0,
            is_over_quota: false,
            last_progress_at: 0,
            has_stalled: false,
            object_patches: Vec::new(),
            container_patches: Vec::new(),
        }
    }

    /// The owner writes the whole object, so our annotation and our ownership go too.
    pub fn with_owners_field(self, field: Option<bool>) -> Self {
        Self { template: Template { field, ..self.template }, changed_annotation: None, we_own_field: false, ..self }
    }

    pub fn has_our_false(&self) -> bool {
        self.template.is_off() && self.changed_annotation.is_some()
    }

    pub fn was_ever_changed(&self) -> bool {
        self.revisions.iter().any(|(_, has_our_annotation)| *has_our_annotation)
    }

    pub fn has_old_pods(&self) -> bool {
        self.pods.iter().any(|pod| self.is_due_for_replacement(pod))
    }

    pub fn is_due_for_replacement(&self, pod: &Pod) -> bool {
        !self.design.on_delete && pod.ordinal >= self.design.partition && pod.template != self.template
    }

    /// Whether half or more of its new pods are crashing, or its last Job failed.
    pub fn is_failing(&self) -> bool {
        let new_pods = || self.pods.iter().filter(|pod| pod.template == self.template);
        let crashing = new_pods().filter(|pod| pod.state == PodState::Crashing).count();
        (crashing > 0 && crashing * 2 >= new_pods().count()) || self.jobs.last().is_some_and(|job| !job.has_succeeded)
    }

    /// One round of the workload's controller and of the kubelet.
    pub fn reconcile(&mut self, surroundings: Surroundings, now: i64) {
        let is_new_spec = self.observed_generation != self.generation;
        self.observed_generation = self.generation;
        self.observed_revisions = self.revisions.len();
        self.pods.retain(|pod| pod.ordinal < self.replicas);
        for pod in &mut self.pods {
            pod.run(self.design.start_seconds, surroundings, now);
        }
        match self.design.kind {
            Kind::CronJob => self.run_job_if_due(surroundings, now),
            Kind::StatefulSet => self.reconcile_stateful_set(surroundings, now),
            Kind::DaemonSet => self.reconcile_daemon_set(surroundings, now),
            _ => self.reconcile_deployment(surroundings, now),
        }

        let available = self.pods.iter().filter(|pod| self.is_available(pod, now)).count();
        if is_new_spec || available != self.available || !self.has_old_pods() {
            self.last_progress_at = now;
        }
        self.available = available;
        self.has_stalled = now - self.last_progress_at > PROGRESS_DEADLINE_SECONDS + self.design.min_ready_seconds;
        let has_started =
            |ordinal: i32| self.pods.iter().any(|pod| pod.ordinal == ordinal && pod.state != PodState::PullingImage);
        self.deleted_by_us.retain(|ordinal| *ordinal < self.replicas && !has_started(*ordinal));
        let is_down = !self.pods.is_empty() && !self.pods.iter().any(Pod::is_ready);
        self.rounds_down = if is_down { self.rounds_down + 1 } else { 0 };
        let has_unready_pod = self.pods.iter().any(|pod| pod.template == self.template && !pod.is_ready());
        self.has_had_trouble |= has_unready_pod || self.is_failing();
    }

    fn is_available(&self, pod: &Pod, now: i64) -> bool {
        pod.is_ready() && now - pod.since >= self.design.min_ready_seconds
    }

    /// Old pods that serve go only as far as enough pods stay available.
    fn reconcile_deployment(&mut self, surroundings: Surroundings, now: i64) {
        let (template, replicas) = (self.template, self.replicas as usize);
        let (surge, max_unavailable) = match self.design.max_surge {
            Some(surge) => (surge, self.design.max_unavailable),
            None => (usize::MAX, 0),
        };
        self.pods.retain(|pod| pod.template == template || pod.is_ready());
        self.is_over_quota = false;
        for ordinal in 0..self.replicas {
            let exists = self.pods.iter().any(|pod| pod.ordinal == ordinal && pod.template == template);
            if exists || self.pods.len() >= replicas.saturating_add(surge) {
                continue;
            }
            if self.design.pod_quota.is_some_and(|quota| self.pods.len() >= quota) {
                self.is_over_quota = true;
            } else {
                self.start_pod(ordinal, surroundings, now);
            }
        }
        let available = self.pods.iter().filter(|pod| self.is_available(pod, now)).count();
        let spare = (available + max_unavailable).saturating_sub(replicas);
        self.pods.extract_if(.., |pod| pod.template != template).take(spare).for_each(drop);
    }

    /// Each node has one pod. An old one that is not ready is replaced at once.
    fn reconcile_daemon_set(&mut self, surroundings: Surroundings, now: i64) {
        let template = self.template;
        self.pods.retain(|pod| pod.template == template || pod.is_ready());
        let available = self.pods.iter().filter(|pod| self.is_available(pod, now)).count();
        let spare = (available + self.design.max_unavailable).saturating_sub(self.replicas as usize);
        self.pods.extract_if(.., |pod| pod.template != template).take(spare).for_each(drop);
        for ordinal in 0..self.replicas {
            if !self.pods.iter().any(|pod| pod.ordinal == ordinal) {
                self.start_pod(ordinal, surroundings, now);
            }
        }
    }

    /// Pods are replaced from the highest ordinal down, and none while `maxUnavailable` are unready.
    fn reconcile_stateful_set(&mut self, surroundings: Surroundings, now: i64) {
        let unavailable = self.replicas as usize - self.pods.iter().filter(|pod| pod.is_ready()).count();
        let is_complete = unavailable == 0 && self.pods.iter().all(|pod| pod.template == self.template);
        if is_complete || self.completed_template.is_none() {
            self.completed_template = Some(self.template);
        }
        for _ in unavailable..self.design.max_unavailable {
            let last_old = self.pods.iter().filter(|pod| self.is_due_for_replacement(pod)).map(|pod| pod.ordinal).max();
            self.pods.retain(|pod| Some(pod.ordinal) != last_old);
        }
        for ordinal in 0..self.replicas {
            if !self.pods.iter().any(|pod| pod.ordinal == ordinal) {
                self.hold_election(now);
                self.start_pod(ordinal, surroundings, now);
            }
        }
    }

    fn hold_election(&mut self, now: i64) {
        for pod in &mut self.pods {
            if self.design.program == Program::HoldsElections && pod.is_ready() && pod.created < now {
                pod.enter(PodState::Unready, now);
            }
        }
    }

    fn start_pod(&mut self, ordinal: i32, surroundings: Surroundings, now: i64) {
        let template = self.completed_template.filter(|_| ordinal < self.design.partition).unwrap_or(self.template);
        let mut pod = Pod {
            ordinal,
            uid: format!("{}-{ordinal}-{now}", self.uid),
            template,
            is_changed_by_us: self.webhook_changes_pods && template.field.is_none(),
            created: now,
            state: if self.design.dead_node == Some(ordinal) { PodState::OnDeadNode } else { PodState::PullingImage },
            since: now,
            started: now,
            crashes: 0,
            last_crash: 0,
            injected_symptom: None,
        };
        pod.run(self.design.start_seconds, surroundings, now);
        self.pods.push(pod);
    }

    fn run_job_if_due(&mut self, surroundings: Surroundings, now: i64) {
        if let Some(gap) = self.design.seconds_between_jobs
            && self.jobs.last().is_none_or(|last| now >= last.created + gap)
        {
            self.run_job(surroundings, now);
        }
    }

    /// A Job ends at once. As by default, the last of each outcome is kept.
    pub fn run_job(&mut self, surroundings: Surroundings, now: i64) {
        // Its Jobs don't mind the level, so that they fail only for want of a link.
        let surroundings = Surroundings { is_over_limit: false, ..surroundings };
        let has_succeeded = self.template.program.symptom(!self.template.is_off(), 0, surroundings).is_none();
        self.jobs.retain(|job| job.has_succeeded != has_succeeded);
        self.jobs.push(Job { created: now, template: self.template, has_succeeded });
    }
}
