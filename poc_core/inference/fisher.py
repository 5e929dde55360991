"""Fisher's exact test, from the hypergeometric distribution."""

import math

import numpy as np

from poc_core.jit import kernel
from poc_core.model import Floats

_NEGLIGIBLE = 1e-17


@kernel
def _mass(k: float, marked: float, other: float, drawn: float) -> float:
    """The chance of `k` marked among `drawn`."""
    total = marked + other
    return math.exp(
        math.lgamma(marked + 1) - math.lgamma(k + 1) - math.lgamma(marked - k + 1)
        + math.lgamma(other + 1) - math.lgamma(drawn - k + 1) - math.lgamma(other - drawn + k + 1)
        - math.lgamma(total + 1) + math.lgamma(drawn + 1) + math.lgamma(total - drawn + 1)
    )  # fmt: skip


@kernel
def _next_ratio(k: float, marked: float, other: float, drawn: float) -> float:
    """The mass at `k + 1` over the mass at `k`."""
    return (marked - k) * (drawn - k) / ((k + 1) * (other - drawn + k + 1))


@kernel
def fisher_tail(hits: Floats, size: Floats, other_hits: Floats, other_size: Floats) -> Floats:
    """One-sided p-values that the first sample's share exceeds the other's, where it seems to."""
    tails = np.zeros(len(hits))
    for i in range(len(hits)):
        k, marked = hits[i], hits[i] + other_hits[i]
        other = size[i] + other_size[i] - marked
        mass = _mass(k, marked, other, size[i])
        while mass > _NEGLIGIBLE * tails[i]:
            tails[i] += mass
            mass *= _next_ratio(k, marked, other, size[i])
            k += 1
    return tails
