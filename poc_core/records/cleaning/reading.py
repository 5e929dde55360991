"""One pass over one part: its records, cleaned, and an account of every row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from poc_core.errors import InputError
from poc_core.records.cleaning.batch import Records, clean
from poc_core.records.cleaning.binding import bind, lacking
from poc_core.records.cleaning.faults import Fault, by_rule
from poc_core.records.cleaning.fields import Fields
from poc_core.records.cleaning.spelling import Shown, Spelling
from poc_core.records.recipe import Recipe
from poc_core.records.sources.parts import Part

T = TypeVar("T")


@dataclass
class Account:
    """What became of a part's rows."""

    name: str
    rows: int = 0
    skipped: int = 0
    """Wholly blank rows, which `rows` leaves out."""
    filtered: int = 0
    undecided: int = 0
    """Of the filtered rows, those for which `where` was blank."""
    counted: float = 0
    """The sum of a count table's counts."""
    censored: int = 0
    """Units whose follow-up ended before the horizon, with no event."""
    arms: dict[str, float] = field(default_factory=dict)
    """A trial's units by arm, as it is spelled."""
    members: list[tuple[int, dict[str, float]]] = field(default_factory=list)
    """Of a bundle: each file's rows and `arms`."""
    spelling: Spelling = field(default_factory=Spelling)
    unmatched: list[str] = field(default_factory=list)
    """Entries of `rename` and `na` that name none of the part's columns."""
    reused: bool = False
    faults: list[Fault] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)
    """What stopped the reading, each after its place."""

    @property
    def failed(self) -> bool:
        return bool(self.faults or self.problems)


def read_part(recipe: Recipe, part: Part, account: Account) -> Iterator[Records]:
    """Yield each batch. Mistakes are left in the account, to be reported together."""
    return read_batches(recipe, part, account, lambda fields: _entered(clean(fields), account))


def read_batches(
    recipe: Recipe, part: Part, account: Account, take: Callable[[Fields], T]
) -> Iterator[T]:
    """What `take` makes of each batch. It enters the rows and their faults in the account."""
    place = part.name
    account.spelling.shown |= recipe.shown.get(part.name, {})
    try:
        table = part.open(recipe.source, partial(lacking, recipe))
        place += f", sheet {table.sheet!r}" if table.sheet else ""
        binding = bind(recipe, table.header)
        account.unmatched = binding.unmatched
        if table.is_void:
            return
        if not table.header:
            raise InputError("there are no columns.")
        binding.check()
        try:
            for batch in table.read(binding.columns or {table.header[0]: True}):
                account.skipped += batch.skipped
                if batch.rows:
                    yield take(Fields(binding, table, batch, account.spelling))
        finally:
            before = table.rows_before() if account.faults else 0
            account.faults = [
                replace(fault, place=place, first_row=before + fault.first_row)
                for fault in account.faults
            ]
    except InputError as error:
        account.problems = [(place, problem) for problem in error.problems]


def _entered(records: Records, account: Account) -> Records:
    account.rows += records.rows
    if records.kept is not None:
        account.filtered += records.rows - int(np.count_nonzero(records.kept))
    if records.weights is not None and records.fields.binding.count:
        account.counted += float(records.weights.sum(dtype=np.float64))
    account.censored += records.censored
    account.undecided += records.undecided
    account.faults = list(by_rule(account.faults + records.fields.findings.faults))
    return records


def shown_in(accounts: list[Account]) -> dict[str, Shown]:
    """What each file with ambiguous values shows of its spelling, over all its parts."""
    files = {account.name: Spelling() for account in accounts if account.spelling.assumed}
    for account in accounts:
        for column, shown in account.spelling.shown.items() if account.name in files else ():
            files[account.name].decide(column, shown, is_ambiguous=False)
    return {name: spelling.shown for name, spelling in files.items()}


def problems_in(accounts: list[Account]) -> Iterator[str]:
    """Each kind of mistake once, at its first place, with how often it occurs."""
    places: dict[str, list[str]] = {}
    for place, problem in (found for account in accounts for found in account.problems):
        places.setdefault(problem, []).append(place)
    for problem, (first, *others) in places.items():
        more = len(set(others) - {first})
        yield f"{first}{f' (and {more:,} more files)' if more else ''}: {problem}"
    yield from map(str, by_rule(fault for account in accounts for fault in account.faults))
