"""A run as the report and the exports see it: without what rests on fewer than `min_records`."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from poc_core.results.manifest import Manifest
from poc_core.results.run import FinishedRun
from poc_core.results.samples import Small, small_samples
from poc_core.schemas.columns import ANSWER, LEAF_RECORDS, STATUS, WITHHELD
from poc_core.schemas.tables import TABLES
from poc_core.study.spec import Study

_NAMES = {"stratum_id", "by", "query", "action", "outcome", "adjusted_for", "policy", "against"}
_NAMES |= {"budget", "subgroup", "description", "sql"}
"""The columns that say what a row is about. A withheld row keeps these and its labels alone."""

_UNCHANGED = ("assignments", "models", "balance")


@dataclass(eq=False)
class _Withheld(FinishedRun):
    small: Sequence[Small] = field(default=(), repr=False)
    least: int = 0

    def scan(self, table: str) -> pl.LazyFrame:
        rows = super().scan(table)
        if table in _UNCHANGED or not (cases := self._cases(table)):
            return rows
        is_withheld, columns = pl.any_horizontal(cases), self.columns(table)
        if STATUS not in columns:  # that such a row exists is what it tells
            return rows.filter(~is_withheld)
        hidden = {column.name: pl.lit(None, column.dtype) for column in columns}
        hidden |= {STATUS.name: pl.lit(WITHHELD)}
        labels = self.manifest["strata"] if TABLES[table].key == "strata" else ()
        return rows.with_columns(
            pl.when(is_withheld).then(value).otherwise(name).alias(name)
            for name, value in hidden.items()
            if name not in _NAMES and name not in labels
        )

    def _cases(self, table: str) -> list[pl.Expr]:
        """Each marks some rows as withheld."""
        own = {column.name for column in TABLES[table].own}
        cases = [pl.col(LEAF_RECORDS.name).is_between(1, self.least - 1)] * (table == "subgroups")
        for small in filter(None, self.small):
            if TABLES[table].key == "none":
                is_small = pl.repeat(small.is_everyone, pl.len())
            elif "by" in own:
                is_small = _in_groups(small)
            else:
                is_small = small.has_stratum
            if small.questions is None:
                cases.append(is_small)
            elif named := own & {"query", "action"}:
                cases.append(is_small & pl.col(max(named)).is_in(small.questions))
        return cases


def _in_groups(small: Small) -> pl.Expr:
    by, group = pl.col("by"), pl.col("stratum_id")
    cases = [(by == name) & group.is_in(ids.implode()) for name, ids in small.groups.items()]
    return pl.any_horizontal((by == "") & small.is_everyone, *cases)


def withheld(run: FinishedRun, min_records: int | None = None) -> FinishedRun:
    """By default, under the `min_records` that the run had. Nothing is read until it is scanned."""
    own = run.manifest["study"].get("min_records", Study.model_fields["min_records"].default)
    least = own if min_records is None else min_records
    small = list(small_samples(run, least)) if least > 1 else []
    view = _Withheld(deepcopy(run.manifest), run.folder, run.frames, small=small, least=least)
    manifest, strata = view.manifest, view.scan("strata")
    manifest["withheld"] = {
        "min_records": least,
        "strata": len(small[0].strata) if small else 0,
        "groups": sum(map(len, small[0].groups.values())) if small else 0,
        "all_units": run.scan("strata").select(pl.sum("units")).collect().item(),
    }
    if manifest["withheld"]["strata"]:
        tally = dict(strata.group_by("status").len().collect().rows())
        manifest["quality"]["statuses"] = {it: tally[it] for it in STATUS.values if it in tally}
    if least > own:  # its examples were chosen under the laxer limit
        manifest["changes"] = None
    _withhold_counts(manifest, least)
    if small and small[0].is_everyone and (selection := manifest["selection"]):
        gains: list[Any] = [selection["total"], selection["best_single_action"]]
        for gain in gains:
            gain.update(dict.fromkeys(column.name for column in ANSWER[:4]))
    return view


def _withhold_counts(manifest: Manifest, least: int) -> None:
    """A partition's rows, and the units with a blank label, can be the size of a stratum."""
    study = manifest["study"]
    files: list[Any] = manifest["inputs"]
    for file in files:
        if 0 < file["rows"] < least and not study[file["source"]]["count"]:
            file["rows"] = None
    for source in manifest["sources"].values():
        source["blank"] = {
            column: n
            for column, n in source["blank"].items()
            if not (column in study["strata"] and 0 < n < least)
        }
