"""What a user's files hold, before there is a study to say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from poc_core.errors import InputError
from poc_core.model import Role, Variable
from poc_core.records.allocation.clues import clues
from poc_core.records.cleaning.binding import lacking
from poc_core.records.counting.tally import Tally, count_records
from poc_core.records.locating import locate
from poc_core.records.recipe import recipe_for
from poc_core.runner import Threads
from poc_core.schemas.records import MOST_UNITS
from poc_core.study.labels import key_of
from poc_core.study.load import load_study
from poc_core.study.spec import Outcome, Study, Treatment

MOST_NUMBERED_LEVELS = 12
"""An outcome with more distinct numbers than this is a measure, and has a range."""

_COUNT_NAMES = ("n", "count", "counts", "freq", "frequency", "units")
_UNDECLARED = "\0"  # a study must name an outcome, and no file has this one

Sources = Mapping[Role, Mapping[str, Any]]


@dataclass(frozen=True)
class Survey:
    treatment: Variable
    outcome: Variable
    sources: Sources
    """As given, with `count` added where a source is plainly a count table."""
    clues: list[str]
    """Advice on the trial's other columns that predict the arm."""


def survey(
    sources: Sources,
    treatment: str,
    outcome: str,
    strata: Sequence[str],
    covariates: Sequence[str] = (),
) -> Survey:
    needed = [treatment, outcome]
    measure = _as_measure(sources, needed, strata)
    tally = measure[0] if measure else _tally(sources, needed, strata)
    found = next(iter(tally.counts.sources.values())).variables
    for variable in found.values():
        if len(variable.labels) == 1:
            raise InputError(
                f"Column {variable.name!r} holds only {variable.labels[0]!r}. "
                "A treatment or an outcome needs at least two levels."
            )
    counted = {role: _with_count(role, source, needed) for role, source in sources.items()}
    study = _study(counted, strata, covariates=covariates)
    if covariates:
        count_records(study, dict.fromkeys(counted, ()), runner=Threads(), keep_rows=False)
    seen = found[treatment], measure[1] if measure else found[outcome]
    return Survey(*seen, counted, clues(_declaring(study, *seen)))


def _declaring(study: Study, treatment: Variable, outcome: Variable) -> Study:
    kind = {"range": outcome.range} if outcome.range else {"levels": list(outcome.labels)}
    declared = {
        "treatment": Treatment(column=treatment.name, levels=list(treatment.labels)),
        "outcome": Outcome.model_validate({"column": outcome.name, **kind}),
    }
    return study.model_copy(update=declared)


def _as_measure(
    sources: Sources, needed: Sequence[str], strata: Sequence[str]
) -> tuple[Tally, Variable] | None:
    try:
        tally = _tally(sources, needed, strata, measure=needed[1])
    except InputError:  # whatever is wrong apart from the outcome's kind, the next reading reports
        return None
    values = [cells.values for cells in tally.counts.sources.values() if cells.values is not None]
    seen = np.unique(np.concatenate(values))
    seen = seen[~np.isnan(seen)]
    if len(seen) <= MOST_NUMBERED_LEVELS:
        return None
    return tally, Variable(needed[1], range=(float(np.floor(seen[0])), float(np.ceil(seen[-1]))))


def _with_count(role: Role, source: Mapping[str, Any], needed: Sequence[str]) -> Mapping[str, Any]:
    """A count table has a column such as `n`, and one row for most combinations of the others."""
    study = _study({role: source}, ())
    recipe = recipe_for(study, role, needed)
    part = locate(study, recipe).parts[0]
    header = part.open(recipe.source, partial(lacking, recipe)).header
    spare = [name for name in header if key_of(name) not in map(key_of, needed)]
    count = next((name for name in spare if key_of(name) in _COUNT_NAMES), None)
    if count is None or "count" in source:
        return source
    others = [name for name in header if name.strip() and name != count]
    try:
        cells = _tally({role: source}, others, ()).counts.sources[role]
    except InputError:  # a column has too many values for that
        return source
    sizes = [len(variable.labels) for variable in cells.variables.values()]
    is_table = cells.n.max() == 1 and max(sizes) < len(cells.n) and prod(sizes) < 3 * len(cells.n)
    return {**source, "count": count} if is_table else source


def _tally(
    sources: Sources, columns: Sequence[str], strata: Sequence[str], measure: str = _UNDECLARED
) -> Tally:
    study = _study(sources, strata, measure)
    return count_records(study, dict.fromkeys(sources, columns), runner=Threads())


def _study(
    sources: Sources,
    strata: Sequence[str],
    measure: str = _UNDECLARED,
    covariates: Sequence[str] = (),
) -> Study:
    outcome = {"column": measure, "range": [-MOST_UNITS, MOST_UNITS]}
    tables = {str(role): source for role, source in sources.items()}
    columns = {"strata": list(strata), "covariates": list(covariates)}
    return load_study({**columns, "outcome": outcome, **tables})
