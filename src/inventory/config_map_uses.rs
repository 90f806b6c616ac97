//! Which keys of which ConfigMaps, or of which Secrets, a container sees.
//!
//! A volume may have thousands of sources and be mounted thousands of times. So each volume is indexed once, and
//! the work stops as soon as its result has passed the limit on one object.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use compact_str::format_compact;
use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVarSource, KeyToPath, PodSpec, Volume, VolumeMount};

use super::limits::{Limit, OBJECT_BYTES, heap_bytes, list_bytes};
use super::used_files::UsedFiles;
use crate::links::Str;

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigMapUse {
    pub kind: SourceKind,
    pub name: Str,
    /// The keys that the container sees. An empty list means all of them.
    pub keys: Box<[Str]>,
    /// The field's path within the container.
    pub path: Str,
    pub presence: Presence,
    pub access: Access,
    /// The container sees a change only when it starts again: it has the keys as variables, or by `subPath`.
    pub is_read_at_start: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum SourceKind {
    ConfigMap,
    Secret,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    /// Each key becomes a variable of that name.
    KeysAsVariables,
    /// The values become variables under other names.
    ValuesAsVariables,
    /// `used_keys` are the files that the container's spec names, sorted.
    Files { used_keys: Box<[Str]> },
}

impl ConfigMapUse {
    pub fn heap_bytes(&self) -> usize {
        let of_keys = |keys: &[Str]| list_bytes(keys, |key| heap_bytes(key));
        let of_access = if let Access::Files { used_keys } = &self.access { of_keys(used_keys) } else { 0 };
        heap_bytes(&self.name) + heap_bytes(&self.path) + of_keys(&self.keys) + of_access
    }
}

/// Whether a container starts without a ConfigMap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Optional,
    Required,
}

/// A reference to a ConfigMap or a Secret, as any field gives it.
#[derive(Clone, Copy)]
struct Source<'a> {
    name: &'a str,
    optional: Option<bool>,
}

impl SourceKind {
    /// The source, the key, and the name of the field.
    fn of_value(self, from: &EnvVarSource) -> Option<(Source<'_>, &str, &'static str)> {
        let (name, optional, key, field) = match self {
            Self::ConfigMap => {
                from.config_map_key_ref.as_ref().map(|at| (&at.name, at.optional, &at.key, "configMapKeyRef"))
            }
            Self::Secret => from.secret_key_ref.as_ref().map(|at| (&at.name, at.optional, &at.key, "secretKeyRef")),
        }?;
        Some((Source { name, optional }, key, field))
    }

    fn of_env_from(self, from: &EnvFromSource) -> Option<Source<'_>> {
        match self {
            Self::ConfigMap => {
                from.config_map_ref.as_ref().map(|map| Source { name: &map.name, optional: map.optional })
            }
            Self::Secret => {
                from.secret_ref.as_ref().map(|secret| Source { name: &secret.name, optional: secret.optional })
            }
        }
    }

    /// The sources of a volume, whether plain or projected, each with its `items`.
    fn of_volume(self, volume: &Volume) -> Vec<(Source<'_>, &[KeyToPath])> {
        let projected = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        let mut sources = Vec::new();
        match self {
            Self::ConfigMap => {
                sources.extend(volume.config_map.iter().map(|map| (&map.name, map.optional, &map.items)));
                let projected = projected.filter_map(|source| source.config_map.as_ref());
                sources.extend(projected.map(|map| (&map.name, map.optional, &map.items)));
            }
            Self::Secret => {
                let plain = volume.secret.iter();
                sources.extend(
                    plain.filter_map(|secret| Some((secret.secret_name.as_ref()?, secret.optional, &secret.items))),
                );
                let projected = projected.filter_map(|source| source.secret.as_ref());
                sources.extend(projected.map(|secret| (&secret.name, secret.optional, &secret.items)));
            }
        }
        let sources = sources.into_iter();
        sources
            .map(|(name, optional, items)| (Source { name, optional }, items.as_deref().unwrap_or_default()))
            .collect()
    }
}

/// The sources of one volume.
#[derive(Default)]
struct VolumeSources<'a> {
    all: Vec<(Source<'a>, &'a [KeyToPath])>,
    /// Those with no `items`, in which each key is a file of that name.
    whole: Vec<Source<'a>>,
    /// The keys of the others, by the first part of their paths.
    keys_by_path: HashMap<&'a str, Vec<(Source<'a>, &'a str)>>,
}

impl<'a> VolumeSources<'a> {
    fn new(volume: &'a Volume, kind: SourceKind) -> Self {
        let mut sources = Self::default();
        for (source, items) in kind.of_volume(volume) {
            sources.all.push((source, items));
            if items.is_empty() {
                sources.whole.push(source);
            }
            for item in items {
                let first_part = item.path.split('/').find(|part| !["", "."].contains(part)).unwrap_or_default();
                sources.keys_by_path.entry(first_part).or_default().push((source, &item.key));
            }
        }
        sources
    }
}

/// Finds the uses of one pod's containers.
pub struct UseFinder<'a> {
    kind: SourceKind,
    volumes: HashMap<&'a str, VolumeSources<'a>>,
    /// What the uses that it has found take.
    bytes: usize,
}

/// The uses of one container so far.
struct Uses<'a> {
    kind: SourceKind,
    list: Vec<ConfigMapUse>,
    /// This counts those of the pod's earlier containers too.
    bytes: &'a mut usize,
}

impl Uses<'_> {
    fn add<'k>(
        &mut self,
        source: Source,
        keys: impl IntoIterator<Item = &'k str>,
        path: &Str,
        access: Access,
    ) -> Result<(), Limit> {
        let presence = if source.optional == Some(true) { Presence::Optional } else { Presence::Required };
        let keys = keys.into_iter().map(Into::into).collect();
        let (name, path, is_read_at_start) =
            (source.name.into(), path.clone(), !matches!(access, Access::Files { .. }));
        let used = ConfigMapUse { kind: self.kind, name, keys, path, presence, access, is_read_at_start };
        *self.bytes += size_of::<ConfigMapUse>() + used.heap_bytes();
        self.list.push(used);
        if *self.bytes > OBJECT_BYTES { Err(Limit::Object) } else { Ok(()) }
    }

    fn add_mount(
        &mut self,
        sources: &VolumeSources,
        mount: &VolumeMount,
        used: &UsedFiles,
        path: &Str,
    ) -> Result<(), Limit> {
        let Some(file) = mounted_file(mount) else {
            let used_paths = HashSet::<&str>::from_iter(used.below(mount));
            for (source, items) in &sources.all {
                let access = if items.is_empty() {
                    files(used_paths.iter().copied())
                } else {
                    files(
                        items
                            .iter()
                            .filter(|item| used_paths.contains(item.path.as_str()))
                            .map(|item| item.key.as_str()),
                    )
                };
                self.add(*source, items.iter().map(|item| item.key.as_str()), path, access)?;
            }
            return Ok(());
        };
        let of_whole = sources.whole.iter().map(|source| (*source, file));
        let is_used = used.names(mount);
        for (source, key) in of_whole.chain(sources.keys_by_path.get(file).into_iter().flatten().copied()) {
            self.add(source, [key], path, files(is_used.then_some(key)))?;
        }
        Ok(())
    }
}

fn files<'a>(used_keys: impl IntoIterator<Item = &'a str>) -> Access {
    let mut used_keys: Box<[Str]> = used_keys.into_iter().map(Into::into).collect();
    used_keys.sort_unstable();
    Access::Files { used_keys }
}

impl<'a> UseFinder<'a> {
    pub fn new(pod: &'a PodSpec, kind: SourceKind) -> Self {
        let volumes =
            pod.volumes.iter().flatten().map(|volume| (volume.name.as_str(), VolumeSources::new(volume, kind)));
        Self { kind, volumes: volumes.filter(|(_, sources)| !sources.all.is_empty()).collect(), bytes: 0 }
    }

    pub fn uses_of(&mut self, container: &Container) -> Result<Vec<ConfigMapUse>, Limit> {
        let mut uses = Uses { kind: self.kind, list: Vec::new(), bytes: &mut self.bytes };
        for (index, var) in container.env.iter().flatten().enumerate() {
            if let Some((source, key, field)) = var.value_from.as_ref().and_then(|from| self.kind.of_value(from)) {
                uses.add(source, [key], &format_compact!("env[{index}].valueFrom.{field}"), Access::ValuesAsVariables)?;
            }
        }
        for (index, from) in container.env_from.iter().flatten().enumerate() {
            if let Some(source) = self.kind.of_env_from(from) {
                let has_prefix = from.prefix.as_ref().is_some_and(|prefix| !prefix.is_empty());
                let access = if has_prefix { Access::ValuesAsVariables } else { Access::KeysAsVariables };
                uses.add(source, [], &format_compact!("envFrom[{index}]"), access)?;
            }
        }
        let used = LazyCell::new(|| UsedFiles::new(container));
        let mut seen = HashSet::new();
        for (index, mount) in container.volume_mounts.iter().flatten().enumerate() {
            // The same files at a second place show nothing new.
            if let Some(sources) = self.volumes.get(mount.name.as_str())
                && seen.insert((&mount.name, mounted_file(mount)))
            {
                let first = uses.list.len();
                uses.add_mount(sources, mount, &used, &format_compact!("volumeMounts[{index}]"))?;
                let has_sub_path =
                    [&mount.sub_path, &mount.sub_path_expr].into_iter().flatten().any(|path| !path.is_empty());
                uses.list[first..].iter_mut().for_each(|used| used.is_read_at_start = has_sub_path);
            }
        }
        Ok(uses.list)
    }
}

/// The one entry at the top of the volume that the mount shows. `None` if it may show any.
fn mounted_file(mount: &VolumeMount) -> Option<&str> {
    // The kubelet keeps all the files in a folder called `..data`.
    let is_one_entry = |path: &&str| !["", "."].contains(path) && !path.contains('/') && !path.starts_with("..");
    mount.sub_path.as_deref().filter(is_one_entry)
}
