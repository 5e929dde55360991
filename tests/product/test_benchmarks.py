"""The benchmarks are too slow to run here, but they must keep up with the package's names."""

from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_benchmark_can_be_imported(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    names = [path.stem for path in (ROOT / "benchmarks").glob("[a-z]*.py")]
    assert "whole_run" in names
    lacking = set()
    for name in names:
        try:
            import_module(f"benchmarks.{name}")
        except ModuleNotFoundError as error:
            lacking.add(error.name)
    assert lacking <= {"zepid"}  # a peer, which only the benchmarks' environment has
