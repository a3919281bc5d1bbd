"""Say which offerings could reach a pod's volumes, and attach them."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from moorage.api.core.pod import RequiredNodeAffinity, Shape
from moorage.api.karpenter.nodepool import ALIASES
from moorage.api.meta.selectors import HOSTNAME, REGION, ZONE
from moorage.ledger.arrays import Amounts, Rows, as_rows
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit
from moorage.placement.framework import IncomingPod
from moorage.placement.plugins import volume_binding
from moorage.pools.offerings.columns import OfferingRows, combined
from moorage.pools.offerings.observed import AttachLimits

# With a driver's name after it, this names the resource of attaching that driver's volumes.
ATTACHMENTS = "attachments of "
_NO_ATTACH_LIMIT = 1024
_ZONE_KEYS = {ZONE, REGION, *(old for old, new in ALIASES.items() if new in (ZONE, REGION))}


class VolumeDomains:
    """Groups the offerings that no volume tells apart, so that one node answers for each group."""

    def __init__(self, ledger: Ledger, rows: OfferingRows, limits: AttachLimits) -> None:
        self._ledger, self._rows, self._limits = ledger, rows, limits
        self.keys: list[str] = []  # The labels that volumes select nodes by.
        self.domain_of: Rows = as_rows([])
        self._domains = Ledger(beside=ledger)  # It has a node on the row of each domain's number.
        self._storage_revision = -1
        self._attachable: dict[str, Amounts] = {}
        self._limited: set[str] = set()  # The drivers for which some offering has a limit.
        self._limits_revision = limits.revision

    def fit(self, shape: Shape) -> Fit:
        """Return the filters of a pod's volumes, whose rows are the numbers of the domains."""
        self._regroup()
        needs = replace(shape.needs, nodes=RequiredNodeAffinity(), ports=(), features=frozenset())
        return Fit(IncomingPod(self._domains, replace(shape, needs=needs, terms=(), spreads=())))

    def attachments(self, shape: Shape) -> dict[str, int]:
        """Count the pod's volumes of each driver that has an attach limit, as resources."""
        volumes = volume_binding.attachments(self._ledger.storage, shape)
        wanted = Counter(ATTACHMENTS + driver for driver, _ in volumes)
        for resource in wanted:
            self.attachable(resource)
        return {resource: n for resource, n in wanted.items() if resource in self._limited}

    def attachable(self, resource: str) -> Amounts:
        """Return how many volumes of the driver that the resource names each offering attaches."""
        limits, driver = self._limits, resource.removeprefix(ATTACHMENTS)
        if self._limits_revision != limits.revision:
            self._attachable, self._limited, self._limits_revision = {}, set(), limits.revision
        if resource not in self._attachable:
            most = self._rows.column(
                lambda item: min(
                    limits.of(item.type).get(driver, _NO_ATTACH_LIMIT), _NO_ATTACH_LIMIT
                ),
                np.int64,
            )
            self._attachable[resource] = most
            if (most < _NO_ATTACH_LIMIT).any():
                self._limited.add(resource)
        return self._attachable[resource]

    def _regroup(self) -> None:
        storage = self._ledger.storage
        if self._storage_revision == storage.revision:
            return
        self._storage_revision = storage.revision
        sources = (storage.classes.values(), storage.volumes.values())
        terms = {term for of_kind in sources for source in of_kind for term in source.node_terms}
        rules = [rule for term in terms for rule in term.match_expressions]
        rules += (
            rule for known in storage.capacities.values() for rule in known.nodes.requirements
        )
        keys = sorted(_ZONE_KEYS.union(rule.key for rule in rules) - {HOSTNAME})
        if keys != self.keys:
            columns = [self._ledger.nodes.label(key).codes for key in keys]
            self.keys, self.domain_of = keys, combined(columns, len(self._rows))
            firsts = np.unique(self.domain_of, return_index=True)[1].tolist()
            nodes = [replace(self._rows[row].as_node(f"offer/{row}"), taints=()) for row in firsts]
            self._domains = Ledger(beside=self._ledger, nodes=nodes)
