//! What is kept of a pod spec: the variable names that it mentions or sets, and where its
//! configuration comes from. No value is kept.

use std::collections::HashMap;

use compact_str::format_compact;
use k8s_openapi::api::core::v1::{self as core, EnvVar, KeyToPath, PodSpec, PodTemplateSpec, Volume, VolumeMount};

use crate::links::environment::is_optional;
use crate::links::references::{Usage, words};
use crate::links::variables::is_link_shaped;
use crate::links::{Str, expand};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub containers: Box<[Container]>,
    pub sysctls: Box<[Str]>,
    pub host_network: bool,
    pub host_ipc: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub name: Str,
    pub is_init: bool,
    pub index: usize,
    /// Without its tag or digest.
    pub image: Str,
    pub has_env: bool,
    /// The link-shaped names that `env` is sure to set.
    pub sets: Box<[Str]>,
    /// Names that `env` sets only if an optional source has them.
    pub optional: Box<[Optional]>,
    pub env_from: Box<[EnvFrom]>,
    pub config_maps: Box<[ConfigMapUse]>,
    pub mentions: Box<[Mention]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Optional {
    pub name: Str,
    /// The ConfigMap and its key. `None` for a source that we can't read.
    pub source: Option<(Str, Str)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EnvFrom {
    pub prefix: Str,
    /// `None` for a Secret.
    pub config_map: Option<Str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigMapUse {
    pub name: Str,
    /// Empty for all of them.
    pub keys: Box<[Str]>,
    /// Within the container.
    pub path: Str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mention {
    pub name: Str,
    /// Within the container.
    pub path: Str,
    /// `None` where the name is no link's, or `env` sets it, so that only expansion is in question.
    pub usage: Option<Usage>,
    /// Set where it is written as `$(NAME)`.
    pub expansion: Option<Expansion>,
}

/// What the kubelet sees when it meets `$(NAME)` in a field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expansion {
    /// An `env` value: earlier entries, `envFrom` and links.
    Earlier,
    /// `command`, `args` and `subPathExpr`: the final environment.
    Final,
    /// An exec probe: `env` alone.
    Probe,
    /// Any other field: nothing.
    Never,
}

impl Pod {
    pub fn new(template: &PodTemplateSpec) -> Self {
        let Some(spec) = &template.spec else { return Self::default() };
        let init = spec.init_containers.iter().flatten().enumerate().map(|(at, c)| Container::new(spec, c, true, at));
        let regular = spec.containers.iter().enumerate().map(|(at, c)| Container::new(spec, c, false, at));
        let sysctls = spec.security_context.iter().flat_map(|context| context.sysctls.iter().flatten());
        Self {
            containers: init.chain(regular).collect(),
            sysctls: sysctls.map(|sysctl| sysctl.name.as_str().into()).collect(),
            host_network: spec.host_network == Some(true),
            host_ipc: spec.host_ipc == Some(true),
        }
    }
}

impl Container {
    fn new(pod: &PodSpec, container: &core::Container, is_init: bool, index: usize) -> Self {
        let env = container.env.as_deref().unwrap_or_default();
        let sources = container.env_from.iter().flatten();
        Self {
            name: container.name.as_str().into(),
            is_init,
            index,
            has_env: !env.is_empty(),
            image: repository(container.image.as_deref().unwrap_or_default()).into(),
            sets: env
                .iter()
                .filter(|var| is_link_shaped(&var.name) && !is_optional(var))
                .map(|var| var.name.as_str().into())
                .collect(),
            optional: env.iter().filter(|var| is_optional(var)).map(Optional::new).collect(),
            env_from: sources
                .map(|source| EnvFrom {
                    prefix: source.prefix.as_deref().unwrap_or_default().into(),
                    config_map: source.config_map_ref.as_ref().map(|map| map.name.as_str().into()),
                })
                .collect(),
            config_maps: config_maps(pod, container).into(),
            mentions: mentions(container).into(),
        }
    }

    pub fn list(&self) -> &'static str {
        if self.is_init { "initContainers" } else { "containers" }
    }

    /// The path, within the pod, of one of this container's fields.
    pub fn path(&self, field: &str) -> String {
        format!("spec.{}[{}].{field}", self.list(), self.index)
    }
}

impl Optional {
    fn new(var: &EnvVar) -> Self {
        let source = var.value_from.as_ref().and_then(|from| from.config_map_key_ref.as_ref());
        Self {
            name: var.name.as_str().into(),
            source: source.map(|map| (map.name.as_str().into(), map.key.as_str().into())),
        }
    }
}

fn repository(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name)
}

fn config_maps(pod: &PodSpec, container: &core::Container) -> Vec<ConfigMapUse> {
    let mut uses = Vec::new();
    for (at, var) in container.env.iter().flatten().enumerate() {
        if let Some(source) = var.value_from.as_ref().and_then(|from| from.config_map_key_ref.as_ref()) {
            let path = format_compact!("env[{at}].valueFrom.configMapKeyRef");
            uses.push(ConfigMapUse {
                name: source.name.as_str().into(),
                keys: [source.key.as_str().into()].into(),
                path,
            });
        }
    }
    for (at, source) in container.env_from.iter().flatten().enumerate() {
        if let Some(source) = &source.config_map_ref {
            uses.push(ConfigMapUse {
                name: source.name.as_str().into(),
                keys: [].into(),
                path: format_compact!("envFrom[{at}]"),
            });
        }
    }
    for (at, mount) in container.volume_mounts.iter().flatten().enumerate() {
        let volumes = pod.volumes.iter().flatten().filter(|volume| volume.name == mount.name);
        for (name, items) in volumes.flat_map(mounted) {
            uses.push(ConfigMapUse {
                name: name.into(),
                keys: mounted_keys(mount, items),
                path: format_compact!("volumeMounts[{at}]"),
            });
        }
    }
    uses
}

fn mounted(volume: &Volume) -> impl Iterator<Item = (&str, &[KeyToPath])> {
    let plain = volume.config_map.iter().map(|map| (&map.name, &map.items));
    let sources = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
    let projected = sources.filter_map(|source| source.config_map.as_ref()).map(|map| (&map.name, &map.items));
    plain.chain(projected).map(|(name, items)| (name.as_str(), items.as_deref().unwrap_or_default()))
}

fn mounted_keys(mount: &VolumeMount, items: &[KeyToPath]) -> Box<[Str]> {
    match mount.sub_path.as_deref().filter(|path| !path.is_empty() && !path.contains('/') && *path != ".") {
        Some(key) if items.is_empty() => [key.into()].into(),
        Some(path) => items
            .iter()
            .filter(|item| item.path.split('/').next() == Some(path))
            .map(|item| item.key.as_str().into())
            .collect(),
        _ => items.iter().map(|item| item.key.as_str().into()).collect(),
    }
}

/// Collects the mentions of one container.
struct Reader<'a> {
    /// Where in `env` each name is first sure to be set.
    set_at: HashMap<&'a str, usize>,
    found: Vec<Mention>,
}

impl Reader<'_> {
    /// `lead` is what comes just before the text, which tells whether a number is wanted.
    /// `visible` is how many `env` entries an expansion in this field can see.
    fn read(&mut self, lead: &str, text: &str, expansion: Expansion, visible: usize, path: impl Fn() -> Str) {
        let is_alone = !lead.is_empty() && text.starts_with('$');
        let words = if is_alone { words(&format!("{lead} {text}")) } else { words(text) };
        let mut expanded: Vec<&str> = expand::references(text).filter(|name| looks_like_a_variable(name)).collect();
        expanded.sort_unstable();
        expanded.dedup();
        for name in &expanded {
            let set_at = self.set_at.get(name);
            if set_at.is_none_or(|at| *at >= visible) {
                let reaches_link = set_at.is_none() || expansion == Expansion::Earlier;
                let word = words
                    .get(words.partition_point(|word| word.name.as_str() < *name))
                    .filter(|word| word.name == name);
                let usage = word.map(|word| word.usage).filter(|_| reaches_link);
                self.found.push(Mention { name: (*name).into(), path: path(), usage, expansion: Some(expansion) });
            }
        }
        for word in words {
            let is_covered = expanded.binary_search(&word.name.as_str()).is_ok();
            if !is_covered && !self.set_at.contains_key(word.name.as_str()) {
                self.found.push(Mention { name: word.name, path: path(), usage: Some(word.usage), expansion: None });
            }
        }
    }

    fn read_list(&mut self, list: Option<&[String]>, expansion: Expansion, field: &str) {
        let visible = if expansion == Expansion::Never { 0 } else { usize::MAX };
        let mut flag = "";
        for (at, text) in list.unwrap_or_default().iter().enumerate() {
            self.read(flag, text, expansion, visible, || format_compact!("{field}[{at}]"));
            flag = if text.starts_with('-') && !text.contains(['$', '_']) { text } else { "" };
        }
    }

    fn read_http(&mut self, http: Option<&core::HTTPGetAction>, field: &str) {
        let Some(http) = http else { return };
        for (name, text) in [("host", &http.host), ("path", &http.path)] {
            self.read("", text.as_deref().unwrap_or_default(), Expansion::Never, 0, || {
                format_compact!("{field}.httpGet.{name}")
            });
        }
        for (at, header) in http.http_headers.iter().flatten().enumerate() {
            self.read("", &header.value, Expansion::Never, 0, || {
                format_compact!("{field}.httpGet.httpHeaders[{at}].value")
            });
        }
    }
}

/// `$(date)` is meant for a shell; `$(DATE)` is meant for the kubelet.
fn looks_like_a_variable(name: &str) -> bool {
    name.bytes().any(|b| b.is_ascii_uppercase())
        && name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_')
}

fn mentions(container: &core::Container) -> Vec<Mention> {
    let env = container.env.as_deref().unwrap_or_default();
    let set_at =
        env.iter().enumerate().rev().filter(|(_, var)| !is_optional(var)).map(|(at, var)| (var.name.as_str(), at));
    let mut reader = Reader { set_at: set_at.collect(), found: Vec::new() };
    for (at, var) in env.iter().enumerate() {
        let value = var.value.as_deref().unwrap_or_default();
        let is_port = var.name == "PORT" || (var.name.ends_with("_PORT") && !value.contains(&var.name));
        reader.read(if is_port { "port" } else { "" }, value, Expansion::Earlier, at, || {
            format_compact!("env[{at}].value")
        });
    }
    reader.read_list(container.command.as_deref(), Expansion::Final, "command");
    reader.read_list(container.args.as_deref(), Expansion::Final, "args");
    for (at, mount) in container.volume_mounts.iter().flatten().enumerate() {
        let text = mount.sub_path_expr.as_deref().unwrap_or_default();
        reader.read("", text, Expansion::Final, usize::MAX, || format_compact!("volumeMounts[{at}].subPathExpr"));
    }
    let probes = [
        ("startupProbe", &container.startup_probe),
        ("livenessProbe", &container.liveness_probe),
        ("readinessProbe", &container.readiness_probe),
    ];
    for (field, probe) in probes {
        let Some(probe) = probe else { continue };
        if let Some(exec) = &probe.exec {
            reader.read_list(exec.command.as_deref(), Expansion::Probe, &format!("{field}.exec.command"));
        }
        reader.read_http(probe.http_get.as_ref(), field);
    }
    let hooks = container
        .lifecycle
        .iter()
        .flat_map(|hooks| [("lifecycle.postStart", &hooks.post_start), ("lifecycle.preStop", &hooks.pre_stop)]);
    for (field, hook) in hooks {
        let Some(hook) = hook else { continue };
        if let Some(exec) = &hook.exec {
            reader.read_list(exec.command.as_deref(), Expansion::Never, &format!("{field}.exec.command"));
        }
        reader.read_http(hook.http_get.as_ref(), field);
    }
    reader.found
}
