"""Owner references, and an index from each owner to its dependents."""

from collections import defaultdict

from moorage.api.core.pod import Shape
from moorage.api.core.selecting import ReplicaSet
from moorage.api.core.workloads import HASH_LABELS, Deployment, Rollout
from moorage.api.meta.objects import Json, Object, OwnerReference, find_controller
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.kinds import Kinds, Reference

Dependents = dict[str, StoredObject]  # By uid.


class Ownership:
    """Finds the objects that name an owner, even if that owner is not in the input."""

    def __init__(self, kinds: Kinds) -> None:
        self._kinds = kinds
        self._by_owner: defaultdict[Reference, Dependents] = defaultdict(dict)
        self._replica_sets: defaultdict[tuple[str, str], list[Reference]] = defaultdict(list)
        # The last lookup is cached, since one workload's pods arrive together and share their
        # owners.
        self._last: tuple[tuple[OwnerReference, ...], str, list[Dependents]] = (), "", []

    def add(self, stored: StoredObject) -> None:
        for dependents in self._dependents_tables(stored):
            dependents[stored.record.uid] = stored

    def remove(self, stored: StoredObject) -> None:
        for dependents in self._dependents_tables(stored):
            dependents.pop(stored.record.uid, None)

    def dependents(self, owner: Reference) -> list[StoredObject]:
        return list(self._by_owner.get(owner, {}).values())

    def replica_sets_named_after(self, workload: Reference) -> list[Reference]:
        """Return the ReplicaSets called `WORKLOAD-HASH` that some object names as its owner."""
        return self._replica_sets.get((workload.namespace, workload.name), [])

    def controller(self, owners: tuple[OwnerReference, ...], namespace: str) -> Reference | None:
        owner = find_controller(owners)
        return self._kinds.resolve(owner, namespace) if owner else None

    def _dependents_tables(self, stored: StoredObject) -> list[Dependents]:
        owners, namespace, tables = self._last
        if stored.owners is not owners or stored.record.namespace != namespace:
            owners, namespace = stored.owners, stored.record.namespace
            tables = [self._table_of(self._kinds.resolve(owner, namespace)) for owner in owners]
            self._last = owners, namespace, tables
        return tables

    def _table_of(self, owner: Reference) -> Dependents:
        if owner not in self._by_owner and owner.is_a(ReplicaSet):
            self._replica_sets[owner.namespace, _stem(owner)].append(owner)
        return self._by_owner[owner]


def presumed_workload(replica_set: Reference, shape: Shape) -> Reference:
    """Guess the owner of a missing ReplicaSet, from its name and its pod's labels."""
    kind = Rollout.kind if HASH_LABELS[Rollout] in shape.labels else Deployment.kind
    return Reference(kind.group, kind.name, replica_set.namespace, _stem(replica_set))


def _stem(replica_set: Reference) -> str:
    return replica_set.name.rpartition("-")[0]


def controller_reference(owner: Object) -> Json:
    return {
        "apiVersion": owner.kind.api_version,
        "kind": owner.kind.name,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
