"""Covariates: what they changed, how well the models fit, and whom each sample stands for."""

from dataclasses import dataclass

import polars as pl

from poc_core.report.answers import STATUSES, answer_cell
from poc_core.report.formats import NUMBER, SHARE, Format, Table, clipped
from poc_core.report.run import LONGEST_NAME, Ends, Run
from poc_core.report.topic import Topic
from poc_core.results.gathering import without_covariates

MOST_ROWS = 200

BALANCED = 0.1
"""The customary limit of a standardized difference."""

_DIFFERENCE = Format(signed=True, decimals=2)


@dataclass(frozen=True)
class CovariatesSection:
    run: Run
    topics: list[Topic]

    @property
    def meaning(self) -> str:
        return without_covariates(self.run.study)

    def comparison(self) -> Table:
        rows = self.run.scan("without_covariates").filter(by="").collect()
        plain = {row["query"]: row for row in rows.iter_rows(named=True)}
        return [
            {"Question": clipped(topic.name, LONGEST_NAME)}
            | {
                heading: answer_cell(
                    self.run, Ends.of(row), topic.wording.format, STATUSES[row["status"]]
                )
                for heading, row in (("With", topic.answer), ("Without", plain[topic.name]))
            }
            for topic in self.topics
            if topic.name in plain and topic.table == "bounds"
        ]

    def models(self) -> Table:
        return [
            {
                "Predicts": clipped(model, LONGEST_NAME),
                "Records": NUMBER.cell(records),
                "Loss": loss,
                "Held out": written.cell(held_out),
                "A constant's": written.cell(constant),
                "Less by": SHARE.cell(
                    round(1 - held_out / constant, 3) if constant > 1e-9 else None
                ),
            }
            for model, records, loss, held_out, constant in self._rows("models")
            .head(MOST_ROWS)
            .rows()
            for written in [NUMBER.fitted(constant, constant)]
        ]

    def balance(self) -> Table:
        """The worst after weighting come first."""
        rows = self._rows("balance").sort(
            -pl.col("after").abs(), nulls_last=True, maintain_order=True
        )
        return [
            {
                "Covariate": clipped(name if level is None else f"{name}: {level}", LONGEST_NAME),
                "Sample": clipped(sample, LONGEST_NAME),
                "Before": _DIFFERENCE.cell(before and round(before, 2)),
                "After": _DIFFERENCE.cell(after and round(after, 2)),
            }
            for name, level, sample, before, after in rows.head(MOST_ROWS).rows()
        ]

    def unbalanced(self) -> tuple[int, ...]:
        """How many differences are beyond the limit, before weighting and after."""
        return (
            self._rows("balance").select((pl.col("before", "after").abs() > BALANCED).sum()).row(0)
        )

    def overlap(self) -> Table:
        return [
            {
                "Sample": clipped(each["sample"], LONGEST_NAME),
                f"{self.run.nouns.heading} that it cannot speak for": SHARE.cell(each["share"]),
                "What sets them apart most": each["who"] or "",
            }
            for each in self.run.manifest["overlap"]
            if each["share"]
        ]

    def _rows(self, table: str) -> pl.DataFrame:
        return self.run.result.scan(table).collect()
