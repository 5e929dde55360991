"""One PostgreSQL connection, for sources and exports, whose errors hold no secret."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from poc_core.errors import InputError, PocError, ServiceError
from poc_core.extras import require

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Connection

_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"

# libpq quotes pieces of an address that it cannot use, and any piece may be part of a password.
# So its words only choose among ours. It gives no SQLSTATE for a failed connection.
_REFUSALS: tuple[tuple[str, type[PocError], str], ...] = (
    ("authentication failed|no password", InputError, "the user or password is wrong or missing"),
    ("pg_hba.conf", InputError, "the server's pg_hba.conf does not let this user in"),
    ("database .* does not exist", InputError, "the server has no such database"),
    ("role .* (does not exist|not permitted)", InputError, "the server has no such user"),
    ("permission denied", InputError, "the user may not connect to this database"),
    ("certificate|not support SSL", InputError, "the TLS settings do not fit the server's"),
    (
        r'invalid .*(URI|option|value|token|port)|in URI|missing "="|encoded|host name ".*@',
        InputError,
        f"the address is malformed. Write it as {_FORM}, and percent-encode the password",
    ),
    ("translate host name", ServiceError, "the host's name was not found"),
    ("too many|slots are reserved", ServiceError, "the server has too many connections"),
    ("database system is", ServiceError, "the server is starting or stopping"),
    ("", ServiceError, "the server does not answer. Check its host and port, and that it runs"),
)

# By the class of the SQLSTATE: https://www.postgresql.org/docs/current/errcodes-appendix.html
_FAULTS: dict[str, type[PocError]] = {
    **dict.fromkeys(("0A", "21", "22", "25", "28", "3D", "3F", "42"), InputError),
    **dict.fromkeys(("08", "40", "53", "55", "57", "58"), ServiceError),
}
_LOCKED = (
    "stayed locked for longer than `lock_timeout`. Another session holds it, as one does while it "
    "loads or alters a table: see pg_locks, and run again when it has ended."
)
_CUT_OFF = re.compile("connection|server closed|could not (send|receive)|SSL|canceling statement")


def address(url_env: str) -> str:
    """The address that the variable holds. Never print it."""
    if not url_env.isidentifier():  # perhaps the address itself, so it is not shown
        raise InputError(
            "url_env takes the name of an environment variable, such as WAREHOUSE_URL. "
            "Put the address in that variable."
        )
    if url := os.environ.get(url_env, "").strip():
        return url
    raise InputError(f"The environment variable {url_env} is not set. Set it to {_FORM}.")


@contextmanager
def connect(url_env: str) -> Iterator["Connection"]:
    """Open one transaction, which is rolled back unless the block commits it."""
    driver = require("adbc_driver_postgresql.dbapi", "postgres")
    os.environ.setdefault("PGCONNECT_TIMEOUT", "30")  # libpq's own default is to wait for ever
    try:
        connection = driver.connect(address(url_env))
    except driver.Error as error:
        kind, reason = next(row[1:] for row in _REFUSALS if re.search(row[0], str(error)))
        _raise_alone(kind(f"Cannot connect to the PostgreSQL server in ${url_env}: {reason}."))
    try:
        with connection:
            with connection.cursor() as cursor:  # else text travels in the database's own encoding
                cursor.execute("SET client_encoding = 'UTF8'")
            yield connection
    except Exception as error:
        # In the middle of a stream, the driver's errors arrive as Arrow's.
        if not isinstance(error, driver.Error) and "[libpq]" not in str(error):
            raise
        if getattr(error, "sqlstate", None) == "55P03" or "due to lock timeout" in str(error):
            _raise_alone(ServiceError(f"A table of the PostgreSQL server in ${url_env} {_LOCKED}"))
        kind = _fault(getattr(error, "sqlstate", None), str(error))
        _raise_alone(kind(f"The PostgreSQL server in ${url_env} says: {_headline(str(error))}"))


def _fault(sqlstate: str | None, text: str) -> type[PocError]:
    if sqlstate:
        return _FAULTS.get(sqlstate[:2], PocError)
    if _CUT_OFF.search(text):
        return ServiceError
    return InputError if "ERROR: " in text else PocError


def _headline(text: str) -> str:
    """The first line only: those after it quote the statement, or a whole row."""
    return re.split(r"(?:ERROR|FATAL): +", text.partition("\n")[0], maxsplit=1)[-1]


def _raise_alone(error: PocError) -> NoReturn:
    """`from None` only hides the driver's error, where a logger or a pickle can still find it."""
    try:
        raise error from None
    finally:
        error.__context__ = None
