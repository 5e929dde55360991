"""Test a graph against its own records: nodes that it separates must be independent."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

import networkx as nx
import numpy as np
import polars as pl

from poc_core.counts.cells import MASS, Cells
from poc_core.errors import listed
from poc_core.inference.independence import Dependence, dependence
from poc_core.model import Flags, Floats, Ints, Variable, combined, sums
from poc_core.plans.graph import unjoined
from poc_core.plans.model import BLANK, Column
from poc_core.results.manifest import Independence, Independences
from poc_core.stages.plans.nodes import column_of, stratum_column
from poc_core.study.plans.graph import StudyGraph
from poc_core.tuning import TEST_LEVEL

MOST_TESTS, MOST_NOTES = 200, 5

MOST_EVENTS = 6
"""Of a node's levels, the commonest so many are tested."""


def tested_independences(graph: StudyGraph, cells: Cells, labels: pl.DataFrame) -> Independences:
    """For each pair of nodes with no arrow between them, under one minimal separating set."""
    records = _Records.of(graph, cells.take(~cells.is_absent), labels)
    nodes = [name for name in graph.diagram.observed if name in records.columns]
    implied = list(
        islice(implied_by(graph, nodes, records.exact, graph.study.covariates), MOST_TESTS)
    )
    found = [records.test(*each) for each in implied]
    # With models, half of the level is kept for the tests that need them.
    tests = sum(each is not None for each in found) * (1 + graph.study.is_modelled)
    entries = [entry(*each, result, tests) for each, result in zip(implied, found, strict=True)]
    return collected(graph, entries, nodes)


def collected(graph: StudyGraph, entries: list[Independence], nodes: list[str]) -> Independences:
    """`nodes` are those that were looked at. A covariate is a parent of every other."""
    nodes = [*nodes, *graph.study.covariates]
    return Independences(
        level=TEST_LEVEL,
        implied=sorted(entries, key=lambda each: 2 if each["p"] is None else each["p"]),
        nodes_left_out=[name for name in graph.diagram.observed if name not in nodes]
        if any(unjoined(graph.causal.dag, graph.diagram.observed))
        else [],
    )


def independence_notes(implied: list[Independence]) -> Iterator[str]:
    contradicted = [each for each in implied if each["status"] == "contradicted"]
    for each in contradicted[:MOST_NOTES]:
        yield (
            f"The records contradict the graph, by which {each['text']} (p < {TEST_LEVEL:g}). An "
            "arrow or a common cause is missing, so plans and effects may be wrong."
            + " Blanks that depend on these nodes could also explain it."
            * each["blanks_could_explain"]
        )
    if more := len(contradicted[MOST_NOTES:]):
        yield f"They contradict {more:,} more of its independences, which the manifest lists."


def implied_by(
    graph: StudyGraph, nodes: list[str], exact: set[str], held: Collection[str] = ()
) -> Iterator[tuple[str, str, list[str]]]:
    """Each set has the `held` nodes, and if it can, only `exact` ones, which can be held fixed."""
    dag, recorded = graph.causal.dag, set(graph.causal.observed)
    for pair in unjoined(dag, nodes):
        for allowed in (recorded.intersection([*exact, *held]), recorded):
            given = nx.find_minimal_d_separator(
                dag, *pair, included=recorded.intersection(held), restricted=allowed - set(pair)
            )
            if given is not None:
                yield *pair, sorted({*given, *graph.study.covariates})
                break


def entry(
    left: str, right: str, given: list[str], found: Dependence | None, tests: int
) -> Independence:
    p = min(1.0, found.p * tests) if found else None
    is_contradicted = p is not None and p < TEST_LEVEL
    return Independence(
        left=left,
        right=right,
        given=given,
        text=f"{left!r} and {right!r} are independent" + f" given {listed(given)}" * bool(given),
        status="contradicted" if is_contradicted else "consistent" if found else "untested",
        p=p if p is None else float(f"{p:.3g}"),
        blanks_could_explain=bool(
            found and is_contradicted and found.p_despite_blanks * tests >= TEST_LEVEL
        ),
    )


@dataclass(frozen=True)
class _Records:
    cells: Cells
    columns: dict[str, Column]
    ordered: set[str]
    """The columns whose codes are in the order of numbers."""
    exact: set[str]
    """Those that can be held fixed."""
    within: list[str]
    """The strata columns that are no nodes, within which the graph is taken to hold."""

    @classmethod
    def of(cls, graph: StudyGraph, cells: Cells, labels: pl.DataFrame) -> "_Records":
        study, columns = graph.study, {name: column_of(cells, name) for name in cells.variables}
        within = [name for name in study.strata if name not in graph.strata]
        for name in study.strata:
            _, column = stratum_column(study, labels, name)
            columns[name] = Column(column.codes[cells.stratum], column.levels)
        ordered = {name for name, variable in cells.variables.items() if _is_ordered(variable)}
        exact = columns.keys() - {name for name in cells.variables if name not in cells.codes}
        return cls(cells, columns, ordered, exact, within)

    def test(self, left: str, right: str, given: list[str]) -> Dependence | None:
        """On the records that are complete in these columns."""
        if not self.exact.issuperset(given):
            return None
        held = [self.columns[name] for name in (*given, *self.within)]
        pair = [self.columns[name] for name in (left, right)]
        is_complete = np.all([column.codes != BLANK for column in (*held, *pair)], axis=0)
        cells = self.cells.take(is_complete)
        group = combined(0 * cells.stratum, *(column.codes[is_complete] for column in held))
        lefts, rights = (
            _events(self.columns[name].codes[is_complete], cells.sums(MASS), name in self.ordered)
            for name in (left, right)
        )
        blank = float(self.cells.sums(MASS)[~is_complete].sum())
        return dependence(cells, group, lefts, rights, blank)


def _is_ordered(variable: Variable) -> bool:
    first = pl.Series(variable.keys[:3], dtype=pl.String).cast(pl.Float64, strict=False)
    return bool(variable.range) or not first.has_nulls()


def _events(codes: Ints, mass: Floats, is_ordered: bool) -> list[Flags]:
    """Having one of the commonest levels, or a number below a quartile."""
    totals = sums(codes, mass, codes.max(initial=0) + 1)
    levels = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    if len(levels) <= 2:
        return [codes == level for level in levels[1:]]
    if not is_ordered:
        return [codes == level for level in levels[:MOST_EVENTS]]
    cuts = np.unique(np.searchsorted(totals.cumsum(), totals.sum() * np.array([0.25, 0.5, 0.75])))
    common = levels[:MOST_EVENTS] if len(levels) <= MOST_EVENTS else levels[:1]
    return [*(codes <= cut for cut in cuts), *(codes == level for level in common)]
