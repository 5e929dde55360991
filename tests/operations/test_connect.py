"""A driver's errors become ours, of the right kind and without the password."""

import pytest
from services import free_port
from services.postgres import PASSWORD

from poc_core.errors import InputError, ServiceError
from poc_core.extras import require
from poc_core.postgres import connect


@pytest.mark.parametrize(
    ("address", "kind", "reason"),
    [
        ("postgresql://poc:{secret}-x@127.0.0.1:{port}/postgres", InputError, "password is wrong"),
        ("postgresql://poc:{secret}@127.0.0.1:{port}/absent", InputError, "no such database"),
        ("postgresql://poc:{secret}%zz@127.0.0.1:{port}/postgres", InputError, "malformed"),
        ("postgresql://127.0.0.1:{secret}/postgres", InputError, "malformed"),
        ("postgresql+psycopg://poc:{secret}@127.0.0.1:{port}/postgres", InputError, "malformed"),
        ("postgresql://poc:{secret}@127.0.0.1:{closed}/postgres", ServiceError, "not answer"),
    ],
)
def test_a_failed_connection_shows_no_password(postgres_server, monkeypatch, address, kind, reason):
    url = address.format(secret=PASSWORD, port=postgres_server.port, closed=free_port())
    monkeypatch.setenv("URL", url)
    with pytest.raises(kind, match=reason) as caught, connect("URL"):
        pass
    assert PASSWORD not in repr(caught.value)
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)


def test_an_address_given_as_the_variables_name_is_not_shown(postgres):
    with pytest.raises(InputError, match="name of an environment") as caught, connect(postgres.url):
        pass
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize(
    ("query", "kind", "reason"),
    [
        ("SELECT * FROM absent", InputError, 'says: relation "absent" does not exist$'),
        ("SELECT 1 / (900000 - n) FROM generate_series(1, 900000) n", InputError, "by zero"),
        ("SELECT pg_terminate_backend(pg_backend_pid())", ServiceError, "connection"),
    ],
)
def test_errors_of_a_statement_are_told_apart(postgres, query, kind, reason):
    def stream():
        with connect(postgres.url_env) as connection, connection.cursor() as cursor:
            cursor.execute(query)
            return list(cursor.fetch_record_batch())

    with pytest.raises(kind, match=reason) as caught:
        stream()
    assert caught.value.__context__ is None


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(InputError, match=r'pip install "\.\[delta\]"'):
        require("not_installed", "delta")
