"""The loops over strata, which skip most cells, against whole tables in plain NumPy."""

import numpy as np
import pytest

from poc_core.counts.folds import FOLDS
from poc_core.counts.layout import Layout
from poc_core.counts.tables import Tables, flat
from poc_core.hashing import IdIndex
from poc_core.inference import margins
from poc_core.inference.support import support

LAYOUT, STRATA = Layout(3, 3), 300
SAMPLES = np.split(np.arange(LAYOUT.cells), LAYOUT.edges[1:-1] * LAYOUT.shape[1])


def tables(random, copies=1):
    """Some cells are empty in every stratum, and some samples in some."""
    counts = random.poisson(2, (*LAYOUT.shape, STRATA * copies)) * 1.0
    counts *= random.random((*LAYOUT.shape, 1)) < 0.6
    return Tables(LAYOUT, counts)


def forms(random, count):
    found = random.integers(-1, 3, (count, LAYOUT.cells)) * (random.random(LAYOUT.cells) < 0.4)
    found[:, SAMPLES[1]], found[0] = 0, 0
    return found + 5.0 * np.isin(np.arange(LAYOUT.cells), SAMPLES[2]) * (count > 9)


def summary(own, table):
    """(samples, strata, 5) of (strata, cells)."""
    rows = []
    for cells, size in zip(SAMPLES, table.sizes, strict=True):
        f, shares = own[:, cells], flat(table.observed)[cells].T
        mean = (f * shares).sum(axis=1)
        spread = ((f - mean[:, None]) ** 2 * shares).sum(axis=1)
        rows.append([size * (np.ptp(f, axis=1) > 1e-9), mean, spread, f.min(axis=1), f.max(axis=1)])
    return np.transpose(rows, (0, 2, 1))


def by_stratum(rows):
    return rows.swapaxes(0, 1).reshape(-1, 5), np.arange(STRATA + 1) * len(SAMPLES)


@pytest.mark.parametrize("seed", range(5))
def test_summaries_and_limits_are_those_of_the_whole_tables(seed):
    random = np.random.default_rng(seed)
    table, own = tables(random), forms(random, STRATA)
    read, expected = support(own[:, None], table, 1e-9), summary(own, table)
    assert len(read.cells) < LAYOUT.cells
    np.testing.assert_allclose(margins.summaries(read), expected, atol=1e-12)

    z, effect = random.uniform(1, 3, STRATA), random.uniform(0.5, 2, STRATA)
    limits, wanted = np.full(STRATA, -np.inf), np.arange(0, STRATA, 2)
    margins.raise_limits(limits, wanted, read, np.arange(STRATA), limits, z, effect)
    below = margins.margins(*by_stratum(expected), z, effect)
    np.testing.assert_allclose(limits[::2], (expected[..., 1].sum(axis=0) - below)[::2], atol=1e-12)
    assert np.isneginf(limits[1::2]).all()


@pytest.mark.parametrize("seed", range(5))
def test_fold_moments_are_those_of_the_whole_tables(seed):
    random = np.random.default_rng(seed)
    table, shared, held = tables(random), forms(random, 4), tables(random, FOLDS)
    chosen = random.integers(4, size=(FOLDS, STRATA)) * (random.random(STRATA) < 0.8)
    judges = flat(held.observed).reshape(-1, FOLDS, STRATA)
    read = support(shared[:, None], table, 1e-9, held.is_live)
    wanted = np.flatnonzero(margins.reading_any(read.forms[0], chosen))
    found, values = margins.fold_moments(read, wanted, chosen, judges)

    mean = shared[chosen].mean(axis=0)
    expected = margins.moments(*by_stratum(summary(mean, table)))
    np.testing.assert_allclose(values, np.einsum("ksc,cks->ks", shared[chosen], judges), atol=1e-12)
    spreads = np.mean([summary(own - mean, table)[..., 2] for own in shared[chosen]], axis=0)
    expected[margins.BETWEEN] = (spreads / (table.sizes - 1).clip(1) * (table.sizes > 1)).sum(0)
    expected[margins.VALUE] = values.mean(axis=0)
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_an_index_finds_its_ids_and_no_others():
    ids = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 5000)
    ids[:4] = -1, -2, 0, 1  # the last and the first in its order
    for known in (ids[::2], ids[1::2], ids[4:5]):
        places = dict(zip(known.tolist(), range(len(known)), strict=True))
        assert IdIndex(known).places(ids).tolist() == [places.get(it, -1) for it in ids.tolist()]
