//! Which files a container's own spec says that it runs or reads.

use std::collections::BTreeSet;
use std::ops::Bound;

use k8s_openapi::api::core::v1::{Container, VolumeMount};

use super::limits::LIST_ENTRIES;
use crate::links::comments::comments_in;

/// These handle a file without running it or acting on its text.
const FILE_COMMANDS: [&str; 14] =
    ["echo", "printf", "cat", "sed", "cp", "mv", "ln", "install", "chmod", "chown", "ls", "test", "[", "[["];

/// The words of a container's commands and env values that may be paths.
pub struct UsedFiles<'a> {
    paths: BTreeSet<&'a str>,
    working_dir: &'a str,
}

impl<'a> UsedFiles<'a> {
    pub fn new(container: &'a Container) -> Self {
        let mut used =
            Self { paths: BTreeSet::new(), working_dir: container.working_dir.as_deref().unwrap_or_default() };
        used.read_command(container.command.iter().chain(&container.args).flatten());
        let probes = [&container.startup_probe, &container.liveness_probe, &container.readiness_probe];
        let hooks = container.lifecycle.iter().flat_map(|hooks| [&hooks.post_start, &hooks.pre_stop]).flatten();
        let of_probes = probes.into_iter().flatten().filter_map(|probe| probe.exec.as_ref());
        for exec in of_probes.chain(hooks.filter_map(|hook| hook.exec.as_ref())) {
            used.read_command(exec.command.iter().flatten());
        }
        for var in container.env.iter().flatten() {
            used.read_command(var.value.iter());
        }
        used
    }

    fn read_command(&mut self, arguments: impl Iterator<Item = &'a String>) {
        let mut only_handles_files = false;
        for argument in arguments {
            let comments = comments_in(argument);
            let mut offset = 0;
            for piece in argument.split_inclusive(|c: char| c.is_whitespace() || ";&|\"'=:,()<".contains(c)) {
                let word = piece.trim_end_matches(|c: char| c.is_whitespace() || ";&|\"'=:,()<".contains(c));
                only_handles_files |= FILE_COMMANDS.contains(&word.rsplit('/').next().unwrap_or_default());
                if !only_handles_files && word.contains(['/', '.']) && !comments.contains(offset) {
                    self.paths.insert(word.trim_start_matches("./").trim_end_matches('/'));
                }
                only_handles_files &= !piece.ends_with([';', '&', '|', '\n']);
                offset += piece.len();
            }
        }
    }

    /// The paths that it names below the mount, relative to that.
    pub fn below(&self, mount: &VolumeMount) -> Vec<&'a str> {
        let folder = mount.mount_path.trim_end_matches('/');
        let prefix = format!("{folder}/");
        let absolute = self
            .paths
            .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded))
            .copied()
            .map_while(|path| path.strip_prefix(&prefix));
        let mut paths: Vec<_> = absolute.take(LIST_ENTRIES).collect();
        if self.working_dir.trim_end_matches('/') == folder || self.paths.contains(folder) {
            paths.extend(self.paths.iter().take(LIST_ENTRIES).filter(|path| !path.contains('/')));
        }
        paths
    }

    /// Whether it names the file that a mount with a `subPath` puts in place.
    pub fn names(&self, mount: &VolumeMount) -> bool {
        let relative = mount.mount_path.strip_prefix(self.working_dir).map(|path| path.trim_start_matches('/'));
        self.paths.contains(mount.mount_path.as_str()) || relative.is_some_and(|path| self.paths.contains(path))
    }
}
