//! `scan` as SARIF 2.1.0, for code scanning.

use std::io::{self, Write};

use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};
use strum::VariantArray;

use super::sanitize;
use crate::api::finding::{Finding, Rule};
use crate::cli::scan::Scan;
use crate::cli::snapshot::Snapshot;
use crate::cluster::paths::PATH_SEGMENT;

pub fn write(scan: &Scan, out: &mut impl Write) -> io::Result<()> {
    let rules: Vec<_> =
        Rule::VARIANTS.iter().map(|rule| json!({"id": rule, "shortDescription": {"text": rule.summary()}})).collect();
    let results: Vec<_> = scan.findings().map(|(namespace, finding)| result(namespace, finding)).collect();
    let run = json!({
        "tool": {"driver": {"name": "servicelinks", "version": env!("CARGO_PKG_VERSION"), "rules": Value::Array(rules)}},
        "invocations": [invocation(&scan.snapshot)],
        "results": Value::Array(results),
    });
    let log = json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]});
    super::json(&log, out)
}

fn result(namespace: &str, finding: &Finding) -> Value {
    let name = sanitize(format_args!("{namespace}/{}/{}/{}", finding.kind, finding.name, finding.path));
    let mut location = json!({"logicalLocations": [{"fullyQualifiedName": name, "kind": "resource"}]});
    if let Some(source) = &finding.source {
        location["physicalLocation"] =
            json!({"artifactLocation": {"uri": file_uri(&source.file)}, "region": {"startLine": source.line}});
    }
    let fingerprint = crate::api::digest(&(namespace, finding.identity()));
    json!({
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": message(&format!("{} {}: {}", finding.kind, finding.name, finding.message)),
        "locations": [location],
        "partialFingerprints": {"servicelinks/v1": format!("{fingerprint:016x}")},
    })
}

/// Says how the scan itself went, as opposed to what it found.
fn invocation(snapshot: &Snapshot) -> Value {
    let mut notifications = Vec::new();
    for (level, texts) in [("error", &snapshot.errors), ("warning", &snapshot.warnings)] {
        for text in texts {
            notifications.push(json!({"level": level, "message": message(text)}));
        }
    }
    json!({"executionSuccessful": snapshot.errors.is_empty(), "toolExecutionNotifications": notifications})
}

/// Escapes brackets and braces, since in SARIF's plain text they start a link and a placeholder.
fn message(text: &str) -> Value {
    let escaped = sanitize(text)
        .replace('\\', r"\\")
        .replace('[', r"\[")
        .replace(']', r"\]")
        .replace('{', "{{")
        .replace('}', "}}");
    json!({"text": escaped})
}

fn file_uri(file: &str) -> String {
    let segments = file.trim_start_matches("./").split('/');
    let encoded: Vec<_> = segments.map(|segment| utf8_percent_encode(segment, PATH_SEGMENT).to_string()).collect();
    let path = encoded.join("/");
    if path.starts_with('/') { format!("file://{path}") } else { path }
}
