//! Containers' resources, environment and ports.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use k8s_openapi::api::core::v1::{Container, ContainerPort, PodSpec, ResourceRequirements};

use super::{Notes, each, repeats, values};
use crate::api::finding::Rule;

#[derive(Clone, Copy)]
pub struct ContainerPath(&'static str, usize);

impl Display for ContainerPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "spec.{}[{}]", self.0, self.1)
    }
}

pub fn all(pod: &PodSpec) -> impl Iterator<Item = (ContainerPath, &Container)> {
    let init = each(&pod.init_containers).map(|(at, container)| (ContainerPath("initContainers", at), container));
    init.chain(pod.containers.iter().enumerate().map(|(at, container)| (ContainerPath("containers", at), container)))
}

pub fn resources(notes: &mut Notes, owner: impl Display, resources: Option<&ResourceRequirements>) {
    for (field, list) in
        resources.iter().flat_map(|resources| [("limits", &resources.limits), ("requests", &resources.requests)])
    {
        values::sizes(notes, format_args!("{owner}.resources.{field}"), list, &["memory", "ephemeral-storage"]);
    }
}

pub fn check(notes: &mut Notes, pod: &PodSpec) {
    let mut by_number = BTreeMap::<_, Vec<(ContainerPath, usize, &ContainerPort)>>::new();
    let mut by_name = BTreeMap::new();
    for (path, container) in all(pod) {
        resources(notes, path, container.resources.as_ref());
        let env = container.env.as_deref().unwrap_or_default();
        for (at, first) in repeats(env.iter().map(|var| &var.name)) {
            let (var, own) = (&env[at], format!("$({})", env[at].name));
            let extends_itself = var.value_from.is_none()
                && var.value.as_ref().is_some_and(|value| value.contains(&own) && *value != own);
            if !extends_itself {
                let message = format_args!("{} hides entry {first}, and an apply may drop either. Keep one.", var.name);
                notes.warn(Rule::DuplicateEntry, format_args!("{path}.env[{at}]"), message);
            }
        }
        for (at, port) in each(&container.ports) {
            let here = format!("{path}.ports[{at}]");
            let (ip, number) = host(port);
            if !ip.is_empty() && number == 0 {
                notes.warn(
                    Rule::IneffectiveField,
                    &here,
                    "hostIP does nothing without hostPort. Set both, or neither.",
                );
            }
            let earlier =
                by_number.entry((port.container_port, port.protocol.as_deref().unwrap_or("TCP"))).or_default();
            let clash = earlier.iter().find(|(.., other)| {
                let (other_ip, other_number) = host(other);
                number == 0
                    || other_number == 0
                    || (number == other_number && (ip == other_ip || ip.is_empty() || other_ip.is_empty()))
            });
            if let Some((other, index, _)) = clash {
                notes.warn(
                    Rule::DuplicateEntry,
                    &here,
                    format_args!("{other}.ports[{index}] declares the same port. Keep one."),
                );
            }
            earlier.push((path, at, port));
            if let Some(name) = port.name.as_ref().filter(|name| !name.is_empty()) {
                let first = by_name.entry(name).or_insert_with(|| here.clone());
                if *first != here {
                    notes.warn(
                        Rule::DuplicateEntry,
                        &here,
                        format_args!(
                            "{first} is also called {name}, and Services and probes find that one. Rename one."
                        ),
                    );
                }
            }
        }
    }
}

fn host(port: &ContainerPort) -> (&str, i32) {
    (port.host_ip.as_deref().unwrap_or_default(), port.host_port.unwrap_or(0))
}
