"""Counts every source of a study, and reports everything that is wrong with them at once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from types import MappingProxyType

import polars as pl

from poc_core.counts.cells import Cells, Counts
from poc_core.errors import AllocationError, Problems
from poc_core.model import Role
from poc_core.records.allocation.declared import declaration_problems
from poc_core.records.allocation.draws import is_declared
from poc_core.records.allocation.files import file_problems
from poc_core.records.cache.bundling import bundled, entries_of
from poc_core.records.cache.lake import Cache, prepare, sweep
from poc_core.records.cleaning.reading import Account, problems_in, shown_in
from poc_core.records.counting import plausibility
from poc_core.records.counting.binning import MOST_EXACT, counter_for, unbinned
from poc_core.records.counting.counter import Cube
from poc_core.records.counting.exact_sums import MOST_TERMS
from poc_core.records.counting.repeats import Repeats
from poc_core.records.counting.scanning import Task, grouped, scan
from poc_core.records.counting.strata import Matched, assemble, match_columns
from poc_core.records.locating import locate
from poc_core.records.post_treatment import post_treatment_notes
from poc_core.records.recipe import Kind, Recipe, recipe_for
from poc_core.records.rows.census import coding_of, kind_of
from poc_core.records.rows.pieces import Piece, are_read_as, tickets
from poc_core.records.rows.shelf import Shelf
from poc_core.records.rows.snapshot import Contents, Snapshot
from poc_core.records.sources.bundles import Bundle
from poc_core.records.sources.located import Located
from poc_core.records.sources.parts import Part, copies_among
from poc_core.records.units import UnitPart
from poc_core.results.manifest import Independences, Input, SourceSummary
from poc_core.runner import Runner
from poc_core.schemas.records import MOST_UNITS, WEIGH
from poc_core.study.spec import Study

NO_FRAMES: Mapping[Role, object] = MappingProxyType({})


@dataclass(frozen=True)
class Tally:
    counts: Counts
    """The strata of all sources, sorted by label: numbers by value, then text, then the blank."""
    labels: pl.DataFrame
    """Row `i` is stratum `i`: its `stratum_id`, and its labels as text, null where blank."""
    inputs: list[Input]
    sources: dict[str, SourceSummary]
    notes: list[str]
    records: Snapshot | None = None
    """The records one by one, if the study has covariates or reads its units' own columns."""
    population: Sequence[UnitPart] = ()
    independences: Independences | None = None
    """Those that a graph implies, once the records have been put to them."""


def count_records(
    study: Study,
    columns: Mapping[Role, Sequence[str]],
    *,
    runner: Runner,
    lake: Path | None = None,
    frames: Mapping[Role, object] = NO_FRAMES,
    refresh: bool = False,
    keep_rows: bool = True,
    kinds: Mapping[str, Kind] | None = None,
    spare: Sequence[str] = (),
    means_only: bool = False,
) -> Tally:
    """Count each source in `columns` by the strata and the columns listed for it.

    A frame takes the place of its source's location. With a `lake`, which the caller has locked,
    unchanged files are not read again unless `refresh` is set; without one, nothing is written.
    Without `keep_rows`, which needs no lake, covariates are checked but no record is kept.
    Their `kinds` are found from the records, unless they are given. The graph's source is also
    counted by the `spare` nodes, unless its records are kept one by one. With `means_only`, a
    numeric outcome that has very many values is counted in bins.
    """
    problems, cautions = Problems(), list[str]()
    sources: dict[Role, _Source] = {}
    for role, names in columns.items():
        with problems.at():
            recipe = replace(
                recipe_for(study, role, names), keeps_rows=keep_rows, kinds=kinds or {}
            )
            if spare and role == study.graph_source and not recipe.has_rows:
                recipe = replace(recipe_for(study, role, [*names, *spare]), spare=tuple(spare))
            recipe = replace(recipe, means_only=means_only)
            cautions += post_treatment_notes(study, recipe)
            with problems.at(role):
                found = locate(study, recipe, frames.get(role), lake, runner, refresh=refresh)
                sources[role] = _Source(recipe, found, Cache(lake, recipe) if lake else None)
    with_rows = {role: source for role, source in sources.items() if source.recipe.has_rows}
    if lake:
        prepare(lake, *["rows"] * bool(with_rows))
    counted = _count(sources, runner, refresh=refresh)
    if misread := {role: source for role, source in sources.items() if source.learn_spelling()}:
        counted |= _count(misread, runner, refresh=False)
    is_coded, kinds = kinds is not None, kinds or _kinds(study, sources, problems)
    if misread := {role: source for role, source in sources.items() if source.learn_kinds(kinds)}:
        counted |= _count(misread, runner, refresh=False)
    cubes = {}
    for role, (cube, repeats) in counted.items():
        problems.found += [f"{role}: {text}" for text in (*sources[role].problems(cube), *repeats)]
        if len(cube.n) and not any(account.problems for account in sources[role].accounts):
            cubes[role] = unbinned(sources[role].recipe, cube)
            sources[role].is_binned = bool(cube.dropped)
    recipes = {role: sources[role].recipe for role in cubes}
    with problems.at():
        matched = match_columns(recipes, cubes)
        problems.found += _implausible(recipes, cubes, matched)
    problems.raise_any()
    counts, labels = assemble(recipes, cubes, matched)
    records, notes = (
        _snapshot(study, with_rows, counts, lake) if with_rows and not is_coded else (None, [])
    )
    if lake:
        sweep(lake, (entry for source in sources.values() for entry in source.entries()))
    if (trial := sources.get("trial")) and trial.recipe.arm:
        trial.check_allocation(counts.sources["trial"], labels, study.outcome.column)
    notes += cautions
    notes += [note for source in sources.values() for note in source.all_notes()]
    for role, recipe in recipes.items():
        kept = sum(account.rows - account.filtered for account in sources[role].accounts)
        notes += plausibility.means_notes(recipe, counts.sources[role])
        notes += plausibility.weights_notes(recipe, counts.sources[role], kept)
    for name in study.strata:
        notes += plausibility.strata_notes(name, matched[name])
    return Tally(
        counts,
        labels,
        [
            entry
            for source in sources.values()
            for entry in source.located.inputs or source.inputs()
        ],
        {role: source.summary(counts.sources[role], matched) for role, source in sources.items()},
        notes,
        records,
        sources["population"].unit_parts() if "population" in sources else (),
    )


@dataclass
class _Source:
    recipe: Recipe
    located: Located
    cache: Cache | None
    accounts: list[Account] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    bundles: list[Bundle] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    """The names of the parts whose counts were not all in the cache."""
    is_binned: bool = False

    @property
    def parts(self) -> Sequence[Part]:
        return self.located.parts

    def planned(self, *, refresh: bool) -> list[Sequence[Part]]:
        """The parts of each task. Rows that are kept must not depend on what the lake holds."""
        rest = self.parts
        if not self.recipe.has_rows:
            self.bundles, rest = bundled(self.parts, self.cache, refresh=refresh)
        return [*([bundle] for bundle in self.bundles), *grouped(rest)]

    def learn_spelling(self) -> bool:
        """Whether to count again: a part read a value in a way that the rest of its file belies."""
        shown = shown_in(self.accounts)
        if all(account.spelling.holds(shown.get(account.name, {})) for account in self.accounts):
            return False
        self.recipe = replace(self.recipe, shown=shown)
        return True

    def learn_kinds(self, kinds: Mapping[str, Kind]) -> bool:
        """Whether to count again: a batch took a covariate for another kind than it is."""
        self.recipe = replace(self.recipe, kinds=kinds)
        return not are_read_as(self.pieces, kinds)

    def unit_parts(self) -> list[UnitPart]:
        shown = shown_in(self.accounts)
        return [
            UnitPart(replace(self.recipe, shown={part.name: shown.get(part.name, {})}), part)
            for part in self.parts
        ]

    def entries(self) -> Iterator[Path | None]:
        yield from self.located.entries
        for bundle in self.bundles:
            yield from entries_of(bundle, self.cache) if self.cache else ()
        for part in self.parts:
            yield from (self.cache.counts(part), self.cache.records(part)) if self.cache else ()
        yield from (self.cache.lake / str(name) for name in tickets(self.pieces) if self.cache)

    def inputs(self) -> Iterator[Input]:
        for name, shares in groupby(self.accounts, lambda account: account.name):
            rows = sum(account.rows for account in shares)
            yield Input(source=self.recipe.role, path=name, rows=rows, reused=name not in self.read)

    def summary(self, cells: Cells, matched: Mapping[str, Matched]) -> SourceSummary:
        role = self.recipe.role
        blank = {name: int(matched[name].units(role)[-1]) for name in self.recipe.strata}
        blank |= {name: int(cells.n[cells.is_blank([name])].sum()) for name in cells.variables}
        censored = sum(account.censored for account in self.accounts)
        if horizon := self.recipe.horizon:
            blank[self.recipe.given[self.recipe.variables.index(horizon.outcome)]] -= censored
        merged = {n: matched[n].merged(role) for n in self.recipe.counted if n in matched}
        summary = SourceSummary(
            rows=sum(account.rows for account in self.accounts),
            filtered=sum(account.filtered for account in self.accounts),
            units=int(cells.n.sum()),
            blank={name: units for name, units in blank.items() if units},
            merged={name: spellings for name, spellings in merged.items() if spellings},
        )
        if horizon:
            summary["censored"] = censored
        if self.is_binned:
            summary["binned"] = True
        return summary

    def all_notes(self) -> list[str]:
        notes = list(self.located.notes)
        if n := sum(account.skipped for account in self.accounts):
            notes.append(f"{n:,} wholly blank row(s) were skipped, and count as no units.")
        if n := sum(account.undecided for account in self.accounts):
            notes.append(f"`where` left out {n:,} row(s) because a value that it tests is blank.")
        if self.is_binned:
            notes.append(
                f"the outcome has over {MOST_EXACT:,} distinct values, and only its means are "
                "asked, so `counts` lists fewer values that have the same means and variances."
            )
        return [f"{self.recipe.role}: {note}" for note in notes]

    def check_allocation(self, cells: Cells, labels: pl.DataFrame, outcome: str) -> None:
        if is_declared(self.recipe):
            found = declaration_problems(self.recipe, cells, labels)
        else:
            found = file_problems(
                self.recipe, self.parts, self.accounts, self.cache, cells, outcome
            )
        if problems := [f"trial: {text}" for text in found]:
            raise AllocationError(*problems)

    def problems(self, cube: Cube) -> Iterator[str]:
        yield from problems_in(self.accounts)
        if any(account.problems for account in self.accounts):
            return
        read = {entry["path"]: entry["rows"] for entry in self.inputs()}
        yield from copies_among(self.parts, read, self.recipe.source)
        is_sound = not any(account.faults for account in self.accounts)
        if is_sound and sum(account.counted for account in self.accounts) > MOST_UNITS:
            yield f"the counts add up to more than the limit of {MOST_UNITS:.0e} units. {WEIGH}"
        if cube.sums is not None and sum(account.rows for account in self.accounts) > MOST_TERMS:
            yield f"there are more than the limit of {MOST_TERMS:.1e} rows with weights."
        unmatched = set.intersection(*(set(account.unmatched) for account in self.accounts))
        for entry in sorted(unmatched.difference(self.located.applied)):
            yield f"`{entry}` names a column that the records do not have. Correct or remove it."
        if not len(cube.n) and is_sound:
            rows = sum(account.rows for account in self.accounts)
            filtered = sum(account.filtered for account in self.accounts)
            cause = "`where` leaves out every row" if filtered == rows else "every count is 0"
            empty = "the query gives no row" if self.located.inputs else "there is only a header"
            yield f"there are no records: {cause if rows else empty}."


def _count(
    sources: Mapping[Role, _Source], runner: Runner, *, refresh: bool
) -> dict[Role, tuple[Cube, list[str]]]:
    """Each source's counts, and what is wrong with its ids. All share the workers."""
    tasks = [
        Task(source.recipe, parts, source.cache, refresh)
        for source in sources.values()
        for parts in source.planned(refresh=refresh)
    ]
    for source in sources.values():
        source.accounts, source.pieces = [], []
    counters = {role: counter_for(each.recipe) for role, each in sources.items()}
    with ExitStack() as stack:
        repeats = {role: stack.enter_context(closing(Repeats())) for role in sources}
        for task, result in zip(tasks, runner.map("count", scan, tasks), strict=True):
            role = task.recipe.role
            sources[role].accounts += result.accounts
            sources[role].pieces += result.pieces
            sources[role].read |= {one.name for one in result.accounts if not one.reused}
            counters[role].merge(result.cube)
            repeats[role].add(result.ids)
        for source in sources.values():
            if source.bundles:
                place = {part.name: at for at, part in enumerate(source.parts)}
                source.accounts.sort(key=lambda account: place[account.name])
        return {
            role: (counters.pop(role).cube(), list(repeats[role].problems(one.recipe, one.parts)))
            for role, one in sources.items()
        }


def _kinds(study: Study, sources: Mapping[Role, _Source], problems: Problems) -> dict[str, Kind]:
    kinds = {}
    for name in study.covariates:
        kinds[name], problem = kind_of(name, {role: one.pieces for role, one in sources.items()})
        if problem:
            problems.add(f"covariates: {problem}")
    return kinds


def _snapshot(
    study: Study, sources: Mapping[Role, _Source], counts: Counts, lake: Path | None
) -> tuple[Snapshot | None, list[str]]:
    recipe, shelf = next(iter(sources.values())).recipe, Shelf(lake)
    coding, notes = coding_of(recipe, {role: one.pieces for role, one in sources.items()}, shelf)
    if not recipe.keeps_rows:
        kinds = ", ".join(f"{name} ({kind}s)" for name, kind in recipe.kinds.items())
        return None, [f"The covariates are read as follows: {kinds}."] * bool(kinds) + notes
    variables = {role: [*counts.sources[role].variables.items()] for role in sources}
    tables = {
        role: [(piece["tables"]["rows"], piece["rows"]) for piece in source.pieces if piece["rows"]]
        for role, source in sources.items()
    }
    return Snapshot.of(Contents(coding, variables, tables), shelf, study, counts.ids), notes


def _implausible(
    recipes: Mapping[Role, Recipe], cubes: Mapping[Role, Cube], matched: Mapping[str, Matched]
) -> Iterator[str]:
    for role, recipe in recipes.items():
        if recipe.source.count:
            totals = plausibility.totals_problems(recipe, cubes[role], matched)
            yield from (f"{role}: {problem}" for problem in totals)
    for name in next((recipe.strata for recipe in recipes.values()), ()):
        yield from plausibility.strata_problems(name, matched[name])
