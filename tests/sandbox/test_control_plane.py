import pytest

from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.errors import RequestError, SandboxError

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        plane.create_namespace("shop")
        yield plane


def test_objects_outlast_a_restart_of_the_api_server(plane):
    plane.stop_apiserver()
    with pytest.raises(SandboxError, match="does not answer"):
        plane.request("GET", "/api/v1/namespaces/shop")
    plane.start_apiserver()
    assert "shop" in plane.kubectl("get", "namespaces")


def test_clusters_that_share_an_etcd_share_no_objects(plane):
    with ControlPlane(etcd_of=plane) as other, pytest.raises(RequestError, match="404"):
        other.request("GET", "/api/v1/namespaces/shop")
    assert plane.client.serves("/api/v1/namespaces/shop")


def test_a_service_account_may_do_only_what_it_was_granted(plane):
    kubeconfig = plane.write_kubeconfig("guest", plane.service_account_token("shop", "default"))
    with pytest.raises(SandboxError, match=r"Forbidden.*serviceaccount:shop:default"):
        plane.kubectl("get", "nodes", f"--kubeconfig={kubeconfig}")


def test_a_failed_start_says_why_and_leaves_nothing():
    plane = ControlPlane(apiserver_args=["--no-such-flag"])
    with pytest.raises(SandboxError, match="unknown flag: --no-such-flag"):
        plane.start()
    assert not plane.supervisor.directory.exists()
