"""Taints and tolerations."""

from collections.abc import Iterable
from typing import Literal

from moorage.api.errors import FieldError
from moorage.api.meta.wire import Wire

NOT_READY = "node.kubernetes.io/not-ready"
UNREACHABLE = "node.kubernetes.io/unreachable"
# A plan puts this taint on a node that it takes as lost or drained. No toleration covers it.
OUT_OF_SERVICE = "moorage.dev/out-of-service"


class Taint(Wire, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""

    @property
    def is_hard(self) -> bool:
        return self.effect != "PreferNoSchedule"

    def is_tolerated(self, tolerations: Iterable["Toleration"]) -> bool:
        return self.key != OUT_OF_SERVICE and any(
            toleration.covers(self) for toleration in tolerations
        )


CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Toleration(Wire, frozen=True):
    key: str = ""
    operator: Literal["", "Equal", "Exists"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    def covers(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )

    def validate(self, field: str) -> None:
        if self.operator == "Exists" and self.value:
            raise FieldError(f"{field}.value", "Exists takes no value; drop it, or use Equal")
        if self.operator != "Exists" and not self.key:
            raise FieldError(f"{field}.operator", "must be Exists when there is no key")
