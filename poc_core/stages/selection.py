"""Choose an action for each stratum, and sum up what the choice gains."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import polars as pl

from poc_core.inference.moments import CrossFit, Moments
from poc_core.inference.rollup import Sums, rolled_up
from poc_core.inference.total import total_gain
from poc_core.model import Estimate, Flags, Floats, Ints, Status
from poc_core.results.manifest import Gain, SelectionSummary
from poc_core.results.store import Part, Store
from poc_core.schemas.columns import ACTION, REASONS
from poc_core.selection.choice import Allotment, Criteria, choose, fold_choice, spent, verdicts
from poc_core.stages.answer import Appraisal, criteria_of
from poc_core.stages.blocks import cuts
from poc_core.stages.frames import answer_frame, named
from poc_core.study.design import Design


@dataclass(frozen=True)
class Selected:
    choice: Allotment
    reasons: Ints
    """For each stratum, why those of its units that get no action get none."""
    summary: SelectionSummary
    parts: list[Part]


def select(
    design: Design,
    store: Store,
    labels: pl.DataFrame,
    units: Ints,
    is_unseen: Flags,
    appraisals: Sequence[Sequence[Appraisal]],
    everyone: Sequence[Sums],
) -> Selected:
    """`appraisals` are by block and action, and `everyone` each action's sums over all strata."""
    criteria = criteria_of(design)
    gains = _joined([[each.answer.estimate for each in block] for block in appraisals])
    scores = np.where(is_unseen, np.nan, criteria.score(gains))
    choice = choose(criteria, scores, units, labels[:, 0].to_numpy())
    ends = _total(design, choice, appraisals, scores, units, labels[:, 0].to_numpy())
    cost = spent(criteria, np.maximum(choice.action, 0), choice.selected)
    summary = SelectionSummary(
        rule=criteria.rule,
        total=_gain(int(choice.selected.sum()), float(cost), ends),
        best_single_action=_best_single(design, criteria, everyone, int(units.sum())),
    )
    cases = {
        "no_evidence": is_unseen,
        "conflict": gains.status[0] == Status.conflict,
        "refuted": gains.status[0] == Status.refuted,
        "no_gain": choice.action < 0,
    }
    reasons = np.select(
        list(cases.values()), list(map(REASONS.index, cases)), REASONS.index("limit_reached")
    )
    parts = [
        store.put("selection", number, _rows(design, labels, units, gains, choice, cut))
        for number, cut in enumerate(cuts(design, len(labels), least=2**18))
    ]
    return Selected(choice, reasons, summary, parts)


def _total(
    design: Design,
    choice: Allotment,
    appraisals: Sequence[Sequence[Appraisal]],
    scores: Floats,
    units: Ints,
    ids: Ints,
) -> list[float]:
    actions, criteria = list(zip(*appraisals, strict=True)), criteria_of(design)

    def given(each: Allotment) -> Floats:
        return np.asarray((np.arange(len(actions))[:, None] == each.action) * each.selected * 1.0)

    def fit(parts: Sequence[CrossFit]) -> CrossFit:
        folds = np.concatenate([part.folds for part in parts], axis=-1)
        return CrossFit(Moments.joined([part.moments for part in parts]), folds)

    choices = [choice]
    if design.alpha and choice.selected.any():
        folds = np.stack([np.hstack([block.scores for block in each]) for each in actions], axis=1)
        choices = [fold_choice(criteria, fold + 0 * scores, units, ids, choice) for fold in folds]
    gains = [
        [fit([block.answer.summands[end] for block in each]) for each in actions] for end in (0, 1)
    ]
    low, high = given(choice).sum(axis=1) @ [each.allowed for each in design.actions]
    scale = replace(actions[0][0].answer.scale, range=(low, high), allowed=(low, high))
    alpha = design.alpha if choice.selected.any() else None
    found = total_gain(gains, scale, given(choice), np.array([*map(given, choices)]), alpha)
    return [found.lower[0], found.upper[0], found.ci_lower[0], found.ci_upper[0]]


def _joined(blocks: Sequence[Sequence[Estimate]]) -> Estimate:
    """From one for each block and action, to one whose arrays end in (actions, strata)."""
    by_field = (
        [np.stack([getattr(each, field.name) for each in block], axis=-2) for block in blocks]
        for field in fields(Estimate)
    )
    return Estimate(*(np.concatenate(arrays, axis=-1) for arrays in by_field))


def _rows(
    design: Design,
    labels: pl.DataFrame,
    units: Ints,
    gains: Estimate,
    choice: Allotment,
    cut: slice,
) -> pl.DataFrame:
    names, actions = [action.name for action in design.actions], np.arange(len(design.actions))
    estimates = [gains.take((action, cut)) for action in actions]
    cases = verdicts(gains.take((slice(None), cut)))
    chosen = (choice.action[cut, None] == actions).ravel()
    rank = pl.Series(choice.rank[cut].repeat(len(names)))
    return answer_frame(labels[cut], ACTION.name, names, estimates).with_columns(
        verdict=named(list(cases), np.argmax(list(cases.values()), axis=0).T.ravel()),
        chosen=chosen,
        rank=pl.when(pl.Series(chosen)).then(rank),
        units=units[cut].repeat(len(names)),
        units_selected=choice.selected[cut].repeat(len(names)) * chosen,
    )


def _gain(units: int, cost: float, ends: Sequence[float]) -> Gain:
    lower, upper, ci_lower, ci_upper = map(float, ends)
    return Gain(
        units=units, cost=cost, lower=lower, upper=upper, ci_lower=ci_lower, ci_upper=ci_upper
    )


def _best_single(design: Design, criteria: Criteria, everyone: Sequence[Sums], units: int) -> Gain:
    """The intervals hold for all the actions at once, and so for the one that looks best."""
    alpha = design.alpha and design.alpha / len(everyone)
    gains = _joined([[rolled_up(sums, alpha, sampled=False) for sums in everyone]])
    best = int(criteria.best(criteria.score(gains))[0][0])
    ends = np.array([gains.lower, gains.upper, gains.ci_lower, gains.ci_upper])[:, best, 0]
    ends = np.where(np.isnan(ends), everyone[best].scale.range * 2, ends)
    gain = _gain(units, units * criteria.costs[best], (ends * units).tolist())
    return {"action": design.actions[best].name, **gain}
