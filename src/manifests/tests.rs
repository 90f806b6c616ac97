use proptest::prelude::*;
use serde_json::json;

use super::*;

fn read(bytes: impl AsRef<[u8]>) -> (Vec<Manifest>, Vec<String>) {
    let mut found = Vec::new();
    let mut on_manifest = |manifest| found.push(manifest);
    let mut reader = ManifestReader::new("default", &mut on_manifest);
    reader.read_bytes("f", bytes.as_ref());
    let errors = reader.errors;
    (found, errors)
}

const SERVICE: &str = "apiVersion: v1\nkind: Service\nmetadata:\n  name: db\nspec:\n  ports:\n  - port: 80\n";

fn utf16(bom: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("{bom}{}", SERVICE.replace('\n', "\r\n")).encode_utf16().flat_map(order).collect()
}

#[test]
fn every_spelling_of_a_manifest_gives_the_same_object() {
    let object =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": {"ports": [{"port": 80}]}});
    let texts = [
        SERVICE.to_string(),
        format!("\u{feff}---\n# Resource: x\n---\n{SERVICE}...\n--- # nothing\n---\n"),
        format!("%YAML 1.1\n---\n{SERVICE}"),
        format!("a: 1\n---\n\u{feff}{SERVICE}---\njust text\n---\n[ {{ broken\n---\napiVersion: serving.knative.dev/v1\nkind: Service\n"),
        SERVICE.replace("80", "0x50") + "status:\n",
        SERVICE.replace("80", "0120"),
        SERVICE.replace("- port: 80", "- <<: [&a {port: 80}, {port: 1}]\n    <<: *a"),
        object.to_string(),
        serde_json::to_string_pretty(&object).unwrap().replace("  ", "\t"),
        format!("{{\"emoji\": \"\\ud83d\\ude00 \\/\"}}\n{object}{{}}"),
        json!([object]).to_string(),
        format!("all: &all [{object}]\napiVersion: v1\nkind: List\nitems: *all"),
        json!({"apiVersion": "v1", "items": [{"metadata": object["metadata"], "spec": object["spec"]}], "kind": "ServiceList"}).to_string(),
        json!({"apiVersion": "v1", "items": [{"kind": "List", "apiVersion": "v1", "items": [object]}], "kind": "List"}).to_string(),
        r#"{"kind": "ServiceList", "apiVersion": "v1", "items": [{"metadata": {"name": "db"}, "spec": {"ports": [{"port": 80.0}]}}]}"#.into(),
    ];
    let encoded = [
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("\u{feff}", u16::to_be_bytes),
        [b"# caf\xe9\n", SERVICE.as_bytes()].concat(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        let (found, errors) = read(&bytes);
        let objects: Vec<_> = found.iter().map(|manifest| &manifest.object).collect();
        assert_eq!((objects, errors), (vec![&object], vec![]), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn utf16_with_no_bom_is_refused_with_what_to_do() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(read(utf16("", order)).1, ["f:1: a zero byte; save the file as UTF-8, or as UTF-16 with a BOM"]);
    }
}

#[test]
fn a_bare_scalar_has_the_type_that_kubectl_gives_it() {
    let strings = ["0-3", "0+1", "--5", "+-5", "0x-5", "0x", "1.2.3", "1:30", "10.0.0.1", "1e", "+inf"];
    let numbers = [("0", 0), ("-0x1F", -31), ("+017", 15), ("08", 8), ("0b11", 3), ("1_000", 1000), ("1e3", 1000)];
    let cases = strings.map(|text| (text, json!(text))).into_iter().chain(numbers.map(|(text, n)| (text, json!(n))));
    for (text, expected) in cases {
        assert_eq!(read(format!("{SERVICE}x: {text}\n")).0[0].object["x"], expected, "{text}");
    }
}

#[test]
fn a_real_kind_that_we_have_no_use_for_is_not_taken_for_a_misspelling() {
    let kinds = "Node Secret ServiceAccount Endpoints Event Binding LimitRange ResourceQuota ComponentStatus Config \
        PodList ControllerRevision Scale Role Route Policy Template DeploymentConfig PodSecurityPolicy";
    for kind in kinds.split(' ') {
        assert_eq!(hints::intended_kind("v1", kind), None, "{kind}");
    }
}

#[test]
fn a_field_is_traced_to_its_line() {
    let (found, _) = read(format!("# one\n---\n{SERVICE}  selector:\n    a.b/c: x\n"));
    for (path, line) in [("", 3), ("spec.ports[0].port", 9), ("spec.selector[a.b/c]", 11), ("spec.clusterIP", 7)] {
        assert_eq!(found[0].origin.lines.line_of(path), line, "{path}");
    }
}

#[test]
fn a_broken_document_is_named_and_the_rest_is_read() {
    let wide_aliases: String =
        (1..30).map(|at| format!("a{at}: &a{at} [*a{0}, *a{0}, *a{0}, *a{0}]\n", at - 1)).collect();
    let deep_aliases: String = (1..200).map(|at| format!("a{at}: &a{at} [*a{}]\n", at - 1)).collect();
    for (document, error) in [
        (SERVICE.repeat(2), "f:10: a second kind"),
        (SERVICE.replace("Service", "service"), "f:3: \"v1\" has no kind \"service\""),
        (SERVICE.replace("Service", "Servcie"), "f:3: \"v1\" has no kind \"Servcie\"; v1 has Service"),
        (SERVICE.replace("Service", "Ｓｅｒｖｉｃｅ"), "v1 has Service"),
        (SERVICE.replace("Service", "Deployments"), "apps/v1 has Deployment"),
        (SERVICE.replace(": v1", ":\u{a0}v1"), "f:2: a no-break space"),
        (format!("// ours\n{SERVICE}"), "f:2: a // comment"),
        (SERVICE.replace("80", "eighty"), "f:8: spec.ports[0].port: invalid type"),
        (SERVICE.replace("db", "{{ .Release.Name }}"), "f:5: an unrendered template"),
        (SERVICE.replace("db", "db-{{ .Release.Name }}"), "f:5: an unrendered template"),
        (format!("{{{{- if .Values.db }}}}\n{SERVICE}{{{{- end }}}}\n"), "f:2: an unrendered template"),
        (SERVICE.replace("  name: db\n", ""), "f:4: the Service has no name"),
        (SERVICE.replace("apiVersion: v1\n", ""), "f:2: the object needs both"),
        (SERVICE.replace("  name", "\tname"), "f:5: "),
        (format!("apiVersion: v1\na0: &a0 x\n{wide_aliases}"), "aliases expand"),
        (format!("apiVersion: v1\na0: &a0 x\n{deep_aliases}"), "nested more than 128"),
        (format!("apiVersion: v1\na: {}\n", "[".repeat(100_000)), "f:3: "),
        ("apiVersion: v1\na: &a [*a]\n".into(), "f:3: an alias"),
    ] {
        let (found, errors) = read(format!("---\n{document}---\n{SERVICE}"));
        assert!(found.len() == 1 && errors.len() == 1 && errors[0].contains(error), "{error}: {errors:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(400))]
    #[test]
    fn no_input_panics_or_costs_a_later_document(
        edits in prop::collection::vec((any::<prop::sample::Index>(), r#"([-:{}\[\]&*!|>"'%#<\n\t é$()_.0-9a]|9999999999999999999|-2147483648|_PORT){0,6}"#), 0..4),
        noise in prop::collection::vec(any::<u8>(), 0..64),
    ) {
        read(&noise);
        let mut text = include_str!("../../e2e/fixtures/warnings.yaml").to_string();
        for (at, insert) in edits {
            text.insert_str(text.floor_char_boundary(at.index(text.len())), &insert);
        }
        let (found, _) = read(format!("{text}\n---\n{SERVICE}"));
        prop_assert_eq!(found.last().map(|manifest| manifest.item.name.as_str()), Some("db"));
    }
}
