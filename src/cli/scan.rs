//! `scan`: the operator's own planner, run once over a cluster or over files.

use std::cmp::Reverse;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use serde_json::json;

use super::flags::{Connection, Rules};
use super::snapshot::Snapshot;
use super::{Error, output};
use crate::api::finding::{Finding, Severity};
use crate::api::policy::VariableThresholds;
use crate::cluster::now;
use crate::inventory::custom_resources::Policy;
use crate::inventory::resource::Resource;
use crate::plan::{Input, Plan, Settings, plan};

#[derive(clap::Args)]
pub struct Args {
    /// Scan manifests, not a cluster: a file, a folder with all below it, or - for standard input
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// The namespace to scan; with -f, the one for objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    /// Scan every namespace, and the cluster's volumes and classes
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Accepted for kubectl's sake: folders are always read whole
    #[arg(short = 'R', long, hide = true)]
    recursive: bool,
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    /// In the table, list every workload and finding
    #[arg(short, long)]
    verbose: bool,
    /// Exit with 1 for a finding of this severity or worse
    #[arg(long, value_enum, default_value = "error", value_name = "SEVERITY")]
    fail_on: FailOn,
    /// The Warning and Critical thresholds, in variables, where no policy sets them
    #[arg(long, default_value = "1000,2500", value_parser = thresholds, value_name = "WARNING,CRITICAL")]
    thresholds: VariableThresholds,
    /// The operator's namespace, which cluster policies don't reach
    #[arg(long, default_value = "servicelinks", value_name = "NAMESPACE")]
    operator_namespace: String,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    /// For code scanning
    Sarif,
    /// Kustomize patches that turn links off in the source
    Patch,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    Note,
    Warning,
    Error,
    Never,
}

fn thresholds(text: &str) -> Result<VariableThresholds, String> {
    let pair = text.split_once(',').and_then(|(warning, critical)| warning.parse().ok().zip(critical.parse().ok()));
    pair.map(|(warning, critical)| VariableThresholds { warning, critical })
        .filter(VariableThresholds::is_valid)
        .ok_or("expected two rising numbers, such as 1000,2500".into())
}

pub struct Scan {
    pub snapshot: Snapshot,
    /// Worst first.
    pub plans: Vec<Plan>,
    /// About objects that belong to no namespace.
    pub cluster_findings: Vec<Finding>,
}

impl Scan {
    fn new(mut snapshot: Snapshot, settings: &Settings) -> Self {
        let inventory = &snapshot.inventory;
        let policies = inventory
            .namespaces
            .values()
            .flat_map(|namespace| namespace.policies.values())
            .chain(inventory.cluster_policies.values());
        let invalid: Vec<_> = policies
            .filter_map(|policy| Some((policy, policy.invalid.as_ref()?)))
            .map(|(policy, cause)| (!policy.is_stored, format!("{} {}: {cause}", policy.kind(), policy.name)))
            .collect();
        let plans = inventory.namespaces.iter().map(|(name, namespace)| {
            let mut plan = plan(&Input::as_stored(inventory, name, namespace, settings, now()));
            plan.report.findings.iter_mut().for_each(|finding| finding.source = snapshot.place(name, finding));
            plan
        });
        let (unscoped, mut plans): (Vec<_>, Vec<_>) = plans.partition(|plan| plan.report.name.is_empty());
        plans.sort_by_key(|Plan { report, .. }| {
            Reverse((report.level, report.findings.first().map(|finding| finding.severity), report.variables))
        });
        // A bad policy in a file is a broken document. One in a cluster has its own status to say so.
        for (is_in_file, text) in invalid {
            if is_in_file { &mut snapshot.errors } else { &mut snapshot.warnings }.push(text);
        }
        Self { snapshot, plans, cluster_findings: unscoped.into_iter().flat_map(|plan| plan.report.findings).collect() }
    }

    /// Each finding, with its namespace.
    pub fn findings(&self) -> impl Iterator<Item = (&str, &Finding)> {
        let namespaced = self
            .plans
            .iter()
            .flat_map(|plan| plan.report.findings.iter().map(|finding| (plan.report.name.as_str(), finding)));
        namespaced.chain(self.cluster_findings.iter().map(|finding| ("", finding)))
    }
}

pub async fn run(args: Args, out: &mut impl Write) -> Result<ExitCode, Error> {
    let mut fallback = Policy::audit_everything();
    fallback.spec.thresholds.variables = args.thresholds;
    let settings = Settings {
        fallback: Some(Arc::new(fallback)),
        own_namespace: args.operator_namespace.into(),
        ..args.rules.settings()?
    };
    let snapshot = if args.files.is_empty() {
        let client = args.connection.connect(true).await?;
        let namespace = (!args.all_namespaces).then(|| args.namespace.as_deref().unwrap_or(client.default_namespace()));
        let mut snapshot = Snapshot::of_cluster(&client, namespace, Resource::all()).await?;
        snapshot.inventory.kubernetes_minor = client.minor_version().await.ok();
        snapshot
    } else {
        Snapshot::of_files(&args.files, args.namespace.as_deref().unwrap_or("default"), |_| {})
    };
    let scan = Scan::new(snapshot, &settings);
    match args.output {
        // A table of zeros would read as a clean result.
        Format::Table
            if scan.plans.is_empty() && scan.cluster_findings.is_empty() && !scan.snapshot.errors.is_empty() => {}
        Format::Table => output::table::write(&scan, args.verbose, out)?,
        Format::Sarif => output::sarif::write(&scan, out)?,
        Format::Patch => output::patch::write(&scan, out)?,
        Format::Json => {
            #[derive(serde::Serialize)]
            struct Document<'a> {
                namespaces: Vec<&'a crate::api::report::NamespaceReport>,
                #[serde(flatten)]
                rest: serde_json::Value,
            }
            let rest = json!({"clusterFindings": scan.cluster_findings, "errors": scan.snapshot.errors, "warnings": scan.snapshot.warnings});
            output::json(&Document { namespaces: scan.plans.iter().map(|plan| &plan.report).collect(), rest }, out)?;
        }
    }
    out.flush()?;
    let from = match args.fail_on {
        FailOn::Note => Some(Severity::Note),
        FailOn::Warning => Some(Severity::Warning),
        FailOn::Error => Some(Severity::Error),
        FailOn::Never => None,
    };
    let has_failed = from.is_some_and(|from| scan.findings().any(|(_, finding)| finding.severity >= from));
    Ok(output::conclude(&scan.snapshot).unwrap_or(ExitCode::from(u8::from(has_failed))))
}
