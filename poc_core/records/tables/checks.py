"""What DuckDB would answer wrongly, or not as the study's own SQL does."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import permutations
from typing import TYPE_CHECKING

from poc_core.errors import InputError
from poc_core.quoting import quoted
from poc_core.records.cleaning.values import COMPACT, SERIAL
from poc_core.records.tables.usage import Usage
from poc_core.records.tables.views import TEXT, StagedColumn, joined

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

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


def type_problems(column: StagedColumn, usage: Usage, needed: Collection[str]) -> Iterator[str]:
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


def _misread_dates(column: StagedColumn, usage: Usage) -> str | None:
    """The style of dates that are written as numbers, where they would become blanks or nonsense.

    Serial numbers among themselves count days rightly, and compact dates are rightly in order.
    """
    if "number" not in column.kinds:
        return None
    uses = {SERIAL: usage.dated | usage.parsed, COMPACT: usage.dated | usage.summed}
    is_mixed = not column.kinds.isdisjoint(["date", "unsure date"])
    styles = column.profile.date_styles
    return next((style for style in styles if is_mixed or column.key in uses[style]), None)


def _unknown_to_duckdb(column: StagedColumn, usage: Usage) -> str | None:
    """A value such as 1,5 or 31.01.2026, which TRY_CAST would take for a blank."""
    examples, key = column.profile.examples, column.key
    if key in usage.cast:
        return examples.get("comma") or examples.get("unsure number") or examples.get("foreign")
    is_tested = key in usage.compared and key not in usage.textual
    return examples.get("foreign") if is_tested else None


def _sorts_as_text(column: StagedColumn) -> bool:
    is_padded = column.kinds <= {"code", "number"} and len(column.profile.widths) == 1
    is_plain = not column.profile.traits & {"fraction", "stored"}
    is_iso = column.kinds == {"date"} and "foreign" not in column.profile.traits
    return column.kinds <= {"word"} or is_iso or (is_padded and is_plain)


def case_notes(column: StagedColumn, usage: Usage) -> Iterator[str]:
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


def lost_zeros(
    connection: "DuckDBPyConnection", columns: Sequence[StagedColumn], usage: Usage
) -> Iterator[str]:
    """Where 7 has no partner in a join and 007 would be one, some program dropped the zeros."""
    pairs = (pair for group in joined(columns, usage) for pair in permutations(group, 2))
    for bare, padded in pairs:
        if "code" not in padded.kinds or "code" in bare.kinds or "number" not in bare.kinds:
            continue
        codes = f"SELECT {quoted(padded.name.strip())} AS code FROM {quoted(padded.table)}"
        numbers = f"SELECT {quoted(bare.name.strip())} FROM {quoted(bare.table)}"
        stripped = rf"SELECT regexp_replace(code, '^0+(\d)', '\1') FROM ({codes})"
        if connection.execute(
            f"({numbers} EXCEPT {codes}) INTERSECT {stripped} LIMIT 1"
        ).fetchall():
            text = (
                f"{bare.place} seems to have lost the leading zeros that {padded.place} has, so "
                "some rows find no partner. Restore them with lpad, or CAST both to BIGINT."
            )
            if "stored" in bare.profile.traits:
                raise InputError(text)
            yield f"The {text}"
