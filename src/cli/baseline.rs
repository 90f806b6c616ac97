//! A baseline: the findings that a repository had when it adopted `scan`, so that only new ones fail.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Error, output};
use crate::api::finding::{Finding, Rule, Severity};
use crate::manifests::text;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 256 << 20;

/// What makes two findings the same. It has no file, no line and no position in a list, since all of those move.
#[derive(Serialize, Deserialize, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    namespace: String,
    kind: String,
    name: String,
    rule: Rule,
    path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variable: Option<String>,
}

impl Identity {
    fn new(namespace: &str, finding: &Finding) -> Self {
        let Finding { kind, name, rule, variable, .. } = finding.clone();
        Self { namespace: namespace.into(), kind, name, rule, path: without_indexes(&finding.path), variable }
    }
}

/// Turns `containers[0].env[3]` into `containers[].env[]`. A key in brackets stays.
fn without_indexes(path: &str) -> String {
    let parts = path.split('[').map(|part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        if rest.starts_with(']') { rest } else { part }
    });
    parts.into_iter().collect::<Vec<_>>().join("[")
}

#[derive(Serialize, Deserialize)]
struct BaselineEntry {
    #[serde(flatten)]
    identity: Identity,
    severity: Severity,
    count: u32,
}

#[derive(Serialize, Deserialize)]
struct BaselineFile<F> {
    version: u32,
    findings: F,
}

/// How many findings of each identity and severity are accepted.
#[derive(Default)]
pub struct FindingsBaseline(BTreeMap<(Identity, Severity), u32>);

impl FindingsBaseline {
    pub fn of<'a>(findings: impl Iterator<Item = (&'a str, &'a Finding)>) -> Self {
        let mut baseline = Self::default();
        for (namespace, finding) in findings {
            baseline.add(Identity::new(namespace, finding), finding.severity, 1);
        }
        baseline
    }

    fn add(&mut self, identity: Identity, severity: Severity, count: u32) {
        let total = self.0.entry((identity, severity)).or_default();
        *total = total.saturating_add(count);
    }

    pub fn len(&self) -> u64 {
        self.0.values().map(|count| u64::from(*count)).sum()
    }

    /// Whether it accepts the finding. Each entry accepts only its count of them, and none that has become worse.
    pub fn take(&mut self, namespace: &str, finding: &Finding) -> bool {
        let identity = Identity::new(namespace, finding);
        let as_bad_or_worse = self.0.range_mut((identity.clone(), finding.severity)..=(identity, Severity::Error));
        let Some(count) = as_bad_or_worse.map(|(_, count)| count).find(|count| **count > 0) else { return false };
        *count -= 1;
        true
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let unusable = |cause: String| Error::Input(format!("--baseline {}: {cause}", path.display()));
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| std::io::copy(&mut std::io::Read::take(file, MAX_BYTES + 1), &mut bytes));
        if read.map_err(|error| unusable(error.to_string()))? > MAX_BYTES {
            return Err(unusable(format!("larger than {} MiB", MAX_BYTES >> 20)));
        }
        Self::parse(&text::decode(&bytes)).map_err(unusable)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let explain = |error| format!("not a file that --write-baseline wrote: {error}");
        let BaselineFile { version, .. } =
            serde_json::from_str::<BaselineFile<serde::de::IgnoredAny>>(text).map_err(explain)?;
        if version != VERSION {
            return Err(format!("it has version {version}, and this release reads version {VERSION}"));
        }
        let mut baseline = Self::default();
        for entry in serde_json::from_str::<BaselineFile<Vec<BaselineEntry>>>(text).map_err(explain)?.findings {
            baseline.add(entry.identity, entry.severity, entry.count);
        }
        Ok(baseline)
    }

    /// The entries are sorted, so that the file changes only where the findings do.
    pub fn write(self, path: &Path) -> Result<(), Error> {
        let entries =
            self.0.into_iter().map(|((identity, severity), count)| BaselineEntry { identity, severity, count });
        let mut bytes = Vec::new();
        output::json(
            &BaselineFile { version: VERSION, findings: entries.into_iter().collect::<Vec<_>>() },
            &mut bytes,
        )?;
        std::fs::File::create(path)
            .and_then(|mut file| file.write_all(&bytes))
            .map_err(|error| Error::Input(format!("--write-baseline {}: {error}", path.display())))
    }
}
