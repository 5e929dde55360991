"""From how and when each follow-up ended to the unit's state at the horizon."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from poc_core.model import Flags, Floats
from poc_core.records.cleaning.levels import level_keys
from poc_core.records.coded import Coded
from poc_core.records.recipe import Horizon


@dataclass(frozen=True)
class States:
    outcome: Coded
    """Blank for the censored."""
    time: Coded | None
    """As `Cells.time`, if censoring is independent."""
    is_censored: Flags


def states_at(horizon: Horizon, status: Coded, time: Coded, *, keep_case: bool) -> States:
    """`status` holds labels as they are spelled, and `time` doubles, with NaN for a blank."""
    keys = level_keys(status.series, horizon.outcome.keys, keep_case=keep_case)
    has_no_event = status.per_row((keys == horizon.event_free_key).fill_null(False).to_numpy())
    times: Floats = time.values.to_numpy()
    ended = time.per_row(times)
    is_event_free = (ended > horizon.at) | (has_no_event & (ended == horizon.at))
    is_censored = has_no_event & (ended < horizon.at)
    is_untimed = np.isnan(ended)
    labels = {horizon.event_free: is_event_free, "": is_censored | is_untimed}
    outcome = _overruled(status, labels)
    if not horizon.is_independent:
        return States(outcome, None, is_censored)
    is_unknown = status.per_row(keys.is_null().to_numpy()) & ~is_event_free
    # All times beyond the horizon are one value, so that they take no room among the known ones.
    within = Coded(time.codes, pa.array(np.where(times > horizon.at, np.inf, times)))
    return States(
        outcome, _overruled(within, {np.inf: is_event_free, np.nan: is_unknown}), is_censored
    )


def _overruled(column: Coded, rows_by_value: dict[str, Flags] | dict[float, Flags]) -> Coded:
    """The column with other values in some rows."""
    codes = column.indices.astype(np.int32)
    for code, rows in enumerate(rows_by_value.values(), len(column.values)):
        codes = np.where(rows, code, codes)
    added = pa.array(list(rows_by_value), column.values.type)
    return Coded(codes, pa.concat_arrays([column.values, added]))
