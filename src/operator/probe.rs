//! Whether the API server really reaches our webhook for a namespace. The webhook fails open, so a
//! firewall or a wrong certificate would otherwise go unseen. The probe is a dry run, and is repeated
//! only when something suggests that its answer has changed.

use std::time::{Duration, Instant};

use super::clock::Now;
use crate::api::digest;
use crate::inventory::Namespace;
use crate::report::{Stall, Summary};

#[derive(Clone, Copy, Debug)]
pub enum WebhookSetup {
    Off,
    On {
        /// A digest of the MutatingWebhookConfiguration.
        configuration: u64,
        /// How long the probe may fail. A Service takes a while to send traffic to a replica that has just started.
        patience: Duration,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WebhookProbe {
    #[default]
    NotTried,
    Worked(ProbeInputs),
    FailingSince(Instant),
}

/// A digest of everything that could change the probe's answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProbeInputs(u64);

impl ProbeInputs {
    /// `None` where there is nothing to probe, or no policy needs the webhook.
    pub fn of(webhook: WebhookSetup, namespace: &Namespace, summary: &Summary) -> Option<Self> {
        let WebhookSetup::On { configuration, .. } = webhook else { return None };
        if !summary.policies.iter().any(|policy| policy.needs_webhook) {
            return None;
        }
        // A release that comes through without our field may have missed the webhook.
        let exposed =
            namespace.workloads.values().filter(|workload| workload.is_mutable() && !workload.links_field.is_off());
        let templates: Vec<_> = exposed.map(|workload| workload.template_hash).collect();
        let labels = namespace.meta.as_ref().map(|meta| &meta.labels);
        Some(Self(digest(&(configuration, labels, templates))))
    }
}

impl WebhookProbe {
    pub fn after_failure(self, now: Now) -> Self {
        match self {
            Self::FailingSince(_) => self,
            Self::NotTried | Self::Worked(_) => Self::FailingSince(now.instant),
        }
    }

    /// What stalls a policy that needs the webhook.
    pub fn stall(self, webhook: WebhookSetup, namespace: &str, now: Now) -> Option<Stall> {
        match (webhook, self) {
            (WebhookSetup::Off, _) => Some(Stall::WebhookOff),
            (WebhookSetup::On { patience, .. }, Self::FailingSince(since)) if now.instant > since + patience => {
                Some(Stall::WebhookUnreachable { namespace: namespace.into() })
            }
            (WebhookSetup::On { .. }, _) => None,
        }
    }
}
