"""A learned rule's leaves, in words and in SQL, with answers from records that did not shape it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from poc_core.model import Estimate, Floats, Ints
from poc_core.models.features import Features
from poc_core.quoting import literal, quoted
from poc_core.records import Coding
from poc_core.records.rows.coding import LabelCoding, NumberCoding
from poc_core.schemas.columns import QUERY, SUBGROUP
from poc_core.selection.tree import Condition, Tree
from poc_core.stages.frames import answer_frame
from poc_core.stages.selecting.spool import UNITS

_FEW_VALUES = 12
_LEAST_GIVEN = 0.005
"""A leaf has an action in the SQL if this share of its units get it."""


@dataclass(frozen=True)
class Describer:
    coding: Coding
    values: Sequence[Floats]
    """Those that each number takes, with NaN if it is ever blank."""

    @classmethod
    def of(cls, coding: Coding | None, features: Features | None) -> "Describer":
        assert coding
        assert features is not None
        numbers = zip(features.numbers.T, coding.numbers, strict=True)
        return cls(coding, [np.unique(x).astype(np.float64) + each.origin for x, each in numbers])

    def __call__(self, leaf: Sequence[Condition]) -> tuple[str, str]:
        """In words, which fit the units that were seen, and in SQL, which fits any."""
        numbers, labels = self.coding.numbers, self.coding.labels
        found = [
            _of_number(each, numbers[each.column], self.values[each.column])
            if each.column < len(numbers)
            else _of_label(each, labels[each.column - len(numbers)])
            for each in leaf
        ]
        words, sql = zip(*found or [("everyone", "TRUE")], strict=True)
        return " and ".join(words), " AND ".join(sql)


@dataclass(frozen=True)
class Leaves:
    tree: Tree
    described: Describer
    actions: Sequence[str]
    units: Floats
    given: Floats
    """The selection's tally in the leaves."""

    def table(self, answers: dict[str, Estimate], records: Ints) -> pl.DataFrame:
        words, sql = zip(*map(self.described, self.tree.leaves), strict=True)
        known = np.arange(1, len(words) + 1), words, sql, self.units.round().astype(np.int64)
        labels = pl.DataFrame(dict(zip((column.name for column in SUBGROUP), known, strict=True)))
        given = dict(zip(self.actions, self.given[UNITS].round(), strict=True))
        selected = np.array([given.get(name, self.units * np.nan) for name in answers]).T.ravel()
        return answer_frame(labels, QUERY.name, list(answers), list(answers.values())).with_columns(
            units_selected=pl.Series(selected, nan_to_null=True).cast(pl.Int64),
            records=records.repeat(len(answers)),
        )

    @property
    def sql(self) -> str:
        """Names each unit's action, as an entry of [selection.compare] does."""
        leaves = zip(self.tree.leaves, self.given[UNITS].T, self.units, strict=True)
        cases = [
            f"WHEN {self.described(leaf)[1]} THEN {literal(self.actions[given.argmax()])}"
            for leaf, given, units in leaves
            if given.max() > _LEAST_GIVEN * units
        ]
        return f"CASE {' '.join(cases)} END" if cases else "NULL"


def _of_number(condition: Condition, column: NumberCoding, values: Floats) -> tuple[str, str]:
    name, is_date, words, tests = quoted(column.name), column.kind == "date", [], []
    relations = (">", "after" if is_date else "over"), ("<=", "up to" if is_date else "at most")
    for (relation, word), end in zip(relations, (condition.low, condition.high), strict=True):
        if np.isfinite(end):
            shown = str(np.datetime64(int(end), "D")) if is_date else f"{end:.12g}"
            words.append(f"{word} {shown}")
            tests.append(f"{name} {relation} {f'DATE {literal(shown)}' if is_date else shown}")
    inside = values[(values > condition.low) & (values <= condition.high)]
    if len(inside) == 1 and len(values) <= _FEW_VALUES and not is_date:
        words = [f"is {inside[0]:.7g}"]
    text, sql = f"{column.name} {', '.join(words)}", " AND ".join(tests)
    if not condition.or_blank:
        return text, sql
    if np.isnan(values[-1]):
        text = f"{text} (or blank)" if len(inside) else f"{column.name} is blank"
    return text, f"({sql} OR {name} IS NULL)"


def _of_label(condition: Condition, column: LabelCoding) -> tuple[str, str]:
    name, has_blank = quoted(column.name), column.blank in condition.levels
    labels = [column.labels[code] for code in condition.levels if code < column.blank]
    named = " or ".join([*labels, *["blank"] * has_blank])
    among = f"IN ({', '.join(map(literal, labels))})"
    if condition.is_among:
        tests = [f"{name} {among}"] * bool(labels) + [f"{name} IS NULL"] * has_blank
    elif has_blank:
        tests = [f"{name} NOT {among}" if labels else f"{name} IS NOT NULL"]
    else:
        tests = [f"{name} NOT {among}", f"{name} IS NULL"]
    sql = f"({' OR '.join(tests)})" if tests[1:] else tests[0]
    return f"{column.name} is {'' if condition.is_among else 'not '}{named}", sql
