//! Which files of a folder are read.

use std::path::{Component, Path};

use glob::{MatchOptions, Pattern};
use walkdir::DirEntry;

/// A path that the user named is never taken as hidden, even if it starts with a dot.
pub fn is_hidden(entry: &DirEntry) -> bool {
    entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
}

/// A path that the user named is read whatever its name, and may be a pipe. In a folder, only manifests are read.
pub fn should_read(entry: &DirEntry) -> bool {
    if entry.depth() == 0 {
        !entry.file_type().is_dir()
    } else {
        entry.file_type().is_file() && has_manifest_extension(entry.path())
    }
}

fn has_manifest_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// The folder of the Helm chart that has this file among its templates.
pub fn chart_of(path: &Path) -> Option<&Path> {
    let charts = path.ancestors().skip(1).filter(|folder| folder.ends_with("templates")).filter_map(Path::parent);
    charts.into_iter().find(|chart| chart.join("Chart.yaml").is_file())
}

pub fn is_kustomization(file: &str) -> bool {
    ["kustomization.yaml", "kustomization.yml", "Kustomization"].iter().any(|name| Path::new(file).ends_with(name))
}

/// A pattern for files and folders to leave out. As in `.gitignore`, it need not start at the top.
#[derive(Clone)]
pub struct Exclusion(Pattern);

impl std::str::FromStr for Exclusion {
    type Err = glob::PatternError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Pattern::new(text.trim_start_matches("./").trim_matches('/')).map(Self)
    }
}

impl Exclusion {
    /// Whether it matches the path, or a folder above it. The first `outside` folders don't count.
    pub fn covers(&self, path: &Path, outside: usize) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let names = path.components().filter(|part| !matches!(part, Component::CurDir | Component::RootDir));
        let names: Vec<_> = names.map(|name| name.as_os_str().to_string_lossy()).collect();
        let mut runs = (0..names.len()).flat_map(|start| (start.max(outside)..names.len()).map(move |end| start..=end));
        runs.any(|run| self.0.matches_with(&names[run].join("/"), options))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusion_covers_what_it_would_in_gitignore() {
        for (pattern, path, expected) in [
            ("charts", "./deploy/charts/web/a.yaml", true),
            ("./deploy/charts/", "deploy/charts/a.yaml", true),
            ("/repo/deploy", "/repo/deploy/a.yaml", true),
            ("*.test.yaml", "deploy/a.test.yaml", true),
            ("**/templates/**", "charts/web/templates/a.yaml", true),
            ("deploy/*.yaml", "deploy/web/a.yaml", false),
            ("chart", "deploy/charts/a.yaml", false),
        ] {
            assert_eq!(pattern.parse::<Exclusion>().unwrap().covers(Path::new(path), 0), expected, "{pattern} {path}");
        }
    }
}
