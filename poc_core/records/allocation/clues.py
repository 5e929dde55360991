"""Columns that the study leaves out and that predict the arm: each hints at a key to declare."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from poc_core.inference.association import Draws, bands, p_unrelated
from poc_core.model import Ints, combined
from poc_core.quoting import as_toml
from poc_core.records.allocation.declared import chance
from poc_core.records.allocation.draws import arm_draws, codes_of
from poc_core.records.allocation.sample import samples, spare_columns
from poc_core.records.cleaning.levels import declared_levels
from poc_core.records.cleaning.values import as_dates, is_blank
from poc_core.records.locating import locate
from poc_core.records.recipe import Recipe, recipe_for
from poc_core.study.design import columns_to_count
from poc_core.study.labels import key_of, keys_of, match_keys
from poc_core.study.spec import Study
from poc_core.tuning import TEST_LEVEL

MOST_CLUES = 10

_BANDS = 10
_MOSTLY = 0.9
_OTHERWISE = "If it was recorded after allocation, it needs no declaring."


def clues(study: Study, effects: Iterable[str] = ()) -> list[str]:
    """Advice, from a sample of a trial whose records are known to be readable.

    The treatment's known `effects` predict the arm as they should.
    """
    if not (study.trial and study.treatment):
        return []
    recipe = recipe_for(study, "trial", columns_to_count(study, None)["trial"])
    parts = locate(study, recipe).parts
    ends = (name for part in (parts[0], parts[-1]) for name in spare_columns(recipe, part))
    expected = keys_of(effects)
    ends = (name for name in ends if key_of(name) not in expected)
    spare, found = list(dict.fromkeys(ends)), list[tuple[float, str]]()
    for sample in samples(recipe, parts, spare) if recipe.arm else ():
        draws = arm_draws(recipe, sample.cells, sample.counted)
        for text in sample.spare if len(draws.block) else ():
            found += _Column(recipe, draws, text.str.strip_chars(), len(spare)).clue()
    advice = [text for _, text in sorted(found, key=lambda clue: clue[0])]
    more = len(advice) - MOST_CLUES
    return advice[:MOST_CLUES] + [f"{more} more column(s) predict the arm."] * (more > 0)


@dataclass(frozen=True)
class _Column:
    recipe: Recipe
    draws: Draws
    text: pl.Series
    multiplicity: int
    """How many columns are tried."""

    def clue(self) -> Iterator[tuple[float, str]]:
        """Its p-value and the advice, if it predicts the arm by its labels or by their order."""
        name, labels = self.text.name, codes_of(match_keys(self.text))
        dates = self._mostly(as_dates(self.text, lambda first, second: first.fill_null(second)))
        numbers = self._mostly(self.text.str.replace(",", ".").cast(pl.Float64, strict=False))
        order = numbers if dates is None else dates.to_physical().cast(pl.Float64)
        if dates is not None and (p := self._p(codes_of(dates.dt.truncate("1mo")))) < TEST_LEVEL:
            derive = f"STRFTIME({as_toml(name)}, '%Y-%m')"
            yield p, (
                f"The month of {name!r} predicts the arm ({chance(p)}). If allocation changed over "
                f"time, derive month = {as_toml(derive)} and declare {self._declaring('month')}."
            )  # fmt: skip
        elif (p := self._p(labels)) < TEST_LEVEL:
            yield p, self._by_label(labels, p)
        elif order is not None and (p := self._p(bands(order.to_numpy(), _BANDS))) < TEST_LEVEL:
            yield p, self._by_order(p, is_id=dates is None and _is_id(order))

    def _p(self, codes: Ints) -> float:
        return 3 * self.multiplicity * p_unrelated(self.draws, codes)

    def _mostly(self, typed: pl.Series) -> pl.Series | None:
        filled = self.text.filter(~is_blank(self.text))
        return typed if typed.count() > _MOSTLY * len(filled) else None

    def _by_label(self, labels: Ints, p: float) -> str:
        name, arm, block = self.text.name, self.draws.category, self.draws.block
        is_copy = _combinations(labels, arm) == _combinations(arm)
        is_implied = _combinations(labels, arm, block) == _combinations(arm, block) < len(arm) / 10
        if is_copy or is_implied:
            how = "only repeats the arm" if is_copy else "follows from the arm and the allocation"
            return f"Column {name!r} {how}, so it needs no declaring."
        if _combinations(labels, arm) == _combinations(labels):
            return (
                f"Units that agree in {name!r} always share an arm. If they were randomized "
                f"together, declare cluster = {as_toml(name)}. If it only spells out the arm, "
                "such as a dose, it needs no declaring."
            )
        found = (
            f"Column {name!r} predicts the arm ({chance(p)}). If allocation depended on it, "
            f"declare {self._declaring(name)}."
        )
        if self._agreement() > 0.5:
            return (
                f"{found} If it is the arm as randomized, declare assigned = {as_toml(name)}. If "
                "it is the treatment taken, make it the [treatment], with the arm in `assigned`."
            )
        numbers = self.text.cast(pl.Float64, strict=False).fill_null(0)
        if numbers.is_between(0, 1, "right").all():
            return f"{found} If it is the chance of the arm, declare propensity = {as_toml(name)}."
        return f"{found} {_OTHERWISE}"

    def _by_order(self, p: float, *, is_id: bool) -> str:
        name = self.text.name
        if is_id:
            return (
                f"Column {name!r} looks like an id, and its order predicts the arm ({chance(p)}). "
                "If the ids follow enrolment, allocation changed over time: name the waves in "
                "`randomized_by`. If they were given out arm by arm, it needs no declaring."
            )
        return (
            f"Column {name!r} predicts the arm ({chance(p)}). If allocation depended on it, band "
            "it in [derive] and name the bands in `randomized_by`, or declare `propensity`. "
            + _OTHERWISE
        )

    def _agreement(self) -> float:
        """The share of units for whom it names their own arm. 0 unless it names nothing else."""
        arm = self.recipe.arm_variable
        named = declared_levels(arm, self.text, keep_case=False).codes
        if ((named == arm.blank) & ~is_blank(self.text).to_numpy()).any():
            return 0.0
        return float(np.average(named == self.draws.category, weights=self.draws.units))

    def _declaring(self, name: str) -> str:
        if "propensity" in self.recipe.quantities:
            return "a `propensity` that allows for it"
        return f"randomized_by = {as_toml([*(self.recipe.randomized_by or ()), name])}"


def _combinations(*columns: Ints) -> int:
    return int(combined(*columns).max()) + 1


def _is_id(numbers: pl.Series) -> bool:
    seen = numbers.drop_nulls()
    return seen.n_unique() == len(numbers) and (seen == seen.round()).all()
