"""Which columns a derived or renamed column is made from."""

from collections.abc import Iterator
from contextlib import suppress

from poc_core.errors import InputError
from poc_core.study.labels import key_of
from poc_core.study.spec import Study


def origins(study: Study, column: str) -> list[str]:
    """The keys of the column and of all that it is made from, in any source."""
    found = [key_of(column)]
    for key in found:
        found += sorted(set(map(key_of, _inputs(study, key))).difference(found))
    return found


def _inputs(study: Study, key: str) -> Iterator[str]:
    sources = study.sources.values()
    for source in sources:
        yield from (theirs for theirs, ours in source.rename.items() if key_of(ours) == key)
    for table in (study.derive, *(source.derive for source in sources)):
        for name, text in table.items():
            if key_of(name) == key:
                yield from columns_in(text)


def columns_in(text: str, *, for_blanks: bool = True) -> Iterator[str]:
    """Without `for_blanks`, it leaves out those that are only tested for being blank."""
    from sqlglot import exp  # only a study with SQL pays for the import

    from poc_core.study.sql import parse_sql

    with suppress(InputError):  # refused, with its place, before any record is read
        for column in parse_sql(text).find_all(exp.Column):
            test = column.parent
            if for_blanks or not (isinstance(test, exp.Is) and test.expression == exp.Null()):
                yield column.name
