//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use kube::config::{KubeConfigOptions, Kubeconfig};
use strum::VariantArray;

use super::Error;
use crate::api::finding::Rule;
use crate::api::policy::Sysctls;
use crate::checks::sysctls;
use crate::cluster::client::Client;
use crate::plan::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then a pod's own credentials]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long)]
    context: Option<String>,
    /// How long to wait for one answer of the API server
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    request_timeout: Duration,
}

impl Connection {
    /// `retries` lets the client ride out throttling, for a command that has no backoff of its own.
    pub async fn connect(&self, retries: bool) -> Result<Client, Error> {
        let unusable = |error: &dyn std::fmt::Display| Error::Input(format!("no usable kubeconfig: {error}"));
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (None, None) => kube::Config::infer().await.map_err(|error| unusable(&error))?,
            (path, _) => {
                let file = path
                    .as_ref()
                    .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
                    .map_err(|error| unusable(&error))?;
                kube::Config::from_custom_kubeconfig(file, &options).await.map_err(|error| unusable(&error))?
            }
        };
        config.default_retry = retries;
        Client::new(config, self.request_timeout).map_err(|error| unusable(&error))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rules")]
pub struct Rules {
    /// What execve accepts on the nodes: a quarter of a container's stack limit
    #[arg(long, default_value = "2Mi", value_parser = parse_exec_limit, value_name = "BYTES")]
    exec_limit: i64,
    /// Don't report these rules' findings
    #[arg(long, value_delimiter = ',', value_parser = rule_parser(), value_name = "RULE,...", hide_possible_values = true)]
    disable_rules: Vec<Rule>,
    /// Sysctls that no pod may set, where no policy lists any; a final * matches any ending
    #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
    forbidden_sysctls: Vec<String>,
    /// Unsafe sysctls that the kubelets allow, where no policy lists any
    #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
    allowed_unsafe_sysctls: Vec<String>,
    /// The nodes' version, which decides the safe sysctls [default: the API server's; 1.34 for files]
    #[arg(long, value_parser = parse_minor_version, value_name = "1.N")]
    kubernetes_version: Option<u32>,
}

impl Rules {
    pub fn settings(&self) -> Result<Settings, Error> {
        let lists =
            Sysctls { forbidden: self.forbidden_sysctls.clone(), allowed_unsafe: self.allowed_unsafe_sysctls.clone() };
        sysctls::validate(&lists)
            .map_err(|cause| Error::Input(format!("--forbidden-sysctls, --allowed-unsafe-sysctls: {cause}")))?;
        Ok(Settings {
            exec_limit: self.exec_limit,
            sysctls: lists,
            disabled_rules: self.disable_rules.clone(),
            kubernetes_minor: self.kubernetes_version,
            ..Settings::default()
        })
    }
}

fn rule_parser() -> impl TypedValueParser<Value = Rule> {
    PossibleValuesParser::new(Rule::VARIANTS.iter().map(|rule| PossibleValue::new(<&str>::from(rule))))
        .try_map(|name| name.parse::<Rule>())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|parsed| Duration::try_from(parsed).ok());
    parsed
        .filter(|parsed| (1..=400_000_000).contains(&parsed.as_secs()))
        .ok_or("expected a second or more, such as 30s, 5m or 24h".into())
}

fn parse_exec_limit(text: &str) -> Result<i64, String> {
    let (digits, unit) = if let Some(digits) = text.strip_suffix("Ki") {
        (digits, 1 << 10)
    } else if let Some(digits) = text.strip_suffix("Mi") {
        (digits, 1 << 20)
    } else {
        (text, 1)
    };
    let bytes = digits.parse::<u32>().ok().map(|number| i64::from(number) * unit);
    bytes
        .filter(|bytes| *bytes >= 128 << 10)
        .ok_or("expected a size such as 2Mi or 512Ki; the kernel always accepts 128Ki".into())
}

fn parse_minor_version(text: &str) -> Result<u32, String> {
    let minor = text.trim_start_matches('v').strip_prefix("1.").and_then(|rest| rest.split('.').next()?.parse().ok());
    minor.ok_or("expected a version such as 1.34".into())
}
