"""Each cluster's influence on a form. Clusters span strata and arms, so it is squared last."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from poc_core.counts.cells import BUCKETS
from poc_core.model import Codes, Floats, Ints, quotient, sums


def sparse(values: Floats, rows: Ints, columns: Ints | Codes, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array  # only a study with clusters pays for the import

    return csr_array((values, (rows, columns)), shape=shape)


@dataclass(frozen=True)
class Members:
    """The *pairs* of a sample and a cluster that occur, and their places in a form's matrix."""

    pair: Ints
    """(terms,)"""
    sample: Ints
    """(pairs,)"""
    place: Ints
    """(pairs,) among the matrix's entries."""
    columns: Codes
    starts: Codes

    @classmethod
    def of(cls, sample: Ints, bucket: Codes, owner: Ints, forms: int) -> Self:
        """From each term's sample and bucket, and the form that each sample is part of."""
        keys, pair = np.unique(sample * BUCKETS + bucket, return_inverse=True)
        samples, buckets = np.divmod(keys, BUCKETS)
        entries, place = np.unique(owner[samples] * BUCKETS + buckets, return_inverse=True)
        starts = entries.searchsorted(np.arange(forms + 1) * BUCKETS).astype(np.int32)
        return cls(pair, samples, place, (entries % BUCKETS).astype(np.int32), starts)

    def matrix(self, values: Floats) -> Any:
        """(forms, buckets) the sums of the pairs' values."""
        from scipy.sparse import csr_array

        entries = sums(self.place, values, len(self.columns)), self.columns, self.starts
        return csr_array(entries, shape=(len(self.starts) - 1, BUCKETS))


@dataclass(frozen=True)
class ByCluster:
    """Sparse matrices, each (strata, buckets)."""

    influence: Sequence[Any]
    """For each knot."""
    size: Any
    """How far the cluster could move the form, whatever its outcomes."""
    unmeasured: Any
    """Half of that, in samples that it makes up alone, and which so show no spread."""

    @classmethod
    def at_knots(cls, knots: Sequence["ByCluster"]) -> Self:
        size, unmeasured = (sum(getattr(k, name) for k in knots) for name in ("size", "unmeasured"))
        return cls([each.influence[0] for each in knots], size, unmeasured / len(knots))

    def __add__(self, other: "ByCluster") -> "ByCluster":
        influence = [a + b for a, b in zip(self.influence, other.influence, strict=True)]
        return ByCluster(influence, self.size + other.size, self.unmeasured + other.unmeasured)

    def _through(self, matrix: Any) -> "ByCluster":
        influence = [matrix @ each for each in self.influence]
        return ByCluster(influence, abs(matrix) @ self.size, abs(matrix) @ self.unmeasured)

    def scaled(self, weights: Floats) -> "ByCluster":
        every = np.arange(self.size.shape[0])
        return self._through(sparse(weights + 0.0 * every, every, every, (len(every),) * 2))

    def summed(self, group: Ints, groups: int) -> "ByCluster":
        ones, every = np.ones(len(group)), np.arange(len(group))
        return self._through(sparse(ones, group, every, (groups, len(group))))

    @property
    def variance(self) -> Floats:
        """(knots, strata)"""
        return np.array([_powers(each, 2) + _powers(self.unmeasured, 2) for each in self.influence])

    def student(self, z: float | Floats) -> Floats:
        """Student's value, with Satterthwaite's degrees of freedom for clusters of these sizes."""
        from scipy.special import ndtr, stdtrit

        clusters = quotient(_powers(self.size, 2) ** 2, _powers(self.size, 4))
        return np.where(clusters > 0, -stdtrit(np.maximum(clusters - 1, 1), ndtr(-z)), z)


def _powers(matrix: Any, power: int) -> Floats:
    return np.asarray(matrix.power(power).sum(axis=1))
