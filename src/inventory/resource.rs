//! The kinds of object that we read, and where the API server keeps each.

use crate::api::policy::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Namespace,
    Service,
    ConfigMap,
    Workload(Kind),
    Policy,
    ClusterPolicy,
    Report,
    Image,
    ArgoRollout,
    FlaggerCanary,
    ReplicaSet,
    DisruptionBudget,
    ReplicationController,
    PodTemplate,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    RuntimeClass,
    StorageCapacity,
    /// This and the next are read only from files.
    Secret,
    /// An object of any other kind that has pod templates, or that stands for objects which we can't see.
    Other,
}

const OURS: &str = "servicelinks.dev/v1alpha1";

impl Resource {
    pub const WATCHED: [Self; 17] = [
        Self::Namespace,
        Self::Service,
        Self::ConfigMap,
        Self::Workload(Kind::Deployment),
        Self::Workload(Kind::StatefulSet),
        Self::Workload(Kind::DaemonSet),
        Self::Workload(Kind::CronJob),
        Self::Workload(Kind::Job),
        Self::Workload(Kind::Pod),
        Self::ReplicaSet,
        Self::DisruptionBudget,
        Self::Policy,
        Self::ClusterPolicy,
        Self::Report,
        Self::Image,
        Self::ArgoRollout,
        Self::FlaggerCanary,
    ];

    /// What `scan` reads besides.
    const SCANNED: [Self; 7] = [
        Self::ReplicationController,
        Self::PodTemplate,
        Self::PersistentVolumeClaim,
        Self::PersistentVolume,
        Self::StorageClass,
        Self::RuntimeClass,
        Self::StorageCapacity,
    ];

    /// Those that are read from a cluster.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::WATCHED.into_iter().chain(Self::SCANNED)
    }

    /// By kind and group, at any version. A custom resource that borrows a kind's name is not that kind.
    pub fn of(api_version: &str, kind: &str) -> Option<Self> {
        let group = |api_version| str::rsplit_once(api_version, '/').map_or("", |(group, _)| group);
        let wanted = match group(api_version) {
            "extensions" => "apps",
            other => other,
        };
        Self::all().find(|resource| resource.kind() == kind && group(resource.api_version()) == wanted)
    }

    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Namespace => ("v1", "Namespace", "namespaces"),
            Self::Service => ("v1", "Service", "services"),
            Self::ConfigMap => ("v1", "ConfigMap", "configmaps"),
            Self::Workload(kind) => {
                let plural = match kind {
                    Kind::Deployment => "deployments",
                    Kind::StatefulSet => "statefulsets",
                    Kind::DaemonSet => "daemonsets",
                    Kind::CronJob => "cronjobs",
                    Kind::Job => "jobs",
                    Kind::Pod => "pods",
                };
                (kind.api_version(), kind.into(), plural)
            }
            Self::Policy => (OURS, "ServiceLinkPolicy", "servicelinkpolicies"),
            Self::ClusterPolicy => (OURS, "ClusterServiceLinkPolicy", "clusterservicelinkpolicies"),
            Self::Report => (OURS, "ServiceLinkReport", "servicelinkreports"),
            Self::Image => (OURS, "ServiceLinkImage", "servicelinkimages"),
            Self::ArgoRollout => ("argoproj.io/v1alpha1", "Rollout", "rollouts"),
            Self::FlaggerCanary => ("flagger.app/v1beta1", "Canary", "canaries"),
            Self::ReplicaSet => ("apps/v1", "ReplicaSet", "replicasets"),
            Self::DisruptionBudget => ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            Self::ReplicationController => ("v1", "ReplicationController", "replicationcontrollers"),
            Self::PodTemplate => ("v1", "PodTemplate", "podtemplates"),
            Self::PersistentVolumeClaim => ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
            Self::PersistentVolume => ("v1", "PersistentVolume", "persistentvolumes"),
            Self::StorageClass => ("storage.k8s.io/v1", "StorageClass", "storageclasses"),
            Self::RuntimeClass => ("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
            Self::StorageCapacity => ("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities"),
            Self::Secret => ("v1", "Secret", "secrets"),
            Self::Other => ("", "", ""),
        }
    }

    pub fn api_version(self) -> &'static str {
        self.names().0
    }

    pub fn kind(self) -> &'static str {
        self.names().1
    }

    pub fn plural(self) -> &'static str {
        self.names().2
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::Namespace | Self::ClusterPolicy | Self::PersistentVolume | Self::StorageClass | Self::RuntimeClass
        )
    }

    pub fn is_ours(self) -> bool {
        self.api_version() == OURS
    }

    /// Whether a verdict on a workload's pods rests on it.
    pub fn is_pod_evidence(self) -> bool {
        matches!(self, Self::Workload(Kind::Pod | Kind::Job) | Self::ReplicaSet)
    }

    /// Another project's CRD, which a cluster may lack.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::ArgoRollout | Self::FlaggerCanary)
    }
}
