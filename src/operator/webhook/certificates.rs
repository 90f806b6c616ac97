//! Keeps a certificate in service: from files, or made here and shared through a Secret. Every
//! replica does the same, and guarded writes settle who goes first.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::Method;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::RwLock;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};

use super::Webhook;
use super::rotation::{self, Certificate};
use crate::api::{NAME, digest};
use crate::client::error::{ApiError, ErrorKind};
use crate::client::paths::{collection, item, with_query};
use crate::client::{JSON_PATCH, MERGE_PATCH};
use crate::inventory::Touched;
use crate::operator::clock::now;

const SECRET_KEY: &str = "certificates.json";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}: {1}")]
    Api(String, ApiError),
    #[error("can't read {0}: {1}")]
    File(PathBuf, std::io::Error),
    #[error("the certificate or its key is not PEM: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("the certificate and its key can't be used: {0}")]
    Tls(#[from] rustls::Error),
    #[error("can't make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is what kube links, and needs no cmake")]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// What each new connection is served.
#[derive(Debug, Default)]
pub struct ServedCertificate(RwLock<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for ServedCertificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

impl ServedCertificate {
    /// A pair that doesn't match, as when files are half replaced, leaves the last one in service.
    fn set(&self, certificate: &[u8], key: &[u8]) -> Result<(), Error> {
        let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>()?;
        if self.0.read().as_ref().is_none_or(|current| current.cert != chain) {
            let pair = CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(key)?, &provider())?;
            *self.0.write() = Some(Arc::new(pair));
            tracing::info!("serving a new webhook certificate");
        }
        Ok(())
    }

    pub fn load(&self, directory: &std::path::Path) -> Result<(), Error> {
        let read = |name| std::fs::read(directory.join(name)).map_err(|error| Error::File(directory.join(name), error));
        self.set(&read("tls.crt")?, &read("tls.key")?)
    }
}

pub struct CertificateKeeper {
    pub webhook: Webhook,
    pub served: Arc<ServedCertificate>,
    /// The name of the MutatingWebhookConfiguration. The Secret is `<name>-webhook`.
    pub name: String,
    pub directory: Option<PathBuf>,
    pub lifetime: Duration,
}

impl CertificateKeeper {
    pub async fn run(self) {
        let (mut trusted_since, mut logged_error) = (HashMap::new(), None);
        loop {
            match self.refresh(&mut trusted_since).await {
                Ok(()) => logged_error = None,
                // Another replica went first.
                Err(Error::Api(_, error)) if error.kind == ErrorKind::Conflict => {}
                Err(error) if logged_error != Some(error.to_string()) => {
                    tracing::warn!(%error, "can't keep the webhook's certificate up to date");
                    logged_error = Some(error.to_string());
                }
                Err(_) => {}
            }
            let is_serving = self.served.0.read().is_some();
            let period =
                if is_serving { (self.lifetime / 20).min(Duration::from_secs(5)) } else { Duration::from_millis(500) };
            tokio::time::sleep(period).await;
        }
    }

    async fn patch(&self, path: &str, media_type: &str, patch: Value) -> Result<(), ApiError> {
        self.webhook
            .client
            .send(Method::PATCH, &with_query(path, &[("fieldManager", NAME)]), Some((media_type, &patch)))
            .await
            .map(drop)
    }

    /// `trusted_since` holds, for each certificate in the CA bundle, when we first saw it there.
    async fn refresh(&self, trusted_since: &mut HashMap<String, i64>) -> Result<(), Error> {
        let loaded = self.directory.as_ref().map(|directory| self.served.load(directory));
        let path =
            item(&collection("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", None), &self.name);
        let failed = |error| Error::Api(format!("MutatingWebhookConfiguration {}", self.name), error);
        let configuration = self.webhook.client.get::<MutatingWebhookConfiguration>(&path).await;
        // A change of the configuration may change whether the webhook is reached, so namespaces probe it again.
        let state = digest(&configuration.as_ref().ok().map(|configuration| &configuration.webhooks));
        if self
            .webhook
            .options
            .webhook_configuration
            .as_ref()
            .is_some_and(|last| last.swap(state, Ordering::Relaxed) != state)
        {
            self.webhook.cache.touch([Touched::Everything]);
        }
        let configuration = configuration.map_err(failed)?;
        if let Some(loaded) = loaded {
            return loaded;
        }

        let clients: Vec<_> = configuration.webhooks.iter().flatten().map(|webhook| &webhook.client_config).collect();
        let by_url = clients.iter().filter_map(|client| {
            Some(client.url.as_ref()?.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_string())
        });
        let by_service = clients
            .iter()
            .filter_map(|client| client.service.as_ref())
            .map(|service| format!("{}.{}.svc", service.name, service.namespace));
        let hosts: std::collections::BTreeSet<_> = by_url.chain(by_service).collect();
        let certificates = self.certificates(&hosts.into_iter().collect::<Vec<_>>()).await?;

        let bundles: Vec<_> = clients
            .iter()
            .map(|client| {
                client.ca_bundle.as_ref().map(|bundle| String::from_utf8_lossy(&bundle.0)).unwrap_or_default()
            })
            .collect();
        let trusted = certificates
            .iter()
            .map(|own| &own.certificate)
            .filter(|pem| bundles.iter().all(|bundle| bundle.contains(*pem)));
        *trusted_since =
            trusted.map(|pem| (pem.clone(), trusted_since.get(pem).copied().unwrap_or_else(now))).collect();
        if let Some(chosen) =
            rotation::to_serve(&certificates, |own| trusted_since.get(&own.certificate).map(|since| now() - since))
        {
            self.served.set(chosen.certificate.as_bytes(), chosen.key.as_bytes())?;
            self.webhook.metrics.certificate_expiry.set(chosen.expires);
        }
        let bundle: String = certificates.iter().map(|own| own.certificate.as_str()).collect();
        if bundles.iter().any(|current| *current != bundle) {
            let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": configuration.metadata.resource_version});
            let set = |at| json!({"op": "add", "path": format!("/webhooks/{at}/clientConfig/caBundle"), "value": ByteString(bundle.clone().into())});
            self.patch(&path, JSON_PATCH, [guard].into_iter().chain((0..bundles.len()).map(set)).collect())
                .await
                .map_err(failed)?;
        }
        Ok(())
    }

    /// The Secret's certificates, oldest first, after renewing them if that is due.
    async fn certificates(&self, hosts: &[String]) -> Result<Vec<Certificate>, Error> {
        let (namespace, name) = (&self.webhook.options.settings.own_namespace, format!("{}-webhook", self.name));
        let path = item(&collection("v1", "secrets", Some(namespace)), &name);
        let failed = |error| Error::Api(format!("Secret {namespace}/{name}"), error);
        let secret: Secret = self.webhook.client.get(&path).await.map_err(failed)?;
        let stored = secret.data.as_ref().and_then(|data| data.get(SECRET_KEY));
        let mut certificates: Vec<Certificate> =
            stored.and_then(|json| serde_json::from_slice(&json.0).ok()).unwrap_or_default();
        if rotation::prune(&mut certificates, hosts, now()) {
            certificates.push(Certificate::issue(hosts, now(), self.lifetime.as_secs() as i64)?);
            let data = json!({SECRET_KEY: ByteString(json!(certificates).to_string().into())});
            let patch = json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data});
            self.patch(&path, MERGE_PATCH, patch).await.map_err(failed)?;
        }
        Ok(certificates)
    }
}
