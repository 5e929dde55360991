"""Each staged column's one type, and the views in which the query sees its tables."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from poc_core.quoting import literal, quoted
from poc_core.records.cleaning.values import COMPACT, SERIAL
from poc_core.records.tables.profiling import Profile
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
_USE_AS_ONE = "Do not use it both as text and as a number or a date."
_AS_DATES = {
    SERIAL: "DATE '1899-12-30' + CAST({} AS INTEGER) if all its values are such",
    COMPACT: "strptime({}, '%Y%m%d') if all its values are such",
}
_UNSURE = {
    "unsure number": "its mark may set off thousands or decimals. Save numbers with no thousands "
    "separator",
    "unsure date": "the day or the month may come first. Save dates like 2026-01-31, or read it "
    "with strptime({}, '%d/%m/%Y')",
}


@dataclass
class Column:
    table: str
    name: str
    at: int
    profile: Profile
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


def view_of(columns: Sequence[Column], files: Sequence[str]) -> str:
    chosen = ", ".join(f"{each.sql} AS {quoted(each.name.strip())}" for each in columns)
    if not files:
        return f"SELECT {chosen} WHERE false"
    options = "union_by_name = true, hive_partitioning = false"
    return f"SELECT {chosen} FROM read_parquet([{', '.join(map(literal, files))}], {options})"


def choose_types(columns: Sequence[Column], usage: Usage) -> None:
    """Columns that are joined are all text if one is. Else DuckDB would take '01' for 1."""
    for column in columns:
        column.type = _type_of(column, usage)
    groups = joined(columns, usage)
    for group in groups * len(groups):  # a group's text may reach the next
        if any(column.type == TEXT for column in group):
            for column in group:
                column.type = TEXT


def joined(columns: Sequence[Column], usage: Usage) -> list[list[Column]]:
    names = Counter([*(column.key for column in columns), *usage.aliases])
    shared = [usage.origins([name]) for name, n in names.items() if n > 1 or name in usage.aliases]
    groups = usage.joined + (shared if usage.is_natural else [])
    return [[column for column in columns if column.key in names] for names in groups]


def _type_of(column: Column, usage: Usage) -> str | None:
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


def _keeps_spelling(column: Column, usage: Usage) -> bool:
    """What is only handed on is read afterwards, as the study uses it. As keys, 1.10 is not 1.1."""
    profile, key = column.profile, column.key
    if key in usage.computed or usage.is_by_position or profile.captions:
        return False
    if key in usage.matched or usage.is_natural:
        return "fraction" in profile.traits and not profile.traits & {"comma", "stored"}
    return "text" in profile.slots and not profile.traits & {"comma", "local"}


def type_problems(column: Column, usage: Usage, needed: Collection[str]) -> Iterator[str]:
    """Uses that DuckDB would answer, and wrongly."""
    profile, key, name = column.profile, column.key, column.name.strip()
    if "relabelled" in profile.traits:
        yield f"{column.place} has other value labels in some files. Give each its own table."
    if key in needed and (style := _misread_dates(column, usage)):
        yield (
            f"{column.place} holds numbers such as {profile.examples['number']}, which look like "
            f"{style}, and the query would not read them as dates. Save dates like 2026-01-31, or "
            f"write {_AS_DATES[style].format(name)}."
        )
        return
    if column.type != TEXT:
        return
    unsure = [kind for kind in _UNSURE if kind in column.kinds]
    if unsure and key in needed and key not in usage.textual and "word" not in column.kinds:
        fix = _UNSURE[unsure[0]].format(name)
        yield f"in {column.place}, {profile.examples[unsure[0]]!r} is ambiguous: {fix}."
    elif odd := _unknown_to_duckdb(column, usage):
        word = profile.examples.get("word")
        yield (
            f"{column.place} is text, so the query would not understand {odd!r}. "
            + (f"If {word!r} means a blank, name it in `na`." if word else _USE_AS_ONE)
        )
    elif key in usage.ordered and not _sorts_as_text(column):
        odd = profile.examples.get("word") or profile.examples.get("code")
        cause = f"it holds {odd!r}" if odd else "it is used as text, or mixes kinds"
        yield (
            f"{column.place} is put in order, but it is text because {cause}, so 10 would come "
            f"before 9. Name blanks in `na`, or CAST({name} AS DOUBLE), AS DATE or AS VARCHAR."
        )
    padded = [text for text in usage.quoted.get(key, ()) if text.isdigit() and text[0] == "0"]
    if padded and "stored" in profile.traits:
        yield (
            f"{column.place} is stored as a number, so it may or may not be the code "
            f"{min(padded)!r}. Compare it with a number, or restore the zeros with lpad."
        )


def _misread_dates(column: Column, usage: Usage) -> str | None:
    """The style of dates that are written as numbers, where they would become blanks or nonsense.

    Serial numbers among themselves count days rightly, and compact dates are rightly in order.
    """
    if "number" not in column.kinds:
        return None
    uses = {SERIAL: usage.dated | usage.parsed, COMPACT: usage.dated | usage.summed}
    is_mixed = not column.kinds.isdisjoint(["date", "unsure date"])
    styles = column.profile.date_styles
    return next((style for style in styles if is_mixed or column.key in uses[style]), None)


def _unknown_to_duckdb(column: Column, usage: Usage) -> str | None:
    """A value such as 1,5 or 31.01.2026, which TRY_CAST would take for a blank."""
    examples, key = column.profile.examples, column.key
    if key in usage.cast:
        return examples.get("comma") or examples.get("unsure number") or examples.get("foreign")
    is_tested = key in usage.compared and key not in usage.textual
    return examples.get("foreign") if is_tested else None


def _sorts_as_text(column: Column) -> bool:
    is_padded = column.kinds <= {"code", "number"} and len(column.profile.widths) == 1
    is_plain = not column.profile.traits & {"fraction", "stored"}
    is_iso = column.kinds == {"date"} and "foreign" not in column.profile.traits
    return column.kinds <= {"word"} or is_iso or (is_padded and is_plain)


def case_notes(column: Column, usage: Usage) -> Iterator[str]:
    """The study's own SQL takes Statin for statin, and DuckDB does not.

    Notes are published, and the column may hold ids, so only the query's own texts are quoted.
    """
    named = usage.quoted.get(column.key, set())
    spellings = Counter(text.lower() for text in column.profile.labels | named)
    if column.key in usage.compared and max(spellings.values(), default=0) > 1:
        example = min((text for text in named if spellings[text.lower()] > 1), default="")
        what = f"{example[:60]!r} from" if example else "some labels from"
        yield (
            f"In {column.place}, the query tells {what} the same in another letter case. If they "
            f"are one label, write lower({column.name.strip()})."
        )
