"""Keep current the catalog as node classes, overlays and real machines change it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.actions import Notice
from moorage.api.core.node import Node
from moorage.api.core.storage import CSINode
from moorage.api.karpenter.node_class import AutoModeNodeClass, EC2NodeClass, NodeClass
from moorage.api.karpenter.node_overlay import NodeOverlay
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.meta.objects import Object
from moorage.api.meta.quantity import CPU, MEMORY
from moorage.api.moorage.instance_catalog import InstanceCatalog, InstanceType
from moorage.api.resource.claims import DeviceClass
from moorage.api.resource.slices import ResourceSlice
from moorage.pools.offerings.catalog import Catalog, catalog_of
from moorage.pools.offerings.instance import InstanceOffering
from moorage.pools.offerings.labels import given_labels
from moorage.pools.offerings.observed import AttachLimits, Correction, ObservedTypes, differences
from moorage.pools.offerings.slices import ObservedSlices, SliceInput

# A catalog is made from objects of these kinds.
CatalogSource = InstanceCatalog | NodeClass | NodeOverlay


class Discrepancy(NamedTuple):
    """A type whose machines in one pool are not as the catalog says."""

    pool: NodePool
    instance_type: str
    differences: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.instance_type} has {'; '.join(self.differences)}"


class NodeModel:
    """Derives what can be launched from the objects of `KINDS`.

    The engine and the stand-ins for the cloud each keep one, so that they agree on every node.
    """

    KINDS: tuple[type[Object], ...] = (
        InstanceCatalog, EC2NodeClass, AutoModeNodeClass, NodeOverlay,
        NodePool, NodeClaim, Node, CSINode, ResourceSlice, DeviceClass,
    )  # fmt: skip

    def __init__(self, *, remembers: bool = False) -> None:
        self.attach_limits = AttachLimits()
        self.slices = ObservedSlices(remembers=remembers)
        self._sources: dict[tuple[str, str], CatalogSource] = {}  # By kind and name.
        self._pools: dict[str, NodePool] = {}
        self._observed = ObservedTypes(remembers=remembers)
        self._configured: Catalog | None = None
        self._corrected: Catalog | None = None
        self._is_current = False
        self._told: set[tuple[str, str]] = set()  # The pools and types that have had a notice.

    @classmethod
    def of(cls, objects: Callable[[type[Object]], Iterable[Object]]) -> "NodeModel":
        """Return the model of a cluster, given a function that lists its objects of a kind."""
        model = cls()
        for kind in cls.KINDS:
            for item in objects(kind):
                model.observe(item, exists=True)
        return model

    def observe(self, item: Object, exists: bool) -> None:
        if isinstance(item, Node | CSINode):
            self.attach_limits.observe(item, exists)
        if isinstance(item, SliceInput):
            self._is_current &= not self.slices.observe(item, exists)
        if isinstance(item, Node | NodeClaim):
            self._is_current &= not self._observed.observe(item, exists)
        elif isinstance(item, NodePool):
            old = self._pools.pop(item.name, None)
            if exists:
                self._pools[item.name] = item
            self._is_current &= bool(exists and old and old.spec.template == item.spec.template)
        elif isinstance(item, CatalogSource):
            before = self._sources.pop((item.kind.name, item.name), None)
            if exists:
                self._sources[item.kind.name, item.name] = item
            if not (exists and before and replace(before, version=item.version) == item):
                self._configured, self._corrected, self._is_current = None, None, False
                self._observed.forget_the_gone()
                self.slices.forget_the_gone()

    @property
    def catalog(self) -> Catalog:
        """The corrected catalog. It stays the same object until something in it changes."""
        if not (self._corrected and self._is_current):
            corrections, self._is_current = self._corrections(), True
            if self._corrected is None or self._corrected.corrections != corrections:
                self._corrected = self._as_configured().corrected(corrections)
        return self._corrected

    def contents(self) -> list[object]:
        """Return what the catalogs, classes and overlays say, without what differs in a copy."""
        return [
            list(map(_as_plain_values, source.types))
            if isinstance(source, InstanceCatalog)
            else replace(source, uid="", version="", created=0)
            for _, source in sorted(self._sources.items())
        ]

    def discrepancies(self) -> Iterator[Discrepancy]:
        """Yield what real machines show to be notably wrong in the catalog."""
        for pool, listed, shown in self._seen() if self.catalog.corrections else ():
            real = shown.apply(listed)
            if own := self.catalog.corrections.get(pool.name, {}).get(listed.type.name):
                slices = own.devices.slices if own.devices else real.type.slices
                real = real._replace(type=real.type._replace(slices=slices))
            if found := tuple(differences(listed, real)):
                yield Discrepancy(pool, listed.type.name, found)

    def take_notices(self) -> Iterator[Notice]:
        """Yield a notice for each discrepancy that has not had one."""
        for found in self.discrepancies():
            if (key := (found.pool.name, found.instance_type)) not in self._told:
                self._told.add(key)
                note = f"{found}. New nodes are planned as the real ones are; correct the catalog."
                yield Notice(found.pool, "CatalogCorrected", note)

    def _as_configured(self) -> Catalog:
        if self._configured is None:
            sources = self._sources.values()
            listed = catalog_of(source for source in sources if isinstance(source, InstanceCatalog))
            self._configured = listed.configured(
                (source for source in sources if isinstance(source, NodeClass)),
                (source for source in sources if isinstance(source, NodeOverlay)),
            )
        return self._configured

    def _seen(self) -> Iterator[tuple[NodePool, InstanceOffering, Correction]]:
        """Yield each pool and type that has had a machine, as configured and as it was seen."""
        catalog = self._as_configured()
        for (name, instance_type), shown in sorted(self._observed.shown.items()):
            if pool := self._pools.get(name):
                node_class = pool.spec.template.spec.node_class_ref
                by_type = catalog.for_pool(node_class, given_labels(pool))
                if of_type := by_type.get(instance_type):
                    yield pool, of_type[0], shown

    def _corrections(self) -> dict[str, dict[str, Correction]]:
        """Return only the corrections that change something, so that most new nodes change none."""
        seen, for_all = list(self._seen()), dict[str, Correction]()
        for _, listed, shown in seen:
            # A type's CPUs and memory are the same in every pool. The rest depends on its setup.
            hardware = {name: n for name, n in shown.capacity.items() if name in (CPU, MEMORY)}
            if (correction := Correction(hardware)).apply(listed) != listed:
                for_all.setdefault(listed.type.name, correction)
        corrections = {"": for_all} if for_all else {}
        for pool, listed, shown in seen:
            name = listed.type.name
            believed = for_all[name].apply(listed) if name in for_all else listed
            if shown.apply(believed) != believed:
                corrections.setdefault(pool.name, {})[name] = shown
        for pool_name, name, devices in self.slices.by_type(self._as_configured().types):
            of_pool = corrections.setdefault(pool_name, {})
            known = of_pool.get(name, Correction({}))
            if for_all_pools := pool_name and corrections[""][name].devices:
                # A resource that a class backs in other pools comes from a plugin in this one.
                listed_again = dict.fromkeys(for_all_pools.backed - devices.backed, 0)
                known = known._replace(overhead={**known.overhead, **listed_again})
            of_pool[name] = known._replace(devices=devices)
        return corrections


def _as_plain_values(instance_type: InstanceType) -> tuple[object, ...]:
    """Return a type as JSON can hold it. One with no slices hashes as in earlier releases."""
    *others, slices = instance_type
    return (*others, repr(slices)) if slices else tuple(others)
