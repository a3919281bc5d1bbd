"""A gang gets all of its nodes or keeps none, although Karpenter knows nothing of gangs."""

import time

from tests.support.builders import ZONE, patched
from tests.upstream.karpenter.objects import (
    DO_NOT_DISRUPT,
    TYPES,
    annotation,
    app,
    cohort,
    instance_type,
    label,
    pool,
)

_KOORDINATOR = "gang.scheduling.koordinator.sh"


def gang(name, size, *, within=None):
    """Build a Deployment whose pods are a gang, in the one form that needs no CRD."""
    marks = {f"{_KOORDINATOR}/name": name, f"{_KOORDINATOR}/min-available": str(size)}
    marks["kueue.x-k8s.io/podset-required-topology"] = within
    return patched(app(name, size), spec={"template": {"metadata": {"annotations": marks}}})


def gets_all(lab):
    """Four nodes in one zone, two of them on loan. Moorage is killed while they boot."""
    lab.start(pool("general", 8), pool("committed", 8), cohort(), boot_seconds=20)
    lab.create(gang("train", 4, within=ZONE))
    lab.wait(lambda: lab.makers().total() == 4, 30)
    lab.kill_moorage()
    lab.start_moorage()
    lab.expect_running("train", 4)
    time.sleep(60)
    lab.check("Moorage makes four claims, and Karpenter none", lab.makers() == {"Moorage": 4})
    lab.check("they are in one zone", len({label(node, ZONE) for node in lab.nodes()}) == 1)

    lab.patch("nodepool/general", spec={"template": {"metadata": {"labels": {"image": "v2"}}}})
    time.sleep(60)
    are_guarded = all(annotation(node, DO_NOT_DISRUPT) for node in lab.nodes())
    lab.check("drift leaves the running gang alone", are_guarded and not lab.evictions())
    lab.patch("nodepool/general", spec={"disruption": {"budgets": [{"nodes": "100%"}]}})
    lab.scale("train", 0)
    lab.check("its nodes go once it has ended", lab.wait(lambda: not lab.claims(), 150))
    lab.audit(16)


def short_of_limit(lab):
    """The limit allows three nodes of four, until it is raised."""
    lab.start(pool("general", 12))
    lab.create(gang("train", 4))
    time.sleep(60)
    lab.check("nobody makes a claim", not lab.makers())
    lab.check("the pods say why", all("would still lack 1" in why for why in lab.why_pending()))

    lab.patch("nodepool/general", spec={"limits": {"cpu": "16"}})
    lab.expect_running("train", 4)
    lab.check("Moorage makes four claims, and Karpenter none", lab.makers() == {"Moorage": 4})


def failed_launch(lab):
    """The catalog has two machines of a real type, and then one that the provider lacks."""
    real = next(entry for entry in TYPES if entry["name"] == "m5.xlarge")
    scarce = real | {"offerings": [offering | {"count": 1} for offering in real["offerings"]]}
    general = pool("general", 40, ("m5.xlarge", "m9.xlarge"))
    general = patched(general, metadata={"annotations": {"moorage.dev/gang-timeout": "100s"}})
    lab.start(general, listed=[scarce, instance_type("m9.xlarge", 4, "16Gi", 0.5)])
    lab.create(gang("train", 3))
    lab.check("two nodes come", lab.wait(lambda: len(lab.nodes()) == 2, 60))
    time.sleep(80)
    lab.check("they wait, with no pod bound", len(lab.nodes()) == 2 and not lab.running())
    lab.check("they are given back", lab.wait(lambda: not (lab.claims() or lab.nodes()), 90))

    made = lab.makers()
    lab.kill_moorage()
    lab.start_moorage()
    time.sleep(60)
    lab.check("a restart does not end the back-off", lab.makers() == made)
    lab.check("Karpenter has made no claim", not made["Karpenter"])
    lab.check("the pods say why", all("backing off until" in why for why in lab.why_pending()))
    events = lab.cluster.request("GET", "/api/v1/events?fieldSelector=reason=GangTimedOut")
    lab.check("an Event tells of it", events["items"])
