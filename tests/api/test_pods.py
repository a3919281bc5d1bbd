import msgspec
import pytest

from moorage.api.core.pod_parser import PodParser
from moorage.api.errors import FieldError
from tests.support.builders import patched, pod
from tests.support.plain_rules import REQUIRED


def parse(document, parser=None):
    return (parser or PodParser()).parse(msgspec.Raw(msgspec.json.encode(document)), "default")


def asking(**resources):
    return {"containers": [{"name": "app", "resources": resources}]}


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        (asking(requests={"cpu": "1 core"}), 'requests.cpu: "1 core" is not a quantity; write it'),
        (asking(requests={"memory": "1GB"}), 'requests.memory: "1GB" is not a quantity'),
        (asking(requests={"cpu": -1}), "spec.containers[0].resources.requests.cpu: -1 is negative"),
        (asking(requests={"cpu": True}), "requests.cpu: must be a number or text, not true"),
        (asking(requests={"memory": "8Ei"}), "more memory than the limit of 1Pi"),
        (asking(requests={"cpu": 2}, limits={"cpu": 1}), "requests.cpu: 2 is above the limit of 1"),
        (
            asking(requests={"cpu": 2}) | {"resources": {"requests": {"cpu": 1}}},
            "spec.resources.requests.cpu: 1 is below the 2 that its containers request",
        ),
        (
            {"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}},
            "spec.resources.requests.cpu: 2 is above the limit of 1",
        ),
        ({"resources": {"limits": {"nvidia.com/gpu": 1}}}, "gpu: cannot be set for a whole pod"),
        ({"initContainers": [{"restartPolicy": True}]}, "restartPolicy: must be text, not true"),
        ({"containers": []}, "spec.containers: needs at least one container"),
        ({"nodeSelector": {"ssd": True}}, "nodeSelector.ssd: must be text, not true; put it in"),
        ({"tolerations": [{"operator": 3}]}, "[0].operator: 3 is not known; use one of Equal"),
        ({"tolerations": [{"value": "x"}]}, "[0].operator: must be Exists when there is no key"),
        ({"topologySpreadConstraints": [{"maxSkew": 0}]}, "[0].maxSkew: must be >= 1, not 0"),
        ({"affinity": {"podAffinity": {REQUIRED: [{}]}}}, "[0].topologyKey: is required"),
    ],
)
def test_a_bad_field_is_named_with_its_fix(spec, error):
    with pytest.raises(FieldError) as raised:
        parse(pod("a", spec=spec))
    assert error in str(raised.value)


def test_nulls_that_templates_leave_count_as_absent():
    container = {"name": "app", "resources": None, "ports": None}
    metadata = {"name": "a", "labels": None, "ownerReferences": None, "creationTimestamp": None}
    parsed = parse({"metadata": metadata, "spec": {"containers": [container], "affinity": None}})

    assert (parsed.name, parsed.shape.needs.requests, parsed.shape.labels) == ("a", {}, {})


def test_stored_replicas_share_a_shape_despite_their_nodes_and_tokens():
    def replica(name):
        token = {"name": f"kube-api-access-{name}", "projected": {}}
        return pod(name, cpu=1, app="web", on=f"node-{name}", spec={"volumes": [token]})

    parser = PodParser()
    first, second = parse(replica("a"), parser), parse(replica("b"), parser)
    assert first.shape is second.shape
    assert (first.node, second.node) == ("node-a", "node-b")


@pytest.mark.parametrize(
    ("wanted", "held", "reason", "counted"),
    [(1, 2, None, 2000), (3, 2, "Deferred", 3000), (3, 2, "Infeasible", 2000)],
)
def test_a_pod_being_resized_counts_the_most_that_it_may_hold(wanted, held, reason, counted):
    status = {
        "containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": held}}}],
        "conditions": [{"type": "PodResizePending", "reason": reason}] if reason else [],
    }
    assert parse(pod("a", cpu=wanted, status=status)).shape.needs.requests == {"cpu": counted}


def test_a_pod_that_cannot_be_parsed_still_takes_its_room():
    odd = patched(pod("a", cpu=2, on="n1"), spec={"tolerations": [{"key": "k", "operator": 3}]})
    salvaged = PodParser().salvage(msgspec.Raw(msgspec.json.encode(odd)), "unknown operator")

    assert (salvaged.node, salvaged.shape.needs.requests) == ("n1", {"cpu": 2000})
    assert salvaged.shape.problem == "unknown operator"
