"""Coverage, bias and width of modelled plans, on simulated visits with a numeric confounder.

`python -m benchmarks.modelled_plans 0.1` runs a tenth of the replicates.
"""

import sys
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit

from poc_core.analysis import in_memory
from poc_core.models.learner import Default
from poc_core.results.run import FinishedRun
from poc_core.runner import Threads
from poc_core.stages.fitting import Models
from poc_core.study.design import compile_study
from poc_core.study.load import load_study

RULES = {"always": lambda level: np.ones(len(level)), "threshold": lambda level: level > 0}


def visits(steps: int, records: int, seed: object, rule=None) -> pl.DataFrame:
    """A high level prompts treatment, which lowers the next level. Both sway the outcome."""
    random = np.random.default_rng(seed)
    age, level = random.normal(size=(2, records))
    columns, action, risk = {"age": age}, 0.5, 0.4 * age
    for step in range(1, steps + 1):
        chance = expit(0.7 * level + 0.3 * age + 0.6 * (action - 0.5))
        action = 1 * (random.random(records) < (rule(level) if rule else chance))
        columns |= {f"l{step}": level, f"a{step}": action}
        risk = risk + (level - action * (0.5 + 0.5 * level)) / np.sqrt(steps)
        level = 0.6 * level - 0.5 * (action - 0.5) + 0.8 * random.normal(size=records)
    return pl.DataFrame(columns | {"y": 1 * (random.random(records) < expit(risk))})


def study(steps: int) -> dict:
    order = [f"{kind}{step}" for step in range(1, steps + 1) for kind in "la"] + ["y"]
    arrows = (f"{node} -> {{ {' '.join(order[at:])} }}" for at, node in enumerate(order[:-1], 1))
    each = range(1, steps + 1)
    return {
        "covariates": ["age"],
        "outcome": {"column": "y", "levels": [0, 1], "better": "lower"},
        "registry": {},
        "graph": {"dag": f"dag {{ {'; '.join(arrows)} }}", "numeric": order[:-1:2]},
        "plans": {
            "always": f"do({', '.join(f'a{k} = 1' for k in each)})",
            "threshold": f"do({', '.join(f'a{k} = 1 if l{k} > 0 else 0' for k in each)})",
        },
        "effects": {"gain": "threshold - always"},
    }


@cache
def truths(steps: int) -> dict[str, float]:
    found = {name: visits(steps, 2_000_000, 0, rule)["y"].mean() for name, rule in RULES.items()}
    return found | {"gain": found["threshold"] - found["always"]}


def mediated(records: int, seed: object) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    age, noise, error = random.normal(size=(3, records))
    x = 1 * (random.random(records) < expit(0.8 * age))
    m = 0.5 * age + 0.7 * x + noise
    y = (age + 0.3 * x + m * (0.4 + 0.6 * x) + error).clip(-8, 8)
    return pl.DataFrame({"age": age, "x": x, "m": m, "y": y})


EFFECTS = {"TE": 0.3 + 0.7, "NDE": 0.3, "NIE": 0.4 * 0.7, "TNIE": 0.7}
MEDIATED = {
    "covariates": ["age"],
    "treatment": {"column": "x", "levels": [0, 1]},
    "outcome": {"column": "y", "range": [-8, 8]},
    "registry": {},
    "graph": {"dag": "dag { x -> m -> y; x -> y }", "numeric": ["m"]},
    "effects": {kind: f"{kind}(1, 0)" for kind in EFFECTS},
}


@dataclass(frozen=True)
class Blind:
    """A learner whose models of the actions, or of the outcome, see no number, so no confounder."""

    of_actions: bool
    of_outcome: bool

    def fit(self, task):
        is_blind = self.of_actions if task.arm is None else self.of_outcome
        names = task.features.names[task.features.numbers.shape[1] * is_blind :]
        return _Shown(Default().fit(replace(task, features=task.features.only(names))), names)


@dataclass(frozen=True)
class _Shown:
    fitted: object
    names: tuple[str, ...]

    def predict(self, features, fold):
        return self.fitted.predict(features.only(self.names), fold)


LEARNERS = {
    "neither": Default(),
    "the outcome's": Blind(of_actions=False, of_outcome=True),
    "the actions'": Blind(of_actions=True, of_outcome=False),
}


def _run(keys: dict, frame: pl.DataFrame, learner: object) -> FinishedRun:
    design = compile_study(load_study(keys))
    return in_memory(design, Threads(), {"registry": frame}, models=Models(learner))


def answers(keys: dict, frame: pl.DataFrame, learner: object) -> pl.DataFrame:
    return _run(keys, frame, learner).rollups


def fixed(steps: int, records: int, seed: int, learner: object) -> pl.DataFrame:
    found = answers(study(steps), visits(steps, records, [steps, records, seed]), learner)
    return found.with_columns(truth=pl.col("query").replace_strict(truths(steps)))


def natural(steps: int, records: int, seed: int, learner: object) -> pl.DataFrame:
    found = answers(MEDIATED, mediated(records, [records, seed]), learner)
    return found.with_columns(truth=pl.col("query").replace_strict(EFFECTS))


def learned(steps: int, records: int, seed: int, learner: object) -> pl.DataFrame:
    """The truth is the value of the rules that were published."""
    each = range(1, steps + 1)
    plans = {"best": f"do({', '.join(f'a{k} = best(l{k})' for k in each)})"}
    keys, turns = study(steps) | {"plans": plans, "effects": {}}, iter(each)
    result = _run(keys, visits(steps, records, [steps, records, seed]), learner)

    def rule(level: np.ndarray) -> np.ndarray:
        step = next(turns)
        tests = result.plan_rules.filter(action=f"a{step}", choice="1")["when"]
        is_treated = pl.sql_expr(" OR ".join([f"({test})" for test in tests] or ["FALSE"]))
        return pl.DataFrame({f"l{step}": level}).with_columns(x=is_treated)["x"].to_numpy()

    return result.rollups.with_columns(truth=visits(steps, 200_000, seed, rule)["y"].mean())


CASES = [(fixed, steps, 1000, 400) for steps in (2, 3, 5)]
CASES += [(fixed, steps, *size) for size in ((5000, 200), (50_000, 100)) for steps in (2, 5)]
CASES += [(ask, 2, *size) for ask in (learned, natural) for size in ((1000, 400), (5000, 200))]
"""What is asked, steps, records and replicates."""


def report(ask, steps: int, records: int, replicates: int, wrong: str) -> str:
    """Over the questions. The width is over that of an interval that knew the errors' spread."""
    runs = pl.concat(ask(steps, records, seed, LEARNERS[wrong]) for seed in range(replicates))
    error = pl.mean_horizontal("lower", "upper") - pl.col("truth")
    found = runs.group_by("query").agg(
        coverage=pl.col("truth").is_between("ci_lower", "ci_upper").mean(),
        bias=error.mean(),
        width=(pl.col("ci_upper") - pl.col("ci_lower")).mean() / (2 * 1.96 * error.std()),
    )
    return (
        f"| {ask.__name__} | {steps} | {records:,} | {wrong} | {replicates} "
        f"| {found['coverage'].mean():.1%} | {found['coverage'].min():.1%} "
        f"| {found['bias'].abs().max():.3f} | {found['width'].mean():.2f} |"
    )


def main(scale: float = 1) -> None:
    print("| asked | steps | records | wrong | samples | coverage | lowest | bias | width |")
    for *case, replicates in CASES:
        for wrong in LEARNERS:
            print(report(*case, max(round(replicates * scale), 2), wrong), flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
