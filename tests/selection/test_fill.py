"""The use of the limits, against a linear program over every unit and action."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import eye, kron, vstack

from poc_core.hashing import mix
from poc_core.selection.fill import fill
from poc_core.selection.menus import Menus
from poc_core.selection.prices import EXACT, Market


def menus_of(score, cost, seed=0):
    rows = score.shape[1]
    lots = mix(np.arange(rows, dtype=np.uint64) + np.uint64(seed << 32))
    return Menus(score, cost, cost * 0 + 1, cost, np.ones(rows), np.zeros((1, rows), int), lots)


def filled(menus, limits, batches=1):
    parts = [menus.take(rows) for rows in np.array_split(np.arange(len(menus)), batches)]

    def over(work):
        return map(work, parts)

    policy, totals = Market(over, len(menus.score)).solve(limits, EXACT)
    allotment, _ = fill(over, policy, totals[0], limits)
    options = policy.options(menus)
    got = allotment.actions(menus, options)
    return got, allotment.chance(menus, options, got)


def best_possible(menus, limits):
    actions, rows = menus.score.shape
    caps = kron(eye(actions), np.ones((1, rows)))
    coupling = vstack([menus.whole("cost").reshape(1, -1), caps.sum(axis=0), caps]).tocsr()
    matrix = vstack([coupling[np.isfinite(limits)], kron(np.ones((1, actions)), eye(rows))])
    most = np.append(limits[np.isfinite(limits)], np.ones(rows))
    return -linprog(-np.nan_to_num(menus.score, nan=-1).ravel(), matrix, most).fun


def random_case(random):
    actions, rows = random.integers(1, 5), random.choice([3, 40, 700])
    kinds = random.integers(random.choice([1, 3, rows]), size=rows)
    score = random.normal(1, 2, (actions, rows))[:, kinds]
    score[random.random(score.shape)[:, kinds] < 0.1] = np.nan
    cost = random.choice([0, 0.1, 0.3, 1, 7], (actions, 1))
    if random.random() < 0.5:  # and then perhaps with one gain per cost, as a discount has
        size = random.lognormal(size=rows)
        cost, score = cost * size, score * (size if random.random() < 0.5 else 1)
    limits = np.floor(random.random(2 + actions) * rows * 0.7) + np.eye(2 + actions)[0] * 0.3
    limits[random.random(len(limits)) < [0.2, *[0.6] * (1 + actions)]] = np.inf
    return menus_of(score, cost), limits


def test_the_fill_is_within_one_unit_of_the_linear_program():
    random = np.random.default_rng(0)
    for _ in range(300):
        menus, limits = random_case(random)
        got, chance = filled(menus, limits, batches=random.integers(1, 4))
        totals = menus.totals(got)
        assert (totals[1:] <= limits + 1e-9).all()
        assert totals[0] >= best_possible(menus, limits) - np.fmax(menus.score, 0).max() - 1e-7
        assert ((chance > 0) & (chance <= 1 + 1e-12)).all()


def test_money_adds_up_as_the_decimals_that_users_wrote():
    got, _ = filled(menus_of(np.ones((1, 9)), np.array([[0.1]])), np.array([0.3, np.inf, np.inf]))
    assert (got == 0).sum() == 3


def test_what_buys_no_dear_action_goes_to_a_cheap_one():
    score = np.array([[900.0] * 5 + [-1] * 5, [-1] * 5 + [2] * 5])
    got, _ = filled(menus_of(score, np.array([[10.0], [1]])), np.array([13, *[np.inf] * 3]))
    assert [(got == action).sum() for action in (0, 1)] == [1, 3]


@pytest.mark.parametrize("rows", [50, 50_000])
def test_ties_go_by_lot_whatever_the_batches(rows):
    def run(seed, batches):
        menus = menus_of(np.ones((1, rows)), np.array([[2.0]]), seed)
        return filled(menus, np.array([0.6 * rows, np.inf, np.inf]), batches)

    (got, chance), (again, _), (other, _) = run(0, 1), run(0, 7), run(1, 1)
    assert (got == 0).sum() == (other == 0).sum() == 0.3 * rows
    assert (got == again).all()
    assert (got != other).mean() > 0.2
    assert chance == pytest.approx(np.where(got == 0, 0.3, 0.7))
