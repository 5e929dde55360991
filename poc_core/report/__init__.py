"""The report: one HTML file for each run, and the figures that Python users ask for.

`run` and `questions` read a result; `*_words` and `answers` make its sentences; `subgroups` picks
the strata that `forest` plots; `selection`, `plans`, `covariates`, `quality`, `agreement` and
`provenance` are the other sections; `charts` draws, and `page` fills the templates.
"""

from collections.abc import Mapping
from pathlib import Path

from poc_core.model import Floats
from poc_core.report.page import notebook_html, write_report

__all__ = ["draw_simulation", "notebook_html", "write_report"]


def draw_simulation(
    query: str, truth: Floats, ends: Mapping[str, tuple[Floats, Floats]], path: Path
) -> None:
    """Save Figure 1 of Li and Pearl (2024), with a panel for each method's bounds in `ends`."""
    from poc_core.report import figures  # a run has no need to import Matplotlib's axes

    figures.save(figures.simulation(query, truth, ends), path)
