"""A finished run: its manifest and its tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from poc_core.errors import InputError, suggest
from poc_core.results.manifest import Manifest
from poc_core.schemas.columns import ColumnSpec
from poc_core.schemas.tables import TABLES


class _Table:
    """Gives a table as an attribute, read when first used."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: "FinishedRun", owner: type) -> pl.DataFrame:
        if result is None:
            return self
        frame = result.__dict__[self.name] = result.scan(self.name).collect()
        return frame


@dataclass(eq=False)
class FinishedRun:
    manifest: Manifest = field(repr=False)
    folder: Path | None = None
    """The output folder, which the manifest's paths start from. None after `analyze`."""
    frames: Mapping[str, pl.DataFrame] = field(default_factory=dict, repr=False)
    """The tables of a result that has no folder."""
    exported: list[str] = field(default_factory=list, repr=False)
    """A line for each export that the run made."""
    covariates: Any = field(default=None, repr=False)
    """The rows and the models of a run that was just made, for further queries."""
    rule: Any = field(default=None, repr=False)
    """Likewise its selection, for new units."""

    counts = _Table()
    cells = _Table()
    strata = _Table()
    bounds = _Table()
    rollups = _Table()
    trial_alone = _Table()
    trial_alone_bounds = _Table()
    without_covariates = _Table()
    models = _Table()
    balance = _Table()
    plans = _Table()
    effects = _Table()
    plan_outcomes = _Table()
    plan_rules = _Table()
    followers = _Table()
    selection = _Table()
    policies = _Table()
    gain_curve = _Table()
    subgroups = _Table()
    assignments = _Table()

    @property
    def tables(self) -> list[str]:
        """The tables that this run made."""
        return list(self.manifest["tables"])

    def columns(self, table: str) -> list[ColumnSpec]:
        if table not in TABLES:
            raise InputError(f"There is no table {table!r}. {suggest(table, TABLES)}")
        unit_id = self.manifest["unit_id"] if table == "assignments" else None
        has_arms = bool((self.manifest["study"].get("trial") or {}).get("assigned"))
        columns = TABLES[table].columns(self.manifest["strata"], unit_id, has_arms=has_arms)
        return [column for column in columns if column.since <= self.manifest["format_version"]]

    @property
    def own_folder(self) -> Path:
        """Of a stored run: the one that holds its tables, and no other run's."""
        return self.paths("strata")[0].parents[1]

    def paths(self, table: str) -> list[Path]:
        """Find a table's Parquet files, to give them to another tool.

        Args:
            table: One of the names in `tables`.

        Returns:
            The files, in the order of their rows. A result in memory has none.

        Example:
            >>> bounds = pl.read_parquet(poc.load("results").paths("bounds"))
        """
        if self.folder is None:
            return []
        return [self.folder / path for path in self.manifest["tables"].get(table, [])]

    def height(self, table: str) -> int:
        """The rows that were stored, counted without reading them."""
        return int(FinishedRun.scan(self, table).select(pl.len()).collect().item())

    def scan(self, table: str) -> pl.LazyFrame:
        """Open a table lazily, for results that are larger than memory.

        Args:
            table: The table's name. One that the run did not make has no rows.

        Returns:
            A Polars lazy frame.

        Example:
            >>> helped = poc.load("results").scan("bounds").filter(query="helped").collect()
        """
        if table in self.frames:
            return self.frames[table].lazy()
        if paths := self.paths(table):
            return pl.scan_parquet(paths, glob=False, hive_partitioning=False)
        return pl.LazyFrame(schema={column.name: column.dtype for column in self.columns(table)})
