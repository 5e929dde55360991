"""Simulated coverage, width and power of quotients, ordered comparisons and `tolerance`."""

import numpy as np
import polars as pl
from scipy.stats import norm

import poc_core as poc

RUNS = 4000
TWO = {"treatments": ["a", "b"], "outcomes": [1, 0]}
GREATER = "P(Y[a] > Y[b])"
BY_PROGRAM = "P(Y[a] >= Y[b], Y[a] != Y[b])"
"""The same, in a shape that has no closed form, and so takes Scheffé's critical value."""


def covered(found: object, lower: float, upper: float) -> str:
    """A row without numbers is no miss, and is left out."""
    low, high = (
        np.asarray(found[name] if isinstance(found, pl.DataFrame) else getattr(found, name)[0])
        for name in ("ci_lower", "ci_upper")
    )
    holds = (low <= lower + 1e-9) & (upper - 1e-9 <= high)
    return f"{holds[~np.isnan(low)].mean():.1%}"


def sampled(
    random: np.random.Generator, size: int, arms: np.ndarray, joint: np.ndarray | None = None
) -> list:
    trial = random.multinomial(size, arms, (RUNS, len(arms)))
    if joint is None:
        return [trial, None]
    return [trial, random.multinomial(2 * size, joint.ravel(), RUNS).reshape(RUNS, *joint.shape)]


def risk_ratios(random: np.random.Generator) -> None:
    print("| Risks | An arm | Coverage | Log width over Katz's |\n| --- | --- | --- | --- |")
    for a, b in ((0.3, 0.2), (0.05, 0.1), (0.6, 0.05), (0.5, 0.5)):
        for size in (30, 200, 10_000):
            trial, _ = sampled(random, size, np.array([[a, 1 - a], [b, 1 - b]]))
            found, events = poc.bound("RR(a, b, 1)", trial, **TWO), trial[..., 0]
            with np.errstate(divide="ignore", invalid="ignore"):
                katz = 2 * 1.96 * np.sqrt((1 / events - 1 / size).sum(axis=1))
                width = np.nanmedian(np.log(found.ci_upper / found.ci_lower) / katz)
            print(f"| {a}, {b} | {size:,} | {covered(found, a / b, a / b)} | {width:.2f} |")


def rolled_up_ratios(random: np.random.Generator, runs: int = 1000) -> None:
    """Each run is a group of strata."""
    for strata, size in ((4, 2000), (20, 10)):
        risks = np.linspace(0.05, 0.4, strata)[:, None] * [1.5, 1]
        run, s, x = np.indices((runs, strata, 2)).reshape(3, -1)
        events = random.binomial(size, risks[s, x])
        cells = pl.DataFrame({"run": run, "s": s, "x": np.array(["a", "b"])[x]})
        trial = pl.concat(
            cells.with_columns(y=y, n=n) for y, n in ((1, events), (0, size - events))
        )
        study = {
            "strata": ["run", "s"],
            "rollups": [["run"]],
            "treatment": {"column": "x", "levels": ["a", "b"]},
            "outcome": {"column": "y", "levels": [0, 1]},
            "trial": {"count": "n"},
            "queries": {"q": "RR(a, b, 1)"},
        }
        found = poc.analyze(study, trial).rollups.filter(by="run")
        print(
            f"RR of 1.5 over {strata} strata of {size} an arm: {covered(found, 1.5, 1.5)}"
            f", median {found['lower'].median():.3f}"
        )


def comparisons(random: np.random.Generator) -> None:
    print(
        "| Levels | Shift | An arm | Registry | Coverage | Power | By the program |\n"
        + "| --- " * 7
        + "|"
    )
    for n, shift, size in (
        (5, 0, 100),
        (5, 0.5, 100),
        (7, 0.5, 100),
        (7, 0, 2000),
        (7, 0.5, 20),
        (30, 0, 2000),
    ):
        cuts = norm.ppf(np.linspace(0, 1, n + 1))
        arms = np.diff(norm.cdf([cuts - shift, cuts]))
        levels = {"treatments": ["a", "b"], "outcomes": range(n)}
        for joint in (None, arms / 2):
            truth = poc.bound(GREATER, arms, joint, confidence=False, **levels)
            counts = sampled(random, size, arms, joint)
            found = poc.bound([GREATER, BY_PROGRAM][: 1 + (shift > 0)], *counts, **levels)
            power = (
                [f"{each:.0%}" for each in (found.ci_lower > 0).mean(axis=1)] if shift else ["", ""]
            )
            coverage = covered(found, truth.lower.item(), truth.upper.item())
            print(
                f"| {n} | {shift} | {size:,} | {'no' if joint is None else 'yes'} | "
                f"{coverage} | {' | '.join(power)} |"
            )


def numeric_comparisons(random: np.random.Generator, runs: int = 400) -> None:
    """Each run is a stratum. The outcome is normal, so the sharp bounds are known."""
    for shift, size in ((0, 30), (0, 500), (1, 30), (1, 500)):
        run, x, _ = np.indices((runs, 2, size)).reshape(3, -1)
        trial = pl.DataFrame(
            {"run": run, "x": np.array(["b", "a"])[x], "y": random.normal(shift * x)}
        )
        study = {
            "strata": ["run"],
            "treatment": {"column": "x", "levels": ["a", "b"]},
            "outcome": {"column": "y", "range": [-10, 10]},
            "queries": {"q": GREATER},
        }
        found, lower = poc.analyze(study, trial).bounds, 2 * norm.cdf(shift / 2) - 1
        print(
            f"A normal outcome, shift {shift}, {size} an arm: {covered(found, lower, 1)}"
            f", mean lower {found['lower'].mean():.3f} for {lower:.3f}"
        )


def tolerances(random: np.random.Generator, size: int = 20_000) -> None:
    """In each, the registry is 0.02 off in the direction that hurts most."""
    arms, joint = np.array([[0.5, 0.5], [0.3, 0.7]]), np.array([[0.3, 0.2], [0.15, 0.35]])
    truth = poc.bound("PN(a, b, 1)", arms, joint, confidence=False, **TWO)
    counts = sampled(random, size, arms, joint + np.array([[0, 0], [0.02, -0.02]]))
    for tolerance in (0, 0.02):
        found = poc.bound("PN(a, b, 1)", *counts, tolerance=tolerance, **TWO)
        print(
            f"PN, tolerance {tolerance}: {covered(found, truth.lower.item(), truth.upper.item())}"
        )
    for query, value in (
        ("P(Y[a] = 1) - P(Y[b] = 1)", 0.59 - 0.31),
        ("RR(a, b, 1)", 0.59 / 0.31),
        ("P(Y[b] = 1 | X = a)", 0.32),
    ):
        _, registry = sampled(random, size, arms, joint)
        for tolerance in (0, 0.02):
            found = poc.bound(
                query, None, registry, tolerance=tolerance, assume=["unconfounded"], **TWO
            )
            print(f"{query}, unconfounded, tolerance {tolerance}: {covered(found, value, value)}")


def main() -> None:
    for study in (risk_ratios, rolled_up_ratios, comparisons, numeric_comparisons, tolerances):
        study(np.random.default_rng(0))


if __name__ == "__main__":
    main()
