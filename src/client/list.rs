//! Lists in pages, handing over each item as its bytes arrive. A page of ConfigMaps can be
//! hundreds of megabytes, so no page is ever held whole.

use futures::io::copy_buf;
use futures::{AsyncReadExt, TryFutureExt};
use serde::de::IgnoredAny;

use super::error::ApiError;
use super::list_splitter::ListSplitter;
use super::paths::{collection_of, with_query};
use super::threads::parse_without_blocking;
use super::{Client, METADATA_LIST};
use crate::ingest::ingest_stored;
use crate::inventory::Item;
use crate::inventory::object::Object;
use crate::inventory::resource::Resource;

pub const PAGE_SIZE: usize = 500;
const SMALLEST_PAGE_SIZE: usize = 20;
const CHUNK_BYTES: usize = 64 << 10;
/// A resourceVersion that no object is newer than.
pub const LATEST: u64 = u64::MAX;

/// Calls `each` with every item's JSON, and returns the list's resourceVersion.
pub async fn each(
    client: &Client,
    path: &str,
    selector: &str,
    accept: &str,
    each: impl FnMut(&[u8]),
) -> Result<String, ApiError> {
    each_in_pages(client, path, selector, accept, PAGE_SIZE, each).await
}

async fn each_in_pages(
    client: &Client,
    path: &str,
    selector: &str,
    accept: &str,
    page_size: usize,
    mut each: impl FnMut(&[u8]),
) -> Result<String, ApiError> {
    let limit = page_size.to_string();
    let mut next_page = String::new();
    loop {
        let url = with_query(path, &[("limit", &limit), ("labelSelector", selector), ("continue", &next_page)]);
        let mut body = client.stream(&url, accept).await?;
        let mut splitter = ListSplitter::default();
        loop {
            // Reading at least as much as is pending keeps a large item from being parsed over and over.
            let wanted = CHUNK_BYTES.max(splitter.buffer.len()) as u64;
            let copy = copy_buf((&mut body).take(wanted), &mut splitter.buffer);
            let read = client.bounded(client.timeout, copy.map_err(|error| client.unreachable(&error))).await?;
            splitter.drain(&mut each).map_err(ApiError::malformed)?;
            if read < wanted {
                break;
            }
        }
        let meta = splitter.finish().map_err(ApiError::malformed)?;
        if meta.r#continue.is_empty() {
            return Ok(meta.resource_version);
        }
        next_page = meta.r#continue;
    }
}

/// The size to ask for after a list was broken off. A page of as many items as did arrive would be broken off again.
pub fn smaller_page_size(page_size: usize, items_that_arrived: usize) -> usize {
    (page_size.min(items_that_arrived) / 5).max(SMALLEST_PAGE_SIZE)
}

/// The resourceVersion that a list would have now.
pub async fn current_version(client: &Client, resource: Resource) -> Result<u64, ApiError> {
    let mut answer = Vec::new();
    let mut body = client.stream(&with_query(&collection_of(resource, None), &[("limit", "1")]), METADATA_LIST).await?;
    let read = async { body.read_to_end(&mut answer).await.map_err(|error| client.unreachable(&error)) };
    client.bounded(client.timeout, read).await?;
    let list: Object<IgnoredAny> = serde_json::from_slice(&answer).map_err(ApiError::malformed)?;
    Ok(list.metadata.resource_version.parse().unwrap_or(LATEST))
}

/// An object's record, and its resourceVersion.
pub fn reduce(resource: Resource, json: &[u8]) -> Result<(Item, u64), ApiError> {
    parse_without_blocking(json, || ingest_stored(resource, json))
        .map_err(|error| ApiError::malformed(format_args!("a {}: {error}", resource.kind())))
}

pub struct Listing {
    pub version: String,
    /// One error for each object that could not be read. It fails alone.
    pub unreadable: Vec<ApiError>,
}

/// Calls `keep` with the record of every item.
pub async fn items(
    client: &Client,
    resource: Resource,
    namespace: Option<&str>,
    accept: &str,
    page_size: usize,
    mut keep: impl FnMut(Item),
) -> Result<Listing, ApiError> {
    let mut unreadable = Vec::new();
    let reduce_and_keep = |json: &[u8]| match reduce(resource, json) {
        Ok((item, _)) => keep(item),
        Err(error) => unreadable.push(error),
    };
    let version =
        each_in_pages(client, &collection_of(resource, namespace), "", accept, page_size, reduce_and_keep).await?;
    Ok(Listing { version, unreadable })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_size_shrinks_with_what_arrived_but_not_below_the_smallest() {
        assert_eq!(smaller_page_size(500, 3000), 100);
        assert_eq!(smaller_page_size(500, 200), 40);
        assert_eq!(smaller_page_size(500, 60), SMALLEST_PAGE_SIZE);
        assert_eq!(smaller_page_size(SMALLEST_PAGE_SIZE, 3000), SMALLEST_PAGE_SIZE);
    }
}
