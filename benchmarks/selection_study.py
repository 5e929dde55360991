"""What unit selection really gains, in seeded simulations where the truth is known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import poc_core as poc
from benchmarks.coverage import bound
from benchmarks.rollup_coverage import analyze, draw
from poc_core.simulate.world import World, all_types, random_world

OFFERS = Path(__file__).parents[1] / "data" / "offers"

COST = 1
LIFT = "P(Y[x1] = y1) - P(Y[x2] = y1)"
GAINS = {
    "second": "100 * P(Y[x2] > Y[x1]) - 150 * P(Y[x2] < Y[x1])",
    "third": "100 * P(Y[x3] = y2) - 100 * P(Y[x1] = y2)",
}


def population(strata: int, random: np.random.Generator, *, has_effects: bool) -> World:
    world, (_, responses) = random_world(strata, 3, 2, random, 0.3), all_types(3, 2)
    shares = world.shares * (has_effects or (responses == responses[0]).all(axis=0)) + 1e-300
    return replace(world, shares=shares / shares.sum(axis=1, keepdims=True))


def trial_run(world: World, size: int, seed: int, **selection: object) -> dict[str, float]:
    """One selection from a trial, beside the true bounds on what it gains."""
    trial = draw(world, "trial", size, 1, np.random.default_rng(seed))
    actions = {name: {"gain": gain, "cost": COST} for name, gain in GAINS.items()}
    result = analyze(trial, None, rollups=[], selection={"actions": actions, **selection})
    rows, total = result.selection, result.manifest["selection"]["total"]
    true = bound(GAINS, world.effects, confidence=False)
    at = np.tile([0, 1], len(rows) // 2), rows["stratum"].cast(int).to_numpy()
    selected, lower = rows["units_selected"].to_numpy(), true.lower[at] - COST
    best = (lower.reshape(-1, 2).max(axis=1).clip(0) * rows["units"].to_numpy()[::2]).sum()
    return {
        "covers": total["ci_lower"] <= selected @ lower + 1e-6
        and total["ci_upper"] >= selected @ (true.upper[at] - COST) - 1e-6,
        "gains": (rows["verdict"] == "gains").to_numpy().reshape(-1, 2).mean(axis=0).max(),
        "of_best": selected @ lower / best if best else np.nan,
    }


HARD = {
    "no effect, everyone selected": (
        100,
        (0.5, 0.5),
        "100 * PNS(x1, x2, y1) + 20 * P(Y[x1] = y1)",
        {},
    ),
    "the same, by the midpoint": (
        100,
        (0.5, 0.5),
        "100 * PNS(x1, x2, y1) - 5",
        {"rule": "midpoint"},
    ),
    "a rare harm": (100, (0.005, 0.5), "5 - 100 * P(Y[x1] = y1)", {}),
    "near-certain success, and a cap": (20, (0.99, 0.5), "P(Y[x1] = y1)", {"max_units": 4000}),
    "rare conversions, no effect": (100, (0.005, 0.005), LIFT, {"rule": "worst-case"}),
    "one record an arm, no effect": (1, (0.5, 0.5), LIFT, {"rule": "worst-case"}),
}
"""Records an arm, each arm's rate, the gain, and the policy. All 500 strata are alike."""


def hard_run(name: str, seed: int) -> bool:
    """Whether the total gain's interval covers, where choosing has the most luck to gain from."""
    arm, rates, gain, policy = HARD[name]
    hits = np.random.default_rng(seed).binomial(arm, rates, (1, 500, 2))
    trial = np.stack([hits, arm - hits, 0 * hits], axis=-1)
    result = analyze(trial, None, rollups=[], selection={"actions": {"act": gain}, **policy})
    total = result.manifest["selection"]["total"]
    true = bound({"act": gain}, np.array([[(rate, 1 - rate) for rate in rates]]), confidence=False)
    lower, upper = total["units"] * true.lower.item(), total["units"] * true.upper.item()
    return total["ci_lower"] <= lower + 1e-6 and total["ci_upper"] >= upper - 1e-6


def against_lift() -> pl.DataFrame:
    """The offers example: the true gain of our selection, and of ranking by lift."""
    result = poc.analyze(OFFERS)
    strata, actions = result.manifest["strata"], result.manifest["study"]["selection"]["actions"]
    truth = pl.read_csv(OFFERS / "truth.csv", infer_schema=False).rename({"query": "action"})
    lifts = result.bounds.select(
        "stratum_id", action=pl.col("query").str.strip_prefix("lift_"), lift="lower"
    )
    rows = result.selection.join(truth, on=[*strata, "action"]).join(
        lifts, ["stratum_id", "action"]
    )
    price = pl.col("action").replace_strict({k: a["cost"] for k, a in actions.items()})
    rows = rows.with_columns(pl.col("truth").cast(float), price=price)
    ranked = rows.filter(pl.col("lift") > 0).sort("lift", descending=True)
    ranked = ranked.unique("stratum_id", keep="first", maintain_order=True)
    spend = pl.col("units") * pl.col("price")
    left = result.manifest["study"]["selection"]["budget"] - (spend.cum_sum() - spend)
    ranked = ranked.with_columns(units_selected=(left // pl.col("price")).clip(0, "units"))
    choices = {"our selection": rows, "ranking by lift": ranked}
    selected, is_loss = pl.col("units_selected"), pl.col("truth") < 0
    return pl.concat(
        choice.select(
            method=pl.lit(method),
            units=selected.sum().cast(int),
            segments=(selected > 0).sum(),
            losing_segments=((selected > 0) & is_loss).sum(),
            true_gain=(selected * pl.col("truth")).sum().round(),
        )
        for method, choice in choices.items()
    )


def main() -> None:
    print(against_lift())
    for name in HARD:
        print(f"| {name} | {np.mean([hard_run(name, seed) for seed in range(200)]):.1%} |")
    print("| effects | strata | records each | rule | coverage | `gains` | of the best |")
    cases = [
        (False, 300, 60),
        (False, 5, 600),
        (True, 300, 60),
        (True, 100, 600),
        (True, 100, 60_000),
    ]
    for has_effects, strata, size in cases:
        world = population(strata, np.random.default_rng(0), has_effects=has_effects)
        for rule in ("learned", "confident", "worst-case", "midpoint"):
            runs = pl.DataFrame([trial_run(world, size, seed, rule=rule) for seed in range(200)])
            covers, gains, of_best = runs.mean().row(0)
            design = f"{'real' if has_effects else 'none'} | {strata} | {size:,} | {rule}"
            print(
                f"| {design} | {covers:.1%} | {gains:.1%} | {of_best:.1%} |".replace("nan%", ""),
                flush=True,
            )


if __name__ == "__main__":
    main()
