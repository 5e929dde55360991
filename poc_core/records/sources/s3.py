"""S3-compatible storage. The keys and the endpoint come from the usual AWS_ variables."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from poc_core.errors import InputError, ServiceError
from poc_core.extras import require

SCHEME = "s3://"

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
def opened(address: str, size: int, etag: str) -> Iterator[Any]:
    with _plain_errors(address), _storage().open(address, block_size=_BLOCK_BYTES) as stream:
        if (stream.size, stream.details["ETag"]) != (size, etag):
            raise ServiceError(f"{address} changed while it was being read. Run again.")
        yield stream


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
