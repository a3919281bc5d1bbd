"""Find the namespaces, services, controllers and disruption budgets that cover a pod."""

from msgspec.structs import replace

from moorage.api.core import selecting
from moorage.api.core.pod import PodSelector, Shape
from moorage.api.core.selecting import Namespace, PodDisruptionBudget, SelectsPods, Service
from moorage.api.meta.objects import Key
from moorage.api.meta.selectors import Labels, Selector, SelectorIndex

_CONTROLLERS: dict[tuple[str, str], type[SelectsPods]] = {
    (item.kind.api_version, item.kind.name): item
    for item in (selecting.ReplicaSet, selecting.StatefulSet, selecting.ReplicationController)
}


class PodSelectors:
    def __init__(self) -> None:
        self.selector_revision = 0
        self.budget_revision = 0
        self.coverage_revision = 0  # It changes only with the pods that budgets select.
        self.budget_by_key: dict[Key, PodDisruptionBudget] = {}
        self._namespace_labels: dict[str, Labels] = {}
        self._objects: dict[tuple[type, Key], SelectsPods] = {}
        self._indexes: dict[tuple[type, str], SelectorIndex[Key]] = {}

    def set_namespace(self, namespace: Namespace, exists: bool) -> bool:
        """Record or remove a namespace, and say whether its labels changed."""
        before = self._labels_of(namespace.name)
        self._namespace_labels[namespace.name] = namespace.labels
        if not exists:
            del self._namespace_labels[namespace.name]
        return before != self._labels_of(namespace.name)

    def set_selector(self, item: SelectsPods, exists: bool) -> None:
        kind = type(item)
        before = self._objects.pop((kind, item.key), None)
        if exists:
            self._objects[kind, item.key] = item
        selects_others = not (exists and before and before.selector == item.selector)
        if isinstance(item, PodDisruptionBudget):
            is_same = exists and before and replace(before, version=item.version) == item
            self.budget_revision += not is_same
            self.coverage_revision += selects_others
            self.budget_by_key[item.key] = item
            if not exists:
                del self.budget_by_key[item.key]
        else:
            self.selector_revision += selects_others
        if kind in (Service, PodDisruptionBudget):
            index = self._indexes.setdefault((kind, item.namespace), SelectorIndex())
            index.add(item.key, item.selector)
            if not exists:
                index.discard(item.key)
            if not index:
                del self._indexes[kind, item.namespace]

    def selects(self, pods: PodSelector, shape: Shape) -> bool:
        by_labels = pods.namespace_labels
        in_namespace = shape.namespace in pods.namespaces or (
            by_labels is not None and by_labels.matches(self._labels_of(shape.namespace))
        )
        return in_namespace and pods.labels.matches(shape.labels)

    def siblings(self, shape: Shape) -> Selector:
        """Combine the selectors of the pod's services and controller, for default spreading."""
        items = self._selecting(Service, shape)
        if owner := shape.controller:
            kind = _CONTROLLERS.get((owner.api_version, owner.kind), SelectsPods)
            if controller := self._objects.get((kind, (shape.namespace, owner.name))):
                items.append(controller)
        return Selector().narrowed(rule for item in items for rule in item.selector.requirements)

    def budgets(self, shape: Shape) -> list[PodDisruptionBudget]:
        found = self._selecting(PodDisruptionBudget, shape)
        return [item for item in found if isinstance(item, PodDisruptionBudget)]

    def _selecting(self, kind: type[SelectsPods], shape: Shape) -> list[SelectsPods]:
        index = self._indexes.get((kind, shape.namespace))
        if index is None:
            return []
        items = (self._objects[kind, key] for key in index.candidates(shape.labels))
        return [item for item in items if item.selector.matches(shape.labels)]

    def _labels_of(self, namespace: str) -> Labels:
        return self._namespace_labels.get(namespace) or {selecting.NAMESPACE_NAME: namespace}
