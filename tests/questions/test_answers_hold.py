"""On random clusters, what `fit` and `explain` say is borne out by a fresh plan."""

import pytest

from tests.support.asking import explain, fit, on_sale, plan
from tests.support.builders import daemon_set, deployment, patched, reservation
from tests.support.fleets import AGGREGATED, DYNAMIC, inside, member, policy
from tests.support.random_clusters import RandomCluster

SEEDS = range(24)
SUBJECT = "Deployment/default/subject"


class RandomQuestion(RandomCluster):
    """Every other cluster has a pool, every third has reservations, every fourth is a member."""

    def __init__(self, seed):
        super().__init__(seed)
        self.is_fleet = seed % 4 == 3
        self.cluster = self.objects(nodes=6, running=8, pending=0, templates=3)
        template = self._template(priorities=(None,)) | {"namespace": "default", "claims": ()}
        if self.chance(0.5):
            template["spec"] = {"containers": template["spec"]["containers"]}
        self.template = template
        if seed % 2:
            limits = {"cpu": str(self.randint(2, 14))}
            self.cluster += [
                *on_sale(2, 4, zones="abc", limits=limits),
                daemon_set("logs", cpu="100m"),
            ]
        for number in range(2 * (seed % 3 == 0)):
            owners = {"app": self.choice((template["app"], "other"))}
            self.cluster.append(
                reservation(f"r{number}", cpu=1, owners=owners, once=self.chance(0.4))
            )

    def with_replicas(self, replicas):
        subject = deployment("subject", replicas, **self.template)
        if not self.is_fleet:
            return [*self.cluster, subject]
        hub = (
            member("x"),
            member("y", 3, status={"resourceSummary": {"allocatable": {"pods": "9"}}}),
        )
        return [
            *hub,
            *inside("x", *self.cluster),
            policy("all", self.choice((DYNAMIC, AGGREGATED))),
            subject,
        ]


def waits(result):
    pending = [key for each in (result, *result.members.values()) for key in each.pending]
    return any("/default/subject" in key for key in pending)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_number_that_fits_does_and_one_more_does_not(seed):
    settled = plan(*RandomQuestion(seed).with_replicas(1)).objects()
    subject = next(
        o for o in settled if (o["kind"], o["metadata"]["name"]) == ("Deployment", "subject")
    )

    def waits_with(more):
        return waits(plan(*settled, patched(subject, spec={"replicas": 1 + more})))

    room = fit(SUBJECT, *settled)

    assert room["replicas"] == 0 or not waits_with(room["replicas"])
    assert waits_with(room["replicas"] + 1)
    parts = ("onPresentNodes", "inReservations", "onNewNodes")
    assert sum(share[part] for share in room["shares"] for part in parts) == room["replicas"]


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_each_fix_places_its_subject(seed):
    more = fit(SUBJECT, *RandomQuestion(seed).with_replicas(0))["replicas"]
    objects = RandomQuestion(seed).with_replicas(more + 2)
    assert waits(plan(*objects))

    fixes = explain(SUBJECT, *objects)["fixes"]

    assert fixes
    assert not any(waits(plan(*objects, *fix["objects"])) for fix in fixes)
