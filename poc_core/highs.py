"""HiGHS's simplex method, on a sparse matrix."""

from typing import Any

import numpy as np

from poc_core.model import Floats, Ints


def program(
    costs: Floats, entries: tuple[Ints, Ints, Floats], least: Floats, most: Floats, **options: Any
) -> Any:
    """Minimizes `costs @ x` where `least <= matrix @ x <= most` and `x >= 0`, and gives the model.

    `entries` are the matrix's rows, columns and values, in order of row.
    """
    import highspy

    model, (row, column, values), count = highspy.Highs(), entries, len(costs)
    tolerances = {f"{side}_feasibility_tolerance": 1e-9 for side in ("primal", "dual")}
    for name, value in {"output_flag": False, "solver": "simplex", **tolerances, **options}.items():
        model.setOptionValue(name, value)
    model.addVars(count, np.zeros(count), np.full(count, np.inf))
    model.changeColsCost(count, np.arange(count), costs)
    starts = np.searchsorted(row, np.arange(len(most)))
    model.addRows(len(most), least, most, len(row), starts, column, values)
    model.run()
    return model
