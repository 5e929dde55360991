"""What changed from one run to another: inputs, answers, statuses and decisions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from poc_core.results.formats import stored_study
from poc_core.results.manifest import Change, Changed, Changes, Manifest, SourceChange
from poc_core.results.run import FinishedRun
from poc_core.results.text import span
from poc_core.schemas.tables import TABLES, id_columns

MOST_EXAMPLES = 20

_ANSWERED = ("rollups", "policies", "bounds", "plans", "effects", "selection")
_KEYS = ("by", "query", "action", "when", "policy", "against")
_Row = dict[str, Any]


@dataclass(frozen=True)
class _Test:
    table: str
    differs: pl.Expr
    """Of the new row's columns, and of the old row's with `old ` before their names."""
    describe: Callable[[_Row], str]


def changes(
    old: FinishedRun,
    new: FinishedRun,
    *,
    most_rows: int | None = None,
    examples: int | None = MOST_EXAMPLES,
) -> Changes:
    """A table with more than `most_rows` is left out, and so are strata of other columns."""
    pair = _Pair(old, new, most_rows)
    answered = _ANSWERED if new.manifest["strata"] else _ANSWERED[:2]  # the rest would repeat them
    statuses = ["strata", *answered] if new.manifest["strata"] else answered
    decisions = [
        _Test("policies", _differ("units") & _IS_SELECTION, lambda row: f"{row['units']:,} units"),
        _Test("selection", _differ("chosen", "verdict"), _decision),
        _Test("plan_rules", _is_new("choice"), lambda row: row["choice"] or "no choice"),
    ]
    added, removed = pair.strata_apart()
    return Changes(
        since=old.manifest["run_id"],
        settings=list(_settings(_keys(old.manifest), _keys(new.manifest))),
        sources=list(_sources(old.manifest, new.manifest)),
        strata_added=added,
        strata_removed=removed,
        answers=pair.changed([_Test(it, _has_moved(), _span) for it in answered], examples),
        statuses=pair.changed(
            [_Test(it, _differ("status"), lambda row: row["status"]) for it in statuses], examples
        ),
        decisions=pair.changed(decisions, examples),
        units_reassigned=pair.reassigned(),
        left_out=pair.left_out,
    )


_IS_SELECTION = (pl.col("policy") == "selection") & pl.col("against").is_null()


def _differ(*columns: str) -> pl.Expr:
    """Where both runs have a value."""
    return pl.any_horizontal(pl.col(name) != pl.col(f"old {name}") for name in columns)


def _is_new(column: str) -> pl.Expr:
    return pl.col(column).ne_missing(pl.col(f"old {column}"))


def _has_moved() -> pl.Expr:
    """Whether an end moved by more than the margin of a difference of independent estimates."""

    def margin(run: str, end: str) -> pl.Expr:
        # An interval is cut at the query's range, so the other end may show the error better.
        gaps = {
            it: (pl.col(f"{run}ci_{it}") - pl.col(run + it)).abs().fill_nan(0)
            for it in ("lower", "upper")
        }
        return pl.max_horizontal(
            gaps[end], *(pl.when(it.is_finite()).then(it) for it in gaps.values())
        )

    def has_moved(end: str) -> pl.Expr:
        old, new = pl.col(f"old {end}"), pl.col(end)
        rounding = 1e-9 * pl.min_horizontal(old.abs(), new.abs()).clip(lower_bound=1)
        error = (margin("old ", end) ** 2 + margin("", end) ** 2).sqrt()
        return (new - old).abs().fill_nan(0) > error + rounding

    return has_moved("lower") | has_moved("upper")


def _span(row: _Row) -> str:
    return span(row["lower"], row["upper"])


def _decision(row: _Row) -> str:
    return f"{'chosen' if row['chosen'] else 'not chosen'} ({row['verdict']})"


class _Pair:
    def __init__(self, old: FinishedRun, new: FinishedRun, most_rows: int | None) -> None:
        self.old, self.new, self.most_rows = old, new, most_rows
        self.strata = new.manifest["strata"]
        self.is_alike = old.manifest["strata"] == self.strata
        self.left_out: list[str] = []

    def can_compare(self, table: str) -> bool:
        runs = self.old, self.new
        if table in self.left_out or not all(table in run.tables for run in runs):
            return False
        is_by_stratum = TABLES[table].key == "strata" and table not in ("rollups", "assignments")
        is_large = self.most_rows is not None and any(
            run.height(table) > self.most_rows for run in runs
        )
        if (is_large and table != "rollups") or (is_by_stratum and not self.is_alike):
            self.left_out.append(table)
        return table not in self.left_out

    def strata_apart(self) -> tuple[int, int]:
        if not self.can_compare("strata"):
            return 0, 0
        old, new = (
            run.scan("strata").select("stratum_id").collect() for run in (self.old, self.new)
        )
        shared = new.join(old, on="stratum_id").height
        return new.height - shared, old.height - shared

    def reassigned(self) -> int | None:
        old, new = (id_columns(run.manifest["unit_id"]) for run in (self.old, self.new))
        if not (new and old == new and self.can_compare("assignments")):
            return None
        before, after = (
            run.scan("assignments").select(*new, "action") for run in (self.old, self.new)
        )
        pairs = after.join(before.rename({"action": "old action"}), on=new)
        return int(pairs.select(_is_new("action").sum()).collect(engine="streaming").item())

    def changed(self, tests: Sequence[_Test], examples: int | None) -> Changed:
        count, rows = 0, list[Change]()
        for test in (test for test in tests if self.can_compare(test.table)):
            found = self._joined(test.table).filter(test.differs).collect()
            shown = found if examples is None else found.head(examples - len(rows))
            count += found.height
            rows += [self._change(test, row) for row in shown.iter_rows(named=True)]
        return Changed(count=count, rows=rows)

    def _joined(self, table: str) -> pl.LazyFrame:
        own = [column.name for column in TABLES[table].own if column.since == 1]
        ids, labels = ([], []) if TABLES[table].key == "none" else (["stratum_id"], self.strata)
        keys = [*ids, *(name for name in own if name in _KEYS)]
        values = [name for name in own if name not in keys]
        old = self.old.scan(table).select(*keys, pl.col(values).name.prefix("old "))
        named = (pl.col(name).alias(f"label {at}") for at, name in enumerate(labels))
        new = self.new.scan(table).select(*keys, *values, *named)
        if table == "rollups" and not self.is_alike:
            new = new.filter(by="")
        return new.join(old, on=keys, nulls_equal=True, maintain_order="left")

    def _change(self, test: _Test, row: _Row) -> Change:
        columns = enumerate(self.new.manifest["study"]["strata"])
        labels = (
            f"{name}: {row[f'label {at}'] or '(blank)'}"
            for at, name in columns
            if f"label {at}" in row and ("by" not in row or f",{name}," in f",{row['by']},")
        )
        name = ", ".join(row[key] for key in _KEYS[1:-1] if row.get(key))
        old = {key.removeprefix("old "): row[key] for key in row if key.startswith("old ")}
        return Change(
            table=test.table,
            group=", ".join(labels),
            name=f"{name} less {row['against']}" if row.get("against") else name,
            old=test.describe(old),
            new=test.describe(row),
        )


def _keys(manifest: Manifest) -> _Row:
    """The study's keys, with today's defaults for those that its version lacked."""
    return stored_study(manifest).model_dump(mode="json", by_alias=True, warnings=False)


def _settings(old: _Row, new: _Row, within: str = "") -> Iterator[str]:
    for key in new | old:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _settings(before, after, f"{within}{key}.")
        elif before != after:
            yield within + key


def _sources(old: Manifest, new: Manifest) -> Iterator[SourceChange]:
    for role in new["sources"] | old["sources"]:
        before, after = (
            {file["path"]: file["rows"] for file in run["inputs"] if file["source"] == role}
            for run in (old, new)
        )
        summaries = [run["sources"].get(role) for run in (old, new)]
        rows = [summary["rows"] if summary else 0 for summary in summaries]
        units = [summary["units"] if summary else 0 for summary in summaries]
        if before != after or rows[0] != rows[1] or units[0] != units[1]:
            yield SourceChange(
                source=role,
                rows=rows,
                units=units,
                added=len(after.keys() - before.keys()),
                removed=len(before.keys() - after.keys()),
                resized=sum(before[path] != after[path] for path in after.keys() & before.keys()),
            )
