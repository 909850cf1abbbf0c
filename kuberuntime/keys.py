"""Label and annotation keys that Kubernetes defines."""

HOSTNAME = "kubernetes.io/hostname"
REGION = "topology.kubernetes.io/region"
ZONE = "topology.kubernetes.io/zone"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
CLAIM_FINALIZER = "resource.kubernetes.io/delete-protection"
