//! What is kept of a ConfigMap: its keys, and the link-shaped words under each. Never its text.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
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

/// Kubernetes allows line breaks in base64.
fn decoded(base64: &str) -> String {
    let bytes = ByteString::deserialize(serde_json::Value::from(base64.replace(['\r', '\n'], "")));
    String::from_utf8_lossy(&bytes.unwrap_or_default().0).into_owned()
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigMap {
    pub keys: Box<[Key]>,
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
        let binary = object.binary_data.iter().map(|(name, bytes)| (name.clone(), true, words(&decoded(bytes))));
        Self {
            keys: text
                .chain(binary)
                .map(|(name, is_binary, words)| Key { name, is_binary, words: words.into() })
                .collect(),
        }
    }

    pub fn defines(&self, name: &str) -> bool {
        self.keys.iter().any(|key| key.name == name && !key.is_binary)
    }
}
