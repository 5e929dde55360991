"""The study file's keys and their types."""

import re
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from poc_core.model import Role, Variable
from poc_core.study.labels import Label, key_of, keys_of, spell

MOST_LEVELS = 1000
MOST_LEAVES = 50
PARAMETER = r"\$\w+"
STUDY_ID = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"


def _as_list(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, Path) else item for item in values]


def _confidence(value: Any) -> Any:
    if value is False or (isinstance(value, float) and 0.5 <= value <= 0.999999):
        return value
    raise ValueError(f"{value!r} is not a level from 0.5 to 0.999999, such as 0.95, or false")


Names = Annotated[list[str], BeforeValidator(_as_list)]
Noun = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=40)]
Number = Annotated[float, Field(allow_inf_nan=False, strict=True)]
Confidence = Annotated[Literal[False] | float, BeforeValidator(_confidence)]
Parameter = bool | int | float | str | date | datetime


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Treatment(Section):
    column: str
    levels: list[Label] = Field(min_length=2, max_length=MOST_LEVELS)


class Outcome(Section):
    column: str
    levels: list[Label] | None = Field(default=None, min_length=2, max_length=MOST_LEVELS)
    utility: dict[Label, Number] | None = None
    range: tuple[Number, Number] | None = None
    better: Literal["higher", "lower"] | None = None
    time: str | None = None
    horizon: Number | None = Field(default=None, gt=0)
    event_free: Label | None = None
    censoring: Literal["unknown", "independent"] = "unknown"

    @property
    def aim(self) -> int:
        """1 if a higher value is sought, and -1 if a lower."""
        return -1 if self.better == "lower" else 1

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.levels is None) == (self.range is None):
            raise ValueError("give `levels`, or `range` for a numeric outcome, and not both")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError(f"`range` must run from low to high, not {list(self.range)}")
        if self.range and self.utility:
            raise ValueError("`utility` needs `levels`; a numeric outcome stands for itself")
        return self

    @model_validator(mode="after")
    def _has_a_whole_horizon(self) -> Self:
        given = [key is not None for key in (self.time, self.horizon, self.event_free)]
        if any(given) and self.range:
            raise ValueError("an outcome at a `horizon` is a state, so give `levels`, not `range`")
        if any(given) and not all(given):
            raise ValueError("give `time`, `horizon` and `event_free` together, or none of them")
        if self.censoring != "unknown" and not any(given):
            raise ValueError("`censoring` needs `time`, `horizon` and `event_free`")
        return self


Blanks = dict[str, Annotated[list[Label], BeforeValidator(_as_list)]]


class Table(Section):
    """Files that a source's `query` reads. It takes the source's value of a key that it lacks."""

    path: Names = Field(min_length=1)
    na: Blanks = {}
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = Field(default=None, min_length=1, max_length=1)

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | Path | list | tuple) else value


class Source(Section):
    """Where records are, and how to read them. A frame given in Python needs no location."""

    path: Names = []
    url_env: str | None = None
    table: str | None = None
    tables: dict[str, Table] = {}
    query: str | None = None
    count: str | None = None
    id: Names | None = None
    weight: str | None = None
    cluster: Names = []
    rename: dict[str, str] = {}
    na: Blanks = {}
    derive: dict[str, str] = {}
    where: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = Field(default=None, min_length=1, max_length=1)

    @model_validator(mode="after")
    def _is_in_one_place(self) -> Self:
        if self.tables:
            if self.path or self.url_env or self.table or not self.query:
                raise ValueError("`tables` needs a `query`, and no `path`, `url_env` or `table`")
            if len({name.lower() for name in self.tables}) < len(self.tables):
                raise ValueError("the names in `tables` must differ by more than letter case")
            return self
        if self.query and not self.url_env:
            raise ValueError("`query` needs the files that it reads in `tables`, or `url_env`")
        if self.url_env and self.path:
            raise ValueError("give `path` or `url_env`, not both")
        if bool(self.url_env) != bool(self.table) + bool(self.query):
            raise ValueError("a database source needs `url_env`, and one of `table` and `query`")
        return self


class Registry(Source):
    tolerance: Number = Field(default=0.0, ge=0, le=1)
    """How far it may be from what is assumed of it, in total variation."""


class Trial(Source):
    randomized_by: Names | None = None
    """What allocation depended on. None stands for the strata."""
    propensity: str | None = None
    assigned: str | None = None
    arms: list[Label] | None = Field(default=None, min_length=2, max_length=MOST_LEVELS)


def _amount(least: float, most: float, *, whole: bool = False, sql: bool = False) -> Any:
    """A number in a range, or else text: a parameter, or with `sql` any expression."""

    def check(value: Any) -> Any:
        if isinstance(value, str) and (sql or re.fullmatch(PARAMETER, value)):
            return value
        is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
        if is_number and least <= value <= most:
            return value if whole else float(value)
        span = f"from {least:g} " + (f"to {most:g}" if most < 1e15 else "up")
        other = "SQL in quotes" if sql else 'a parameter such as "$name"'
        raise ValueError(f"give a {'whole ' * whole}number {span}, or {other}, not {value!r:.60}")

    return BeforeValidator(check)


Units = Annotated[int | str, _amount(0, 2**63 - 1, whole=True)]
PerUnit = Annotated[float | str, _amount(0, 1e15, sql=True)]


class Action(Section):
    gain: str
    scale: PerUnit = 1.0
    cost: PerUnit = 0.0
    max_units: Units | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"gain": value} if isinstance(value, str) else value


class Selection(Section):
    actions: dict[str, Action] = Field(min_length=1)
    rule: Literal["learned", "confident", "worst-case", "midpoint"] = "learned"
    budget: Annotated[float | str, _amount(0, 1e300)] | None = None
    max_units: Units | None = None
    holdout: Annotated[float | str, _amount(0, 1)] = 0.0
    seed: Parameter | None = None
    subgroups: Annotated[int | str, _amount(2, MOST_LEAVES, whole=True)] | None = None
    compare: dict[str, str] = {}


class Graph(Section):
    dag: str | None = None
    file: str | None = None
    source: Literal["trial", "registry"] | None = None
    applies: dict[str, str] = {}
    test: bool = True
    numeric: Names = []

    @model_validator(mode="after")
    def _is_given_once(self) -> Self:
        if (self.dag is None) == (self.file is None):
            raise ValueError("give `dag` or `file`, and not both")
        return self


KeptRuns = Annotated[int, Field(ge=1, strict=True)]


class Export(Section):
    kind: Literal["postgres", "duckdb", "delta", "csv", "xlsx"]
    path: str | None = None
    url_env: str | None = None
    schema_name: str | None = Field(default=None, alias="schema")
    tables: Annotated[Names, Field(min_length=1)] | None = None
    keep_runs: KeptRuns | None = None

    @property
    def keeps_runs(self) -> bool:
        """Whether it holds many runs, and not just one."""
        return self.kind in ("postgres", "duckdb", "delta")

    @model_validator(mode="after")
    def _has_its_address(self) -> Self:
        needed, other = ("url_env", "path") if self.kind == "postgres" else ("path", "url_env")
        if not getattr(self, needed) or getattr(self, other):
            raise ValueError(f"an export of kind {self.kind!r} takes `{needed}`, and no `{other}`")
        if self.schema_name and self.kind not in ("postgres", "duckdb"):
            raise ValueError(f"an export of kind {self.kind!r} has no `schema`")
        if self.keep_runs and not self.keeps_runs:
            raise ValueError(f"an export of kind {self.kind!r} holds one run, so no `keep_runs`")
        return self


ODDS_BAND = "band of the propensity"
"""A derived column: the `b` for which the odds of a unit's own arm are from 2^b to 2^(b + 1)."""
CERTAIN = 99
"""The band of a unit that could have got no other arm."""


UNCONFOUNDED = "unconfounded"


def is_unconfounded(text: str) -> bool:
    return text.strip().casefold() == UNCONFOUNDED


class Study(Section):
    name: str = Field(default="study", pattern=r"^[^./\\\x00][^/\\\x00]*$", max_length=200)
    strata: Names = []
    covariates: Names = []
    rollups: list[Names] = []
    confidence: Confidence = 0.95
    missing: Literal["bound", "drop"] = "bound"
    method: Literal["sharp", "li-pearl"] = "sharp"
    assume: Names = []
    max_conflict_share: Number = Field(default=0.2, ge=0, le=1)
    keep_case: Names = []
    report: bool = True
    units: Annotated[list[Noun], BeforeValidator(_as_list)] = Field(default=[], max_length=2)
    """What the report calls them: the plural, or the singular and the plural."""
    money: Noun | None = None
    min_records: int = Field(default=5, ge=0, le=10**15, strict=True)
    max_fall_share: Number = Field(default=0.25, ge=0, le=1)
    keep_runs: KeptRuns | None = None
    id: str | None = Field(default=None, pattern=f"^{STUDY_ID}$")
    params: dict[str, Parameter] = {}
    treatment: Treatment | None = None
    outcome: Outcome
    derive: dict[str, str] = {}
    trial: Trial | None = None
    registry: Registry | None = None
    population: Source | None = None
    queries: dict[str, str] = {}
    selection: Selection | None = None
    graph: Graph | None = None
    plans: dict[str, str] = {}
    effects: dict[str, str] = {}
    exports: dict[str, Export] = {}
    folder: Path = Field(default=Path(), exclude=True)
    """What relative paths start from. The loader sets it; it is no key of the file."""
    file: Path | None = Field(default=None, exclude=True)
    """Likewise. None for a study that was given as a dict."""

    @property
    def sources(self) -> dict[Role, Source]:
        given: dict[Role, Source | None] = {
            "trial": self.trial,
            "registry": self.registry,
            "population": self.population,
        }
        return {role: source for role, source in given.items() if source is not None}

    @property
    def target(self) -> Role:
        """The source whose units the answers are for."""
        return "population" if self.population else "registry" if self.registry else "trial"

    @property
    def alpha(self) -> float | None:
        """The intervals' error rate. None for exact tables."""
        return 1 - self.confidence if self.confidence else None

    @property
    def wave_columns(self) -> list[str]:
        """Those outside the strata that say which arms a trial's unit could have got."""
        if self.trial and self.trial.propensity and self.treatment:
            return [ODDS_BAND]
        named = self.trial.randomized_by or () if self.trial else ()
        return [column for column in named if key_of(column) not in keys_of(self.strata)]

    @property
    def chances_known(self) -> bool:
        """Whether a trial record's chance of its arm is known without its stratum's own counts."""
        if self.trial is None or self.trial.randomized_by is None:
            return bool(self.trial and self.trial.propensity)
        return not set(keys_of(self.strata)) <= set(keys_of(self.trial.randomized_by))

    @property
    def pair(self) -> tuple[str, str]:
        """The treatment's and the outcome's columns, in a study that has a treatment."""
        assert self.treatment
        return self.treatment.column, self.outcome.column

    @property
    def assigned(self) -> str | None:
        """The column of the arm as randomized, where that is not the treatment taken."""
        return self.trial.assigned if self.trial else None

    @property
    def axes(self) -> tuple[str, ...]:
        """The columns of a stratum's table: the pair, and then any `assigned`."""
        return (*self.pair, self.assigned) if self.assigned else self.pair

    @property
    def arms(self) -> Treatment | None:
        """The `assigned` column with its levels."""
        if not (self.trial and self.trial.assigned and self.treatment):
            return None
        levels = self.trial.arms or self.treatment.levels
        return Treatment.model_construct(column=self.trial.assigned, levels=levels)

    @property
    def declared(self) -> list[str]:
        """The columns whose levels or range the study gives."""
        return [part.column for part in (self.treatment, self.outcome, self.arms) if part]

    @property
    def is_unconfounded(self) -> bool:
        return any(map(is_unconfounded, self.assume))

    @property
    def graph_source(self) -> Role:
        """The source that the graph describes."""
        assert self.graph
        return self.graph.source or ("trial" if self.trial and not self.registry else "registry")

    @property
    def numeric_nodes(self) -> list[str]:
        return self.graph.numeric if self.graph else []

    @property
    def is_modelled(self) -> bool:
        """Whether models, and not frequencies, answer whatever plans and effects there are."""
        return bool(self.covariates or self.numeric_nodes)

    def keeps_case(self, column: str) -> bool:
        return key_of(column) in map(key_of, self.keep_case)

    def variable(self, column: str) -> Variable:
        """A column to count, with the levels or the range that the study declares for it."""
        for declared in (self.treatment, self.outcome, self.arms):
            if declared and key_of(declared.column) == key_of(column):
                levels = declared.levels or []
                return Variable(
                    declared.column,
                    tuple(map(spell, levels)),
                    keys_of(levels, keep_case=self.keeps_case(column)),
                    self.outcome.range if declared is self.outcome else None,
                )
        return Variable(column)
