"""A scenario on disk: its records, a study that reads them, and the true answers."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from poc_core.errors import InputError
from poc_core.model import Ints
from poc_core.quoting import as_toml
from poc_core.simulate.fieldwork import Fieldwork
from poc_core.simulate.scenarios import Scenario
from poc_core.study.design import compile_study
from poc_core.study.load import load_study
from poc_core.study.queries.compiled import BandedQuery

PLAIN = Fieldwork()


def write(
    scenario: Scenario,
    folder: Path,
    *,
    trial: int | None = None,
    registry: int | None = None,
    layout: str = "parquet",
    seed: int = 0,
    fieldwork: Fieldwork = PLAIN,
) -> Path:
    """`layout` is "parquet" or "csv" for records, or "counts" for count tables in CSV."""
    sizes = {
        "trial": scenario.trial if trial is None else trial,
        "registry": scenario.registry if registry is None else registry,
    }
    suffix = "parquet" if layout == "parquet" else "csv"
    paths = {role: folder / f"{role}.{suffix}" for role, size in sizes.items() if size}
    if not sizes["trial"] and (fieldwork.waves or fieldwork.noncompliance):
        raise InputError("Waves and noncompliance belong to a trial, so --trial cannot be 0.")
    text = _study_text(scenario, fieldwork, paths, layout, seed)
    truths = truth(scenario, _study_text(scenario, PLAIN, paths, layout, seed), fieldwork)
    extras = [folder / name for name in ("study.toml", f"truth.{suffix}", "population.parquet")]
    if taken := [path for path in (*paths.values(), *extras) if path.exists()]:
        raise InputError(f"{taken[0]} exists, and is never overwritten. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    world, random = scenario.world, np.random.default_rng([seed, 1])
    for role, path in paths.items():
        if fieldwork != PLAIN:
            batches = fieldwork.records(scenario, role, sizes[role], random)
            _save(map(_tabulated, batches) if layout == "counts" else batches, path)
        elif layout == "counts":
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


def truth(scenario: Scenario, study_text: str, fieldwork: Fieldwork = PLAIN) -> pl.DataFrame:
    """Each question's true value in each stratum, and with null labels in the whole population."""
    design = compile_study(load_study(tomllib.loads(study_text)))
    labels = pl.concat([scenario.labels, scenario.labels.clear(1)])
    values = {name: value for name, _, value in fieldwork.effects(scenario)}
    asked = (it for it in (*design.queries, *design.actions) if not isinstance(it, BandedQuery))
    values |= {it.name: scenario.world.truth(it.query) for it in asked}
    return pl.concat(
        labels.with_columns(query=pl.lit(name), truth=pl.Series(value.round(9), nan_to_null=True))
        for name, value in values.items()
    )


def _rows(scenario: Scenario, cells: Ints) -> pl.DataFrame:
    rest, outcome = np.divmod(cells, scenario.world.n)
    return scenario.rows(*np.divmod(rest, scenario.world.m), outcome)


def _tabulated(records: pl.DataFrame) -> pl.DataFrame:
    return records.group_by(pl.all(), maintain_order=True).len("n")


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


def _study_text(
    scenario: Scenario, fieldwork: Fieldwork, paths: dict[str, Path], layout: str, seed: int
) -> str:
    count = {"count": "n"} if layout == "counts" else {}
    treatment, outcome = (
        {"column": column, "levels": levels}
        for column, levels in (scenario.treatment, scenario.outcome)
    )
    tables = [
        f"# Simulated data, from `poc simulate` with seed {seed}. They describe no real people.\n"
        f"strata = {as_toml(scenario.labels.columns)}\n{scenario.settings}",
        _table("treatment", treatment),
        _table("outcome", outcome | fieldwork.outcome_keys(scenario)),
    ]
    for role, path in paths.items():
        tables.append(_table(role, {"path": path.name} | count | fieldwork.source_keys(role)))
    if scenario.population:
        tables.append(_table("population", {"path": "population.parquet", "id": "customer_id"}))
    effects = _table("queries", {name: text for name, text, _ in fieldwork.effects(scenario)})
    return "\n".join([*tables, scenario.questions.replace("[queries]\n", effects, 1)])


def _table(name: str, keys: Mapping[str, object]) -> str:
    return f"[{name}]\n" + "".join(f"{key} = {as_toml(value)}\n" for key, value in keys.items())
