//! `scan` as SARIF 2.1.0, for code scanning.

use std::io::{self, Write};

use serde_json::{Value, json};
use strum::VariantArray;

use super::clean;
use crate::api::finding::Rule;
use crate::cli::scan::Scan;
use crate::cluster::paths::PATH_SEGMENT;

/// In SARIF's plain text, brackets start a link and braces a placeholder.
fn message(text: &str) -> Value {
    json!({"text": clean(text).replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}")})
}

fn uri(file: &str) -> String {
    let path = file
        .trim_start_matches("./")
        .split('/')
        .map(|segment| percent_encoding::utf8_percent_encode(segment, PATH_SEGMENT).to_string())
        .collect::<Vec<_>>()
        .join("/");
    if path.starts_with('/') { format!("file://{path}") } else { path }
}

pub fn write(scan: &Scan, out: &mut impl Write) -> io::Result<()> {
    let rules = Rule::VARIANTS.iter().map(|rule| json!({"id": rule, "shortDescription": {"text": rule.summary()}}));
    let results = scan.findings().map(|(namespace, finding)| {
        let name = clean(format_args!("{namespace}/{}/{}/{}", finding.kind, finding.name, finding.path));
        let mut location = json!({"logicalLocations": [{"fullyQualifiedName": name, "kind": "resource"}]});
        if let Some(source) = &finding.source {
            location["physicalLocation"] = json!({"artifactLocation": {"uri": uri(&source.file)}, "region": {"startLine": source.line}});
        }
        json!({
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": message(&format!("{} {}: {}", finding.kind, finding.name, finding.message)),
            "locations": [location],
            "partialFingerprints": {"servicelinks/v1": format!("{:016x}", crate::api::digest(&(namespace, finding.identity())))},
        })
    });
    let troubles = [("error", &scan.snapshot.errors), ("warning", &scan.snapshot.warnings)];
    let notifications = troubles
        .iter()
        .flat_map(|(level, texts)| texts.iter().map(move |text| json!({"level": level, "message": message(text)})));
    let run = json!({
        "tool": {"driver": {"name": "servicelinks", "version": env!("CARGO_PKG_VERSION"), "rules": Value::from_iter(rules)}},
        "invocations": [{"executionSuccessful": scan.snapshot.errors.is_empty(), "toolExecutionNotifications": Value::from_iter(notifications)}],
        "results": Value::from_iter(results),
    });
    super::json(
        &json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}),
        out,
    )
}
