"""The graph's nodes as they were counted: where each exists, and whether its levels will do."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from poc_core.counts.cells import Cells
from poc_core.errors import InputError, Problems, listed
from poc_core.model import Ints, Variable
from poc_core.plans.model import BLANK, Column
from poc_core.study.labels import match_key
from poc_core.study.plans.compile import PlanSet
from poc_core.study.plans.conditions import FALSE, TRUE, truth
from poc_core.study.plans.questions import Covariate
from poc_core.study.plans.rules import ABSENT, ABSENT_KEY, Codebook
from poc_core.study.plans.spelling import spelt
from poc_core.study.plans.syntax import Comparison
from poc_core.study.spec import MOST_LEVELS, Study

FEW_LEVELS = 20
"""A node with no more levels than this is never taken for a measurement or an id."""

THIN = 10
"""With fewer units than this for each level, a node gets a note."""


def settle_nodes(
    plans: PlanSet, study: Study, cells: Cells, labels: pl.DataFrame
) -> tuple[Cells, list[str]]:
    """The cells with absences marked, and notes. `labels` holds every stratum.

    Refuses a rule that names a label which no record has, and a node that is too fine to count.
    """
    notes, problems, unsettled = list[str](), Problems(), list[str]()
    for node in filter(cells.codes.__contains__, plans.applies):
        read = {each.column for each in plans.applies[node].comparisons()}
        if study.is_modelled and not read <= {*cells.codes, *study.strata}.difference(unsettled):
            unsettled.append(node)  # only its rows can tell
            continue
        with problems.at(f"graph: applies.{node}"):
            cells, note = _with_absence(plans, study, cells, labels, node)
            notes += note
        problems.raise_any()
    notes += _refuse_fine_nodes(plans, study, cells)
    plans.check_levels(study, coded(plans, study, cells, labels)[0].variables)
    return cells, [*notes, *_idle_notes(plans, study)]


def coded(
    plans: PlanSet, study: Study, cells: Cells, labels: pl.DataFrame
) -> tuple[Codebook, dict[str, Column]]:
    """The cells' columns, with the strata columns that conditions read."""
    variables = dict(cells.variables)
    columns = {name: column_of(cells, name) for name in variables}
    for name in {each.column for each in _comparisons(plans)}.intersection(study.strata):
        variables[name], column = stratum_column(study, labels, name)
        columns[name] = replace(column, codes=column.codes[cells.stratum])
    return Codebook(study, variables), columns


def stratum_column(study: Study, labels: pl.DataFrame, name: str) -> tuple[Variable, Column]:
    """A strata column's levels, and a code for each stratum."""
    key = match_key(pl.nth(1 + study.strata.index(name)), keep_case=study.keeps_case(name))
    keys = labels.select(key).to_series()
    levels = tuple(keys.drop_nulls().unique().sort())
    codes = (keys.rank("dense").cast(pl.Int64) - 1).fill_null(BLANK).to_numpy()
    return Variable(name, levels, levels), Column(codes, len(levels))


def column_of(cells: Cells, name: str) -> Column:
    """A numeric outcome's levels are the values that occur."""
    if name in cells.codes:
        codes, levels = cells.codes[name].astype(np.int64), cells.variables[name].blank
    else:
        assert cells.values is not None
        distinct, codes = np.unique(cells.values, return_inverse=True)
        levels = len(distinct)
    return Column(np.where(cells.is_blank([name]), BLANK, codes), levels)


def _comparisons(plans: PlanSet) -> Iterator[Comparison]:
    for question in plans.questions.values():
        yield from (each for _, rule in question.rules for each in rule.comparisons)
    for condition in plans.applies.values():
        yield from condition.comparisons()


def _with_absence(
    plans: PlanSet, study: Study, cells: Cells, labels: pl.DataFrame, node: str
) -> tuple[Cells, list[str]]:
    """Whatever is recorded where the node does not exist is a filler, and no level of it."""
    condition, variable, codes = plans.applies[node], cells.variables[node], cells.codes[node]
    levels, columns = coded(plans, study, cells, labels)
    levels.check_comparisons(condition.comparisons())
    exists = truth(condition, levels.test(columns, strata_are_known=False))
    is_given = codes != variable.blank
    kept = np.unique(codes[is_given & (exists == TRUE)])
    if not len(kept) and node in plans.columns:
        raise InputError(f"no record has a value of {node!r} where {spelt(condition)}.")
    table = np.full(variable.blank + 1, len(kept) + 1)
    table[kept] = np.arange(len(kept))
    marked = np.choose(exists, [len(kept), len(kept) + 1, table[codes]])
    variable = _keeping(variable, kept)
    variable = replace(
        variable, labels=(*variable.labels, ABSENT), keys=(*variable.keys, ABSENT_KEY)
    )
    is_ignored = is_given & (exists == FALSE)
    note = (
        f"graph: {cells.n[is_ignored].sum():,} unit(s) have various values of {node!r} where it "
        f"does not apply, and these are ignored. Check its condition, {spelt(condition)}."
    )
    is_varied = len(np.unique(codes[is_ignored])) > 1
    return _recoded(cells, node, variable, marked), [note] * is_varied


def _keeping(variable: Variable, levels: Ints) -> Variable:
    kept = levels.tolist()
    labels, keys = (tuple(texts[at] for at in kept) for texts in (variable.labels, variable.keys))
    return replace(variable, labels=labels, keys=keys)


def _recoded(cells: Cells, name: str, variable: Variable, codes: Ints) -> Cells:
    return replace(
        cells,
        variables={**cells.variables, name: variable},
        codes={**cells.codes, name: codes.astype(np.int32)},
    )


def _read_whole(plans: PlanSet) -> Mapping[str, None]:
    """The nodes each of whose levels makes histories of its own."""
    asked = *plans.questions.values(), *plans.testable.values()
    steps = (step for question in asked for step in question.steps)
    return dict.fromkeys(s.column for s in steps if not (isinstance(s, Covariate) and s.bands))


def _refuse_fine_nodes(plans: PlanSet, study: Study, cells: Cells) -> list[str]:
    problems, notes = Problems(), []
    fix = "If it is a number, list it in `numeric` under [graph], or band it under [derive]."
    for name in filter(cells.codes.__contains__, _read_whole(plans)):
        if study.variable(name).keys:  # the study declares its levels
            continue
        levels = Codebook(study, cells.variables)[name].blank
        units = int(cells.n[cells.codes[name] < levels].sum())
        found = f"graph: {name!r} has {levels:,} levels among {units:,} units"
        if not levels:
            problems.add(f"graph: {name!r} is blank in every record.")
        elif levels > FEW_LEVELS and 2 * levels > units:
            problems.add(f"{found}, nearly one for each, so no two can be compared. {fix}")
        elif levels > MOST_LEVELS:
            problems.add(f"{found}, and the limit is {MOST_LEVELS:,}. {fix}")
        elif levels > FEW_LEVELS and THIN * levels > units:
            notes.append(f"{found}, so many histories are unseen and the bounds widen. {fix}")
    problems.raise_any()
    return notes


def banded(plans: PlanSet, study: Study, cells: Cells) -> Cells:
    """A fine node that is only compared with thresholds keeps one level for each band."""
    for name in cells.codes:
        variable, compared = cells.variables[name], [*_comparisons(plans)]
        if variable.blank > MOST_LEVELS and (own := [c for c in compared if c.column == name]):
            band = Codebook(study, cells.variables).bands(own).codes[:-1]
            kept = np.sort(np.unique(band, return_index=True)[1])
            table = np.append(np.argsort(band[kept])[band], len(kept))
            cells = _recoded(cells, name, _keeping(variable, kept), table[cells.codes[name]])
            cells = cells.merged(list(cells.variables))
    return cells


def _idle_notes(plans: PlanSet, study: Study) -> Iterator[str]:
    idle: dict[str, list[str]] = {}
    for name, question in plans.questions.items():
        for action in dict.fromkeys(s.column for s in question.idle if not s.is_left_alone):
            if question.kind != "contrast":
                idle.setdefault(action, []).append(name)
    for action, names in idle.items():
        yield (
            f"By the graph, {action!r} cannot affect {study.outcome.column!r} in {listed(names)}, "
            "so its effect there is 0 whatever the records show. If it can, draw the arrow."
        )
