//! Leader election on a Lease. Every change of the Lease is guarded by its resourceVersion, and no
//! two clocks are ever compared: a standby waits until the Lease has stood still for its whole
//! duration, and the leader stops writing after two thirds of that without a renewal.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use crate::api::NAMESPACE_SELECTOR;
use crate::client::error::{ApiError, ErrorKind};
use crate::client::paths::{collection, item};
use crate::client::{Client, JSON, JSON_PATCH};
use crate::policy::Settings;

/// Until when this replica may write. It is read before each write, so a process that was frozen
/// past its Lease stops before it has noticed anything else.
#[derive(Clone)]
pub struct WriteDeadline(Arc<Mutex<Instant>>);

impl WriteDeadline {
    pub fn time_left(&self) -> Duration {
        self.get().saturating_duration_since(Instant::now())
    }

    fn get(&self) -> Instant {
        *self.0.lock()
    }

    fn set(&self, deadline: Instant) {
        *self.0.lock() = deadline;
    }
}

pub struct Election {
    client: Client,
    namespace: String,
    name: String,
    /// Its `--namespace-selector`, as JSON.
    selector: String,
    identity: String,
    duration: Duration,
    pub write_deadline: WriteDeadline,
    /// The Lease as we last saw it, and since when it has been that way.
    seen: Option<(Lease, Instant)>,
    /// The error that was last logged, so that a lasting one is logged once.
    logged_error: Option<ApiError>,
}

fn collection_in(namespace: &str) -> String {
    collection("coordination.k8s.io/v1", "leases", Some(namespace))
}

pub fn path_of(namespace: &str, name: &str) -> String {
    item(&collection_in(namespace), name)
}

pub fn duration_of(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or(0).unsigned_abs().into())
}

impl Election {
    pub fn new(client: Client, settings: &Settings, name: &str, identity: String, duration: Duration) -> Self {
        Self {
            client,
            namespace: settings.own_namespace.to_string(),
            name: name.into(),
            selector: json!(settings.namespace_selector).to_string(),
            identity,
            duration,
            write_deadline: WriteDeadline(Arc::new(Mutex::new(Instant::now()))),
            seen: None,
            logged_error: None,
        }
    }

    fn path(&self) -> String {
        path_of(&self.namespace, &self.name)
    }

    /// Takes or renews the Lease, if it is free, expired or ours.
    pub async fn try_lead(&mut self) -> bool {
        let client = self.client.clone();
        match client.bounded(self.duration / 3, self.attempt()).await {
            Ok(leads) => {
                self.logged_error = None;
                leads
            }
            Err(error) => {
                // A conflict only means that another replica was quicker.
                if error.kind != ErrorKind::Conflict && self.logged_error.as_ref() != Some(&error) {
                    tracing::warn!(%error, lease = self.name, "can't take or renew the Lease");
                    self.logged_error = Some(error);
                }
                false
            }
        }
    }

    async fn attempt(&mut self) -> Result<bool, ApiError> {
        let started = Instant::now();
        let found = match self.client.get::<Lease>(&self.path()).await {
            Err(error) if error.kind == ErrorKind::NotFound => None,
            found => Some(found?),
        };
        if let Some(lease) = found.as_ref().filter(|lease| self.seen.as_ref().is_none_or(|(last, _)| last != *lease)) {
            self.seen = Some((lease.clone(), Instant::now()));
        }
        // A Lease that was deleted under its holder is still that holder's until it would have expired.
        let (last, since) = self.seen.as_ref().map_or((None, started), |(lease, since)| (lease.spec.clone(), *since));
        let last = last.unwrap_or_default();
        let is_ours = last.holder_identity.as_ref() == Some(&self.identity);
        let term = self.seen.as_ref().map_or(Duration::ZERO, |(lease, _)| duration_of(lease));
        if !is_ours && last.holder_identity.is_some_and(|holder| !holder.is_empty()) && since.elapsed() < term {
            self.write_deadline.set(started);
            return Ok(false);
        }
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.duration.as_secs() as i32),
            acquire_time: if is_ours { last.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(last.lease_transitions.unwrap_or(0).saturating_add((!is_ours).into())),
            ..Default::default()
        };
        let (method, path) =
            if found.is_some() { (Method::PUT, self.path()) } else { (Method::POST, collection_in(&self.namespace)) };
        let mut lease = Lease { spec: Some(spec), ..found.unwrap_or_default() };
        lease.metadata.name = Some(self.name.clone());
        lease.metadata.annotations.get_or_insert_default().insert(NAMESPACE_SELECTOR.into(), self.selector.clone());
        let reply = self.client.send(method, &path, Some((JSON, &json!(lease)))).await?;
        self.seen = Some((serde_json::from_slice(&reply).map_err(ApiError::malformed)?, Instant::now()));
        self.write_deadline.set(started + self.duration * 2 / 3);
        Ok(true)
    }

    pub async fn acquire(&mut self) {
        while !self.try_lead().await {
            sleep((self.duration / 8).min(Duration::from_secs(1))).await;
        }
    }

    /// For an operator that runs with no election. Its Lease only tells another install that it is at work.
    pub async fn keep_renewing(mut self) {
        loop {
            self.try_lead().await;
            sleep(self.duration / 3).await;
        }
    }

    /// Holds the Lease until it is lost, or until the sender of `released` is dropped, which gives it up.
    pub async fn hold_until(mut self, released: oneshot::Receiver<()>) -> Self {
        tokio::select! {
            () = self.hold() => {}
            _ = released => self.release().await,
        }
        self
    }

    /// Renews the Lease, and returns when we can no longer be sure of it.
    async fn hold(&mut self) {
        loop {
            let deadline = self.write_deadline.get();
            let renew = async {
                sleep(self.duration / 6).await;
                self.try_lead().await
            };
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return,
                _ = renew => {}
            }
        }
    }

    /// Lets a standby take over without waiting.
    async fn release(&mut self) {
        self.write_deadline.set(Instant::now());
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            {"op": "remove", "path": "/spec/holderIdentity"},
        ]);
        let path = self.path();
        let release = self.client.send(Method::PATCH, &path, Some((JSON_PATCH, &patch)));
        if let Err(error) = self.client.bounded(self.duration / 3, release).await {
            tracing::warn!(%error, "could not release the Lease; it will expire");
        }
    }
}
