//! The record of one workload.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::Labels;
use super::object::{Meta, WorkloadObject, fingerprint};
use super::pod::Pod;
use super::rollout::RolloutStatus;
use crate::api::finding::Finding;
use crate::api::policy::Kind;
use crate::api::{self, NAME};
use crate::links::Str;

/// The value of `enableServiceLinks`, and whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Unset,
    On,
    /// `false`, set by us and adopted by nobody. The only one that we ever remove.
    Ours,
    /// `false`, with our annotation, but written by someone else and in no manifest:
    /// what `kubectl rollout undo` to a revision of ours leaves.
    Revived,
    /// `false`, and the owner's.
    Theirs,
}

impl Setting {
    pub fn is_off(self) -> bool {
        !matches!(self, Self::Unset | Self::On)
    }
}

/// Our entry in `managedFields`, for as long as it makes the owner's server-side apply conflict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claim {
    pub index: usize,
    pub is_only_entry: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub kind: Kind,
    pub name: Str,
    pub uid: Str,
    pub version: u64,
    pub generation: i64,
    pub labels: Labels,
    /// The pods' selector, as a query.
    pub selector: Str,
    pub template: u64,
    pub setting: Setting,
    /// The value of our annotation.
    pub mark: Option<Str>,
    pub claim: Option<Claim>,
    pub ignored: bool,
    pub paused: bool,
    pub deleting: bool,
    pub retry: Option<Str>,
    /// The controlling owner, as `Kind/name`.
    pub owner: Option<Str>,
    /// Where an explicit `true` comes from.
    pub author: Option<Box<str>>,
    pub status: RolloutStatus,
    pub pod: Pod,
    /// Field checks, made on arrival since the fields are not kept.
    pub notes: Box<[Finding]>,
}

impl Workload {
    pub fn new(kind: Kind, object: &WorkloadObject, notes: Vec<Finding>) -> Self {
        let meta = &object.metadata;
        let template = &object.spec.innermost().template;
        let field = template.spec.as_ref().and_then(|spec| spec.enable_service_links);
        let on_template = template.metadata.as_ref().and_then(|meta| meta.annotations.as_ref()?.get(api::IGNORE));
        let ours = meta.managed_fields.iter().position(|entry| entry.manager == NAME && entry.owns_links());
        Self {
            kind,
            name: meta.any_name().clone(),
            uid: meta.uid.clone(),
            version: meta.version(),
            generation: meta.generation,
            labels: Labels::new(&meta.labels),
            selector: query(&object.spec.selector),
            template: fingerprint(template),
            setting: setting(kind, field, meta),
            mark: meta.annotation(api::CHANGED).map(Into::into),
            claim: ours.map(|index| Claim { index, is_only_entry: meta.managed_fields.len() == 1 }),
            ignored: [meta.annotation(api::IGNORE), on_template.map(String::as_str)].contains(&Some("true")),
            paused: object.spec.paused,
            deleting: meta.deletion_timestamp.is_some(),
            retry: meta.annotation(api::RETRY).map(Into::into),
            owner: meta.controller().map(|owner| format!("{}/{}", owner.kind, owner.name).into()),
            author: (field == Some(true)).then(|| author(meta)).flatten().map(Into::into),
            status: RolloutStatus::new(kind, object),
            pod: Pod::new(template),
            notes: notes.into(),
        }
    }
}

fn setting(kind: Kind, field: Option<bool>, meta: &Meta) -> Setting {
    match field {
        None => Setting::Unset,
        // A stored Pod always has the field: its `true` is most likely the default.
        Some(true) if kind == Kind::Pod && !meta.uid.is_empty() => Setting::Unset,
        Some(true) => Setting::On,
        Some(false) if meta.annotation(api::CHANGED).is_none() || is_last_applied(kind, meta) => Setting::Theirs,
        Some(false) => {
            let others = meta.managed_fields.iter().filter(|entry| entry.manager != NAME && entry.owns_links());
            match others.map(|entry| entry.operation == "Apply").max() {
                None => Setting::Ours,
                Some(true) => Setting::Theirs,
                Some(false) => Setting::Revived,
            }
        }
    }
}

fn is_last_applied(kind: Kind, meta: &Meta) -> bool {
    meta.applied_pod(kind.template(), "enableServiceLinks")["enableServiceLinks"].is_boolean()
}

fn author(meta: &Meta) -> Option<String> {
    let tracked = meta.annotation("argocd.argoproj.io/tracking-id").and_then(|id| id.split(':').next());
    if let Some(application) = tracked.or(meta.labels.get("argocd.argoproj.io/instance").map(Str::as_str)) {
        return Some(format!("Argo CD application {application}"));
    }
    if let Some(release) = meta.annotation("meta.helm.sh/release-name") {
        return Some(format!("Helm release {release}"));
    }
    let manager = meta.managed_fields.iter().find(|entry| entry.owns_links())?;
    Some(format!("field manager {}", manager.manager))
}

fn query(selector: &LabelSelector) -> Str {
    kube::core::Selector::try_from(selector.clone()).map(|selector| selector.to_string().into()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::inventory::object::LAST_APPLIED;

    #[test]
    fn a_false_is_ours_only_while_nobody_has_adopted_it() {
        let owns = |manager, operation| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:enableServiceLinks": {}}});
        let applied = json!({"spec": {"template": {"spec": {"enableServiceLinks": false}}}}).to_string();
        let mentioned = json!({"metadata": {"labels": {"enableServiceLinks": "x"}}}).to_string();
        for (annotations, managers, expected) in [
            (json!({}), json!([]), Setting::Theirs),
            (json!({api::CHANGED: "x"}), json!([]), Setting::Ours),
            (json!({api::CHANGED: "x"}), json!([owns(NAME, "Update")]), Setting::Ours),
            (json!({api::CHANGED: "x", LAST_APPLIED: mentioned}), json!([]), Setting::Ours),
            (json!({api::CHANGED: "x", LAST_APPLIED: applied}), json!([]), Setting::Theirs),
            (json!({api::CHANGED: "x"}), json!([owns(NAME, "Update"), owns("helm", "Apply")]), Setting::Theirs),
            (json!({api::CHANGED: "x"}), json!([owns("kubectl", "Update")]), Setting::Revived),
        ] {
            let meta = serde_json::from_value(json!({"annotations": annotations, "managedFields": managers})).unwrap();
            assert_eq!(setting(Kind::Deployment, Some(false), &meta), expected, "{annotations} {managers}");
        }
    }

    /// Ledgers hold fingerprints. If this changes, an upgrade takes every open rollout for an owner's release.
    #[test]
    fn the_fingerprint_is_stable_and_blind_to_our_field_and_to_restarts() {
        let of = |template| fingerprint(&serde_json::from_value(template).unwrap());
        let containers = json!([{"name": "app", "image": "web:1"}]);
        let plain = of(json!({"spec": {"containers": containers}}));
        assert_eq!(plain, 9_839_491_288_602_057_999);
        let meta =
            json!({"labels": {"pod-template-hash": "x"}, "annotations": {"kubectl.kubernetes.io/restartedAt": "now"}});
        assert_eq!(
            of(json!({"metadata": meta, "spec": {"containers": containers, "enableServiceLinks": false}})),
            plain
        );
        assert_ne!(of(json!({"spec": {"containers": [{"name": "app", "image": "web:2"}]}})), plain);
    }
}
