//! Builds objects from a YAML parser's events, typing scalars as kubectl does (YAML 1.1). The
//! items of a list are handed over one at a time, so a dump of a cluster is never one tree.
//!
//! `serde-saphyr` builds trees from the same parser, but takes twice as long even without each field's line. That
//! would make `scan -f` a third slower.

use std::collections::HashMap;

use compact_str::ToCompactString;
use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

use super::lines::{Lines, PathHash};

/// A CRD's schema, which is the deepest thing in real use, reaches about 40.
const MAX_DEPTH: usize = 128;
/// How much aliases and anchors may copy in one document. Without a limit, a few lines could fill the memory.
const MAX_COPIED_BYTES: usize = 64 << 20;
/// A short document may copy only this much, and `COPIED_PER_BYTE` for each byte that it has. So a file of many
/// such documents takes no longer than its size.
const LEAST_COPIED_BYTES: usize = 1 << 20;
const COPIED_PER_BYTE: usize = 2000;
/// What a node is taken to cost in memory, besides its text.
const NODE_BYTES: usize = 64;
/// A mapping sets aside room for eleven entries at once.
const MAPPING_BYTES: usize = 640;
/// A list's kind and apiVersion are copied into each item. No real one comes close to this.
const MAX_INHERITED_BYTES: usize = 320;
/// The parser's anchor id for a node that has no anchor.
const NO_ANCHOR: usize = 0;

#[derive(Debug)]
pub struct ParseError {
    pub line: u32,
    pub cause: String,
}

/// Calls `on_object` with each object of the document, and with each item of a list.
pub fn read(document: &str, lines_before: u32, on_object: &mut dyn FnMut(Value, Lines)) -> Result<(), ParseError> {
    let parser = Parser::new_from_str_with_options(document, granit_parser::options! { emit_comments: false });
    let mut builder = Builder {
        parser,
        lines_before,
        line: lines_before + 1,
        anchors: HashMap::new(),
        built_bytes: 0,
        copied_bytes: 0,
        max_copied_bytes: (LEAST_COPIED_BYTES + COPIED_PER_BYTE * document.len()).min(MAX_COPIED_BYTES),
        deepest: 0,
        lines: Lines::default(),
        on_object,
    };
    loop {
        match builder.next_event()? {
            Event::StreamEnd => return Ok(()),
            Event::SequenceStart(..) => {
                for (item, lines) in builder.list_items(1)? {
                    (builder.on_object)(item, lines);
                }
            }
            event @ (Event::MappingStart(..) | Event::Scalar(..)) => {
                let (object, lines) = builder.object(event, 0)?;
                (builder.on_object)(object, lines);
            }
            _ => {}
        }
    }
}

/// A node with an anchor, and what it would cost to copy it for an alias.
struct AnchoredNode {
    value: Value,
    bytes: usize,
    /// How many levels there are below the node.
    height: usize,
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    lines_before: u32,
    /// The line of the latest event, counted from the start of the file.
    line: u32,
    anchors: HashMap<usize, AnchoredNode>,
    /// The size of all that has been built. How much it grows during a node is that node's size.
    built_bytes: usize,
    /// The size of all that has been copied for anchors and aliases.
    copied_bytes: usize,
    max_copied_bytes: usize,
    /// The greatest depth reached within the node that is being built.
    deepest: usize,
    /// The lines of the object that is being built.
    lines: Lines,
    on_object: &'a mut dyn FnMut(Value, Lines),
}

impl<'a> Builder<'a> {
    fn error(&self, cause: impl Into<String>) -> ParseError {
        ParseError { line: self.line, cause: cause.into() }
    }

    fn next_event(&mut self) -> Result<Event<'a>, ParseError> {
        let line_in_file = |line: usize| self.lines_before.saturating_add(line as u32);
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = line_in_file(span.start.line());
                Ok(event)
            }
            Some(Err(error)) => Err(ParseError { line: line_in_file(error.marker().line()), cause: error.info() }),
            None => Ok(Event::StreamEnd),
        }
    }

    /// Builds a node as an object of its own, whose paths and lines are apart from those of a list around it.
    fn object(&mut self, event: Event<'a>, depth: usize) -> Result<(Value, Lines), ParseError> {
        let outer_lines = std::mem::replace(&mut self.lines, Lines::starting_at(self.line));
        let value = self.node(event, PathHash::default(), depth)?;
        Ok((value, std::mem::replace(&mut self.lines, outer_lines).sorted()))
    }

    /// Hands over a list's items. Those with no kind are returned instead, since they take theirs
    /// from the list, and the list's kind may come after them.
    fn list_items(&mut self, depth: usize) -> Result<Vec<(Value, Lines)>, ParseError> {
        let mut items_without_kind = Vec::new();
        loop {
            let event = self.next_event()?;
            if event == Event::SequenceEnd {
                return Ok(items_without_kind);
            }
            let (item, lines) = self.object(event, depth)?;
            if item["kind"].is_null() {
                items_without_kind.push((item, lines));
            } else {
                (self.on_object)(item, lines);
            }
        }
    }

    /// Hands over what is left of a list. The API server leaves the kind off the items of a typed
    /// list such as a ServiceList, so it is filled in here.
    fn finish_list(&mut self, list: &mut Map<String, Value>, mut items: Vec<(Value, Lines)>) -> Result<(), ParseError> {
        // Items are still in the map only if they came from an alias or a merge.
        if let Some(Value::Array(aliased)) = list.remove("items") {
            let line = self.lines.clone().sorted().line_of("items");
            items.extend(aliased.into_iter().map(|item| (item, Lines::starting_at(line))));
        }
        let [kind, version] = ["kind", "apiVersion"].map(|field| list.get(field).and_then(Value::as_str));
        if !items.is_empty() && [kind, version].iter().flatten().any(|text| text.len() > MAX_INHERITED_BYTES) {
            return Err(self.error(format!("the list's kind or apiVersion is over {MAX_INHERITED_BYTES} bytes long")));
        }
        let kind = kind.and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
        for (mut item, lines) in items {
            if let (Some(item), Some(kind), Some(version)) = (item.as_object_mut(), kind, version) {
                item.entry("kind").or_insert_with(|| kind.into());
                item.entry("apiVersion").or_insert_with(|| version.into());
            }
            (self.on_object)(item, lines);
        }
        Ok(())
    }

    fn record_depth(&mut self, depth: usize) -> Result<(), ParseError> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(self.error(format!("nested more than {MAX_DEPTH} deep")));
        }
        Ok(())
    }

    fn record_copy(&mut self, bytes: usize) -> Result<(), ParseError> {
        self.copied_bytes += bytes;
        if self.copied_bytes > self.max_copied_bytes {
            return Err(self.error(format!("aliases expand to more than {} MiB", self.max_copied_bytes >> 20)));
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, path: PathHash, depth: usize) -> Result<Value, ParseError> {
        let bytes_before = self.built_bytes;
        let deepest_before = std::mem::take(&mut self.deepest);
        self.record_depth(depth)?;
        self.built_bytes += NODE_BYTES;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.built_bytes += text.len();
                let may_be_non_string = match tag {
                    Some(tag) => matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null")),
                    None => style == ScalarStyle::Plain,
                };
                let non_string = if may_be_non_string { parse_non_string(&text) } else { None };
                (non_string.unwrap_or_else(|| text.into_owned().into()), anchor)
            }
            Event::Alias(anchor) => (self.alias(anchor, depth)?, NO_ANCHOR),
            Event::SequenceStart(_, anchor, _) => (self.sequence(path, depth)?, anchor),
            Event::MappingStart(_, anchor, _) => (self.mapping(path, depth)?, anchor),
            _ => return Err(self.error("the document ends too soon")),
        };
        if anchor != NO_ANCHOR {
            let bytes = self.built_bytes - bytes_before;
            let height = self.deepest - depth;
            self.record_copy(bytes)?;
            self.anchors.insert(anchor, AnchoredNode { value: value.clone(), bytes, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(value)
    }

    /// Copies the anchored node, but only after the limits have been checked.
    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value, ParseError> {
        // An anchor is stored when its node ends, so one that is missing belongs to a node that is still open.
        let Some(&AnchoredNode { bytes, height, .. }) = self.anchors.get(&anchor) else {
            return Err(self.error("an alias refers to a node that contains it"));
        };
        self.built_bytes += bytes;
        self.record_depth(depth + height)?;
        self.record_copy(bytes)?;
        Ok(self.anchors.get(&anchor).map(|node| node.value.clone()).unwrap_or_default())
    }

    fn sequence(&mut self, path: PathHash, depth: usize) -> Result<Value, ParseError> {
        let mut items = Vec::new();
        loop {
            let event = self.next_event()?;
            if event == Event::SequenceEnd {
                break;
            }
            let item_path = path.child(&items.len().to_compact_string());
            self.lines.record(item_path, self.line);
            items.push(self.node(event, item_path, depth + 1)?);
        }
        // The API server reads an empty entry in a list of strings as an empty string.
        if items.iter().all(|item| item.is_string() || item.is_null()) {
            for item in items.iter_mut().filter(|item| item.is_null()) {
                *item = "".into();
            }
        }
        Ok(items.into())
    }

    fn mapping(&mut self, path: PathHash, depth: usize) -> Result<Value, ParseError> {
        self.built_bytes += MAPPING_BYTES;
        let is_top_level = path == PathHash::default();
        let mut map = Map::new();
        let mut merge_sources = Vec::new();
        let mut items_without_kind = Vec::new();
        loop {
            let (key, is_merge) = match self.next_event()? {
                Event::MappingEnd => break,
                Event::Scalar(key, style, NO_ANCHOR, _) => {
                    (key.to_string(), key == "<<" && style == ScalarStyle::Plain)
                }
                event => (self.key_from_node(event, path, depth + 1)?, false),
            };
            if is_top_level && key == "kind" && map.contains_key("kind") {
                return Err(self.error("a second kind in one document; is a --- missing?"));
            }
            self.built_bytes += NODE_BYTES + key.len();
            let field_path = path.child(&key);
            self.lines.record(field_path, self.line);
            let event = self.next_event()?;
            if is_top_level && key == "items" && matches!(event, Event::SequenceStart(..)) {
                items_without_kind = self.list_items(depth + 1)?;
            } else if is_merge {
                merge_sources.push(self.node(event, field_path, depth + 1)?);
            } else {
                map.insert(key, self.node(event, field_path, depth + 1)?);
            }
        }
        for source in merge_sources {
            self.merge(&mut map, source)?;
        }
        if is_top_level {
            self.finish_list(&mut map, items_without_kind)?;
        }
        // To the API server, a null is the same as a field that is left out.
        map.retain(|_, value| !value.is_null());
        Ok(map.into())
    }

    /// Reads a key that is not a simple scalar, such as an alias or a scalar with an anchor.
    fn key_from_node(&mut self, event: Event<'a>, path: PathHash, depth: usize) -> Result<String, ParseError> {
        match self.node(event, path, depth)? {
            Value::String(key) => Ok(key),
            Value::Array(_) | Value::Object(_) => Err(self.error("a key is not a plain value")),
            other => Ok(other.to_string()),
        }
    }

    /// Applies the value of a `<<` key. It adds only the keys that the map doesn't have yet.
    fn merge(&self, map: &mut Map<String, Value>, source: Value) -> Result<(), ParseError> {
        let sources = match source {
            Value::Array(sources) => sources,
            single => vec![single],
        };
        for source in sources {
            let Value::Object(source) = source else {
                return Err(self.error("<< must be given a mapping, or a list of them"));
            };
            for (key, value) in source {
                map.entry(key).or_insert(value);
            }
        }
        Ok(())
    }
}

/// The null, boolean or number that an unquoted scalar stands for. `None` if it is a string.
fn parse_non_string(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "y" | "Y" => Some(true.into()),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "n" | "N" => Some(false.into()),
        _ => parse_number(text),
    }
}

fn parse_number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '-' | '+' | '.')) {
        return None;
    }
    let text = text.replace('_', "");
    if let Some(integer) = parse_integer(&text) {
        return Some(integer.into());
    }
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
    // kubectl sends 80.0 as 80, so a whole number is accepted in an integer field.
    Some(if float.fract() == 0.0 && float.abs() < 1e15 { (float as i64).into() } else { float.into() })
}

fn parse_integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .iter()
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, *radix)))
        .unwrap_or((unsigned, 10));
    // `from_str_radix` would take a sign here too, and read the CPU range 0-3 as a number.
    let in_radix = i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['-', '+']));
    // What starts with a zero but is not octal, such as 08 or 0 itself, is decimal.
    let number = in_radix.or_else(|| text.parse().ok())?;
    Some(if text.starts_with('-') { number.saturating_abs().saturating_neg() } else { number })
}
