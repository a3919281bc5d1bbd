import subprocess
import sys
from pathlib import Path

import pytest

from moorage.questions.planning import Request, make_plan
from moorage.report.html import render_page
from tests.support.browser import find_chromium, open_browser
from tests.support.builders import deployment, node, pod, reservation

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKUP = "</script><img src=x onerror=alert(1)>\"'{{7*7}}<!--"
SMALL = (
    node("a", cpu=4, pool="a"),
    node("b", cpu=4, memory="16Gi", pool="b"),
    deployment("web", 2, cpu=1, memory="6Gi", node_selector={"pool": "a"}),
    reservation("spare", cpu=1, owners={"app": "later"}, on="b"),
    pod("huge", cpu=9),
)


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        pytest.skip("Chromium is not on the PATH, and $CHROMIUM does not name it")
    with open_browser() as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of a plan. It must load nothing else, and leave the console empty."""
    page = tmp_path / "plan.html"

    def opened(*sources, theme="light", **options):
        answer = make_plan(Request(sources, now="2026-01-01T00:00:00Z", **options))
        page.write_text(render_page(answer.summary, answer.notes, 0), "utf-8")
        browser.open(page, theme=theme)
        return browser

    yield opened
    assert browser.complaints == []
    assert browser.requests == [page.as_uri()]


def fills(page):
    return page.evaluate("tiles.map(tile => tile.style.cssText.match(/\\d+/g).map(Number))")


def test_the_verdict_comes_first_and_pending_work_has_its_reason(show):
    page = show(*SMALL)

    assert page.texts("main > :first-child h1") == ["1 of 3 pods stays pending on 2 nodes."]
    [row] = page.texts("#pending tbody tr")
    assert "Pod/default/huge" in row
    assert "2 Insufficient cpu" in row


def test_nodes_are_coloured_by_what_is_used_and_idle_of_the_chosen_resource(show):
    page = show(*SMALL)
    assert fills(page) == [[50, 0], [0, 25]]

    page.evaluate("document.querySelectorAll('#resources label')[1].click()")

    assert fills(page) == [[75, 0], [0, 0]]


def test_a_search_finds_a_workload_and_the_nodes_that_it_runs_on(show):
    page = show(*SMALL)

    page.press("/", *"WEB")
    assert page.texts(".node:not(.passed)") == ["a"]
    assert page.texts("tbody th") == ["Deployment/default/web"]

    page.press("Escape")
    assert len(page.texts(".node:not(.passed)")) == 2


def test_rows_beyond_the_first_can_be_searched_and_shown(show):
    page = show(node("a"), *(pod(f"p{number}") for number in range(30)))
    assert len(page.texts("#workloads tbody tr")) == 12

    page.press("/", *"p29")
    assert page.texts("#workloads tbody th") == ["Pod/default/p29"]

    page.press("Escape")
    page.evaluate("document.querySelector('#workloads button').click()")
    assert len(page.texts("#workloads tbody tr")) == 30


def test_the_keyboard_reaches_the_theme_and_every_node(show):
    page = show(*SMALL, theme="dark")
    background = "getComputedStyle(document.body).backgroundColor"
    dark = page.evaluate(background)

    page.press("/", "Tab", "Enter")
    assert page.evaluate(background) != dark

    page.press("Tab", "Tab", "Tab", "ArrowRight")
    assert page.texts(":focus") == page.texts("#node h3") == ["b"]
    assert "Reservation/spare" in page.texts("#node")[0]


def test_markup_in_names_and_labels_stays_text(show):
    labels = {"node.kubernetes.io/instance-type": MARKUP}
    owner = {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": MARKUP}}
    gated = pod("gated", spec={"schedulingGates": [{"name": f"{MARKUP}\u202e"}]})

    page = show(node("a", labels=labels, zone=MARKUP), pod("owned", owner=owner), gated)

    assert page.evaluate("document.images.length") == 0
    for part in ("#map h3", "#node div", "#node li", "#pending td", "#workloads tbody"):
        assert MARKUP in page.texts(part)[0]
    assert "\\u202e" in page.texts("#pending td")[0]


def test_a_plan_with_no_nodes_has_a_page(show):
    page = show(deployment("web", 2, cpu=1))

    page.press("/", "w")

    assert page.texts("h1") == ["There are no nodes in the input."]


def test_a_fleet_shows_its_replicas_by_cluster(show):
    page = show(EXAMPLES / "fleets" / "crash")

    answer = make_plan(Request([EXAMPLES / "fleets" / "crash"], now="2026-01-01T00:00:00Z"))
    fleet = answer.summary.fleet
    assert page.texts("[aria-label=Clusters] tbody th") == [each.name for each in fleet.members]
    shares = page.texts("[aria-label=Replicas] .share")
    assert sum(map(int, shares)) == sum(each.assigned for each in fleet.workloads) > 0


def test_the_command_writes_the_page_beside_its_usual_output(tmp_path):
    def plan(file):
        command = [sys.executable, "-m", "moorage", "plan", EXAMPLES / "shop", "--html", file]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)

    assert "Everything fits" in plan(tmp_path / "plan.html").stdout
    assert "<h1>Everything fits" in (tmp_path / "plan.html").read_text("utf-8")
    failed = plan(tmp_path / "absent" / "plan.html")
    assert failed.returncode == 2
    assert "cannot write" in failed.stderr
