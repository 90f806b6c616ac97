//! From a file's bytes to its documents. They are parsed one by one, so a broken one fails alone.

use std::borrow::Cow;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

/// UTF-8 or UTF-16, with or without a BOM. A byte that is neither, as in a Latin-1 comment, is replaced.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let encoding = match bytes {
        [1..=127, 0, ..] => UTF_16LE,
        [0, 1..=127, ..] => UTF_16BE,
        _ => UTF_8,
    };
    encoding.decode(bytes).0
}

/// Each document, with the number of lines before it.
pub fn documents(text: &str) -> Vec<(u32, &str)> {
    let cuts = json_cuts(text).unwrap_or_else(|| yaml_cuts(text));
    let (mut documents, mut start, mut lines) = (Vec::new(), 0, 0u32);
    for end in cuts.into_iter().chain([text.len()]) {
        let document = &text[start..end];
        // Files joined by `cat` bring their BOMs along.
        documents.push((lines, document.trim_start_matches('\u{feff}')));
        lines = lines.saturating_add(memchr::memchr_iter(b'\n', document.as_bytes()).count() as u32);
        start = end;
    }
    documents
}

/// JSON values may simply follow one another, as `jq` prints them.
fn json_cuts(text: &str) -> Option<Vec<usize>> {
    text.trim_start().strip_prefix(['{', '['])?;
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let mut cuts = Vec::new();
    while let Some(value) = values.next() {
        value.ok()?;
        cuts.push(values.byte_offset());
    }
    Some(cuts)
}

/// Like kubectl, takes `---` at the start of a line as a separator wherever it stands.
fn yaml_cuts(text: &str) -> Vec<usize> {
    let (mut cuts, mut at, mut follows_directive) = (Vec::new(), 0, false);
    for line in text.split_inclusive('\n') {
        let rest = line.trim_start_matches('\u{feff}').strip_prefix("---");
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace)) && !follows_directive {
            cuts.push(at);
            cuts.extend(rest.filter(|rest| rest.trim().is_empty()).map(|_| at + line.len()));
        }
        follows_directive = line.starts_with("%YAML") || line.starts_with("%TAG");
        at += line.len();
    }
    cuts
}
