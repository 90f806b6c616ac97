//! An AdmissionReview in, and one out. The answer is a JSON patch of our two fields, so whatever
//! our types don't know survives.

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::policy::Kind;
use crate::api::{CHANGED, NAME, PROBE, RETURNED};
use crate::checks::ingest::{ingest, workload_object};
use crate::controller::Options;
use crate::inventory::resource::Resource;
use crate::inventory::workload::{LinksField, Workload};
use crate::inventory::{Inventory, Record};
use crate::links::Str;
use crate::links::variables::LinkedService;
use crate::plan::admit::{Decision, Desk};
use crate::plan::evidence::Revision;

/// The API server cuts warnings to this length once there are 4,096 characters of them.
const WARNING_BYTES: usize = 256;
const WARNINGS: usize = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    api_version: Str,
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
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
    Workload(Box<Workload>, Option<Box<Workload>>),
    /// With the watched workload that it comes from.
    Pod(Box<Workload>, Option<(Kind, Str)>),
}

pub struct Review {
    uid: Str,
    namespace: Str,
    subject: Subject,
    has_annotations: bool,
}

#[derive(Default)]
pub struct Outcome {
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
        let has_annotations = annotated.is_some_and(|object| !object.metadata.annotations.is_empty());
        Ok(Self {
            subject: subject(&request).unwrap_or(Subject::Other),
            uid: request.uid,
            namespace: request.namespace,
            has_annotations,
        })
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn old(&self) -> Option<&Workload> {
        if let Subject::Workload(_, old) = &self.subject { old.as_deref() } else { None }
    }

    pub fn decide(&self, inventory: &Inventory, options: &Options, revisions: Option<&[Revision]>) -> Outcome {
        let mut outcome = Outcome::default();
        let desk = options
            .namespace(inventory, &self.namespace)
            .and_then(|_| Desk::new(inventory, &self.namespace, &options.settings));
        let (workload, decision) = match (&self.subject, &desk) {
            (Subject::Probe, _) => return Outcome { patch: vec![self.annotate(PROBE, "seen")], ..outcome },
            (Subject::Service(name, linked), Some(desk)) => {
                return Outcome { warnings: desk.service_warnings(name, linked), ..outcome };
            }
            (Subject::Workload(new, old), Some(desk)) => (new, desk.workload(new, old.as_deref(), revisions)),
            (Subject::Pod(pod, parent), Some(desk)) => {
                (pod, desk.pod(pod, parent.as_ref().map(|(kind, name)| (*kind, name.as_str()))))
            }
            _ => return outcome,
        };
        let field = workload.kind.pointer("spec.enableServiceLinks");
        let mut result = Workload::clone(workload);
        match decision {
            Decision::Abstain => {}
            Decision::NeedsRevisions => outcome.needs_revisions = true,
            Decision::TurnOff => {
                let now = crate::api::changed_at(jiff::Timestamp::now());
                let mark = self
                    .old()
                    .and_then(|old| old.changed_annotation.as_deref())
                    .filter(|_| self.old().is_some_and(|old| old.links_field.is_off()));
                outcome.patch = vec![
                    json!({"op": "add", "path": field, "value": false}),
                    self.annotate(CHANGED, mark.unwrap_or(&now)),
                ];
                result.links_field = LinksField::OurFalse;
            }
            Decision::GiveBack => {
                outcome.patch.extend(workload.links_field.is_off().then(|| json!({"op": "remove", "path": field})));
                outcome.patch.push(self.annotate(CHANGED, RETURNED));
                result.links_field = LinksField::Unset;
            }
            Decision::TakeOut => {
                outcome.patch = vec![
                    json!({"op": "remove", "path": field}),
                    json!({"op": "remove", "path": annotation_path(CHANGED)}),
                ];
                result.links_field = LinksField::Unset;
            }
        }
        // Scaling is no moment of a mistake, and a controller has nobody to show warnings to.
        let is_heard =
            workload.owner.is_none() && self.old().is_none_or(|old| old.template_hash != workload.template_hash);
        if let Some(desk) = desk.filter(|_| is_heard) {
            outcome.warnings = desk
                .workload_warnings(&result)
                .iter()
                .map(|finding| format!("{}: {}", finding.path, finding.message))
                .collect();
        }
        outcome
    }

    fn annotate(&self, key: &str, value: &str) -> Value {
        match self.has_annotations {
            true => json!({"op": "add", "path": annotation_path(key), "value": value}),
            false => json!({"op": "add", "path": "/metadata/annotations", "value": {key: value}}),
        }
    }

    pub fn answer(&self, outcome: Outcome) -> Value {
        let warnings: Vec<_> = outcome.warnings.iter().take(WARNINGS).map(|text| warning(text)).collect();
        let mut response = json!({"uid": self.uid, "allowed": true, "warnings": warnings});
        if !outcome.patch.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = json!(ByteString(Value::from(outcome.patch).to_string().into_bytes()));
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

/// The same type as watches read with. Each further one puts a copy of every parser in the binary.
fn reader(object: &RawValue) -> serde_json::Deserializer<serde_json::de::SliceRead<'_>> {
    serde_json::Deserializer::from_slice(object.get().as_bytes())
}

fn subject(request: &Request) -> Option<Subject> {
    let resource =
        Resource::of(&request.kind.api_version(), &request.kind.kind).filter(|_| request.sub_resource.is_empty())?;
    let (object, is_create) = (request.object?, request.operation == "CREATE");
    let workload = |object: &RawValue| {
        if let Record::Workload(workload) = ingest(resource, &mut reader(object)).ok()?.0.record {
            Some(workload)
        } else {
            None
        }
    };
    match resource {
        Resource::Report if request.options["dryRun"].is_array() => Some(Subject::Probe),
        _ if request.options["fieldManager"] == NAME => None,
        Resource::Service => match ingest(resource, &mut reader(object)).ok()?.0 {
            crate::inventory::Item { name, record: Record::Service(linked, _), .. } => {
                Some(Subject::Service(name, linked?))
            }
            _ => None,
        },
        Resource::Workload(Kind::Pod) if is_create => pod(object),
        Resource::Workload(_) if is_create => Some(Subject::Workload(workload(object)?, None)),
        Resource::Workload(kind) if request.operation == "UPDATE" && Kind::MUTABLE.contains(&kind) => {
            Some(Subject::Workload(workload(object)?, Some(workload(request.old_object?)?)))
        }
        _ => None,
    }
}

fn pod(object: &RawValue) -> Option<Subject> {
    let object = workload_object(Kind::Pod, &mut reader(object)).ok()?;
    let (meta, mut pod) = (&object.metadata, Box::new(Workload::new(Kind::Pod, &object, Vec::new())));
    // Only server-side apply shows that a Pod's `true` was chosen, and not filled in.
    let is_chosen = meta.managed_fields.iter().any(|entry| entry.operation == "Apply" && entry.owns_links());
    if !pod.links_field.is_off() {
        pod.links_field = if is_chosen { LinksField::True } else { LinksField::Unset };
    }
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
    Some(Subject::Pod(pod, parent))
}
