"""Before anything is fitted: refuse or name the covariates that cannot be what they claim."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from poc_core.counts.cells import UNITS, Cells
from poc_core.errors import InputError
from poc_core.inference.association import bands, p_unrelated
from poc_core.inference.giveaways import Target, Values, is_serial
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Role
from poc_core.models.rows import Rows
from poc_core.records.allocation.declared import contradiction
from poc_core.records.allocation.draws import allows_for, arm_draws, has_arm, strata_codes
from poc_core.records.recipe import Recipe
from poc_core.records.rows.coding import Coding
from poc_core.runner import Runner, Threads
from poc_core.stages.columns import Column, columns_of
from poc_core.stages.covariates import Covariates
from poc_core.study.design import Design
from poc_core.study.spec import Study
from poc_core.tuning import COPIED, TELLING, TEST_LEVEL

MANY_BLANKS = 0.05

_BANDS = 10


def screen(
    design: Design, labels: pl.DataFrame, covariates: Covariates, runner: Runner
) -> list[str]:
    """Notes on the doubtful ones. Raises `InputError` for those that would give a wrong answer."""
    study, records = design.study, covariates.records
    problems: dict[str, str] = {}
    notes: list[str] = []
    for role in (role for role in study.sources if role != "population"):
        rows = covariates.sample(role, study.axes[::2][-1], runner)[0].rows
        columns = [c for c in columns_of(records.coding, rows.features) if not c.is_stratum]
        source = _Source(study, role, rows, columns)
        found = [*source.ids(), *source.copies()]
        if role == "trial":
            found += source.arm_predictors(records.parts[role][0].recipe, labels)
        for name, problem in found:
            problems.setdefault(name, f"covariates: in the {role}, {problem}")
        notes += source.telling()
        if role == "registry" and design.assumed and design.assumed.setting.unconfounded:
            notes += source.blanks()
    if problems:
        raise InputError(*problems.values())
    return notes


def screen_rows(study: Study, role: Role, rows: Rows, coding: Coding) -> None:
    """As much of that as needs no treatment."""
    columns = [column for column in columns_of(coding, rows.features) if not column.is_stratum]
    source = _Source(study, role, rows, columns)
    if problems := dict([*source.copies(), *source.ids()]):
        raise InputError(*(f"covariates: in the {role}, {each}" for each in problems.values()))


@dataclass(frozen=True)
class _Source:
    """A problem comes with the name of its covariate."""

    study: Study
    role: Role
    rows: Rows
    columns: list[Column]

    @property
    def cells(self) -> Cells:
        return self.rows.cells

    def ids(self) -> Iterator[tuple[str, str]]:
        records = self.cells.n.astype(np.float64)
        for column in self.columns:
            if column.kind == "number" and is_serial(column.values, records):
                yield column.name, (
                    f"{column.name!r} holds whole numbers that next to never repeat, like an id or "
                    "a row number. Remove it. If it is a rank, make it a fraction in [derive]."
                )  # fmt: skip

    def copies(self) -> Iterator[tuple[str, str]]:
        """With such a covariate every treatment would seem to change nothing."""
        for name, left in self._left_of_outcome(self._records > 0).items():
            if left < COPIED[self._kind]:
                yield name, (
                    f"{name!r} alone gives away {self.study.outcome.column!r}, whatever the "
                    "treatment, so no treatment could show an effect. Remove it: a covariate must "
                    "be measured before treatment. If it was, derive the change as the outcome."
                )  # fmt: skip

    def arm_predictors(self, recipe: Recipe, labels: pl.DataFrame) -> Iterator[tuple[str, str]]:
        """A trial is weighed by its declared chances, which such a covariate shows to be wrong."""
        is_drawn = has_arm(recipe, self.cells)
        cells = self.cells.take(is_drawn)
        draws = arm_draws(recipe, cells, strata_codes(recipe, cells, labels))
        free = [column for column in self.columns if not allows_for(recipe, column.name)]
        for column in free if is_drawn.any() else ():
            values = column.values[is_drawn]
            codes = values if column.kind == "label" else bands(values, _BANDS, cells.n)
            if (p := len(free) * p_unrelated(*draws.merged(codes))) < TEST_LEVEL:
                yield (
                    column.name,
                    contradiction(recipe, f"{column.name!r} predicts", p, [column.name]),
                )

    def telling(self) -> Iterator[str]:
        """A baseline measurement may rightly predict this well, so it is only named."""
        treatment, outcome = self.study.pair
        if treatment not in self.cells.codes:
            return
        taken, named = self.cells.codes[treatment], dict[str, str]()
        for code, label in enumerate(self.study.variable(treatment).labels):
            for name, left in self._left_of_outcome(taken == code).items():
                if left < TELLING[self._kind]:
                    named.setdefault(name, f"{outcome!r} where {treatment} = {label}")
        if self.role == "registry":
            left_of = self._left(taken, ~self.cells.is_blank([treatment]), is_number=False)
            named |= {name: repr(treatment) for name, x in left_of.items() if x < COPIED["levels"]}
        for name, what in named.items():
            yield (
                f"In the {self.role}, the covariate {name!r} alone all but determines {what}. If "
                "it was measured after the treatment began, the answers are wrong: remove it."
            )

    def blanks(self) -> Iterator[str]:
        units = self.cells.sums(UNITS)
        for column in self.columns:
            if (share := units[column.is_blank].sum() / units.sum()) >= MANY_BLANKS:
                yield (
                    f"The covariate {column.name!r} is blank for {share:.0%} of the registry. A "
                    'blank is taken as a value, so "unconfounded" also assumes that what it hides '
                    "did not sway the treatment."
                )

    @property
    def _kind(self) -> str:
        return "number" if self.study.outcome.range else "levels"

    @lazy
    def _records(self) -> Floats:
        """With clusters one row of each, since its units may share a covariate and an outcome."""
        if (cluster := self.cells.cluster) is None:
            return self.cells.n.astype(np.float64)
        order, records = np.random.default_rng(0).permutation(len(cluster)), np.zeros(len(cluster))
        records[order[np.unique(cluster[order], return_index=True)[1]]] = 1
        return records

    def _left_of_outcome(self, among: Flags) -> dict[str, float]:
        name, cells = self.study.outcome.column, self.cells
        values = cells.codes[name] if cells.values is None else cells.values
        return self._left(values, among & ~cells.is_blank([name]), is_number=self._kind == "number")

    def _left(self, values: Values, among: Flags, *, is_number: bool) -> dict[str, float]:
        """For each covariate, the share of the values' variance that it leaves."""
        among = among & (self._records > 0)
        if not (target := Target.of(values[among], self._records[among], is_number=is_number)):
            return {}

        def left(column: Column) -> tuple[str, float]:
            is_ordered = column.kind != "label"
            return column.name, target.unexplained(column.codes[among], is_ordered=is_ordered)

        return dict(Threads().map("", left, self.columns))
