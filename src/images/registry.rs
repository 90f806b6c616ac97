//! Asks one registry for manifests and blobs, logging in as it demands.
//!
//! `oci-client` is not used because it holds a manifest of any size, hides a failed login, and answers a 429 to a HEAD
//! with a GET.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use http::header::{ACCEPT, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use http::{Method, Request, Response, StatusCode, Uri};
use parking_lot::Mutex;
use serde::Deserialize;
use ureq::Body;

use super::login::RegistryLogin;
use super::manifest::MEDIA_TYPES;
use super::reference::{DOCKER_HUB, is_loopback};
use super::transport::{FetchError, Transport, authority};

const MOST_REDIRECTS: usize = 5;

pub struct Registry {
    name: String,
    transport: Arc<Transport>,
    /// Its scheme and authority. If it can't be reached, that is found out once, and not for each image.
    origin: OnceLock<Result<String, FetchError>>,
    /// It is looked up only if the registry asks for one, since a helper may prompt the user.
    login: OnceLock<RegistryLogin>,
    /// The `Authorization` header for each repository.
    authorizations: Mutex<HashMap<String, String>>,
    has_throttled: AtomicBool,
}

/// Tries three more times after an error that may pass, over about two seconds.
pub fn with_retries<T>(attempt: impl FnMut() -> Result<T, FetchError>) -> Result<T, FetchError> {
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(3);
    attempt.retry(backoff).when(|error| matches!(error, FetchError::Transient(_))).call()
}

impl Registry {
    pub fn new(name: &str, transport: Arc<Transport>) -> Self {
        Self {
            name: name.into(),
            transport,
            origin: OnceLock::new(),
            login: OnceLock::new(),
            authorizations: Mutex::default(),
            has_throttled: false.into(),
        }
    }

    /// `what` is such as `manifests/latest`. Any answer but a success is an error.
    pub fn ask(&self, method: Method, repository: &str, what: &str) -> Result<Response<Body>, FetchError> {
        let origin = self.origin()?;
        let mut url = format!("{origin}/v2/{repository}/{what}");
        let mut authorization = self.authorizations.lock().get(repository).cloned();
        let mut has_logged_in = false;
        for _ in 0..MOST_REDIRECTS + 2 {
            // Blobs are often on another host, which must get no login, whatever it asks for.
            let is_own = url.strip_prefix(origin).is_some_and(|path| path.starts_with('/'));
            let request = Request::builder().method(&method).uri(&url).header(ACCEPT, MEDIA_TYPES);
            let response = self.send(request, authorization.as_deref().filter(|_| is_own), "")?;
            match response.status() {
                status if status.is_success() => return Ok(response),
                status if status.is_redirection() => url = redirect_target(&url, &response)?,
                StatusCode::UNAUTHORIZED if is_own && !has_logged_in => {
                    let fresh = self.log_in(repository, &response)?;
                    self.authorizations.lock().insert(repository.into(), fresh.clone());
                    (authorization, has_logged_in) = (Some(fresh), true);
                }
                status if !is_own && status.is_client_error() => {
                    let other = url.parse::<Uri>().unwrap_or_default();
                    let cause = format!("{} redirects to {}, which answered {status}", self.name, authority(&other));
                    return Err(FetchError::Permanent(cause));
                }
                StatusCode::NOT_FOUND => {
                    let what = what.replace("manifests/", "tag or manifest ").replace("blobs/", "blob ");
                    return Err(FetchError::Permanent(format!("{} has no {what} in {repository}", self.name)));
                }
                status => return Err(self.refusal(status)),
            }
        }
        Err(FetchError::Permanent(format!("{} redirects more than {MOST_REDIRECTS} times", self.name)))
    }

    fn origin(&self) -> Result<&str, FetchError> {
        let find = || {
            let host = if self.name == DOCKER_HUB { "registry-1.docker.io" } else { &self.name };
            let is_local = host.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(is_loopback));
            let ping = |origin: String| {
                with_retries(|| self.transport.send(Request::get(format!("{origin}/v2/")), None, "")).map(|_| origin)
            };
            let scheme = if self.transport.is_named_as_plain(host) { "http" } else { "https" };
            match ping(format!("{scheme}://{host}")) {
                Err(FetchError::NotTls(_)) if is_local => ping(format!("http://{host}")),
                other => other,
            }
        };
        self.origin.get_or_init(find).as_deref().map_err(|error| FetchError::Permanent(error.to_string()))
    }

    fn send(
        &self,
        request: http::request::Builder,
        authorization: Option<&str>,
        body: &str,
    ) -> Result<Response<Body>, FetchError> {
        if !self.has_throttled.load(Ordering::Relaxed) {
            let response = self.transport.send(request, authorization, body)?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS {
                return Ok(response);
            }
            self.has_throttled.store(true, Ordering::Relaxed);
        }
        let advice = "run again later, log in, or use --registry-mirror";
        Err(FetchError::Permanent(format!(
            "{} answered 429 Too Many Requests, so it was asked no more; {advice}",
            self.name
        )))
    }

    /// Answers a challenge with the value of an `Authorization` header.
    fn log_in(&self, repository: &str, refusal: &Response<Body>) -> Result<String, FetchError> {
        let login = self.login.get_or_init(|| RegistryLogin::for_registry(&self.name));
        let headers = refusal.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut challenges = headers.flat_map(http_auth::ChallengeParser::new).flatten();
        let Some(bearer) = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
            return match login {
                RegistryLogin::Basic(header) => Ok(header.clone()),
                RegistryLogin::IdentityToken(_) | RegistryLogin::Anonymous(_) => {
                    Err(self.refusal(StatusCode::UNAUTHORIZED))
                }
            };
        };
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
        };
        self.token(&parameter("realm"), &parameter("service"), repository, login).map(|token| format!("Bearer {token}"))
    }

    /// Asks the token service that the registry has named.
    fn token(&self, realm: &str, service: &str, repository: &str, login: &RegistryLogin) -> Result<String, FetchError> {
        #[derive(Deserialize)]
        struct TokenAnswer {
            token: Option<String>,
            access_token: Option<String>,
        }
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("service", service), ("scope", &format!("repository:{repository}:pull"))]);
        let mut get =
            || Request::get(format!("{realm}{}{}", if realm.contains('?') { '&' } else { '?' }, form.finish()));
        let response = match login {
            RegistryLogin::Anonymous(_) => self.send(get(), None, "")?,
            RegistryLogin::Basic(header) => self.send(get(), Some(header), "")?,
            RegistryLogin::IdentityToken(token) => {
                form.extend_pairs([
                    ("grant_type", "refresh_token"),
                    ("client_id", "servicelinks"),
                    ("refresh_token", token),
                ]);
                let request = Request::post(realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
                self.send(request, None, &form.finish())?
            }
        };
        if !response.status().is_success() {
            return Err(self.refusal(response.status()));
        }
        let answer = serde_json::from_slice::<TokenAnswer>(&self.transport.document(response, "a token")?).ok();
        let token = answer.and_then(|answer| answer.token.filter(|token| !token.is_empty()).or(answer.access_token));
        token.ok_or_else(|| FetchError::Permanent(format!("the token service of {} gave no token", self.name)))
    }

    fn refusal(&self, status: StatusCode) -> FetchError {
        let name = &self.name;
        match (status.as_u16(), self.login.get()) {
            (401 | 403, Some(RegistryLogin::Anonymous(why))) => {
                FetchError::Permanent(format!("{name} wants a login, and {why}; run `docker login {name}`"))
            }
            (401 | 403, Some(_)) => {
                FetchError::Permanent(format!("{name} refused the login ({status}), or it has no such repository"))
            }
            (408 | 500.., _) => FetchError::Transient(format!("{name} answered {status}")),
            _ => FetchError::Permanent(format!("{name} answered {status}")),
        }
    }
}

fn redirect_target(from: &str, response: &Response<Body>) -> Result<String, FetchError> {
    let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
    match (location, from.parse::<Uri>()) {
        (Some(path), Ok(from)) if path.starts_with('/') => {
            Ok(format!("{}://{}{path}", from.scheme_str().unwrap_or_default(), authority(&from)))
        }
        (Some(url), _) => Ok(url.into()),
        (None, _) => Err(FetchError::Permanent("the registry redirects to nowhere".into())),
    }
}
