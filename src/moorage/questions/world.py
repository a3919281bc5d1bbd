"""Load a request's input and simulate it until nothing changes. Every question starts here."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.errors import InputError
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.kinds import KARMADA_SUFFIX
from moorage.api.meta.objects import Note
from moorage.api.meta.wire import shown
from moorage.api.spot import SPOT_DISCOUNT, check_spot_discount
from moorage.engine import Settings
from moorage.files import Reading
from moorage.files.reader import is_release
from moorage.questions.plan.bill import Cost, PricedNode, total_cost
from moorage.questions.request import PlanRequest, Progress, no_progress, parse_now, read_inputs
from moorage.questions.uncounted import keep_uncounted, mark_outdated
from moorage.simulation import Cluster, Simulation, load
from moorage.simulation.apiserver.parse_cache import ParseCache
from moorage.simulation.run import PlanPolicy
from moorage.simulation.subjects import split_member

if TYPE_CHECKING:
    from moorage.simulation.karmada import FleetSimulation


class World(NamedTuple):
    """A world holds the simulation of one cluster, or those of a fleet's hub and members."""

    local: Simulation  # This is the only cluster, or the hub of a fleet.
    notes: list[Note]  # These came up while the input was read.
    fleet: "FleetSimulation | None" = None
    spot_discount: float = SPOT_DISCOUNT

    @property
    def clusters(self) -> dict[str, Simulation]:
        """Map "" to the local cluster, and each member that has nodes or pools to its own."""
        planned = self.fleet.planned if self.fleet else {}
        return {"": self.local} | {name: member.simulation for name, member in planned.items()}

    def settle(self) -> None:
        (self.fleet or self.local).settle()

    def narrowed(self, text: str) -> tuple[dict[str, Simulation], str]:
        """Split `[MEMBER:]Kind/name` into the clusters to search and the `Kind/name` part."""
        member, rest = split_member(text)
        if not member:
            return self.clusters, rest
        if member not in self.clusters:
            problem = f"no node or pool is in {shown(member)}"
            raise InputError(f"{shown(text)} matches nothing; {problem}")
        return {member: self.clusters[member]}, rest


class LoadedInput(Struct, frozen=True):
    """The input's objects are stored in these clusters, but nothing is scheduled yet."""

    clusters: Mapping[str, Cluster]  # The only cluster, or the hub, is named "".
    notes: list[Note]
    is_fleet: bool = False


def settled_world(request: PlanRequest, progress: Progress = no_progress) -> World:
    return settle_input(load_input(request, progress), request, progress)


def load_input(
    request: PlanRequest, progress: Progress = no_progress, cache: ParseCache | None = None
) -> LoadedInput:
    check_spot_discount(request.spot_discount)
    progress("Reading")
    request = request.pinned()
    now = parse_now(request.now)
    reading = _with_releases_judged(read_inputs(request.sources), request.namespace)
    reading.notes += request.notes
    if request.values and not (reading.has_chart or request.clusters):
        reading.notes.append(Note("warning", "--values is not used, since no chart is a root."))
    progress("Checking")
    versions = {document.api_version for document in reading.documents}
    if request.clusters or any(KARMADA_SUFFIX in version for version in versions):
        loaded = _load_fleet_input(request, reading, now)
    else:
        only = load(
            reading.documents,
            now=now,
            namespace=request.namespace,
            delete=request.delete,
            ignore=request.ignore,
            cache=cache,
        )
        keep_uncounted(only, reading.uncounted)
        loaded = LoadedInput({"": only}, reading.notes)
    for cluster in loaded.clusters.values():
        cluster.at_peak = request.peak
    if request.pool is not None or request.nodes or request.eks_daemons:
        from moorage.questions.added_capacity import add_capacity  # Most plans add nothing.

        add_capacity(loaded.clusters[""], request)
    return loaded


def settle_input(
    loaded: LoadedInput,
    request: PlanRequest,
    progress: Progress = no_progress,
    *,
    drifted: frozenset[str] | None = None,
) -> World:
    """Simulate until nothing changes. If given, only the claim uids in `drifted` may drift."""
    policy = PlanPolicy(keep_nodes=request.keep_nodes, drifted_claims=drifted)
    settings = Settings(strategy=request.strategy, provisioner="full", pools=policy)
    progress("Placing")
    if loaded.is_fleet:
        from moorage.simulation.karmada import FleetSimulation  # Most plans have no fleet.

        members = dict(loaded.clusters)
        fleet = FleetSimulation(members.pop(""), members, settings)
        progress("Dividing replicas among members")
        fleet.settle()
        world = World(fleet.local, loaded.notes, fleet, request.spot_discount)
    else:
        only = Simulation(loaded.clusters[""], settings)
        report = partial(_report_step, progress, only.cluster, request.keep_nodes)
        if only.cluster.table(NodePool):  # The very first step may then be the longest.
            only.stand_ins.run()
            report(0, sum(not pod.node for pod in only.cluster.objects(Pod)))
        only.settle(report)
        world = World(only, loaded.notes, spot_discount=request.spot_discount)
    for simulation in world.clusters.values():
        mark_outdated(simulation.cluster)
    return world


def _report_step(
    progress: Progress, cluster: Cluster, keeps_nodes: bool, done: int, total: int
) -> None:
    """Name what the engine does next. It consolidates only once it has tried every pod."""
    if not cluster.table(NodePool):
        progress("Placing", done, total)
    elif done < total or keeps_nodes:
        progress("Placing and buying nodes", done, total)
    else:
        progress("Consolidating")


def _with_releases_judged(reading: Reading, namespace: str) -> Reading:
    """Add the releases that are not counted, which only the whole of a cluster's input can tell."""
    if any(map(is_release, reading.documents)):
        from moorage.files.releases import unrendered_releases  # Most plans have no release.

        loads, notes = unrendered_releases(reading.documents, reading.outcomes, namespace)
        reading.uncounted += loads
        reading.notes += notes
    return reading


def _load_fleet_input(request: PlanRequest, reading: Reading, now: float) -> LoadedInput:
    from moorage.simulation.karmada import load_fleet  # Most plans have no fleet.

    given = {
        name: _with_releases_judged(read_inputs(sources), request.namespace)
        for name, sources in request.clusters.items()
    }
    documents = {name: member.documents for name, member in given.items()}
    hub, clusters = load_fleet(
        reading.documents,
        documents,
        now=now,
        namespace=request.namespace,
        delete=request.delete,
        ignore=request.ignore,
    )
    keep_uncounted(hub, reading.uncounted)
    for name, member in given.items():
        keep_uncounted(clusters[name], member.uncounted)
    notes = [note for part in (reading, *given.values()) for note in part.notes]
    return LoadedInput({"": hub, **clusters}, notes, is_fleet=True)


def node_names(cluster: Cluster) -> set[str]:
    return {node.name for node in cluster.objects(Node)}


def cost_of(world: World, nodes: Mapping[str, Collection[str]]) -> Cost:
    """Add up the prices of some nodes, whose names are given by cluster."""
    priced: list[PricedNode] = []
    for cluster, names in nodes.items():
        if names and (pools := world.clusters[cluster].engine.inspect.pools):
            prices = pools.prices(filter(None, (machine.node for machine in pools.machines())))
            by_name = {price.name: price for price in prices if price.name in names}
            priced += (PricedNode(**price._asdict()) for price in by_name.values())
    return total_cost(priced)
