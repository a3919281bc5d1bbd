"""Namespaces, services, controllers and budgets, found from the pods that they cover."""

from msgspec.structs import replace

from moorage.api.core.pod import Shape
from moorage.api.core.pod_affinity import PodSelector
from moorage.api.core.selecting import (
    NAMESPACE_NAME,
    Namespace,
    PodDisruptionBudget,
    ReplicaSet,
    ReplicationController,
    SelectsPods,
    Service,
    StatefulSet,
)
from moorage.api.meta.indexes import SelectorIndex
from moorage.api.meta.objects import Key
from moorage.api.meta.selectors import Labels, Selector

_CONTROLLERS: dict[tuple[str, str], type[SelectsPods]] = {
    (group.kind.api_version, group.kind.name): group
    for group in (ReplicaSet, StatefulSet, ReplicationController)
}


class PodSelectors:
    def __init__(self) -> None:
        self.selector_revision = 0
        self.budget_revision = 0
        self._namespace_labels: dict[str, Labels] = {}
        self._groups: dict[tuple[type, Key], SelectsPods] = {}
        self._indexes: dict[tuple[type, str], SelectorIndex[Key]] = {}

    def set_namespace(self, namespace: Namespace, exists: bool) -> bool:
        """Returns whether that changed its labels."""
        before = self._labels_of(namespace.name)
        self._namespace_labels[namespace.name] = namespace.labels
        if not exists:
            del self._namespace_labels[namespace.name]
        return before != self._labels_of(namespace.name)

    def set_selector(self, group: SelectsPods, exists: bool) -> None:
        kind = type(group)
        before = self._groups.pop((kind, group.key), None)
        if exists:
            self._groups[kind, group.key] = group
        if kind is PodDisruptionBudget:
            self.budget_revision += not (exists and before and _is_same(before, group))
        elif not (exists and before and before.selector == group.selector):
            self.selector_revision += 1
        if kind in (Service, PodDisruptionBudget):
            index = self._indexes.setdefault((kind, group.namespace), SelectorIndex())
            index.add(group.key, group.selector)
            if not exists:
                index.discard(group.key)
            if not index:
                del self._indexes[kind, group.namespace]

    def selects(self, pods: PodSelector, shape: Shape) -> bool:
        by_labels = pods.namespace_labels
        in_namespace = shape.namespace in pods.namespaces or (
            by_labels is not None and by_labels.matches(self._labels_of(shape.namespace))
        )
        return in_namespace and pods.labels.matches(shape.labels)

    def siblings(self, shape: Shape) -> Selector:
        """The combined selectors of a pod's services and controller."""
        groups = self._selecting(Service, shape)
        if owner := shape.controller:
            kind = _CONTROLLERS.get((owner.api_version, owner.kind), SelectsPods)
            if controller := self._groups.get((kind, (shape.namespace, owner.name))):
                groups.append(controller)
        return Selector().narrowed(each for group in groups for each in group.selector.requirements)

    def budgets(self, shape: Shape) -> list[PodDisruptionBudget]:
        found = self._selecting(PodDisruptionBudget, shape)
        return [group for group in found if isinstance(group, PodDisruptionBudget)]

    def _selecting(self, kind: type[SelectsPods], shape: Shape) -> list[SelectsPods]:
        index = self._indexes.get((kind, shape.namespace))
        if index is None:
            return []
        groups = (self._groups[kind, key] for key in index.candidates(shape.labels))
        return [group for group in groups if group.selector.matches(shape.labels)]

    def _labels_of(self, namespace: str) -> Labels:
        return self._namespace_labels.get(namespace) or {NAMESPACE_NAME: namespace}


def _is_same(before: SelectsPods, after: SelectsPods) -> bool:
    return replace(before, version=after.version) == after
