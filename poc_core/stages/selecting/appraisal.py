"""Each action's gain in each stratum, as a rule scores it: on all records, and for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from poc_core.bounds.forms import own_values
from poc_core.bounds.planner import BoundedQuery
from poc_core.counts.folds import FOLDS
from poc_core.counts.tables import Tables
from poc_core.inference.answer import Answer, estimate
from poc_core.inference.empirical_bayes import moderated, shrunk
from poc_core.inference.evidence import Evidence
from poc_core.inference.margins import STEP
from poc_core.inference.queries import AskedQuery
from poc_core.model import Estimate, Flags, Floats, Ints, Status, quotient, spans
from poc_core.stages.blocks import Block
from poc_core.study.design import Design


@dataclass(frozen=True)
class Appraisal:
    """One action's, in a block of strata; or, stacked, with the actions next to last."""

    row: Estimate
    values: Floats
    """(ends, strata) cross-fitted. A stratum in conflict has the worst that it could."""
    judged: Floats
    """(ends, folds, strata) the same, on each fold's own records."""
    variance: Floats
    step: Floats
    records: Floats
    """See `BoundedQuery.records`."""
    by_fold: Floats
    """(folds, strata) the score without each fold's records. "learned" has yet to shrink it."""

    @classmethod
    def of(cls, found: Answer, records: Floats, by_fold: Floats) -> "Appraisal":
        is_open = found.estimate.status == Status.conflict
        least = np.array(spans(found.scale.allowed))[:, :1]
        values = np.where(is_open, least, [end.moments.value[0] for end in found.summands])
        folds = [np.broadcast_to(end.folds, (FOLDS, len(is_open))) for end in found.summands]
        moments = found.summands[0].moments
        spread = moments.variance[0], moments.rows[STEP, 0]
        judged = np.where(is_open, least[:, None], folds)
        return cls(found.estimate, values, judged, *spread, records, by_fold)

    @classmethod
    def stacked(cls, blocks: Sequence[Sequence["Appraisal"]]) -> "Appraisal":
        rows = [[each.row for each in block] for block in blocks]
        row = Estimate(*(_stacked(rows, field.name) for field in fields(Estimate)))
        return cls(row, *(_stacked(blocks, field.name) for field in fields(cls)[1:]))


def _stacked(blocks: Sequence[Sequence[object]], name: str) -> np.ndarray:
    stacks = [np.stack([getattr(each, name) for each in block], axis=-2) for block in blocks]
    return np.concatenate(stacks, axis=-1)


def _rule(design: Design) -> str:
    assert design.campaign
    return design.campaign.keys.rule


def _records(design: Design, action: BoundedQuery, tables: Tables) -> Floats:
    return action.records(tables, has_trial=design.study.trial is not None)


def _score(rule: str, gains: Estimate, records: Floats) -> Floats:
    """The middle of a range that is open for want of any record would be no estimate at all."""
    if rule == "midpoint":
        return np.where(records > 0, (gains.lower + gains.upper) / 2, gains.lower)
    return gains.ci_lower if rule == "confident" else gains.lower


def from_counts(
    design: Design, action: BoundedQuery, found: Answer, parts: Sequence[tuple[Flags, Evidence]]
) -> Appraisal:
    rule, strata = _rule(design), len(found.estimate.status)
    records, by_fold = np.empty(strata), np.full((FOLDS, strata), np.nan)
    for flags, evidence in parts:
        query = action.under(evidence.setting)
        records[flags] = _records(design, query, evidence.entries.tables)
        if design.alpha is None:
            continue
        trained = _records(design, query, evidence.training)
        if rule == "learned":
            chosen, view = AskedQuery(query, evidence).out_of_fold[0], query.view(evidence.training)
            values = own_values(chosen.forms[chosen.best], view.observed)[0]
            scores = np.where(trained > 0, values, np.nan)
        else:
            alpha = design.alpha if rule == "confident" else None
            resampled = AskedQuery(query, evidence, bool(alpha), is_resampled=True)
            scores = _score(rule, estimate(resampled, alpha), trained)
        by_fold[:, flags] = scores.reshape(FOLDS, -1)
    return Appraisal.of(found, records, by_fold)


def from_scores(design: Design, action: BoundedQuery, found: Answer, block: Block) -> Appraisal:
    """With models, a row is a mean of scores, so leaving a fold out moves it by a known amount."""
    low, high = ((fit.moments.value - fit.folds) / (FOLDS - 1) for fit in found.summands)
    tables = block.samples(design.study).entries(pooled=action.setting.unconfounded).tables
    row, records = found.estimate, _records(design, action, tables)
    moved = replace(row, lower=row.lower + low, ci_lower=row.ci_lower + low, upper=row.upper - high)
    return Appraisal.of(found, records, _score(_rule(design), moved, records))


def expected(design: Design, gains: Appraisal, levels: Ints) -> Floats:
    """(ends, actions, strata) the best guess at each true bound, whatever the rule."""
    if design.alpha is None:
        return gains.values
    lower = _shrunk(gains, gains.values[0], levels)
    return np.array([lower, np.minimum(gains.values.sum(axis=0), 0) - lower])


def scores(design: Design, gains: Appraisal, levels: Ints, guesses: Floats) -> Floats:
    """(folds + 1, actions, strata) those of all the records come last."""
    final = _score(_rule(design), gains.row, gains.records)
    if design.alpha is None:
        return np.broadcast_to(final, (FOLDS + 1, *final.shape))
    if _rule(design) != "learned":
        return np.array([*gains.by_fold, final])
    folds = (_shrunk(gains, each, levels, FOLDS / (FOLDS - 1)) for each in gains.by_fold)
    # Shrinking leaves rounding noise, which must not pass for a gain.
    is_noisy = (gains.records > 0) & (gains.step > 0) & (np.abs(guesses[0]) > 1e-9 * gains.step)
    return np.array([*folds, np.where(is_noisy, guesses[0], final)])


def _shrunk(gains: Appraisal, values: Floats, levels: Ints, noise: float = 1) -> Floats:
    """A stratum where an action was never tried keeps its own bound."""
    found = values.copy()
    is_known = (gains.records > 0) & (gains.row.status < Status.undefined) & (gains.step > 0)
    for action, among in enumerate(is_known & np.isfinite(values)):
        if (strata := np.flatnonzero(among)).size:
            at = action, strata
            variance = moderated(gains.variance[at], gains.step[at], 1 / gains.records[at])
            found[at] = shrunk(values[at], noise * variance, levels[:, strata])
    return found


def cautious(gains: Appraisal, guesses: Floats) -> Floats:
    """No fold can judge a stratum where an arm has one record, so its luck earns no lower bound."""
    is_lone = (gains.records > 0) & (gains.records < 1) & (gains.row.status < Status.undefined)
    mean = quotient((gains.values[0] * is_lone).sum(axis=1), is_lone.sum(axis=1))[:, None]
    return np.array([np.where(is_lone, np.minimum(guesses[0], mean), guesses[0]), guesses[1]])
