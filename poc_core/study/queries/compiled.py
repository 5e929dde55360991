"""The kinds of query that a study can hold, each ready for the engine."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from poc_core.bounds.planner import BoundedQuery
from poc_core.bounds.query import Query, Quotient, Setting
from poc_core.bounds.quotients import BoundedQuotient
from poc_core.counts.bands import Cuts
from poc_core.errors import InputError
from poc_core.inference.quotients import combined
from poc_core.model import Estimate
from poc_core.study.queries.bands import Banded
from poc_core.study.queries.parse import Asked
from poc_core.study.spec import Outcome


@dataclass(frozen=True)
class BandedQuery:
    """Its bands follow the values that occur, so it is compiled once those are counted."""

    name: str
    query: Banded
    setting: Setting

    def setting_on(self, cuts: Cuts) -> Setting:
        return replace(self.setting, n=2 * len(cuts) + 1, is_banded=True)

    def on(self, cuts: Cuts) -> "Compiled":
        return compiled(self.name, self.query.on(cuts), self.setting_on(cuts))


Compiled = BoundedQuery | BoundedQuotient | BandedQuery


def compiled(name: str, query: Asked, setting: Setting, method: str = "sharp") -> Compiled:
    if isinstance(query, Query):
        return BoundedQuery(name, query, setting, method)
    if method != "sharp":
        kind = "a quotient" if isinstance(query, Quotient) else "a numeric outcome's order"
        raise InputError(f'method = "{method}" has no theorem for {kind}. Use "sharp".')
    if isinstance(query, Quotient):
        return BoundedQuotient(name, query, setting)
    if query.condition and query.condition.comparisons:
        raise InputError("a condition cannot compare two numeric outcomes.")
    found = BandedQuery(name, query, setting)
    found.on(query.cuts)  # whatever is wrong with it shows before any record is read
    return found


def plain_parts(queries: Iterable[Compiled]) -> list[BoundedQuery]:
    """What must be answered in order to answer these. Those on bands need other counts."""
    return [
        part
        for each in queries
        if not isinstance(each, BandedQuery)
        for part in (each.rays if isinstance(each, BoundedQuotient) else [each])
    ]


def assembled(queries: Iterable[Compiled], parts: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """Their estimates, from those of their `plain_parts`."""
    return {
        each.name: combined(each.fan, [parts[ray.name] for ray in each.rays])
        if isinstance(each, BoundedQuotient)
        else parts[each.name]
        for each in queries
        if not isinstance(each, BandedQuery)
    }


def kinds_of(
    queries: Iterable[Compiled], outcome: Outcome
) -> dict[str, Literal["risk_difference", "quotient"]]:
    """For those that are read in a way of their own."""
    terms = {
        each.name: each.query.term if isinstance(each, BandedQuery) else each.query
        for each in queries
        if not (outcome.range and isinstance(each, BoundedQuery))  # those are of its means
    }
    return {
        name: "quotient" if isinstance(term, Quotient) else "risk_difference"
        for name, term in terms.items()
        if isinstance(term, Quotient) or term.is_risk_difference
    }
