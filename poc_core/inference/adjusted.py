"""Queries and tests with covariates: the work on each batch, and what its sums come to."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, product

import numpy as np

from poc_core.bounds.forms import fill_worst
from poc_core.bounds.planner import BoundedQuery
from poc_core.bounds.tolerance import loosened
from poc_core.counts.layout import BLANK
from poc_core.counts.tables import Groups, Tables
from poc_core.inference.answer import Scale
from poc_core.inference.assumptions import Assumed, violations
from poc_core.inference.intervals import of_sums
from poc_core.inference.ledger import Ledger
from poc_core.inference.margins import BETWEEN, SIMPLE
from poc_core.inference.moments import CrossFit, Moments
from poc_core.inference.scores import Scorer, cross_fit
from poc_core.inference.weighting import Weighed, Weighting
from poc_core.model import SIGNS, Flags, Floats, Ints, Range, Role, Statuses, quotient, spans, sums
from poc_core.models.nuisance import Predicted
from poc_core.models.placed import Sampling
from poc_core.models.rows import Folded, Rows
from poc_core.tuning import DISAGREEMENT

_MOST_CELLS = 2**19
"""Of the units' tables, in one batch."""

_PRIOR_RECORDS = 50
"""A stratum with fewer records in the fit keeps more to the models' own weights."""


@dataclass(frozen=True)
class Batch:
    role: Role
    records: Folded
    predicted: Predicted

    @classmethod
    def of(cls, weighting: Weighting, role: Role, records: Folded) -> "Batch":
        return cls(role, records, weighting.nuisance.predict(records.rows.features, records.fold))

    def take(self, is_kept: Flags) -> "Batch":
        if is_kept.all():
            return self
        return Batch(self.role, self.records.take(is_kept), self.predicted.take(is_kept))


Grouping = Callable[[Rows], tuple[Ints, int]]
Terms = Callable[[Rows], Mapping[str, tuple[Floats, Floats]]]
"""By query: what each unit multiplies it by, and then takes off."""


def pieces(sampling: Sampling, role: Role, records: Folded) -> Iterator[tuple[Role, Folded]]:
    """Small enough for a table for each unit."""
    size = max(_MOST_CELLS // sampling.layout.cells, 1)
    for start in range(0, len(records.rows), size):
        yield role, records.take(slice(start, start + size))


@dataclass(frozen=True)
class Adjustment:
    """All that is needed to score any batch of records."""

    weighting: Weighting
    parts: Sequence[tuple[Flags, Assumed]]
    """The strata, by what is assumed of them."""
    extremes: Floats
    calibration: Floats
    """(samples, strata)"""

    def weighed(self, batch: Batch) -> Iterator[tuple[Assumed, Weighed]]:
        for flags, assumed in self.parts:
            if (is_part := flags[batch.records.rows.cells.stratum]).any():
                part, pooled = batch.take(is_part), assumed.setting.unconfounded
                yield (
                    assumed,
                    Weighed(self.weighting, batch.role, part.records, part.predicted, pooled),
                )

    def scorers(
        self, batch: Batch, ledger: Ledger, scale: float = 1.0, grouping: Grouping | None = None
    ) -> Iterator[tuple[Assumed, Scorer]]:
        for assumed, each in self.weighed(batch):
            groups = grouping and grouping(each.batch.rows)
            scorer = Scorer(each, self.calibration, self.extremes, ledger, scale, groups)
            scorer.add_weights()
            yield assumed, scorer

    def tolerating(self, tolerance: float) -> "Adjustment":
        parts = [
            (flags, replace(each, setting=replace(each.setting, tolerance=tolerance)))
            for flags, each in self.parts
        ]
        return replace(self, parts=parts)

    def calibrated(self, sample: Iterable[Batch]) -> "Adjustment":
        """With weights that add up, in each stratum and sample, to the units that it covers."""
        census, target = self.weighting.census, self.weighting.nuisance.sampling.target
        (samples, strata), (wanted, given) = (
            self.calibration.shape,
            np.zeros((2, *self.calibration.shape)),
        )

        def add(total: Floats, each: Weighed, weights: Floats) -> None:
            total += [sums(each.stratum, row, strata) for row in weights / census[each.role].fitted]

        for _, each in (pair for batch in sample for pair in self.weighed(batch)):
            if each.role == target:
                add(wanted, each, each.units * each.overlap[0])
            if each.role == "trial" and each.is_augmented:  # its arms share one total
                weights = quotient(each.units, each.predicted.presence["trial"]) * each.overlap[0]
                add(given, each, weights * (np.arange(samples) < samples - 1)[:, None])
            elif each.role != "population":
                index = Scorer(each, self.calibration, self.extremes, Ledger()).sample
                weights = each.presence / census[each.role].fitted
                given += sums(index, weights, given.size).reshape(given.shape)
        prior = _PRIOR_RECORDS * max(
            (1 - c.fitted) / (c.fitted * c.records) for c in census.values()
        )
        prior = prior if prior > 1e-12 else 0.0
        return replace(self, calibration=quotient(wanted + prior, given + prior))

    def score(
        self,
        queries: Sequence[BoundedQuery],
        batch: Batch,
        ledger: Ledger,
        scale: float = 1.0,
        grouping: Grouping | None = None,
        terms: Terms | None = None,
    ) -> Ledger:
        has_registry = "registry" in self.weighting.census
        for assumed, scorer in self.scorers(batch, ledger, scale, grouping):
            each = scorer.weighed
            own = terms(each.batch.rows) if terms else {}
            for at, query in enumerate(query.under(assumed.setting) for query in queries):
                view = query.view(each.tables)
                for end, bound in enumerate(query.bounds(view, with_forms=True)):
                    knots = list(scorer.scores(bound.forms, bound.best, view, query.space.groups))
                    if query.name in own:
                        times, less = own[query.name]
                        knots = [scorer.combined([(times, knots[0])], -SIGNS[end] * less)]
                    scorer.add_forms((at, end), knots)
                    ledger.totals[at, end, "chosen"] = ledger.totals.get((at, end, "chosen"), 0) + (
                        len(bound.forms) > 1
                    )
                if scorer.units.any():
                    unknown = query.unknown_share(each.recorded, has_registry=has_registry)
                    scorer.add_mean((at, "unknown"), unknown)
        return ledger

    def test(self, batch: Batch, ledger: Ledger) -> Ledger:
        """Score the forms that would show a fault, each under its code in `Findings.fault`."""
        scale, roles = 1 / self.weighting.census[batch.role].fitted, set(self.weighting.census)
        for assumed, scorer in self.scorers(batch, ledger, scale):
            each, first = scorer.weighed, assumed.setting.checks
            every, layout = np.arange(len(each.stratum)), each.sampling.layout
            has_both = {"trial", "registry"} <= roles and not layout.k
            if has_both and not each.pooled:
                groups: Groups = tuple((arm,) for arm in range(layout.m))
                forms = loosened(_inconsistency(each.tables), layout, assumed.setting)
                scorer.add_forms((0, 0), scorer.scores(forms, every, each.tables, groups))
            elif has_both and each.role != "population":
                for at, scores in enumerate(_confounding(scorer, assumed.setting.tolerance)):
                    scorer.add_scores(((first, at), 0), scores)
            tested = dict(enumerate(assumed.linked, first + 1))
            if assumed.instrument and not each.pooled:
                tested[0] = assumed.instrument
            for code, polytope in tested.items():
                view = polytope.view(each.tables)
                forms, groups = violations(polytope, view)[1], polytope.space.groups
                scorer.add_forms((code, 0), scorer.scores(forms, every, view, groups))
        return ledger


def _inconsistency(tables: Tables) -> Floats:
    """(units, 1, cells) the sum of `P(x, y) - P(y_x)` over the cells where it is above 0."""
    layout, shares = tables.layout, tables.observed
    most = shares[layout.arms, :BLANK] + shares[layout.arms, BLANK:]
    is_over = (shares[layout.takers, :BLANK] > most).transpose(2, 0, 1).astype(np.float64)
    return fill_worst(np.concatenate([-is_over, is_over], axis=1)[:, None], layout.m)


def _confounding(scorer: Scorer, tolerance: float) -> Iterator[Floats]:
    """For each arm and outcome, either source's residuals less the other's.

    Each is weighed by the other source's part, so that both have the same mix of covariates.
    """
    each = scorer.weighed
    layout, entries = each.sampling.layout, each.entries
    for arm, column in product(range(layout.m), range(layout.n == 2, layout.n)):
        at = np.flatnonzero(entries.row == arm)
        unit, is_blank = entries.unit[at], entries.column[at] == layout.n
        weights = (each.weights[1] * scorer.factor)[at] * (1 - each.part(each.role)[arm, unit])
        residuals = (entries.column[at] == column) + entries.u[at] - each.columns[arm, column, unit]
        for sign in SIGNS if each.role == "trial" else SIGNS[::-1]:
            # A blank goes where it favours agreement.
            scores = sign * weights * (residuals + is_blank * (sign < 0))
            scores -= tolerance * weights * (each.role == "trial")
            yield sums(unit, scores, len(each.stratum))


def faults_of(ledger: Ledger, codes: Iterable[int], strata: int) -> dict[int, list[Moments]]:
    """For each fault that was tested for, the violations that would show it in each stratum."""
    found: dict[int, list[Moments]] = {}
    for code in codes:
        for at in count():
            if (((code, at), 0), "folds") not in ledger.totals:
                break
            moments = cross_fit(ledger, (code, at), 1, strata, is_mean=False).moments
            # Where an assumption only just holds, the same noise picks every fold's forms.
            is_picked = ((code, at), 0, "width") in ledger.totals
            found.setdefault(code, []).append(
                moments.plus(BETWEEN, is_picked * moments.rows[SIMPLE] / DISAGREEMENT)
            )
    return found


@dataclass(frozen=True)
class AdjustedEnd:
    fit: CrossFit
    span: Range

    @property
    def value(self) -> Floats:
        return self.fit.moments.bound(self.span)

    def limit(self, alpha: float) -> Floats:
        return self.fit.moments.limit_in(self.span, of_sums(alpha, is_chosen=self.fit.is_chosen))

    def summand(self, *, exact: bool) -> CrossFit:
        return self.fit


@dataclass(frozen=True)
class AdjustedQuery:
    """A query as a `Question`, from the sums of its scores."""

    scale: Scale
    ends: Sequence[AdjustedEnd]
    status: Statuses
    unknown_share: Floats

    @classmethod
    def of(cls, ledger: Ledger, at: int, scale: Scale, status: Statuses) -> "AdjustedQuery":
        ends, knots = [], 3 if scale.is_ratio else 1
        for end, span in enumerate(spans(scale.range)):
            fit = cross_fit(ledger, (at, end), knots, len(status))
            is_chosen = bool(ledger.totals[at, end, "chosen"])
            ends.append(AdjustedEnd(replace(fit, is_chosen=is_chosen), span))
        units = ledger.totals["units", "folds"].reshape(-1, len(status)).sum(axis=0)
        unknown = quotient(ledger.totals[at, "unknown"], units).clip(0, 1).round(9)
        return cls(scale, ends, status, unknown)
