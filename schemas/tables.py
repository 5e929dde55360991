"""The published tables, and their Pandera models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import pandera.polars as pa
import polars as pl

from poc_core.schemas import columns as c
from poc_core.schemas.columns import ColumnSpec

UnitId = str | list[str] | None
"""The published name of a unit's id, or the names of its several columns."""


@dataclass(frozen=True)
class TableSpec:
    name: str
    grain: str
    """What one row stands for."""
    own: tuple[ColumnSpec, ...]
    """The columns after `stratum_id` and the strata."""
    key: Literal["strata", "id", "none"] = "strata"
    """Whether it starts with `stratum_id` and the strata, with the first alone, or with neither."""
    is_exported: bool = True

    def columns(
        self, strata: Sequence[str], unit_id: UnitId = None, *, has_arms: bool = False
    ) -> list[ColumnSpec]:
        """All columns in order, given the published names of the strata and of a unit's id."""
        unit = [ColumnSpec(name, pl.String, "The unit's id.") for name in id_columns(unit_id)]
        key = [c.STRATUM_ID, *map(c.stratum_column, strata)]
        taken = [*strata, *id_columns(unit_id)]
        own = [
            replace(it, name=_free(it.name, "own_", taken)) if it.since > 1 else it
            for it in self.own
        ]
        if has_arms and c.TREATMENT in own:
            own.insert(own.index(c.TREATMENT), replace(c.ARM, name=arm_name(strata)))
        return [*{"strata": key, "id": key[:1], "none": []}[self.key], *unit, *own]

    def model(
        self,
        strata: Sequence[str],
        unit_id: UnitId = None,
        *,
        has_arms: bool = False,
        coded: frozenset[str] = frozenset(),
    ) -> pa.DataFrameSchema:
        """The text columns that are `coded` may be Enums."""
        columns = self.columns(strata, unit_id, has_arms=has_arms)
        return _schema(self.name, tuple(columns), coded, c.ANSWER[0] in self.own)


@lru_cache(maxsize=256)
def _schema(
    name: str, columns: tuple[ColumnSpec, ...], coded: frozenset[str], has_answer: bool
) -> pa.DataFrameSchema:
    """All the rules make one check, since Pandera spends a millisecond on each."""
    rules = {rule: holds for column in columns for rule, holds in _rules(column)}
    rules |= {"ends in order": _ends_in_order()} if has_answer else {}
    models = {
        it.name: pa.Column(
            None if it.name in coded and it.dtype == pl.String else it.dtype,
            nullable=True,
            description=it.description,
        )
        for it in columns
    }
    passes = pl.all_horizontal(holds.all() for holds in rules.values())
    # One flag, and none for each row, so that a failure shows no unit.
    check = pa.Check(
        lambda data: data.lazyframe.select(passes).collect(engine="in-memory").item(),
        name="; ".join(rules),
    )
    return pa.DataFrameSchema(models, check, name=name, strict=True, ordered=True)


def _rules(column: ColumnSpec) -> Iterator[tuple[str, pl.Expr]]:
    name, value = column.name, pl.selectors.by_name(column.name).as_expr()
    if not column.nullable:
        yield f"{name} is given", value.is_not_null()
        if column.dtype == pl.Float64:
            yield f"{name} is a number", value.is_not_nan()
    if column.least is not None:
        yield f"{name} >= {column.least}", value >= column.least
    if column.most is not None:
        yield f"{name} <= {column.most}", value <= column.most
    if column.values:
        yield f"{name} is known", value.is_in(column.values)


def _ends_in_order() -> pl.Expr:
    """The ends are in order where the status has numbers, and null where it has none."""
    ends = [pl.col(name) for name in ("ci_lower", "lower", "upper", "ci_upper")]
    in_order = pl.all_horizontal(
        ends[0] <= ends[1], ends[1] <= ends[2], ends[2] <= ends[3],
        ends[3].is_not_nan(),  # NaN sorts last
    )  # fmt: skip
    return (
        pl.when(pl.col("status").is_in(c.STATUSES[:2]))
        .then(in_order.fill_null(False))
        .otherwise(pl.all_horizontal(end.is_null() for end in ends))
    )


TABLES = {
    table.name: table
    for table in (
        TableSpec(
            "counts", "source and cell", (c.SOURCE, c.TREATMENT, c.OUTCOME, c.N, c.PROBABILITY),
            is_exported=False,
        ),
        TableSpec("cells", "source, cell, time and bucket", c.CELL, "id", is_exported=False),
        TableSpec(
            "strata",
            "stratum",
            (c.N_TRIAL, c.N_REGISTRY, c.UNITS, c.WEIGHT, c.EVIDENCE, c.STATUS, c.P_CONFLICT,
             c.DETAIL),
        ),
        TableSpec("bounds", "stratum and query", (c.QUERY, *c.ANSWER)),
        TableSpec("plans", "stratum and plan", (c.QUERY, *c.ANSWER, c.ADJUSTED_FOR)),
        TableSpec("effects", "stratum and effect", (c.QUERY, *c.ANSWER, c.ADJUSTED_FOR)),
        TableSpec("plan_outcomes", "stratum, plan and outcome", (c.QUERY, c.OUTCOME, *c.ANSWER)),
        TableSpec(
            "plan_rules",
            "stratum, plan, action and case",
            (c.QUERY, c.RULE_ACTION, c.RULE_WHEN, c.RULE_CHOICE),
        ),
        TableSpec(
            "followers", "stratum, plan or effect, and sample", (c.QUERY, *c.FOLLOWERS), "id",
            is_exported=False,
        ),
        TableSpec("rollups", "group and query, action, plan or effect", (c.BY, c.QUERY, *c.ANSWER)),
        TableSpec("trial_alone", "group and query or action", (c.BY, c.QUERY, *c.ANSWER)),
        TableSpec("without_covariates", "group and query or action", (c.BY, c.QUERY, *c.ANSWER)),
        TableSpec("models", "model of a study with covariates or numeric nodes", c.FIT, "none"),
        TableSpec("balance", "covariate, level and sample", c.BALANCE, "none"),
        TableSpec("trial_alone_bounds", "stratum and query or action", (c.QUERY, *c.ANSWER)),
        TableSpec(
            "selection",
            "stratum and action",
            (c.ACTION, *c.ANSWER, c.VERDICT, c.CHOSEN, c.RANK, c.UNITS, c.UNITS_SELECTED, c.SCORE),
        ),
        TableSpec("policies", "policy, or difference of two", (*c.POLICY, *c.ANSWER), "none"),
        TableSpec("gain_curve", "budget", (c.BUDGET, *c.SPENT, *c.ANSWER), "none"),
        TableSpec(
            "subgroups",
            "leaf of the learned rule and query or action",
            (*c.SUBGROUP, c.QUERY, *c.ANSWER, c.LEAF_SELECTED, c.LEAF_RECORDS),
            "none",
        ),
        TableSpec(
            "assignments", "unit of the population", (c.ASSIGNED, c.REASON, c.SCORE, c.PROPENSITY)
        ),
    )
}  # fmt: skip

_RESERVED = {c.STRATUM_ID.name, c.RUN_ID.name, "finished_at"} | {
    column.name
    for table in TABLES.values()
    for column in table.own
    if table.key == "strata" and column.since == 1
}


def arm_name(strata: Sequence[str]) -> str:
    """The column of the arm gives way to a stratum's, so that no user's column is renamed."""
    return _free(c.ARM.name, "trial_", strata)


def _free(name: str, prefix: str, taken: Sequence[str]) -> str:
    while name in map(str.casefold, taken):
        name = prefix + name
    return name


def published_id(columns: Sequence[str], strata: Sequence[str]) -> UnitId:
    """From the study's id columns, and the published names of the strata."""
    names = published_names(columns, "unit_", beside=strata)
    return names[0] if len(names) == 1 else names or None


def id_columns(unit_id: UnitId) -> list[str]:
    return [unit_id] if isinstance(unit_id, str) else unit_id or []


def published_names(
    columns: Sequence[str], prefix: str = "stratum_", *, beside: Sequence[str] = ()
) -> list[str]:
    """Users' column names, with `prefix` before any that clashes with the table's others."""
    others = _RESERVED | {name.casefold() for name in beside}
    taken = others | {name.casefold() for name in columns}
    names = []
    for name in columns:
        if name.casefold() in others:
            while name.casefold() in taken:
                name = prefix + name
            taken.add(name.casefold())
        names.append(name)
    return names
