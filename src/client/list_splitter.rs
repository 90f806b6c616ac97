//! Cuts the JSON of a list into its items while it is still arriving.

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde_json::{Error, Result};

#[derive(Deserialize, Default, Debug)]
#[serde(rename_all = "camelCase", default)]
pub struct ListMeta {
    pub r#continue: String,
    pub resource_version: String,
}

#[derive(Default)]
pub struct ListSplitter {
    /// The bytes that have arrived and have not been used yet. The caller appends to this.
    pub buffer: Vec<u8>,
    expected: Expected,
    metadata: Option<ListMeta>,
    has_items: bool,
}

/// What comes next in the list's object.
#[derive(Default, Clone, Copy, PartialEq)]
enum Expected {
    #[default]
    Start,
    Key,
    Colon(Field),
    Value(Field),
    Item,
    Nothing,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Field {
    Items,
    Metadata,
    #[serde(other)]
    Other,
}

impl ListSplitter {
    /// Calls `each` with the JSON of every item that has arrived whole.
    pub fn drain(&mut self, each: &mut impl FnMut(&[u8])) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut used = 0;
        while let Some(length) = self.read_next(&buffer[used..], each)? {
            used += length;
        }
        buffer.drain(..used);
        self.buffer = buffer;
        Ok(())
    }

    /// A list that was cut short, or that is no list at all, must never read as an empty one.
    pub fn finish(self) -> Result<ListMeta> {
        if self.expected != Expected::Nothing {
            return Err(Error::custom("the list ends too soon"));
        }
        if !self.has_items {
            return Err(Error::missing_field("items"));
        }
        self.metadata.ok_or_else(|| Error::missing_field("metadata"))
    }

    /// Returns how many bytes it used, or `None` if the next thing has not arrived whole.
    fn read_next(&mut self, bytes: &[u8], each: &mut impl FnMut(&[u8])) -> Result<Option<usize>> {
        let Some(first) = bytes.first() else { return Ok(None) };
        let (next, length) = match (self.expected, first) {
            (expected, byte) if byte.is_ascii_whitespace() => (expected, 1),
            (Expected::Start, b'{') | (Expected::Key, b',') | (Expected::Item, b']') => (Expected::Key, 1),
            (Expected::Key, b'}') => (Expected::Nothing, 1),
            (Expected::Key, b'"') => {
                let Some((field, length)) = whole_value(bytes)? else { return Ok(None) };
                self.has_items |= field == Field::Items;
                (Expected::Colon(field), length)
            }
            (Expected::Colon(field), b':') => (Expected::Value(field), 1),
            (Expected::Value(Field::Items), b'[') | (Expected::Item, b',') => (Expected::Item, 1),
            (Expected::Value(Field::Items), _) => {
                // An empty list may have null in place of an array.
                let Some(((), length)) = whole_value(bytes)? else { return Ok(None) };
                (Expected::Key, length)
            }
            (Expected::Value(Field::Metadata), _) => {
                let Some((metadata, length)) = whole_value(bytes)? else { return Ok(None) };
                self.metadata = Some(metadata);
                (Expected::Key, length)
            }
            (Expected::Value(Field::Other), _) => {
                let Some((IgnoredAny, length)) = whole_value(bytes)? else { return Ok(None) };
                (Expected::Key, length)
            }
            (Expected::Item, _) => {
                let Some((IgnoredAny, length)) = whole_value(bytes)? else { return Ok(None) };
                each(&bytes[..length]);
                (Expected::Item, length)
            }
            (_, byte) => return Err(Error::custom(format_args!("unexpected {:?} in a list", char::from(*byte)))),
        };
        self.expected = next;
        Ok(Some(length))
    }
}

/// The JSON value at the start of `bytes`, and its length. `None` if more bytes could still belong to it.
fn whole_value<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<(T, usize)>> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    match values.next() {
        Some(Ok(value)) if values.byte_offset() < bytes.len() => Ok(Some((value, values.byte_offset()))),
        // serde_json takes a number that is cut after its sign, point or exponent for a syntax error.
        Some(Err(error)) if !error.is_eof() && !bytes.last().is_some_and(|byte| b"-+.eE".contains(byte)) => Err(error),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The items and the resourceVersion, with the list arriving in chunks of this size.
    fn split(list: &str, chunk_size: usize) -> Result<(Vec<Value>, String)> {
        let (mut splitter, mut items) = (ListSplitter::default(), Vec::new());
        for chunk in list.as_bytes().chunks(chunk_size) {
            splitter.buffer.extend(chunk);
            splitter.drain(&mut |item| items.push(serde_json::from_slice(item).unwrap()))?;
        }
        Ok((items, splitter.finish()?.resource_version))
    }

    const ITEMS: &str = r#"[{"a":"]\"items\":[é\u00e9","n":-1.5e+3},{"items":[true,null]}]"#;

    fn spellings_of_one_list() -> Vec<String> {
        let metadata = r#""metadata":{"resourceVersion":"7"}"#;
        let items: Value = ITEMS.parse().unwrap();
        vec![
            format!(r#"{{"kind":"List",{metadata},"items":{ITEMS}}}"#),
            format!(r#"{{"items":{ITEMS},{metadata}}}"#),
            format!("{:#}", json!({"items": items, "metadata": {"resourceVersion": "7"}})),
            format!("\r\n {{ \"\\u0069tems\"\t:\r\n{ITEMS} , {metadata} }}"),
            format!(r#"{{"other":{{"items":[1]}},"count":125,{metadata},"items":{ITEMS}}}"#),
        ]
    }

    #[test]
    fn a_list_gives_the_same_items_however_it_is_spelt_and_wherever_it_is_cut() {
        let expected = (serde_json::from_str(ITEMS).unwrap(), "7".to_string());
        for list in spellings_of_one_list() {
            for chunk_size in 1..=list.len() {
                assert_eq!(split(&list, chunk_size).unwrap(), expected, "in chunks of {chunk_size}: {list}");
            }
        }
    }

    #[test]
    fn a_list_that_ends_early_is_an_error() {
        for list in spellings_of_one_list() {
            for (end, _) in list.char_indices() {
                assert!(split(&list[..end], 9).is_err(), "{}", &list[..end]);
            }
        }
    }

    #[test]
    fn only_an_empty_list_reads_as_empty() {
        for (answer, is_list) in [
            (r#"{"metadata":{},"items":[]}"#, true),
            ("{\"metadata\":{},\"items\":null}\n", true),
            (r#"{"metadata":{},"kind":"Status"}"#, false),
            (r#"{"metadata":{},"items":{"a":1}}"#, false),
            (r#"{"metadata":{},"items":[]}{"#, false),
            ("<html>", false),
        ] {
            assert_eq!(split(answer, 5).ok().map(|(items, _)| items), is_list.then(Vec::new), "{answer}");
        }
    }
}
