"""Names for the arrays that pass between the ledger and the plugins."""

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]  # Nodes, by their row in the node table.
Mask = NDArray[np.bool_]
Amounts = NDArray[np.int64]
Counts = NDArray[np.int32]
Points = NDArray[np.float64]


def as_rows(rows: list[int]) -> Rows:
    return np.array(rows, dtype=np.intp)
