"""Random folds of each sample: some records choose a form or a rule, and the others judge it."""

import math

import numpy as np

from poc_core.hashing import Hashes, mix
from poc_core.jit import inlined, kernel
from poc_core.model import Floats, Ints

FOLDS = 5

_ONE_BY_ONE = 24
"""Records that are dealt singly. More are dealt by the hypergeometric's normal approximation."""


def seeds_of(ids: Ints, stratum: Ints, place: Ints) -> Hashes:
    """A seed for each sample, from its stratum's id and its place there. No other has a say."""
    return mix(mix(ids.view(np.uint64))[stratum] + place.view(np.uint64))


def dealt(n: Ints, sample: Ints, seeds: Hashes) -> Ints:
    """(cells, folds) each cell's records by fold. A sample's folds are as even as they can be."""
    return _dealt(n, sample, seeds.copy())


@kernel
def judges(folds: Ints, sample: Ints, samples: int) -> Ints:
    """(cells, folds) the records that judge each fold's choice, and so have no part in making it.

    A fold that has no record of a sample borrows another fold's, so that none meets a hole.
    """
    sizes = np.zeros((samples, FOLDS), np.int64)
    for cell in range(len(folds)):
        for fold in range(FOLDS):
            sizes[sample[cell], fold] += folds[cell, fold]
    lent, filled = folds.copy(), np.zeros(FOLDS, np.int64)
    for cell in range(len(folds)):
        count = turn = 0
        for fold in range(FOLDS):
            filled[count] = fold
            count += sizes[sample[cell], fold] > 0
        for fold in range(FOLDS):
            if count and not sizes[sample[cell], fold]:
                lent[cell, fold] = folds[cell, filled[turn % count]]
                turn += 1
    return lent


@inlined
def _uniform(states: Hashes, at: int) -> float:
    """The next draw of a stream, from Knuth's 64-bit linear congruential generator."""
    states[at] = states[at] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(((states[at] >> np.uint64(12)) + 0.5) / 2.0**52)


@inlined
def _draw(places: Floats, count: float, states: Hashes, at: int, out: Floats) -> None:
    """Take `count` of the folds' `places` at random, and note how many of each in `out`."""
    left = places.sum()
    out[:] = 0
    if count <= _ONE_BY_ONE:
        for taken in range(int(count)):
            ticket, fold = _uniform(states, at) * (left - taken), 0
            while fold < FOLDS - 1 and ticket >= places[fold] - out[fold]:
                ticket -= places[fold] - out[fold]
                fold += 1
            out[fold] += 1
        return
    for fold in range(FOLDS):
        share = places[fold] / max(left, 1)
        variance = count * share * (1 - share) * (left - count) / max(left - 1, 1)
        normal = 2 * (_uniform(states, at) + _uniform(states, at) + _uniform(states, at)) - 3
        # Rounding adds a twelfth to the variance.
        drawn = np.rint(count * share + normal * math.sqrt(max(variance - 1 / 12, 0)))
        left -= places[fold]
        out[fold] = min(max(drawn, count - left, 0), count, places[fold])
        count -= out[fold]


@kernel
def _dealt(n: Ints, sample: Ints, states: Hashes) -> Ints:
    sizes = np.zeros(len(states), np.int64)
    for cell in range(len(n)):
        sizes[sample[cell]] += n[cell]
    places = np.empty((len(states), FOLDS))
    for at in range(len(states)):
        first = int(_uniform(states, at) * FOLDS)
        for fold in range(FOLDS):
            places[at, fold] = (sizes[at] + (first + fold) % FOLDS) // FOLDS
    folds, drawn = np.empty((len(n), FOLDS), np.int64), np.empty(FOLDS)
    for cell, at in enumerate(sample):
        sizes[at] -= n[cell]
        is_most = n[cell] > sizes[at]  # then it is quicker to draw the places that it leaves
        _draw(places[at], float(min(n[cell], sizes[at])), states, at, drawn)
        for fold in range(FOLDS):
            folds[cell, fold] = places[at, fold] - drawn[fold] if is_most else drawn[fold]
            places[at, fold] -= folds[cell, fold]
    return folds
