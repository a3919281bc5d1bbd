"""Karmada propagates Secrets too, and a snapshot of its hub must not name them."""

import json

from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.policies import PropagationPolicy
from moorage.questions.snapshot import Trimmer, _trim_page

WEB = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
SECRET = {"apiVersion": "v1", "kind": "Secret", "name": "bank-login"}
SETTINGS = SECRET | {"kind": "ConfigMap"}


def trimmed(kind, *objects):
    encoded = (json.dumps(obj).encode() for obj in objects)
    kept = list(_trim_page(kind, lambda whole: Trimmer().trim(kind, whole), encoded))
    assert b"bank-login" not in b"".join(kept)
    return [json.loads(obj) for obj in kept]


def test_bindings_of_secrets_and_a_workloads_list_of_them_are_left_out():
    def binding(resource, **metadata):
        name = f"{resource['name']}-{resource['kind'].lower()}"
        return {"metadata": {"name": name, **metadata}, "spec": {"resource": resource}}

    mounted = {"resourcebinding.karmada.io/dependencies": json.dumps([SECRET])}
    bindings = binding(WEB, annotations=mounted), binding(SECRET), binding(SETTINGS)
    assert [obj["spec"]["resource"] for obj in trimmed(ResourceBinding.kind, *bindings)] == [WEB]


def test_a_policy_keeps_only_what_else_it_selects():
    policies = (
        {"metadata": {"name": name}, "spec": {"resourceSelectors": selectors}}
        for name, selectors in (("web", [SECRET, WEB]), ("bank-login", [SECRET, SETTINGS]))
    )
    (kept,) = trimmed(PropagationPolicy.kind, *policies)
    assert kept["spec"]["resourceSelectors"] == [WEB]
