"""Seeded simulations of the intervals' width, the conflict tests and blanks."""

from statistics import NormalDist

import numpy as np

from benchmarks.coverage import ARMS, bound, samples
from benchmarks.rollup_coverage import analyze
from poc_core.simulate.world import World, all_types

PNS = {"pns": "PNS(x1, x2, y1)"}
INSIDE, EDGE = (3, 30, 2, 5, 6, 9, 2, 7), (3, 9, 0, 0, 0, 0, 2, 7)
"""Units of each 2x2 response type: well inside consistency, and on its edge."""

# Tian and Pearl's terms, as coefficients on the two arms and on the registry.
Y, NO, NONE, SEEN = np.array([1, 0]), np.zeros(2), np.zeros(4), np.array([1, 0, 1, 0])
PNS_LOWER = [(Y, -Y, NONE), (NO, -Y, SEEN), (Y, NO, -SEEN)]
PNS_UPPER = [(Y, NO, NONE), (NO, 1 - Y, NONE), (NO, NO, [1, 0, 0, 1]), (Y, -Y, [0, 1, 1, 0])]


def world(units: tuple[int, ...]) -> World:
    return World(2, *all_types(2, 2), np.array([units]) / sum(units), np.ones(1))


def drawn(arm: int, units: tuple[int, ...] = INSIDE, strata: int = 300) -> tuple[np.ndarray, ...]:
    return samples(world(units), arm, 3 * arm, strata, np.random.default_rng(arm))


def recipe(forms: list, trial: np.ndarray, registry: np.ndarray, rivals: float = 0) -> np.ndarray:
    """The lower limit of the best of some forms, written out plainly, apart from the product."""
    z, limits = NormalDist().inv_cdf(1 - 0.025 / (rivals or len(forms))), []
    counts = trial[:, 0], trial[:, 1], registry.reshape(-1, 4)
    for form in forms:
        used = [(np.array(c), n) for c, n in zip(form, counts, strict=True) if np.ptp(c)]
        value, variance, step = sum(c[0] for c in form if not np.ptp(c)), 0, 0
        for c, n in used:
            n = n + z**2 / (2 * len(used)) * np.isin(np.arange(len(c)), [c.argmin(), c.argmax()])
            size = n.sum(axis=1)
            mean = n @ c / size
            value, variance = value + mean, variance + (n @ c**2 / size - mean**2) / size
            step = np.maximum(step, np.ptp(c) / (2 * size))
        limits.append(value - z * np.sqrt(variance) - step)
    return np.max(limits, axis=0)


def pns_recipe(trial: np.ndarray, registry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    negated = [[-np.array(c) for c in form] for form in PNS_UPPER]
    return recipe(PNS_LOWER, trial, registry).clip(0), -recipe(negated, trial, registry).clip(-1)


def added_width(trial: np.ndarray, registry: np.ndarray) -> tuple[float, float]:
    """What our interval adds to the bounds on average, and that over what the recipe's adds."""
    found, (lower, upper) = bound(PNS, trial, registry), pns_recipe(trial, registry)
    ours = np.nanmean(found.lower - found.ci_lower + found.ci_upper - found.upper)
    return ours, ours / np.nanmean((found.lower - lower).clip(0) + (upper - found.upper).clip(0))


def excessive(strata: int, arm: int, registry: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """P(x1, y1) exceeds P(y1 under x1) by 0.15."""
    random = np.random.default_rng(seed)
    trial = random.multinomial(arm, [[0.3, 0.7], [0.5, 0.5]], (strata, 2))
    return trial, random.multinomial(registry, [0.45, 0.15, 0.2, 0.2], strata).reshape(-1, 2, 2)


def with_blanks(counts: np.ndarray) -> np.ndarray:
    return np.pad(counts[None], [(0, 0)] * 3 + [(0, 1)])


def is_stopped(trial: np.ndarray, registry: np.ndarray) -> bool:
    return analyze(with_blanks(trial), with_blanks(registry)).manifest["status"] == "conflict"


def blanked_coverage(missing: str) -> float:
    """The least over three queries, where half of one outcome under one treatment is blank."""
    queries = {**PNS, "pn": "PN(x1, x2, y1)", "effect": "P(Y[x1] = y1) - P(Y[x2] = y1)"}
    tables, true = [*map(with_blanks, drawn(2000, strata=1000))], world(INSIDE)
    for seed, counts in enumerate(tables):
        counts[..., 0, 2] = np.random.default_rng(seed).binomial(counts[..., 0, 0], 0.5)
        counts[..., 0, 0] -= counts[..., 0, 2]
    ends = bound(queries, true.effects, true.joint, confidence=False)
    rows = analyze(*tables, queries=queries, missing=missing).bounds
    low, high = (rows[end].to_numpy().reshape(-1, 3) for end in ("ci_lower", "ci_upper"))
    return ((low <= ends.lower.T) & (high >= ends.upper.T)).mean(axis=0).min()


def main() -> None:
    print("| units an arm | added width | over the recipe's | the same, on the edge |")
    for arm in ARMS:
        (width, ratio), (_, edge) = (added_width(*drawn(arm, u, 5000)) for u in (INSIDE, EDGE))
        print(f"| {arm:,} | {width:.3f} | {ratio:.2f} | {edge:.2f} |")
    cases = {"by chance": drawn(2000, EDGE, 200_000), "rightly": excessive(5000, 500, 2000)}
    for name, tables in cases.items():
        share = (bound(PNS, *tables).status == "conflict").mean()
        print(f"Strata called conflict {name}: {share:.3%}")
    stopped = [is_stopped(*excessive(200, 5, 20, seed)) for seed in range(100)]
    print(f"Caught by the pooled test: {np.mean(stopped):.0%}")
    for missing in ("bound", "drop"):
        print(f"Coverage with blanks, missing = {missing!r}: {blanked_coverage(missing):.1%}")


if __name__ == "__main__":
    main()
