"""From a source's rows to the units that plans read, and the truth of conditions on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from poc_core.errors import InputError
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Variable
from poc_core.models.features import Features
from poc_core.models.rows import Folded, Rows
from poc_core.models.units import Units
from poc_core.records.cleaning.covariates import SMALL
from poc_core.records.rows.coding import Coding, LabelCoding, NumberCoding
from poc_core.study.domain import Domain
from poc_core.study.labels import as_number, key_of, keys_of
from poc_core.study.plans import conditions
from poc_core.study.plans.compile import PlanSet
from poc_core.study.plans.conditions import FALSE, TRUE, UNKNOWN, Truth
from poc_core.study.plans.rules import Codebook
from poc_core.study.plans.syntax import Comparison, Condition
from poc_core.study.spec import Study


@dataclass(frozen=True)
class ModelledNodes:
    study: Study
    coding: Coding
    """The covariates and strata, and then the nodes."""
    baseline: tuple[str, ...]
    """What every history starts with."""
    numeric: tuple[str, ...]
    coded: tuple[str, ...]
    applies: Mapping[str, Condition]
    needed: tuple[str, ...]
    """The nodes of some formula."""
    utilities: Floats

    @classmethod
    def of(cls, study: Study, plans: PlanSet, coding: Coding, sample: Rows) -> Self:
        known = sample.features.names
        variables = sample.cells.variables
        coded = [name for name in variables if name not in (*known, study.outcome.column)]
        waves = [name for name in coded if key_of(name) in keys_of(study.wave_columns)]
        nodes = sample.nodes.T if sample.nodes is not None else ()
        numbers = [
            NumberCoding(name, "number", _origin(values))
            for name, values in zip(study.numeric_nodes, nodes, strict=True)
        ]
        labels = [
            LabelCoding(name, each.labels, each.keys, study.keeps_case(name), is_stratum=False)
            for name, each in variables.items()
            if name in coded
        ]
        steps = (step for question in plans.questions.values() for step in question.steps)
        return cls(
            study,
            Coding((*coding.numbers, *numbers), (*coding.labels, *labels)),
            (*known, *waves),
            tuple(study.numeric_nodes),
            tuple(coded),
            {
                node: when
                for node, when in plans.applies.items()
                if node in (*coded, *study.numeric_nodes)
            },
            tuple(dict.fromkeys(step.column for step in steps if step.column not in known)),
            plans.utilities,
        )

    def only(self, names: Sequence[str]) -> Coding:
        """To go with `Features.only`."""
        numbers, labels = self.coding.numbers, self.coding.labels
        return Coding(
            tuple(each for each in numbers if each.name in names),
            tuple(each for each in labels if each.name in names),
        )

    @lazy
    def codebook(self) -> Codebook:
        labels = self.coding.labels
        return Codebook(self.study, {c.name: Variable(c.name, c.labels, c.keys) for c in labels})

    def domain(self, name: str) -> Domain:
        return self.codebook[name]

    def units(self, records: Folded) -> Units:
        rows, cells = records.rows, records.rows.cells
        nodes = rows.nodes.T.copy() if rows.nodes is not None else ()
        exact = dict(zip(self.numeric, nodes, strict=True))
        blank = {name: np.isnan(values) for name, values in exact.items()}
        blank |= {name: cells.is_blank([name]) for name in self.coded}
        units = Units(
            self._features(rows, exact), exact, cells, records.fold, self._outcomes(rows), blank
        )
        for node, condition in self.applies.items():
            self._confine(units, node, self.truth(units, condition))
        if self.study.missing == "drop":
            outcome = self.study.outcome.column
            return replace(units, dropped={**blank, outcome: cells.is_blank([outcome])})
        self._refuse_blanks(blank)
        return units

    def _features(self, rows: Rows, exact: Mapping[str, Floats]) -> Features:
        given, coding = rows.features, self.coding
        nodes = zip(coding.numbers[given.numbers.shape[1] :], exact.values(), strict=True)
        numbers = [each.apply(values) for each, values in nodes]
        return Features(
            np.column_stack([given.numbers, *numbers]),
            np.column_stack([given.labels, *(rows.cells.codes[name] for name in self.coded)]),
            tuple(each.other + 1 for each in coding.labels),
            (*(each.name for each in coding.numbers), *(each.name for each in coding.labels)),
        )

    def _outcomes(self, rows: Rows) -> Floats:
        """The payoff; then, of three levels or more, whether it is each but the first."""
        worth, values = self.utilities, rows.cells.values
        if values is not None:
            return np.asarray((values[None] - worth.min()) / np.ptp(worth))
        readings = np.vstack([(worth - worth.min()) / np.ptp(worth), np.eye(len(worth))[1:]])
        readings = np.pad(readings, [(0, 0), (0, 1)], constant_values=np.nan)
        return readings[
            : 1 if len(worth) == 2 else None, rows.cells.codes[self.study.outcome.column]
        ]

    def _confine(self, units: Units, node: str, applies: Truth) -> None:
        """In place: the node is absent where it does not apply, and blank where it may not."""
        features, is_blank = units.features, units.dropped[node]
        at = features.names.index(node)
        is_blank[:] = (is_blank & (applies == TRUE)) | (applies == UNKNOWN)
        if node in units.exact:
            units.exact[node][applies != TRUE] = features.numbers[applies != TRUE, at] = np.nan
        else:
            codes, levels = features.labels[:, at - features.numbers.shape[1]], units.levels(node)
            codes[is_blank], codes[applies == FALSE] = levels, levels + 1

    def _refuse_blanks(self, blank: Mapping[str, Flags]) -> None:
        """A blank could belong to any history, and a model gives no bound on how many fit one."""
        problems = [
            f"graph: the node {name!r} has blanks, and with models only a blank outcome can be "
            'bounded. Set missing = "drop" if they fall at random given the history, say where the '
            "node exists in [graph] `applies`, or give them a value under [derive]."
            for name in self.needed
            if blank[name].any()
        ]
        if problems:
            raise InputError(*problems)

    def truth(self, units: Units, condition: Condition) -> Truth:
        return conditions.truth(condition, partial(self.test, units, strata_are_known=False))

    def test(self, units: Units, comparison: Comparison, *, strata_are_known: bool = True) -> Truth:
        """No comparison holds with an absent node. A blank leaves it open, unless in a stratum."""
        name = comparison.column
        if name in units.exact:
            found = conditions.of_numbers(comparison, units.exact[name])
            return np.where(np.isnan(units.exact[name]) & ~units.dropped[name], FALSE, found)
        if (at := units.features.names.index(name)) < len(self.coding.numbers):
            return self._of_covariate(comparison, units.features.numbers[:, at], at)
        meets = np.where(self.codebook.meets(comparison), TRUE, FALSE)
        if not (strata_are_known and name in self.study.strata):
            meets[-1] = UNKNOWN
        other = FALSE if name in self.coded else UNKNOWN
        return np.asarray(np.append(meets, other).astype(np.int8)[units.codes(name)])

    def _of_covariate(self, comparison: Comparison, rounded: NDArray[np.float32], at: int) -> Truth:
        """A value that was rounded to the same feature as a threshold is that threshold."""
        column = self.coding.numbers[at]
        thresholds = [as_number(key_of(label)) for label in comparison.labels]
        if column.kind == "date" or np.isnan(thresholds).any():
            raise InputError(
                f"the covariate {column.name!r} holds {column.kind}s, and a rule compares only "
                "numbers with numbers. Put the test in a column under [derive]."
            )
        values = rounded.astype(np.float64) + column.origin
        for threshold in thresholds:
            values[rounded == column.apply(np.array(threshold))] = threshold
        return conditions.of_numbers(comparison, values)


def _origin(values: Floats) -> float:
    """As a covariate's, so that large numbers keep their differences in single precision."""
    known = values[~np.isnan(values)]
    return float(int(np.clip(0, known.min(), known.max()) / SMALL) * SMALL) if len(known) else 0.0
