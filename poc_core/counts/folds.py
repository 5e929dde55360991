"""Random folds of each sample: some records choose a form or a rule, and the others judge it."""

import math

import numpy as np

from poc_core.counts.cells import Cells
from poc_core.hashing import Hashes, mix
from poc_core.jit import inlined, kernel
from poc_core.model import Flags, Floats, Ints, quotient

FOLDS = 5

_ONE_BY_ONE = 24
"""Records that are dealt singly. More are dealt by the hypergeometric's normal approximation."""


def seeds_of(ids: Ints, stratum: Ints, place: Ints) -> Hashes:
    """A seed for each sample, from its stratum's id and its place there. No other has a say."""
    return mix(mix(ids.view(np.uint64))[stratum] + place.view(np.uint64))


def dealt(n: Ints, sample: Ints, seeds: Hashes) -> Ints:
    """(cells, folds) each cell's records by fold. A sample's folds are as even as they can be."""
    return _dealt(n, sample, seeds.copy())


def parts(cells: Cells, sample: Ints, seeds: Hashes, is_dealt: Flags | bool = True) -> Floats:
    """(cells, folds) the part of each cell's weight in each fold. A cluster stays together."""
    n = cells.n * is_dealt
    if cells.cluster is None:
        own = dealt(n, sample, seeds)
    else:
        own = dealt(n * (cells.cluster < 0), sample, seeds)
        own += (n * (cells.cluster >= 0))[:, None] * (
            cells.cluster[:, None] % FOLDS == range(FOLDS)
        )
    found: Floats = own / cells.n[:, None]
    if cells.weights is None:
        return found
    # Only the sums of a cell's weights are known. Each fold gets as much of their luck as a real
    # draw would give it, or else all the folds would share that luck.
    _, mass, squares = cells.weights
    spread = np.sqrt(
        quotient(np.maximum(squares / mass**2 - 1 / cells.n, 0), (cells.n - 1).astype(np.float64))
    )
    noise = _normals(sample, mix(seeds)) * np.sqrt(own)
    found += spread[:, None] * (noise - found * noise.sum(axis=1, keepdims=True))
    found = np.maximum(found, 1e-6 * (own > 0))
    return quotient(found, found.sum(axis=1, keepdims=True))


@kernel
def judges(folds: Floats, sample: Ints, samples: int) -> Floats:
    """(cells, folds) the parts that judge each fold's choice, and so have no say in making it.

    A fold that has no record of a sample borrows another fold's, so that none meets a hole.
    """
    sizes = np.zeros((samples, FOLDS))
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


@kernel
def _uniform(states: Hashes, at: int) -> float:
    """The next draw of a stream, from Knuth's 64-bit linear congruential generator."""
    states[at] = states[at] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(((states[at] >> np.uint64(12)) + 0.5) / 2.0**52)


@kernel
def _normal(states: Hashes, at: int) -> float:
    """Near enough: it has the normal's mean and variance."""
    return 2 * (_uniform(states, at) + _uniform(states, at) + _uniform(states, at)) - 3


@kernel
def _normals(sample: Ints, states: Hashes) -> Floats:
    found = np.empty((len(sample), FOLDS))
    for cell, at in enumerate(sample):
        for fold in range(FOLDS):
            found[cell, fold] = _normal(states, at)
    return found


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
        # Rounding adds a twelfth to the variance.
        drawn = np.rint(count * share + _normal(states, at) * math.sqrt(max(variance - 1 / 12, 0)))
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
