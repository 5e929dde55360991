"""Theorems 4 to 11 of Li and Pearl (2024), as printed. They are valid, and often not sharp.

Theorem 11's lower bound is read as a maximum, like the others.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from poc_core.bounds.query import Event, Levels, Query
from poc_core.errors import InputError
from poc_core.model import Floats

MOST_TERMS = 8
"""The recursion visits every subset of the hypothetical terms."""

Terms = tuple[tuple[int, int], ...]
Pair = tuple[Floats, Floats]


@dataclass(frozen=True)
class Quantity:
    """`P(y_i under x_j for each term, x_p, y_q)`; `p` and `q` may be absent."""

    terms: Terms
    p: int | None
    q: int | None


def quantities(query: Query) -> tuple[Quantity | None, Quantity]:
    """A query's numerator, or None if it is impossible, and its denominator."""
    if list(query.weights.values()) not in ([], [1]):
        raise _not_in_the_paper("a weighted sum")
    numerator = next(map(_quantity, query.numerator), None)
    return numerator, _quantity(query.condition or Event())


def _quantity(event: Event) -> Quantity:
    if event.comparisons:
        raise _not_in_the_paper("a comparison")
    if len(event.targets) > MOST_TERMS:
        raise InputError(
            f'method = "li-pearl" takes at most {MOST_TERMS} hypothetical terms, not '
            f'{len(event.targets)}. Use method = "sharp", which has no such recursion.'
        )
    terms = tuple((treatment, _only(levels)) for treatment, levels in event.targets)
    p, q = (None if levels is None else _only(levels) for levels in (event.taken, event.seen))
    return Quantity(terms, p, q)


def _only(levels: Levels) -> int:
    if len(levels) != 1:
        raise _not_in_the_paper("a set of several levels")
    return min(levels)


def _not_in_the_paper(what: str) -> InputError:
    return InputError(f'the theorems of method = "li-pearl" do not cover {what}. Use "sharp".')


def _most(*terms: Floats | float) -> Floats:
    return np.asarray(reduce(np.maximum, terms))


def _least(*terms: Floats) -> Floats:
    return reduce(np.minimum, terms)


def _each(terms: Terms) -> list[tuple[tuple[int, int], Terms]]:
    """Each term, with the others."""
    return [(term, terms[:t] + terms[t + 1 :]) for t, term in enumerate(terms)]


class Theorems:
    """`e[j, i]` is P(y_i under x_j) and `o[j, i]` is P(x_j, y_i), each over strata."""

    def __init__(self, e: Floats, o: Floats) -> None:
        self.e, self.o, self.p = e, o, o.sum(axis=1)
        self._known: dict[Terms, Pair] = {}

    def bounds(self, quantity: Quantity | None) -> Pair:
        if quantity is None:
            return 0 * self.p[0], 0 * self.p[0]
        terms, p, q = quantity.terms, quantity.p, quantity.q
        if not terms:
            mass = self.p if q is None else self.o[:, q]
            return (mass.sum(axis=0),) * 2 if p is None else (mass[p], mass[p])
        if p is not None:
            lower, upper = self._with_treatment(terms, q)
            return lower[p], upper[p]
        return self._hypothetical(terms) if q is None else self._with_outcome(terms, q)

    def _hypothetical(self, terms: Terms) -> Pair:
        """Theorem 8."""
        if len(terms) == 1:
            return self.e[terms[0]], self.e[terms[0]]
        if terms not in self._known:
            singles = [(self.e[term], self.e[term]) for term in terms]
            lower, upper = self._recursion(terms, np.ones_like(self.p[0]), singles)
            by_slice = self._by_slice(terms, None)
            self._known[terms] = _most(lower, by_slice[0]), _least(upper, by_slice[1])
        return self._known[terms]

    def _with_treatment(self, terms: Terms, q: int | None) -> Pair:
        """Theorems 6 and 9, or with `q`, 7 and 11, for every `x_p` at once."""
        mass = self.p if q is None else self.o[:, q]
        singles = []
        for j, i in terms:
            others = self.e[j, i] - self.o[j, i]
            singles.append((_most(0, others - 1 + self.p[j] + mass), _least(others, mass)))
        return singles[0] if len(terms) == 1 else self._recursion(terms, mass, singles)

    def _with_outcome(self, terms: Terms, q: int) -> Pair:
        """Theorem 10."""
        singles = [self._one_with_outcome(j, i, q) for j, i in terms]
        if len(terms) == 1:
            return singles[0]
        lower, upper = self._recursion(terms, self.o[:, q].sum(axis=0), singles)
        by_slice = self._by_slice(terms, q)
        return _most(lower, by_slice[0]), _least(upper, by_slice[1])

    def _one_with_outcome(self, j: int, i: int, q: int) -> Pair:
        """Theorems 4 and 5."""
        e, o, seen = self.e[j, i], self.o[j, i], self.o[:, q].sum(axis=0)
        if i == q:
            return _most(o, e + seen - 1), _least(e, seen)
        slices = np.delete(self._with_treatment(((j, i),), q)[0], j, axis=0).sum(axis=0)
        return _most(0, e + seen - 1, slices), _least(e - o, seen - self.o[j, q])

    def _recursion(self, terms: Terms, mass: Floats, singles: list[Pair]) -> Pair:
        """What Theorems 8 to 11 share. `singles` bound each term with the factual event."""
        effects = [self.e[term] for term in terms]
        rests = [self._hypothetical(rest) for _, rest in _each(terms)]
        pairs = [rest[0] + single[0] - 1 for rest, single in zip(rests, singles, strict=True)]
        lower = _most(0, sum(effects) + mass - len(terms), *pairs)
        return lower, _least(mass, *effects, *(pair[1] for pair in rests + singles))

    def _by_slice(self, terms: Terms, q: int | None) -> Pair:
        """The sums over the treatment taken, in Theorems 8 and 10."""
        slices = np.array(self._with_treatment(terms, q))
        for (j, i), rest in _each(terms):
            slices[:, j] = np.array(self._with_treatment(rest, i))[:, j] if q in (None, i) else 0
        return slices[0].sum(axis=0), slices[1].sum(axis=0)
