//! Splits a file's bytes into documents. They are parsed one by one, so a broken one fails alone.

use std::borrow::Cow;

/// Reads UTF-8, or the encoding that a BOM names. An invalid byte, as in a Latin-1 comment, is replaced.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Each document, with the number of lines before it.
pub fn documents(text: &str) -> Vec<(u32, &str)> {
    let boundaries = json_boundaries(text).unwrap_or_else(|| yaml_boundaries(text));
    let mut documents = Vec::new();
    let mut start = 0;
    let mut lines_before = 0u32;
    for end in boundaries.into_iter().chain([text.len()]) {
        let document = &text[start..end];
        // Files joined by `cat` bring their BOMs along.
        documents.push((lines_before, document.trim_start_matches('\u{feff}')));
        lines_before = lines_before.saturating_add(memchr::memchr_iter(b'\n', document.as_bytes()).count() as u32);
        start = end;
    }
    documents
}

/// The template that `helm template` names in the comments at the top of a document.
pub fn source_comment(document: &str) -> Option<&str> {
    let mut comments = document.lines().take_while(|line| line.starts_with('#') || line.trim().is_empty());
    comments
        .find_map(|line| line.strip_prefix("# Source: "))
        .map(str::trim)
        .filter(|path| (1..=1024).contains(&path.len()))
}

/// The offset at which each JSON value ends, or `None` if the text is not JSON.
/// Values may simply follow one another, as `jq` prints them.
fn json_boundaries(text: &str) -> Option<Vec<usize>> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let mut boundaries = Vec::new();
    while let Some(value) = values.next() {
        value.ok()?;
        boundaries.push(values.byte_offset());
    }
    Some(boundaries)
}

/// The offsets at which to split YAML. As in kubectl, `---` at the start of a line separates wherever it stands.
fn yaml_boundaries(text: &str) -> Vec<usize> {
    let mut boundaries = Vec::new();
    let mut offset = 0;
    // A directive belongs to the document after it, so the `---` between the two is no place to split.
    let mut follows_directive = false;
    for line in text.split_inclusive('\n') {
        if let Some(rest) = after_separator(line)
            && !follows_directive
        {
            boundaries.push(offset);
            // A bare separator is cut off on both sides, so that a BOM after it is at the start of a document.
            if rest.trim().is_empty() {
                boundaries.push(offset + line.len());
            }
        }
        follows_directive = line.starts_with("%YAML") || line.starts_with("%TAG");
        offset += line.len();
    }
    boundaries
}

/// The rest of the line, if it starts with a document separator.
fn after_separator(line: &str) -> Option<&str> {
    let rest = line.trim_start_matches('\u{feff}').strip_prefix("---")?;
    (rest.is_empty() || rest.starts_with(char::is_whitespace)).then_some(rest)
}
