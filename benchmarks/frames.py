"""`poc.analyze` on frames of records, against causalml's binary bounds, one stratum at a time."""

import numpy as np
import pandas as pd
import polars as pl

import poc_core as poc
from benchmarks import harness
from poc_core.simulate.world import random_world

STRATA, RECORDS, SAMPLE = 10_000, 2000, 500
KINDS = ("PN", "PS", "PNS")
STUDY = {
    "strata": ["stratum"],
    "treatment": {"column": "treated", "levels": [0, 1]},
    "outcome": {"column": "recovered", "levels": [0, 1]},
    "queries": {kind: f"{kind}(1, 0, 1)" for kind in KINDS},
}


def records() -> list[pd.DataFrame]:
    """The trial and the registry, each with half of the records."""
    random = np.random.default_rng(0)
    world, frames = random_world(STRATA, 2, 2, random, concentration=2), []
    for role in ("trial", "registry"):
        cells = np.concatenate(list(world.stream(role, STRATA * RECORDS // 2, random)))
        columns = {"stratum": cells // 4, "treated": cells // 2 % 2, "recovered": cells % 2}
        frames.append(pd.DataFrame(columns))
    return frames


def peer(strata: list[tuple[pd.DataFrame, pd.DataFrame]]) -> np.ndarray:
    from causalml.optimize.pns import get_pns_bounds

    return np.array([
        [get_pns_bounds(*pair, "treated", "recovered", kind) for kind in KINDS] for pair in strata
    ])  # fmt: skip


def main() -> None:
    frames = records()
    ours, result = harness.timed(lambda: poc.analyze(STUDY, *frames), repeats=5)
    # The peer's time leaves out splitting the records by stratum, and is scaled from a sample.
    groups = ([part for _, part in f[f["stratum"] < SAMPLE].groupby("stratum")] for f in frames)
    strata = list(zip(*groups, strict=True))
    theirs, ends = harness.timed(lambda: peer(strata))
    rows = result.bounds.head(SAMPLE * len(KINDS))
    is_ok = rows.select(pl.col("status") == "ok").to_series().to_numpy()
    found = rows.select("lower", "upper").to_numpy()
    np.testing.assert_allclose(found[is_ok], ends.reshape(-1, 2)[is_ok], atol=1e-9)
    work = "`poc.analyze`: PN, PS and PNS with intervals, 10,000 strata of 2,000 records"
    harness.faster(
        work, ours, "causalml, without intervals", theirs * STRATA / SAMPLE, at_least=100
    )


if __name__ == "__main__":
    main()
