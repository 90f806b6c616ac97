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
    data: BTreeMap<Str, Scanned>,
    binary_data: BTreeMap<Str, String>,
}

/// A value, reduced while it is parsed.
struct Scanned(Vec<Word>);

impl<'de> Deserialize<'de> for Scanned {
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
    /// In order of name.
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
        let text = std::mem::take(&mut object.data).into_iter().map(|(name, words)| (name, false, words.0));
        let binary =
            object.binary_data.iter().map(|(name, bytes)| (name.clone(), true, words(&decode_binary_data(bytes))));
        let key = |(name, is_binary, words): (Str, bool, Vec<Word>)| Key { name, is_binary, words: words.into() };
        let mut keys: Box<[Key]> = text.chain(binary).map(key).collect();
        keys.sort_by(|a, b| a.name.cmp(&b.name));
        Self { keys }
    }

    fn key(&self, name: &str) -> Option<&Key> {
        self.keys.get(self.keys.partition_point(|key| key.name.as_str() < name)).filter(|key| key.name == name)
    }

    /// The keys with these names, or with no names all of them.
    pub fn select(&self, names: &[Str]) -> Vec<&Key> {
        if names.is_empty() {
            return self.keys.iter().collect();
        }
        let names: BTreeSet<_> = names.iter().collect();
        names.into_iter().filter_map(|name| self.key(name)).collect()
    }

    pub fn defines(&self, name: &str) -> bool {
        self.key(name).is_some_and(|key| !key.is_binary)
    }
}
