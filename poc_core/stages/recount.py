"""A finished run's counts, so that new questions need no records."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from poc_core.counts.cells import Cells, Counts
from poc_core.errors import InputError
from poc_core.model import Variable
from poc_core.records import Tally
from poc_core.results.formats import stored_study
from poc_core.results.run import FinishedRun
from poc_core.schemas.columns import CLUSTER, TIME, WEIGHT_SUMS
from poc_core.schemas.tables import arm_name
from poc_core.stages.blocks import waves_of
from poc_core.stages.covariates import Covariates
from poc_core.study.spec import Study


def study_of(result: FinishedRun, queries: Mapping[str, str]) -> Study:
    """The run's study, with no question in it but these."""
    if "counts" not in result.tables:
        raise InputError("This run has no [treatment], so it has no counts to put a query to.")
    if not all(isinstance(text, str) for pair in queries.items() for text in pair):
        raise InputError("Give a query as text, or a dict from names to such texts.")
    study = stored_study(result.manifest)
    outcome = study.outcome.model_copy(update={"better": None})  # only plans read it
    asked = {"queries": dict(queries), "selection": None, "graph": None, "plans": {}, "effects": {}}
    return study.model_copy(update={"outcome": outcome, **asked})


def tally_of(result: FinishedRun, study: Study) -> Tally:
    found = result.scan("strata").collect()
    labels = found.select("stratum_id", *result.manifest["strata"])
    places = found.select("stratum_id").with_row_index("place").lazy()
    has_design = "cells" in result.tables
    rows = result.scan("cells" if has_design else "counts").drop(
        result.manifest["strata"][: 0 if has_design else None]
    )
    cells = rows.join(places, on="stratum_id", maintain_order="left").collect()
    names = "treatment", "outcome", arm_name(result.manifest["strata"])
    axes = [*zip(names, map(study.variable, study.axes), strict=False)]
    read = {"trial": axes, "registry": axes[:2], "population": []}
    sources = {role: _cells(cells.filter(source=role), dict(read[role])) for role in study.sources}
    if study.population and not has_design:
        units = found["units"].to_numpy()
        sources["population"] = Cells(np.flatnonzero(units), units[units > 0], {}, {})
    labels.columns = ["stratum_id", *study.strata]
    counts = Counts(labels["stratum_id"].to_numpy(), sources, is_allocated=True)
    return Tally(counts, labels, result.manifest["inputs"], result.manifest["sources"], [])


def covariates_of(result: FinishedRun, study: Study, tally: Tally) -> Covariates | None:
    """The run's models, with its rows from the lake."""
    if not study.covariates or result.covariates:
        return result.covariates  # type: ignore[no-any-return]
    assert result.folder
    assert result.manifest["models"]
    path = result.folder / result.manifest["models"]
    lake = path.resolve().parents[2] / "lake"
    found = Covariates.restored(path, lake, study, tally, waves_of(study, tally.labels))
    if result.scan("models").head(1).collect().height and not found.models.known:
        raise InputError(
            "This run's models came from an estimator of your own, so they were not stored. "
            "Put the query to the result that `poc.run` returns, or add it to the study."
        )
    return found


def _cells(rows: pl.DataFrame, variables: Mapping[str, Variable]) -> Cells:
    def given(name: str) -> Any:
        return rows[name].to_numpy() if name in rows and rows[name].count() else None

    codes, values = {}, None
    for column, variable in variables.items():
        if variable.range:
            values = rows[column].cast(pl.Float64).to_numpy()
        else:
            physical = rows[column].cast(pl.Enum(variable.labels)).to_physical().cast(pl.Int32)
            codes[variable.name] = physical.fill_null(variable.blank).to_numpy()
    weights = [given(column.name) for column in WEIGHT_SUMS]
    return Cells(
        rows["place"].cast(pl.Int64).to_numpy(),
        rows["n"].to_numpy(),
        {variable.name: variable for variable in variables.values()},
        codes,
        values,
        given(TIME.name),
        given(CLUSTER.name),
        None if weights[0] is None else np.array(weights),
    )
