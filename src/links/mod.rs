//! The kubelet's rules: which variables a Service gives, what they cost, how `$(VAR)` expands,
//! and how a link's name is recognised in text. Pure.

pub mod environment;
pub mod expand;
pub mod references;
pub mod services;
pub mod variables;

/// Most names fit inline, which is what keeps the inventory small.
pub type Str = compact_str::CompactString;

/// Other people's test data, where `SERVICELINKS_CORPUS` names a folder of it.
#[cfg(test)]
pub fn corpus(file: &str) -> Option<serde_json::Value> {
    let Some(root) = std::env::var_os("SERVICELINKS_CORPUS") else {
        eprintln!("skipped: SERVICELINKS_CORPUS is not set");
        return None;
    };
    Some(serde_json::from_slice(&std::fs::read(std::path::Path::new(&root).join(file)).unwrap()).unwrap())
}
