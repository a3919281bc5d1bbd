import pytest

from tests.support.builders import deployment, patched
from tests.support.diffs import diff, dump, market, pool_of

MARKET, WEB = market(old=0.2, new=0.3, other=0.4), deployment("web", 2, cpu=3)
OLD, NEW = pool_of("old"), pool_of("new")


def replaced(difference):
    return [drifted.is_replaced for drifted in difference.changes.drifted]


def edited(cluster, pool):
    return [
        document | {"spec": pool["spec"]} if document["kind"] == "NodePool" else document
        for document in cluster
    ]


@pytest.mark.parametrize(
    "ask",
    [
        lambda cluster: diff(cluster, [NEW]),
        lambda cluster: diff(cluster, edited(cluster, NEW)),
        lambda cluster: diff([OLD], [NEW], base=cluster),
        lambda cluster: diff([MARKET, OLD, WEB], [MARKET, NEW, WEB]),
    ],
    ids=["a change", "an edited dump", "two revisions", "manifests alone"],
)
def test_nodes_that_a_pool_no_longer_allows_are_replaced(ask):
    difference = ask(dump(MARKET, OLD, WEB))

    assert replaced(difference) == [True, True]
    assert difference.monthly_price.change == 146
    assert difference.fits


@pytest.mark.parametrize(
    "pool",
    [pool_of("old", "new"), pool_of("old", limits={"cpu": "99"}, weight=5)],
    ids=["wider requirements", "limits and weight"],
)
def test_a_change_that_the_nodes_still_meet_replaces_none(pool):
    changes = diff(dump(MARKET, OLD, WEB), [pool]).changes

    assert changes.drifted == changes.nodes == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, {"labels": {"team": "web"}}),
        ({"labels": {"team": "web"}}, None),
        (None, {"annotations": {"example.com/note": "1"}}),
    ],
)
def test_any_other_change_to_the_template_replaces_them_all(before, after):
    cluster = dump(MARKET, pool_of("old", metadata=before), WEB)

    difference = diff(cluster, [pool_of("old", metadata=after)])

    assert replaced(difference) == [True, True]
    assert difference.monthly_price.change == 0


def test_nodes_that_had_drifted_before_the_change_are_kept():
    cluster = edited(dump(MARKET, OLD, WEB), NEW)

    assert diff(cluster, [pool_of("new", "other")]).is_empty


def test_a_node_that_may_not_be_disrupted_is_named_as_one_that_stays():
    marks = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    cluster = dump(MARKET, OLD, WEB)
    kept = patched(
        next(document for document in cluster if document["kind"] == "Node"), metadata=marks
    )

    drifted = diff([*cluster, kept], [NEW]).changes.drifted

    assert len(drifted) == 2
    assert [change.subject for change in drifted if not change.is_replaced] == [
        f"Node/{kept['metadata']['name']}"
    ]
