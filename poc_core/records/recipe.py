"""What a study wants of one source, whatever files it is in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from poc_core.errors import Problems, listed
from poc_core.model import Role, Variable
from poc_core.records.cleaning.spelling import Shown
from poc_core.records.expressions.expression import Expression, compile_sql
from poc_core.schemas.records import Model, records_model
from poc_core.study.labels import key_of, keys_of
from poc_core.study.plans.dagitty import read_diagram
from poc_core.study.spec import Source, Study


@dataclass(frozen=True)
class Formula:
    name: str
    place: str
    """Its key in the study file."""
    expression: Expression


@dataclass(frozen=True, eq=False)
class Recipe:
    role: Role
    source: Source
    strata: tuple[str, ...]
    variables: tuple[Variable, ...]
    given: tuple[str, ...]
    """The variables' names as the caller spells them."""
    keep_case: tuple[str, ...]
    own: tuple[Formula, ...]
    """The source's own derived columns, which come before the study's."""
    shared: tuple[Formula, ...]
    where: Formula | None
    nodes: tuple[str, ...]
    """What the graph says is recorded. These columns must be there, even if nothing reads them."""
    shown: Mapping[str, Shown] = field(default_factory=dict, kw_only=True)
    """By file, what is known beforehand of its columns' spelling."""

    @property
    def counted(self) -> tuple[str, ...]:
        return (*self.strata, *(variable.name for variable in self.variables))

    def keeps_case(self, column: str) -> bool:
        return key_of(column) in self.keep_case

    @property
    def model(self) -> Model:
        return _model(self.variables, self.source.count)


@lru_cache(maxsize=64)
def _model(variables: Sequence[Variable], count: str | None) -> Model:
    levels = {variable.name: variable.keys for variable in variables if variable.keys}
    ranges = {variable.name: variable.range for variable in variables if variable.range}
    return records_model(levels, ranges, count)


def recipe_for(study: Study, role: Role, columns: Sequence[str]) -> Recipe:
    source, problems = study.sources[role], Problems()
    own = tuple(_formulas(study, f"{role}.derive", source.derive, problems))
    shared = tuple(_formulas(study, "derive", study.derive, problems))
    where, cased = None, keys_of(study.keep_case)
    if source.where is not None:
        with problems.at(place := f"{role}.where"):
            where = Formula(
                "where", place, compile_sql(source.where, study.params, "boolean", cased)
            )
    nodes: tuple[str, ...] = ()
    if study.graph and role == study.graph_source:
        with problems.at("graph"):
            nodes = read_diagram(study).observed
    if source.id and source.count:
        problems.add(f"{role}: a row of a count table is not one unit. Give `id` or `count`.")
    if source.count and key_of(source.count) in keys_of([*study.strata, *columns]):
        problems.add(
            f"{role}.count: {source.count!r} is counted itself. Name the column of counts."
        )
    if len(set(keys_of(source.rename))) < len(source.rename):
        problems.add(f"{role}.rename: it names one column twice: {listed(source.rename)}.")
    problems.raise_any()
    overridden = keys_of(source.derive)
    return Recipe(
        role,
        source,
        tuple(study.strata),
        tuple(map(study.variable, columns)),
        tuple(columns),
        cased,
        own,
        tuple(formula for formula in shared if key_of(formula.name) not in overridden),
        where,
        nodes,
    )


def _formulas(
    study: Study, table: str, texts: Mapping[str, str], problems: Problems
) -> Iterator[Formula]:
    for name, text in texts.items():
        with problems.at(place := f"{table}.{name}"):
            yield Formula(
                name, place, compile_sql(text, study.params, "any", keys_of(study.keep_case))
            )
