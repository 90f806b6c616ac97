//! Builds objects from a YAML parser's events, typing scalars as kubectl does (YAML 1.1). The
//! items of a list are handed over one at a time, so a dump of a cluster is never one tree.

use std::collections::HashMap;

use compact_str::ToCompactString;
use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

use super::lines::{Lines, Trail};

/// A CRD's schema, the deepest thing in real use, reaches about 40.
const DEPTH: usize = 128;
/// What aliases and anchors may copy in one document, counting 32 bytes for each node.
const COPIED_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub struct Broken {
    pub line: u32,
    pub cause: String,
}

pub fn read(document: &str, lines_before: u32, each: &mut dyn FnMut(Value, Lines)) -> Result<(), Broken> {
    let parser = Parser::new_from_str_with_options(document, granit_parser::options! { emit_comments: false });
    let mut builder = Builder {
        parser,
        lines_before,
        line: lines_before + 1,
        anchors: HashMap::new(),
        bytes: 0,
        copied: 0,
        deepest: 0,
        lines: Lines::default(),
        each,
    };
    loop {
        match builder.next()? {
            Event::StreamEnd => return Ok(()),
            Event::SequenceStart(..) => {
                builder.items(1)?.into_iter().for_each(|(item, lines)| (builder.each)(item, lines))
            }
            event @ (Event::MappingStart(..) | Event::Scalar(..)) => {
                builder.object(event, 0).map(|(object, lines)| (builder.each)(object, lines))?
            }
            _ => {}
        }
    }
}

struct Anchored {
    value: Value,
    bytes: usize,
    height: usize,
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    lines_before: u32,
    line: u32,
    anchors: HashMap<usize, Anchored>,
    bytes: usize,
    copied: usize,
    deepest: usize,
    lines: Lines,
    each: &'a mut dyn FnMut(Value, Lines),
}

impl<'a> Builder<'a> {
    fn broken(&self, cause: impl Into<String>) -> Broken {
        Broken { line: self.line, cause: cause.into() }
    }

    fn next(&mut self) -> Result<Event<'a>, Broken> {
        let line = |line: usize| self.lines_before.saturating_add(line as u32);
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = line(span.start.line());
                Ok(event)
            }
            Some(Err(error)) => Err(Broken { line: line(error.marker().line()), cause: error.info() }),
            None => Ok(Event::StreamEnd),
        }
    }

    fn object(&mut self, event: Event<'a>, depth: usize) -> Result<(Value, Lines), Broken> {
        let outer = std::mem::replace(&mut self.lines, Lines::starting_at(self.line));
        let value = self.node(event, Trail::default(), depth)?;
        Ok((value, std::mem::replace(&mut self.lines, outer)))
    }

    /// Hands over a list's items, but returns those with no kind: the list's own may come after them.
    fn items(&mut self, depth: usize) -> Result<Vec<(Value, Lines)>, Broken> {
        let mut kindless = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(kindless),
                event => match self.object(event, depth)? {
                    (item, lines) if item["kind"].is_null() => kindless.push((item, lines)),
                    (item, lines) => (self.each)(item, lines),
                },
            }
        }
    }

    /// Hands over what is left of a list. The API server leaves the kind off the items of a ServiceList.
    fn finish_list(&mut self, list: &mut Map<String, Value>, mut items: Vec<(Value, Lines)>) {
        if let Some(Value::Array(aliased)) = list.remove("items") {
            items.extend(aliased.into_iter().map(|item| (item, Lines::starting_at(self.lines.of("items")))));
        }
        let kind = list
            .get("kind")
            .and_then(Value::as_str)
            .and_then(|kind| kind.strip_suffix("List"))
            .filter(|kind| !kind.is_empty());
        for (mut item, lines) in items {
            if let (Some(item), Some(kind), Some(version)) = (item.as_object_mut(), kind, list.get("apiVersion")) {
                item.entry("kind").or_insert_with(|| kind.into());
                item.entry("apiVersion").or_insert_with(|| version.clone());
            }
            (self.each)(item, lines);
        }
    }

    fn copy(&mut self, bytes: usize, depth: usize) -> Result<(), Broken> {
        self.copied += bytes;
        self.deepest = self.deepest.max(depth);
        match () {
            () if depth > DEPTH => Err(self.broken(format!("nested more than {DEPTH} deep"))),
            () if self.copied > COPIED_BYTES => {
                Err(self.broken(format!("aliases expand to more than {} MiB", COPIED_BYTES >> 20)))
            }
            () => Ok(()),
        }
    }

    fn node(&mut self, event: Event<'a>, trail: Trail, depth: usize) -> Result<Value, Broken> {
        let (bytes_before, deepest_before) = (self.bytes, std::mem::take(&mut self.deepest));
        self.copy(0, depth)?;
        self.bytes += 32;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.bytes += text.len();
                let is_typed = tag.map_or(style == ScalarStyle::Plain, |tag| {
                    matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null"))
                });
                (is_typed.then(|| typed(&text)).flatten().unwrap_or_else(|| text.into_owned().into()), anchor)
            }
            Event::Alias(id) => {
                let found = self.anchors.get(&id).map(|found| (found.bytes, found.height));
                let (bytes, height) = found.ok_or_else(|| self.broken("an alias refers to a node that contains it"))?;
                self.bytes += bytes;
                self.copy(bytes, depth + height)?;
                (self.anchors.get(&id).map(|found| found.value.clone()).unwrap_or_default(), 0)
            }
            Event::SequenceStart(_, anchor, _) => (self.sequence(trail, depth)?, anchor),
            Event::MappingStart(_, anchor, _) => (self.mapping(trail, depth)?, anchor),
            _ => return Err(self.broken("the document ends too soon")),
        };
        if anchor != 0 {
            let (bytes, height) = (self.bytes - bytes_before, self.deepest - depth);
            self.copy(bytes, depth)?;
            self.anchors.insert(anchor, Anchored { value: value.clone(), bytes, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(value)
    }

    fn sequence(&mut self, trail: Trail, depth: usize) -> Result<Value, Broken> {
        let mut items = Vec::new();
        loop {
            let event = self.next()?;
            if event == Event::SequenceEnd {
                // An empty entry among strings is an empty string.
                if items.iter().all(|item: &Value| item.is_string() || item.is_null()) {
                    items.iter_mut().filter(|item| item.is_null()).for_each(|item| *item = "".into());
                }
                return Ok(items.into());
            }
            let trail = trail.to(&items.len().to_compact_string());
            self.lines.note(trail, self.line);
            items.push(self.node(event, trail, depth + 1)?);
        }
    }

    fn mapping(&mut self, trail: Trail, depth: usize) -> Result<Value, Broken> {
        let (mut map, mut merged, is_top) = (Map::new(), Vec::new(), trail == Trail::default());
        let mut kindless = Vec::new();
        loop {
            let (key, is_merge) = match self.next()? {
                Event::MappingEnd => break,
                Event::Scalar(key, style, 0, _) => (key.to_string(), key == "<<" && style == ScalarStyle::Plain),
                event => match self.node(event, trail, depth + 1)? {
                    Value::String(key) => (key, false),
                    Value::Array(_) | Value::Object(_) => return Err(self.broken("a key is not a plain value")),
                    other => (other.to_string(), false),
                },
            };
            if is_top && key == "kind" && map.contains_key("kind") {
                return Err(self.broken("a second kind in one document; is a --- missing?"));
            }
            self.bytes += key.len();
            let trail = trail.to(&key);
            self.lines.note(trail, self.line);
            match self.next()? {
                Event::SequenceStart(..) if is_top && key == "items" => kindless = self.items(depth + 1)?,
                event if is_merge => merged.push(self.node(event, trail, depth + 1)?),
                event => drop(map.insert(key, self.node(event, trail, depth + 1)?)),
            }
        }
        for source in merged
            .into_iter()
            .flat_map(|source| if let Value::Array(sources) = source { sources } else { vec![source] })
        {
            let Value::Object(source) = source else {
                return Err(self.broken("<< must be given a mapping, or a list of them"));
            };
            for (key, value) in source {
                map.entry(key).or_insert(value);
            }
        }
        if is_top {
            self.finish_list(&mut map, kindless);
        }
        // To the API server a null is a field left out.
        map.retain(|_, value| !value.is_null());
        Ok(map.into())
    }
}

/// `None` for a string.
fn typed(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => return Some(Value::Null),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "y" | "Y" => return Some(true.into()),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "n" | "N" => {
            return Some(false.into());
        }
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '-' | '+' | '.')) => return None,
        _ => {}
    }
    let plain = text.replace('_', "");
    let digits = plain.strip_prefix(['-', '+']).unwrap_or(&plain);
    let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .iter()
        .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, *radix)))
        .unwrap_or((digits, 10));
    // `from_str_radix` would take a sign here too, and read the CPU range 0-3 as a number.
    let in_radix = i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['-', '+']));
    if let Some(number) = in_radix.or_else(|| plain.parse().ok()) {
        return Some(if plain.starts_with('-') { number.saturating_abs().saturating_neg() } else { number }.into());
    }
    let float = plain.parse::<f64>().ok().filter(|float| float.is_finite())?;
    // kubectl sends 80.0 as 80.
    Some(if float.fract() == 0.0 && float.abs() < 1e15 { (float as i64).into() } else { float.into() })
}
