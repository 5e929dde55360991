"""Selection against EconML: what each earns on held-out units of public trials, and how fast.

`python -m benchmarks.uplift` times both on simulated records. With a folder that holds
`hillstrom/hillstrom.parquet`, and likewise `turnout` and `welfare`, it compares their gains.
"""

import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

import poc_core as poc
from benchmarks import harness
from benchmarks.selection_gain import Market, smooth


@dataclass(frozen=True)
class Task:
    """The values and the costs are made up. A budget is a cost for each unit of the population."""

    trial: str
    outcome: str
    value: float
    costs: dict[str, float]
    budget: float | None
    covariates: tuple[str, ...]

    @property
    def arms(self) -> list[str]:
        return ["none", *self.costs]

    def ours(self, train: pl.DataFrame, test: pl.DataFrame, **keys: object) -> np.ndarray:
        actions = {
            arm: {"gain": f"E(Y[{arm}]) - E(Y[none])", "scale": self.value, "cost": cost}
            for arm, cost in self.costs.items()
        }
        kind = {"range": [0, 500]} if self.outcome == "spend" else {"levels": [0, 1]}
        study = {
            "covariates": list(self.covariates),
            "treatment": {"column": "arm", "levels": self.arms},
            "outcome": {"column": self.outcome, **kind},
            "trial": {"cluster": "hh"} if "hh" in train else {},
            "population": {"id": "unit"},
            "selection": {
                "actions": actions,
                "budget": self.budget and self.budget * len(test),
                **keys,
            },
        }
        given = poc.analyze(study, train, None, test.with_row_index("unit")).assignments["action"]
        return self.codes(given.fill_null("none"))

    def codes(self, arms: pl.Series) -> np.ndarray:
        return arms.cast(pl.Enum(self.arms)).to_physical().to_numpy().astype(int)

    def within_budget(self, gains: np.ndarray) -> np.ndarray:
        """The arms that (units, arms) net gains give, by bisection on the budget's price."""
        costs, low, high = np.array([0, *self.costs.values()]), 0.0, 1e4
        gains = gains + np.random.default_rng(0).normal(0, 1e-9, gains.shape)
        for _ in range(60 if self.budget else 0):
            price = (low + high) / 2
            is_over = costs[(gains - price * costs).argmax(axis=1)].mean() > self.budget
            low, high = (price, high) if is_over else (low, price)
        return (gains - bool(self.budget) * high * costs).argmax(axis=1)

    def peers(self, train: pl.DataFrame, test: pl.DataFrame) -> Iterator[np.ndarray]:
        """The (units, arms) net gains by a DR-learner, and by a policy tree of 8 leaves."""
        from econml.dr import DRLearner
        from econml.policy import DRPolicyTree
        from lightgbm import LGBMRegressor
        from sklearn.dummy import DummyClassifier
        from sklearn.linear_model import RidgeCV
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        both = pl.concat([train, test]).select(self.covariates)
        both = both.to_dummies(pl.selectors.string()).fill_nan(None).fill_null(strategy="mean")
        x, new = np.split(both.to_numpy().astype(float), [len(train)])
        arm = self.codes(train["arm"])
        net = self.value * train[self.outcome].to_numpy() - np.array([0, *self.costs.values()])[arm]
        boosted = LGBMRegressor(
            num_leaves=8, learning_rate=0.05, min_child_samples=100, verbose=-1, n_jobs=1
        )
        given = {
            "model_regression": boosted,
            "model_propensity": DummyClassifier(),
            "random_state": 0,
        }
        final = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 6, 13)))
        learner = DRLearner(**given, model_final=final).fit(net, arm, X=x)
        yield np.pad(learner.const_marginal_effect(new).reshape(len(new), -1), ((0, 0), (1, 0)))
        tree = DRPolicyTree(**given, max_depth=3, min_samples_leaf=200).fit(net, arm, X=x)
        yield np.pad(tree.predict_value(new).reshape(len(new), -1), ((0, 0), (1, 0)))

    def earned(self, test: pl.DataFrame, given: np.ndarray) -> float:
        """Net gain for 1,000 units, by inverse propensity about each arm's mean."""
        arm, y = self.codes(test["arm"]), self.value * test[self.outcome].to_numpy()
        sizes = np.bincount(arm)
        means = np.bincount(arm, y) / sizes
        residuals = (y - means[arm]) * len(y) / sizes[arm] * ((arm == given) - 1.0 * (arm == 0))
        return (
            1000
            * (
                residuals + means[given] - means[0] - np.array([0, *self.costs.values()])[given]
            ).mean()
        )


_SHOPPER = ("recency", "history", "mens", "womens", "zip_code", "newbie", "channel")
_VOTER = (
    "sex",
    "age",
    "primary_00",
    "general_00",
    "primary_02",
    "general_02",
    "primary_04",
    "hh_size",
)
_MAILS = {"mens": 0.1, "womens": 0.1}
_LETTERS = {"civic": 0.02, "hawthorne": 0.02, "self": 0.02, "neighbors": 0.06}
TASKS = [
    Task("hillstrom", "spend", 0.4, _MAILS, 0.03, _SHOPPER),
    Task("hillstrom", "visit", 2, _MAILS, 0.03, _SHOPPER),
    Task("turnout", "voted", 1, _LETTERS, 0.01, _VOTER),
    Task(
        "welfare",
        "support",
        1,
        {"reword": 0.3},
        0.09,
        ("age", "polviews", "income", "educ", "marital", "sex"),
    ),
]


def halves(records: pl.DataFrame, seed: int) -> list[pl.DataFrame]:
    """Households stay together."""
    unit = records["hh"].to_numpy() if "hh" in records else np.arange(len(records))
    is_first = (np.random.default_rng(seed).random(unit.max() + 1) < 0.5)[unit]
    return [records.filter(is_first), records.filter(~is_first)]


def held_out(folder: Path, splits: int = 5) -> None:
    print("| trial | outcome | budget | learned | DR-learner | 8 subgroups | policy tree |")
    for task in TASKS:
        records, found = pl.read_parquet(folder / task.trial / f"{task.trial}.parquet"), []
        versions = replace(task, budget=None), task
        for train, test in (halves(records, 1000 + seed) for seed in range(splits)):
            learner, tree = task.peers(train, test)
            for each in versions:
                given = each.ours(train, test), each.within_budget(learner)
                given += each.ours(train, test, subgroups=8), each.within_budget(tree)
                found.append([task.earned(test, arms) for arms in given])
        for each, means in zip(
            versions, np.reshape(found, (splits, 2, 4)).mean(axis=0), strict=True
        ):
            figures = " | ".join(f"{mean:.1f}" for mean in means)
            print(
                f"| {task.trial} | `{task.outcome}` | {each.budget or ''} | {figures} |", flush=True
            )


def against_causal_forest(records: int = 100_000) -> None:
    from econml.dml import CausalForestDML

    market, random = Market(smooth, {"budget": records / 2}), np.random.default_rng(0)
    arm, people = random.integers(3, size=records), market.customers(records, random)
    trial = market.outcomes(market.customers(records, random), arm, random)
    seconds, result = harness.timed(lambda: poc.analyze(market.study(), trial, None, people))
    x, new = (frame.select(market.NAMES).to_numpy() for frame in (trial, people))

    def peer() -> np.ndarray:
        from lightgbm import LGBMRegressor
        from sklearn.dummy import DummyClassifier

        given = {
            "model_y": LGBMRegressor(verbose=-1),
            "model_t": DummyClassifier(),
            "random_state": 0,
        }
        forest = CausalForestDML(**given, discrete_treatment=True).fit(
            trial["y"].to_numpy(), arm, X=x
        )
        return forest.const_marginal_effect(new)

    theirs, effects = harness.timed(peer, repeats=1)
    task = Task("", "y", 100, dict(zip(market.ARMS[1:], market.COSTS[1:], strict=True)), 0.5, ())
    their_arms = task.within_budget(np.pad(100 * effects, ((0, 0), (1, 0))) - market.COSTS)
    gains = [
        np.choose(arms, market.gains(people)).sum() for arms in (market.arms(result), their_arms)
    ]
    work = f"Learn from {records:,} records, and assign as many under a budget"
    harness.faster(work, seconds, "EconML's causal forest on LightGBM", theirs, at_least=10)
    harness.under("The forest's true gain, over ours", gains[1] / gains[0], "x", at_most=1)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn|econml")
    held_out(Path(sys.argv[1]), *map(int, sys.argv[2:])) if sys.argv[
        1:
    ] else against_causal_forest()
