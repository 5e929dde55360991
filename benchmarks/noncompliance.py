"""Coverage under noncompliance, and CACE's width beside the Wald ratio's, in seeded simulations.

The replicates of a design are the groups of one study. A group of one stratum has its row.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

import poc_core as poc

QUERIES = {
    "ITT": "ITT(1, 0)",
    "CACE": "CACE(1, 0)",
    "effect": "E(Y[1]) - E(Y[0])",
    "compliers": "P(X[1] = 1, X[0] = 0)",
    "helped compliers": "P(Y[1] > Y[0] | X[1] = 1, X[0] = 0)",
}

TYPES = np.indices([2] * 5).reshape(5, -1)
"""`X[0]`, `X[1]`, the registry's `X`, `Y[0]` and `Y[1]`."""


@dataclass(frozen=True)
class Design:
    strata: int
    arm: int
    """Records in each arm of a stratum."""
    mix: tuple[float, float, float, float]
    """Never-takers, compliers, defiers and always-takers, on average."""
    assume: str | None = None
    has_registry: bool = False
    is_numeric: bool = False

    @property
    def has_wald(self) -> bool:
        return bool(self.assume) or not any(self.mix[2:])


ONE_SIDED, TWO_SIDED, DEFIANT = (0.35, 0.65, 0, 0), (0.25, 0.55, 0, 0.2), (0.15, 0.6, 0.1, 0.15)
MONOTONE = "X[1] >= X[0]"

DESIGNS = {
    "one-sided, 40 an arm": Design(1, 40, ONE_SIDED),
    "one-sided, 500 an arm": Design(1, 500, ONE_SIDED),
    "one-sided, 5,000 an arm": Design(1, 5000, ONE_SIDED),
    "one-sided, numeric, 2,000 an arm": Design(1, 2000, ONE_SIDED, is_numeric=True),
    "the same, declared one-sided": Design(1, 2000, ONE_SIDED, "X[0] = 0", is_numeric=True),
    "monotone, 500 an arm": Design(1, 500, TWO_SIDED, MONOTONE),
    "monotone, with a registry": Design(1, 2000, TWO_SIDED, MONOTONE, True),
    "monotone, few compliers": Design(1, 5000, (0.5, 0.15, 0, 0.35), MONOTONE),
    "nearly all comply": Design(1, 500, (0.002, 0.998, 0, 0)),
    "defiers too few to show": Design(1, 500, (0.3, 0.7, 0.002, 0)),
    "defiers, 100 an arm": Design(1, 100, DEFIANT),
    "defiers, 20,000 an arm": Design(1, 20_000, DEFIANT),
    "one-sided, 100 strata of 20 an arm": Design(100, 20, ONE_SIDED),
    "monotone, 100 strata of 20 an arm": Design(100, 20, TWO_SIDED, MONOTONE),
    "defiers, 10 strata of 500, with a registry": Design(10, 500, DEFIANT, has_registry=True),
}


def population(design: Design, random: np.random.Generator) -> np.ndarray:
    """(strata, 3, 2, 2) the shares of (taken, outcome) in each arm, and in the registry."""
    within = random.dirichlet(np.full(8, 2), (design.strata, 4))
    mix = np.array(design.mix) * random.uniform(0.7, 1.3, (design.strata, 4))
    shares = (within * (mix / mix.sum(axis=1, keepdims=True))[..., None]).reshape(design.strata, -1)
    cells = [np.eye(4)[2 * x + np.choose(x, TYPES[3:])] for x in TYPES[:3]]
    return np.stack([shares @ each for each in cells], axis=1).reshape(-1, 3, 2, 2)


def analyze(design: Design, counts: np.ndarray, **keys: object) -> poc.Result:
    """From (groups, strata, 3, 2, 2). A numeric outcome's two values are well inside its range."""
    names = "group", "stratum", "z", "x", "y"
    rows = pl.DataFrame(dict(zip(names, np.nonzero(counts), strict=True), n=counts[counts > 0]))
    frames = {"trial": rows.filter(pl.col("z") < 2), "registry": rows.filter(z=2)}
    outcome = {"range": [-5, 5]} if design.is_numeric else {"levels": [0, 1]}
    study = {
        "strata": ["group", "stratum"],
        "rollups": [["group"]],
        "assume": design.assume or [],
        "treatment": {"column": "x", "levels": [0, 1]},
        "outcome": {"column": "y", **outcome},
        "trial": {"count": "n", "assigned": "z"},
        "registry": {"count": "n"},
        "population": {},
        "queries": dict(list(QUERIES.items())[: 4 if design.is_numeric else None]),
    }
    if not design.has_registry:
        del study["registry"], frames["registry"]
    return poc.analyze(study | keys, **frames, population=rows.select(names[:2]).unique())


def wald_width(counts: np.ndarray) -> np.ndarray:
    """(groups,) of the usual 95% interval: the delta method, on the strata's mean effects."""
    arms = counts[:, :, :2]
    size = arms.sum(axis=(3, 4), keepdims=True)
    shares, (x, y) = arms / size, np.indices((2, 2))
    itt, uptake = (np.diff((shares * v).sum(axis=(3, 4))).mean(axis=(1, 2)) for v in (y, x))
    residual = y - (itt / uptake).reshape(-1, 1, 1, 1, 1) * x
    residual = residual - (shares * residual).sum(axis=(3, 4), keepdims=True)
    variance = (shares * residual**2 / (size - 1)).sum(axis=(1, 2, 3, 4)) / counts.shape[1] ** 2
    return 2 * NormalDist().inv_cdf(0.975) * np.sqrt(variance) / uptake


def measure(design: Design, replicates: int, seed: int = 0) -> tuple[dict[str, float], float]:
    """How often each interval covers both true bounds, and CACE's median width over Wald's."""
    random = np.random.default_rng(seed)
    shares = population(design, random)
    exact = analyze(design, np.rint(shares[None] * 1e12).astype(int), confidence=False)
    true = exact.rollups.filter(by="").select("query", low="lower", high="upper")
    cells = shares.reshape(design.strata, 3, 4)
    counts = random.multinomial(design.arm, cells, (replicates, design.strata, 3))
    counts = counts.reshape(replicates, *shares.shape)
    found = analyze(design, counts).rollups.filter(by="group").join(true, on="query")
    covers = (pl.col("ci_lower") <= pl.col("low") + 1e-9) & (
        pl.col("ci_upper") >= pl.col("high") - 1e-9
    )
    coverage = found.group_by("query", maintain_order=True).agg(covers.fill_null(False).mean())
    cace = found.filter(query="CACE").sort(pl.col("group").cast(int))
    widths = (cace["ci_upper"] - cace["ci_lower"]).to_numpy() / wald_width(counts)
    return dict(coverage.iter_rows()), float(np.nanmedian(widths))


def main() -> None:
    print(f"| design | {' | '.join(QUERIES)} | CACE's width over Wald's |")
    for name, design in DESIGNS.items():
        coverage, width = measure(design, 2000 if design.strata == 1 else 500)
        shown = (f"{coverage[query]:.1%}" if query in coverage else "" for query in QUERIES)
        ratio = f"{width:.2f}" if design.has_wald else ""
        print(f"| {name} | {' | '.join(shown)} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
