"""A scenario on disk: its records, a study that reads them, and the true answers."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from poc_core.errors import InputError
from poc_core.model import Ints
from poc_core.simulate.scenarios import Scenario
from poc_core.stages.frames import named
from poc_core.study.design import compile_study
from poc_core.study.load import load_study


def write(
    scenario: Scenario,
    folder: Path,
    *,
    trial: int | None = None,
    registry: int | None = None,
    layout: str = "parquet",
    seed: int = 0,
) -> Path:
    """`layout` is "parquet" or "csv" for records, or "counts" for count tables in CSV."""
    sizes = {
        "trial": scenario.trial if trial is None else trial,
        "registry": scenario.registry if registry is None else registry,
    }
    suffix = "parquet" if layout == "parquet" else "csv"
    paths = {role: folder / f"{role}.{suffix}" for role, size in sizes.items() if size}
    text = _study_text(scenario, paths, layout, seed)
    truths = truth(scenario, text)
    extras = [folder / name for name in ("study.toml", f"truth.{suffix}", "population.parquet")]
    if taken := [path for path in (*paths.values(), *extras) if path.exists()]:
        raise InputError(f"{taken[0]} exists, and is never overwritten. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    world, random = scenario.world, np.random.default_rng([seed, 1])
    for role, path in paths.items():
        if layout == "counts":
            counts = world.draw(role, sizes[role], random).ravel()
            rows = _rows(scenario, np.flatnonzero(counts)).with_columns(n=counts[counts > 0])
            _save(iter([rows]), path)
        else:
            _save(
                (_rows(scenario, cells) for cells in world.stream(role, sizes[role], random)), path
            )
    if scenario.population:
        members = scenario.labels[random.choice(len(world.mix), scenario.population, p=world.mix)]
        members.with_row_index("customer_id", 1).write_parquet(extras[2])
    _save(iter([truths]), extras[1])
    extras[0].write_text(text, encoding="utf-8")
    return extras[0]


def truth(scenario: Scenario, study_text: str) -> pl.DataFrame:
    """Each question's true value in each stratum, and with null labels in the whole population."""
    design = compile_study(load_study(tomllib.loads(study_text)))
    labels = pl.concat([scenario.labels, scenario.labels.clear(1)])
    return pl.concat(
        labels.with_columns(
            query=pl.lit(question.name),
            truth=pl.Series(scenario.world.truth(question.query).round(9), nan_to_null=True),
        )
        for question in design.queries + design.actions
    )


def _rows(scenario: Scenario, cells: Ints) -> pl.DataFrame:
    rest, outcome = np.divmod(cells, scenario.world.n)
    stratum, treatment = np.divmod(rest, scenario.world.m)
    pairs = (scenario.treatment, treatment), (scenario.outcome, outcome)
    columns = (named(levels, codes).alias(name) for (name, levels), codes in pairs)
    return scenario.labels[stratum].with_columns(columns)


def _save(batches: Iterator[pl.DataFrame], path: Path) -> None:
    first = next(batches)
    if path.suffix == ".csv":
        with path.open("wb") as file:
            first.write_csv(file)
            for batch in batches:
                batch.write_csv(file, include_header=False)
        return
    with pq.ParquetWriter(path, first.head(0).to_arrow().schema) as writer:
        writer.write_table(first.to_arrow())
        for batch in batches:
            writer.write_table(batch.to_arrow())


def _study_text(scenario: Scenario, paths: dict[str, Path], layout: str, seed: int) -> str:
    tables = [
        f"# Simulated data, from `poc simulate` with seed {seed}. They describe no real people.\n"
        f"strata = {json.dumps(scenario.labels.columns)}\n{scenario.settings}"
    ]
    for table, (column, levels) in (
        ("treatment", scenario.treatment),
        ("outcome", scenario.outcome),
    ):
        tables.append(f'[{table}]\ncolumn = "{column}"\nlevels = {json.dumps(levels)}\n')
    count = 'count = "n"\n' if layout == "counts" else ""
    tables += [f'[{role}]\npath = "{path.name}"\n{count}' for role, path in paths.items()]
    if scenario.population:
        tables.append('[population]\npath = "population.parquet"\nid = "customer_id"\n')
    return "\n".join([*tables, scenario.questions])
