//! An AdmissionReview in, and one out. The answer is a JSON patch of our two fields, so whatever
//! our types don't know survives.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::policy::Kind;
use crate::api::{CHANGED, IGNORE, NAME, PROBE, RESTORED_FOR_DEPENDENCY, RESTORED_FOR_UNDO};
use crate::ingest::{ingest_json, pod_as_workload};
use crate::inventory::Record;
use crate::inventory::owners::Controller;
use crate::inventory::resource::Resource;
use crate::inventory::workload::{LinksField, Workload};
use crate::links::Str;
use crate::links::variables::LinkedService;
use crate::migration::admission::AdmissionCause;
use crate::migration::admission::{Admission, Decision};
use crate::migration::revisions::Revision;
use crate::report::warnings;

/// The API server cuts warnings to this length once there are 4,096 characters of them.
const WARNING_BYTES: usize = 256;
const MAX_WARNINGS: usize = 8;
/// The API server refuses an object with over 256 KiB of annotations, even if ours is what takes it there.
const MOST_ANNOTATION_BYTES: usize = (256 << 10) - 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    api_version: Str,
    #[serde(borrow)]
    request: ReviewRequest<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReviewRequest<'a> {
    uid: Str,
    kind: kube::core::GroupVersionKind,
    operation: Str,
    #[serde(default)]
    namespace: Str,
    #[serde(default)]
    sub_resource: Str,
    #[serde(default)]
    options: Value,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

enum Subject {
    /// Nothing that we have an opinion on, or can read.
    Other,
    Probe,
    Service(Str, LinkedService),
    Create(Box<Workload>),
    Update {
        new: Box<Workload>,
        old: Box<Workload>,
    },
    /// `parent` is the workload that the Pod comes from, if that is of a kind that we watch.
    CreatePod {
        pod: Box<Workload>,
        controller: Controller,
        parent: Option<(Kind, Str)>,
    },
}

pub struct Review {
    uid: Str,
    namespace: Str,
    subject: Subject,
    /// The size of the object's annotations, as the API server counts it.
    annotation_bytes: usize,
}

#[derive(Default)]
pub struct ReviewResponse {
    pub patch: Vec<Value>,
    pub needs_revisions: bool,
    warnings: Vec<String>,
}

impl Review {
    pub fn parse(body: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Annotated {
            metadata: crate::inventory::object::Meta,
        }
        let Envelope { api_version, request } = serde_json::from_slice(body)?;
        if api_version != "admission.k8s.io/v1" {
            return Err(serde_json::Error::custom(format_args!("its apiVersion is {api_version:?}")));
        }
        let annotated = request.object.and_then(|object| Annotated::deserialize(object).ok());
        let annotations = annotated.iter().flat_map(|object| &object.metadata.annotations);
        let annotation_bytes = annotations.map(|(key, value)| key.len() + value.len()).sum();
        Ok(Self {
            subject: subject(&request).unwrap_or(Subject::Other),
            uid: request.uid,
            namespace: request.namespace,
            annotation_bytes,
        })
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn old(&self) -> Option<&Workload> {
        if let Subject::Update { old, .. } = &self.subject { Some(old) } else { None }
    }

    /// `admission` is `None` where no policy applies.
    pub fn decide(&self, admission: Option<Admission>, revisions: Option<&[Revision]>) -> ReviewResponse {
        let (workload, decision, admission) = match (&self.subject, &admission) {
            (Subject::Probe, _) => {
                return ReviewResponse { patch: vec![self.annotate(PROBE, "seen")], ..ReviewResponse::default() };
            }
            (Subject::Other, _) | (_, None) => return ReviewResponse::default(),
            (Subject::Service(name, service), Some(admission)) => {
                return ReviewResponse {
                    warnings: warnings::about_service(admission, name, service),
                    ..ReviewResponse::default()
                };
            }
            (Subject::Create(new), Some(admission)) => (new, admission.create(new), admission),
            (Subject::Update { new, old }, Some(admission)) => (new, admission.update(new, old, revisions), admission),
            (Subject::CreatePod { pod, controller, parent }, Some(admission)) => {
                let parent = parent.as_ref().map(|(kind, name)| (*kind, name.as_str()));
                (pod, admission.create_pod(pod, controller, parent), admission)
            }
        };
        let warnings = warnings::about_workload(admission, workload, self.old(), decision);
        let patch = self.patch_for(decision, workload);
        let is_carried_over = self.old().is_some_and(|old| old.links_field.is_off());
        let has_reader = !matches!(&self.subject, Subject::CreatePod { pod, .. } if pod.controlled_by.is_some());
        let is_news = decision == Decision::Disable && !patch.is_empty() && !is_carried_over && has_reader;
        let notice = is_news.then(|| {
            let way_back = if workload.kind == Kind::Pod {
                format!("annotate it with {IGNORE}=true")
            } else {
                "set it to true".into()
            };
            let field = workload.path("spec.enableServiceLinks");
            format!("{field}: servicelinks set this to false. If the program reads a Service's variables, {way_back}.")
        });
        let findings = warnings.iter().map(|finding| format!("{}: {}", finding.path, finding.message));
        ReviewResponse {
            patch,
            needs_revisions: decision == Decision::NeedsRevisions,
            warnings: notice.into_iter().chain(findings).collect(),
        }
    }

    fn patch_for(&self, decision: Decision, workload: &Workload) -> Vec<Value> {
        let field = || workload.kind.pointer("spec.enableServiceLinks");
        let remove_field = || json!({"op": "remove", "path": field()});
        let has_room_for_annotation =
            workload.changed_annotation.is_some() || self.annotation_bytes <= MOST_ANNOTATION_BYTES;
        match decision {
            Decision::Abstain | Decision::NeedsRevisions => Vec::new(),
            Decision::Disable | Decision::Restore(AdmissionCause::Dependency) if !has_room_for_annotation => Vec::new(),
            Decision::Disable => {
                // A field that is carried over keeps the time at which it was first set.
                let carried_over =
                    self.old().filter(|old| old.links_field.is_off()).and_then(|old| old.changed_annotation.as_ref());
                let changed_at =
                    carried_over.map_or_else(|| crate::api::changed_at(jiff::Timestamp::now()), Str::to_string);
                vec![json!({"op": "add", "path": field(), "value": false}), self.annotate(CHANGED, &changed_at)]
            }
            Decision::Restore(AdmissionCause::Dependency) if workload.links_field.is_off() => {
                vec![remove_field(), self.annotate(CHANGED, RESTORED_FOR_DEPENDENCY)]
            }
            Decision::Restore(AdmissionCause::Dependency) => vec![self.annotate(CHANGED, RESTORED_FOR_DEPENDENCY)],
            Decision::Restore(AdmissionCause::OwnersUndo) => {
                vec![remove_field(), self.annotate(CHANGED, RESTORED_FOR_UNDO)]
            }
            Decision::Restore(AdmissionCause::LaterWebhook) => {
                vec![remove_field(), json!({"op": "remove", "path": annotation_path(CHANGED)})]
            }
        }
    }

    fn annotate(&self, key: &str, value: &str) -> Value {
        if self.annotation_bytes > 0 {
            json!({"op": "add", "path": annotation_path(key), "value": value})
        } else {
            json!({"op": "add", "path": "/metadata/annotations", "value": {key: value}})
        }
    }

    pub fn answer(&self, outcome: ReviewResponse) -> Value {
        let warnings: Vec<_> = outcome.warnings.iter().take(MAX_WARNINGS).map(|text| warning(text)).collect();
        let mut response = json!({"uid": self.uid, "allowed": true, "warnings": warnings});
        if !outcome.patch.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(Value::from(outcome.patch).to_string()).into();
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

fn annotation_path(key: &str) -> String {
    format!("/metadata/annotations/{}", key.replace('/', "~1"))
}

/// The API server drops a warning with a control character in it.
fn warning(text: &str) -> String {
    let text = text.replace(char::is_control, " ");
    if text.len() <= WARNING_BYTES {
        text
    } else {
        format!("{}...", &text[..text.floor_char_boundary(WARNING_BYTES - 3)])
    }
}

fn subject(request: &ReviewRequest) -> Option<Subject> {
    let resource =
        Resource::of(&request.kind.api_version(), &request.kind.kind).filter(|_| request.sub_resource.is_empty())?;
    let (object, is_create) = (request.object?, request.operation == "CREATE");
    let workload = |object: &RawValue| {
        if let Record::Workload(workload) = ingest_json(resource, object.get().as_bytes()).ok()?.0.record {
            Some(workload)
        } else {
            None
        }
    };
    match resource {
        Resource::Report if request.options["dryRun"].is_array() => Some(Subject::Probe),
        // Our own patches must pass as they are.
        _ if request.options["fieldManager"] == NAME => None,
        Resource::Service => match ingest_json(resource, object.get().as_bytes()).ok()?.0 {
            crate::inventory::Item { name, record: Record::Service(linked, ..), .. } => {
                Some(Subject::Service(name, linked?))
            }
            _ => None,
        },
        Resource::Workload(Kind::Pod) if is_create => pod(object),
        Resource::Workload(_) if is_create => Some(Subject::Create(workload(object)?)),
        Resource::Workload(kind) if request.operation == "UPDATE" && Kind::MUTABLE.contains(&kind) => {
            Some(Subject::Update { new: workload(object)?, old: workload(request.old_object?)? })
        }
        _ => None,
    }
}

fn pod(object: &RawValue) -> Option<Subject> {
    let (pod, meta) = pod_as_workload(object.get().as_bytes(), |_| Vec::new()).ok()?;
    let (meta, mut pod) = (&meta, Box::new(pod));
    // Only an apply shows that a Pod's `true` was chosen, and not filled in.
    let is_chosen = pod.is_field_in_manifest
        || meta.managed_fields.iter().any(|entry| entry.operation == "Apply" && entry.owns_links());
    // For the same reason, its creator seems to manage the `false` that our first call has set.
    pod.links_field = match pod.links_field {
        LinksField::RevivedFalse => LinksField::OurFalse,
        off if off.is_off() => off,
        _ if is_chosen => LinksField::True,
        _ => LinksField::Unset,
    };
    let parent =
        match meta.controller().and_then(|owner| Some((Resource::of(&owner.api_version, &owner.kind)?, &owner.name))) {
            Some((Resource::Workload(kind), name)) => Some((kind, name.clone())),
            // A Deployment's ReplicaSet is named after it. Any other belongs to another controller.
            Some((Resource::ReplicaSet, name)) => {
                let deployment = |hash: &Str| {
                    name.strip_suffix(hash.as_str()).and_then(|name| name.strip_suffix('-')).unwrap_or_default().into()
                };
                meta.labels.get("pod-template-hash").map(|hash| (Kind::Deployment, deployment(hash)))
            }
            _ => None,
        };
    Some(Subject::CreatePod { pod, controller: Controller::of_pod(meta), parent })
}
