"""Plain consolidation, `lead`, and pools that forbid consolidation."""

import pytest

from tests.support.builders import ZONE, budget, deployment, node, patched
from tests.support.clouds import DO_NOT_DISRUPT, catalog, neighbours, pool
from tests.support.savings import cost, hourly_of, of_family, running, savings_of

LARGE = of_family("m5.large", 8, 0.8)
LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["karpenter.sh/termination"]}
DISRUPTED = {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}
NOT_READY = {"conditions": [{"type": "Ready", "status": "False"}]}
AT_MIDNIGHT = {"budgets": [{"nodes": "0", "schedule": "@daily", "duration": "1h"}]}


def half_empty(general=None, **of_pods):
    """Two nodes at 0.8, whose pods would fit on one."""
    general = general or pool()
    nodes = (running(name, LARGE, general, 3, **of_pods) for name in "ab")
    return [catalog(LARGE), general, *(item for objects in nodes for item in objects)]


def test_repacking_karpenters_nodes_is_lead_and_is_counted_once():
    savings = savings_of(*half_empty())

    assert hourly_of(savings) == {"lead": 0.8}
    lead = savings["lead"]
    assert (lead["against"], lead["before"], lead["after"]) == ("today", 1.6, 0.8)
    assert (lead["objects"], lead["flags"], lead["podsMoved"]) == ([], ["--consolidate"], 1)
    assert lead["workloads"] == ["ReplicaSet/default/web"]
    assert "Set schedulerName: moorage in ReplicaSet/default/web." in lead["steps"][1]


def test_lead_asks_nothing_of_workloads_that_name_moorage():
    lead = savings_of(*half_empty(spec={"schedulerName": "moorage"}))["lead"]

    assert (lead["workloads"], len(lead["steps"]), lead["risks"]) == ([], 1, [])


def test_repacking_moorages_own_nodes_is_plain_consolidation():
    mark = {"annotations": {"moorage.dev/packed-for": "{}"}}
    objects = [
        patched(item, metadata=mark) if item["kind"] == "NodeClaim" else item
        for item in half_empty()
    ]

    assert hourly_of(savings_of(*objects)) == {"consolidation": 0.8}


def test_an_empty_node_needs_no_lead():
    objects = [
        catalog(LARGE),
        pool(),
        *running("a", LARGE, pool(), 8),
        *running("b", LARGE, pool()),
    ]

    assert hourly_of(savings_of(*objects)) == {"consolidation": 0.8}


def test_lead_says_what_karpenter_would_save_too():
    lead = savings_of(*half_empty(), *running("c", LARGE, pool()))["lead"]

    assert lead["hourly"] == 1.6
    assert "$584.00 of it is for empty nodes" in lead["risks"][-1]


def test_a_bill_that_is_consolidated_already_does_not_save_that_again():
    assert savings_of(*half_empty(), keep_nodes=False) == {}


@pytest.mark.parametrize(
    ("forbidding", "allowing"),
    [
        (
            {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "30s"},
            {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s"},
        ),
        ({"consolidateAfter": "Never"}, {"consolidateAfter": "0s"}),
        ({"consolidateAfter": "24h"}, {"consolidateAfter": "0s"}),
        (
            {"budgets": [{"nodes": "0"}]},
            {
                "budgets": [
                    {"nodes": "0", "reasons": ["Drifted"]},
                    {"nodes": "10%", "reasons": ["Empty", "Underutilized"]},
                ]
            },
        ),
        (
            {"budgets": [{"nodes": "3"}, {"nodes": "0%", "reasons": ["Underutilized"]}]},
            {"budgets": [{"nodes": "3"}]},
        ),
    ],
)
def test_a_pool_that_forbids_consolidation_is_changed_to_allow_it(forbidding, allowing):
    savings = savings_of(*half_empty(pool(disruption=forbidding)))

    assert hourly_of(savings) == {"consolidation-general": 0.8}
    assert savings["consolidation-general"]["objects"] == [pool(disruption=allowing)]


def test_a_short_wait_stays_where_the_nodes_are_older_than_it():
    general = pool(disruption={"consolidationPolicy": "WhenEmpty", "consolidateAfter": "5m"})
    old = {"creationTimestamp": "2025-12-31T00:00:00Z"}
    started = {"startTime": old["creationTimestamp"]}
    objects = [patched(item, metadata=old) for item in half_empty(general, status=started)]

    (changed,) = savings_of(*objects)["consolidation-general"]["objects"]

    assert changed["spec"]["disruption"]["consolidateAfter"] == "5m"


def test_a_pool_from_a_dump_keeps_its_loan_and_loses_what_the_server_added():
    moved = '{"nominal":{"cpu":"32"},"written":{"cpu":"24"}}'
    annotations = {"moorage.dev/quota": moved, "karpenter.sh/nodepool-hash": "1", "owner": "shop"}
    metadata = {"uid": "1", "resourceVersion": "7", "annotations": annotations}
    general = pool(disruption={"consolidateAfter": "Never"}, limits={"cpu": "24"})
    stored = patched(general, metadata=metadata, status={"resources": {"cpu": "16"}})

    saving = savings_of(*half_empty(stored))["consolidation-general"]

    own = pool(disruption={"consolidateAfter": "0s"}, limits={"cpu": "24"})
    kept = {"moorage.dev/quota": moved, "owner": "shop"}
    assert saving["objects"] == [patched(own, metadata={"annotations": kept})]
    assert saving["patches"] == [{"spec": {"disruption": {"consolidateAfter": "0s"}}}]


@pytest.mark.parametrize(
    "objects",
    [
        half_empty(annotations=DO_NOT_DISRUPT),
        half_empty(owner=None),
        [*half_empty(), budget("web", min_available=2, app="web")],
        half_empty(pool(disruption=AT_MIDNIGHT)),
    ],
    ids=["do-not-disrupt", "no controller", "pod budget", "scheduled budget"],
)
def test_what_protects_pods_is_not_suggested_away(objects):
    assert savings_of(*objects) == {}


def test_a_lower_bill_that_loses_a_pod_is_no_saving():
    old = {"creationTimestamp": "2025-01-01T00:00:00Z"}
    expired = [patched(item, metadata=old) for item in running("a", LARGE, pool(), 3, owner=None)]

    report = cost(catalog(LARGE), pool(), *expired)

    assert report["savings"] == []
    assert report["savingsRemarks"] == [
        "--consolidate is not shown, since it leaves fewer pods of Pod/default/a-0 running."
    ]


def test_a_node_of_unknown_price_saves_nothing_that_is_known():
    rare = of_family("x9.large", 8, 0)
    nodes = [*running("a", LARGE, pool(), 7), *running("b", rare, pool(), 1)]

    report = cost(catalog(LARGE), pool(), *nodes)

    assert all(saving["before"] == 0.8 for saving in report["savings"])
    assert "1 node of unknown price is not counted" in report["savingsRemarks"][-1]


def test_a_saving_of_under_one_percent_is_left_out():
    huge = of_family("m5.huge", 8, 100)
    kept = running("c", huge, pool(), 8, annotations=DO_NOT_DISRUPT)

    report = cost(*half_empty(), catalog(huge, name="more"), *kept)

    assert report["savings"] == []
    assert "less than 1% of the bill or $5.00 a month" in report["savingsRemarks"][0]


def test_it_says_why_nothing_could_be_tried():
    no_claims = [item for item in half_empty() if item["kind"] != "NodeClaim"]

    assert "2 nodes with no NodeClaim" in cost(*no_claims)["savingsRemarks"][0]
    assert "no NodePool" in cost(node("a"), deployment("web"))["savingsRemarks"][0]
    assert "InstanceCatalog" in cost(*half_empty()[1:])["savingsRemarks"][0]
    assert "leaves out spot" in cost(deployment("web"), pool="example")["savingsRemarks"][0]


def with_a_third_node(kind, disruption=None, **changes):
    general = pool(disruption=disruption or {})
    third = running("c", LARGE, general)
    changed = (patched(item, **changes) if item["kind"] == kind else item for item in third)
    return [*half_empty(general), *changed]


def budget_remarks(report):
    return [remark for remark in report["savingsRemarks"] if "disruption budgets" in remark]


BUDGET_HIDES_A_SAVING = {
    "leaving": with_a_third_node("NodeClaim", metadata=LEAVING),
    "disrupted": with_a_third_node("Node", spec=DISRUPTED),
    "not ready": with_a_third_node("Node", status=NOT_READY),
    "scheduled": half_empty(pool(disruption=AT_MIDNIGHT)),
    "when empty": with_a_third_node("Node", {"consolidationPolicy": "WhenEmpty"}, spec=DISRUPTED),
    "even if lifted": with_a_third_node("Node", {"budgets": [{"nodes": "0"}]}, spec=DISRUPTED),
}


@pytest.mark.parametrize("case", BUDGET_HIDES_A_SAVING)
def test_it_names_a_pool_whose_budget_hides_a_saving_for_now(case):
    report = cost(*BUDGET_HIDES_A_SAVING[case])

    assert report["savings"] == []
    (remark,) = budget_remarks(report)
    assert remark.startswith("No trial could repack NodePool/general, whose")


def test_a_pool_that_may_only_lose_its_empty_nodes_is_named_beside_that_saving():
    (closed,) = AT_MIDNIGHT["budgets"]
    disruption = {"budgets": [closed | {"reasons": ["Underutilized"]}]}

    report = cost(*with_a_third_node("Node", disruption))

    assert [(one["hourly"], one["podsMoved"]) for one in report["savings"]] == [(0.8, 0)]
    assert len(budget_remarks(report)) == 1


ONE_UNDERUTILIZED = {"budgets": [{"nodes": "1", "reasons": ["Underutilized"]}]}
BUDGET_HIDES_NOTHING = {
    "room is left": with_a_third_node("Node", {"budgets": [{"nodes": "2"}]}, status=NOT_READY),
    "lifting it is a saving": half_empty(pool(disruption={"budgets": [{"nodes": "0"}]})),
    "the trial frees it": with_a_third_node("Node", ONE_UNDERUTILIZED, status=NOT_READY),
    "static": half_empty(pool(disruption=AT_MIDNIGHT, replicas=2)),
    "no nodes yet": [catalog(LARGE), pool(disruption=AT_MIDNIGHT), deployment("web")],
}


@pytest.mark.parametrize("case", BUDGET_HIDES_NOTHING)
def test_a_budget_that_hides_no_saving_gets_no_remark(case):
    assert budget_remarks(cost(*BUDGET_HIDES_NOTHING[case])) == []


def test_nodes_that_the_plan_itself_launches_are_consolidated_too():
    # The workers can be packed only once their leader has a node.
    workers = deployment("workers", 3, cpu=2, spec=neighbours("leader", ZONE))
    types = of_family("m5.small", 2, 0.3), LARGE

    savings = savings_of(catalog(*types), pool(), deployment("leader", cpu=2), workers)

    assert hourly_of(savings) == {"consolidation": 0.3}
    assert savings["consolidation"]["flags"] == ["--consolidate"]


def test_each_member_of_a_fleet_has_its_own_savings():
    closed = pool(disruption={"consolidateAfter": "Never"})
    members = {"eu": half_empty(closed), "us": half_empty()}
    hub = deployment("unpropagated", 0)

    savings = savings_of(hub, clusters=members)
    quick = cost(hub, clusters=members, savings="quick")

    assert hourly_of(savings) == {"eu-consolidation-general": 0.8, "lead": 0.8}
    assert savings["lead"]["workloads"] == ["us:ReplicaSet/default/web"]
    assert savings["eu-consolidation-general"]["cluster"] == "eu"
    assert (quick["savings"], quick["savingsNotTried"]) == (
        [], ["Consolidate the pools' nodes", "Let NodePool/general consolidate, in eu"]
    )  # fmt: skip
