"""Bias and width of the population's answer, beside the standard method, in seeded simulations.

Each replicate is a study of its own, since a study's strata borrow strength from one another.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

import poc_core as poc

Z = 1.959964
EFFECT, PNS = "E(Y[1]) - E(Y[0])", "PNS(1, 0, 1)"
BINARY = {
    "treatment": {"column": "x", "levels": [0, 1]},
    "outcome": {"column": "y", "levels": [0, 1]},
}


def cells(sizes: np.ndarray, rates: np.ndarray, random: np.random.Generator) -> pl.DataFrame:
    """A count table from each stratum's (strata, 2) sizes and rates, by treatment."""
    hits = random.binomial(sizes, rates)
    counts = np.stack([sizes - hits, hits], axis=-1)
    s, x, y = np.nonzero(counts)
    return pl.DataFrame({"s": s, "x": x, "y": y, "n": counts[s, x, y]})


def population(keys: dict[str, object], **frames: pl.DataFrame) -> dict[str, float]:
    """The population's row of a study of one question, and whether the run was stopped."""
    sources = {role: {"count": "n"} for role, frame in frames.items() if "n" in frame}
    result = poc.analyze({"strata": ["s"], **BINARY, **sources, **keys}, **frames)
    return result.rollups.row(0, named=True) | {"stopped": result.manifest["status"] != "ok"}


def replicated(run: Callable[[np.random.Generator], dict], replicates: int) -> pl.DataFrame:
    return pl.DataFrame([run(np.random.default_rng(seed)) for seed in range(replicates)])


GRAPH = {"graph": {"dag": "dag { x -> y }"}, "outcome": BINARY["outcome"] | {"better": "higher"}}
BIASES = {
    "an effect, beside a valid registry": (0.02, True, {"queries": {"q": EFFECT}}),
    "an effect, under a true assumption": (
        0.03,
        False,
        {"queries": {"q": EFFECT}, "assume": ["Y[1] >= Y[0]"]},
    ),
    "PNS, under a true assumption": (
        0.03,
        False,
        {"queries": {"q": PNS}, "assume": ["Y[1] >= Y[0]"]},
    ),
    "PNS, with no effect": (0, False, {"queries": {"q": PNS}}),
    "PNS, with no effect, beside a registry": (0, True, {"queries": {"q": PNS}}),
    "what best() gains, with no effect": (
        0,
        False,
        GRAPH | {"plans": {"a": "do(x = best())", "b": "do(x = 0)"}, "effects": {"q": "a - b"}},
    ),
}
"""The true effect, whether there is a registry, and the study."""


def bias(name: str, replicates: int) -> tuple[float, float]:
    """The mean of `lower` less the truth, and its standard error, in 200 strata of 50 an arm."""
    effect, has_registry, keys = BIASES[name]
    rates = np.random.default_rng(0).uniform(0.05, 0.6, (200, 1)) + np.array([0, effect])

    def run(random: np.random.Generator) -> dict[str, float]:
        frames = {"trial": cells(np.full((200, 2), 50), rates, random)}
        if has_registry:  # nearly everyone takes one treatment, which is the edge of consistency
            frames["registry"] = cells(random.multinomial(100, [0.97, 0.03], 200), rates, random)
        sources = {role: {"count": "n"} for role in frames}
        rows = poc.analyze({"strata": ["s"], **BINARY, **sources, **keys}, **frames).rollups
        return rows.filter(query="q").row(0, named=True)

    lower = replicated(run, replicates)["lower"]
    return lower.mean() - effect, lower.std() / replicates**0.5


def effect_width(strata: int, replicates: int) -> tuple[float, float]:
    """Coverage, and the width over the stratified difference in means', in a trial of 20,000."""
    rates = np.random.default_rng(0).uniform(0.1, 0.7, (strata, 1)) + np.array([0, 0.05])

    def run(random: np.random.Generator) -> dict[str, float]:
        sizes = random.multinomial(20_000, np.full(2 * strata, 0.5 / strata)).reshape(-1, 2)
        trial = cells(sizes, rates, random)
        share = trial.group_by("s", "x").agg(p=pl.col("n").dot("y") / pl.sum("n"), n=pl.sum("n"))
        weight = pl.sum("n").over("s") / 20_000
        variance = (weight**2 * pl.col("p") * (1 - pl.col("p")) / (pl.col("n") - 1)).sum()
        theirs = 2 * Z * share.select(variance).item() ** 0.5
        return population({"queries": {"q": EFFECT}}, trial=trial) | {"theirs": theirs}

    return _against(replicated(run, replicates), 0.05, 0.05)


def _against(runs: pl.DataFrame, lower: float, upper: float) -> tuple[float, float]:
    covers = (runs["ci_lower"] <= lower) & (runs["ci_upper"] >= upper)
    margin = runs["ci_upper"] - runs["ci_lower"] - (upper - lower)
    return covers.mean(), margin.mean() / runs["theirs"].mean()


def pns_margin(useless: int, replicates: int) -> tuple[float, float]:
    """Coverage, and the width beyond the true bounds over that of an oracle who knows the forms.

    The effect is +0.2 in one group and -0.2 in the other. A second column has `useless` levels.
    """
    groups = np.array([[0.2, 0.4], [0.5, 0.3]])
    lower, upper = 0.2 / 2, (0.4 + 0.3) / 2
    # A record's coefficient is 4 on the outcome in each sample that the form reads.
    spread = groups * (1 - groups) / 5000 / 4
    between = np.array([0.2**2 / 4, 0.1**2 / 4]) / 20_000
    oracle = Z * np.sqrt(np.array([spread[0].sum(), spread[:, 1].sum()]) + between).sum()

    def run(random: np.random.Generator) -> dict[str, float]:
        sizes = random.multinomial(20_000, np.full(4 * useless, 0.25 / useless)).reshape(-1, 2)
        trial = cells(sizes, groups.repeat(useless, axis=0), random)
        trial = trial.with_columns(group=pl.col("s") // useless, s=pl.col("s") % useless)
        keys = {"queries": {"q": PNS}, "strata": ["group", "s"]}
        return population(keys, trial=trial) | {"theirs": oracle}

    return _against(replicated(run, replicates), lower, upper)


def spend(arm: int, top: float, strata: int, replicates: int) -> tuple[float, float, float]:
    """Our coverage, our width over Welch's, and Welch's coverage: 90% zeros, else lognormal."""
    truth = 0.1 * np.exp(3 + 1.2**2 / 2) * 0.1

    def run(random: np.random.Generator) -> dict[str, float]:
        y = random.lognormal(3, 1.2, (2, arm)) * (random.random((2, arm)) < 0.1) * [[1], [1.1]]
        s = np.tile(np.arange(arm) % strata, 2)
        trial = pl.DataFrame({"s": s, "x": np.arange(2).repeat(arm), "y": y.ravel()})
        keys = {"queries": {"q": EFFECT}, "outcome": {"column": "y", "range": [0, top]}}
        half = Z * np.sqrt(y.var(axis=1, ddof=1).sum() / arm)
        welch = abs(y[1].mean() - y[0].mean() - truth) <= half
        return population(keys, trial=trial) | {"theirs": 2 * half, "welch": welch}

    runs = replicated(run, replicates)
    covers = (runs["ci_lower"] <= truth) & (runs["ci_upper"] >= truth)
    ratio = ((runs["ci_upper"] - runs["ci_lower"]) / runs["theirs"]).median()
    return covers.mean(), ratio, runs["welch"].mean()


ALARMS = {
    "a registry biased by 0.10": ("unconfounded", (0, 0), (-0.05, 0.05)),
    "an unbiased registry": ("unconfounded", (0, 0), (0, 0)),
    "a treatment that harms 0.10": ("Y[1] >= Y[0]", (0.1, 0), None),
    "one that neither helps nor harms": ("Y[1] >= Y[0]", (0, 0), None),
}
"""What is assumed, and how far the trial's and the registry's rates are from the baseline."""


def alarms(name: str, replicates: int) -> float:
    """How often the run stops, with 100 strata of 50 an arm, and 200 in the registry."""
    assumed, in_trial, in_registry = ALARMS[name]
    base = np.random.default_rng(0).uniform(0.2, 0.6, (100, 1))

    def run(random: np.random.Generator) -> dict[str, float]:
        frames = {"trial": cells(np.full((100, 2), 50), base + in_trial, random)}
        if in_registry:
            sizes = random.multinomial(200, [0.5, 0.5], 100)
            frames["registry"] = cells(sizes, base + in_registry, random)
        return population({"assume": [assumed], "queries": {"q": EFFECT}}, **frames)

    return replicated(run, replicates)["stopped"].mean()


def main(replicates: int = 400) -> None:
    print("| 200 strata of 50 an arm | mean of `lower` less the truth | its error |")
    for name in BIASES:
        print("| {} | {:+.4f} | {:.4f} |".format(name, *bias(name, replicates)), flush=True)
    print("| strata | the effect's coverage | width over the difference in means' |")
    for strata in (1, 2, 20, 200):
        print("| {} | {:.1%} | {:.2f} |".format(strata, *effect_width(strata, replicates)))
    print("| useless levels | PNS's coverage | margin over the oracle's |")
    for levels in (1, 100, 1000):
        print("| {} | {:.1%} | {:.2f} |".format(levels, *pns_margin(levels, replicates)))
    print("| an arm | top of `range` | strata | coverage | width over Welch's | its coverage |")
    for case in (
        (100, 1e5, 1),
        (1000, 1e5, 1),
        (10_000, 1e5, 1),
        (10_000, 1e9, 1),
        (10_000, 1e9, 50),
    ):
        print(
            "| {:,} | {:.0e} | {} | {:.1%} | {:.2f} | {:.1%} |".format(
                *case, *spend(*case, replicates)
            )
        )
    print("| pooled tests | runs stopped |")
    for name in ALARMS:
        print(f"| {name} | {alarms(name, replicates):.1%} |", flush=True)


if __name__ == "__main__":
    main()
