"""Members, Karmada's programs and Moorage itself fail under the real Karmada."""

import signal
import time

import pytest

from tests.upstream.karmada.hub import GRACE_SECONDS
from tests.upstream.karmada.lab import until
from tests.upstream.karmada.objects import CLUSTERS, OUTAGE, PARTIAL

pytestmark = pytest.mark.live


def test_an_eviction_that_times_out_leaves_the_part_that_fits(lab):
    lab.deploy("drain", 8)
    lab.expect("drain", 8)
    lab.taint("east")
    lab.expect("drain", 5, PARTIAL, GRACE_SECONDS + 60)

    lab.taint("east", None)
    lab.expect("drain", 8)


def test_it_goes_on_after_it_or_one_of_karmadas_programs_is_killed(lab):
    name, hub = "outages", lab.hub
    lab.deploy(name, 13)
    until(lambda: lab.assigned(name))
    hub.processes["moorage"].stop()
    lab.add_node("west", 20)
    hub.start_moorage()
    lab.expect(name, 13)

    before = lab.assigned(name)
    hub.processes["karmada-aggregated-apiserver"].stop()
    until(lambda: not hub.is_moorage_ready())
    assert lab.assigned(name) == before
    hub.start_aggregated()
    until(hub.is_moorage_ready)
    lab.scale(name, 15)
    lab.expect(name, 13, PARTIAL)

    hub.processes["karmada-webhook"].stop()
    try:
        lab.add_node("east", 20)
        until(lambda: lab.reason(name) == "SchedulerError")
    finally:
        hub.start_webhook()
    lab.expect(name, 15)


def test_it_leads_again_after_losing_its_lease_just_as_its_members_time_out(lab):
    moorage, relays = lab.hub.processes["moorage"], lab.hub.relays.values()
    logged = len(moorage.log())
    for relay in relays:
        relay.is_open.clear()
    time.sleep(3)
    moorage.send_signal(signal.SIGSTOP)
    time.sleep(12)
    moorage.send_signal(signal.SIGCONT)
    time.sleep(1)
    for relay in relays:
        relay.mend()

    until(lambda: "synced" in moorage.log()[logged:])
    lab.deploy("later", 2)
    lab.expect("later", 2)


@pytest.mark.parametrize("lab", ["default gates", "all gates"], indirect=True)
def test_what_fits_leaves_a_crashed_member_once_it_is_tainted(lab):
    name = "crash"
    lab.deploy(name, 8)
    lab.expect(name, 8)
    before = lab.assigned(name)
    lab.hub.relays["east"].cut()
    taints = until(lambda: lab.get(f"{CLUSTERS}/east")["spec"]["taints"])
    assert lab.assigned(name) == before

    lab.taint("east", taints + OUTAGE)
    until(lambda: lab.running(name)["west"] == 5 and lab.reason(name) == PARTIAL)
    assert lab.evictions(name)
    lab.add_node("west", 30)
    until(lambda: lab.running(name)["west"] == 8 and not lab.evictions(name))
    lab.hub.relays["east"].mend()
    lab.expect(name, 8)
