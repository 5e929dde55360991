"""The lake: each part's counts, and text as typed Parquet. Everything in it can be made again.

An entry is named by a hash of the file's version and of what in the study shaped it, so it is
never updated, only replaced and swept away.
"""

import hashlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.disk import move
from poc_core.hashing import Hashes
from poc_core.records.cleaning.reading import Account
from poc_core.records.cleaning.spelling import Spelling
from poc_core.records.coded import Coded
from poc_core.records.counting.counter import Cube
from poc_core.records.counting.exact_sums import ExactSums
from poc_core.records.recipe import Recipe
from poc_core.records.sources.files import READERS
from poc_core.records.sources.parts import FilePart, Part
from poc_core.records.sources.scratch import FOLDER

if TYPE_CHECKING:
    from poc_core.records.rows.pieces import Piece

_FOLDERS = ("counts", "records", "rows", FOLDER)
_FORMAT = 6
_TEXT_READERS = ("delimited", "json_lines", "workbook")


@dataclass(frozen=True)
class Scan:
    """What some parts hold."""

    cube: Cube
    ids: Hashes
    """A hash of each unit's id, in order; none if the source has no `id`."""
    accounts: list[Account]
    pieces: list["Piece"]
    """Of each batch, if the study has covariates."""


@dataclass(frozen=True)
class Cache:
    """One source's entries in the lake."""

    lake: Path
    recipe: Recipe

    def counts(self, part: Part) -> Path | None:
        """Only files have a version. A frame or a database is read every time."""
        if not isinstance(part, FilePart):
            return None
        return self.lake / "counts" / f"{self.key(part)}.counts"

    def key(self, part: FilePart) -> str:
        return digest(self._counts_key, part.identity)

    def records(self, part: Part) -> Path | None:
        if not isinstance(part, FilePart) or READERS.get(part.file.suffix) not in _TEXT_READERS:
            return None
        return self.lake / "records" / f"{digest(self._records_key, part)}.parquet"

    @cached_property
    def _records_key(self) -> str:
        """Which columns are kept, and as what. A new value of a parameter leaves it the same."""
        recipe = self.recipe
        menu = (formula for _, formula in recipe.menu)
        formulas = (*recipe.own, *recipe.shared, *menu, *filter(None, [recipe.where]))
        return digest(
            (_FORMAT, version("poc-core"), pl.__version__, recipe.role, recipe.keep_case),
            recipe.source.model_dump(exclude={"path", "where", "derive", "tables", "tolerance"}),
            recipe.is_target and bool(recipe.menu),
            (recipe.strata, recipe.covariates, [(v.name, bool(v.range)) for v in recipe.variables]),
            recipe.horizon and recipe.horizon.time,
            recipe.numeric,
            [(f.place, [replace(use, labels=()) for use in f.expression.uses]) for f in formulas],
        )

    @cached_property
    def _counts_key(self) -> str:
        recipe = self.recipe
        formulas = recipe.own, recipe.shared, recipe.where
        design = recipe.horizon, recipe.cluster, recipe.menu and (recipe.menu, recipe.actions)
        nodes = recipe.nodes, recipe.spare
        return digest(self._records_key, recipe.variables, nodes, formulas, design)


def digest(*values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=16).hexdigest()


def prepare(lake: Path, *more: str) -> None:
    lake.mkdir(parents=True, exist_ok=True)
    lake.chmod(0o700)
    for name in (*_FOLDERS[:2], *more):
        (lake / name).mkdir(mode=0o700, exist_ok=True)


def sweep(lake: Path, in_use: Iterable[Path | None]) -> None:
    """Remove the entries of files that changed or are gone, and what a killed run left."""
    for entry in {path for name in _FOLDERS for path in lake.glob(f"{name}/*")}.difference(in_use):
        shutil.rmtree(entry, True) if entry.is_dir() else entry.unlink(missing_ok=True)


@contextmanager
def draft_of(entry: Path) -> Iterator[Path]:
    """A file for its owner only, which is removed unless it has replaced the entry."""
    handle, name = tempfile.mkstemp(".draft", dir=entry.parent)
    os.close(handle)
    try:
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


def save_counts(entry: Path, scan: Scan) -> None:
    """One Arrow row whose cells are whole arrays. Its checksum comes after it."""
    (account,), n = scan.accounts, scan.cube.n
    arrays: list[pa.Array] = [scan.ids, n.astype(np.min_scalar_type(n.max(initial=0)))]
    sums = ExactSums.zeros(0) if scan.cube.sums is None else scan.cube.sums
    arrays += [sums.digits.ravel(), sums.places]
    arrays += [array for column in scan.cube.columns for array in (column.codes, column.values)]
    cells = [pa.LargeListArray.from_arrays(np.array([0, len(array)]), array) for array in arrays]
    about = {"": json.dumps(asdict(account)), "pieces": json.dumps(scan.pieces)}
    about["dropped"] = str(scan.cube.dropped)
    row = pa.record_batch(cells, [""] * len(cells), metadata=about)
    with draft_of(entry) as draft:
        with draft.open("ab") as stream:  # some file systems sync a file that was truncated
            schema, body = row.schema.serialize(), row.serialize()
            stream.writelines([schema, body, zlib.crc32(body, zlib.crc32(schema)).to_bytes(4)])
        move(draft, entry)


def load_counts(entry: Path, name: str) -> Scan | None:
    """None if the entry is absent or damaged."""
    try:
        stored = memoryview(entry.read_bytes())
    except OSError:
        return None
    if zlib.crc32(stored[:-4]).to_bytes(4) != stored[-4:] or not stored[:-4]:
        return None
    row = pa.ipc.open_stream(stored[:-4]).read_next_batch()
    ids, n, digits, places, *pairs = (cell.values for cell in row.columns)
    columns = list(map(Coded, (codes.to_numpy() for codes in pairs[::2]), pairs[1::2]))
    facts = json.loads(row.schema.metadata[b""]) | {"name": name, "reused": True}
    account = Account(**facts | {"spelling": Spelling(**facts["spelling"])})
    sums = None
    if len(places):
        sums = ExactSums(digits.to_numpy().reshape(len(n), len(places)), places.to_numpy())
    cube = Cube(columns, n.to_numpy().astype(np.int64), sums, int(row.schema.metadata[b"dropped"]))
    return Scan(cube, ids.to_numpy(), [account], json.loads(row.schema.metadata[b"pieces"]))
