"""Every source's rows as they were when they were counted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from poc_core.errors import InputError
from poc_core.model import Ints, Role, Variable
from poc_core.models.rows import Rows
from poc_core.records.cache.lake import digest
from poc_core.records.recipe import recipe_for
from poc_core.records.rows.coding import Coding
from poc_core.records.rows.row_parts import RowPart
from poc_core.records.rows.sampling import sample
from poc_core.records.rows.shelf import Shelf, Ticket
from poc_core.runner import Runner
from poc_core.study.spec import Study

if TYPE_CHECKING:
    from poc_core.records.counting.tally import Tally

PART_ROWS = 1_000_000
"""A part ends with the table that brings it to this many rows."""


@dataclass(frozen=True)
class Contents:
    """Where the rows are, and how to code them."""

    coding: Coding
    variables: dict[Role, list[tuple[str, Variable]]]
    tables: dict[Role, list[tuple[Ticket, int]]]


@dataclass(frozen=True)
class Snapshot:
    parts: Mapping[Role, Sequence[RowPart]]
    identity: str
    """Changes whenever a row, or its coding, may have. Empty without a lake."""
    contents: Contents

    @classmethod
    def of(cls, contents: Contents, shelf: Shelf, study: Study, ids: Ints) -> "Snapshot":
        parts = {}
        for role in filter(contents.variables.__contains__, study.sources):
            variables = dict(contents.variables[role])
            recipe = recipe_for(study, role, list(variables))
            parts[role] = [
                RowPart(recipe, variables, contents.coding, ids, shelf, tables)
                for tables in _grouped(contents.tables[role])
            ]
        every = [part for role in sorted(parts) for part in parts[role]]
        read = [(p.recipe.role, p.recipe.quantities, p.variables, p.tables) for p in every]
        return cls(parts, digest(contents.coding, read) if shelf.lake else "", contents)

    @property
    def coding(self) -> Coding:
        return self.contents.coding

    def stored(self) -> dict[str, Any]:
        """As JSON, with paths relative to the lake. Rows that are held in memory are left out."""
        left_out = None if self.identity else {"tables"}
        plain = TypeAdapter(Contents).dump_python(self.contents, mode="json", exclude=left_out)
        return {"tables": {}, **plain}

    @classmethod
    def restored(
        cls, stored: Mapping[str, Any], lake: Path, study: Study, tally: "Tally"
    ) -> "Snapshot":
        contents, shelf = TypeAdapter(Contents).validate_python(stored), Shelf(lake)
        tickets = [ticket for own in contents.tables.values() for ticket, _ in own]
        if not tickets or not all(map(shelf.holds, tickets)):
            raise InputError(
                "With covariates a new query needs the run's records, and the lake no longer "
                "holds them. Run the study again."
            )
        return cls.of(contents, shelf, study, tally.counts.ids)

    def sample(self, role: Role, most: int, runner: Runner) -> tuple[Rows, int]:
        """About `most` rows: all whose key is at most a threshold, and that threshold.

        Identical rows are merged, and count as one. The order depends only on the content.
        """
        return sample(self.parts[role], most, runner)


def _grouped(tables: Sequence[tuple[Ticket, int]]) -> Iterator[Sequence[tuple[Ticket, int]]]:
    start = rows = 0
    for stop, (_, size) in enumerate(tables, 1):
        rows += size
        if rows >= PART_ROWS or stop == len(tables):
            yield tables[start:stop]
            start, rows = stop, 0
