import json

import pytest
from msgspec import Raw

from moorage.api.errors import InputError
from moorage.api.meta.objects import Document
from moorage.simulation import load
from tests.support.builders import (
    daemon_set,
    deployment,
    documents,
    job,
    manifest,
    node,
    patched,
    pod,
    replica_set,
    stateful_set,
)
from tests.support.stories import START


def loaded(*objects, **options):
    return list(load(documents(*objects), now=START, **options).documents())


def test_an_object_gets_a_namespace_a_uid_and_a_creation_time_and_nothing_else():
    (result,) = loaded(pod("web"), namespace="shop")

    uid = result["metadata"]["uid"]
    added = {"namespace": "shop", "uid": uid, "creationTimestamp": "2026-01-01T00:00:00Z"}
    assert len(uid) == 36
    assert result == patched(pod("web"), metadata=added)


def test_uids_are_distinct_and_repeat_however_the_input_is_formatted():
    objects = [node("a"), pod("a"), pod("b")]
    indented = [
        Document(
            document["apiVersion"],
            document["kind"],
            Raw(json.dumps(document, indent=2)),
            "other.json",
        )
        for document in objects
    ]

    assert list(load(indented, now=START).documents()) == loaded(*objects)
    assert len({document["metadata"]["uid"] for document in loaded(*objects)}) == 3


def test_an_object_made_again_for_a_later_plan_gets_another_uid():
    first = loaded(node("n1"), pod("web"))

    assert loaded(first[0], pod("web"))[1]["metadata"]["uid"] != first[1]["metadata"]["uid"]


def test_cluster_wide_kinds_get_no_namespace():
    scope = {"group": "example.com", "names": {"kind": "Galaxy"}, "scope": "Cluster"}
    results = loaded(
        manifest("example.com/v1", "Galaxy", "a"),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "system:reader"),
        manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "galaxies", spec=scope),
        manifest("example.com/v1", "Planet", "a"),
    )

    assert [document["metadata"].get("namespace") for document in results] == [None] * 3 + [
        "default"
    ]


def test_a_kind_of_another_group_only_passes_through(cluster):
    cluster.add(manifest("example.com/v1", "Deployment", "web", spec={"replicas": "many"}))
    cluster.add(deployment("web"))
    cluster.settle()

    assert cluster.get("Deployment.example.com/web")["spec"] == {"replicas": "many"}
    assert len(cluster.pods()) == 1


def test_items_of_a_typed_list_are_written_with_their_kind():
    item = Document("v1", "Node", Raw(b'{"metadata": {"name": "n1"}}'), "nodes.json")

    (result,) = load([item], now=START).documents()

    assert (result["apiVersion"], result["kind"]) == ("v1", "Node")


def test_objects_with_the_same_generate_name_stay_apart():
    nameless = patched(job("x"), metadata={"name": None, "generateName": "train-"})

    names = {document["metadata"]["name"] for document in loaded(nameless, nameless)}

    assert len(names) == 2
    assert all(name.startswith("train-") for name in names)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (pod("web", cpu="1 core"), "Pod/default/web: spec.containers[0].resources.requests.cpu"),
        (pod("Web_1"), 'metadata.name: "Web_1" is not valid'),
        (pod("web", namespace="A b"), "metadata.namespace"),
        (pod(None), "metadata.name: is required"),
        (patched(pod("web"), metadata=None), "metadata: is required"),
        (deployment("web", -1), "Deployment/default/web: spec.replicas"),
        (deployment("web", 0, cpu="x"), "spec.template.spec.containers[0].resources"),
        (patched(deployment("web"), spec={"selector": None}), "spec.selector: is required"),
        (patched(deployment("web"), spec={"template": None}), "spec.template: is required"),
        (patched(daemon_set("a"), spec={"selector": {"matchLabels": {"x": "y"}}}), "do not match"),
        (stateful_set("db", claim_templates=[{"metadata": {}}]), "Templates[0].metadata.name"),
        (patched(job("a"), spec={"completionMode": "Indexed"}), "spec.completions"),
        (
            deployment("a", spec={"volumes": [{"name": "v", "ephemeral": {}}]}),
            "volumeClaimTemplate",
        ),
        (deployment("web", 2_000_000), "the limit is 1,000,000"),
        (job("web", parallelism=2_000_000), "spec.parallelism"),
    ],
)
def test_bad_input_is_refused_with_its_place_and_field(broken, message):
    with pytest.raises(InputError, match=r"^test\.yaml:2: ") as refusal:
        loaded(node("n1"), broken)

    assert message in str(refusal.value)


def test_deleting_a_workload_takes_what_it_owns():
    revision = patched(
        replica_set("web-1"), metadata=pod("web-1", owner="Deployment/web")["metadata"]
    )
    results = loaded(
        deployment("web"),
        revision,
        pod("a", owner=revision),
        pod("b", owner="ReplicaSet/web-0"),
        pod("other", app="web"),
        delete=["deploy/web"],
    )

    assert [document["metadata"]["name"] for document in results] == ["other"]


def test_deleting_a_namespace_empties_it():
    shop = manifest("v1", "Namespace", "shop")

    results = loaded(shop, pod("a", namespace="shop"), pod("b"), delete=["Namespace/shop"])

    assert [document["metadata"]["name"] for document in results] == ["b"]


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        ("web", "write Kind/name"),
        ("Pod/wep", "did you mean Pod/b/web?"),
        ("Pod/web", "name one of Pod/a/web, Pod/b/web"),
        ("Job/web", "no object of that kind"),
    ],
)
def test_a_subject_must_match_one_object(subject, message):
    with pytest.raises(InputError) as refusal:
        loaded(pod("web", namespace="a"), pod("web", namespace="b"), delete=[subject])

    assert message in str(refusal.value)


def test_a_renamed_copy_that_kept_its_uid_takes_room_of_its_own(cluster):
    original = patched(pod("web", cpu=2, on="n1"), metadata={"uid": "1"})
    cluster.add(node("n1", cpu=4), original, patched(original, metadata={"name": "copy"}))
    cluster.add(patched(pod("late", cpu=1), metadata={"uid": "1"}))
    cluster.settle()

    assert cluster.pending() == ["late"]
    assert cluster.get("web")["metadata"]["uid"] == "1"
    assert "repeat the uid of Pod/default/web" in cluster.notes()
