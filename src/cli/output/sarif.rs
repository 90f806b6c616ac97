//! `scan` as SARIF 2.1.0, for code scanning.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};
use strum::VariantArray;

use super::sanitize;
use crate::api::IGNORE_RULES;
use crate::api::finding::{Finding, Rule, SourceLocation};
use crate::cli::overview::Overview;
use crate::cli::snapshot::Snapshot;
use crate::client::paths::PATH_SEGMENT;

/// `charts_dir` is what the paths of `# Source:` comments are relative to.
pub fn write(scan: &Overview, charts_dir: Option<&Path>, out: &mut impl Write) -> io::Result<()> {
    let rules: Vec<_> = Rule::VARIANTS.iter().copied().map(rule).collect();
    let folders = Folders { working: std::env::current_dir()?, charts: charts_dir.unwrap_or(Path::new("")) };
    let results: Vec<_> = scan.findings().map(|(namespace, finding)| result(namespace, finding, &folders)).collect();
    let run = json!({
        "tool": {"driver": {"name": "servicelinks", "version": env!("CARGO_PKG_VERSION"), "rules": Value::Array(rules)}},
        "invocations": [invocation(&scan.snapshot)],
        "results": Value::Array(results),
    });
    let log = json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]});
    super::json(&log, out)
}

/// GitHub requires all three texts.
fn rule(rule: Rule) -> Value {
    let help = if rule.is_about_fields() {
        "The finding names the field and the fix. `--disable-rules fields` turns off all the rules about fields."
    } else {
        "Kubernetes gives a container variables for every Service in its namespace, unless the pod has \
         enableServiceLinks: false. The finding names the cause and the fix."
    };
    let waiver = format!("To waive the rule for one object, annotate that with {IGNORE_RULES}: {rule}");
    json!({
        "id": rule,
        "shortDescription": {"text": rule.summary()},
        "fullDescription": {"text": format!("{}. {help}", rule.summary())},
        "help": {"text": format!("{help} {waiver}")},
    })
}

struct Folders<'a> {
    working: PathBuf,
    charts: &'a Path,
}

/// GitHub refuses a result with no file, so an object of a cluster is given a path made of its names.
fn physical_location(namespace: &str, finding: &Finding, folders: &Folders) -> Value {
    let (path, line) = match &finding.source {
        // Helm doesn't say which line of a template a line of its output comes from.
        Some(SourceLocation { template: Some(template), .. }) => (folders.charts.join(template), 1),
        Some(SourceLocation { file, line, .. }) => (file.into(), *line),
        None => (PathBuf::from_iter([namespace, &finding.kind, &finding.name]), 1),
    };
    // GitHub finds a file only by its path within the repository.
    let uri = file_uri(&path.strip_prefix(&folders.working).unwrap_or(&path).to_string_lossy());
    json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line, "startColumn": 1, "endLine": line}})
}

fn result(namespace: &str, finding: &Finding, folders: &Folders) -> Value {
    let name = sanitize(format_args!("{namespace}/{}/{}/{}", finding.kind, finding.name, finding.path));
    let location = json!({
        "physicalLocation": physical_location(namespace, finding, folders),
        "logicalLocations": [{"fullyQualifiedName": name, "kind": "resource"}],
    });
    let fingerprint = crate::api::digest(&(namespace, finding.identity()));
    json!({
        "ruleId": finding.rule,
        "ruleIndex": finding.rule as usize,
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
