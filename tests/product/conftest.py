import sys
from dataclasses import dataclass

import pytest

from poc_core.flows import cli


@dataclass
class Finished:
    code: int
    out: str
    err: str


@pytest.fixture
def poc_command(monkeypatch, capsys, tmp_path):
    """Runs `poc` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_tune_process", lambda: None)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["poc", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return Finished(stop.value.code, *capsys.readouterr())

    return run
