//! Names the usual slips in a manifest, where the parser's own error would not, or there would be none.

use serde_json::Value;

use super::yaml::Broken;
use crate::inventory::resource::Resource;

pub const UNRENDERED: &str = "an unrendered template; scan the output of `helm template`, or of whatever renders it";

/// A template can be valid YAML. Braces in a name or an image give it away.
pub fn placeholder(object: &Value, resource: Resource) -> Option<String> {
    let is_placeholder = |value: &Value| value.as_str().is_some_and(|text| text.contains("{{"));
    if let Some(field) = ["name", "namespace"].iter().find(|field| is_placeholder(&object["metadata"][field])) {
        return Some(format!("metadata.{field}"));
    }
    let Resource::Workload(kind) = resource else { return None };
    let containers =
        kind.template_path().iter().fold(object, |value, field| &value[field])["spec"]["containers"].as_array()?;
    let at = containers.iter().position(|container| is_placeholder(&container["image"]))?;
    Some(kind.path(&format!("spec.containers[{at}].image")))
}

/// The likely cause of a parser's error, which may stand lines before it.
pub fn explain(document: &str, lines_before: u32, broken: Broken) -> Broken {
    let lines = || {
        let numbered = document.lines().zip(lines_before.saturating_add(1)..=broken.line.saturating_add(1));
        numbered.filter(|(text, _)| !text.trim_start().starts_with('#'))
    };
    let find = |from: u32, is_slip: fn(&str) -> bool, cause: &str| {
        let (_, line) = lines().find(|(text, line)| *line >= from && is_slip(text))?;
        Some(Broken { line, cause: cause.into() })
    };
    let has_odd_space = |text: &str| text.starts_with('\u{a0}') || text.contains(":\u{a0}") || text.contains("-\u{a0}");
    let slip = find(broken.line, |text| text.contains("{{") && text.contains("}}"), UNRENDERED)
        .or_else(|| find(0, |text| text.starts_with("{{"), UNRENDERED))
        .or_else(|| find(broken.line.saturating_sub(1), has_odd_space, "a no-break space (U+00A0); use a plain space"))
        .or_else(|| find(0, |text| text.starts_with("//"), "a // comment, which neither JSON nor YAML has"));
    slip.unwrap_or(broken)
}

/// The kind that an unknown one is a misspelling of, if any.
pub fn meant(api_version: &str, kind: &str) -> Option<Resource> {
    // A custom resource's group has a dot in it, and its kind may be anything.
    if api_version.split_once('/').is_some_and(|(group, _)| group.contains('.')) {
        return None;
    }
    // An input method may have left full-width letters.
    let narrow = |c| if ('！'..='～').contains(&c) { char::from_u32(u32::from(c) - 0xfee0) } else { Some(c) };
    let letters: String = kind.chars().take(64).filter_map(narrow).filter(|c| c.is_alphabetic()).collect();
    // Two edits lead from one short kind to another, such as from Pod to Node.
    let is_near = |known: &str| {
        strsim::osa_distance(&known.to_lowercase(), &letters.to_lowercase()) <= if known.len() < 7 { 1 } else { 2 }
    };
    Resource::all().find(|resource| is_near(resource.kind()))
}
