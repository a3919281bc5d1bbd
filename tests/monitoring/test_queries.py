"""Every query of the chart's rules and dashboard, on a real Prometheus that scrapes Moorage."""

import json
import re
from urllib.parse import urlencode

import pytest
import yaml

from moorage.api.moorage.crds import KARMADA, custom_resource_definitions
from moorage.sandbox.binaries import Bundle, fetch
from moorage.sandbox.stand_ins import stand_ins
from moorage.sandbox.supervisor import LOOPBACK, answers_ok, free_port
from tests.support import replicas
from tests.support.builders import patched, reservation
from tests.support.cohorts import cohort_of, small_catalog, team_pod, team_pool
from tests.support.live import CHART, NAMESPACE, LiveCluster, eventually, helm

pytestmark = pytest.mark.live

PROMETHEUS = Bundle("prometheus", ("prometheus",))
OURS = {"schedulerName": "moorage"}
JOBS = f"{NAMESPACE}/moorage", f"{NAMESPACE}/fleet-moorage"
VARIABLES = {"$job": "|".join(JOBS), "$resource": "cpu", "$__rate_interval": "2m"}


def rendered(release):
    values = "--set=alerts.enabled=true,dashboard.enabled=true,podMonitor.enabled=true"
    text = helm("template", release, CHART, f"--namespace={NAMESPACE}", values)
    return {item["kind"]: item for item in yaml.safe_load_all(text) if item}


def start_prometheus(cluster, schedulers):
    """Scrape each release's scheduler as its PodMonitor says, and load its rules."""
    supervisor, scrapes, rule_files = cluster.supervisor, [], []
    for release, scheduler in schedulers.items():
        objects = rendered(release)
        (endpoint,) = objects["PodMonitor"]["spec"]["podMetricsEndpoints"]
        relabelings = json.loads(json.dumps(endpoint["relabelings"]).replace("tLabel", "t_label"))
        targets = [{"targets": [scheduler.url.removeprefix("http://")]}]
        scrapes.append({"job_name": release, "static_configs": targets})
        scrapes[-1]["relabel_configs"] = relabelings
        rules = json.dumps(objects["PrometheusRule"]["spec"]).encode()
        rule_files.append(str(supervisor.write(f"{release}-rules.json", rules)))
    timing = {"scrape_interval": "1s", "evaluation_interval": "2s"}
    config = {"global": timing, "scrape_configs": scrapes, "rule_files": rule_files}
    file = supervisor.write("prometheus.json", json.dumps(config).encode())
    address = f"{LOOPBACK}:{free_port()}"
    flags = f"--config.file={file}", f"--web.listen-address={address}"
    process = supervisor.spawn("prometheus", [fetch(PROMETHEUS) / "prometheus", *flags])
    process.url = f"http://{address}"
    process.wait_until(lambda: answers_ok(f"{process.url}/-/ready"))
    return process


def ask(prometheus, path, **parameters):
    status, text = replicas.fetch(prometheus, f"/api/v1/{path}?{urlencode(parameters)}")
    assert status == 200, text
    return json.loads(text)["data"]


def values_of(prometheus, query):
    for variable, value in VARIABLES.items():
        query = query.replace(variable, value)
    samples = ask(prometheus, "query", query=query)["result"]
    return [float(sample["value"][1]) for sample in samples if sample["value"][1] != "NaN"]


@pytest.fixture(scope="module")
def prometheus():
    """One pool borrows from another, and a few things go wrong, so that every metric exists."""
    with LiveCluster() as cluster:
        cluster.create(*custom_resource_definitions([KARMADA]))
        # This role may neither make placeholders, nor read all that a member must show.
        pools, hub = cluster.install("provisioner=full"), cluster.install("fleet.enabled=true")
        cohort = cohort_of({"nodePool": "committed", "prepaid": True}, "general")
        teams = team_pool("committed", 12, family="m"), team_pool("general", 4, family="m")
        spare = reservation(
            "spare", cpu=3, owners={"app": "web"}, node_selector={"team": "general"}
        )
        spare = patched(spare, spec={"template": {"spec": OURS}})
        unreadable = patched(spare, metadata={"name": "unreadable"}, spec={"ttl": "3d"})
        huge = team_pod("huge", "general", cpu=64, spec=OURS)
        cluster.create(small_catalog(), *teams, cohort, spare, unreadable, huge)
        flags = "--provisioner=full", "--beside=default-scheduler"
        schedulers = {
            "moorage": cluster.start_scheduler(*flags, kubeconfig=pools),
            "fleet": cluster.start_scheduler("--fleet", f"--member=east={hub}", kubeconfig=hub),
        }
        process = start_prometheus(cluster, schedulers)
        with stand_ins(cluster.client):
            eventually(lambda: values_of(process, "moorage_reservation_held"))
            # A histogram has a rate only if it grows between two scrapes.
            cluster.create(team_pod("borrower", "general", spec=OURS))
            eventually(lambda: values_of(process, "moorage_pod_wait_seconds_count > 0"))
            yield process


@pytest.fixture(scope="module")
def dashboard():
    return json.loads(rendered("moorage")["ConfigMap"]["data"]["moorage.json"])


def panels_of(dashboard):
    panels = (panel for panel in dashboard["panels"] if panel["type"] != "row")
    return {panel["title"]: [target["expr"] for target in panel["targets"]] for panel in panels}


def test_every_query_of_every_panel_returns_data(prometheus, dashboard):
    queries = [query for queries in panels_of(dashboard).values() for query in queries]
    assert len(queries) > 30

    def all_have_data():
        assert [query for query in queries if not values_of(prometheus, query)] == []
        return True

    eventually(all_have_data)


def test_the_headline_figures_are_the_clusters(prometheus, dashboard):
    expected = {
        "Scheduling": [2],
        "Pending pods": [1],
        "Idle reserved CPU": [3],
        "Idle prepaid CPU": [8],
        "CPU on loan": [4],
        "Price an hour": [0.19],
    }

    def agrees():
        panels = panels_of(dashboard)
        assert {title: values_of(prometheus, *panels[title]) for title in expected} == expected
        return True

    eventually(agrees)


def test_the_dashboards_variables_have_choices(prometheus, dashboard):
    choices = {}
    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            path = f"label/{found[2]}/values"
            choices[variable["name"]] = set(ask(prometheus, path, **{"match[]": found[1]}))
    assert choices["job"] == set(JOBS)
    assert choices["resource"] >= {"cpu", "memory"}


def test_every_rule_reads_series_that_exist_and_notices_only_what_is_wrong(prometheus):
    rules = rendered("moorage")["PrometheusRule"]["spec"]["groups"][0]["rules"]
    selectors = {found for rule in rules for found in re.findall(r"\w+\{.*?\}", rule["expr"])}
    of_either = [selector.replace(f'job="{JOBS[0]}"', 'job=~"$job"') for selector in selectors]
    assert all("$job" in selector for selector in of_either)
    assert [selector for selector in of_either if not values_of(prometheus, selector)] == []

    def notices():
        loaded = [rule for group in ask(prometheus, "rules")["groups"] for rule in group["rules"]]
        assert [rule["health"] for rule in loaded] == ["ok"] * 2 * len(rules)
        active = {rule["name"].removeprefix("Moorage") for rule in loaded if rule["alerts"]}
        # These two depend on how many retries have been made by now.
        assert active - {"WritesFailing", "WatchesFailing"} == {
            "MalformedObjects",
            "MemberUnread",
            "PrepaidIdle",
            "ReservationUnprotected",
            "ReservationsPending",  # This is the one that cannot be read.
        }
        return True

    eventually(notices)
