"""The data dictionary, in Markdown: `python -m poc_core.schemas.dictionary`."""

from collections.abc import Iterable

from poc_core.schemas.columns import ANSWER, ARM, STRATUM_ID, TREATMENT, ColumnSpec
from poc_core.schemas.tables import TABLES


def dictionary() -> str:
    sections = [_section("The key", "Most tables start with it, and the strata.", [STRATUM_ID])]
    sections.append(_section("The answer", "Several tables have these columns.", ANSWER))
    for table in TABLES.values():
        shown = [c for c in table.own if ANSWER[0] not in table.own or c not in ANSWER[1:]]
        if TREATMENT in shown:
            shown.insert(shown.index(TREATMENT), ARM)
        lead = f"One row for each {table.grain}."
        sections.append(_section(f"`{table.name}`", lead, shown, fold=True))
    return "\n".join(sections)


def _section(title: str, lead: str, columns: Iterable[ColumnSpec], *, fold: bool = False) -> str:
    rows = (
        "| [The answer](#the-answer) | | |" if fold and c is ANSWER[0] else _row(c) for c in columns
    )
    header = "| Column | Type | Meaning |\n| --- | --- | --- |"
    return "\n".join([f"### {title}\n\n{lead}\n\n{header}", *rows, ""])


def _row(column: ColumnSpec) -> str:
    values = ", ".join(f"`{value}`" for value in column.values)
    meaning = f"{column.description} One of {values}." if values else column.description
    kind = f"{column.dtype.__name__}{', or null' if column.nullable else ''}"
    return " | ".join([f"| `{column.name}`", kind, meaning.replace("|", r"\|") + " |"])


if __name__ == "__main__":
    print(dictionary(), end="")
