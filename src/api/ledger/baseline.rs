//! How a workload's pods were doing before our change. A verdict asks whether they are worse now.
//!
//! These types are stored as they are in both versions of the ledger, so their fields are part of its format.

use serde::{Deserialize, Serialize};

use crate::api::is_default;

#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct Baseline {
    /// How many pods were Ready.
    pub ready: i32,
    /// How many were not. A pod that could not even be made is in neither count.
    #[serde(skip_serializing_if = "is_default")]
    pub unready: i32,
    /// How many had had no restart lately. It is left at 0 where `restarting` is empty.
    #[serde(skip_serializing_if = "is_default")]
    pub steady: i32,
    /// For how many seconds the steadiest pod had been Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub ready_for: i64,
    /// The containers that had restarted lately.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restarting: Vec<Restarting>,
    /// The first 32 bits of the digest of each image that the pods ran. It is empty if that was not known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<u32>,
}

#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub struct Restarting {
    pub container: Box<str>,
    /// It had exited with a code other than 0.
    #[serde(skip_serializing_if = "is_default")]
    pub crashed: bool,
    /// How many seconds it lasted between exits. `None` if it only failed as it started, and then came up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_for: Option<i64>,
    /// How many times it exited while its pod was starting.
    #[serde(skip_serializing_if = "is_default")]
    pub exits_at_start: i32,
}

impl Baseline {
    /// In how many of this many pods the restarts from before can explain a crash loop.
    pub fn loops_explained(&self, pods: usize) -> usize {
        let [ready, unready, steady] = [self.ready, self.unready, self.steady].map(|count| count.max(0) as usize);
        let before = (ready + unready).max(1);
        (before.saturating_sub(steady) * pods.max(before)).div_ceil(before)
    }

    pub fn of_container(&self, name: &str) -> Option<&Restarting> {
        self.restarting.iter().find(|restarting| &*restarting.container == name)
    }
}
