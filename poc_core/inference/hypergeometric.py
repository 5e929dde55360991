"""Draws without replacement: Fisher's exact tail, and the halving of a sample."""

import math

import numpy as np

from poc_core.jit import kernel
from poc_core.model import Floats, Ints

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


@kernel
def _draw(marked: float, other: float, drawn: float, uniform: float) -> float:
    """Invert the distribution, outwards from its mode."""
    low = high = (drawn + 1) * (marked + 1) // (marked + other + 2)
    below = above = _mass(low, marked, other, drawn)
    uniform -= above
    while uniform > 0 and max(above, below) > _NEGLIGIBLE:
        if high < min(marked, drawn):
            above *= _next_ratio(high, marked, other, drawn)
            high += 1
            uniform -= above
            if uniform <= 0:
                return high
        else:
            above = 0.0
        if low > max(0.0, drawn - other):
            low -= 1
            below /= _next_ratio(low, marked, other, drawn)
            uniform -= below
        else:
            below = 0.0
    return low


@kernel
def halve(n: Ints, starts: Ints, coins: Floats, uniforms: Floats) -> Ints:
    """A random half of each sample. Sample `i` is `n[starts[i]:starts[i + 1]]`.

    Its coin places an odd unit, and each cell uses up one of `uniforms`.
    """
    half = np.zeros_like(n)
    for sample in range(len(starts) - 1):
        left = float(n[starts[sample] : starts[sample + 1]].sum())
        wanted = np.floor(left / 2 + coins[sample])
        for cell in range(starts[sample], starts[sample + 1]):
            left -= n[cell]
            taken = _draw(float(n[cell]), left, wanted, uniforms[cell]) if left else wanted
            half[cell] = int(taken)
            wanted -= taken
    return half
