"""The kinds of query that a study can hold, each ready for the engine."""

from collections.abc import Iterable, Mapping
from typing import Literal

from poc_core.bounds.planner import BoundedQuery
from poc_core.bounds.query import Quotient, Setting
from poc_core.bounds.quotients import BoundedQuotient
from poc_core.inference.quotients import combined
from poc_core.model import Estimate
from poc_core.study.queries.algebra import Term

Compiled = BoundedQuery | BoundedQuotient


def compiled(name: str, query: Term, setting: Setting, method: str = "sharp") -> Compiled:
    if isinstance(query, Quotient):
        return BoundedQuotient(name, query, setting, method)
    return BoundedQuery(name, query, setting, method)


def plain_parts(queries: Iterable[Compiled]) -> list[BoundedQuery]:
    """What must be answered in order to answer these."""
    return [
        part
        for each in queries
        for part in (each.rays if isinstance(each, BoundedQuotient) else [each])
    ]


def assembled(queries: Iterable[Compiled], parts: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """Their estimates, from those of their `plain_parts`."""
    return {
        each.name: combined(each.fan, [parts[ray.name] for ray in each.rays])
        if isinstance(each, BoundedQuotient)
        else parts[each.name]
        for each in queries
    }


def kinds_of(queries: Iterable[Compiled]) -> dict[str, Literal["risk_difference", "quotient"]]:
    """For those that are read in a way of their own."""
    return {
        each.name: "quotient" if isinstance(each.query, Quotient) else "risk_difference"
        for each in queries
        if isinstance(each.query, Quotient) or each.query.is_risk_difference
    }
