"""The exports that keep many runs, read as the manual says to read them."""

import duckdb
import polars as pl

KINDS = ("postgres", "duckdb", "delta")
DELTA_LATEST = """
SELECT * FROM nightly_{table} WHERE run_id = (
    SELECT run_id FROM nightly_runs WHERE may_be_latest IS NOT false
    ORDER BY coalesce(due_at, started_at) DESC, run_id DESC LIMIT 1)
"""


class Archive:
    def __init__(self, kind, request, folder):
        self.kind, self.folder = kind, folder
        self.export = {"kind": self.kind, "path": str(folder / self.kind)}
        if self.kind == "postgres":
            self.server = request.getfixturevalue("postgres")
            self.export = {"kind": self.kind, "url_env": self.server.url_env}

    def read(self, table):
        if self.kind == "postgres":
            return self.server.read(f"SELECT * FROM nightly_{table}")
        if self.kind == "delta":
            return pl.read_delta(self.folder / "delta" / f"nightly_{table}")
        with duckdb.connect(self.export["path"]) as connection:
            return connection.sql(f"FROM nightly_{table}").pl()

    def runs(self, table="runs"):
        return sorted(set(self.read(table)["run_id"]))

    def latest(self, table="bounds"):
        """The one run that a reader of the latest rows sees."""
        if self.kind != "delta":
            return self.read(f"{table}_latest")["run_id"].unique().item()
        with duckdb.connect() as connection:
            for name in (table, "runs"):
                connection.register(f"nightly_{name}", self.read(name))
            return connection.sql(DELTA_LATEST.format(table=table)).pl()["run_id"].unique().item()
