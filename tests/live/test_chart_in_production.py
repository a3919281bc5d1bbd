"""The parts of the chart that a managed or busy cluster needs."""

import json
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest
import yaml

from moorage.api.moorage.placeholder import PRIORITY_CLASS
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.errors import RequestError
from tests.support.builders import pod
from tests.support.live import CHART, eventually, helm

CRITICAL = ["system-cluster-critical", "system-node-critical"]
FLOW_SCHEMAS = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"
MONITORED = "podMonitor.enabled=true,alerts.enabled=true,dashboard.enabled=true"


def render(values, *flags):
    text = helm("template", "moorage", CHART, "--namespace=ops", f"--set={values}", *flags)
    return {item["kind"]: item for item in yaml.safe_load_all(text) if item}


@pytest.fixture(scope="module")
def like_gke(tmp_path_factory):
    """A cluster that admits the critical classes only where a quota covers them."""
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": CRITICAL}
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limited = [{"resource": "pods", "matchScopes": [scope]}]
    quota = version | {"kind": "ResourceQuotaConfiguration", "limitedResources": limited}
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    file = tmp_path_factory.mktemp("admission") / "config.json"
    file.write_text(json.dumps(version | {"kind": "AdmissionConfiguration", "plugins": plugins}))
    controllers = "deployment-controller,replicaset-controller,resourcequota-controller"
    with ControlPlane(
        controllers=f"{controllers},serviceaccount-controller",
        apiserver_args=[f"--admission-control-config-file={file}"],
    ) as plane:
        for namespace, values in (("ops", "beside=other"), ("bare", "criticalQuota=false")):
            plane.create_namespace(namespace)
            where = f"--kubeconfig={plane.kubeconfig}", f"--namespace={namespace}"
            helm("install", "moorage", CHART, f"--set={values}", *where)
        yield plane


def items(plane, namespace, plural):
    return plane.request("GET", f"/api/v1/namespaces/{namespace}/{plural}")["items"]


@pytest.mark.live
def test_its_critical_pods_are_admitted_only_thanks_to_its_quota(like_gke):
    eventually(lambda: len(items(like_gke, "ops", "pods")) >= 2)
    refusal = "insufficient quota to match these scopes"
    eventually(lambda: refusal in json.dumps(items(like_gke, "bare", "events")))
    assert not items(like_gke, "bare", "pods")


@pytest.mark.live
@pytest.mark.parametrize("priority_class", [None, PRIORITY_CLASS["metadata"]["name"], CRITICAL[0]])
def test_its_quota_refuses_nothing_to_the_namespaces_other_pods(like_gke, priority_class):
    def create(namespace, **requests):
        neighbour = pod("neighbour", priority_class=priority_class, **requests)
        like_gke.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", neighbour)

    create("ops")
    create("ops", cpu=10_000, memory="1Pi")
    if priority_class in CRITICAL:
        with pytest.raises(RequestError, match="insufficient quota"):
            create("bare")


@pytest.mark.live
def test_the_lease_and_nothing_else_gets_the_priority_of_leader_election(like_gke):
    token = like_gke.service_account_token("ops", "moorage")
    levels = like_gke.request(
        "GET", FLOW_SCHEMAS.replace("flowschemas", "prioritylevelconfigurations")
    )
    names = {level["metadata"]["uid"]: level["metadata"]["name"] for level in levels["items"]}

    def level_of(method, path):
        tls = ssl.create_default_context(cafile=like_gke.certificate)
        with closing(HTTPSConnection(like_gke.url.removeprefix("https://"), context=tls)) as server:
            server.request(method, path, "{}", {"Authorization": f"Bearer {token}"})
            return names[server.getresponse().getheader("X-Kubernetes-PF-PriorityLevel-UID")]

    leases = "/apis/coordination.k8s.io/v1/namespaces/ops/leases"
    eventually(lambda: level_of("GET", f"{leases}/moorage") == "leader-election")
    assert level_of("POST", leases) == level_of("PUT", f"{leases}/moorage") == "leader-election"
    assert level_of("GET", "/api/v1/pods") == "workload-low"


def test_the_flow_schema_has_the_version_that_the_cluster_serves():
    for kubernetes, version in (("1.28.9-gke.1", "v1beta3"), ("1.29.0-gke.1", "v1")):
        schema = render("replicas=2", f"--kube-version={kubernetes}")["FlowSchema"]
        assert schema["apiVersion"] == f"flowcontrol.apiserver.k8s.io/{version}"


def test_no_probe_that_restarts_a_pod_depends_on_the_api_server():
    (container,) = render("replicas=2")["Deployment"]["spec"]["template"]["spec"]["containers"]
    for probe in ("startupProbe", "livenessProbe"):
        assert container[probe]["httpGet"]["path"] == "/healthz"


def test_what_is_not_needed_is_left_out():
    assert render("replicas=2").keys().isdisjoint(("PodMonitor", "PrometheusRule", "ConfigMap"))
    assert "ResourceQuota" not in render("priorityClassName=high")
    assert "FlowSchema" not in render("flowSchema=false")
    assert render(f"dryRun=true,{MONITORED}").keys().isdisjoint(("FlowSchema", "PrometheusRule"))
    # This is what `--reuse-values` gives after an upgrade from a chart that lacked them.
    assert "Deployment" in render("podMonitor=null,alerts=null,dashboard=null")


def test_the_service_and_the_monitor_reach_the_pods_port():
    rendered = render(f"port=9999,podMonitor.labels.release=metrics,{MONITORED}")
    template = rendered["Deployment"]["spec"]["template"]
    service, monitor = rendered["Service"]["spec"], rendered["PodMonitor"]["spec"]
    (port,) = template["spec"]["containers"][0]["ports"]
    for selector in (service["selector"], monitor["selector"]["matchLabels"]):
        assert selector.items() <= template["metadata"]["labels"].items()
    assert service["ports"] == [{"name": "http", "port": 9999, "targetPort": port["name"]}]
    assert monitor["podMetricsEndpoints"][0]["port"] == port["name"]
    assert rendered["PodMonitor"]["metadata"]["labels"]["release"] == "metrics"
    assert rendered["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"


def test_alerts_can_be_left_out_by_name_and_follow_another_job():
    values = "alerts.enabled=true,alerts.job=pods,alerts.disabled={MoorageDown}"
    (group,) = render(values)["PrometheusRule"]["spec"]["groups"]
    assert group["rules"][0]["alert"] == "MoorageNotScheduling"
    assert all('job="pods"' in rule["expr"] for rule in group["rules"])
    with pytest.raises(RuntimeError, match="names no alert of this chart: MoorageDwon"):
        render(values.replace("Down", "Dwon"))
