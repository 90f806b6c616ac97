//! What is kept of a ConfigMap: its keys, and the link-shaped words under each. Never its text.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer};

use super::object::Meta;
use crate::links::Str;
use crate::links::references::{Word, words};

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigMapObject {
    pub metadata: Meta,
    data: BTreeMap<Str, ValueWords>,
    binary_data: BTreeMap<Str, String>,
}

/// The link-shaped words of a value. They are picked out during parsing, so that its text is never kept.
struct ValueWords(Vec<Word>);

impl<'de> Deserialize<'de> for ValueWords {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self(words(&text)))
    }
}

/// The text of a `binaryData` value, or nothing if the value is not base64.
fn decode_binary_data(encoded: &str) -> String {
    // Kubernetes allows line breaks in base64, and the decoder doesn't.
    let bytes = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigMap {
    /// Sorted by name, for binary search.
    keys: Box<[Key]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub name: Str,
    /// Binary keys can be mounted, but never become variables.
    is_binary: bool,
    pub words: Box<[Word]>,
}

impl ConfigMap {
    pub fn new(object: &mut ConfigMapObject) -> Self {
        let text_keys = std::mem::take(&mut object.data).into_iter().map(|(name, value)| Key {
            name,
            is_binary: false,
            words: value.0.into(),
        });
        let binary_keys = object.binary_data.iter().map(|(name, encoded)| Key {
            name: name.clone(),
            is_binary: true,
            words: words(&decode_binary_data(encoded)).into(),
        });
        let mut keys: Box<[Key]> = text_keys.chain(binary_keys).collect();
        keys.sort_by(|a, b| a.name.cmp(&b.name));
        Self { keys }
    }

    fn key(&self, name: &str) -> Option<&Key> {
        self.keys.get(self.keys.partition_point(|key| key.name.as_str() < name)).filter(|key| key.name == name)
    }

    /// The keys with these names. As in a volume with no `items`, an empty list selects all of them.
    pub fn select(&self, names: &[Str]) -> Vec<&Key> {
        if names.is_empty() {
            return self.keys.iter().collect();
        }
        let names: BTreeSet<_> = names.iter().collect();
        names.into_iter().filter_map(|name| self.key(name)).collect()
    }

    /// Whether the ConfigMap has this key in a form that can become a variable.
    pub fn defines(&self, name: &str) -> bool {
        self.key(name).is_some_and(|key| !key.is_binary)
    }
}
