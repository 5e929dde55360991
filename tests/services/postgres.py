"""A PostgreSQL server. `postgres` gives each test its own database."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest
from adbc_driver_postgresql import dbapi

from services import free_port, program

PASSWORD = "planted-Pa55word"


class Server:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.programs = Path(program("initdb", *debian)).resolve().parent
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self.user:
            shutil.chown(folder, self.user)
        (folder / "password").write_text(PASSWORD)
        self._run("initdb", "-U", "poc", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8",
                  "--locale=C", "--no-sync")  # fmt: skip

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -c fsync=off"
        self._run("pg_ctl", "start", "-t", "180", "-l", "log", "-o", options)

    def stop(self):
        """Stop as a crash would: at once, with no word to the clients."""
        self._run("pg_ctl", "stop", "-m", "immediate")

    def url(self, database="postgres"):
        return f"postgresql://poc:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def _run(self, name, *arguments):
        command = [self.programs / name, "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL
        )


@dataclass
class Database:
    server: Server
    url: str
    url_env: str = "POC_TEST_POSTGRES"

    def execute(self, *statements):
        with dbapi.connect(self.url, autocommit=True) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def read(self, query):
        return self.read_all(query)[0]

    def read_all(self, *queries):
        with dbapi.connect(self.url) as connection, connection.cursor() as cursor:
            return [pl.DataFrame(cursor.execute(query).fetch_arrow_table()) for query in queries]

    def write(self, table, frame):
        with dbapi.connect(self.url, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(table, frame.to_arrow(), mode="create_append")


@contextmanager
def running_server():
    # Not under pytest's own folder, which the server's user may not enter.
    with tempfile.TemporaryDirectory(prefix="poc-postgres-") as folder:
        server = Server(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    with running_server() as server:
        yield server


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    """An empty database, whose address is in the variable that its `url_env` names."""
    name = f"test_{secrets.token_hex(4)}"
    Database(postgres_server, postgres_server.url()).execute(f"CREATE DATABASE {name}")
    database = Database(postgres_server, postgres_server.url(name))
    monkeypatch.setenv(database.url_env, database.url)
    return database
