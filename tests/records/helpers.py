"""A small study, and its counts in a form that is easy to compare."""

from collections import Counter

import polars as pl
import pytest

from poc_core.errors import InputError
from poc_core.models.rows import Rows
from poc_core.records import count_records
from poc_core.runner import Threads
from poc_core.study.load import load_study

STUDY = {
    "strata": ["site"],
    "treatment": {"column": "arm", "levels": ["drug", "placebo"]},
    "outcome": {"column": "result", "levels": ["ill", "cured"]},
}

ROWS = [
    ("North", "drug", "cured"),
    ("North", "drug", "cured"),
    ("North", "placebo", "ill"),
    ("Süd", "drug", None),
    ("Süd", "placebo", "cured"),
    ("Süd", "placebo", "ill"),
]
FRAME = pl.DataFrame(ROWS, ["site", "arm", "result"], orient="row")
TEXT = FRAME.write_csv()
EXPECTED = Counter(ROWS)


def count(trial, *, source=None, columns=None, lake=None, refresh=False, runner=None, **study):
    """Count a trial, given as a path or a frame, and any other source that `study` names."""
    is_path = isinstance(trial, str | list) or hasattr(trial, "exists")
    located = {"path": trial} if is_path else {}
    study = load_study(STUDY | {"trial": located | (source or {})} | study)
    names = columns or [study.treatment.column, study.outcome.column]
    return count_records(
        study,
        {role: [] if role == "population" else names for role in study.sources},
        runner=runner or Threads(),
        lake=lake,
        frames={} if is_path else {"trial": trial},
        refresh=refresh,
    )


def cells(tally, role="trial"):
    """Units by labels: the strata, then the variables, with None for a blank."""
    found = tally.counts.sources[role]
    columns = [column.gather(found.stratum) for column in tally.labels.drop("stratum_id")]
    for name, variable in found.variables.items():
        if name in found.codes:
            columns.append(pl.Series([*variable.labels, None]).gather(found.codes[name]))
        else:
            columns.append(pl.Series(found.values).fill_nan(None))
    return dict(zip(zip(*columns, strict=True), found.n.tolist(), strict=True))


def every_row(records, role="trial"):
    return Rows.joined([rows for part in records.parts[role] for rows in part.batches()])


def refusal(trial, **options):
    with pytest.raises(InputError) as caught:
        count(trial, **options)
    return str(caught.value)


def save(folder, text, name="trial.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path
