"""The parent of the forked commands and of Dask's workers imports this, once for them all.

It must start no thread, since a fork copies none. So nothing here may ask Polars for any work.
"""

import gc
from importlib import import_module

import numpy as np

from poc_core.bounds import forms

_MODULES = [
    *("adbc_driver_postgresql.dbapi", "pandas", "pytest", "scipy.linalg", "services.forked"),
    *("poc_core.api", "poc_core.flows.attended", "poc_core.flows.flow", "poc_core.flows.terminal"),
    *("poc_core.exports.postgres", "prefect.flow_engine", "prefect.task_engine"),
    *("distributed", "poc_core.flows.cli", "poc_core.flows.cluster", "prefect.cli"),
]

gc.disable()
for _name in _MODULES:
    import_module(_name)
forms.apply(np.ones((1, 1)), np.ones((1, 1)))  # Numba sets itself up at the first call
gc.freeze()
gc.enable()
