"""What a demand would cost if pods and nodes could be cut up at will, which nothing can beat."""

import numpy as np

from moorage.ledger.arrays import Points, Rows


def frontier(room: Points, prices: Points, rows: Rows) -> Rows:
    """Those of some offers that no other matches in every resource at the same price or less."""
    rows = rows[np.lexsort((*(-room[rows].T), prices[rows]))]
    kept = []
    while len(rows):
        kept.append(rows[0])
        rows = rows[(room[rows] > room[rows[0]]).any(axis=1)]
    return np.array(kept, dtype=np.intp)


class Market:
    """A linear program over some offers, whose duals say what each resource is worth."""

    def __init__(self, room: Points, prices: Points) -> None:
        import highspy  # Only a plan that buys something pays for loading it.

        offers, resources = room.shape
        self._scale = np.maximum(room.max(axis=0), 1)
        self._unit = float(prices.max()) or 1.0
        self._sold = room.max(axis=0) > 0
        self._solver = solver = highspy.Highs()  # type: ignore[no-untyped-call]
        solver.silent()
        for option, value in (("presolve", "off"), ("solver", "simplex"), ("parallel", "off")):
            solver.setOptionValue(option, value)
        solver.setOptionValue("threads", 1)
        solver.addVars(offers, np.zeros(offers), np.full(offers, np.inf))
        columns = np.arange(offers, dtype=np.int32)
        solver.changeColsCost(offers, columns, prices / self._unit)
        for index in range(resources):
            supply = np.maximum(room[:, index], 0) / self._scale[index]
            solver.addRow(0, np.inf, offers, columns, supply)

    def unit_prices(self, demand: Points) -> Points:
        """Their product with the demand is its least cost."""
        scaled = demand * self._sold / self._scale
        for index, amount in enumerate((scaled / (scaled.max() or 1)).tolist()):
            self._solver.changeRowBounds(index, amount, np.inf)
        self._solver.run()
        duals = np.maximum(self._solver.getSolution().row_dual, 0)
        prices: Points = duals * self._unit / self._scale
        return prices
