"""Queries that the arms identify once some types are absent (Imbens and Angrist 1994).

With no defiers, the effect among compliers is Wald's ratio:

    (E(Y | a) - E(Y | b)) / (P(X = a | a) - P(X = a | b))

The program would find it too, but as the best of all forms, at Scheffé's price. So it is found here
before any data, by solving `form @ cells = payoff` for the types that are left. Types are absent by
assumption, or on a *face*, where some arms have no takers of some treatments, as under one-sided
noncompliance. Those empty cells get coefficients so low that the form holds for every type, so a
face is never assumed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.constraints import allowed
from poc_core.bounds.forms import Bound
from poc_core.bounds.polytope import Polytope
from poc_core.bounds.query import Query
from poc_core.bounds.space import Space
from poc_core.counts.tables import TOLERANCE, Tables
from poc_core.model import SIGNS, Flags, Floats, Range, quotient, spans


@dataclass(frozen=True)
class WaldForms:
    span: Range
    arms: list[int]
    faces: Flags
    """(faces, arms, m) who takes what on each face."""
    forms: Floats
    """(ends, faces, knots, cells)"""

    @classmethod
    def of(cls, query: Query, polytope: Polytope, span: Range) -> Self | None:
        """None if no face identifies the query."""
        space, types = polytope.space, allowed(polytope.space, polytope.assumptions)
        named = frozenset[int]().union(*(event.arms for event in query.events))
        arms = sorted(named or range(space.layout.k))
        shown = [space.in_arms[arm] for arm in arms]
        # (arms, m, n, types) the cell that each type shows in each arm.
        cells = np.array([np.eye(space.layout.m * space.n)[x * space.n + y].T for x, y in shown])
        cells = cells.reshape(len(arms), -1, space.n, space.size)[..., types]
        numerator = space.payoff(query.numerator)[types]
        payoffs = np.array([[sign * numerator] for sign in SIGNS])
        if query.condition:
            payoffs = (
                payoffs - np.array(spans(span))[..., None] * space.holds(query.condition)[types]
            )
        faces: list[Flags] = []
        forms = []
        for face in _faces(query, space, arms):
            is_covered = any((face <= wider).all() for wider in faces)
            if not is_covered and (found := _lifted(cells, face, payoffs)) is not None:
                known = np.zeros((*found.shape[:2], space.layout.k + 2, *found.shape[3:]))
                known[:, :, 1 + np.array(arms)] = found
                faces.append(face)
                forms.append(
                    linear.fill_worst(known.reshape(*found.shape[:2], -1, space.n), space.layout.m)
                )
        return cls(span, arms, np.array(faces), np.stack(forms, axis=1)) if faces else None

    def _lies_on(self, tables: Tables) -> Flags:
        """(faces, strata)"""
        takers = tables.layout.joint(tables.shares)[self.arms, :-1].sum(axis=2)
        return np.asarray(((takers <= TOLERANCE) | self.faces[..., None]).all(axis=(1, 2)))

    def settle(self, tables: Tables) -> Flags:
        """The strata in which the forms are sharp: on a face, and with no blanks."""
        is_open = tables.open[tables.layout.assigned][self.arms].any(axis=0)
        return np.asarray(self._lies_on(tables).any(axis=0) & ~is_open)

    def bounds(self, tables: Tables) -> list[Bound]:
        """On a face, its own form is the one to try: another's is far below it, or the same. With
        that one degree of freedom, a ratio's test is Anderson and Rubin's."""
        lies_on, is_settled, found = self._lies_on(tables), self.settle(tables), []
        multiplicity = np.where(lies_on.any(axis=0), 1.0, len(self.faces))
        freedom = np.ones(len(tables), dtype=np.int64)
        for forms, span in zip(self.forms, spans(self.span), strict=True):
            scores = linear.scores(forms, tables.shares, span)
            value, best = linear.winners(scores)
            best = np.where(is_settled, lies_on.argmax(axis=0), best)
            value = np.where(is_settled, np.take_along_axis(scores, best[None], 0)[0], -np.inf)
            if forms.shape[1] == 2:  # with no compliers to be seen, nobody meets the condition
                start, end = linear.own_values(forms[best], tables.shares)
                value[is_settled & (start - end <= TOLERANCE * np.ptp(span))] = span[1]
            found.append(Bound(value, forms, len(forms), best, multiplicity, freedom))
        return found


def _faces(query: Query, space: Space, arms: list[int]) -> Iterator[Flags]:
    """From the widest. For a query on two arms: all in one of them take what the query says of it,
    and then all in the other take either that, or what the query says of theirs."""
    every = np.ones((len(arms), space.layout.m), dtype=np.bool_)
    yield every
    first = query.condition or next(iter(query.numerator), None)
    taken = (
        {arms.index(arm): each.taken for arm, each in first.assigned if each.taken} if first else {}
    )
    for (strict, ours), (other, theirs) in (
        permutations(taken.items(), 2) if len(taken) == 2 else ()
    ):
        face = every.copy()
        face[strict] = np.isin(range(space.layout.m), [*ours])
        yield face.copy()
        face[other] = np.isin(range(space.layout.m), [*ours, *theirs])
        yield face


def _lifted(cells: Floats, face: Flags, payoffs: Floats) -> Floats | None:
    """(..., arms, m, n) forms that equal `payoffs`, (..., types), on a face and never exceed it."""
    on = np.asarray(~cells[~face].any(axis=(0, 1)))
    if not on.any():
        return None
    matrix, targets = cells.reshape(-1, len(on)), payoffs.reshape(-1, len(on))
    solved = np.linalg.lstsq(matrix[:, on].T, targets[:, on].T, rcond=1e-9)[0].T
    if np.abs(solved @ matrix - targets)[:, on].max() > 1e-11 * np.abs(targets).max():
        return None
    forms, occurs = solved.reshape(len(solved), *cells.shape[:3]), cells[..., on].any(axis=-1)
    # A cell that nobody on the face shows starts at its outcome's mean in the arm, and is lowered.
    usual = quotient((forms * occurs).sum(axis=2), occurs.sum(axis=1))
    forms = np.where(occurs, forms, usual[:, :, None])
    for arm, x, y in np.argwhere(~occurs):
        slack = (targets - forms.reshape(solved.shape) @ matrix)[:, cells[arm, x, y] > 0]
        forms[:, arm, x, y] += slack.min(axis=1, initial=0)
    return forms.reshape(*payoffs.shape[:-1], *cells.shape[:3])
