"""A plan or an effect as a `Question`, from the scores of its fitted formulas."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from poc_core.counts.cells import UNITS
from poc_core.counts.folds import FOLDS
from poc_core.inference.adjusted import AdjustedEnd, AdjustedQuery
from poc_core.inference.answer import Scale
from poc_core.inference.ledger import Ledger
from poc_core.inference.margins import BETWEEN, SIMPLE, VALUE, VARIANCE
from poc_core.inference.scores import add_scores, cross_fit
from poc_core.model import SIGNS, Floats, Range, quotient, spans
from poc_core.models.sequential import UNKNOWN, FittedFormula, Scored
from poc_core.models.units import Units


@dataclass(frozen=True)
class ModelledPlan:
    """The first formula's value, less the second's if there is one."""

    formulas: Sequence[Hashable]
    """Their keys."""
    blend: Floats
    """(readings,) the outcome that is asked for, as a sum of the readings plus `offset`."""
    span: Range
    """What that outcome's 0 and 1 stand for."""
    offset: float = 0.0
    extremes: Range | None = None
    """How far a numeric outcome reaches, from 0 to 1."""

    @property
    def scale(self) -> Scale:
        least, most = self.span
        span = self.span if len(self.formulas) == 1 else (least - most, most - least)
        return Scale(span, span, seen=self.extremes and self.extremes[1] - self.extremes[0])

    def _read(self, readings: Floats) -> Floats:
        return np.asarray(self.offset + self.blend @ readings[: len(self.blend)])

    def _lower(self, formula: FittedFormula, scores: Floats, sign: int) -> Floats:
        """The scores of the lower bound of `sign` times one formula's value."""
        value = self._read(scores) + ((sign < 0) - self._read(formula.fill)) * scores[UNKNOWN]
        return np.asarray(sign * (self.span[0] + np.ptp(self.span) * value))

    def add(
        self,
        ledger: Ledger,
        units: Units,
        terms: Sequence[tuple[FittedFormula, Scored]],
        strata: int,
    ) -> None:
        cells, signed = units.cells, list(zip(SIGNS, terms, strict=False))
        each, stratum = cells.sums(UNITS), cells.stratum

        def add(key: Hashable, scores: Floats) -> None:
            add_scores(ledger, key, scores * each, each, cells, (units.fold, stratum), strata)

        add("units", np.ones(len(units)))
        unknown = np.mean([scored.scores[UNKNOWN] for _, scored in terms], axis=0)
        ledger.add("unknown", stratum, each * unknown, strata)
        # For the pseudo-records, the outcomes that count for the answer are one sample, and those
        # that count against it another.
        net = each * np.sum([sign * scored.weights for sign, (_, scored) in signed], axis=0)
        sample, size = (net < 0) * strata + stratum, np.abs(net)
        ledger.add("weights", sample, size, 2 * strata)
        ledger.add("squared weights", sample, size**2 / cells.n, 2 * strata)
        low, high = self.extremes or (0, 1)
        outcome, width = self._read(units.outcomes), size * np.ptp(self.span) * (high - low)
        above = np.nan_to_num(((outcome - low) / max(high - low, 1e-300)).clip(0, 1), nan=0.5)
        for end, way in enumerate(SIGNS):
            key = end, 0
            scores = [self._lower(c, scored.scores, way * sign) for sign, (c, scored) in signed]
            add(key, np.sum(scores, axis=0))
            below = np.where(way * net > 0, above, 1 - above)
            ledger.add((*key, "below"), sample, width * below, 2 * strata)
            ledger.add((*key, "width"), sample, width, 2 * strata)
            if cells.cluster is not None:
                ledger.add_by_cluster((*key, "size"), stratum, cells.cluster, width, strata)
            gaps = [
                own - self._lower(formula, scored.published, way * sign)
                for own, (sign, (formula, scored)) in zip(scores, signed, strict=True)
                if scored.published is not None
            ]
            if gaps:
                squares = (each * np.sum(gaps, axis=0)) ** 2 / cells.n
                ledger.add((end, "disagreement"), stratum, squares, strata)

    def model_variance(self, by_model: Sequence[Floats]) -> float:
        """The jackknife over the folds' models. The scores' own variance leaves out the error of
        fitting, which is negligible only if both kinds of model are right."""
        values = sum(sign * self._read(each) for sign, each in zip(SIGNS, by_model, strict=False))
        return float((FOLDS - 1) * np.var(values) * np.ptp(self.span) ** 2)

    def asked(self, ledger: Ledger, strata: int, model_variance: float) -> AdjustedQuery:
        """A stratum without records could be anywhere in the range.

        The strata share the models, so each bears enough of their variance for the sum to have all.
        """
        units = ledger.totals["units", "folds"].reshape(-1, strata).sum(axis=0)
        ends, is_empty = [], units == 0
        borne = model_variance * quotient(units.sum(keepdims=True), units)
        for end, span in enumerate(spans(self.scale.range)):
            fit, gaps = cross_fit(ledger, end, 1, strata), ledger.totals.get((end, "disagreement"))
            moments = fit.moments.plus(VALUE, span[0] * is_empty)
            moments = moments.plus(SIMPLE, borne / moments.design_effect).plus(VARIANCE, borne)
            if gaps is not None:
                moments = moments.plus(BETWEEN, quotient(gaps, units**2))
            folds = fit.folds + span[0] * is_empty
            fit = replace(fit, moments=moments, folds=folds, is_chosen=gaps is not None)
            ends.append(AdjustedEnd(fit, span))
        unknown = (quotient(ledger.totals["unknown"], units) + is_empty).clip(0, 1).round(9)
        return AdjustedQuery(self.scale, ends, np.zeros(strata, np.uint8), unknown)
