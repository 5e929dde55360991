"""Plans against zEpid's iterated g-formula, and a long plan on many records."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from zepid.causal.gformula import IterativeCondGFormula

import poc_core as poc
from benchmarks.harness import faster, timed, under

STRATA, RECORDS_EACH, PEER_STRATA = 10_000, 400, 50
STEPS, RECORDS = 10, 1_000_000
OUTCOME = {"column": "y", "levels": [0, 1]}


def _coins(rng: np.random.Generator, chance: Any, size: int) -> np.ndarray:
    return (rng.random(size) < chance).astype(np.int8)


def _two_steps() -> pl.DataFrame:
    rng, size = np.random.default_rng(0), STRATA * RECORDS_EACH
    frail, x1 = _coins(rng, 0.5, size), _coins(rng, 0.5, size)
    z = _coins(rng, 0.35 + 0.4 * frail - 0.1 * x1, size)
    x2 = _coins(rng, 0.35 + 0.3 * z, size)
    y = _coins(rng, 0.45 + 0.1 * x1 + 0.1 * x2 - 0.2 * frail, size)
    return pl.DataFrame({"s": np.arange(size) // RECORDS_EACH, "x1": x1, "z": z, "x2": x2, "y": y})


def _zepid(strata: Iterable[Any]) -> list[float]:
    """Saturated models make the iterated regressions equal to the plain g-formula."""
    values = []
    for records in strata:
        formula = IterativeCondGFormula(records, exposures=["x1", "x2"], outcomes=["early", "y"])
        formula.outcome_model(["x1", "x1 * z * x2"], print_results=False)
        with warnings.catch_warnings(action="ignore"):  # of separation, where a cell is all 0 or 1
            formula.fit(treatments=[1, 1])
        values.append(formula.marginal_outcome)
    return values


def many_strata() -> None:
    records = _two_steps()
    study = {
        "strata": ["s"],
        "outcome": OUTCOME,
        "graph": {"dag": "dag { z <-> y; x1 -> z -> x2 -> y; x1 -> x2; x1 -> y }"},
        "plans": {"always": "do(x1 = 1, x2 = 1)"},
    }
    ours, result = timed(lambda: poc.analyze(study, registry=records))
    # zEpid wants an outcome after each step; nobody has the first.
    sample = records.filter(pl.col("s") < PEER_STRATA).with_columns(early=0)
    frames = [stratum.to_pandas() for stratum in sample.partition_by("s")]
    theirs, values = timed(lambda: _zepid(frames))
    found = result.plans.sort(pl.col("s").cast(pl.Int64)).head(PEER_STRATA)
    np.testing.assert_allclose(found["lower"], values, atol=1e-6)
    work = f"A two-step plan with intervals, per stratum of {STRATA:,}"
    faster(work, ours / STRATA, "zEpid", theirs / PEER_STRATA, at_least=100)


def many_steps() -> None:
    """Each state follows a hidden frailty, and each action the state: all of history matters."""
    rng, columns, arrows = np.random.default_rng(0), {}, ["u [latent]", "u -> y"]
    frail, x, doses = _coins(rng, 0.5, RECORDS), 0, 0
    for step in range(STEPS):
        z = columns[f"z{step}"] = _coins(rng, 0.1 + 0.8 * frail - 0.05 * x, RECORDS)
        x = columns[f"x{step}"] = _coins(rng, 0.6 + 0.3 * z, RECORDS)
        doses = doses + x
        arrows += [f"u -> z{step} -> x{step} -> y", *([f"x{step - 1} -> z{step}"] if step else [])]
    records = pl.DataFrame(columns | {"y": _coins(rng, 0.5 - 0.3 * frail + 0.03 * doses, RECORDS)})
    study = {
        "outcome": OUTCOME,
        "graph": {"dag": f"dag {{ {'; '.join(arrows)} }}"},
        "plans": {"always": f"do({', '.join(f'x{step} = 1' for step in range(STEPS))})"},
    }
    seconds, result = timed(lambda: poc.analyze(study, registry=records))
    truth = 0.5 - 0.3 * 0.5 + 0.03 * STEPS
    assert result.plans["ci_lower"].item() <= truth <= result.plans["ci_upper"].item()
    under(f"A {STEPS}-step plan on {RECORDS:,} records", seconds, "s", at_most=10)


def main() -> None:
    many_strata()
    many_steps()


if __name__ == "__main__":
    main()
