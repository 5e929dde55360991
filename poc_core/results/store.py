"""Where a run's tables go: Parquet files, or nowhere but memory."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from poc_core.schemas.tables import TABLES, UnitId

Part = Path | pl.DataFrame


@dataclass(frozen=True)
class Store:
    folder: Path | None
    strata: Sequence[str]
    """The published names of the strata columns."""
    unit_id: UnitId = None
    has_arms: bool = False

    def _check(self, table: str, frame: pl.DataFrame) -> None:
        """No row is published unless it passes its table's model."""
        unit_id = self.unit_id if table == "assignments" else None
        coded = frozenset(_coded(frame))
        model = TABLES[table].model(self.strata, unit_id, has_arms=self.has_arms, coded=coded)
        model.validate(frame)

    def checked(self, table: str, frame: pl.DataFrame) -> pl.DataFrame:
        """The rows as they would be read back."""
        self._check(table, frame)
        return frame.with_columns(frame[name].cast(pl.String) for name in _coded(frame))

    def path(self, table: str, *numbers: int) -> Path:
        assert self.folder
        (self.folder / table).mkdir(exist_ok=True)
        return self.folder / table / f"part-{'-'.join(f'{n:05}' for n in numbers)}.parquet"

    def put(self, table: str, number: int, frame: pl.DataFrame, *pieces: int) -> Part:
        """Keep a table's part `number`, or one of that part's pieces. Enums are kept as text."""
        if self.folder is None:
            return self.checked(table, frame)
        self._check(table, frame)
        path = self.path(table, number, *pieces)
        # Through memory, so that a full disk is an OSError and not one of Polars' own.
        frame.write_parquet(encoded := io.BytesIO(), compression="snappy", metadata=_types(frame))
        path.write_bytes(encoded.getbuffer())
        return path


def _coded(frame: pl.DataFrame) -> list[str]:
    return [name for name, kind in frame.schema.items() if isinstance(kind, pl.Enum)]


def _types(frame: pl.DataFrame) -> dict[str, str]:
    """To Parquet an Enum is text already. Only this note in the footer would say otherwise."""
    schema = pl.Schema({**frame.schema, **dict.fromkeys(_coded(frame), pl.String())})
    stored = schema.to_arrow(compat_level=pl.CompatLevel.oldest()).serialize()
    return {"ARROW:schema": base64.b64encode(stored).decode()}


def rows_in(parts: Sequence[Part]) -> int:
    """What the parts hold now. A file that was written twice counts once."""
    paths = {part for part in parts if isinstance(part, Path)}
    in_memory = sum(part.height for part in parts if isinstance(part, pl.DataFrame))
    return in_memory + sum(int(pq.read_metadata(path).num_rows) for path in paths)
