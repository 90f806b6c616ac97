//! A workload's retained revisions. They are fetched only when a decision needs them.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::Deserialize;

use crate::api;
use crate::inventory::object::{Meta, WorkloadSpec};
use crate::inventory::rollout::DEPLOYMENT_REVISION;
use crate::inventory::template_hash::template_hash;

/// A ReplicaSet or a ControllerRevision.
#[derive(Deserialize, Default)]
#[serde(default)]
pub struct RevisionObject {
    pub metadata: Meta,
    spec: WorkloadSpec,
    data: Option<RevisionData>,
    revision: i64,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct RevisionData {
    spec: WorkloadSpec,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub number: i64,
    pub template_hash: u64,
    pub is_off: bool,
    /// It was made while the workload carried our annotation.
    pub has_our_annotation: bool,
}

impl Revision {
    /// `None` for a revision of another workload.
    pub fn of(workload_uid: &str, object: &RevisionObject) -> Option<Self> {
        let meta = &object.metadata;
        meta.controller().filter(|owner| owner.uid == workload_uid)?;
        let template: &PodTemplateSpec = object.data.as_ref().map_or(&object.spec.template, |data| &data.spec.template);
        let number = meta.annotation(DEPLOYMENT_REVISION).and_then(|number| number.parse().ok());
        Some(Self {
            number: number.filter(|_| object.data.is_none()).unwrap_or(object.revision),
            template_hash: template_hash(template),
            is_off: template.spec.as_ref().is_some_and(|spec| spec.enable_service_links == Some(false)),
            has_our_annotation: meta.annotation(api::CHANGED).is_some(),
        })
    }
}
