import numpy as np
import pytest
from scipy import stats

from poc_core.counts import folds
from poc_core.counts.redistribution import Redistribution

SAMPLES = 20_000


def dealt(cells):
    sample = np.arange(SAMPLES).repeat(len(cells))
    seeds = folds.seeds_of(np.arange(SAMPLES), np.arange(SAMPLES), np.zeros(SAMPLES, int))
    return folds.dealt(np.tile(cells, SAMPLES), sample, seeds), sample


@pytest.mark.parametrize("cells", [[7, 2, 12], [1], [998, 2], [400, 60, 541], [10**14, 3 * 10**14]])
def test_folds_are_even_and_hypergeometric(cells):
    found, total = dealt(cells)[0].reshape(SAMPLES, len(cells), -1), sum(cells)
    assert found.min() >= 0
    assert (found.sum(axis=2) == cells).all()
    assert np.ptp(found.sum(axis=1), axis=1).max() <= 1
    for fold in (0, 4):
        drawn = found[found[..., fold].sum(axis=1) == total // 5, 0, fold]
        share = cells[0] / total
        variance = total // 5 * share * (1 - share) * (total - total // 5) / max(total - 1, 1)
        assert drawn.mean() == pytest.approx(total // 5 * share, abs=0.04 * variance**0.5)
        assert drawn.var() == pytest.approx(variance, rel=0.05)


def test_small_cells_are_dealt_exactly():
    found = dealt([7, 2, 11])[0][::3, 2]
    expected = stats.hypergeom.pmf(np.arange(5), 20, 7, 4) * SAMPLES
    assert stats.chisquare(np.bincount(found), expected).pvalue > 0.001


def test_every_fold_has_a_judge_in_every_sample():
    own, sample = dealt([1, 1])
    judges = folds.judges(own * 1.0, sample, SAMPLES).reshape(SAMPLES, 2, -1)
    assert (judges.sum(axis=1) == 1).all()
    assert set(judges.sum(axis=2).ravel()) == {2, 3}


def test_redistribution_has_its_own_slopes():
    random = np.random.default_rng(0)
    group, time, is_lost = random.integers(0, [[3], [6], [2]], (3, 40))
    mass, values = random.uniform(1, 9, (2, 40))

    def total(mass):
        return mass * Redistribution.of(group, time, is_lost > 0, mass).factor @ values

    lost = Redistribution.of(group, time, is_lost > 0, mass)
    np.testing.assert_allclose(np.bincount(group, mass * lost.factor), np.bincount(group, mass))
    numeric = [(total(mass + 1e-6 * step) - total(mass)) / 1e-6 for step in np.eye(40)]
    np.testing.assert_allclose(lost.slopes(values), numeric, atol=1e-4)
