//! `scan` as Markdown, for a ticket or a pull request.

use std::fmt::Display;
use std::io::{self, Write};

use super::sanitize;
use super::sections::{TeamReport, Totals, size_bar};
use crate::checks::namespace::thousands;
use crate::cli::overview::{ListedWorkload, Overview};
use crate::report::{Advice, Plan};

/// Escapes whatever could start markup, a link, a mention or an emoji.
fn escape(text: impl Display) -> String {
    let mut escaped = String::new();
    for c in sanitize(text).chars() {
        if r"\`*_[]<>&|#~!$@".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped.replace("://", r"\://").replace("www.", r"www\.")
}

pub fn write(scan: &Overview, out: &mut impl Write) -> io::Result<()> {
    let (totals, team_report) = (Totals::of(scan).labelled(), TeamReport::new(scan));
    writeln!(out, "# Service links\n")?;
    writeln!(out, "| {} |\n|{}", totals.map(|(label, _)| label).join(" | "), "--:|".repeat(totals.len()))?;
    writeln!(out, "| {} |", totals.map(|(_, count)| thousands(count as i64)).join(" | "))?;
    for problem in scan.snapshot.errors.iter().chain(&scan.snapshot.warnings) {
        writeln!(out, "\n> **Incomplete:** {}", escape(problem))?;
    }
    if !team_report.failed.is_empty() || !team_report.findings.is_empty() {
        writeln!(out, "\n## Failures and findings\n")?;
    }
    for entry in &team_report.failed {
        write_workload(*entry, out)?;
    }
    for (namespace, finding) in &team_report.findings {
        let object = escape(format_args!("{namespace} {}/{}", finding.kind.to_ascii_lowercase(), finding.name));
        writeln!(out, "- **{}** in {object}: {}", finding.severity, escape(&finding.message))?;
    }
    writeln!(
        out,
        "\n## Namespaces\n\n| Namespace | Variables | Exposed | Level | Toward Critical |\n|---|--:|--:|---|---|"
    )?;
    for Plan { report, .. } in &scan.plans {
        let (name, variables, bar) = (escape(&report.name), thousands(report.variables), escape(size_bar(report)));
        writeln!(
            out,
            "| {name} | {variables} | {}/{} | {} | {bar} |",
            report.exposed,
            report.workloads.len(),
            report.level
        )?;
    }
    for (title, entries) in &team_report.teams {
        writeln!(out, "\n## {}\n", escape(title))?;
        for entry in entries {
            write_workload(*entry, out)?;
            for finding in team_report.findings_of(*entry) {
                writeln!(out, "  - **{}:** {}", finding.severity, escape(&finding.message))?;
            }
        }
    }
    Ok(())
}

fn write_workload(entry: ListedWorkload, out: &mut impl Write) -> io::Result<()> {
    write!(out, "- **{}** in {}: {}.", escape(entry.target()), escape(entry.namespace), entry.state_label())?;
    if let Some(how) = &entry.row.failing {
        write!(out, " Failing now: {}.", escape(how))?;
    }
    for Advice { text, command } in entry.detail.advice.parts() {
        write!(out, " {}", escape(text))?;
        if let Some(command) = command {
            // A fence can be closed only at the start of a line, and a command is one line that starts with its name.
            write!(out, ":\n  ```sh\n  {}\n  ```\n ", sanitize(command))?;
        }
    }
    writeln!(out)
}
