"""The CSI driver that attaches a volume. An in-tree volume counts towards the limit of its plugin's successor."""

from typing import NamedTuple

from kuberuntime.objects.core import Volume
from kuberuntime.objects.storage import PersistentVolumeSpec, StorageClass


class Disk(NamedTuple):
    driver: str
    handle: str


class _Plugin(NamedTuple):
    provisioner: str
    driver: str
    source: str
    """The field of a volume that is set for this plugin."""
    handle: str
    """The field of that source that tells one disk from another."""


_PLUGINS = (
    _Plugin("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "aws_elastic_block_store", "volume_id"),
    _Plugin("kubernetes.io/azure-disk", "disk.csi.azure.com", "azure_disk", "disk_uri"),
    _Plugin("kubernetes.io/azure-file", "file.csi.azure.com", "azure_file", "share_name"),
    _Plugin("kubernetes.io/cinder", "cinder.csi.openstack.org", "cinder", "volume_id"),
    _Plugin("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "gce_persistent_disk", "pd_name"),
    _Plugin("kubernetes.io/portworx-volume", "pxd.portworx.com", "portworx_volume", "volume_id"),
    _Plugin("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com", "vsphere_volume", "volume_path"),
)
_DRIVERS = {plugin.provisioner: plugin.driver for plugin in _PLUGINS}


def driver_of(storage: StorageClass) -> str:
    return _DRIVERS.get(storage.provisioner, storage.provisioner)


def disk_of(volume: PersistentVolumeSpec) -> Disk | None:
    return Disk(volume.csi.driver, volume.csi.volume_handle) if volume.csi else migrated_disk(volume)


def migrated_disk(volume: PersistentVolumeSpec | Volume) -> Disk | None:
    for plugin in _PLUGINS:
        if (source := getattr(volume, plugin.source)) is not None:
            handle: str = getattr(source, plugin.handle)
            # An EBS volume may be written as aws://zone/vol-1 or as vol-1.
            return Disk(plugin.driver, handle.rpartition("/")[2] if handle.startswith("aws://") else handle)
    return None
