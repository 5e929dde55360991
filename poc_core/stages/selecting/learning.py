"""Learns each unit's gains from its covariates, and a readable rule from those."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from poc_core.counts.folds import FOLDS
from poc_core.inference.adjusted import Batch
from poc_core.inference.ledger import Ledger
from poc_core.model import Flags, Floats, Ints, Role, quotient, sums
from poc_core.models.learner import CrossFitted, Task
from poc_core.models.rows import Rows
from poc_core.runner import Threads
from poc_core.selection.menus import BUDGET, CAPS, UNITS, Menus, Policy
from poc_core.selection.tree import Grower, Tree
from poc_core.stages.adjusted import Adjusted
from poc_core.stages.blocks import has_blank
from poc_core.stages.fitting import Models
from poc_core.stages.selecting.scoring import FINAL, ByLeaf, ByUnit, Candidates, Gains

_ENOUGH_FOR_A_MEAN = 30_000

HELD_OUT = 0
"""The fold that has no say in the published rule, and so can judge its leaves."""


def learn(adjusted: Adjusted, is_barred: Flags) -> ByUnit:
    design, models = adjusted.design, adjusted.covariates.models
    assert design.assumed
    rows, fold, scores, weights = _doubly_robust(adjusted)
    weights *= ~is_barred[rows.cells.stratum]
    tasks = {
        str(at): Task(rows.features, score, weight, fold, "mean").discounted(rows.cells)
        for at, (score, weight) in enumerate(zip(scores, weights, strict=True))
        if weight.any()
    }
    fitted = (models if models.is_storable else Models()).fit(adjusted.runner, tasks)
    found = (fitted[str(at)].fitted if str(at) in fitted else None for at in range(len(scores)))
    is_blank = has_blank(design.study, adjusted.labels, design.study.strata)
    learned = ByUnit(
        adjusted.adjustment.weighting,
        is_blank & design.assumed.setting.unconfounded,
        tuple(each if isinstance(each, CrossFitted) else None for each in found),
        np.zeros((FOLDS, len(scores))),
    )

    def shift(k: int) -> Floats:
        training = np.flatnonzero(fold != k)
        some = training[:: 1 + len(training) // _ENOUGH_FOR_A_MEAN]
        fits = learned.at(design, Candidates.of(rows.take(some)), k).score
        return _mean(scores[:, training], weights[:, training]) - _mean(fits, weights[:, some])

    return replace(learned, shifts=np.array(list(Threads().map("", shift, range(FOLDS)))))


def _mean(values: Floats, weights: Floats) -> Floats:
    return quotient((values * weights).sum(axis=1), weights.sum(axis=1))


def _doubly_robust(adjusted: Adjusted) -> tuple[Rows, Ints, Floats, Floats]:
    """The fitted rows, their folds, and for each action their scores and weights.

    Near any unit, the weighted mean of the scores is that unit's lower bound. A source that says
    nothing of an action is left out, and each other's residuals are scaled up by its share there.
    """
    batches = [batch for batch in adjusted.sample if batch.role != "population"]
    found = Threads().map("", lambda batch: list(_terms(adjusted, batch)), batches)
    rows, folds, roles, terms = zip(*chain.from_iterable(found), strict=True)
    predicted, residual, weights, *densities = np.concatenate(terms, axis=-1)
    role, density = np.concatenate(roles), np.zeros_like(weights)
    for source, own in enumerate(densities):
        is_read = (
            np.abs(residual[:, role == source]).max(axis=1, initial=0)
            > 1e-9 * np.abs(residual).max()
        )
        weights[:, role == source] *= is_read[:, None]
        density += own * is_read[:, None]
    scores = predicted + residual * quotient(density, weights)
    return Rows.joined(rows), np.concatenate(folds), scores, weights


def _terms(adjusted: Adjusted, batch: Batch) -> Iterator[tuple[Rows, Ints, Ints, Floats]]:
    """For each action: prediction, residual, weight, and each source's density."""
    design, census = adjusted.design, adjusted.adjustment.weighting.census
    sizes: dict[Role, float] = {
        r: each.records * each.fitted for r, each in census.items() if r != "population"
    }
    scale = 1 / census[batch.role].fitted
    for assumed, scorer in adjusted.adjustment.scorers(batch, Ledger(), scale):
        each, terms = scorer.weighed, []
        densities = [size * each.predicted.presence[role] for role, size in sizes.items()]
        for query in (action.under(assumed.setting) for action in design.actions):
            view = query.view(each.tables)
            (bound,) = query.bounds(view, with_forms=True, ends=1)
            (found,) = scorer.scores(bound.forms, bound.best, view, query.space.groups)
            is_tried = query.records(each.tables, has_trial="trial" in sizes) > 0
            weights = each.units * scale * sizes[batch.role] * is_tried
            terms.append([found.predicted, found.residual, weights, *densities])
        role = np.full(len(each.stratum), list(sizes).index(batch.role))
        yield each.batch.rows, each.batch.fold, role, np.swapaxes(terms, 0, 1)


def distil(
    grower: Grower,
    leaves: int,
    gains: Sequence[Gains],
    menus: Sequence[Menus],
    policies: Sequence[Policy],
    unpaid: Floats,
) -> ByLeaf:
    """From each fold's, and then the final, unit-by-unit selection on the grower's sample."""
    nets = [g.score * m.scale - m.cost * unpaid for g, m in zip(gains, menus, strict=True)]

    def grown(fold: int) -> Tree:
        prices = policies[fold].prices.min(axis=0)
        rewards = (
            nets[fold] - prices[BUDGET] * menus[fold].cost - prices[UNITS] - prices[CAPS:, None]
        )
        return grower.grown(rewards, leaves, 1e-9 * np.abs(nets[fold] * grower.units).sum())

    trees = list(Threads().map("", grown, range(FOLDS)))
    trees.append(trees[HELD_OUT])
    means = []
    for tree, net in zip(trees, nets, strict=True):
        leaf, size = tree.leaf(grower.features), len(tree.leaves)
        values = np.array([net, menus[FINAL].whole("cost")]) * grower.units
        totals = np.array([[sums(leaf, row, size) for row in each] for each in values])
        means.append(quotient(totals, sums(leaf, grower.units, size)))
    scores, costs = zip(*means, strict=True)
    return ByLeaf(tuple(trees), scores, costs)
