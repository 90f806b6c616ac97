//! A workload as the API server has it, with its controller and its pods.

use crate::api::policy::Kind;

/// How long `Program::NeedsLinkLater` runs. That outlasts the soak, and not the probation.
const LATER_SECONDS: i64 = 24;

/// What a workload's containers do about links.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Indifferent,
    /// It crashes with links off, and nothing in its spec shows that.
    NeedsLinkUnseen,
    /// The same, once it has run for `LATER_SECONDS`.
    NeedsLinkLater,
    /// Its spec names a link of the Service `db`.
    NamesLink,
    /// It reads `DB_PORT` as a number, so it crashes with links on while the Service `db` exists.
    Collides,
    /// The same, but its spec doesn't show that it wants a number, so it looks like a dependent.
    ReadsBareName,
    /// Its members are unready for a moment whenever one of them is replaced.
    HoldsElections,
}

#[derive(Clone, Copy, Debug)]
pub struct Design {
    pub name: &'static str,
    pub kind: Kind,
    pub program: Program,
    pub on_delete: bool,
    /// A StatefulSet's pods with a lower ordinal keep their template.
    pub partition: i32,
    /// Above 1, a StatefulSet also manages its pods in parallel.
    pub max_unavailable: usize,
    /// Another controller owns it, so only its Pods can be changed.
    pub is_owned: bool,
}

impl Design {
    pub const fn new(name: &'static str, kind: Kind, program: Program) -> Self {
        Self { name, kind, program, on_delete: false, partition: 0, max_unavailable: 1, is_owned: false }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Template {
    pub image: u64,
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

#[derive(Clone, Debug)]
pub struct Pod {
    pub ordinal: i32,
    pub uid: String,
    pub template: Template,
    pub is_changed_by_us: bool,
    pub created: i64,
    pub state: PodState,
    /// When it last turned ready or unready.
    pub since: i64,
    pub crashes: i32,
    pub last_crash: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodState {
    PullingImage,
    Ready,
    Electing,
    Crashing,
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.state == PodState::Ready
    }

    pub fn has_links(&self) -> bool {
        !self.template.is_off() && !self.is_changed_by_us
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    pub created: i64,
    pub template: Template,
    pub has_succeeded: bool,
}

#[derive(Clone, Debug)]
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
            template: Template::default(),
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
        }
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

    fn crashes(&self, has_links: bool, age: i64, surroundings: Surroundings) -> bool {
        match self.design.program {
            Program::NeedsLinkUnseen if !has_links => true,
            Program::NeedsLinkLater if !has_links && age >= LATER_SECONDS => true,
            Program::Collides | Program::ReadsBareName if has_links && surroundings.has_db => true,
            Program::Indifferent | Program::NamesLink if surroundings.is_shared_service_down => true,
            _ => has_links && surroundings.is_over_limit,
        }
    }

    /// One round of the workload's controller and of the kubelet.
    pub fn reconcile(&mut self, surroundings: Surroundings, now: i64) {
        self.observed_generation = self.generation;
        self.observed_revisions = self.revisions.len();
        self.pods.retain(|pod| pod.ordinal < self.replicas);
        for index in 0..self.pods.len() {
            self.pods[index] = self.run(self.pods[index].clone(), surroundings, now);
        }
        match self.design.kind {
            Kind::Deployment => self.reconcile_deployment(surroundings, now),
            Kind::CronJob => self.run_job(surroundings, now),
            _ => self.reconcile_stateful_set(surroundings, now),
        }
        let has_started =
            |ordinal: i32| self.pods.iter().any(|pod| pod.ordinal == ordinal && pod.state != PodState::PullingImage);
        self.deleted_by_us.retain(|ordinal| *ordinal < self.replicas && !has_started(*ordinal));
        let is_down = !self.pods.is_empty() && !self.pods.iter().any(Pod::is_ready);
        self.rounds_down = if is_down { self.rounds_down + 1 } else { 0 };
        let has_unready_pod = self.pods.iter().any(|pod| pod.template == self.template && !pod.is_ready());
        self.has_had_trouble |= has_unready_pod || self.is_failing();
    }

    /// A container gets the links of today's Services each time that it starts, and keeps them while it runs.
    fn run(&self, pod: Pod, surroundings: Surroundings, now: i64) -> Pod {
        let as_it_started = Surroundings { has_db: false, is_over_limit: false, ..surroundings };
        let is_running = matches!(pod.state, PodState::Ready | PodState::Electing);
        let surroundings = if is_running { as_it_started } else { surroundings };
        if pod.state == PodState::PullingImage && surroundings.is_registry_down {
            pod
        } else if self.crashes(pod.has_links(), now - pod.created, surroundings) {
            let since = if pod.is_ready() { now } else { pod.since };
            Pod { state: PodState::Crashing, crashes: pod.crashes + 1, last_crash: now, since, ..pod }
        } else if pod.is_ready() {
            pod
        } else {
            Pod { state: PodState::Ready, since: now, ..pod }
        }
    }

    /// Old pods that serve stay until the new ones are ready.
    fn reconcile_deployment(&mut self, surroundings: Surroundings, now: i64) {
        let template = self.template;
        for ordinal in 0..self.replicas {
            if !self.pods.iter().any(|pod| pod.ordinal == ordinal && pod.template == template) {
                self.start_pod(ordinal, surroundings, now);
            }
        }
        let are_new_pods_ready = self.pods.iter().all(|pod| pod.template != template || pod.is_ready());
        self.pods.retain(|pod| pod.template == template || (pod.is_ready() && !are_new_pods_ready));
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
                (pod.state, pod.since) = (PodState::Electing, now);
            }
        }
    }

    fn start_pod(&mut self, ordinal: i32, surroundings: Surroundings, now: i64) {
        let template = self.completed_template.filter(|_| ordinal < self.design.partition).unwrap_or(self.template);
        let pod = Pod {
            ordinal,
            uid: format!("{}-{ordinal}-{now}", self.uid),
            template,
            is_changed_by_us: self.webhook_changes_pods && template.field.is_none(),
            created: now,
            state: PodState::PullingImage,
            since: now,
            crashes: 0,
            last_crash: 0,
        };
        self.pods.push(self.run(pod, surroundings, now));
    }

    /// A Job runs every half minute and ends at once. As by default, the last of each outcome is kept.
    fn run_job(&mut self, surroundings: Surroundings, now: i64) {
        if self.jobs.last().is_none_or(|last| now >= last.created + 30) {
            // Its Jobs don't mind the level, so that they fail only for want of a link.
            let has_succeeded =
                !self.crashes(!self.template.is_off(), 0, Surroundings { is_over_limit: false, ..surroundings });
            self.jobs.retain(|job| job.has_succeeded != has_succeeded);
            self.jobs.push(Job { created: now, template: self.template, has_succeeded });
        }
    }
}
