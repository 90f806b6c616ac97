//! The user's logins, from the configuration of Docker or Podman and from their credential helpers.

use base64::Engine;
use docker_credential::{CredentialRetrievalError as Missing, DockerCredential};

use super::reference::DOCKER_HUB;

pub enum RegistryLogin {
    /// The value of an `Authorization` header.
    Basic(String),
    /// A refresh token, which only the registry's token service accepts.
    IdentityToken(String),
    /// Why there is none, as a clause.
    Anonymous(String),
}

impl RegistryLogin {
    pub fn for_registry(registry: &str) -> Self {
        // Docker files its login for the Hub under an old URL. Other tools use the registry's name.
        let server = if registry == DOCKER_HUB { "https://index.docker.io/v1/" } else { registry };
        let found = docker_credential::get_credential(server)
            .or_else(|error| if server == registry { Err(error) } else { docker_credential::get_credential(registry) })
            .or_else(|error| docker_credential::get_podman_credential(registry).map_err(|_| error));
        match found {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                let pair = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
                Self::Basic(format!("Basic {pair}"))
            }
            Ok(DockerCredential::IdentityToken(token)) => Self::IdentityToken(token),
            // What a helper has printed may hold a secret, and this text may be published.
            Err(Missing::HelperFailure { helper, .. }) => Self::Anonymous(format!("{helper} gave none")),
            Err(Missing::NoCredentialConfigured) => Self::Anonymous("none is configured".into()),
            Err(Missing::ConfigNotFound | Missing::ConfigReadError) => {
                Self::Anonymous("Docker's config.json is missing or can't be read".into())
            }
            Err(error) => Self::Anonymous(format!("looking for one failed ({error})")),
        }
    }
}
