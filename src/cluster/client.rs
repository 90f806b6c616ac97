//! Requests to the API server: bounded in time, never retried behind our back, and failing with
//! a message fit for a status.

use std::error::Error as _;
use std::time::Duration;

use futures::{AsyncBufRead, AsyncReadExt};
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::error::{ApiError, ErrorKind};
use crate::inventory::resource::Resource;

pub const JSON: &str = "application/json";
/// These two ask for nothing but the metadata of each object, in a list and in a watch.
pub const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";

#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    server: String,
    pub timeout: Duration,
}

impl Client {
    pub fn new(mut config: kube::Config, timeout: Duration) -> Result<Self, kube::Error> {
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("servicelinks/", env!("CARGO_PKG_VERSION")))));
        Ok(Self { server: config.cluster_url.to_string(), inner: config.try_into()?, timeout })
    }

    pub fn default_namespace(&self) -> &str {
        self.inner.default_namespace()
    }

    /// Gives up on `work` after the timeout, as if the server were gone.
    pub async fn bounded<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let late = |_| ApiError::no_answer(format!("the API server at {} did not answer in time", self.server));
        tokio::time::timeout(limit, work).await.map_err(late)?
    }

    pub fn unreachable(&self, error: &dyn std::error::Error) -> ApiError {
        let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
        ApiError::no_answer(format!("can't reach the API server at {}: {cause}", self.server))
    }

    async fn open(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<impl AsyncBufRead + Unpin + use<>, ApiError> {
        let request = http::Request::builder().method(method).uri(path).header(ACCEPT, accept);
        let request = match body {
            Some((media_type, body)) => request.header(CONTENT_TYPE, media_type).body(body.to_string().into_bytes()),
            None => request.body(Vec::new()),
        };
        let request =
            request.map_err(|error| ApiError::no_answer(format!("{path} is not a valid request: {error}")))?;
        match self.bounded(self.timeout, async { Ok(self.inner.request_stream(request).await) }).await? {
            Ok(stream) => Ok(Box::pin(stream)),
            Err(kube::Error::Api(status)) => Err(ApiError::from_status(status.code, &status.message)),
            Err(error) => Err(self.unreachable(error.source().unwrap_or(&error))),
        }
    }

    pub async fn stream(&self, path: &str, accept: &str) -> Result<impl AsyncBufRead + Unpin + use<>, ApiError> {
        self.open(Method::GET, path, accept, None).await
    }

    /// `body` is a media type and a document.
    pub async fn send(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Vec<u8>, ApiError> {
        self.bounded(self.timeout, async {
            let mut answer = Vec::new();
            self.open(method, path, JSON, body)
                .await?
                .read_to_end(&mut answer)
                .await
                .map_err(|error| self.unreachable(&error))?;
            Ok(answer)
        })
        .await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        serde_json::from_slice(&self.send(Method::GET, path, None).await?).map_err(ApiError::malformed)
    }

    /// Whether the kind exists in this cluster. Anyone may ask.
    pub async fn serves(&self, resource: Resource) -> Result<bool, ApiError> {
        match self.get::<Value>(&format!("/apis/{}", resource.api_version())).await {
            Ok(group) => Ok(group["resources"]
                .as_array()
                .is_some_and(|list| list.iter().any(|served| served["name"] == resource.plural()))),
            Err(error) if error.kind == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The `34` of Kubernetes 1.34.
    pub async fn minor_version(&self) -> Result<u32, ApiError> {
        let version: Value = self.get("/version").await?;
        version["minor"].as_str().unwrap_or_default().trim_end_matches('+').parse().map_err(ApiError::malformed)
    }
}
