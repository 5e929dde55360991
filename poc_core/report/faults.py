"""Why a stratum was repaired or has no answer, in words, with the two figures that disagree."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import polars as pl
from markupsafe import Markup

from poc_core.report.agreement import cells_of, scale_of
from poc_core.report.formats import Format
from poc_core.report.query_words import level
from poc_core.report.questions import assumption, ordered_pairs
from poc_core.report.run import Run
from poc_core.study.spec import is_unconfounded

Cells = list[dict[str, Any]]

_ASSUMPTION = "contradicts the assumption: "


@dataclass(frozen=True)
class Faults:
    run: Run
    flagged: pl.DataFrame
    """Rows of `strata`."""

    def reason(self, stratum: dict[str, Any]) -> Markup:
        detail, cells = stratum["detail"] or "", self._cells.get(stratum["stratum_id"], [])
        if detail.startswith(_ASSUMPTION):
            return self._contradiction(detail.removeprefix(_ASSUMPTION), cells)
        if self.run.study.assigned:
            return Markup("The samples differ by more than the treatments taken can explain.")
        worst = max(cells, key=lambda cell: cell["floor"] - cell["most"], default=None)
        if worst is None or worst["floor"] <= worst["most"]:
            return Markup("Some outcome is commoner in the registry than the trial allows.")
        return self._excess(worst)

    @cached_property
    def _cells(self) -> dict[int, Cells]:
        """With covariates or arms that only assign, the plain counts are not what was compared."""
        study = self.run.study
        if study.assigned or study.covariates or not study.treatment:
            return {}
        cells = cells_of(self.run, self.flagged).partition_by("stratum_id", as_dict=True)
        return {key[0]: rows.to_dicts() for key, rows in cells.items()}

    def _excess(self, cell: dict[str, Any]) -> Markup:
        run, treatment = self.run, self._treatment(cell)
        if run.study.outcome.range:
            is_high = cell["outcome"] == "high"
            figures = [cell[end] if is_high else 1 - cell[end] for end in ("floor", "most")]
            say = Markup("By the registry, {} would be at {} {} under {}, but the trial found {}.")
            must, found = self._figures(*figures)
            return say.format(
                self._what(cell), "least" if is_high else "most", must, treatment, found
            )
        must, found = self._figures(cell["floor"], cell["most"])
        return Markup(
            "In the registry, {} of all {} received {} and had the outcome {}. At least as many "
            "should have it when all receive {}, but the trial found {}{}."
        ).format(
            must, run.nouns.many, treatment, level(run.study.outcome.column, cell["outcome"]),
            treatment, "at most " * (cell["most"] > cell["least"] + 1e-12), found,
        )  # fmt: skip

    def _contradiction(self, texts: str, cells: Cells) -> Markup:
        named = [
            text for text in self.run.study.assume if text.strip().casefold() in texts.casefold()
        ]
        clauses = Markup("; ").join(assumption(self.run, text) for text in named)
        said = Markup("The data go against the assumption that {}.").format(clauses or "was made")
        gaps = [gap for text in named for gap in self._gaps(text, cells)]
        size, figures = max(gaps, default=(0, Markup()))
        return said + " " + figures if size > 1e-12 else said

    def _gaps(self, text: str, cells: Cells) -> Iterator[tuple[float, Markup]]:
        """Each pair of figures that an assumption ties together, and how far they break it."""
        arms = dict[str, Cells]()
        for cell in cells:
            arms.setdefault(cell["treatment"], []).append(cell)
        if is_unconfounded(text):
            for arm in arms.values():
                yield from self._sources_apart(arm)
            return
        for pair in ordered_pairs(self.run, text):
            if set(pair) <= set(arms):
                yield from self._order_broken(*(arms[name][::-1] for name in pair))

    def _sources_apart(self, arm: Cells) -> Iterator[tuple[float, Markup]]:
        takers = sum(cell["registry"] for cell in arm)
        for cell in arm[bool(self.run.study.outcome.range) :] if takers else ():
            trial, registry = cell["trial"], cell["registry"] / takers
            say = Markup("Under {}, {} was {} in the trial and {} in the registry.")
            figures = self._figures(trial, registry)
            yield (
                abs(trial - registry),
                say.format(self._treatment(cell), self._what(cell), *figures),
            )

    def _order_broken(self, high: Cells, low: Cells) -> Iterator[tuple[float, Markup]]:
        """From the top outcome down, the arm that is assumed `high` must not fall behind."""
        tails = (accumulate(cell["trial"] for cell in arm[:-1]) for arm in (high, low))
        say = Markup("In the trial, {}{} was {} under {} and {} under {}.")
        for at, (above, below) in enumerate(zip(*tails, strict=True)):
            beyond = Markup(" or one nearer to {}").format(self._outcome(high[0])) if at else ""
            first, second = self._figures(above, below)
            arms = first, self._treatment(high[0]), second, self._treatment(low[0])
            yield below - above, say.format(self._what(high[at]), beyond, *arms)

    def _figures(self, *shares: float) -> list[str]:
        """With enough decimals to tell them apart."""
        low, high, written = scale_of(self.run)
        values = [round(low + share * (high - low), 12) for share in shares]
        fitted: Format = written.fitted(min(values), max(values))
        return [*map(fitted, values)]

    def _what(self, cell: dict[str, Any]) -> Markup:
        if self.run.study.outcome.range:
            return Markup("the average <bdi>{}</bdi>").format(self.run.study.outcome.column)
        return Markup("the share with the outcome {}").format(self._outcome(cell))

    def _outcome(self, cell: dict[str, Any]) -> Markup:
        return level(self.run.study.outcome.column, cell["outcome"])

    def _treatment(self, cell: dict[str, Any]) -> Markup:
        return level(self.run.study.pair[0], cell["treatment"])
