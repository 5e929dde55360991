"""How long a run waits for a Prefect server or a Dask cluster that has gone silent."""

import math
import os

from poc_core.errors import InputError


def patience() -> float:
    """In seconds."""
    text = os.environ.get("POC_PATIENCE") or "30"
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"POC_PATIENCE must be a number of seconds above 0, not {text!r}.")
