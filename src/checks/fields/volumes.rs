//! A pod's volumes.

use k8s_openapi::api::core::v1::{DownwardAPIVolumeFile, KeyToPath, PodSpec, Volume};

use super::{Notes, each, repeats, storage, values};
use crate::api::finding::{Rule, Severity};

pub fn check(notes: &mut Notes, pod: &PodSpec) {
    let volumes = pod.volumes.as_deref().unwrap_or_default();
    for (at, first) in repeats(volumes.iter().map(|volume| &volume.name)) {
        notes.add(
            Rule::DuplicateEntry,
            Severity::Error,
            format_args!("spec.volumes[{at}].name"),
            format_args!("Volume {first} has the same name. Rename one."),
        );
    }
    // A volume with no claim gets its position as a key, which repeats nothing.
    let claims = volumes
        .iter()
        .enumerate()
        .map(|(at, volume)| volume.persistent_volume_claim.as_ref().map(|claim| &claim.claim_name).ok_or(at));
    for (at, first) in repeats(claims) {
        let message = format_args!(
            "Volume {first} has the same claim, which can keep the pod from starting. Mount one volume twice instead."
        );
        notes.warn(Rule::DuplicateEntry, format_args!("spec.volumes[{at}].persistentVolumeClaim.claimName"), message);
    }
    for (at, volume) in volumes.iter().enumerate() {
        let path = format!("spec.volumes[{at}]");
        plugins(notes, &path, volume);
        files(notes, &path, volume);
        if let Some(template) = volume.ephemeral.as_ref().and_then(|ephemeral| ephemeral.volume_claim_template.as_ref())
        {
            storage::claim_sizes(
                notes,
                &format!("{path}.ephemeral.volumeClaimTemplate.spec"),
                template.spec.resources.as_ref(),
            );
        }
        if let Some(dir) = &volume.empty_dir {
            values::size(notes, format_args!("{path}.emptyDir.sizeLimit"), dir.size_limit.as_ref());
            let is_known =
                |medium: &str| matches!(medium, "" | "Memory" | "HugePages") || medium.starts_with("HugePages-");
            if let Some(medium) = dir.medium.as_ref().filter(|medium| !is_known(medium)) {
                let message = format_args!(
                    "The kubelet knows no medium {medium:?}, so the pod will not start. Use Memory or HugePages, or none."
                );
                notes.add(Rule::InvalidValue, Severity::Error, format_args!("{path}.emptyDir.medium"), message);
            }
        }
        let is_driver = |name: &str| {
            name.split('/').count() <= 2
                && name.split('/').all(|part| !part.is_empty() && part != ".." && !part.contains([' ', '~']))
        };
        if volume.flex_volume.as_ref().is_some_and(|flex| !is_driver(&flex.driver)) {
            notes.warn(
                Rule::InvalidValue,
                format_args!("{path}.flexVolume.driver"),
                "No kubelet can find a driver by this name. Write vendor/driver.",
            );
        }
    }
}

fn plugins(notes: &mut Notes, path: &str, volume: &Volume) {
    const CSI: &str = "Use a CSI driver";
    let plugins = [
        ("photonPersistentDisk", volume.photon_persistent_disk.is_some(), "1.11, and removed in 1.16", CSI),
        (
            "gitRepo",
            volume.git_repo.is_some(),
            "1.11, and off from 1.33",
            "Clone into an emptyDir from an init container",
        ),
        ("scaleIO", volume.scale_io.is_some(), "1.16, and removed in 1.22", CSI),
        ("flocker", volume.flocker.is_some(), "1.22, and removed in 1.25", CSI),
        // The API server's spelling; the field itself is `storageos`.
        ("storageOS", volume.storageos.is_some(), "1.22, and removed in 1.25", CSI),
        ("quobyte", volume.quobyte.is_some(), "1.22, and removed in 1.25", CSI),
        ("glusterfs", volume.glusterfs.is_some(), "1.25, and removed in 1.26", CSI),
        ("cephfs", volume.cephfs.is_some(), "1.28, and removed in 1.31", "Use the CephFS CSI driver"),
        ("rbd", volume.rbd.is_some(), "1.28, and removed in 1.31", "Use the Ceph RBD CSI driver"),
    ];
    for (field, _, when, instead) in plugins.into_iter().filter(|(_, is_used, ..)| *is_used) {
        notes.warn(
            Rule::DeprecatedVolume,
            format_args!("{path}.{field}"),
            format_args!("{field} was deprecated in {when}. {instead}."),
        );
    }
    // These still work, so they are only notes.
    let superseded = [
        ("flexVolume", volume.flex_volume.is_some(), "1.23", "a CSI driver"),
        ("awsElasticBlockStore", volume.aws_elastic_block_store.is_some(), "1.19", "ebs.csi.aws.com"),
        ("azureDisk", volume.azure_disk.is_some(), "1.19", "disk.csi.azure.com"),
        ("azureFile", volume.azure_file.is_some(), "1.21", "file.csi.azure.com"),
        ("cinder", volume.cinder.is_some(), "1.11", "cinder.csi.openstack.org"),
        ("gcePersistentDisk", volume.gce_persistent_disk.is_some(), "1.17", "pd.csi.storage.gke.io"),
        ("portworxVolume", volume.portworx_volume.is_some(), "1.25", "pxd.portworx.com"),
        ("vsphereVolume", volume.vsphere_volume.is_some(), "1.19", "csi.vsphere.vmware.com"),
    ];
    for (field, _, since, driver) in superseded.into_iter().filter(|(_, is_used, ..)| *is_used) {
        let message =
            format_args!("{field} is deprecated since {since}. Use a PersistentVolumeClaim served by {driver}.");
        notes.add(Rule::DeprecatedVolume, Severity::Note, format_args!("{path}.{field}"), message);
    }
}

fn files(notes: &mut Notes, path: &str, volume: &Volume) {
    fn keys(items: &Option<Vec<KeyToPath>>) -> impl Iterator<Item = &String> {
        items.iter().flatten().map(|item| &item.path)
    }
    fn fields(items: &Option<Vec<DownwardAPIVolumeFile>>) -> impl Iterator<Item = &String> {
        items.iter().flatten().map(|item| &item.path)
    }
    let mut files: Vec<&String> = Vec::new();
    files.extend(volume.config_map.iter().flat_map(|source| keys(&source.items)));
    files.extend(volume.secret.iter().flat_map(|source| keys(&source.items)));
    files.extend(volume.downward_api.iter().flat_map(|source| fields(&source.items)));
    for (at, source) in volume.projected.iter().flat_map(|projected| each(&projected.sources)) {
        if *source == Default::default() {
            notes.warn(
                Rule::IneffectiveField,
                format_args!("{path}.projected.sources[{at}]"),
                "This source is empty. Fill it in, or remove it.",
            );
        }
        files.extend(source.config_map.iter().flat_map(|source| keys(&source.items)));
        files.extend(source.secret.iter().flat_map(|source| keys(&source.items)));
        files.extend(source.downward_api.iter().flat_map(|source| fields(&source.items)));
        files.extend(source.service_account_token.iter().map(|source| &source.path));
        files.extend(source.cluster_trust_bundle.iter().map(|source| &source.path));
        let certificates = source.pod_certificate.iter();
        files.extend(
            certificates
                .flat_map(|source| [&source.credential_bundle_path, &source.key_path, &source.certificate_chain_path])
                .flatten(),
        );
    }
    // Sorted by segment, a directory comes just before what is in it.
    let mut files: Vec<Vec<&str>> = files.iter().map(|file| file.trim_end_matches('/').split('/').collect()).collect();
    files.sort();
    if let Some([a, b]) = files.array_windows().find(|[a, b]| b.starts_with(a)) {
        let message = format_args!(
            "In volume {}, the paths {} and {} overlap, so one hides the other. Give each its own.",
            volume.name,
            a.join("/"),
            b.join("/")
        );
        notes.warn(Rule::DuplicateEntry, path, message);
    }
}
