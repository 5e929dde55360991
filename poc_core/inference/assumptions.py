"""Whether the data bear out what the study assumes."""

import numpy as np

from poc_core.bounds.forms import fill_worst
from poc_core.bounds.population import Population
from poc_core.bounds.query import Setting
from poc_core.bounds.tables import TOLERANCE, Tables
from poc_core.errors import InputError
from poc_core.inference import intervals
from poc_core.inference.conflict import LEVEL, excess_test
from poc_core.model import Flags, Floats


def linked_sets(setting: Setting) -> list[Population]:
    """The assumptions in sets that share no treatment, so that each set is a small program."""
    populations: list[Population] = []
    for assumption in setting.assumptions:
        linked = setting.bearing_on(assumption.treatments)
        if any(linked == population.assumptions for population in populations):
            continue
        population = Population([], linked, setting)
        population.check_size()
        if not population.constraints((not setting.unconfounded, False)).is_possible():
            texts = " and ".join(repr(each.text) for each in linked)
            raise InputError(f"no population at all can meet {texts}. Check the levels' order.")
        populations.append(population)
    return populations


def contradictions(population: Population, tables: Tables, *, test: bool) -> tuple[Flags, Flags]:
    """The strata that contradict the assumptions, and those that do so beyond sampling error.

    The distance to the nearest table that fits is a linear form too, and is tested like one.
    """
    view = population.view(tables)
    off, refuted = np.zeros((2, len(view)), dtype=np.bool_)
    for kind, strata in population.kinds(view):
        part, constraints = view.take(strata), population.constraints(kind)
        rhs = constraints.rhs(part)
        nearest, proof = constraints.nearest(rhs, part.sizes)
        moved = np.flatnonzero(np.abs(nearest - rhs).max(axis=1) > 1e-10)
        off[strata[moved]] = True
        if test and len(moved):
            part, forms = (
                part.take(moved),
                fill_worst(constraints.forms(proof.duals[moved])[:, None]),
            )
            z = intervals.scheffe(LEVEL, population.freedom(part))
            refuted[strata[moved]] = intervals.is_surely_positive(forms, part, z)
    return off, refuted if test else off


def _registry_arms(tables: Tables) -> Floats:
    """(m, n + 1, strata) the registry's records, as if they were a trial's."""
    arms = tables.counts[tables.m : -1].copy()
    arms[:, -1] += tables.counts[-1].sum(axis=0)
    return arms


def pooled(tables: Tables) -> Tables:
    """If unconfounded, the registry's outcomes join the arms, and it keeps only the treatments."""
    m, counts = tables.m, np.zeros_like(tables.counts)
    counts[:m] = tables.counts[:m] + _registry_arms(tables)
    counts[m:, -1] = tables.counts[m:].sum(axis=1)
    interior = tables.interior
    if interior is not None:
        interior = np.concatenate([interior[:m] + interior[m:-1], 0 * interior[m:]])
    return Tables(counts, interior=interior)


def _least_effects(tables: Tables) -> tuple[Floats, Flags]:
    """(m, n, strata) what either source shows of `P(y_x)`, and where no filling suits both."""
    arms = _registry_arms(tables)
    shown = arms[:, :-1] / np.maximum(arms.sum(axis=1, keepdims=True), TOLERANCE)
    least = np.maximum(tables.observed[: tables.m, :-1], shown)
    return least, (least.sum(axis=1) > 1 + TOLERANCE).any(axis=0)


def agreed(tables: Tables) -> Tables:
    """The pooled tables. Sources that agree each rule out some placings of the other's blanks."""
    joined, (least, differ) = pooled(tables), _least_effects(tables)
    fitted, blank = joined.observed.copy(), np.maximum(1 - least.sum(axis=1, keepdims=True), 0)
    fitted[: tables.m] = np.where(
        differ, fitted[: tables.m], np.concatenate([least, blank], axis=1)
    )
    return joined.with_shares(fitted)


def confounding(tables: Tables, *, test: bool) -> tuple[Flags, Flags]:
    """The strata whose sources show other effects, and those that do so beyond sampling error."""
    _, differ = _least_effects(tables)
    if not test:
        return differ, differ
    arms = np.stack([tables.counts[: tables.m], _registry_arms(tables)])
    known, sizes = arms[:, :, :-1], arms.sum(axis=2, keepdims=True)
    p, _ = excess_test(known, sizes, (known + arms[:, :, -1:])[::-1], sizes[::-1])
    return differ, differ & (p < LEVEL)
