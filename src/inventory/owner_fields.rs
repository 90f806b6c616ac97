//! Where another project's kind has `enableServiceLinks`, by its OpenAPI schema. This is only ever advice: of several
//! paths, the schema doesn't tell which one makes a given workload.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::links::Str;

const FIELD: &str = "enableServiceLinks";
/// How the paths of pod templates with no schema end. Any other `template` may be of anything.
const POD_TEMPLATES: [&str; 4] = [".podTemplate", "spec.template", ".driver.template", ".executor.template"];
/// A kind with more than this is no help to a reader.
const MOST_PATHS: usize = 12;

/// The paths in each kind, by its apiVersion and its name. A list in a path is written `[]`.
pub type OwnerFields = BTreeMap<(Str, Str), Vec<String>>;

/// `document` is the OpenAPI document of the kind's group and version. `None` if it says nothing of the kind's spec.
pub fn paths_in(document: &Value, kind: &str) -> Option<Vec<String>> {
    let is_of_kind = |schema: &&Value| {
        schema["x-kubernetes-group-version-kind"]
            .as_array()
            .is_some_and(|kinds| kinds.iter().any(|one| one["kind"] == kind))
    };
    let spec = &document["components"]["schemas"].as_object()?.values().find(is_of_kind)?["properties"]["spec"];
    spec["properties"].as_object()?;
    let mut paths = Vec::new();
    walk(spec, "spec", &mut paths);
    paths.sort_by_key(String::len);
    Some(paths)
}

/// The JSON parser has limited the schema's depth.
fn walk(schema: &Value, path: &str, paths: &mut Vec<String>) {
    const LONGEST_PATH: usize = 300;
    if paths.len() >= MOST_PATHS || path.len() > LONGEST_PATH {
        return;
    }
    let name = path.rsplit('.').next().unwrap_or_default();
    let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true && schema["properties"].is_null();
    if name == FIELD {
        paths.push(path.into());
    } else if is_open && POD_TEMPLATES.iter().any(|end| path.ends_with(end)) {
        paths.push(format!("{path}.spec.{FIELD}"));
    } else if schema["items"].is_object() {
        walk(&schema["items"], &format!("{path}[]"), paths);
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        walk(property, &format!("{path}.{name}"), paths);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_the_field_and_pod_templates_with_no_schema() {
        let open = json!({"x-kubernetes-preserve-unknown-fields": true});
        for (spec, expected) in [
            (json!({"properties": {FIELD: {}}}), Some(vec!["spec.enableServiceLinks"])),
            (
                json!({"properties": {"sets": {"items": {"properties": {"podTemplate": open}}}}}),
                Some(vec!["spec.sets[].podTemplate.spec.enableServiceLinks"]),
            ),
            (json!({"properties": {"alerts": {"properties": {"template": open}}}}), Some(vec![])),
            (open.clone(), None),
        ] {
            let schema = json!({"x-kubernetes-group-version-kind": [{"kind": "A"}], "properties": {"spec": spec}});
            let paths = paths_in(&json!({"components": {"schemas": {"a": schema}}}), "A");
            assert_eq!(json!(paths), json!(expected), "{spec}");
        }
    }
}
