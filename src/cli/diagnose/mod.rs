//! `diagnose`: whether links are why a workload's pods are failing. It reads logs with its user's own rights.

mod fix;
mod logs;
mod pods;
mod print;

use std::io::Write;
use std::process::ExitCode;

use serde::Serialize;

use self::logs::FailingContainer;
use self::pods::{FoundPod, WorkloadArgument};
use super::flags::{Caller, Connection};
use super::snapshot::Snapshot;
use super::{EXIT_ERROR, EXIT_FINDINGS, Error, output};
use crate::checks::Scope;
use crate::checks::diagnosis::{Diagnosis, diagnose};
use crate::inventory::resource::Resource;
use crate::operator::clock::now;

/// Replicas fail alike, so the logs of a few are enough.
const MAX_PODS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A pod, or a workload of any kind, such as pod/web-0, deploy/web or rollout/web
    #[arg(value_parser = WorkloadArgument::parse, value_name = "KIND/NAME")]
    target: WorkloadArgument,
    /// Its namespace
    #[arg(short, long)]
    namespace: Option<String>,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DiagnosisReport {
    namespace: String,
    kind: String,
    name: String,
    verdict: Conclusion,
    pods: usize,
    failing_pods: usize,
    containers: Vec<ContainerReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<fix::Fix>,
}

#[derive(Serialize, Clone, Copy, PartialEq)]
enum Conclusion {
    LinksAreTheCause,
    NoProof,
    /// There is no proof, but a log or the Services could not be read.
    Unchecked,
    NotFailing,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ContainerReport {
    pod: String,
    container: String,
    failure: String,
    #[serde(flatten)]
    diagnosis: Diagnosis,
    /// Why its log was not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    log_error: Option<String>,
}

pub async fn run(args: Args, out: &mut impl Write) -> Result<ExitCode, Error> {
    let client = args.connection.connect(Caller::Command).await?;
    let name = args.namespace.as_deref().unwrap_or(client.default_namespace());
    let mut snapshot = Snapshot::of_cluster(
        &client,
        Some(name),
        [Resource::Service, Resource::ConfigMap, Resource::Image].into_iter(),
        &[],
    )
    .await?;
    let found = pods::find(&client, name, &args.target, &mut snapshot.warnings).await?;
    let api_server = snapshot.inventory.api_server();
    let namespace = snapshot.inventory.namespaces.remove(name).unwrap_or_default();
    let scope = Scope::new(&namespace, &api_server).quoting_values(true);

    let failing = failing_pods(&found.pods);
    let (mut containers, mut fix) = (Vec::new(), None);
    for (pod, failing_containers) in failing.iter().take(MAX_PODS) {
        let spec = pod.spec()?;
        for container in failing_containers {
            let (output, log_error) = logs::read(&client, name, pod.name(), container).await;
            let mut diagnosis = diagnose(&scope, &spec, &container.name, &output);
            if let Some(proof) = &mut diagnosis.proof {
                // JSON lets some control characters through, and it too is often printed on a terminal.
                proof.line = output::sanitize(&proof.line);
            }
            if let Some(proof) = diagnosis.proof.as_ref().filter(|_| fix.is_none()) {
                let owner = pods::top_owner(&client, name, pod).await;
                let context =
                    fix::FixContext { namespace: name, scope: &scope, pod: &spec, container: &container.name };
                fix = Some(fix::for_cause(&proof.cause, &owner, &context));
            }
            let (pod, FailingContainer { name, failure, .. }) = (pod.name().into(), container);
            containers.push(ContainerReport {
                pod,
                container: name.clone(),
                failure: failure.clone(),
                diagnosis,
                log_error,
            });
        }
    }

    let verdict = if fix.is_some() {
        Conclusion::LinksAreTheCause
    } else if containers.is_empty() {
        Conclusion::NotFailing
    } else if !snapshot.errors.is_empty() || containers.iter().any(|container| container.log_error.is_some()) {
        Conclusion::Unchecked
    } else {
        Conclusion::NoProof
    };
    let (pods, failing_pods) = (found.pods.len(), failing.len());
    let report = DiagnosisReport {
        namespace: name.into(),
        kind: found.kind,
        name: args.target.name,
        verdict,
        pods,
        failing_pods,
        containers,
        fix,
    };
    match args.output {
        Format::Text => print::write(&report, out)?,
        Format::Json => output::json(&report, out)?,
    }
    out.flush()?;
    output::print_problems(&snapshot);
    Ok(match verdict {
        Conclusion::LinksAreTheCause => ExitCode::from(EXIT_FINDINGS),
        Conclusion::Unchecked => ExitCode::from(EXIT_ERROR),
        Conclusion::NoProof | Conclusion::NotFailing => ExitCode::SUCCESS,
    })
}

/// The pods that have a failing container, newest first. A Job's pod that failed before another succeeded is history.
fn failing_pods(pods: &[FoundPod]) -> Vec<(&FoundPod, Vec<FailingContainer>)> {
    let has_phase = |pod: &FoundPod, phase: &str| pod.object.status.phase == phase;
    let last_success = pods.iter().filter(|pod| has_phase(pod, "Succeeded")).map(FoundPod::created).max();
    let mut failing = Vec::new();
    for pod in pods {
        let is_history = has_phase(pod, "Failed") && Some(pod.created()) < last_success;
        let containers = logs::failing_containers(pod, now());
        if !is_history && !containers.is_empty() {
            failing.push((pod, containers));
        }
    }
    failing.sort_by_key(|(pod, containers)| {
        std::cmp::Reverse((containers.iter().any(|container| container.has_crashed), pod.created()))
    });
    failing
}
