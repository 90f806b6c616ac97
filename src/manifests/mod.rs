//! Reads manifests as people have them. Whatever is wrong with one document is named with its
//! file and line, and the rest are still read.

mod hints;
pub mod lines;
mod text;
mod yaml;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use self::lines::Lines;
use self::yaml::Broken;
use crate::checks::ingest::ingest;
use crate::inventory::Item;
use crate::inventory::resource::Resource;

const FILE_BYTES: u64 = 1 << 30;

/// Where an object was written.
#[derive(Clone, Debug)]
pub struct Origin {
    pub file: Arc<str>,
    pub lines: Lines,
}

/// Writes `file:line`, with the object's first line.
impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.lines.first)
    }
}

pub struct Manifest {
    pub resource: Resource,
    pub item: Item,
    pub origin: Origin,
    pub object: Value,
}

pub struct Reader<'a> {
    /// For objects that name none.
    namespace: &'a str,
    each: &'a mut dyn FnMut(Manifest),
    /// Kubernetes objects of any kind.
    pub objects: usize,
    pub errors: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(namespace: &'a str, each: &'a mut dyn FnMut(Manifest)) -> Self {
        Self { namespace, each, objects: 0, errors: Vec::new() }
    }

    /// Files, folders with all that is below them, and `-` for standard input.
    pub fn read_paths(&mut self, paths: &[PathBuf]) {
        for path in paths {
            if path.as_os_str() == "-" {
                self.read_from("<stdin>", Ok(std::io::stdin()));
                continue;
            }
            let is_hidden =
                |entry: &walkdir::DirEntry| entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
            for entry in walkdir::WalkDir::new(path)
                .follow_links(true)
                .sort_by_file_name()
                .into_iter()
                .filter_entry(|entry| !is_hidden(entry))
            {
                match entry {
                    Ok(entry) if entry.file_type().is_dir() => {}
                    Ok(entry) if entry.depth() > 0 && !(entry.file_type().is_file() && is_manifest(entry.path())) => {}
                    Ok(entry) => self.read_from(&entry.path().to_string_lossy(), std::fs::File::open(entry.path())),
                    Err(error) => {
                        let path = error.path().unwrap_or(path).display().to_string();
                        self.errors.extend(error.io_error().map(|cause| format!("{path}: {cause}")));
                    }
                }
            }
        }
        if self.objects == 0 && self.errors.is_empty() {
            self.errors.push("no Kubernetes object was found in the files".into());
        }
    }

    fn read_from(&mut self, file: &str, input: std::io::Result<impl Read>) {
        let mut bytes = Vec::new();
        let is_too_large = std::fs::metadata(file).is_ok_and(|meta| meta.len() > FILE_BYTES);
        match input.and_then(|input| input.take(if is_too_large { 0 } else { FILE_BYTES + 1 }).read_to_end(&mut bytes))
        {
            Ok(read) if is_too_large || read as u64 > FILE_BYTES => {
                self.errors.push(format!("{file}: larger than 1 GiB; split it"))
            }
            Ok(_) => self.read_bytes(file, &bytes),
            Err(error) => self.errors.push(format!("{file}: {error}")),
        }
    }

    pub fn read_bytes(&mut self, file: &str, bytes: &[u8]) {
        let (file, text) = (Arc::<str>::from(file), text::decode(bytes));
        for (lines_before, document) in text::documents(&text) {
            let Err(broken) = yaml::read(document, lines_before, &mut |object, lines| self.take(&file, object, lines))
            else {
                continue;
            };
            // A file that isn't a manifest may be anything.
            if document.contains("apiVersion") {
                let Broken { line, cause } = hints::explain(document, lines_before, broken);
                self.errors.push(format!("{file}:{line}: {cause}"));
            }
        }
    }

    fn take(&mut self, file: &Arc<str>, object: Value, lines: Lines) {
        let mut fail =
            |path: &str, cause: &dyn std::fmt::Display| self.errors.push(format!("{file}:{}: {cause}", lines.of(path)));
        let (Some(api_version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
            let is_ours =
                Resource::all().any(|resource| object["kind"] == resource.kind()) || object["apiVersion"].is_string();
            if is_ours && object["metadata"].is_object() {
                fail("", &"the object needs both an apiVersion and a kind");
            }
            return;
        };
        self.objects += 1;
        let Some(resource) = Resource::of(api_version, kind) else {
            if let Some(meant) = hints::meant(api_version, kind) {
                fail(
                    "kind",
                    &format_args!("{api_version:?} has no kind {kind:?}; {} has {}", meant.api_version(), meant.kind()),
                );
            }
            return;
        };
        if let Some(path) = hints::placeholder(&object, resource) {
            return fail(&path, &hints::UNRENDERED);
        }
        let mut item = match ingest(resource, &object) {
            Ok((item, _)) if item.name.is_empty() => return fail("metadata", &format_args!("the {kind} has no name")),
            Ok((item, _)) => item,
            Err(error) => {
                // Tracking the path is slow, so it is done only now.
                let mut track = serde_path_to_error::Track::new();
                let _ = ingest(resource, serde_path_to_error::Deserializer::new(&object, &mut track));
                let path = track.path().to_string();
                return fail(&path, &format_args!("{path}: {error}"));
            }
        };
        if resource.is_namespaced() && item.namespace.is_empty() {
            item.namespace = self.namespace.into();
        }
        let origin = Origin { file: file.clone(), lines: lines.shrink() };
        (self.each)(Manifest { resource, item, origin, object });
    }
}

fn is_manifest(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

#[cfg(test)]
mod tests;
