"""Where a run's tables go: Parquet files, or nowhere but memory."""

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

    def check(self, table: str, frame: pl.DataFrame) -> None:
        """No row is published unless it passes its table's model."""
        unit_id = self.unit_id if table == "assignments" else None
        TABLES[table].model(self.strata, unit_id, has_arms=self.has_arms).validate(frame)

    def path(self, table: str, *numbers: int) -> Path:
        assert self.folder
        (self.folder / table).mkdir(exist_ok=True)
        return self.folder / table / f"part-{'-'.join(f'{n:05}' for n in numbers)}.parquet"

    def put(self, table: str, number: int, frame: pl.DataFrame, *pieces: int) -> Part:
        """Keep a table's part `number`, or one of the pieces of that part."""
        self.check(table, frame)
        if self.folder is None:
            return frame
        path = self.path(table, number, *pieces)
        # Through memory, so that a full disk is an OSError and not one of Polars' own.
        frame.write_parquet(encoded := io.BytesIO(), compression="snappy")
        path.write_bytes(encoded.getbuffer())
        return path


def rows_in(parts: Sequence[Part]) -> int:
    """What the parts hold now. A file that was written twice counts once."""
    paths = {part for part in parts if isinstance(part, Path)}
    in_memory = sum(part.height for part in parts if isinstance(part, pl.DataFrame))
    return in_memory + sum(int(pq.read_metadata(path).num_rows) for path in paths)
