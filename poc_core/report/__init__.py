"""The report: one HTML file for each run."""

from html import escape
from pathlib import Path

from poc_core.results.result import Result


def write_report(result: Result, path: Path) -> None:
    path.write_text(f"<pre>{escape(str(result.rollups))}</pre>", encoding="utf-8")
