"""Finds which columns of each table the query needs, and has the workers stage them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from poc_core.errors import InputError, Problems
from poc_core.records.cleaning.reading import Account, problems_in, shown_in
from poc_core.records.counting.scanning import grouped
from poc_core.records.recipe import Recipe
from poc_core.records.sources.parts import FilePart, copies_among
from poc_core.records.tables.profiling import ColumnProfile, Wanted
from poc_core.records.tables.staging import Staged, StagingJob, stage
from poc_core.records.tables.usage import Usage
from poc_core.records.tables.views import StagedColumn
from poc_core.runner import Runner
from poc_core.study.spec import Source


@dataclass(frozen=True)
class Needs:
    """All that the rest of the study has to say on how the tables are read."""

    columns: list[str]
    """What it reads of the result, where the query does not name its columns."""
    strata: list[str]
    levels: dict[str, tuple[str, ...]]
    """By column, the declared levels that it may become, and any NA that the study tests for."""


@dataclass
class InputTable:
    name: str
    source: Source
    parts: Sequence[FilePart]
    header: list[str] = field(default_factory=list)
    columns: list[StagedColumn] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """Staged."""
    accounts: list[Account] = field(default_factory=list)

    @property
    def rows(self) -> Mapping[str, int]:
        """By file."""
        rows: Counter[str] = Counter()
        for account in self.accounts:
            rows[account.name] += account.rows
        return rows


def read_tables(
    tables: Sequence[InputTable],
    recipe: Recipe,
    usage: Usage,
    needs: Needs,
    folder: Path,
    runner: Runner,
) -> None:
    """Fills in each table, or reports all that is wrong with their files."""
    problems, jobs = Problems(), []
    for at, table in enumerate(tables):
        with problems.at(f"tables.{table.name}"):
            names = _columns_of(table, usage, needs.columns)
            wanted = [_wanted(name, usage, needs) for name in names]
            own = _recipe(recipe, table.source, names)
            jobs += [
                (table, StagingJob(own, wanted, parts, folder / f"{at}-{index}"))
                for index, parts in enumerate(grouped(table.parts))
            ]
    done = list(runner.map("tables", stage, [job for _, job in jobs]))
    for table in tables:
        if pairs := [(job, one) for (of, job), one in zip(jobs, done, strict=True) if of is table]:
            _gather(table, pairs[0][0].columns, _respelled(pairs, runner))
            found = [*problems_in(table.accounts)] or copies_among(
                table.parts, table.rows, table.source
            )
            problems.found += [f"tables.{table.name}: {text}" for text in found]
    problems.raise_any()


def _columns_of(table: InputTable, usage: Usage, also: Collection[str]) -> list[str]:
    """By its first file, in which the header is the row with most of the query's names."""
    names = usage.named.union(also)

    def lacking(row: tuple[str, ...]) -> int:
        return len(names.difference(cell.strip().lower() for cell in row))

    for part in table.parts:
        try:
            header = [name for name in part.open(table.source, lacking).header if name.strip()]
        except InputError as error:
            raise InputError(*(f"{part.name}: {text}" for text in error.problems)) from None
        if header:
            table.header = [name.strip() for name in header]
            is_whole = usage.reads_all_of(table.name.lower())
            chosen = [name for name in header if is_whole or name.strip().lower() in usage.named]
            return _once_each(chosen or header[:1], names)
    raise InputError("its files hold no records, and so name no columns.")


def _once_each(header: Sequence[str], needed: Collection[str]) -> list[str]:
    """A name that the header has twice is left out, or refused if it is needed."""
    times = Counter(name.strip().lower() for name in header)
    if doubled := [key for key, n in times.items() if n > 1 and key in needed]:
        raise InputError(f"several columns match {doubled[0]!r}. Remove or rename all but one.")
    return [name for name in header if times[name.strip().lower()] == 1]


def _wanted(name: str, usage: Usage, needs: Needs) -> Wanted:
    key = name.strip().lower()
    labels = (*sorted(usage.quoted.get(key, ())), *needs.levels.get(key, ()))
    return Wanted(name, key in usage.spelled, None if key in needs.strata else labels)


def _recipe(recipe: Recipe, source: Source, names: Sequence[str]) -> Recipe:
    """One that reads these columns as they are, and knows the levels of any that has some."""
    keys = {name.strip().lower() for name in names}
    variables = tuple(each for each in recipe.variables if each.name.lower() in keys)
    return Recipe(recipe.role, source, (), variables, (), recipe.keep_case, covariates=tuple(names))


def _respelled(pairs: Sequence[tuple[StagingJob, Staged]], runner: Runner) -> Iterator[Staged]:
    """Stages again what read a value in a way that the rest of its file belies."""
    shown = shown_in([account for _, one in pairs for account in one.accounts])
    holds = [
        all(account.spelling.holds(shown.get(account.name, {})) for account in one.accounts)
        for _, one in pairs
    ]
    jobs = [job for (job, _), held in zip(pairs, holds, strict=True) if not held]
    jobs = [replace(job, recipe=replace(job.recipe, shown=shown)) for job in jobs]
    again = iter(list(runner.map("tables", stage, jobs)) if jobs else ())
    return (one if held else next(again) for (_, one), held in zip(pairs, holds, strict=True))


def _gather(table: InputTable, wanted: Sequence[Wanted], staged: Iterator[Staged]) -> None:
    table.columns = [
        StagedColumn(table.name, each.name, at, ColumnProfile()) for at, each in enumerate(wanted)
    ]
    for one in staged:
        table.files += one.files
        table.accounts += one.accounts
        for column, profile in zip(table.columns, one.profiles, strict=True):
            column.profile.add(profile)
