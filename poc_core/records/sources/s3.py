"""S3-compatible storage. The keys and the endpoint come from the usual AWS_ variables."""

import errno
import io
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import numpy as np

from poc_core.errors import InputError, ServiceError
from poc_core.extras import require

SCHEME = "s3://"

Spans = Sequence[tuple[int, int]]
"""Ranges of bytes, each from its first to just after its last."""

_AT_ONCE = 16
_BLOCK_BYTES = 1 << 22
_BAD_ENDPOINT = "Invalid endpoint"
_CLIENTS = ("botocore", "aiobotocore", "aiohttp", "s3fs")


def is_address(path: str) -> bool:
    return path.startswith(SCHEME)


def objects(prefix: str) -> dict[str, tuple[int, str]]:
    """The object at an address, or all those under it, each with its size and its ETag."""
    with _plain_errors(prefix):
        found = _storage().find(prefix, detail=True)
    return {
        SCHEME + key: (entry["size"], entry["ETag"])
        for key, entry in found.items()
        if entry["type"] == "file" and not key.endswith("/")
    }


def names(folder: str) -> set[str]:
    """What is directly in a folder; nothing if there is none, or these keys may not list it."""
    with _plain_errors(folder), suppress(FileNotFoundError, PermissionError):
        return {key.rpartition("/")[2] for key in _storage().ls(folder)}
    return set()


@contextmanager
def opened(address: str, size: int, etag: str, spans: Spans | None = None) -> Iterator[Any]:
    """With `spans`, those are fetched at once, and otherwise only the bytes that are asked for."""
    with _plain_errors(address):
        held = _fetched(address, _merged(spans)) if spans else {}
        cache = "readahead" if spans is None else "none"
        with _storage().open(address, block_size=_BLOCK_BYTES, cache_type=cache) as stream:
            if (stream.size, stream.details["ETag"]) != (size, etag):  # so also before the spans
                raise ServiceError(f"{address} changed while it was being read. Run again.")
            yield _Prefetched(stream, held) if held else stream


def _merged(spans: Spans) -> Spans:
    """Fewer requests, for at most twice the bytes: the narrowest gaps are fetched too."""
    starts, stops = np.array(sorted(spans)).T
    gaps = starts[1:] - stops[:-1]
    order = np.argsort(gaps, kind="stable")
    is_cut = np.ones(len(gaps), dtype=np.bool_)
    is_cut[order] = np.cumsum(gaps[order]) > (stops - starts).sum()
    firsts, lasts = starts[np.append(True, is_cut)], stops[np.append(is_cut, True)]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


def _fetched(address: str, spans: Spans) -> dict[int, bytes]:
    starts, stops = map(list, zip(*spans, strict=True))
    pieces = _storage().cat_ranges([address] * len(spans), starts, stops, batch_size=_AT_ONCE)
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
    return dict(zip(starts, pieces, strict=True))


class _Prefetched(io.RawIOBase):
    """An object of which some pieces, by their first byte, are already here."""

    def __init__(self, stream: Any, held: dict[int, bytes]) -> None:
        self.stream, self.held, self.starts = stream, held, sorted(held)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self.stream.seek(offset, whence))

    def read(self, size: int = -1) -> bytes:
        at = self.tell()
        start = self.starts[bisect_right(self.starts, at) - 1]
        if not start <= at <= at + size <= start + len(self.held[start]):
            return bytes(self.stream.read(size))
        self.seek(at + size)
        return self.held[start][at - start : at - start + size]


def _storage() -> Any:
    return _client(tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))


@lru_cache(maxsize=1)
def _client(settings: tuple[tuple[str, str], ...]) -> Any:
    """One for each set of AWS_ variables. It keeps no listing, which a later run would trust."""
    return require("s3fs", "s3").S3FileSystem(skip_instance_cache=True, use_listings_cache=False)


@contextmanager
def _plain_errors(address: str) -> Iterator[None]:
    """Say what went wrong in our own words: the client's can hold an endpoint or a key."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{address} does not exist. Check the bucket and the key.") from None
    except Exception as error:
        kind, code = type(error).__name__, getattr(error, "errno", None)
        if isinstance(error, PermissionError) or "Credential" in kind or kind == "ProfileNotFound":
            settings = "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
            raise InputError(f"access to {address} was refused. Check {settings}.") from None
        if code == errno.EINVAL or kind == "ParamValidationError" or _BAD_ENDPOINT in str(error):
            raise InputError(f"{address} or AWS_ENDPOINT_URL is not a valid address.") from None
        if code or isinstance(error, TimeoutError) or type(error).__module__.startswith(_CLIENTS):
            raise ServiceError(f"The storage of {address} failed to answer ({kind}).") from None
        raise
