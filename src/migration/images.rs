//! How much is known of the images that a workload runs, and whether a restart would run the same ones.

use crate::api::image::Read;
use crate::inventory::Namespace;
use crate::inventory::image::Image;
use crate::inventory::pod::Pod;
use crate::inventory::template::Container;
use crate::inventory::workload::Workload;

/// How well a result describes the image of one container. Declared worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// The tag has come to name another image than the one that runs, and a restart would pull that.
    Moved,
    Failed,
    Partly,
    /// What was read is not what runs.
    OtherImage,
    NoResult,
    Whole,
}

impl Coverage {
    /// How much was read of the image that runs.
    pub fn read(self) -> Read {
        match self {
            Self::Whole => Read::Whole,
            Self::Partly => Read::Partly,
            Self::Moved | Self::Failed | Self::OtherImage | Self::NoResult => Read::No,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ContainerImage<'a> {
    pub reference: &'a str,
    pub result: Option<&'a Image>,
    pub coverage: Coverage,
    /// Whether we know that it runs what was read. A node may keep an earlier image under the same tag.
    pub is_confirmed: bool,
}

/// The workload's images, worst first and each once. `pods` are those that were made from this template.
pub(super) fn of_workload<'a, 'p>(
    workload: &'a Workload,
    pods: impl Iterator<Item = &'p Pod> + Clone,
    namespace: &'a Namespace,
) -> Vec<ContainerImage<'a>> {
    let mut images = Vec::new();
    for container in &workload.template.containers {
        let result = namespace.image(&container.image);
        let coverage = result.map_or(Coverage::NoResult, |result| coverage(container, result, pods.clone()));
        let is_reported = |pod: &Pod| pod.origin.images.iter().any(|(name, _)| *name == container.name);
        let is_confirmed = coverage == Coverage::Whole
            && (container.is_always_pulled || container.image.contains('@') || pods.clone().any(is_reported));
        images.push(ContainerImage { reference: &container.image, result, coverage, is_confirmed });
    }
    images.sort_by_key(|image| (image.reference, image.coverage));
    images.dedup_by_key(|image| image.reference);
    images.sort_by_key(|image| image.coverage);
    images
}

fn coverage<'p>(container: &Container, result: &Image, pods: impl Iterator<Item = &'p Pod>) -> Coverage {
    let runs_another = |pod: &&Pod| {
        pod.origin.images.iter().any(|(name, digest)| *name == container.name && result.differs_from(*digest))
    };
    match (pods.filter(runs_another).map(|pod| pod.created).min(), result.read) {
        // If the pod is younger than the result, then it is the result that is out of date.
        (Some(created), _) if container.is_always_pulled && created <= result.read_at => Coverage::Moved,
        (_, Read::No) => Coverage::Failed,
        (Some(_), _) => Coverage::OtherImage,
        (None, Read::Partly) => Coverage::Partly,
        (None, Read::Whole) => Coverage::Whole,
    }
}
