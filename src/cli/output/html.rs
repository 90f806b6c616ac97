//! `scan` as one page that has no script and loads nothing from outside.

use std::fmt::Display;
use std::io::{self, Write};

use super::sanitize;
use super::sections::{TeamReport, Totals, counted, filled_cells};
use crate::api::finding::Finding;
use crate::api::report::Level;
use crate::checks::namespace::thousands;
use crate::cli::overview::{ListedWorkload, Overview};
use crate::report::{Advice, Plan};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>Service links</title>"#;

const LEAD: &str = "Kubernetes gives each container variables for every Service in its namespace. These workloads still get \
    them, and this is what each needs in order to do without.";

/// The other namespaces are folded away.
const NAMESPACES_SHOWN: usize = 12;

fn escape(text: impl Display) -> String {
    html_escape::encode_quoted_attribute(&sanitize(text)).into_owned()
}

pub fn write(scan: &Overview, out: &mut impl Write) -> io::Result<()> {
    let team_report = TeamReport::new(scan);
    writeln!(out, "{HEAD}\n<style>\n{}</style>", include_str!("report.css"))?;
    writeln!(out, r#"<h1>Service links</h1><p class="lead">{LEAD}</p><div class="totals">"#)?;
    for (label, count) in Totals::of(scan).labelled() {
        writeln!(out, "<div><b>{}</b>{label}</div>", thousands(count as i64))?;
    }
    writeln!(out, "</div>")?;
    for problem in scan.snapshot.errors.iter().chain(&scan.snapshot.warnings) {
        writeln!(out, r#"<p><span class="tag warning">Incomplete</span> {}</p>"#, escape(problem))?;
    }
    if !team_report.failed.is_empty() || !team_report.findings.is_empty() {
        writeln!(out, r#"<h2>Failures and findings</h2><ul class="list">"#)?;
        for entry in &team_report.failed {
            write_workload(*entry, &[], out)?;
        }
        for (namespace, Finding { severity, kind, name, message, .. }) in &team_report.findings {
            let object = escape(format_args!("{}/{name}", kind.to_ascii_lowercase()));
            let (namespace, message) = (escape(namespace), escape(message));
            writeln!(
                out,
                r#"<li><b>{object}</b> <small>{namespace}</small> <span class="tag {severity}">{severity}</span><p>{message}</p>"#
            )?;
        }
        writeln!(out, "</ul>")?;
    }
    writeln!(out, "<h2>Namespaces <small>A full bar is the level Critical</small></h2>")?;
    let (first, rest) = scan.plans.split_at(scan.plans.len().min(NAMESPACES_SHOWN));
    write_sizes(first, out)?;
    if !rest.is_empty() {
        writeln!(out, "<details><summary>{}</summary>", counted(rest.len(), "more namespace"))?;
        write_sizes(rest, out)?;
        writeln!(out, "</details>")?;
    }
    if team_report.teams.len() > 1 {
        writeln!(out, "<h2>What is left to do</h2><nav>")?;
        for (index, (title, entries)) in team_report.teams.iter().enumerate() {
            writeln!(out, r##"<a href="#list-{index}">{} ({})</a>"##, escape(title), entries.len())?;
        }
        writeln!(out, "</nav>")?;
    }
    for (index, (title, entries)) in team_report.teams.iter().enumerate() {
        let count = counted(entries.len(), "workload");
        writeln!(out, r#"<h2 id="list-{index}">{} <small>{count}</small></h2><ul class="list">"#, escape(title))?;
        for entry in entries {
            write_workload(*entry, team_report.findings_of(*entry), out)?;
        }
        writeln!(out, "</ul>")?;
    }
    writeln!(out, "</html>")
}

fn write_sizes(plans: &[Plan], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, r#"<ul class="list sizes">"#)?;
    for Plan { report, .. } in plans {
        let tone = match report.level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Critical | Level::OverLimit => "error",
        };
        let (name, percent, variables) = (escape(&report.name), filled_cells(report, 100), thousands(report.variables));
        write!(out, r#"<li><b>{name}</b><div class="bar {tone}"><i style="width: {percent}%"></i></div>"#)?;
        writeln!(
            out,
            "<small>{}: {variables} variables, {}/{} exposed</small>",
            report.level,
            report.exposed,
            report.workloads.len()
        )?;
    }
    writeln!(out, "</ul>")
}

fn write_workload(entry: ListedWorkload, findings: &[&Finding], out: &mut impl Write) -> io::Result<()> {
    let tone = match (entry.has_failed(), entry.needs_a_person()) {
        (true, _) => "error",
        (false, true) => "warning",
        (false, false) => "",
    };
    let (target, namespace) = (escape(entry.target()), escape(entry.namespace));
    write!(
        out,
        r#"<li><b>{target}</b> <small>{namespace}</small> <span class="tag {tone}">{}</span>"#,
        entry.state_label()
    )?;
    if let Some(how) = &entry.row.failing {
        write!(out, "<p>Failing now: {}.</p>", escape(how))?;
    }
    for Finding { severity, message, .. } in findings {
        write!(out, r#"<p><span class="tag {severity}">{severity}</span> {}</p>"#, escape(message))?;
    }
    for Advice { text, command } in entry.detail.advice.parts() {
        match command {
            Some(command) => write!(out, "<p>{}:</p><pre>{}</pre>", escape(text), escape(command))?,
            None => write!(out, "<p>{}</p>", escape(text))?,
        }
    }
    writeln!(out)
}
