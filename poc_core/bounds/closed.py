"""Sharp bounds of one conjunction plus identified terms, without a linear program.

Among the units who take `t`, Fréchet's bounds are sharp. What remains is how to spread over those
slices the units who meet, or miss, target `j` and did not take `j`:

    r[j] = P(Y[j] in A[j], X != j)     f[j] = P(Y[j] not in A[j], X != j)     F = sum of f
    c[t] = P(X = t, the factual event, and t's own target)                    C = sum of c

    lower = max(0, C - F, max over t of c[t] - F + f[t])
    upper = min(C, min over j of r[j] + c[j], min over sets S of (sum of r over S) / (|S| - 1))

Where every `A[j]` is one outcome, this is Theorem 17 of Shu and Li, arXiv 2610.27398.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.forms import Bound
from poc_core.bounds.query import Event, Weights, collect
from poc_core.bounds.space import Space
from poc_core.counts.layout import REGISTRY
from poc_core.counts.tables import Tables
from poc_core.model import Floats, Range

_MOST_LISTED = 4
"""With more targets, each stratum finds its own best set `S`, since there are `2^targets`."""


@dataclass(frozen=True)
class Split:
    """A query's numerator as `weight * P(conjunction)` plus identified terms."""

    identified: Weights
    conjunction: Event | None = None
    weight: float = 0.0

    @property
    def is_ordered(self) -> bool:
        """Whether the conjunction is a comparison, which `ordered` bounds."""
        return bool(self.conjunction and self.conjunction.comparisons)


def split(weights: Weights, space: Space) -> Split | None:
    """Find that shape, if the sum has it."""
    if space.layout.k:  # no arm shows a `Y[x]`, and Fréchet's bounds would not be sharp
        return Split(weights) if all(event.is_recorded for event in weights) else None
    identified = {event: weight for event, weight in weights.items() if event.is_identified}
    rest = {event: weight for event, weight in weights.items() if event not in identified}
    if not rest:
        return Split(identified)
    event, weight = next(iter(rest.items()))
    if len(rest) == 1 and not event.comparisons:
        return Split(identified, event, weight)
    if space.size > 64 * len(space.groups) or any(event.is_factual for event in rest):
        return None
    payoff = space.payoff(weights) - space.payoff(identified)
    return _split_payoff(payoff[: space.size // len(space.groups)], identified, space)


def _split_payoff(payoff: Floats, identified: Weights, space: Space) -> Split | None:
    """Take each type in turn as the baseline of the main effects, and see if a box is left."""
    classes = space.types[1][:, : len(payoff)]
    tiny = 1e-14 * np.abs(payoff).max()
    for baseline, origin in zip(classes.T, payoff, strict=True):
        differs = classes != baseline[:, None]
        left, terms = payoff - origin, [(Event(), float(origin))]
        for kind in np.flatnonzero(differs.sum(axis=0) == 1):
            g = int(differs[:, kind].argmax())
            effect = float(payoff[kind] - origin)
            left = left - effect * (classes[g] == classes[g, kind])
            terms.append((_box(space, {g: classes[g, [kind]].tolist()}), effect))
        inside = np.abs(left) > tiny
        if not inside.any():
            return Split(collect([*identified.items(), *terms]))
        box = _box(space, {g: classes[g, inside].tolist() for g in space.arms})
        if np.ptp(left[inside]) <= tiny and (space.holds(box)[: len(left)] == inside).all():
            return Split(collect([*identified.items(), *terms]), box, float(left[inside][0]))
    return None


def _box(space: Space, classes: dict[int, list[int]]) -> Event:
    targets = (
        (space.groups[g][0], frozenset(np.flatnonzero(np.isin(space.classes[g], kept)).tolist()))
        for g, kept in classes.items()
    )
    return Event(tuple(target for target in targets if len(target[1]) < space.n))


class ClosedForm:
    """The lower bound of `sign` times a split query."""

    def __init__(
        self, parts: Split, condition: Event | None, space: Space, sign: int, span: Range
    ) -> None:
        self.span, self.weight, self.m = span, sign * parts.weight, space.layout.m
        self.identified = sign * space.form(parts.identified)
        self.denominator = space.form({condition: 1}) if condition else None
        self.unlisted: Floats | None = None
        terms = [np.zeros_like(self.identified)]
        if parts.conjunction:
            r, f, c, every = _slices(parts.conjunction, space)
            terms = _lower_terms(f, c, every) if self.weight > 0 else _upper_terms(r, c, every)
            self.unlisted = r if self.weight < 0 and len(r) > _MOST_LISTED else None
        self.forms = self._as_forms(np.array(terms))
        reads = linear.ranges(self.forms[:, 0], space.layout) > 1e-12 * (span[1] - span[0])
        varies = reads.any(axis=1)
        sets = 0 if self.unlisted is None else 2.0 ** len(self.unlisted) - len(self.unlisted) - 1
        self.multiplicity = float(varies.sum() + sets)
        # Without a registry, and with no use for one, the forms that read it never win.
        trial_only = float((varies & ~reads[:, REGISTRY]).sum())
        self.without_registry = self.multiplicity if space.is_factual else trial_only
        self.for_trial = self.forms[~reads[:, REGISTRY] | space.is_factual | bool(condition)]

    def _as_forms(self, terms: Floats) -> Floats:
        numerators = self.weight * terms + self.identified
        return linear.at_knots(numerators, self.denominator, self.span, self.m)

    def bound(self, tables: Tables, *, with_forms: bool) -> Bound:
        has_registry = tables.sizes[REGISTRY] > 0
        forms = self.forms if has_registry.any() or not len(self.for_trial) else self.for_trial
        value, best = linear.best_of(forms, tables, self.span)
        multiplicity: Floats | float = self.multiplicity
        if not has_registry.all():
            multiplicity = np.where(has_registry, multiplicity, self.without_registry)
        bound = Bound(value, forms, len(forms), best, multiplicity)
        if self.unlisted is None:
            return bound
        own = self._as_forms(_best_sets(self.unlisted, tables))
        value = linear.own_scores(own, tables.shares, self.span)
        return bound.improved(np.arange(len(tables)), value, own if with_forms else None)


def _slices(event: Event, space: Space) -> tuple[Floats, Floats, Floats, Floats]:
    """The forms `r`, `f` and `c`, each (targets, 2 * groups, n), and `C`."""
    count = len(space.groups)
    every = space.form({Event(taken=event.taken, seen=event.seen): 1})
    r, f, c = np.zeros((3, len(event.targets), *every.shape))
    for at, (treatment, levels) in enumerate(event.targets):
        arm, met = space.group_of[treatment], space.member(levels)
        r[at, arm], r[at, count + arm] = met, -1.0 * met
        f[at, arm], f[at, count + arm] = ~met, -1.0 * ~met
        every[count + arm] *= met
        c[at, count + arm] = every[count + arm]
    return r, f, c, every


def _lower_terms(f: Floats, c: Floats, every: Floats) -> list[Floats]:
    missed = f.sum(axis=0)
    slices = [c[t] - missed + f[t] for t in range(len(c)) if c[t].any()]
    return [0 * every, every - missed, *slices]


def _upper_terms(r: Floats, c: Floats, every: Floats) -> list[Floats]:
    sizes = range(2, len(r) + 1) if len(r) <= _MOST_LISTED else ()
    sets = [
        np.sum(chosen, axis=0) / (size - 1) for size in sizes for chosen in combinations(r, size)
    ]
    return [every, *(r + c), *sets]


def _best_sets(r: Floats, tables: Tables) -> Floats:
    """(strata, 2 * groups, n) each stratum's least term over `S`: its few smallest `r`."""
    values = -linear.scores(linear.fill_worst(-r[:, None], tables.layout.m), tables.shares, (0, 1))
    ordered = np.sort(values, axis=0)
    last = 1 + (ordered.cumsum(axis=0)[1:] / np.arange(1, len(r))[:, None]).argmin(axis=0)
    chosen = values <= np.take_along_axis(ordered, last[None], axis=0)
    terms = linear.apply(r.reshape(len(r), -1).T.copy(), chosen / (chosen.sum(axis=0) - 1))
    return terms.T.reshape(len(tables), *r.shape[1:])
