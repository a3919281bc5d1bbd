import io

import pytest

from moorage.api.errors import InputError
from moorage.files import read
from moorage.sandbox.manifests import prepare

NODE = "{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {capacity: {cpu: 1}}}"
CONTAINERS = "containers: [{name: main, image: web}]"


def prepared(*documents):
    reading = read(["-"], io.BytesIO("\n---\n".join(documents).encode()))
    manifests = prepare(reading.documents, reading.notes)
    return [manifest.body for manifest in manifests], [note.text for note in reading.notes]


def named(api_version, kind, rest=""):
    return f"{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: web}}, {rest}}}"


def test_what_others_need_is_created_first():
    bodies, _ = prepared(
        named("v1", "ConfigMap"),
        named("v1", "Pod", f"spec: {{{CONTAINERS}}}"),
        NODE,
        named("v1", "Namespace"),
        named("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    )
    kinds = [body["kind"] for body in bodies]
    assert kinds == ["CustomResourceDefinition", "Namespace", "Node", "Pod", "ConfigMap"]


def test_a_later_object_is_laid_over_the_earlier_one():
    (node,), _ = prepared(
        NODE, "{apiVersion: v1, kind: Node, metadata: {name: n1}, spec: {unschedulable: true}}"
    )
    assert (node["spec"], node["status"]) == ({"unschedulable": True}, {"capacity": {"cpu": 1}})


def test_a_dump_loses_its_old_identities_and_finished_pods():
    stored = "{name: kept, uid: u, resourceVersion: '7', ownerReferences: [{uid: gone}]}"
    (_, pod), notes = prepared(
        NODE,
        f"{{apiVersion: v1, kind: Pod, metadata: {stored}, spec: {{{CONTAINERS}}}}}",
        named("v1", "Pod", f"spec: {{{CONTAINERS}}}, status: {{phase: Succeeded}}"),
    )
    assert pod["metadata"] == {"name": "kept", "namespace": "default"}
    assert notes == ["<stdin>:5: Pod/web: it has finished, and here it would run again."]


def test_nodes_are_supplied_only_if_none_are_given():
    bodies, notes = prepared(named("v1", "Namespace"))
    assert [body["kind"] for body in bodies] == ["Namespace", "StorageClass", *["Node"] * 3]
    assert "give a file with Node objects" in notes[0]
    bodies, notes = prepared(NODE)
    assert (len(bodies), notes) == (1, [])


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        (NODE.replace("cpu: 1", "cpu: lots"), r"Node/n1: status.capacity.cpu: .*not a quantity"),
        (named("scheduling.koordinator.sh/v1alpha1", "Reservation"), "spec: is required"),
        ("{apiVersion: v1, kind: Node, metadata: {}}", "metadata.name: is required"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: [a]}", "metadata: must be a mapping"),
    ],
)
def test_bad_input_is_named_by_file_object_and_field(document, problem):
    with pytest.raises(InputError, match=f"<stdin>:1: .*{problem}"):
        prepared(document)


def test_a_dumps_pod_with_a_device_claim_is_placed_anew():
    claims = "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]"
    owner = "ownerReferences: [{apiVersion: v1, kind: Pod, name: web, controller: true}]"
    claim = (
        f"{{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {{name: c, {owner}}}}}"
    )
    pod = named("v1", "Pod", f"spec: {{nodeName: n1, {claims}, {CONTAINERS}}}")

    bodies, notes = prepared(NODE, pod, claim)

    assert [body["kind"] for body in bodies] == ["Node", "Pod"]
    assert "nodeName" not in bodies[1]["spec"]
    assert "placed anew" in notes[0]
