"""Test the independences that counts cannot: those of numbers, and those given numbers."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.stats import rankdata

from poc_core.inference.independence import Dependence, covariance_p
from poc_core.model import Floats, Ints, sums
from poc_core.models.task import Kind
from poc_core.models.units import Units
from poc_core.results.manifest import Independences
from poc_core.runner import Runner
from poc_core.stages.fitting import Models
from poc_core.stages.plans.independences import (
    MOST_TESTS,
    collected,
    entry,
    implied_by,
    independence_notes,
)
from poc_core.stages.plans.modelled.nodes import ModelledNodes
from poc_core.study.plans.graph import StudyGraph

MOST_MODELLED, MOST_ROWS, LEAST_ROWS = 20, 20_000, 100

MOST_EVENTS = 3
"""Of a node's levels, the commonest so many are tested."""


@dataclass(frozen=True)
class ResidualTests:
    """Two nodes are independent given others only if the errors of predicting them are."""

    graph: StudyGraph
    nodes: ModelledNodes
    units: Units
    models: Models
    runner: Runner

    def completed(self, counted: Independences) -> tuple[Independences, list[str]]:
        """With the pairs that the counts left untested, and notes on those."""
        nodes, graph = self.nodes, self.graph
        known = {*nodes.numeric, *nodes.coded, graph.study.outcome.column}
        names = [n for n in graph.diagram.observed if n in known and n not in nodes.baseline]
        entries = {(each["left"], each["right"]): each for each in counted["implied"]}
        done = {pair for pair, each in entries.items() if each["status"] != "untested"}
        every = implied_by(graph, names, set(self.units.features.names), nodes.baseline)
        implied = list(islice((each for each in every if each[:2] not in done), MOST_TESTS))
        found = [
            self._test(*each) if at < MOST_MODELLED else None for at, each in enumerate(implied)
        ]
        tests = 2 * sum(each is not None for each in found)
        new = [entry(*each, result, tests) for each, result in zip(implied, found, strict=True)]
        entries |= {(each["left"], each["right"]): each for each in new}
        seen = [n for n in graph.diagram.observed if n not in counted["nodes_left_out"]]
        return collected(graph, [*entries.values()], [*names, *seen]), [*independence_notes(new)]

    def _test(self, left: str, right: str, given: list[str]) -> Dependence | None:
        units = self.units
        if not set(given) <= set(units.features.names):
            return None
        values, is_complete = [self._values(left), self._values(right)], units.have(given)
        rows = np.flatnonzero(is_complete & ~np.isnan(values).any(axis=0))
        if units.cells.n[rows].sum() < LEAST_ROWS:
            return None
        is_whole = units.have([left, right, *given]).all() and not np.isnan(units.outcomes[0]).any()
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_ROWS)).astype(np.int64)]
        history = [*self.nodes.baseline, *given]
        lefts, rights = (
            self._residuals(name, each[rows], history, rows)
            for name, each in zip((left, right), values, strict=True)
        )
        p = covariance_p(units.cells.take(rows), lefts, rights)
        return None if p is None else Dependence(p, p if is_whole else 1.0)

    def _values(self, name: str) -> Floats:
        """NaN for a blank, and for a number that is absent."""
        units = self.units
        if name in units.exact:
            return units.exact[name]
        if name == self.graph.study.outcome.column:
            return np.asarray(units.outcomes[0])
        return np.where(units.codes(name) == units.levels(name), np.nan, units.codes(name))

    def _residuals(self, name: str, values: Floats, history: list[str], rows: Ints) -> list[Floats]:
        """Of a number's rank, which no outlier can sway, or of having a common level."""
        distinct, codes = np.unique(values, return_inverse=True)
        kind: Kind = "chance" if name in self.nodes.coded or len(distinct) <= 2 else "mean"
        common = np.argsort(-sums(codes, self.units.weights[rows], len(distinct)), kind="stable")
        events = [codes == level for level in common[: min(len(distinct) - 1, MOST_EVENTS)]]
        targets = events if kind == "chance" else [rankdata(values) / len(values)]
        is_row, tasks = np.isin(np.arange(len(self.units)), rows), {}
        for at, target in enumerate(targets):
            whole = np.zeros(len(self.units))
            whole[rows] = target
            tasks[str(at)] = self.units.task(history, is_row, whole, kind)
        models = self.models.fit(self.runner, tasks)
        return [
            task.target - models[at].fitted.predict(task.features, task.fold)[0].clip(0, 1)
            for at, task in tasks.items()
        ]
