//! The hash by which a ledger entry knows its pod template.
//!
//! The hash is stored, so it is part of the ledger's format. If it changed in an upgrade, every open
//! rollout would be taken for an owner's release, and would not be rolled back if it failed.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;

/// Leaves out our field, a ReplicaSet's hash label and the stamp of `kubectl rollout restart`,
/// because none of those makes a new release.
pub fn template_hash(template: &PodTemplateSpec) -> u64 {
    let meta = template.metadata.as_ref();
    let labels = without(meta.and_then(|meta| meta.labels.as_ref()), "pod-template-hash");
    let annotations = without(meta.and_then(|meta| meta.annotations.as_ref()), "kubectl.kubernetes.io/restartedAt");
    let mut spec = template.spec.as_ref().map(Cow::Borrowed);
    if let Some(spec) = spec.as_mut().filter(|spec| spec.enable_service_links.is_some()) {
        spec.to_mut().enable_service_links = None;
    }
    crate::api::digest(&(labels, annotations, spec))
}

fn without<'a>(map: Option<&'a BTreeMap<String, String>>, key: &str) -> Vec<(&'a String, &'a String)> {
    map.into_iter().flatten().filter(|(name, _)| *name != key).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn hash_of(template: Value) -> u64 {
        template_hash(&serde_json::from_value(template).unwrap())
    }

    fn large_template() -> Value {
        serde_saphyr::from_str(include_str!("testdata/large-template.yaml")).unwrap()
    }

    /// If an upgrade of `k8s-openapi` fails this test, keep the old hash. Don't change the numbers.
    #[test]
    fn the_hash_is_the_one_that_released_ledgers_hold() {
        let small = json!({"spec": {"containers": [{"name": "app", "image": "web:1"}]}});
        assert_eq!(hash_of(small), 9_839_491_288_602_057_999);
        assert_eq!(hash_of(large_template()), 3_139_296_834_451_598_646);
    }

    #[test]
    fn every_field_of_the_large_template_reaches_the_hash() {
        let parsed: PodTemplateSpec = serde_json::from_value(large_template()).unwrap();
        assert_eq!(json!(parsed), large_template());
    }

    /// The hash covers the fields that `k8s-openapi` knows. When an upgrade teaches it one that clusters
    /// already store, the hash of every template with that field changes, so it must be left out above.
    #[test]
    fn the_hash_covers_the_fields_that_it_did_when_ledgers_were_released() {
        let schema = json!(schemars::schema_for!(k8s_openapi::api::core::v1::PodSpec));
        let types = schema["$defs"].as_object().unwrap().values().chain([&schema]);
        let mut fields: Vec<_> =
            types.filter_map(|of| of["properties"].as_object()).flat_map(|all| all.keys()).collect();
        fields.sort();
        assert_eq!((fields.len(), crate::api::digest(&fields)), (530, 5_923_142_873_671_215_872));
    }

    #[test]
    fn our_field_and_a_restart_are_no_release() {
        let mut template = large_template();
        template["spec"]["enableServiceLinks"] = false.into();
        template["metadata"]["labels"]["pod-template-hash"] = "5d9c7b".into();
        template["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] = "2026-01-01T00:00:00Z".into();
        assert_eq!(hash_of(template), hash_of(large_template()));
    }

    #[test]
    fn a_new_image_is_a_release() {
        let mut template = large_template();
        template["spec"]["containers"][0]["image"] = "registry.example/shop/checkout:4.13.0".into();
        assert_ne!(hash_of(template), hash_of(large_template()));
    }
}
