"""Find the selectors that match a pod without trying them all."""

from collections import defaultdict
from typing import Generic, TypeVar

from moorage.api.selectors import Labels, Selector

T = TypeVar("T")


class SelectorIndex(Generic[T]):
    def __init__(self) -> None:
        # By namespace and a label that a match must have, or by namespace alone if there is none.
        self._entries: defaultdict[tuple[str, ...], list[tuple[Selector, T]]] = defaultdict(list)

    def add(self, namespace: str, selector: Selector, value: T) -> None:
        choices = [
            [(namespace, each.key, label) for label in dict.fromkeys(each.values)]
            for each in selector.requirements
            if each.operator == "In"
        ]
        # Labels such as a chart's release are shared by many selectors, so take the least used.
        slots = min(choices, key=lambda slots: len(self._entries[slots[0]]), default=None)
        for slot in slots or [(namespace,)]:
            self._entries[slot].append((selector, value))

    def matching(self, namespace: str, labels: Labels) -> list[T]:
        slots = [(namespace,), *((namespace, *label) for label in labels.items())]
        return [
            value
            for slot in slots
            for selector, value in self._entries.get(slot, ())
            if selector.matches(labels)
        ]
