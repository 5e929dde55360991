"""Each staged column's one type, and the views in which the query sees its tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from poc_core.quoting import literal, quoted
from poc_core.records.tables.profiling import ColumnProfile
from poc_core.records.tables.usage import Usage

TEXT = "VARCHAR"

_KINDS = {"number", "flag", "code", "word", "date", "span", "unsure number", "unsure date"}
_AS_TEXT = {
    "text": "{}",
    "integer": "{}::VARCHAR",
    "number": r"regexp_replace({}::VARCHAR, '\.0$', '')",
    "date": "regexp_replace({}::VARCHAR, ' 00:00:00$', '')",
    "span": "to_microseconds({})::VARCHAR",
}


@dataclass
class StagedColumn:
    table: str
    name: str
    at: int
    profile: ColumnProfile
    type: str | None = None
    """DuckDB's. None while it holds only blanks."""

    @property
    def key(self) -> str:
        return self.name.strip().lower()

    @property
    def place(self) -> str:
        return f"column {self.name.strip()!r} of table {self.table!r}"

    @property
    def kinds(self) -> set[str]:
        return self.profile.traits & _KINDS

    @property
    def sql(self) -> str:
        slots = {
            slot: quoted(f"{self.at} {slot}") for slot in _AS_TEXT if slot in self.profile.slots
        }
        if self.type == TEXT:
            values = [_AS_TEXT[slot].format(name) for slot, name in slots.items()]
        elif self.type == "INTERVAL":
            values = [f"to_microseconds({slots['span']})"]
        else:
            values = [f"{name}::{self.type}" for slot, name in slots.items() if slot != "text"]
        if not values:
            return f"NULL::{self.type}" if self.type else "NULL"
        return f"coalesce({', '.join(values)})"


def view_of(columns: Sequence[StagedColumn], files: Sequence[str]) -> str:
    chosen = ", ".join(f"{each.sql} AS {quoted(each.name.strip())}" for each in columns)
    if not files:
        return f"SELECT {chosen} WHERE false"
    options = "union_by_name = true, hive_partitioning = false"
    return f"SELECT {chosen} FROM read_parquet([{', '.join(map(literal, files))}], {options})"


def choose_types(columns: Sequence[StagedColumn], usage: Usage) -> None:
    """Columns that are joined are all text if one is. Else DuckDB would take '01' for 1."""
    for column in columns:
        column.type = _type_of(column, usage)
    groups = joined(columns, usage)
    for group in groups * len(groups):  # a group's text may reach the next
        if any(column.type == TEXT for column in group):
            for column in group:
                column.type = TEXT


def joined(columns: Sequence[StagedColumn], usage: Usage) -> list[list[StagedColumn]]:
    names = Counter([*(column.key for column in columns), *usage.aliases])
    shared = [usage.origins([name]) for name, n in names.items() if n > 1 or name in usage.aliases]
    groups = usage.joined + (shared if usage.is_natural else [])
    return [[column for column in columns if column.key in names] for names in groups]


def _type_of(column: StagedColumn, usage: Usage) -> str | None:
    kinds, traits, key = column.kinds, column.profile.traits, column.key
    if key in usage.textual or _keeps_spelling(column, usage):
        return TEXT
    if kinds == {"flag"}:
        return "BOOLEAN"
    if kinds == {"date"}:
        return "TIMESTAMP" if "clock" in traits else "DATE"
    if kinds == {"span"}:
        return "INTERVAL"
    if key in usage.quoted or not kinds <= {"number", "flag"}:
        return TEXT
    return ("DOUBLE" if "fraction" in traits else "BIGINT") if kinds else None


def _keeps_spelling(column: StagedColumn, usage: Usage) -> bool:
    """What is only handed on is read afterwards, as the study uses it. As keys, 1.10 is not 1.1."""
    profile, key = column.profile, column.key
    if key in usage.computed or usage.is_by_position or profile.captions:
        return False
    if key in usage.matched or usage.is_natural:
        return "fraction" in profile.traits and not profile.traits & {"comma", "stored"}
    return "text" in profile.slots and not profile.traits & {"comma", "local"}
