"""The query's result: a Parquet file, kept in the lake for as long as all its inputs stay."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict

from poc_core.errors import Problems
from poc_core.quoting import quoted
from poc_core.records.cache.lake import digest, prepare
from poc_core.records.cleaning.binding import bind
from poc_core.records.readers.table import Lacking, SourceTable
from poc_core.records.recipe import Recipe
from poc_core.records.sources.located import Located
from poc_core.records.sources.parts import FilePart, file_parts, shares_of
from poc_core.records.sources.scratch import FOLDER, Scratch, own_file
from poc_core.records.tables.checks import case_notes, lost_zeros, type_problems
from poc_core.records.tables.engine import sandbox, write_result
from poc_core.records.tables.reading import InputTable, Needs, read_tables
from poc_core.records.tables.statement import parsed, with_parameters
from poc_core.records.tables.usage import Usage
from poc_core.records.tables.views import (
    TEXT,
    StagedColumn,
    choose_types,
    view_of,
)
from poc_core.results.manifest import Input
from poc_core.runner import Runner, interruptible
from poc_core.study.labels import BLANK_KEYS, keys_of
from poc_core.study.lineage import origins
from poc_core.study.spec import Source, Study

_FORMAT = 1
_NAME = "the query's result"
_UNCHECKED = "The query joins tables, which can repeat a unit. Name its `id` to have that checked."


class About(TypedDict):
    """Kept beside a result."""

    version: str
    """Of the result's file, so that one which was touched is made again."""
    rows: list[tuple[str, int]]
    notes: list[str]
    applied: list[str]
    """The entries of `na` that name a column of some table."""
    captions: dict[str, list[tuple[Any, str]]]


@dataclass(frozen=True)
class ResultPart(FilePart):
    captions: dict[str, list[tuple[Any, str]]] = field(default_factory=dict)
    """The value labels of the columns that hold a Stata or SPSS file's codes."""
    scratch: Scratch | None = field(default=None, repr=False)

    def open(self, source: Source, lacking: Lacking) -> SourceTable:
        captions = {name: dict(pairs) for name, pairs in self.captions.items()}
        return replace(super().open(source, lacking), captions=captions)


def query_result(
    study: Study, recipe: Recipe, lake: Path | None, runner: Runner, *, refresh: bool
) -> Located:
    source, problems = recipe.source, Problems()
    if lake:
        prepare(lake, FOLDER)
    scratch = Scratch(lake)
    with problems.at("query"), sandbox(scratch.path) as connection:
        sql = with_parameters(str(source.query), study.params)
        connection.extract_statements(sql)  # DuckDB words a mistake of syntax best
        usage = Usage(parsed(sql, source.tables))
    tables, notes = _tables(study, source, lake, problems)
    problems.raise_any()
    needs = _needs(study, recipe, usage, tables)
    libraries = [version(name) for name in ("poc-core", "duckdb", "polars", "sqlglot")]
    key = digest(_FORMAT, libraries, sql, needs, recipe.keep_case, tables)
    path = (lake / FOLDER if lake else scratch.path) / f"{key}.parquet"
    about = None if refresh else _recalled(path)
    is_reused = about is not None
    about = about or _made(_Work(sql, usage, needs, tables, path), recipe, lake, runner)
    file, held = own_file(path.absolute(), _NAME), None if lake else scratch
    notes += about["notes"] + [_UNCHECKED] * (usage.has_join and not (source.id or source.count))
    return Located(
        [ResultPart(file, share, about["captions"], held) for share in shares_of(file, source)],
        notes,
        [Input(source=recipe.role, path=p, rows=n, reused=is_reused) for p, n in about["rows"]],
        [path, path.with_suffix(".json")],
        {f"na.{name}" for name in about["applied"]},
    )


def _tables(
    study: Study, source: Source, lake: Path | None, problems: Problems
) -> tuple[list[InputTable], list[str]]:
    tables, notes = [], []
    shared = source.model_dump(include={"sheet", "encoding", "separator"})
    for name, table in source.tables.items():
        na = source.na | {key: [*source.na.get(key, ()), *more] for key, more in table.na.items()}
        own = Source.model_validate(shared | table.model_dump(exclude_none=True) | {"na": na})
        with problems.at(f"tables.{name}"):
            parts, passed_over = file_parts(study, own, lake)
            tables.append(InputTable(name, own, parts))
            notes += passed_over
    return tables, notes


def _needs(study: Study, recipe: Recipe, usage: Usage, tables: Sequence[InputTable]) -> Needs:
    def held_by(names: Sequence[str]) -> list[str]:
        return sorted(usage.origins(key for name in names for key in origins(study, name)))

    levels: dict[str, tuple[str, ...]] = {}
    for variable in recipe.variables:
        levels |= dict.fromkeys(held_by([variable.name]) if variable.keys else (), variable.keys)
    formulas = (*recipe.own, *recipe.shared, *(each for _, each in recipe.menu), recipe.where)
    for use in (use for each in formulas if each for use in each.expression.uses):
        named = tuple(key for key in keys_of(use.labels) if key in BLANK_KEYS)
        levels |= {name: (*levels.get(name, ()), *named) for name in held_by([use.column]) if named}
    is_whole = any(usage.reads_all_of(table.name.lower()) for table in tables)
    return Needs(held_by(bind(recipe, ()).lacking) * is_whole, held_by(recipe.strata), levels)


def _recalled(path: Path) -> About | None:
    with suppress(OSError, ValueError, KeyError):
        about: About = json.loads(path.with_suffix(".json").read_bytes())
        if about["version"] == own_file(path, _NAME).version:
            return about
    return None


@dataclass(frozen=True)
class _Work:
    sql: str
    usage: Usage
    needs: Needs
    tables: Sequence[InputTable]
    path: Path

    @property
    def columns(self) -> list[StagedColumn]:
        return [column for table in self.tables for column in table.columns]

    @property
    def needed(self) -> set[str]:
        return self.usage.named.union(self.usage.aliases, self.needs.columns)


def _made(work: _Work, recipe: Recipe, lake: Path | None, runner: Runner) -> About:
    scratch, problems = Scratch(lake), Problems()
    try:
        read_tables(work.tables, recipe, work.usage, work.needs, scratch.path, runner)
        choose_types(work.columns, work.usage)
        problems.found += _unmatched(work.tables, recipe.source)
        for column in work.columns:
            problems.found += [
                f"query: {t}" for t in type_problems(column, work.usage, work.needed)
            ]
        problems.raise_any()
        with problems.at("query"):
            names, notes = runner.call("query", partial(_run, work, scratch.path))
        problems.raise_any()
    finally:
        scratch.remove()
    notes += [note for column in work.columns for note in case_notes(column, work.usage)]
    for table in work.tables:
        if n := sum(account.skipped for account in table.accounts):
            notes.append(f"{n:,} wholly blank row(s) of table {table.name!r} were skipped.")
    about = About(
        version=own_file(work.path, _NAME).version,
        rows=[pair for table in work.tables for pair in table.rows.items()],
        notes=notes,
        applied=[name for table in work.tables for name in _matched(table)],
        captions=dict(_captions(work, names)),
    )
    work.path.with_suffix(".json").touch(0o600)
    work.path.with_suffix(".json").write_text(json.dumps(about), encoding="utf-8")
    return about


def _matched(table: InputTable) -> list[str]:
    """The entries of `na` that name a column of the table."""
    found = (set(account.unmatched) for account in table.accounts)
    unmatched = set.intersection(*found)
    return [name for name in table.source.na if f"na.{name}" not in unmatched]


def _unmatched(tables: Sequence[InputTable], source: Source) -> Iterator[str]:
    for table in tables:
        for name in sorted(source.tables[table.name].na.keys() - _matched(table)):
            yield f"tables.{table.name}: `na.{name}` names a column that the table does not have."


def _run(work: _Work, folder: Path) -> tuple[list[str], list[str]]:
    """The result's columns, and notes."""
    with sandbox(folder, [name for table in work.tables for name in table.header]) as connection:

        def run() -> tuple[list[str], list[str]]:
            for table in work.tables:
                view = view_of(table.columns, table.files)
                connection.execute(f"CREATE VIEW {quoted(table.name)} AS {view}")
            notes = list(dict.fromkeys(lost_zeros(connection, work.columns, work.usage)))
            return write_result(connection, work.sql, folder / "result", work.needed), notes

        found = interruptible(run, connection.interrupt)
    (folder / "result").chmod(0o600)
    (folder / "result").replace(work.path)
    return found


def _captions(work: _Work, names: Sequence[str]) -> Iterator[tuple[str, list[tuple[Any, str]]]]:
    for name in names:
        origin = work.usage.sole_origin(name.lower())
        found = [c.profile.captions for c in work.columns if c.key == origin and c.type != TEXT]
        if found and found[0] and all(each == found[0] for each in found):
            yield name, list(found[0].items())
