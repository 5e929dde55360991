"""Ask a study's plans of a count table, through `Counts` made by hand."""

from dataclasses import replace

import numpy as np
import polars as pl

from poc_core.counts.cells import Cells, Counts
from poc_core.counts.extremes import with_extremes
from poc_core.model import Variable
from poc_core.stages.plans.counted import answer_plans
from poc_core.stages.plans.nodes import settle_nodes
from poc_core.study.load import load_study
from poc_core.study.plans.compile import compile_plans

BINARY = {"column": "y", "levels": [0, 1], "better": "higher"}
ADAPTIVE = "u [latent]; u -> z; u -> y; x1 -> z -> x2 -> y; x1 -> x2; x1 -> y"
FIGURE_4_4 = "x1 <-> z; z <-> y; x1 -> z -> x2 -> y; x1 -> x2; x1 -> y"


def study_of(dag, plans=(), effects=(), **keys):
    """By default: exact tables, a binary outcome `y`, and for effects a binary treatment `x`."""
    defaults = {"outcome": BINARY, "confidence": False, "registry": {}}
    if any("(" in text for text in dict(effects).values()):
        defaults["treatment"] = {"column": "x", "levels": [0, 1]}
    asked = {"graph": {"dag": f"dag {{ {dag} }}"}, "plans": dict(plans), "effects": dict(effects)}
    return load_study(defaults | asked | keys)


def identified(dag, plans=(), effects=(), **keys):
    return compile_plans(study_of(dag, plans, effects, **keys)).identification["questions"]


def table(columns, *rows):
    return pl.DataFrame(list(rows), schema=columns.split(), orient="row")


def counts_of(study, frame):
    """`frame` has whole numbers for levels, nulls for blanks, and the count `n`."""
    frame = frame.sort(pl.col(study.strata), pl.exclude(study.strata)).filter(pl.col("n") > 0)
    of_cell = frame.select(pl.struct(pl.col("n") * 0, *study.strata).rle_id()).to_series()
    labels = frame.filter(of_cell.is_first_distinct()).select(
        pl.struct(pl.col("n") * 0, *study.strata)
        .hash()
        .reinterpret(signed=True)
        .alias("stratum_id"),
        pl.col(study.strata).cast(pl.String),
    )
    variables, codes, values = {}, {}, None
    for column in frame.drop("n", *study.strata):
        variable = study.variable(column.name)
        if variable.range:
            values = column.cast(pl.Float64).to_numpy()
        else:
            found = tuple(column.drop_nulls().unique().sort().cast(pl.String))
            variable = variable if variable.labels else Variable(column.name, found, found)
            known = {label: code for code, label in enumerate(variable.labels)}
            coded = column.cast(pl.String).replace_strict(known, default=variable.blank)
            codes[column.name] = coded.to_numpy().astype(np.int32)
        variables[column.name] = variable
    cells = Cells(
        of_cell.to_numpy().astype(np.int64), frame["n"].to_numpy(), variables, codes, values
    )
    counts = Counts(labels["stratum_id"].to_numpy(), {"registry": cells})
    return with_extremes(counts, study.outcome.range) if study.outcome.range else counts, labels


def ask(study, frame):
    """The tables and the answers."""
    plans, (counts, labels) = compile_plans(study), counts_of(study, frame)
    cells, _ = settle_nodes(plans, study, counts.sources["registry"], labels)
    return answer_plans(plans, study, replace(counts, sources={"registry": cells}), labels)


def estimates(study, frame):
    return {name: answer.estimate for name, answer in ask(study, frame)[1].items()}


def bounds(study, frame):
    """Each question's bounds in a study of one stratum."""
    return {name: (*e.lower, *e.upper) for name, e in estimates(study, frame).items()}


def values(study, frame):
    """Each question's value, where the bounds meet."""
    found = bounds(study, frame)
    assert all(lower == upper for lower, upper in found.values()), found
    return {name: lower for name, (lower, _) in found.items()}
