//! Output formats, and what they share.

pub mod patch;
pub mod sarif;
pub mod table;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::snapshot::Snapshot;

fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// Text from a manifest must not move a cursor, reorder a line or end a comment.
pub fn clean(text: impl Display) -> String {
    let mut out = String::new();
    text.to_string().chars().for_each(|c| if is_unsafe(c) { out.extend(c.escape_default()) } else { out.push(c) });
    out
}

pub fn say(level: &str, text: impl Display) {
    let _ = writeln!(io::stderr(), "{level}: {}", clean(text));
}

/// Says what the snapshot lacks. `Some` if the command could not do its job.
pub fn conclude(snapshot: &Snapshot) -> Option<ExitCode> {
    snapshot.warnings.iter().for_each(|warning| say("warning", warning));
    snapshot.errors.iter().for_each(|error| say("error", error));
    (!snapshot.errors.is_empty()).then(|| ExitCode::from(2))
}

pub fn json(value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

pub fn yaml_document(value: &impl Serialize) -> io::Result<String> {
    serde_saphyr::to_string(value).map(|text| format!("---\n{text}")).map_err(io::Error::other)
}

/// Pads cells into columns, to the left for those in `numeric`. A very long cell pushes only its own row.
pub fn align(rows: &[Vec<String>], numeric: &[usize]) -> Vec<String> {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| Some(row.get(column)?.chars().count()))
            .filter(|width| *width <= 64)
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let pad = |(column, (cell, width)): (usize, (&String, &usize))| {
        if numeric.contains(&column) { format!("{cell:>width$}") } else { format!("{cell:width$}") }
    };
    rows.iter()
        .map(|row| row.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end().into())
        .collect()
}

/// One line on a terminal, for work that takes long enough to wonder about.
pub struct Progress {
    next: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub const PERIOD: Duration = Duration::from_millis(300);

    pub fn new() -> Self {
        Self { next: io::stderr().is_terminal().then(|| Instant::now() + Self::PERIOD), is_shown: false }
    }

    pub fn show(&mut self, text: impl Display) {
        if self.next.is_some_and(|next| Instant::now() >= next) {
            (self.next, self.is_shown) = (Some(Instant::now() + Self::PERIOD), true);
            let _ = write!(io::stderr(), "\r{text}...\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
