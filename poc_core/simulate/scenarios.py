"""Simulated populations, each with a study to run on it."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from poc_core.model import Floats, Ints
from poc_core.quoting import as_toml
from poc_core.simulate.world import World, all_types, random_world
from poc_core.stages.frames import named


@dataclass(frozen=True)
class Scenario:
    world: World
    labels: pl.DataFrame
    """The strata columns."""
    treatment: tuple[str, list[str]]
    outcome: tuple[str, list[str]]
    questions: str
    """The study file's tables of questions."""
    trial: int
    registry: int
    population: int = 0
    settings: str = ""
    event_free: int = -1
    """Under censoring, the outcome that is no event."""

    def rows(self, stratum: Ints, treatment: Ints, outcome: Ints) -> pl.DataFrame:
        pairs = (self.treatment, treatment), (self.outcome, outcome)
        columns = (named(levels, codes).alias(name) for (name, levels), codes in pairs)
        return self.labels[stratum].with_columns(columns)


def level_names(m: int, n: int) -> tuple[list[str], list[str]]:
    return [f"x{j + 1}" for j in range(m)], [f"y{i + 1}" for i in range(n)]


def random(strata: int, m: int, n: int, query: str, seed: int) -> Scenario:
    """Unrelated strata, of any number, with any number of treatments and outcomes."""
    world = random_world(strata, m, n, np.random.default_rng(seed), concentration=0.3)
    names = pl.select(stratum=pl.format("s{}", pl.int_range(1, strata + 1)))
    treatments, outcomes = level_names(m, n)
    questions = f'[queries]\n"{"query_{x}" if "{x}" in query else "query"}" = {as_toml(query)}\n'
    pair = ("treatment", treatments), ("outcome", outcomes)
    return Scenario(world, names, *pair, questions, 500 * strata, 2000 * strata)


def _from_weights(m: int, n: int, weights: Floats, mix: Floats) -> World:
    return World(n, *all_types(m, n), weights / weights.sum(axis=1, keepdims=True), mix / mix.sum())


def clinic(seed: int) -> Scenario:
    """A drug that helps the young more than the old, and is sought by those whom it would help."""
    labels = pl.DataFrame(
        product(["female", "male"], ["18-49", "50-69", "70+"]), ["sex", "age_band"], orient="row"
    )
    taken, (placebo, drug) = all_types(2, 3)
    age, is_male = np.tile([0, 1, 2], 2)[:, None], np.repeat([0, 1], 3)[:, None]
    change = drug - placebo
    weights = np.array([0.3, 0.5, 0.2])[placebo] * np.exp(
        (1.9 - 0.9 * age - 0.3 * is_male) * change
    )
    weights = weights * np.exp(-0.9 * change**2)
    seeks = 1 / (1 + np.exp(-2.2 * change - 1.5 * (1 - placebo)))
    weights = weights * np.where(taken == 1, seeks, 1 - seeks)
    weights *= np.random.default_rng(seed).uniform(0.9, 1.1, weights.shape)
    return Scenario(
        _from_weights(2, 3, weights, np.array([5.0, 4, 2, 5, 3, 1.5])),
        labels,
        ("therapy", ["placebo", "drug"]),
        ("result", ["worse", "stable", "recovered"]),
        """[queries]
helped = "P(Y[drug] > Y[placebo])"
harmed = "P(Y[drug] < Y[placebo])"
recovers_only_with_drug = "PNS(drug, placebo, recovered)"
owes_recovery_to_drug = "PN(drug, placebo, recovered)"
""",
        trial=6000,
        registry=12_000,
        settings='rollups = [["age_band"]]\nunits = "patients"\n',
        event_free=1,
    )


def offers(seed: int) -> Scenario:
    """Three offers to keep customers. Where most stay anyway, a lift is not worth its price."""
    regions = ["central", "coast", "east", "north", "south", "west"]
    plans, tenures = ["basic", "family", "plus", "pro", "student"], range(1, 11)
    labels = pl.DataFrame(
        product(regions, plans, tenures), ["region", "plan", "years"], orient="row"
    )
    generator, (taken, responses) = np.random.default_rng(seed), all_types(4, 2)
    loyal = generator.beta(1.2, 1.5, (len(labels), 1))
    weights = np.where(responses[0], loyal, 1 - loyal)
    for response in responses[1:]:
        won = generator.beta(3, 2, loyal.shape) * (0.2 + 0.8 * loyal)
        stays = np.where(responses[0], 1 - generator.beta(1, 25, loyal.shape), won)
        weights = weights * np.where(response, stays, 1 - stays)
    # Those who stay anyway mostly ignore offers. The others take one that would keep them.
    appeal = np.vstack([1 + 12 * responses[0], 1 + 12 * (responses[1:] > responses[0])])
    weights = weights * (appeal / appeal.sum(axis=0))[taken, np.arange(len(taken))]
    scenario = Scenario(
        _from_weights(4, 2, weights, generator.gamma(6, size=len(labels))),
        labels.cast(pl.String),
        ("offer", ["none", "voucher", "upgrade", "call"]),
        ("customer", ["leaves", "stays"]),
        _OFFERS,
        trial=1_200_000,
        registry=1_500_000,
    )
    settings = 'rollups = [["plan"]]\nunits = "customers"\nmoney = "EUR"\n'
    return replace(scenario, population=30_000, settings=settings)


_OFFERS = '''[queries]
lift_voucher = "P(Y[voucher] = stays) - P(Y[none] = stays)"
lift_upgrade = "P(Y[upgrade] = stays) - P(Y[none] = stays)"
lift_call = "P(Y[call] = stays) - P(Y[none] = stays)"

[selection]
budget = 10000

# An offer wins a complier, is wasted on an always-taker, and drives a defier away.
[selection.actions.voucher]
gain = """BENEFIT(voucher, none, stays,
                  complier = 100, always_taker = -60, never_taker = 0, defier = -140)"""
cost = 2

[selection.actions.upgrade]
gain = """BENEFIT(upgrade, none, stays,
                  complier = 120, always_taker = -40, never_taker = -5, defier = -180)"""
cost = 3

[selection.actions.call]
gain = "80 * P(Y[call] > Y[none]) - 200 * P(Y[call] < Y[none])"
cost = 5
'''
