//! When to make a certificate, and which one to serve. Each is self-signed and is its own trust
//! anchor, so there is no CA that would itself need renewing: the bundle lists every one that has
//! not expired, and a new one is served only once the bundle has had it for a while.

use serde::{Deserialize, Serialize};

/// Certificates are backdated by this much, for an API server whose clock is behind ours.
const BACKDATE_SECONDS: i64 = 3600;
/// The longest that a new certificate waits in the bundle before it is served.
const MAX_PROPAGATION_SECONDS: i64 = 60;

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub certificate: String,
    pub key: String,
    pub hosts: Vec<String>,
    /// Both times are in Unix seconds.
    pub issued: i64,
    pub expires: i64,
}

impl Certificate {
    pub fn issue(hosts: &[String], now: i64, lifetime: i64) -> Result<Self, rcgen::Error> {
        let to_date =
            |seconds: i64| rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(seconds.unsigned_abs());
        let mut params = rcgen::CertificateParams::new(hosts)?;
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("servicelinks webhook {now}"));
        params.not_before = to_date(now - BACKDATE_SECONDS);
        params.not_after = to_date(now + lifetime);
        params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
        let key = rcgen::KeyPair::generate()?;
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
            hosts: hosts.into(),
            issued: now,
            expires: now + lifetime,
        })
    }

    /// How long the bundle must have had this certificate before every API server is taken to trust it.
    /// A short-lived certificate waits only a tenth of its life, so that its predecessor is still valid.
    fn propagation_seconds(&self) -> i64 {
        let lifetime = self.expires.saturating_sub(self.issued);
        (lifetime / 10).min(MAX_PROPAGATION_SECONDS)
    }
}

/// Drops the certificates that have expired or are for other hosts. Returns true if a new one is
/// due, because none is left or the newest is halfway through its life.
pub fn prune(certificates: &mut Vec<Certificate>, hosts: &[String], now: i64) -> bool {
    certificates.retain(|certificate| certificate.expires > now && certificate.hosts == hosts);
    certificates.last().is_none_or(|newest| now >= newest.issued.midpoint(newest.expires))
}

/// The newest certificate that every API server has had time to trust, or else the oldest.
/// `trusted_for` gives the seconds for which the bundle has had a certificate, if it has it.
pub fn to_serve(
    certificates: &[Certificate],
    trusted_for: impl Fn(&Certificate) -> Option<i64>,
) -> Option<&Certificate> {
    let is_trusted = |certificate: &&Certificate| {
        trusted_for(certificate).is_some_and(|seconds| seconds > certificate.propagation_seconds())
    };
    certificates.iter().rev().find(is_trusted).or(certificates.first())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_served_certificate_is_always_valid_and_trusted() {
        let hosts = ["webhook.example".to_string()];
        let (mut stored, mut served) = (Vec::new(), std::collections::BTreeSet::new());
        for now in 10_000..10_400 {
            if prune(&mut stored, &hosts, now) {
                stored.push(Certificate::issue(&hosts, now, 100).unwrap());
            }
            let certificate = to_serve(&stored, |certificate| Some(now - certificate.issued)).unwrap();
            assert!(certificate.expires > now + 30 && (now - certificate.issued > 10 || certificate.issued == 10_000));
            assert!(stored.len() <= 2);
            served.insert(certificate.issued);
        }
        assert_eq!(served.len(), 8);
        assert_eq!(to_serve(&stored, |_| None), stored.first(), "one that the bundle lacks is not switched to");
        assert!(prune(&mut stored, &["other.example".into()], 10_400) && stored.is_empty());
    }
}
