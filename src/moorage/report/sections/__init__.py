"""The parts of a plan in a terminal. One with nothing to say draws nothing."""

from collections.abc import Callable

from moorage.questions.summary import Summary
from moorage.report.page import Page
from moorage.report.sections import (
    bill,
    nodes,
    pending,
    preempted,
    quotas,
    reservations,
    verdict,
    workloads,
)

SECTIONS: tuple[Callable[[Page, Summary], None], ...] = (
    verdict.draw,
    pending.draw,
    preempted.draw,
    workloads.draw,
    reservations.draw,
    nodes.draw_nodes,
    nodes.draw_total,
    bill.draw_launched,
    bill.draw_given_up,
    quotas.draw,
    bill.draw_bill,
)
