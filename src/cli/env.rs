//! `env`: what one container gets. Secrets are never read.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Error;
use super::flags::Connection;
use super::output::{self, clean};
use super::snapshot::Snapshot;
use crate::api::error::ErrorKind;
use crate::api::policy::Kind;
use crate::checks::ingest::workload_object;
use crate::cluster::paths::path_of;
use crate::inventory::resource::Resource;
use crate::links::environment::{ConfigMaps, Definition, Environment, NamespaceContext, ServiceLinks};

#[derive(clap::Args)]
pub struct Args {
    /// The workload, such as deploy/web, sts/db, ds/agent, cj/backup, job/x or pod/x
    #[arg(value_parser = target, value_name = "KIND/NAME")]
    workload: (Kind, String),
    /// The container, init containers included [default: the first]
    #[arg(short, long)]
    container: Option<String>,
    /// Read manifests, not a cluster: a file, a folder, or - for standard input
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// The workload's namespace; with -f, also the one for objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

fn target(text: &str) -> Result<(Kind, String), String> {
    let (kind, name) =
        text.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or("expected KIND/NAME, such as deploy/web")?;
    let kind = kind.split('.').next().unwrap_or(kind).to_ascii_lowercase();
    let short: [_; Kind::ALL.len()] = ["deploy", "sts", "ds", "cj", "job", "po"];
    let is_called =
        |(known, short): &(Kind, &str)| kind == *short || kind.strip_suffix('s').unwrap_or(&kind) == known.lowercase();
    let found = Kind::ALL
        .into_iter()
        .zip(short)
        .find(is_called)
        .ok_or("the kind must be deployment, statefulset, daemonset, cronjob, job or pod")?;
    Ok((found.0, name.into()))
}

/// Everything that a container's environment is made from.
struct Gathered {
    snapshot: Snapshot,
    namespace: String,
    pod: PodSpec,
    config_maps: ConfigMaps,
}

fn pod_of(kind: Kind, object: &Value) -> Result<PodSpec, Error> {
    let object =
        workload_object(kind, object).map_err(|error| Error::Input(format!("the {kind} can't be read: {error}")))?;
    Ok(object.spec.innermost().template.spec.clone().unwrap_or_default())
}

fn data_of(config_map: &Value) -> std::collections::BTreeMap<String, String> {
    Deserialize::deserialize(&config_map["data"]).unwrap_or_default()
}

fn from_files(args: &Args) -> Result<Gathered, Error> {
    let ((kind, name), default) = (&args.workload, args.namespace.as_deref().unwrap_or("default"));
    let (mut found, mut maps) = (std::collections::BTreeMap::new(), Vec::new());
    let snapshot = Snapshot::of_files(&args.files, default, |manifest| match manifest.resource {
        Resource::Workload(of) if of == *kind && manifest.item.name == name => {
            drop(found.insert(manifest.item.namespace.to_string(), manifest.object.clone()))
        }
        Resource::ConfigMap => {
            maps.push((manifest.item.namespace.clone(), manifest.item.name.to_string(), data_of(&manifest.object)))
        }
        _ => {}
    });
    let only = found.first_key_value().filter(|_| found.len() == 1 && args.namespace.is_none());
    let Some((namespace, object)) = only.or(found.get_key_value(default)) else {
        output::conclude(&snapshot);
        let elsewhere: Vec<_> = found.keys().map(String::as_str).collect();
        let hint = if elsewhere.is_empty() {
            String::new()
        } else {
            format!(" in namespace {default}; use -n with one of {}", elsewhere.join(", "))
        };
        return Err(Error::Input(format!("the files hold no {kind} {name}{hint}")));
    };
    let config_maps = maps.into_iter().filter(|(of, ..)| of == namespace).map(|(_, name, data)| (name, data)).collect();
    Ok(Gathered { snapshot, namespace: namespace.clone(), pod: pod_of(*kind, object)?, config_maps })
}

async fn from_cluster(args: &Args) -> Result<Gathered, Error> {
    let client = args.connection.connect(true).await?;
    let ((kind, name), namespace) = (&args.workload, args.namespace.as_deref().unwrap_or(client.default_namespace()));
    let pod = pod_of(*kind, &client.get(&path_of(Resource::Workload(*kind), namespace, name)).await?)?;
    let mut snapshot = Snapshot::of_cluster(&client, Some(namespace), [Resource::Service].into_iter()).await?;
    let container = choose(&pod, args)?;
    let by_key = container
        .env
        .iter()
        .flatten()
        .filter_map(|var| Some(&var.value_from.as_ref()?.config_map_key_ref.as_ref()?.name));
    let whole = container.env_from.iter().flatten().filter_map(|source| Some(&source.config_map_ref.as_ref()?.name));
    let mut config_maps = ConfigMaps::new();
    for name in by_key.chain(whole).collect::<std::collections::BTreeSet<_>>() {
        match client.get(&path_of(Resource::ConfigMap, namespace, name)).await {
            Ok(map) => drop(config_maps.insert(name.clone(), data_of(&map))),
            // Known to be absent, and so to define nothing.
            Err(error) if error.kind == ErrorKind::NotFound => {
                drop(config_maps.insert(name.clone(), Default::default()))
            }
            Err(error) if error.kind == ErrorKind::Forbidden => {
                snapshot.warnings.push(format!("may not read ConfigMap {name}"))
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Gathered { snapshot, namespace: namespace.into(), pod, config_maps })
}

fn choose<'a>(pod: &'a PodSpec, args: &Args) -> Result<&'a Container, Error> {
    let all = || pod.containers.iter().chain(pod.init_containers.iter().flatten());
    all().find(|container| args.container.as_ref().is_none_or(|name| *name == container.name)).ok_or_else(|| {
        let names: Vec<_> = all().map(|container| container.name.as_str()).collect();
        Error::Input(format!(
            "{} has no container {}; it has: {}",
            args.workload.1,
            args.container.as_deref().unwrap_or("at all"),
            names.join(", ")
        ))
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'a str,
    #[serde(flatten)]
    definition: &'a Definition,
    /// Strongest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shadows: Vec<&'a Definition>,
    /// Absent if nothing would change, and null if the variable would go.
    #[serde(skip_serializing_if = "Option::is_none")]
    with_links_off: Option<Option<&'a Definition>>,
}

pub async fn run(args: Args, out: &mut impl Write) -> Result<ExitCode, Error> {
    let Gathered { mut snapshot, namespace, pod, config_maps } =
        if args.files.is_empty() { from_cluster(&args).await? } else { from_files(&args)? };
    let container = choose(&pod, &args)?;
    let links = snapshot.inventory.namespaces.remove(namespace.as_str()).unwrap_or_default().links;
    let context = NamespaceContext {
        namespace: &namespace,
        links: &links,
        api_server: &snapshot.inventory.api_server(),
        config_maps: &config_maps,
    };
    let service_links = if pod.enable_service_links == Some(false) { ServiceLinks::Off } else { ServiceLinks::On };
    let (now, off) = (
        Environment::new(container, &context, service_links),
        Environment::new(container, &context, ServiceLinks::Off),
    );
    let rows = now.variables.iter().filter_map(|(name, definitions)| {
        let (definition, weaker) = definitions.split_last()?;
        let with_links_off = Some(off.get(name)).filter(|then| *then != Some(definition));
        Some(Row { name, definition, shadows: weaker.iter().rev().collect(), with_links_off })
    });
    let mut rows: Vec<_> = rows.collect();
    match args.output {
        Format::Json => output::json(&rows, out)?,
        Format::Table => {
            // The container's own variables first: there may be thousands of links.
            rows.sort_by_key(|row| row.definition.origin.starts_with("service/"));
            let (kind, name) = &args.workload;
            writeln!(
                out,
                "{}",
                clean(format_args!(
                    "{kind} {namespace}/{name}, container {}; links are {}",
                    container.name, service_links
                ))
            )?;
            table(&rows, &now, &off, out)?;
        }
    }
    out.flush()?;
    snapshot.warnings.extend(
        now.unread_sources
            .iter()
            .map(|source| format!("{source} was not read, and may set or override any variable that env doesn't")),
    );
    Ok(output::conclude(&snapshot).unwrap_or(ExitCode::SUCCESS))
}

fn table(rows: &[Row], now: &Environment, off: &Environment, out: &mut impl Write) -> std::io::Result<()> {
    for (field, now, off) in [("command", &now.command, &off.command), ("args", &now.args, &off.args)] {
        if !now.is_empty() {
            writeln!(out, "{field}: {now:?}")?;
        }
        if now != off {
            writeln!(out, "{field} with links off: {off:?}")?;
        }
    }
    let mut grid = vec![["NAME", "VALUE", "ORIGIN", "NOTE"].map(String::from).to_vec()];
    grid.extend(rows.iter().map(|row| {
        let mut notes: Vec<_> =
            row.shadows.iter().map(|weaker| format!("shadows {} from {}", weaker.text(), weaker.origin)).collect();
        notes.extend(
            row.with_links_off.map(|then| format!("with links off: {}", then.map_or("gone", Definition::text))),
        );
        [row.name, row.definition.text(), &row.definition.origin, &notes.join("; ")].map(clean).to_vec()
    }));
    writeln!(out)?;
    output::align(&grid, &[]).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    let gone = rows.iter().filter(|row| row.with_links_off == Some(None)).count();
    let changed = rows.iter().filter(|row| row.with_links_off.is_some()).count() - gone;
    let unknown = if rows.iter().any(|row| row.definition.value.is_none()) { "what is in <...>, " } else { "" };
    writeln!(out, "\n{} variables; with links off {gone} would go and {changed} would change.", rows.len())?;
    writeln!(out, "Not known from here: {unknown}the image's own ENV, HOSTNAME and what admission may inject.")
}
