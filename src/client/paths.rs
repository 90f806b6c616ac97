//! Where the API server keeps things.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::inventory::resource::Resource;

/// Everything but the characters that RFC 3986 calls unreserved.
pub const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The path that lists the resources of an API version. That may come from an owner reference, so it is escaped.
pub fn group_version(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => item(&item("/apis", group), version),
        None => item("/api", api_version),
    }
}

/// The path of a collection, in one namespace or in all.
pub fn collection(api_version: &str, plural: &str, namespace: Option<&str>) -> String {
    let root = group_version(api_version);
    match namespace {
        Some(namespace) => format!("{}/{plural}", item(&format!("{root}/namespaces"), namespace)),
        None => format!("{root}/{plural}"),
    }
}

/// The path of one object in a collection.
pub fn item(collection: &str, name: &str) -> String {
    format!("{collection}/{}", utf8_percent_encode(name, PATH_SEGMENT))
}

pub fn collection_of(resource: Resource, namespace: Option<&str>) -> String {
    collection(resource.api_version(), resource.plural(), namespace.filter(|_| resource.is_namespaced()))
}

pub fn path_of(resource: Resource, namespace: &str, name: &str) -> String {
    item(&collection_of(resource, Some(namespace)), name)
}

pub fn with_query(path: &str, parameters: &[(&str, &str)]) -> String {
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_or_a_selector_cannot_leave_its_place_in_a_url() {
        let path = path_of(Resource::Service, "a/b", "c?d#é");
        assert_eq!(
            with_query(&path, &[("labelSelector", "app in (a,b)&x=1")]),
            "/api/v1/namespaces/a%2Fb/services/c%3Fd%23%C3%A9?labelSelector=app+in+%28a%2Cb%29%26x%3D1"
        );
    }
}
