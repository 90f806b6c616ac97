//! Where an image is: its registry, its repository, and its tag or digest. Pure.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ring::digest::{Algorithm, SHA256, SHA512};
use serde::{Deserialize, Serialize};

use crate::inventory::image::repository_and_tag;

pub const DOCKER_HUB: &str = "docker.io";

/// It has been checked, so it is safe in a URL and in the name of a file.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hex = |hex: &str| hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        match text.split_once(':').map(|(algorithm, hex)| (algorithm, hex.len(), is_hex(hex))) {
            Some(("sha256", 64, true) | ("sha512", 128, true)) => Ok(Self(text)),
            _ => Err("a digest is not a valid sha256 or sha512"),
        }
    }
}

impl Digest {
    pub fn of(digest: ring::digest::Digest) -> Self {
        let algorithm = if digest.algorithm() == &SHA512 { "sha512" } else { "sha256" };
        let hex: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Self(format!("{algorithm}:{hex}"))
    }

    pub fn algorithm(&self) -> &'static Algorithm {
        if self.0.starts_with("sha512") { &SHA512 } else { &SHA256 }
    }

    /// Enough of it for a message.
    pub fn short(&self) -> &str {
        &self.0[..19]
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repository {
    /// A host, with its port if it has one.
    pub registry: String,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Version {
    Tag(String),
    Digest(Digest),
}

/// Reads a reference as a container runtime does: `redis` is `docker.io/library/redis:latest`.
pub fn parse(reference: &str) -> Result<(Repository, Version), &'static str> {
    let (name, tag) = repository_and_tag(reference);
    let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let (registry, path) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));
    let registry = registry_name(registry)?;
    let is_tag = |tag: &str| {
        tag.len() <= 128
            && tag.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    if name.len() > 255 || !is_path(path) || !tag.is_none_or(is_tag) {
        return Err("it is no valid reference to an image");
    }
    let path = if registry == DOCKER_HUB && !path.contains('/') { format!("library/{path}") } else { path.into() };
    let version = match reference.split_once('@') {
        Some((_, digest)) => Version::Digest(digest.to_string().try_into()?),
        None => Version::Tag(tag.unwrap_or("latest").into()),
    };
    Ok((Repository { registry, path }, version))
}

fn is_path(path: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    path.split('/').all(|part| part.starts_with(is_plain) && part.chars().all(|c| is_plain(c) || "_.-".contains(c)))
}

/// The one spelling of a registry's host and port.
pub fn registry_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:[]".contains(&byte));
    let authority = text.parse::<http::uri::Authority>().ok().filter(|_| is_plain);
    if authority
        .is_none_or(|authority| authority.host().is_empty() || (authority.host() != text && authority.port().is_none()))
    {
        return Err("a registry is a host with an optional port, such as registry.example.com:5000");
    }
    Ok(match text.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        other => other.into(),
    })
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A registry, or the repositories under one path in it.
#[derive(Clone, Debug, PartialEq)]
pub struct RepositoryPrefix(Repository);

impl FromStr for RepositoryPrefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (registry, path) = text.trim_end_matches('/').split_once('/').unwrap_or((text.trim_end_matches('/'), ""));
        if !path.is_empty() && !is_path(path) {
            return Err("expected a registry with an optional path, such as ghcr.io/my-team");
        }
        Ok(Self(Repository { registry: registry_name(registry)?, path: path.into() }))
    }
}

impl RepositoryPrefix {
    /// The rest of the repository's path, if it is in this place.
    pub fn holds<'a>(&self, repository: &'a Repository) -> Option<&'a str> {
        let rest = repository.path.strip_prefix(&self.0.path).filter(|_| repository.registry == self.0.registry)?;
        if self.0.path.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }
}

#[derive(Clone, Debug)]
pub struct Mirror {
    from: RepositoryPrefix,
    to: RepositoryPrefix,
}

impl FromStr for Mirror {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (from, to) = text.split_once('=').ok_or("expected FROM=TO, such as docker.io=mirror.example.com/hub")?;
        Ok(Self { from: from.parse()?, to: to.parse()? })
    }
}

/// Where to ask for a repository. The first mirror that holds it is used.
pub fn mirrored(repository: Repository, mirrors: &[Mirror]) -> Repository {
    let in_mirror = |Mirror { from, to: RepositoryPrefix(to) }: &Mirror| {
        let path = format!("{}/{}", to.path, from.holds(&repository)?);
        Some(Repository { registry: to.registry.clone(), path: path.trim_matches('/').into() })
    };
    mirrors.iter().find_map(in_mirror).unwrap_or(repository)
}
