//! Which Services select a pod, kept small enough to hold for every Service of a cluster.

use std::collections::BTreeMap;
use std::hash::Hasher;

/// A hash of a text, for when it is enough to recognise it again. It is never 0.
pub fn short_hash(parts: &[&str]) -> u32 {
    let mut hasher = fnv::FnvHasher::default();
    for part in parts {
        hasher.write(part.as_bytes());
        hasher.write_u8(0);
    }
    let hash = hasher.finish();
    ((hash ^ (hash >> 32)) as u32).max(1)
}

/// The hashes of a pod's labels, sorted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelHashes(Box<[u32]>);

impl LabelHashes {
    /// Labels past this many are not compared.
    const MOST: usize = 100;

    /// Each key has a hash of its own too, for a selector that asks only whether it is there.
    pub fn of_pod(labels: Option<&BTreeMap<String, String>>) -> Self {
        let labels = labels.into_iter().flatten().take(Self::MOST);
        Self::sorted(labels.flat_map(|(key, value)| [short_hash(&[key, value]), short_hash(&[key])]))
    }

    fn sorted(hashes: impl Iterator<Item = u32>) -> Self {
        let mut hashes: Box<[u32]> = hashes.collect();
        hashes.sort_unstable();
        Self(hashes)
    }

    pub fn contains(&self, hash: u32) -> bool {
        self.0.binary_search(&hash).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().copied()
    }
}

/// The hashes of up to four of a selector's labels, and then zeros. One with more may seem to select a pod that it doesn't.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SelectorHashes([u32; 4]);

impl SelectorHashes {
    pub fn new(selector: Option<&BTreeMap<String, String>>) -> Self {
        let mut hashes = [0; 4];
        let labels = selector.into_iter().flatten().take(LabelHashes::MOST);
        let labels = LabelHashes::sorted(labels.map(|(key, value)| short_hash(&[key, value])));
        for (slot, hash) in hashes.iter_mut().zip(labels.iter()) {
            *slot = hash;
        }
        Self(hashes)
    }

    /// The label under which its Service is indexed. `None` for a Service with no selector.
    pub fn first(self) -> Option<u32> {
        Some(self.0[0]).filter(|hash| *hash != 0)
    }

    pub fn selects(self, labels: &LabelHashes) -> bool {
        self.first().is_some() && self.0.iter().all(|hash| *hash == 0 || labels.contains(*hash))
    }
}
