"""Bad values, counted by rule. A fault names one value and its row, and never a whole record."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from poc_core.errors import listed
from poc_core.model import Flags, Ints
from poc_core.records.cleaning.values import as_text
from poc_core.records.coded import Coded

MOST_EXAMPLES = 8


@dataclass(frozen=True)
class Fault:
    column: str
    """Empty if the whole row is at fault."""
    rule: str
    """Ends the sentence "the value ..."."""
    fix: str
    examples: tuple[str, ...]
    rows: int
    first_row: int
    place: str = ""

    def __str__(self) -> str:
        value, *others = [example[:60] for example in self.examples] or [""]
        named = repr(value) if value else "the value"
        subject = f"in column {self.column!r}, {named}" if self.column else "this row"
        also = f", also with {listed(others, 6)}" if others else ""
        count = f" ({self.rows:,} rows{also})" if self.rows > 1 else ""
        return f"{self.place}, row {self.first_row}: {subject} {self.rule}{count}. {self.fix}"


@dataclass
class FaultLog:
    """The faults of one batch. Once `where` has been applied, only the rows it keeps have any."""

    numbers: range | Ints
    kept: Flags | None = None
    faults: list[Fault] = field(default_factory=list)

    def values(self, name: str, column: Coded, failed: Flags, rule: str, fix: str) -> None:
        if not failed.any():
            return
        at_fault = column.per_row(failed)
        rows = np.flatnonzero(at_fault if self.kept is None else at_fault & self.kept)
        if len(rows):
            texts = as_text(column.values).take(column.indices[rows[:1000]]).to_pylist()
            examples = tuple(dict.fromkeys(texts))[:MOST_EXAMPLES]
            first = int(self.numbers[rows[0]])
            self.faults.append(Fault(name, rule, fix, examples, len(rows), first))

    @contextmanager
    def only(self, rows: Flags) -> Iterator[None]:
        """For values that matter in some rows alone."""
        kept = self.kept
        self.kept = rows if kept is None else rows & kept
        yield
        self.kept = kept

    def row(self, position: int, rule: str, fix: str) -> None:
        if self.kept is None or self.kept[position]:
            self.faults.append(Fault("", rule, fix, (), 1, int(self.numbers[position])))


def by_rule(faults: Iterable[Fault]) -> Iterator[Fault]:
    """The first fault of each kind, with the rows and the examples of all of that kind."""
    kinds: dict[tuple[str, str, str], Fault] = {}
    for fault in faults:
        first = kinds.get(kind := (fault.column, fault.rule, fault.fix))
        if first:
            examples = tuple(dict.fromkeys(first.examples + fault.examples))[:MOST_EXAMPLES]
            fault = replace(first, examples=examples, rows=first.rows + fault.rows)
        kinds[kind] = fault
    yield from kinds.values()
