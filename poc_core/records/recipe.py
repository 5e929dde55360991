"""What a study wants of one source, whatever files it is in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from poc_core.errors import InputError, Problems, listed
from poc_core.model import Role, Variable
from poc_core.quoting import quoted
from poc_core.records.cleaning.spelling import Shown
from poc_core.records.expressions.expression import Expression, compile_sql
from poc_core.schemas.records import Model, Quantity, records_model
from poc_core.study.labels import key_of, keys_of, spell
from poc_core.study.plans.dagitty import read_diagram
from poc_core.study.selection import MenuColumn, campaign_of
from poc_core.study.spec import CERTAIN, ODDS_BAND, Source, Study, Trial

Kind = Literal["number", "date", "label"]
KINDS: tuple[Kind, ...] = ("number", "date", "label")


@dataclass(frozen=True)
class Formula:
    name: str
    place: str
    """Its key in the study file."""
    expression: Expression


@dataclass(frozen=True)
class Horizon:
    """An outcome that is a unit's state at one time."""

    outcome: Variable
    time: str
    at: float
    event_free: str
    event_free_key: str
    is_independent: bool


@dataclass(frozen=True, eq=False)
class Recipe:
    role: Role
    source: Source
    strata: tuple[str, ...]
    variables: tuple[Variable, ...]
    given: tuple[str, ...]
    """The variables' names as the caller spells them."""
    keep_case: tuple[str, ...]
    own: tuple[Formula, ...] = ()
    """The source's own derived columns, which come before the study's."""
    shared: tuple[Formula, ...] = ()
    where: Formula | None = None
    nodes: tuple[str, ...] = ()
    """What the graph says is recorded. These columns must be there, even if nothing reads them."""
    blocks: tuple[str, ...] = ()
    """The variables that only say what allocation depended on. Their labels are as a stratum's."""
    horizon: Horizon | None = None
    cluster: tuple[str, ...] = ()
    arm: str | None = None
    """Of a trial with a treatment: which of `given` was randomized."""
    shown: Mapping[str, Shown] = field(default_factory=dict, kw_only=True)
    """By file, what is known beforehand of its columns' spelling."""
    covariates: tuple[str, ...] = field(default=(), kw_only=True)
    kinds: Mapping[str, Kind] = field(default_factory=dict, kw_only=True)
    """Of the covariates, once all sources have been read."""
    numeric: tuple[str, ...] = field(default=(), kw_only=True)
    """The graph's nodes that are read as numbers."""
    keeps_rows: bool = field(default=True, kw_only=True)
    """Otherwise covariates are only checked."""
    menu: tuple[tuple[MenuColumn, Formula], ...] = field(default=(), kw_only=True)
    actions: tuple[str, ...] = field(default=(), kw_only=True)
    """The names that a compared policy may give."""
    is_target: bool = field(default=False, kw_only=True)
    """Whether its units are those that the answers are for."""

    spare: tuple[str, ...] = field(default=(), kw_only=True)
    """The variables that no answer needs. One with too many values is given up, and is blank."""
    means_only: bool = field(default=False, kw_only=True)
    """Whether no question needs more of a numeric outcome than its means and variances."""

    @property
    def binned_at(self) -> int | None:
        """The numeric outcome's place among `keys`, if its values may be counted in bins."""
        is_weighted = bool({"weight", "propensity"} & set(self.quantities))
        if is_weighted or self.has_rows or not self.means_only:
            return None
        spans = enumerate((variable.range for variable in self.variables), len(self.strata))
        return next((at for at, span in spans if span and max(map(abs, span)) < 1e100), None)

    @property
    def has_rows(self) -> bool:
        """Whether the records are needed one by one."""
        return bool(self.covariates or self.menu or self.numeric)

    @property
    def counted(self) -> tuple[str, ...]:
        return (*self.strata, *(variable.name for variable in self.variables))

    @property
    def counts_time(self) -> bool:
        return bool(self.horizon and self.horizon.is_independent)

    @property
    def keys(self) -> tuple[str, ...]:
        """All that tells cells apart: the counted columns, then any time, then any cluster."""
        time = [self.horizon.time] if self.horizon and self.counts_time else []
        return (*self.counted, *time, *self.cluster[:1])

    @property
    def quantities(self) -> dict[Quantity, str]:
        """The columns of numbers that say how the records were gathered."""
        named: dict[Quantity, str | None] = {
            "count": self.source.count,
            "weight": self.source.weight,
            "propensity": self.source.propensity if isinstance(self.source, Trial) else None,
            "time": self.horizon.time if self.horizon else None,
        }
        return {quantity: column for quantity, column in named.items() if column}

    @property
    def arm_at(self) -> int:
        """The arm's place among `keys`."""
        return len(self.strata) + self.given.index(str(self.arm))

    @property
    def arm_variable(self) -> Variable:
        return self.variables[self.arm_at - len(self.strata)]

    @property
    def randomized_by(self) -> list[str] | None:
        return self.source.randomized_by if isinstance(self.source, Trial) else None

    def keeps_case(self, column: str) -> bool:
        return key_of(column) in self.keep_case

    @property
    def model(self) -> Model:
        return _model(self.variables)


@lru_cache(maxsize=64)
def _model(variables: Sequence[Variable]) -> Model:
    levels = {variable.name: variable.keys for variable in variables if variable.keys}
    ranges = {variable.name: variable.range for variable in variables if variable.range}
    return records_model(levels, ranges)


def recipe_for(study: Study, role: Role, columns: Sequence[str]) -> Recipe:
    source, problems = study.sources[role], Problems()
    own = tuple(_formulas(study, f"{role}.derive", source.derive, problems))
    shared = tuple(_formulas(study, "derive", study.derive, problems))
    if ODDS_BAND in columns:
        shared += (_odds_band(study),)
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
    menu, actions = [], []
    if study.selection and study.treatment:
        with suppress(InputError):  # compiling the study reports these
            campaign = campaign_of(study)
            menu, actions = list(_menu(study, role, campaign.columns, problems)), campaign.names
    problems.raise_any()
    variables = tuple(map(study.variable, columns))
    overridden = keys_of(source.derive)
    return Recipe(
        role,
        source,
        tuple(study.strata),
        variables,
        tuple(columns),
        cased,
        own,
        tuple(formula for formula in shared if key_of(formula.name) not in overridden),
        where,
        nodes,
        _blocks(study.wave_columns if role == "trial" else (), variables, nodes),
        _horizon(study, variables),
        _cluster(study, source),
        _arm(study, source, columns),
        covariates=tuple(study.covariates),
        numeric=tuple(study.numeric_nodes if nodes else ()),
        menu=tuple(menu),
        actions=tuple(actions),
        is_target=role == study.target,
    )


def _menu(
    study: Study, role: Role, columns: Sequence[MenuColumn], problems: Problems
) -> Iterator[tuple[MenuColumn, Formula]]:
    """What reads only the strata needs no trial's records, unless the covariates keep them."""
    is_read = role == study.target or study.covariates or any(each.reads for each in columns)
    for column in columns if is_read else ():
        with problems.at(column.place):
            compiled = compile_sql(column.text, study.params, "any", keys_of(study.keep_case))
            yield column, Formula(column.place, column.place, compiled)


def _arm(study: Study, source: Source, columns: Sequence[str]) -> str | None:
    if not (study.treatment and isinstance(source, Trial)):
        return None
    arm = key_of(source.assigned or study.treatment.column)
    return next((name for name in columns if key_of(name) == arm), None)


def _odds_band(study: Study) -> Formula:
    assert study.trial
    p = quoted(str(study.trial.propensity))
    text = f"CASE WHEN {p} = 1 THEN {CERTAIN} ELSE FLOOR(LOG2({p} / (1 - {p}))) END"
    return Formula(ODDS_BAND, "trial.propensity", compile_sql(text, {}, "any", ()))


def _blocks(
    named: Sequence[str], variables: Sequence[Variable], nodes: Sequence[str]
) -> tuple[str, ...]:
    keys = set(keys_of(named)).difference(keys_of(nodes))
    return tuple(v.name for v in variables if key_of(v.name) in keys and not v.keys)


def _horizon(study: Study, variables: Sequence[Variable]) -> Horizon | None:
    given, outcome = study.outcome, study.variable(study.outcome.column)
    if given.time is None or outcome not in variables:
        return None
    assert given.horizon is not None
    assert given.event_free is not None
    key = key_of(given.event_free, keep_case=study.keeps_case(given.column))
    is_independent = given.censoring == "independent"
    return Horizon(outcome, given.time, given.horizon, spell(given.event_free), key, is_independent)


def _cluster(study: Study, source: Source) -> tuple[str, ...]:
    """Sources that list the same columns take them in one order, since the hash follows it."""
    lists = (other.cluster for other in study.sources.values())
    return next(tuple(c) for c in lists if set(keys_of(c)) == set(keys_of(source.cluster)))


def _formulas(
    study: Study, table: str, texts: Mapping[str, str], problems: Problems
) -> Iterator[Formula]:
    for name, text in texts.items():
        with problems.at(place := f"{table}.{name}"):
            yield Formula(
                name, place, compile_sql(text, study.params, "any", keys_of(study.keep_case))
            )
