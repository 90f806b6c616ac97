//! `scan` for a person: the namespaces at a glance, then what needs attention in each.

use std::collections::HashMap;
use std::io::{self, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

use super::{align, clean};
use crate::api::finding::{Finding, Severity};
use crate::api::report::{Level, NamespaceReport, State};
use crate::checks::namespace::thousands;
use crate::cli::scan::Scan;
use crate::plan::Plan;

/// How many workloads, and how many findings, a namespace shows without `--verbose`.
const SHOWN: usize = 8;
const BAR: i64 = 20;
const WIDTH: usize = 100;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();

struct Page<'a, W> {
    out: &'a mut W,
    has_colour: bool,
    shown: usize,
    is_cut: bool,
}

pub fn write(scan: &Scan, verbose: bool, out: &mut impl Write) -> io::Result<()> {
    let has_colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
    let mut page = Page { out, has_colour, shown: if verbose { usize::MAX } else { SHOWN }, is_cut: false };
    page.overview(&scan.plans)?;
    for plan in &scan.plans {
        page.namespace(plan, verbose || scan.plans.len() == 1)?;
    }
    if !scan.cluster_findings.is_empty() {
        writeln!(page.out, "\n{}", page.paint(BOLD, "Outside namespaces"))?;
        page.findings(&scan.cluster_findings)?;
    }
    let count = |severity| scan.findings().filter(|(_, finding)| finding.severity == severity).count();
    let more = if page.is_cut { " Use --verbose to see everything." } else { "" };
    writeln!(
        page.out,
        "\nErrors: {}. Warnings: {}. Notes: {}.{more}",
        count(Severity::Error),
        count(Severity::Warning),
        count(Severity::Note)
    )?;
    if scan.plans.iter().any(|plan| plan.report.bytes_estimated) {
        writeln!(page.out, "~ Some Services have no cluster IP yet; bytes assume the longest IPv4 address.")?;
    }
    Ok(())
}

/// Full at the critical threshold, with a tick at the warning one.
fn bar(report: &NamespaceReport) -> String {
    let limits = report.thresholds;
    let cells = |value: i64, of: i64| (value * BAR + of - 1).checked_div(of).unwrap_or(BAR);
    let filled = cells(report.variables, limits.critical).max(cells(report.bytes, limits.critical_bytes()));
    let tick = cells(limits.warning, limits.critical);
    (0..BAR).flat_map(|cell| [if cell == tick { "|" } else { "" }, if cell < filled { "█" } else { "·" }]).collect()
}

impl<W: Write> Page<'_, W> {
    fn paint(&self, style: Style, text: &str) -> String {
        if self.has_colour { format!("{style}{text}{style:#}") } else { text.into() }
    }

    fn overview(&mut self, plans: &[Plan]) -> io::Result<()> {
        let mut grid = vec![
            ["NAMESPACE", "SERVICES", "VARIABLES", "BYTES", "EXPOSED", "LEVEL", "TOWARD CRITICAL"]
                .map(String::from)
                .to_vec(),
        ];
        grid.extend(plans.iter().map(|Plan { report, .. }| {
            let bytes = format!("{}{}", if report.bytes_estimated { "~" } else { "" }, thousands(report.bytes));
            let exposed = format!("{}/{}", report.exposed, report.workloads.len());
            vec![
                clean(&report.name),
                thousands(report.services),
                thousands(report.variables),
                bytes,
                exposed,
                report.level.to_string(),
                bar(report),
            ]
        }));
        let colours = plans.iter().map(|plan| match plan.report.level {
            Level::Ok => GREEN,
            Level::Warning => YELLOW,
            Level::Critical | Level::OverLimit => RED,
        });
        for (line, colour) in align(&grid, &[1, 2, 3, 4]).iter().zip([BOLD].into_iter().chain(colours)) {
            writeln!(self.out, "{}", self.paint(colour, line))?;
        }
        Ok(())
    }

    fn namespace(&mut self, Plan { report, summary, .. }: &Plan, is_wanted: bool) -> io::Result<()> {
        let label =
            |state: State, reason: Option<_>| reason.map_or(state.to_string(), |reason| format!("{state} ({reason})"));
        let is_notable = |state| is_wanted || state < State::Pending;
        let workloads: Vec<_> = report.workloads.iter().filter(|workload| is_notable(workload.state)).collect();
        self.is_cut |= workloads.len() < report.workloads.len();
        if workloads.is_empty() && report.findings.is_empty() {
            return Ok(());
        }
        let counts: Vec<_> = summary
            .states
            .iter()
            .map(|((state, reason), count)| format!("{count} {}", label(*state, *reason)))
            .collect();
        writeln!(self.out, "\n{}  {}", self.paint(BOLD, &clean(&report.name)), counts.join(", "))?;
        let rows = workloads.iter().take(self.shown).map(|workload| {
            vec![
                clean(format_args!("{}/{}", workload.kind.lowercase(), workload.name)),
                label(workload.state, workload.reason),
                clean(&workload.message),
            ]
        });
        align(&rows.collect::<Vec<_>>(), &[]).iter().try_for_each(|line| writeln!(self.out, "  {line}"))?;
        self.more(workloads.len(), "workloads")?;
        self.findings(&report.findings)
    }

    fn findings(&mut self, findings: &[Finding]) -> io::Result<()> {
        // Findings that say the same thing of several objects are shown once.
        let (mut groups, mut group_of) = (Vec::<Vec<&Finding>>::new(), HashMap::new());
        for finding in findings {
            let at = *group_of.entry(&finding.message).or_insert(groups.len());
            match groups.get_mut(at) {
                Some(group) => group.push(finding),
                None => groups.push(vec![finding]),
            }
        }
        for group in groups.iter().take(self.shown) {
            let Some(finding) = group.first() else { continue };
            let colour = match finding.severity {
                Severity::Error => RED,
                Severity::Warning => YELLOW,
                Severity::Note => DIM,
            };
            writeln!(
                self.out,
                "\n  {}  {}",
                self.paint(colour, &finding.severity.to_string()),
                self.paint(BOLD, finding.rule.into())
            )?;
            for Finding { kind, name, path, source, .. } in group.iter().take(self.shown) {
                let place =
                    source.as_ref().map(|source| format!("  {}:{}", source.file, source.line)).unwrap_or_default();
                writeln!(
                    self.out,
                    "    {}",
                    clean(format_args!("{}/{name}  {path}{place}", kind.to_ascii_lowercase()))
                )?;
            }
            self.more(group.len(), "like this")?;
            let mut line = String::new();
            for word in clean(&finding.message).split(' ') {
                if !line.is_empty() && line.len() + word.len() > WIDTH {
                    writeln!(self.out, "   {}", std::mem::take(&mut line))?;
                }
                line.extend([" ", word]);
            }
            writeln!(self.out, "   {line}")?;
        }
        self.more(groups.len(), "kinds of finding")
    }

    fn more(&mut self, count: usize, what: &str) -> io::Result<()> {
        self.is_cut |= count > self.shown;
        if count > self.shown {
            writeln!(self.out, "  {}", self.paint(DIM, &format!("... and {} more {what}", count - self.shown)))
        } else {
            Ok(())
        }
    }
}
