//! Lists in pages, handing over each item as its bytes arrive. A page of ConfigMaps can be
//! hundreds of megabytes, so no page is ever held whole.

use futures::AsyncReadExt;
use memchr::memmem;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::client::{Client, JSON};
use super::paths::{collection_of, with_query};
use crate::api::error::ApiError;
use crate::checks::ingest::ingest;
use crate::inventory::Item;
use crate::inventory::resource::Resource;

const PAGE: &str = "500";
const CHUNK: usize = 64 << 10;
const ITEMS: &[u8] = b"\"items\":[";

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct ListMeta {
    r#continue: String,
    resource_version: String,
}

/// Cuts a list's JSON into its items, and keeps the rest as the envelope.
#[derive(Default)]
struct Splitter {
    buffer: Vec<u8>,
    envelope: Vec<u8>,
    in_items: bool,
    past_items: bool,
}

impl Splitter {
    fn drain(&mut self, each: &mut impl FnMut(&[u8])) -> serde_json::Result<()> {
        let mut at = 0;
        if !self.in_items && !self.past_items {
            let Some(found) = memmem::find(&self.buffer, ITEMS) else { return Ok(()) };
            at = found + ITEMS.len();
            self.envelope.extend(&self.buffer[..at]);
            self.in_items = true;
        }
        while self.in_items {
            at += self.buffer[at..].iter().take_while(|byte| **byte == b',' || byte.is_ascii_whitespace()).count();
            let rest = &self.buffer[at..];
            if rest.first() == Some(&b']') {
                (self.in_items, self.past_items) = (false, true);
                break;
            }
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
            match values.next() {
                Some(Ok(_)) => each(&rest[..values.byte_offset()]),
                // A number that is cut short is a syntax error at the very end.
                Some(Err(error)) if !error.is_eof() && !rest.last().is_some_and(|byte| b"-+.eE".contains(byte)) => {
                    return Err(error);
                }
                _ => break,
            }
            at += values.byte_offset();
        }
        self.buffer.drain(..at);
        Ok(())
    }

    fn finish(mut self) -> serde_json::Result<ListMeta> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
        }
        self.envelope.append(&mut self.buffer);
        serde_json::from_slice::<Envelope>(&self.envelope).map(|envelope| envelope.metadata)
    }
}

/// Calls `each` with every item's JSON, and returns the list's resourceVersion.
pub async fn each(
    client: &Client,
    path: &str,
    selector: &str,
    accept: &str,
    mut each: impl FnMut(&[u8]),
) -> Result<String, ApiError> {
    let mut next = String::new();
    loop {
        let url = with_query(path, &[("limit", PAGE), ("labelSelector", selector), ("continue", &next)]);
        let mut body = client.stream(&url, accept).await?;
        let mut splitter = Splitter::default();
        loop {
            // Reading at least as much as is pending keeps a large item from being parsed over and over.
            let wanted = CHUNK.max(splitter.buffer.len());
            let mut part = (&mut body).take(wanted as u64);
            let read = async { part.read_to_end(&mut splitter.buffer).await.map_err(|error| client.broken(&error)) };
            let read = client.bounded(client.timeout, read).await?;
            splitter.drain(&mut each).map_err(ApiError::malformed)?;
            if read < wanted {
                break;
            }
        }
        let meta = splitter.finish().map_err(ApiError::malformed)?;
        if meta.r#continue.is_empty() {
            return Ok(meta.resource_version);
        }
        next = meta.r#continue;
    }
}

pub fn reduce(resource: Resource, json: &[u8]) -> Result<(Item, u64), ApiError> {
    let unreadable = |error| ApiError::malformed(format_args!("a {}: {error}", resource.kind()));
    ingest(resource, &mut serde_json::Deserializer::from_slice(json)).map_err(unreadable)
}

pub struct Listing {
    pub items: Vec<Item>,
    pub version: String,
    /// One error for each object that could not be read. It fails alone.
    pub unreadable: Vec<ApiError>,
}

/// `shrink` sees each item as it arrives.
pub async fn items(
    client: &Client,
    resource: Resource,
    namespace: Option<&str>,
    shrink: impl Fn(Item) -> Item,
) -> Result<Listing, ApiError> {
    let (mut items, mut unreadable) = (Vec::new(), Vec::new());
    let keep = |json: &[u8]| match reduce(resource, json) {
        Ok((item, _)) => items.push(shrink(item)),
        Err(error) => unreadable.push(error),
    };
    let version = each(client, &collection_of(resource, namespace), "", JSON, keep).await?;
    Ok(Listing { items, version, unreadable })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(list: &str, step: usize) -> serde_json::Result<(Vec<String>, String)> {
        let (mut splitter, mut items) = (Splitter::default(), Vec::new());
        for chunk in list.as_bytes().chunks(step) {
            splitter.buffer.extend(chunk);
            splitter.drain(&mut |item| items.push(String::from_utf8_lossy(item).into_owned()))?;
        }
        Ok((items, splitter.finish()?.resource_version))
    }

    #[test]
    fn a_list_gives_the_same_items_wherever_it_is_cut() {
        let items = [r#"{"a":"]\"items\":[é\u00e9","n":-1.5e+3}"#, r#"{"items":[true,null]}"#];
        let (meta, joined) = (r#""metadata":{"resourceVersion":"7"}"#, items.join(",\n"));
        for list in [format!(r#"{{{meta},"items":[{joined}]}}"#), format!(r#"{{"items":[{joined}],{meta}}}"#)] {
            for step in 1..list.len() {
                assert_eq!(split(&list, step).unwrap(), (items.map(String::from).into(), "7".into()), "{step}");
                assert!(
                    split(&list[..list.floor_char_boundary(step)], 9).is_err(),
                    "a list that ends early decides nothing"
                );
            }
        }
        assert!(split(&format!(r#"{{{meta},"items":null}}"#), 5).unwrap().0.is_empty());
    }
}
