//! Spots a workload that is too large to parse. An entry of twelve bytes in a list of volumes takes three kilobytes
//! once it is parsed, so one object that etcd accepts could fill the operator's memory.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::api::policy::Kind;
use crate::links::Str;

pub const MAX_OBJECTS: usize = 5_000;
const MAX_VALUES: usize = 100_000;

/// Whether the spec of a workload, or the data of a revision, is past the limits.
pub fn is_too_large(json: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Parts<'a> {
        #[serde(borrow, alias = "data")]
        spec: &'a RawValue,
    }
    // Nearly every object is within them even if its strings and its metadata are counted too.
    let count = |byte| memchr::memchr_iter(byte, json).count();
    if count(b'{') <= MAX_OBJECTS && (json.len() <= MAX_VALUES || count(b',') <= MAX_VALUES) {
        return false;
    }
    let Ok(Parts { spec }) = serde_json::from_slice(json) else { return false };
    let (objects, values) = count_objects_and_values(spec.get());
    objects > MAX_OBJECTS || values > MAX_VALUES
}

/// This is at least the number of objects, so it tells cheaply that a parsed value is within the limits.
pub fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(fields) => fields.values().map(count_values).sum(),
        _ => 0,
    }
}

fn count_objects_and_values(json: &str) -> (usize, usize) {
    let (mut objects, mut values, mut is_in_string) = (0, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_in_string = !is_in_string,
            b'{' if !is_in_string => objects += 1,
            b',' if !is_in_string => values += 1,
            _ => {}
        }
    }
    (objects, values)
}

/// The workload with no more of its pod's spec than it takes to follow a rollout.
pub fn without_pod_spec(kind: Kind, json: &[u8]) -> serde_json::Result<Box<RawValue>> {
    let mut object: Fields = serde_json::from_slice(json)?;
    prune_below(&mut object, &[kind.template_path(), &["spec"]].concat())?;
    to_raw_value(&object)
}

type Fields = BTreeMap<Str, Box<RawValue>>;

fn prune_below(parent: &mut Fields, path_to_pod_spec: &[&str]) -> serde_json::Result<()> {
    let Some((next, rest)) = path_to_pod_spec.split_first() else { return Ok(()) };
    let Some(child) = parent.get_mut(*next) else { return Ok(()) };
    let mut fields: Fields = serde_json::from_str(child.get())?;
    if rest.is_empty() {
        fields.retain(|name, _| ["enableServiceLinks", "terminationGracePeriodSeconds"].contains(&name.as_str()));
    } else {
        fields.retain(|name, _| !["volumeClaimTemplates", "selector", "metadata"].contains(&name.as_str()));
        prune_below(&mut fields, rest)?;
    }
    *child = to_raw_value(&fields)?;
    Ok(())
}
