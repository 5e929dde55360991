"""The work that is mapped over a source: some parts in, their counts out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from poc_core.hashing import Hashes
from poc_core.records.cache.bundling import entries_of, remember
from poc_core.records.cache.ingest import CopyPart, read_and_copy
from poc_core.records.cache.lake import Cache, Scan, load_counts, save_counts
from poc_core.records.cleaning.batch import Records
from poc_core.records.cleaning.reading import Account, read_part
from poc_core.records.coded import Coded
from poc_core.records.counting.binning import counter_for
from poc_core.records.counting.grid import Weights
from poc_core.records.recipe import Recipe
from poc_core.records.rows.pieces import are_read_as, piece_of, tickets
from poc_core.records.rows.shelf import Shelf
from poc_core.records.sources.bundles import Bundle
from poc_core.records.sources.parts import FilePart, Part
from poc_core.records.text_hash import hash_ids

_TASK_BYTES = 1 << 23
_TASK_FILES = 256


@dataclass(frozen=True)
class Task:
    recipe: Recipe
    parts: Sequence[Part]
    cache: Cache | None
    refresh: bool

    @property
    def shelf(self) -> Shelf:
        return Shelf(self.cache.lake if self.cache else None)


def grouped(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Small files go together, since a task costs more than reading one."""
    group: list[Part] = []
    size = 0
    for part in parts:
        group.append(part)
        size += part.file.size if isinstance(part, FilePart) else _TASK_BYTES
        if size >= _TASK_BYTES or len(group) == _TASK_FILES:
            yield group
            group, size = [], 0
    if group:
        yield group


def scan(task: Task) -> Scan:
    if isinstance(bundle := task.parts[0], Bundle):
        return _of_bundle(task, bundle) or scan(replace(task, parts=bundle.members))
    if task.cache is None:
        accounts = [Account(part.name) for part in task.parts]
        read = _noting_arms if task.recipe.arm and len(accounts) > 1 else read_part
        passes = (read(task.recipe, *pair) for pair in zip(task.parts, accounts, strict=True))
        return _counted(task, chain.from_iterable(passes), accounts)
    scans = (_through_lake(task, task.cache, part) for part in task.parts)
    return next(scans) if len(task.parts) == 1 else _merged(task.recipe, scans)


def _cached(task: Task, entry: Path | None, name: str) -> Scan | None:
    """Binned counts do not serve a study that now needs the values."""
    found = load_counts(entry, name) if entry and not task.refresh else None
    return None if found and found.cube.dropped and task.recipe.binned_at is None else found


def _of_bundle(task: Task, bundle: Bundle) -> Scan | None:
    """None if it matters which file a row is in: for a fault, or a value with two readings."""
    entry = entries_of(bundle, task.cache)[0] if task.cache else None
    found = _cached(task, entry, bundle.name)
    if not found:
        account = Account(bundle.name)
        found = _counted(task, _noting_members(task.recipe, bundle, account), [account])
        if account.failed or account.spelling.assumed:
            return None
        if task.cache and entry:
            save_counts(entry, found)
            remember(bundle, task.cache)
    (whole,) = found.accounts
    accounts = [
        Account(part.name, rows, arms=arms, unmatched=whole.unmatched, reused=whole.reused)
        for part, (rows, arms) in zip(bundle.members, whole.members, strict=True)
    ]
    # The other figures are only ever added up, so the first file stands for all.
    accounts[0] = replace(whole, rows=accounts[0].rows, arms=accounts[0].arms, members=[])
    return replace(found, accounts=accounts)


def _noting_members(recipe: Recipe, bundle: Bundle, account: Account) -> Iterator[Records]:
    files = [Account(part.name) for part in bundle.members]
    for records in read_part(recipe, bundle, account):
        if recipe.arm:
            arms, units = records.columns[recipe.arm_at], records.weights
            edges = np.cumsum([0, *bundle.rows]) - (records.fields.batch.numbers[0] - 1)
            for file, edge in zip(files, pairwise(edges.clip(0, records.rows)), strict=False):
                if edge[0] < edge[1]:
                    own = Coded(arms.indices[rows := slice(*edge)], arms.values)
                    _note_arms(file, own, None if units is None else units[rows])
        yield records
    account.members = list(zip(bundle.rows, (file.arms for file in files), strict=False))


def _through_lake(task: Task, cache: Cache, part: Part) -> Scan:
    """From the cached counts, else from the copy, else from the part itself."""
    recipe, entry, copy = task.recipe, cache.counts(part), cache.records(part)

    def serves(found: Scan) -> bool:  # of a fault, only the part itself can say in which row
        (account,), pieces = found.accounts, found.pieces
        if not (are_read_as(pieces, recipe.kinds) and all(map(task.shelf.holds, tickets(pieces)))):
            return False
        return not account.failed and account.spelling.holds(recipe.shown.get(part.name, {}))

    found = _cached(task, entry, part.name)
    if found and serves(found):
        return found
    if copy and not task.refresh and copy.exists():
        account = Account(part.name)
        batches = read_part(recipe, CopyPart(part.name, copy, account), account)
        found = _counted(task, batches, [account])
    if not (found and serves(found)):
        read = partial(read_and_copy, entry=copy) if copy else read_part
        account = Account(part.name)
        found = _counted(task, read(recipe, part, account), [account])
    if entry and not found.accounts[0].failed:
        save_counts(entry, found)
    return found


def _counted(task: Task, batches: Iterable[Records], accounts: list[Account]) -> Scan:
    counter, ids, pieces = counter_for(task.recipe), [], []
    for records in batches:
        counter.add(records.columns, records.rows, records.weights, records.terms)
        if records.ids is not None:
            ids.append(hash_ids(records.ids))
        if task.recipe.has_rows:
            pieces.append(piece_of(task.recipe, records, task.shelf))
    cube = counter.cube()
    if (recipe := task.recipe).arm and len(accounts) == 1 and len(cube.n):
        _note_arms(accounts[0], cube.columns[recipe.arm_at], cube.n)
    return Scan(cube, _sorted(ids), accounts, pieces)


def _noting_arms(recipe: Recipe, part: Part, account: Account) -> Iterator[Records]:
    """For small files that are counted together, and so have no counts of their own."""
    for records in read_part(recipe, part, account):
        _note_arms(account, records.columns[recipe.arm_at], records.weights)
        yield records


def _note_arms(account: Account, arms: Coded, units: Weights) -> None:
    sizes = np.bincount(arms.indices, units, len(arms.values)).tolist()
    for arm, size in zip(arms.values.to_pylist(), sizes, strict=True):
        if size:
            account.arms[arm] = account.arms.get(arm, 0.0) + size


def _merged(recipe: Recipe, scans: Iterable[Scan]) -> Scan:
    counter, ids, accounts, pieces = counter_for(recipe), [], [], []
    for one in scans:
        counter.merge(one.cube)
        ids.append(one.ids)
        accounts += one.accounts
        pieces += one.pieces
    return Scan(counter.cube(), _sorted(ids), accounts, pieces)


def _sorted(hashes: list[Hashes]) -> Hashes:
    joined = np.concatenate([np.empty(0, dtype=np.uint64), *hashes])
    joined.sort()
    return joined
