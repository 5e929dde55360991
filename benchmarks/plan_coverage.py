"""How often the intervals of plans and effects cover the truth, and how wide they are.

Each design is an exact joint distribution, and each replicate a stratum drawn from it. The truth is
the answer on the exact table, which the tests compare with the enumeration of structural models.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

import poc_core as poc

RECORDS = (100, 1000, 10_000, 100_000)
EXACT = 10**12
"""Units in the table that stands for the distribution itself."""

Chance = Callable[[Any], Any]

TWO_STEPS = {
    "graph": {"dag": "dag { z <-> y; x1 -> z -> x2 -> y; x1 -> x2; x1 -> y }"},
    "plans": {
        "always": "do(x1 = 1, x2 = 1)",
        "responsive": "do(x1 = 1, x2 = 1 if z = 1 else 0)",
        "lottery": "do(x1 = {1: 0.3, 0: 0.7}, x2 = {1: 0.9, 0: 0.1} if z = 1 else 0)",
        "optimal": "do(x1 = best(), x2 = best(z))",
    },
    "effects": {"gain": "always - responsive", "regret": "optimal - always"},
}
MEDIATION = {
    "graph": {"dag": "dag { c -> { x m y }; x -> m -> y; x -> y }"},
    "treatment": {"column": "x", "levels": [0, 1]},
    "effects": {kind: f"{kind}(1, 0)" for kind in ("TE", "NDE", "NIE", "TNIE")}
    | {"CDE": "CDE(1, 0, m = 1)"},
}


@dataclass(frozen=True)
class Design:
    questions: Mapping[str, Any]
    chances: Mapping[str, Chance]
    """For each binary variable in order, its probability of 1 given a frame of the others."""
    blanks: Sequence[str] = ()
    """Variables that are blank in 5% of the records."""
    scores: bool = False
    """Whether `y` is 20 or 60 on a scale from 0 to 100."""

    def table(self) -> pl.DataFrame:
        """The cells with their probabilities `p`."""
        cells = pl.DataFrame({"p": [1.0]})
        for name, chance in self.chances.items():
            cells = cells.join(pl.DataFrame({name: [0, 1]}), how="cross")
            one = chance(cells)
            cells = cells.with_columns(p=cells["p"] * np.where(cells[name], one, 1 - one))
        for name in self.blanks:
            lost = cells.with_columns(pl.lit(None, pl.Int64).alias(name), p=cells["p"] * 0.05)
            cells = pl.concat([cells.with_columns(p=cells["p"] * 0.95), lost])
        return cells.with_columns(y=20 + 40 * cells["y"]) if self.scores else cells

    def exact(self) -> np.ndarray:
        return np.rint(self.table()["p"].to_numpy() * EXACT).astype(np.int64)

    def counts(self, draws: np.ndarray) -> pl.DataFrame:
        """A count table with a stratum `s` for each row of `draws`."""
        strata = pl.DataFrame({"s": range(len(draws))})
        cells = strata.join(self.table().drop("p"), how="cross", maintain_order="left_right")
        return cells.with_columns(n=draws.ravel()).filter(pl.col("n") > 0)

    def study(self) -> dict[str, Any]:
        scale = {"range": [0, 100]} if self.scores else {"levels": [0, 1]}
        outcome = {"column": "y", "better": "higher", **scale}
        return {**self.questions, "strata": ["s"], "outcome": outcome, "registry": {"count": "n"}}

    def answers(self, draws: np.ndarray, *, confidence: float | bool) -> pl.DataFrame:
        study = self.study() | {"confidence": confidence}
        result = poc.analyze(study, registry=self.counts(draws))
        tables = [getattr(result, name) for name in ("plans", "effects") if name in study]
        return pl.concat(tables).with_columns(pl.col("s").cast(pl.Int64)).sort("s", "query")

    def truth(self) -> pl.DataFrame:
        return self.answers(self.exact()[None], confidence=False)


def _two_steps(y: Chance, x1: float = 0.5, lean: float = 0.4) -> dict[str, Chance]:
    return {
        "x1": lambda _: x1,
        "z": lambda c: 0.6 - 0.25 * c["x1"],
        "x2": lambda c: 0.5 + lean * (c["z"] - 0.5),
        "y": y,
    }


def _tailored(c: Any) -> Any:
    return 0.4 + 0.2 * c["x1"] - 0.2 * c["z"] + c["x2"] * (0.35 * c["z"] - 0.15)


def _mediated(y: Chance, lift: float) -> dict[str, Chance]:
    return {
        "c": lambda _: 0.4,
        "x": lambda c: 0.3 + 0.4 * c["c"],
        "m": lambda c: 0.3 + 0.2 * c["c"] + lift * c["x"],
        "y": y,
    }


DESIGNS = {
    "two steps": Design(TWO_STEPS, _two_steps(_tailored)),
    "rare outcome": Design(TWO_STEPS, _two_steps(lambda c: _tailored(c) / 20)),
    "rare actions": Design(TWO_STEPS, _two_steps(_tailored, x1=0.15, lean=0.85)),
    "numeric outcome": Design(TWO_STEPS, _two_steps(_tailored), scores=True),
    "blanks": Design(TWO_STEPS, _two_steps(_tailored), blanks=("z", "y")),
    "no effect": Design(TWO_STEPS, _two_steps(lambda _: 0.3)),
    "mediation": Design(
        MEDIATION, _mediated(lambda c: 0.15 + 0.1 * c["c"] + c["m"] * (0.2 + 0.4 * c["x"]), 0.35)
    ),
    "unmoved mediator": Design(MEDIATION, _mediated(lambda c: 0.1 + 0.5 * c["m"] * c["c"], 0)),
}


def simulate(design: Design, records: int, replicates: int) -> pl.DataFrame:
    """Each question's `coverage` of both true bounds, and its interval's mean `margin` beyond."""
    draws = np.random.default_rng(records).multinomial(records, design.table()["p"], replicates)
    low, high = pl.col("ci_lower"), pl.col("ci_upper")
    return (
        design.answers(draws, confidence=0.95)
        .join(design.truth(), on="query", suffix="_true")
        .group_by("query")
        .agg(
            coverage=((low <= pl.col("lower_true")) & (pl.col("upper_true") <= high)).mean(),
            margin=(pl.col("lower") - low + high - pl.col("upper")).mean(),
        )
        .sort("query")
    )


def delta_margins(design: Design, records: int) -> np.ndarray:
    """The delta method's two margins together, for each question, by finite differences."""
    exact, p, nudge = design.exact(), design.table()["p"].to_numpy(), 1e-6
    tables = exact + np.eye(len(p) + 1, len(p), -1, dtype=np.int64) * int(EXACT * nudge)
    ends = design.answers(tables, confidence=False).select("lower", "upper").to_numpy()
    ends = ends.reshape(len(tables), -1, 2)
    influence = (ends[1:] - ends[0]) / nudge
    return 1.959964 * np.sqrt(np.einsum("c,cqe->qe", p, influence**2) / records).sum(axis=1)


def main() -> None:
    print(f"| Design | {' | '.join(f'{n:,}' for n in RECORDS)} | Width | With `best()` |")
    print("| --- " * (len(RECORDS) + 3) + "|")
    for name, design in DESIGNS.items():
        runs = [simulate(design, records, replicates=4000) for records in RECORDS]
        ratio = runs[-1]["margin"].to_numpy() / delta_margins(design, RECORDS[-1])
        learned = runs[-1]["query"].is_in(["optimal", "regret"]).to_numpy()
        cells = [f"{run['coverage'].min():.1%}" for run in runs]
        cells += [f"{ratio[part].max():.2f}" if part.any() else "" for part in (~learned, learned)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
