"""Minimal CRDs of the PodGroups, which accept any spec."""

from tests.support.builders import manifest

VERSIONS = {
    "scheduling.x-k8s.io": "v1alpha1",
    "scheduling.sigs.k8s.io": "v1alpha1",
    "scheduling.volcano.sh": "v1beta1",
}


def pod_group_crd(group, version):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    # A group under k8s.io needs this annotation.
    marks = {"api-approved.kubernetes.io": "unapproved, for tests"}
    name, kind = f"podgroups.{group}", "CustomResourceDefinition"
    return manifest("apiextensions.k8s.io/v1", kind, name, annotations=marks, spec=spec)


def install_pod_groups(cluster):
    cluster.create(*(pod_group_crd(*served) for served in VERSIONS.items()))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
