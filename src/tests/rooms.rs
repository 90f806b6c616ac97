//! The order of the modules, as `docs/architecture.md` gives it.

use std::collections::BTreeSet;
use std::path::Path;

use walkdir::WalkDir;

/// The first column of the page's table of modules.
fn documented_order() -> Vec<String> {
    let page = std::fs::read_to_string("docs/architecture.md").unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| `src/` |")).skip(2);
    rows.map_while(|row| Some(row.strip_prefix("| `")?.split_once('`')?.0.to_string())).collect()
}

/// The text of each of a module's files, up to its tests.
fn product_code(module: &str) -> Vec<(String, String)> {
    let is_test = |name: &str| ["tests.rs", "simulator", "snapshots", "testdata"].contains(&name);
    let entries = WalkDir::new(Path::new("src").join(module)).into_iter();
    let mut files = Vec::new();
    for entry in entries.filter_entry(|entry| !is_test(&entry.file_name().to_string_lossy())).map(Result::unwrap) {
        if entry.file_type().is_file() {
            let text = std::fs::read_to_string(entry.path()).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            files.push((entry.path().display().to_string(), code.to_string()));
        }
    }
    files
}

#[test]
fn the_page_lists_every_module() {
    let names = std::fs::read_dir("src").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let modules: BTreeSet<_> = names.filter(|name| name != "main.rs" && name != "tests").collect();
    assert_eq!(modules, documented_order().into_iter().collect());
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let order = documented_order();
    let mut faults = Vec::new();
    for (index, module) in order.iter().enumerate() {
        for (file, code) in product_code(module) {
            for path in code.split("crate::").skip(1) {
                let imported: String = path.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
                if !order[..=index].contains(&imported) {
                    faults.push(format!("{file} uses crate::{imported}"));
                }
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}
