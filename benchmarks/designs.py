"""Coverage and width under each design, beside the standard method, in seeded simulations.

The replicates of a design are the groups of one study. The outcome's rate is the same for all units
of a stratum, wave, cluster and weight class, so the population's effect is known.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import stats

import poc_core as poc

EFFECT = 0.05
HORIZON = 1.0
ASKED = {
    "queries": {"effect": "E(Y[1]) - E(Y[0])", "pns": "PNS(1, 0, 1)"},
    "graph": {"dag": "dag { x -> y }"},
    "effects": {"te": "TE(1, 0)"},
}
AMONG_COMPLIERS = {
    "assume": ["X[0] = 0"],
    "queries": {"effect": "CACE(1, 0)", "pns": "P(Y[1] = 1, Y[0] = 0 | X[1] = 1)"},
}


@dataclass(frozen=True)
class Design:
    records: int = 2000
    strata: int = 1
    waves: bool = False
    """Allocation ramps from 10% to 50%, while the baseline rises."""
    propensity: bool = False
    """Whether the waves' chances are given, instead of counted."""
    one_coin: bool = False
    clusters: int = 0
    """Randomized whole, of unequal sizes."""
    weights: bool = False
    censoring: bool = False
    assigned: bool = False
    """Whether three in ten who are assigned the treatment refuse it. Then CACE is asked."""

    def draw(self, replicates: int, random: np.random.Generator) -> pl.DataFrame:
        shape = replicates, self.records
        sizes = np.random.default_rng(0).gamma(2, size=self.strata)
        s = random.choice(self.strata, shape, p=sizes / sizes.sum())
        cluster, luck = np.broadcast_to(np.arange(self.records), shape), 0
        if self.clusters:
            sizes = random.gamma(4, size=(replicates, self.clusters)).cumsum(axis=1)
            cluster = (random.random((*shape, 1)) * sizes[:, None, -1:] > sizes[:, None]).sum(
                axis=2
            )
            luck = np.take_along_axis(random.uniform(-0.12, 0.12, sizes.shape), cluster, 1)
        wave = cluster % 2 * self.waves
        chance = np.where(wave == 0, 0.2 if self.waves else 0.5, 0.5)
        x = 1 * (random.random(shape) < chance)
        if self.clusters:  # each wave treats its share of the clusters
            x = 1 * (cluster // (1 + self.waves) % 10 < 10 * chance)
        heavy = self.weights * (random.random(shape) < 0.2)
        # The heavy units are a fifth of the sample and half of the population.
        rate = 0.25 + 0.2 * (s % 2) + 0.15 * wave + luck + 0.1 * heavy
        refuses = self.assigned * (random.random(shape) < 0.3)
        taken = x * (1 - refuses)
        rate = rate - 0.1 * refuses + taken * EFFECT * (2 * heavy if self.weights else 1)
        y, time = 1 * (random.random(shape) < rate), random.random(shape)
        time = np.where(y, time, 2 * HORIZON)
        if self.censoring:
            end = random.uniform(0.2, 1.6 + x)
            y, time = y * (time <= end), np.minimum(time, end)
        columns = {
            "group": np.broadcast_to(np.arange(replicates)[:, None], shape),
            "s": s,
            "x": x,
            "y": y,
            "time": time.round(2),
            "wave": wave,
            "cluster": cluster,
            "p": np.where(x, chance, 1 - chance),
            "w": 1 + 3.0 * heavy,
            "taken": taken,
        }
        return pl.DataFrame({name: values.ravel() for name, values in columns.items()})

    def study(self) -> dict[str, object]:
        trial, outcome = {}, {"column": "y", "levels": [0, 1]}
        if self.propensity:
            trial["propensity"] = "p"
        elif self.waves or self.one_coin:
            trial["randomized_by"] = ["group", "wave"]
        trial |= {"cluster": "cluster"} if self.clusters else {}
        trial |= {"weight": "w"} if self.weights else {}
        if self.censoring:
            outcome |= {"time": "time", "horizon": HORIZON, "event_free": 0}
            outcome["censoring"] = "independent"
        keys = {"treatment": {"column": "x", "levels": [0, 1]}, "outcome": outcome, "trial": trial}
        if self.assigned:
            keys["treatment"]["column"], trial["assigned"] = "taken", "x"
        asked = AMONG_COMPLIERS if self.assigned else ASKED
        return {"strata": ["group", "s"], "rollups": [["group"]], **keys, **asked}

    def standard_width(self, records: pl.DataFrame) -> float:
        """Of weighted least squares with cluster-robust errors, or under censoring Greenwood's."""
        if self.assigned or (self.censoring and (self.clusters or self.weights or self.waves)):
            return np.nan
        if self.censoring:
            return 2 * 1.96 * _greenwood(records).sqrt().mean()
        arm, w = ("group", "x"), pl.col("w") / pl.col("p")
        residual = pl.col("y") - (w * pl.col("y")).sum().over(arm) / w.sum().over(arm)
        scores = records.with_columns(
            score=w * residual / w.sum().over(arm) * (2 * pl.col("x") - 1)
        )
        by_cluster = scores.group_by("group", "cluster").agg(pl.sum("score"))
        count = self.clusters or self.records
        errors = by_cluster.group_by("group").agg((pl.col("score") ** 2).sum().sqrt())["score"]
        return 2 * stats.t.ppf(0.975, count - 1) * errors.mean() * (count / (count - 1)) ** 0.5


def _greenwood(records: pl.DataFrame) -> pl.Series:
    """The variance of each group's difference in Kaplan-Meier risks."""
    times = records.group_by("group", "x", "time").agg(d=pl.sum("y"), n=pl.len()).sort("time")
    risk, d = pl.col("n").cum_sum(reverse=True).cast(float), pl.col("d")
    variance = (1 - d / risk).product() ** 2 * (d / risk / (risk - d)).sum()
    return times.group_by("group", "x").agg(v=variance).group_by("group").agg(pl.sum("v"))["v"]


DESIGNS = {
    "waves": Design(waves=True),
    "waves, by their propensity, 10 strata": Design(strata=10, waves=True, propensity=True),
    "20 clusters": Design(clusters=20),
    "20 clusters across 4 strata": Design(strata=4, clusters=20),
    "100 clusters across 10 strata": Design(strata=10, clusters=100),
    "weights": Design(weights=True),
    "weights, 10 strata": Design(strata=10, weights=True),
    "censoring": Design(censoring=True),
    "censoring, 4 strata": Design(strata=4, censoring=True),
    "one coin, 200 unequal strata of 10": Design(strata=200, one_coin=True),
    "one coin, 40 clusters, 50 strata": Design(strata=50, one_coin=True, clusters=40),
    "noncompliance, one coin, clusters, weights": Design(
        4000, 10, one_coin=True, clusters=40, weights=True, assigned=True
    ),
    "noncompliance, waves, censoring": Design(4000, 4, waves=True, censoring=True, assigned=True),
    "all together": Design(4000, 4, waves=True, clusters=100, weights=True, censoring=True),
}


def simulate(design: Design, replicates: int) -> dict[str, float]:
    """The effect's bias, coverage and width over the standard method's; and PNS's coverage."""
    records = design.draw(replicates, np.random.default_rng(1))
    rows = poc.analyze(design.study(), trial=records).rollups.filter(by="group")
    effect, te, pns = (rows.filter(query=name) for name in ("effect", "te", "pns"))
    covers = (pl.col("ci_lower") <= EFFECT) & (pl.col("ci_upper") >= EFFECT)
    width = (effect["ci_upper"] - effect["ci_lower"]).mean()
    return {
        "bias": effect["lower"].mean() - EFFECT,
        "coverage": effect.select(covers.mean()).item(),
        "width": width / design.standard_width(records),
        "as an effect": te.select(covers.mean()).item() if len(te) else np.nan,
        "pns": (pns["ci_lower"] <= EFFECT).mean(),
    }


def many_strata(replicates: int) -> float:
    """What 2,000 unequal strata cost the effect's interval, in a trial of 20,000 with one coin."""
    widths = []
    for seed in range(replicates):
        design = Design(20_000, 2000, one_coin=True)
        records, study = design.draw(1, np.random.default_rng(seed)), design.study()
        study |= {"trial": {"randomized_by": []}, "rollups": [], "graph": None, "effects": {}}
        rows = (poc.analyze(study | {"strata": by}, trial=records).rollups for by in (["s"], []))
        widths.append([each["ci_upper"][0] - each["ci_lower"][0] for each in rows])
    stratified, plain = np.mean(widths, axis=0)
    return stratified / plain


def ramp(clusters: int, key: str, replicates: int, drift: float = 0.3) -> tuple[float, float]:
    """Coverage and median width where a coin treats 10% of one wave's clusters, and half of the
    other's. The first wave often gets none, so each replicate must be a trial of its own."""
    random, wave = np.random.default_rng(2), np.arange(clusters) % 2
    chance, limits = np.where(wave, 0.5, 0.1), []
    study = Design(clusters=clusters).study() | {"strata": [], "rollups": []}
    study |= {"graph": None, "effects": {}, "queries": {"effect": "E(Y[1]) - E(Y[0])"}}
    study["trial"] = {"cluster": "cluster", "count": "n", key: "p" if key == "propensity" else "w"}
    for _ in range(replicates):
        x, size = random.random(clusters) < chance, 1 + random.gamma(4, 25, clusters).astype(int)
        rate = 0.25 + drift * wave + random.uniform(-0.05, 0.05, clusters) + EFFECT * x
        events, own = random.binomial(size, rate), np.where(x, chance, 1 - chance)
        rows = pl.DataFrame({"cluster": range(clusters), "x": 1 * x, "w": wave, "p": own})
        table = pl.concat(
            rows.with_columns(y=y, n=n) for y, n in enumerate([size - events, events])
        )
        limits.append(poc.analyze(study, trial=table).rollups["ci_lower", "ci_upper"].row(0))
    low, high = np.transpose(limits)
    return np.mean((low <= EFFECT) & (high >= EFFECT)), np.median(high - low)


def main() -> None:
    print("| design | bias | coverage | width | as an effect | PNS's lower limit holds |")
    for name, design in DESIGNS.items():
        figures = simulate(design, replicates=1000).values()
        row = "| {} | {:+.4f} | {:.1%} | {:.2f} | {:.1%} | {:.1%} |".format(name, *figures)
        print(row.replace("nan%", "").replace("nan", ""), flush=True)
    for key, n in (("propensity", 300), ("randomized_by", 100)):
        print("24 clusters, a ramp, by {}: {:.1%}, {:.2f} wide".format(key, *ramp(24, key, n)))
    print(f"2,000 strata over none, with randomized_by = []: {many_strata(20):.2f}")


if __name__ == "__main__":
    main()
