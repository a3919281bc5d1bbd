"""Why a pod fits nowhere, in kube-scheduler's words."""

from collections import Counter
from dataclasses import dataclass, field

from moorage.ledger.arrays import Rows, as_rows


@dataclass
class Diagnosis:
    reasons: Counter[str] = field(default_factory=Counter)  # Nodes, by why they refused.
    curable: Rows = field(default_factory=lambda: as_rows([]))  # Where evictions might help.
    refused: list[tuple[str, Rows]] = field(default_factory=list)  # By each check, room aside.
    weighed: Rows = field(default_factory=lambda: as_rows([]))  # Those whose room was looked at.
    remarks: list[str] = field(default_factory=list)  # Said after the counts, as they are.

    def message(self, node_count: int) -> str:
        if not node_count:
            return "no nodes available to schedule pods"
        counted = sorted(f"{count} {reason}" for reason, count in self.reasons.items() if count)
        return f"0/{node_count} nodes are available: {', '.join(counted + self.remarks)}."
