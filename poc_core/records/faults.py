"""Bad values, counted by rule. A fault names one value and its row, and never a whole record."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from poc_core.errors import listed

_MOST_EXAMPLES = 8


@dataclass(frozen=True)
class Fault:
    column: str
    rule: str
    """Ends the sentence "the value ..."."""
    fix: str
    examples: tuple[str, ...]
    """Some of the values; none where they would identify a unit."""
    rows: int
    first_row: int
    place: str = ""

    def __str__(self) -> str:
        value = f"{self.examples[0]!r:.80}" if self.examples and self.examples[0] else "the value"
        subject = f"in column {self.column!r}, {value}" if self.column else "this row"
        others = f", also with {listed(self.examples[1:], 6)}" if self.examples[1:] else ""
        count = f" ({self.rows:,} rows{others})" if self.rows > 1 else ""
        return f"{self.place}, row {self.first_row}: {subject} {self.rule}{count}. {self.fix}"


def by_rule(faults: Iterable[Fault]) -> Iterator[Fault]:
    """The first fault of each kind, with the rows and the examples of all of that kind."""
    kinds: dict[tuple[str, str, str], Fault] = {}
    for fault in faults:
        first = kinds.get(kind := (fault.column, fault.rule, fault.fix))
        if first:
            examples = tuple(dict.fromkeys(first.examples + fault.examples))[:_MOST_EXAMPLES]
            fault = replace(first, examples=examples, rows=first.rows + fault.rows)
        kinds[kind] = fault
    yield from kinds.values()
