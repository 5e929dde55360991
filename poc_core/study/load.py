"""From a TOML file or a dict to a checked `Study`."""

import tomllib
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from inspect import isclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from poc_core.errors import InputError, suggest
from poc_core.study.covariates import covariate_problems
from poc_core.study.gathering import gathering_problems
from poc_core.study.labels import key_of
from poc_core.study.spec import MOST_LEVELS, Parameter, Section, Study

S = TypeVar("S", bound=Section)

StudyLike = str | PathLike[str] | Mapping[str, Any] | Study


def load_study(given: StudyLike, params: Mapping[str, Parameter] | None = None) -> Study:
    """Read a study. `params` override its parameters; text is read as the declared type."""
    if isinstance(given, Study):
        study = given
    elif isinstance(given, Mapping):
        study = _validated(given, Path.cwd())
    else:
        path = Path(given).absolute()
        path = path / "study.toml" if path.is_dir() else path
        name = path.resolve().parent.name if path.name == "study.toml" else path.stem
        study = _validated({"name": name.lstrip(".") or "study"} | _read_toml(path), path.parent)
        study = study.model_copy(update={"file": path})
    overrides = {key: _parameter(study, key, value) for key, value in (params or {}).items()}
    return study.model_copy(update={"params": study.params | overrides})


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such study file. `poc init` writes one.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: a study file must be UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid TOML: {error}") from None


def _validated(keys: Mapping[str, Any], folder: Path) -> Study:
    if key := next((key for key in ("folder", "file") if key in keys), None):
        raise InputError(f"{key}: unknown key. Paths are relative to the study file.")
    study = validated(Study, {**keys, "folder": folder})
    if problems := list(_mismatches(study)):
        raise InputError(*problems)
    return study


def validated(kind: type[S], keys: Mapping[str, Any], within: tuple[str, ...] = ()) -> S:
    try:
        return kind.model_validate(keys)
    except ValidationError as error:
        problems = (_explain(each, (*within, *each["loc"])) for each in error.errors())
        raise InputError(*dict.fromkeys(problems)) from None


def _explain(error: ErrorDetails, location: tuple[int | str, ...]) -> str:
    """Values are left out where the key is unknown, since they may be secrets."""
    if len(location) > 2 and location[-1] in ("str", "bool", "int", "float", "date", "datetime"):
        return f"{_place(location[:-1])}: give text, a number, true or false."
    if error["type"] == "extra_forbidden":
        fix = suggest(str(location[-1]), _keys_at(location[:-1]))
        return f"{_place(location)}: unknown key. {fix}"
    if location[:2] == ("outcome", "range"):
        return "outcome.range: give two numbers, such as [0, 100]."
    if error["type"] == "missing":
        return f"{_place(location)}: this key is required."
    if error["type"] == "value_error":
        return f"{_place(location)}: {error['ctx']['error']}."
    if error["type"] in ("too_long", "too_short") and location[-1] in ("levels", "arms"):
        count = len(error["input"])
        return f"{_place(location)}: give from 2 to {MOST_LEVELS:,} levels, not {count:,}."
    if location == ("id",):
        return (
            "id: give up to 100 letters, digits, - and _, in quotes. A unit's id goes in a source."
        )
    if location == ("name",):
        return f"name: {error['input']!r} cannot name a folder. Use letters, digits, - and _."
    if error["type"] == "model_type":
        return f"{_place(location)}: this must be a table of keys, such as [{_place(location)}]."
    return f"{_place(location)}: {error['msg']}, not {error['input']!r:.60}."


def _place(location: tuple[int | str, ...]) -> str:
    return ".".join(part for part in location if isinstance(part, str))


def _keys_at(location: tuple[int | str, ...]) -> list[str]:
    section: type[Section] = Study
    parts = iter(location)
    for part in parts:
        annotation = section.model_fields[str(part)].annotation
        if get_args(annotation)[:1] == (str,):  # a table of named sections
            next(parts, None)
        options = (annotation, *get_args(annotation))
        section = next(kind for kind in options if isclass(kind) and issubclass(kind, Section))
    return [field.alias or key for key, field in section.model_fields.items() if not field.exclude]


def _mismatches(study: Study) -> Iterator[str]:
    """Keys that are each valid, but do not fit together."""
    seen: set[str] = set()
    for column in [*study.declared, *study.strata]:
        if key_of(column) in seen:
            arm = "`assigned`, " * bool(study.assigned)
            yield f"Column {column!r} is named twice among {arm}treatment, outcome and strata."
        seen.add(key_of(column))
    for variable in map(study.variable, study.declared):
        if len(set(variable.keys)) < len(variable.keys) or "" in variable.keys:
            yield (
                f"The levels of {variable.name!r} must differ and not be empty: {variable.labels}. "
                "If letter case tells them apart, add the column to `keep_case`."
            )
    for column in (column for grouping in study.rollups for column in grouping):
        if key_of(column) not in map(key_of, study.strata):
            yield f"rollups: {column!r} is not one of the strata. {suggest(column, study.strata)}"
    if study.treatment is None and (study.queries or study.selection or study.assume):
        yield "treatment: queries, actions and assumptions need a [treatment] table."
    if study.trial and study.trial.arms and not study.assigned:
        yield "trial.arms: these are the levels of `assigned`. Name that column too."
    if study.assigned and study.treatment is None:
        yield "trial.assigned: this needs a [treatment] table, for the treatment that was taken."
    if study.graph is None and (study.plans or study.effects):
        yield "graph: plans and effects need a [graph] table."
    yield from gathering_problems(study)
    yield from (f"covariates: {problem}" for problem in covariate_problems(study))


def parameter_of(params: Mapping[str, Parameter], key: str) -> Parameter:
    if key not in params:
        fix = suggest(key, params) if params else "Declare it under [params]."
        raise InputError(f"The study has no parameter {key!r}. {fix}")
    return params[key]


def _parameter(study: Study, key: str, value: Parameter) -> Parameter:
    kind = type(parameter_of(study.params, key))
    if kind is date and isinstance(value, datetime):
        return value.date()
    for allowed in (kind, float) if kind is int else (kind,):
        try:
            return TypeAdapter(allowed).validate_python(str(value) if kind is str else value)
        except ValidationError:
            continue
    raise InputError(f"Parameter {key!r} takes a value like {study.params[key]}, not {value!r}.")
