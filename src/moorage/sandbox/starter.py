"""The machines that a sandbox gets if its input brings none."""

from moorage.api.core.storage import DEFAULT_CLASS
from moorage.api.meta.documents import Json
from moorage.api.meta.selectors import HOSTNAME, ZONE
from moorage.sandbox.provisioner import DRIVER

DESCRIPTION = "3 nodes of 8 CPUs and 32Gi in 3 zones"

STORAGE_CLASS: Json = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "standard", "annotations": {DEFAULT_CLASS: "true"}},
    "provisioner": DRIVER,
    "volumeBindingMode": "WaitForFirstConsumer",
}

NODES: tuple[Json, ...] = tuple(
    {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": f"node-{letter}",
            "labels": {
                HOSTNAME: f"node-{letter}",
                ZONE: f"zone-{letter}",
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
            },
        },
        "status": {
            "capacity": {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}
        },
    }
    for letter in "abc"
)
