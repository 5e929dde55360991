"""Sharp bounds of a comparison of two ordered outcomes, plus identified terms, in one pass.

Let the event favour a high `Y[a]` and a low `Y[b]`. A unit with `Y[a] >= t` can miss it only if its
`Y[b]` is at least some `t'`. So with a trial alone (Makarov; Lu, Ding and Dasgupta),

    lower = max over t of P(Y[a] >= t) - P(Y[b] >= t')

A registry shows one outcome of those who took `a` or `b`, who may have thresholds of their own:

    u[s] = P(X = a, Y >= s) - P(X != b, Y[b] >= s')
    v[t] = P(X != a, Y[a] >= t) - P(X = b, Y >= t')
    lower = max over s and t of u[s] + v[t], less P(X is neither a nor b) if s > t

This is Hall's theorem, for pairing the outcomes so that as many units as possible miss the event.
"""

from dataclasses import dataclass, replace

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.closed import Split
from poc_core.bounds.forms import Bound, Chain
from poc_core.bounds.query import COMPARISONS, FACTUAL, Event, Weights, collect
from poc_core.bounds.space import Space
from poc_core.counts.layout import BLANK, REGISTRY
from poc_core.counts.tables import Tables, flat
from poc_core.jit import kernel
from poc_core.model import Floats, Ints, quotient


def split(weights: Weights, space: Space) -> Split | None:
    """Find that shape, if the sum has it."""
    rest = [event for event in weights if not event.is_identified]
    if space.layout.k or len(rest) != 1 or not rest[0].comparisons:
        return None
    (event,), (left, relation, right) = rest, rest[0].comparisons[0]
    is_alone = event == Event(comparisons=event.comparisons[:1])
    if not is_alone or relation[0] not in "<>" or FACTUAL in (left, right) or left == right:
        return None
    return Split({e: weight for e, weight in weights.items() if e != event}, event, weights[event])


@dataclass(frozen=True)
class _Staircase:
    """An event that favours a high outcome under the group `a`, and a low one under `b`."""

    a: int
    b: int
    starts: Ints
    """(n + 1,) for each `t`, the least outcome under `b` that can make a unit miss it."""

    @classmethod
    def of(cls, event: Event, space: Space, *, is_negated: bool) -> "_Staircase":
        ((left, relation, right),) = event.comparisons
        holds = COMPARISONS[relation](*np.indices((space.n, space.n))) != is_negated
        if (relation[0] == "<") != is_negated:
            left, right, holds = right, left, holds.T
        a, b = space.group_of[[left, right]].tolist()
        return cls(a, b, np.append(holds.sum(axis=1), space.n))


class OrderedForm:
    """The lower bound of `sign` times such a query."""

    def __init__(self, parts: Split, space: Space, sign: int) -> None:
        assert parts.conjunction
        weight, self.layout = sign * parts.weight, space.layout
        self.weight = abs(weight)
        self.stairs = _Staircase.of(parts.conjunction, space, is_negated=weight < 0)
        identified = [(event, sign * each) for event, each in parts.identified.items()]
        self.identified = space.form(collect([*identified, (Event(), min(weight, 0))]))
        every = np.arange(space.n + 1)
        self.forms = self._forms(every, every)

    def _forms(self, s: Ints, t: Ints) -> Floats:
        """(forms, 1, cells)"""
        m, levels, stairs = self.layout.m, np.arange(self.layout.n), self.stairs
        high_s, high_t, missed_s, missed_t = (
            1.0 * (levels >= each[:, None]) for each in (s, t, stairs.starts[s], stairs.starts[t])
        )
        known = np.zeros((len(s), 2 * m, len(levels)))
        known[s > t, m:] = -1
        known[:, stairs.a], known[:, stairs.b] = high_t, -missed_s
        known[:, m + stairs.a], known[:, m + stairs.b] = high_s - high_t, missed_s - missed_t
        return linear.fill_worst((self.weight * known + self.identified)[:, None], m)

    def bound(self, tables: Tables, *, with_forms: bool) -> Bound:
        stairs, count = self.stairs, len(self.forms)
        shares, reads_registry = np.ascontiguousarray(tables.shares), tables.sizes[REGISTRY].any()
        a, b = shares[stairs.a], shares[stairs.b]
        value, best = _best_threshold(a, b, stairs.starts)
        base = linear.fill_worst(self.identified[None], self.layout.m)
        base = linear.apply(base, flat(shares))[0]
        bound = Bound(self.weight * value + base, self.forms, count, best, float(count))
        if not reads_registry:
            return bound
        took_a, took_b = shares[self.layout.takers][[stairs.a, stairs.b]]
        paired, s, t = _best_pair(a, b, took_a, took_b, stairs.starts)
        wins = np.flatnonzero((paired > value + 1e-14) & (s != t))
        bound.value[wins] += self.weight * (paired - value)[wins]
        if not with_forms:
            return bound
        pairs, best[wins] = np.unique((s * count + t)[wins], return_inverse=True)
        best[wins] += count
        return replace(
            bound, forms=np.concatenate([self.forms, self._forms(*np.divmod(pairs, count))])
        )

    def chain(self, tables: Tables) -> Chain:
        """How alike the errors of neighbouring thresholds are. Each arm gets a record at each end,
        since an outcome that has not shown yet may still do so."""
        n, stairs = self.layout.n, self.stairs
        variance = covariance = np.zeros(1)
        for arm, starts in ((stairs.a, np.arange(n + 1)), (stairs.b, stairs.starts)):
            counts, size = tables.counts[arm, :BLANK], tables.sizes[arm]
            tails = np.zeros((n + 1, len(tables)))
            tails[:n] = (counts[::-1].cumsum(axis=0)[::-1] + 1) / (counts.sum(axis=0) + 2)
            tails[0] = 1
            p = tails[starts]
            variance = variance + p * (1 - p) / (size + 2)
            covariance = covariance + p[1:] * (1 - p[:-1]) / (size + 2)
        varies = np.flatnonzero(variance.any(axis=1))
        links = varies[:-1]
        alike = quotient(covariance[links], np.sqrt(variance[links] * variance[links + 1]))
        angle = np.arccos(alike.clip(-1, 1)).sum(axis=0) / max(len(links), 1)
        return Chain(len(links), angle, 1 + (tables.sizes[REGISTRY] > 0))


@kernel
def _add_missed(tail: Floats, arm: Floats, starts: Ints, t: int, with_blank: bool) -> None:
    """Take the tail from `starts[t + 1]` down to `starts[t]`. Blanks join any that is not empty."""
    n = len(arm) - 1
    for level in range(starts[t], starts[t + 1] + (with_blank and starts[t] < n == starts[t + 1])):
        for s in range(len(tail)):
            tail[s] += arm[level, s]


@kernel
def _best_threshold(a: Floats, b: Floats, starts: Ints) -> tuple[Floats, Ints]:
    n, strata = len(a) - 1, a.shape[1]
    value, best = np.zeros(strata), np.full(strata, n)
    high, missed = np.zeros(strata), np.zeros(strata)
    for t in range(n - 1, -1, -1):
        _add_missed(missed, b, starts, t, True)
        for s in range(strata):
            high[s] += a[t, s] + (a[n, s] if t == 0 else 0.0)
            wins = high[s] - missed[s] > value[s]
            best[s] = t if wins else best[s]
            value[s] = high[s] - missed[s] if wins else value[s]
    return value, best


@kernel
def _best_pair(
    a: Floats, b: Floats, took_a: Floats, took_b: Floats, starts: Ints
) -> tuple[Floats, Ints, Ints]:
    """Going down the thresholds, each `u` meets the best `v` so far; at last, the best of all."""
    n, strata = len(a) - 1, a.shape[1]
    value, best_u, best_v = np.zeros(strata), np.zeros(strata), np.zeros(strata)
    first, second, at_u, at_v = np.full((4, strata), n)
    high, missed, high_takers, missed_takers, takers_of_b = np.zeros((5, strata))
    for t in range(n - 1, -1, -1):
        _add_missed(missed, b, starts, t, True)
        _add_missed(missed_takers, took_b, starts, t, False)
        for s in range(strata):
            high[s] += a[t, s] + (a[n, s] if t == 0 else 0.0)
            high_takers[s] += took_a[t, s]
            takers_of_b[s] += took_b[t, s]
            u = high_takers[s] - missed[s] + missed_takers[s]
            v = high[s] - high_takers[s] - missed_takers[s]
            if u > best_u[s]:
                best_u[s], at_u[s] = u, t
            if v > best_v[s]:
                best_v[s], at_v[s] = v, t
            if u + best_v[s] > value[s]:
                value[s], first[s], second[s] = u + best_v[s], t, at_v[s]
    for s in range(strata):
        both = best_u[s] + best_v[s] - (1 - high_takers[s] - takers_of_b[s])
        if at_u[s] > at_v[s] and both > value[s]:
            value[s], first[s], second[s] = both, at_u[s], at_v[s]
    return value, first, second
