"""Keep a pod off the nodes where one of its host ports is in use."""

from collections.abc import Iterator

from moorage.api.core.pod import ANY_ADDRESS, HostPort, Shape
from moorage.api.reasons import FilterRule
from moorage.api.wording import some
from moorage.ledger.arrays import Rows
from moorage.placement.framework import Check, IncomingPod, node_names, row_by_row


def checks(incoming: IncomingPod) -> Iterator[Check]:
    uses, wanted = incoming.ledger.exclusive, incoming.shape.needs.ports
    if not wanted:
        return
    matched_holds: dict[int, list[Shape]] = {}
    for hold in incoming.matched_holds:
        matched_holds.setdefault(hold.row, []).append(hold.reservation.shape)

    def is_free(row: int) -> bool:
        for port in wanted:
            if users := uses.of_port(port).get(row):
                if row in matched_holds:
                    users = _without(users, matched_holds[row], port)
                if any(_clash(port, taken) for user in users for taken in user.needs.ports):
                    return False
        return True

    yield Check(FilterRule.PORTS, row_by_row(is_free), _describe)


def _without(users: list[Shape], matched_holds: list[Shape], port: HostPort) -> list[Shape]:
    """Return a port's users, less the pod's own reservations.

    A shape is listed among the users once for each time that it names the port.
    """
    users = list(users)
    for shape in matched_holds:
        for taken in shape.needs.ports:
            if _same_number(port, taken):
                users.remove(shape)
    return users


def _same_number(first: HostPort, second: HostPort) -> bool:
    return (first.protocol, first.port) == (second.protocol, second.port)


def _clash(first: HostPort, second: HostPort) -> bool:
    addresses = {first.address, second.address}
    return _same_number(first, second) and (len(addresses) == 1 or ANY_ADDRESS in addresses)


def _describe(incoming: IncomingPod, rows: Rows) -> str:
    ports = [f"{port.port}/{port.protocol}" for port in incoming.shape.needs.ports]
    return f"It needs host port {some(ports)}, in use on {node_names(incoming, rows)}."
