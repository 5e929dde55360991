"""Copies a table's needed columns to Parquet, which is all that DuckDB gets to see.

A column's type is known only once every file is read. So each batch stores its values in each way
that they can be read, under a name such as `3 number`, and says what it found.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from poc_core.records.cleaning.fields import Fields
from poc_core.records.cleaning.reading import Account, read_batches
from poc_core.records.recipe import Recipe
from poc_core.records.sources.parts import Part
from poc_core.records.tables.profiling import ColumnProfile, Wanted, readings

_QUICKLY = {"use_dictionary": False, "write_statistics": False, "store_schema": False}
"""These files are read once, and whole."""


@dataclass(frozen=True)
class StagingJob:
    recipe: Recipe
    columns: Sequence[Wanted]
    parts: Sequence[Part]
    stem: Path


@dataclass(frozen=True)
class Staged:
    files: list[str]
    profiles: list[ColumnProfile]
    accounts: list[Account]


def stage(job: StagingJob) -> Staged:
    staged, numbers = Staged([], [ColumnProfile() for _ in job.columns], []), count()
    for part in job.parts:
        staged.accounts.append(account := Account(part.name))
        for batch in read_batches(job.recipe, part, account, partial(_batch, job, staged, account)):
            staged.files.append(f"{job.stem}-{next(numbers)}.parquet")
            pq.write_table(batch, staged.files[-1], **_QUICKLY)
    return staged


def _batch(job: StagingJob, staged: Staged, account: Account, fields: Fields) -> pa.Table:
    for position, cause in fields.batch.doubts.items():
        fields.findings.row(position, cause, "Delete it.")
    arrays = {"row": pa.nulls(fields.batch.rows, pa.bool_())}  # Parquet needs some column
    for at, (wanted, profile) in enumerate(zip(job.columns, staged.profiles, strict=True)):
        source = fields.binding.covariates[wanted.name]
        column = fields[source]
        slots, found = readings(fields, source, wanted)
        for slot, values in slots.items():
            arrays[f"{at} {slot}"] = column.holding(values).expanded()
        profile.add(found)
    account.rows += fields.batch.rows
    account.faults += fields.findings.faults
    return pa.table(arrays)
