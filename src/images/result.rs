//! Puts an image's result together from its layers, and fits it to a namespace. Pure.

use std::collections::BTreeMap;

use super::file::{Contents, MOST_LAYER_NAMES};
use super::layer::Layer;
use super::reference::Digest;
use crate::api::finding::shorten;
use crate::api::image::{Form, FoundName, ImageResult, MOST_NAMES, Read};
use crate::links::image_names::{is_worth_keeping, meanings};
use crate::links::services::Links;

/// What one run has learnt of an image.
#[derive(Default)]
pub struct Reading {
    pub result: ImageResult,
    /// Whether `--registries` leaves the image out, so that it is for another publisher to read.
    pub is_left_out: bool,
}

/// The files that a container would see, of those that matter here.
#[derive(Default)]
pub struct FileSystem {
    files: BTreeMap<String, Contents>,
    /// Why a layer was not read to its end.
    gap: Option<String>,
}

impl FileSystem {
    /// Layers are added from the bottom up.
    pub fn add(&mut self, digest: &Digest, layer: Layer) {
        self.files.retain(|path, _| !layer.covers(path));
        let mut gap = layer.gap.map(|gap| format!("layer {} {gap}", digest.short()));
        if self.files.values().map(Contents::count).sum::<usize>() > MOST_LAYER_NAMES {
            gap = Some("it has more than 10,000 names of links".into());
        } else {
            self.files.extend(layer.files);
        }
        self.gap = self.gap.take().or(gap);
    }

    /// Adds its names to the image's, with the first thing that could not be read.
    pub fn add_to(self, result: &mut ImageResult) {
        let mut gap = self.gap;
        for contents in self.files.into_values() {
            result.names.extend(contents.names);
            gap = gap.or(contents.gap);
        }
        sort_names(&mut result.names);
        if let Some(gap) = gap {
            lower(result, Read::Partly, gap);
        }
    }
}

/// Keeps each name once in each form, with the first file that has it.
pub fn sort_names(names: &mut Vec<FoundName>) {
    let key = |name: &FoundName| (name.is_bare(), name.form, name.prefix.clone(), name.suffix.clone());
    names.sort_by_cached_key(key);
    names.dedup_by_key(|name| key(name));
}

/// Records that no more than this much of the image was read.
pub fn lower(result: &mut ImageResult, read: Read, mut cause: String) {
    if read < result.read || result.cause.is_none() {
        shorten(&mut cause);
        (result.read, result.cause) = (read.min(result.read), Some(cause));
    }
}

/// The result as it is stored in a namespace with these links. `last` is the one that is there now.
///
/// An outage of the registry must not erase what is known against an image, so a failure keeps the last names. It keeps
/// the whole result if nothing suggests that this is out of date.
pub fn for_namespace(reading: &Reading, last: Option<&ImageResult>, links: &Links) -> ImageResult {
    let mut result = reading.result.clone();
    if let Some(last) = last.filter(|_| result.read == Read::No) {
        let is_same_image =
            result.reference.contains('@') || (!last.digests.is_empty() && result.digests == last.digests);
        if last.read != Read::No && (is_same_image || reading.is_left_out) {
            return last.clone();
        }
        result.names.extend(last.names.iter().cloned());
        sort_names(&mut result.names);
        if result.digests.is_empty() {
            (result.digests, result.read_at) = (last.digests.clone(), last.read_at.clone());
        }
    }
    result.names.retain(|name| is_worth_keeping(name, links));
    if result.names.len() > MOST_NAMES {
        result
            .names
            .sort_by_cached_key(|name| (meanings(name, links).is_empty(), name.is_bare(), name.form != Form::Piece));
        let lacks_strong_names = result.names.drain(MOST_NAMES..).any(|name| !name.is_bare());
        if lacks_strong_names {
            lower(&mut result, Read::Partly, format!("it has more than {MOST_NAMES} names of links"));
        }
    }
    result
}
