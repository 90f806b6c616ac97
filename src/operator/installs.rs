//! Keeps two operators from looking after the same namespace.
//!
//! The one that signed a namespace's report is in charge there. Another leaves the namespace alone, its webhook
//! included, for as long as that one renews its Lease and still selects the namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;

use super::lease;
use super::watches::Cache;
use crate::api::NAMESPACE_SELECTOR;
use crate::api::policy::Selector;
use crate::client::Client;
use crate::client::error::{ApiError, ErrorKind};
use crate::inventory::{Namespace, Touched};
use crate::policy::Settings;

const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_secs(2);

/// What its Lease shows of another install. One that has not been looked at yet is taken to be at work everywhere.
#[derive(Clone, Debug, PartialEq)]
pub enum OtherInstall {
    AtWork(Selector),
    Gone,
}

/// By `namespace/name`.
pub type OtherInstalls = BTreeMap<String, OtherInstall>;

/// The other install that is in charge of the namespace, if one is.
pub fn in_charge<'a>(
    others: &OtherInstalls,
    name: &str,
    namespace: &'a Namespace,
    settings: &Settings,
) -> Option<&'a str> {
    let signer = other_signer(namespace, settings)?;
    let is_in_charge = match others.get(signer) {
        None => true,
        Some(OtherInstall::Gone) => false,
        // It sees its open rollouts through, even in a namespace that has left its selector.
        Some(OtherInstall::AtWork(selector)) => {
            selector.matches(|key| namespace.label(name, key)) || namespace.report.as_ref()?.has_open_rollout
        }
    };
    is_in_charge.then_some(signer)
}

pub fn other_signer<'a>(namespace: &'a Namespace, settings: &Settings) -> Option<&'a str> {
    Some(namespace.report.as_ref()?.signature.as_ref()?.install.as_str()).filter(|install| *install != settings.install)
}

/// Reads the Leases of the other installs that have signed a report in our namespaces. With none, it sends no request.
pub async fn follow(client: Client, cache: Arc<Cache>, settings: Settings) {
    // Each Lease as we last saw it, and since when it has been so. No two clocks are compared.
    let mut seen = BTreeMap::<String, (Lease, Instant)>::new();
    let mut unreadable = BTreeSet::new();
    loop {
        let mut others = OtherInstalls::new();
        let signers = signers(&cache, &settings);
        seen.retain(|install, _| signers.contains(install));
        for install in signers {
            match read_lease(&client, &install).await {
                Ok(Some(lease)) => {
                    let unchanged = seen.remove(&install).filter(|(last, _)| *last == lease);
                    let since = unchanged.map_or_else(Instant::now, |(_, since)| since);
                    others.insert(install.clone(), install_shown_by(&lease, since.elapsed()));
                    seen.insert(install, (lease, since));
                }
                Ok(None) => {
                    others.insert(install, OtherInstall::Gone);
                }
                Err(error) => {
                    seen.remove(&install);
                    if unreadable.insert(install.clone()) {
                        tracing::warn!(%error, other = install, "can't read the Lease of another operator, so it is taken to be at work");
                    }
                }
            }
        }
        cache.set_other_installs(others);
        tokio::time::sleep(PAUSE_BETWEEN_LOOKS).await;
    }
}

fn signers(cache: &Cache, settings: &Settings) -> BTreeSet<String> {
    let inventory = cache.inventory.read();
    let ours = inventory.namespaces.iter().filter(|(name, namespace)| settings.selects(name, namespace));
    ours.filter_map(|(_, namespace)| other_signer(namespace, settings)).map(String::from).collect()
}

async fn read_lease(client: &Client, install: &str) -> Result<Option<Lease>, ApiError> {
    let Some((namespace, name)) = install.split_once('/') else { return Ok(None) };
    match client.get(&lease::path_of(namespace, name)).await {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn install_shown_by(lease: &Lease, unchanged_for: Duration) -> OtherInstall {
    if unchanged_for >= lease::duration_of(lease) {
        return OtherInstall::Gone;
    }
    let selector = lease.metadata.annotations.as_ref().and_then(|annotations| annotations.get(NAMESPACE_SELECTOR));
    OtherInstall::AtWork(selector.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
}

impl Cache {
    pub fn set_other_installs(&self, others: OtherInstalls) {
        if std::mem::replace(&mut *self.other_installs.write(), others.clone()) != others {
            self.touch([Touched::Everything]);
        }
    }
}
