//! The way from a pod up to the workload that it belongs to, through a ReplicaSet or a CronJob's Job.

use std::sync::Arc;

use super::Namespace;
use super::object::{Meta, Owner, WorkloadObject};
use super::pod_object::seconds;
use super::resource::Resource;
use super::rollout::{DEPLOYMENT_REVISION, Ending};
use super::workload::Workload;
use crate::api::digest;
use crate::api::policy::Kind;
use crate::links::Str;

/// One object in the same namespace. The digest is a quarter of the size of the uid that it stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectRef {
    pub name: Str,
    uid_digest: u64,
}

impl ObjectRef {
    fn new(name: &Str, uid: &str) -> Self {
        Self { name: name.clone(), uid_digest: digest(&uid) }
    }

    pub fn refers_to(&self, workload: &Workload) -> bool {
        self.name == workload.name && self.uid_digest == digest(&workload.uid)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Controller {
    ReplicaSet(ObjectRef),
    Workload(Kind, ObjectRef),
    /// It is of a kind that we don't watch, such as an Argo Rollout. We know it only by its pods.
    Custom(Arc<Owner>),
}

impl Controller {
    /// A pod that has no controller is a workload itself. So is one whose controller has no template
    /// for it, as with a Node's static pod, or a pod that another pod has made.
    pub fn of_pod(meta: &Meta) -> Self {
        let itself = || Self::Workload(Kind::Pod, ObjectRef::new(&meta.name, &meta.uid));
        let Some(owner) = meta.controller() else { return itself() };
        let target = ObjectRef::new(&owner.name, &owner.uid);
        match owner.resource() {
            Some(Resource::ReplicaSet) => Self::ReplicaSet(target),
            Some(Resource::Workload(kind @ (Kind::StatefulSet | Kind::DaemonSet | Kind::Job))) => {
                Self::Workload(kind, target)
            }
            Some(Resource::Workload(_)) => itself(),
            _ if owner.api_version == "v1" && owner.kind == "Node" => itself(),
            _ => Self::Custom(Arc::new(owner.clone())),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaSet {
    uid_digest: u64,
    controller: Controller,
    /// Its number among its Deployment's revisions.
    pub revision: Option<u32>,
}

impl ReplicaSet {
    pub fn new(meta: &Meta) -> Self {
        let controller = match meta.controller().map(|owner| (owner, owner.resource())) {
            Some((owner, Some(Resource::Workload(Kind::Deployment)))) => {
                Controller::Workload(Kind::Deployment, ObjectRef::new(&owner.name, &owner.uid))
            }
            None | Some((_, Some(Resource::Workload(_)))) => {
                Controller::Custom(Arc::new(Owner::of(Resource::ReplicaSet, meta)))
            }
            Some((owner, _)) => Controller::Custom(Arc::new(owner.clone())),
        };
        let revision = meta.annotation(DEPLOYMENT_REVISION).and_then(|number| number.parse().ok());
        Self { uid_digest: digest(&meta.uid), controller, revision }
    }
}

/// A Job that a CronJob has made. Any other Job is a workload.
#[derive(Clone, Debug, PartialEq)]
pub struct CronJobRun {
    uid_digest: u64,
    pub cron_job: ObjectRef,
    pub created: i64,
    pub has_links: bool,
    pub ending: Option<Ending>,
    /// When it succeeded, if it has.
    pub ended_at: i64,
    pub failed_pods: i32,
}

impl CronJobRun {
    pub fn new(object: &WorkloadObject) -> Option<Self> {
        let meta = &object.metadata;
        let owner = meta.controller().filter(|owner| owner.resource() == Some(Resource::Workload(Kind::CronJob)))?;
        Some(Self {
            uid_digest: digest(&meta.uid),
            cron_job: ObjectRef::new(&owner.name, &owner.uid),
            created: meta.created(),
            has_links: object.spec.template.spec.as_ref().is_none_or(|spec| spec.enable_service_links != Some(false)),
            ending: Ending::of_job(&object.status),
            ended_at: seconds(&object.status.completion_time).unwrap_or(meta.created()),
            failed_pods: object.status.failed,
        })
    }
}

#[derive(Clone, Copy)]
pub enum TopOwner<'a> {
    Workload(&'a Workload),
    Custom(&'a Arc<Owner>),
}

impl Namespace {
    /// `None` if a controller on the way has been deleted, or its watch has not delivered it yet.
    pub fn top_owner<'a>(&'a self, controller: &'a Controller) -> Option<TopOwner<'a>> {
        let workload = |kind, target: &ObjectRef| {
            self.workload(kind, &target.name).filter(|workload| target.refers_to(workload)).map(TopOwner::Workload)
        };
        match controller {
            Controller::Custom(owner) => Some(TopOwner::Custom(owner)),
            Controller::ReplicaSet(_) => self.top_owner(&self.replica_set(controller)?.controller),
            Controller::Workload(Kind::Job, job) => match self.cron_job_runs.get(&job.name) {
                Some(run) if run.uid_digest == job.uid_digest => workload(Kind::CronJob, &run.cron_job),
                _ => workload(Kind::Job, job),
            },
            Controller::Workload(kind, target) => workload(*kind, target),
        }
    }

    /// The same for a pod that is being admitted. Its ReplicaSet may be too new for us to have seen, but
    /// a controller names all its ReplicaSets alike, apart from a final hash.
    pub fn likely_top_owner<'a>(&'a self, controller: &'a Controller) -> Option<TopOwner<'a>> {
        self.top_owner(controller).or_else(|| {
            let Controller::ReplicaSet(target) = controller else { return None };
            let (stem, _) = target.name.rsplit_once('-')?;
            let mut with_stem =
                self.replica_sets.range(Str::from(stem)..).take_while(|(name, _)| name.starts_with(stem));
            let (_, sibling) = with_stem.find(|(name, _)| name.rsplit_once('-').is_some_and(|(own, _)| own == stem))?;
            self.top_owner(&sibling.controller)
        })
    }

    /// Whether `kubectl delete --cascade=orphan` has left pods with links for this new workload to adopt. Any change
    /// of its template would restart them.
    pub fn has_orphans_with_links(&self, new: &Workload) -> bool {
        let prefix = new.name.clone() + "-";
        let mut named_after_it = self.pods.range(prefix.clone()..).take_while(|(name, _)| name.starts_with(&*prefix));
        new.kind.has_revisions()
            && named_after_it.any(|(_, pod)| {
                let is_orphan = match self.top_owner(&pod.origin.controller) {
                    Some(TopOwner::Workload(owner)) => owner.kind == Kind::Pod && !pod.origin.revision_hash.is_empty(),
                    Some(TopOwner::Custom(owner)) => owner.resource() == Some(Resource::ReplicaSet),
                    None => false,
                };
                is_orphan && pod.origin.has_links
            })
    }

    pub fn replica_set(&self, controller: &Controller) -> Option<&ReplicaSet> {
        let Controller::ReplicaSet(target) = controller else { return None };
        self.replica_sets.get(&target.name).filter(|replica_set| replica_set.uid_digest == target.uid_digest)
    }
}
