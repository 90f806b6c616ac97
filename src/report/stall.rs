//! Why a policy can't go on until a person acts. This is its `Stalled` condition.

use std::fmt;

use crate::links::Str;

#[derive(Clone, Debug, PartialEq)]
pub enum Stall {
    InvalidSpec {
        cause: String,
    },
    NamespaceFailures {
        namespace: Str,
        count: i64,
    },
    ClusterFailures,
    LedgerFull {
        namespace: Str,
    },
    /// The API server refused the report for its size.
    ReportTooLarge {
        cause: String,
    },
    LedgerUnreadable {
        namespace: Str,
        cause: String,
    },
    WatchRefused {
        cause: String,
    },
    RequestRefused {
        cause: String,
    },
    WebhookOff,
    WebhookUnreachable {
        namespace: Str,
    },
}

impl Stall {
    /// The condition's reason, which is also a label of a metric.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidSpec { .. } => "InvalidSpec",
            Self::NamespaceFailures { .. } | Self::ClusterFailures => "TooManyFailures",
            Self::LedgerFull { .. } | Self::ReportTooLarge { .. } => "LedgerFull",
            Self::LedgerUnreadable { .. } => "LedgerUnreadable",
            Self::WatchRefused { .. } => "WatchRefused",
            Self::RequestRefused { .. } => "RequestRefused",
            Self::WebhookOff | Self::WebhookUnreachable { .. } => "WebhookUnavailable",
        }
    }
}

/// The condition's message.
impl fmt::Display for Stall {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::InvalidSpec { cause } | Self::WatchRefused { cause } => out.write_str(cause),
            Self::NamespaceFailures { namespace, count } => write!(
                out,
                "Workloads that stand RolledBack or failing in {namespace}: {count}. \
                 Have their owners set the field or retry (servicelinks status -n {namespace}), or raise rollout.maxFailures."
            ),
            Self::ClusterFailures => out.write_str(
                "The cluster has reached the operator's --max-failures. Have the owners of the RolledBack workloads set the field or retry (servicelinks status -A), or raise it.",
            ),
            Self::LedgerFull { namespace } => write!(
                out,
                "The ledger of {namespace} can't grow. Have owners set the field themselves, or split the namespace."
            ),
            Self::ReportTooLarge { cause } | Self::RequestRefused { cause } => write!(out, "The operator {cause}"),
            Self::LedgerUnreadable { namespace, cause } => {
                write!(out, "The ledger of {namespace} can't be read: {cause}. Upgrade the operator.")
            }
            Self::WebhookOff => {
                out.write_str("NextRollout needs the webhook, but the operator runs without --webhook-addr.")
            }
            Self::WebhookUnreachable { namespace } => write!(
                out,
                "NextRollout needs the webhook, but the API server does not reach it for namespace {namespace}. \
                 Check the MutatingWebhookConfiguration, its selectors and the network."
            ),
        }
    }
}
