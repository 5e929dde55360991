"""A finished run's counts, so that new questions need no records."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from poc_core.counts.cells import Cells, Counts
from poc_core.errors import InputError
from poc_core.model import Role, Variable
from poc_core.records import Tally
from poc_core.results.formats import stored_study
from poc_core.results.run import FinishedRun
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
    rows = result.scan("counts").select("stratum_id", "source", "treatment", "outcome", "n")
    cells = rows.join(places, on="stratum_id", maintain_order="left").collect()
    pair = [*map(study.variable, study.pair)]
    sources: dict[Role, Cells] = {
        role: _cells(cells.filter(source=role), *pair) for role in study.sources
    }
    if study.population:
        units = found["units"].to_numpy()
        sources["population"] = Cells(np.flatnonzero(units), units[units > 0], {}, {})
    labels.columns = ["stratum_id", *study.strata]
    counts = Counts(labels["stratum_id"].to_numpy(), sources)
    return Tally(counts, labels, result.manifest["inputs"], result.manifest["sources"], [])


def _cells(rows: pl.DataFrame, treatment: Variable, outcome: Variable) -> Cells:
    codes = {
        variable.name: rows[column].cast(pl.Enum(variable.labels)).to_physical()
        for column, variable in (("treatment", treatment), ("outcome", outcome))
        if not variable.range
    }
    variables = {treatment.name: treatment, outcome.name: outcome}
    return Cells(
        rows["place"].cast(pl.Int64).to_numpy(),
        rows["n"].to_numpy(),
        variables,
        {n: c.cast(pl.Int32).fill_null(variables[n].blank).to_numpy() for n, c in codes.items()},
        rows["outcome"].cast(pl.Float64).to_numpy() if outcome.range else None,
    )
