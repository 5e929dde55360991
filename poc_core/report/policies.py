"""A selection's total gain: against other policies, and at other budgets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.patches import Polygon

from poc_core.report.answers import answer_cell, quoted
from poc_core.report.charts import Axis, Chart
from poc_core.report.formats import NUMBER, Cell, Format, Table, clipped, label
from poc_core.report.marks import BLUE, INK, PALE, strokes
from poc_core.report.run import LONGEST_NAME, Ends, Run
from poc_core.report.verdicts import VERDICTS, verdict_on
from poc_core.results.manifest import SelectionSummary
from poc_core.study.selection import SELECTION

MOST_ROWS, MOST_TOLD = 200, 3


@dataclass(frozen=True)
class PolicyTotal:
    name: str
    units: int
    cost: float
    gain: Ends
    apart: Ends | None = None
    """Its gain less the selection's. Format 1 has none."""

    @classmethod
    def of(cls, name: str, row: Any, apart: Any = None) -> "PolicyTotal":
        gain = Ends.of(row)
        assert gain
        return cls(name, row["units"], row["cost"], gain, apart and Ends.of(apart))


@dataclass
class Policies:
    run: Run
    summary: SelectionSummary

    @cached_property
    def ours(self) -> PolicyTotal:
        return PolicyTotal.of(SELECTION, self.summary["total"])

    @cached_property
    def others(self) -> list[PolicyTotal]:
        """The study's own comparisons first, and then the single actions from the best."""
        rows = self.run.result.scan("policies").filter(pl.col("policy") != SELECTION).collect()
        if rows.is_empty():
            single = self.summary["best_single_action"]
            return [PolicyTotal.of(single["action"], single)]
        apart = {row["policy"]: row for row in rows.drop_nulls("against").to_dicts()}
        own = rows.filter(pl.col("against").is_null()).to_dicts()
        found = (PolicyTotal.of(row["policy"], row, apart[row["policy"]]) for row in own)
        return sorted(found, key=lambda it: (not self._is_compared(it), -it.gain.lower))

    @property
    def keep_to_limits(self) -> bool:
        return "policies" in self.run.result.tables

    @cached_property
    def written(self) -> Format:
        """With the decimals that the smallest total needs, so that all are written alike."""
        totals = (each.gain for each in (self.ours, *self.others))
        formats = (self.run.money.fitted(ends.ci_lower, ends.ci_upper) for ends in totals)
        return max(formats, key=lambda each: each.decimals)

    def cost(self, amount: float) -> str:
        if amount >= 1 and round(amount, 2) % 1:
            return replace(NUMBER, decimals=2)(amount) + self.run.money.unit
        return NUMBER.plain(round(amount) if amount >= 1 else amount) + self.run.money.unit

    def result(self, ends: Ends) -> Markup:
        """Such as "a net loss of about -5"."""
        kind = "gain" if ends.lower > 0 else "loss" if ends.upper < 0 else "result"
        return Markup("a net {} of {}").format(kind, quoted(self.run, ends, self.written))

    def alternatives(self) -> list[Markup]:
        """A sentence on the study's own comparisons, and one on the best single action."""
        compared = [each for each in self.others if self._is_compared(each)]
        single = self.others[len(compared)]
        told = [(Markup("The policy {}").format(label(it.name)), it) for it in compared[:MOST_TOLD]]
        lead = Markup("Giving only {}, the best single action, without choosing whom")
        return [self._against(*each) for each in (*told, (lead.format(label(single.name)), single))]

    def table(self) -> Table:
        rows = [self._row("The selection", self.ours)]
        for each in self.others[:MOST_ROWS]:
            name = clipped(each.name, LONGEST_NAME)
            rows.append(self._row(name if self._is_compared(each) else f"Only {name}", each))
        return rows

    def _row(self, name: str, policy: PolicyTotal) -> dict[str, Cell | str]:
        row: dict[str, Cell | str] = {
            "Policy": name,
            f"{self.run.nouns.heading} acted on": NUMBER.cell(policy.units),
            "Cost": Cell(self.cost(policy.cost), policy.cost),
            "Net gain": answer_cell(self.run, policy.gain, self.written),
            "Verdict": VERDICTS[verdict_on(policy.gain)] if policy.units else "",
        }
        if self.keep_to_limits:
            row["Against the selection"] = answer_cell(self.run, policy.apart, self.written)
        return row

    def curve(self) -> tuple[Chart, str] | None:
        """The net gain by what is spent, or by the units selected if all is free; and which."""
        rows = self.run.result.scan("gain_curve").collect()
        if len(rows) < 2:
            return None
        is_paid = rows["cost"].n_unique() > 1
        along, at = ("cost", self.ours.cost) if is_paid else ("units", self.ours.units)
        points = rows.sort(along)[along, "lower", "upper", "ci_lower", "ci_upper"].to_numpy().T
        x, lower, upper, least, most = np.pad(points, ((0, 0), (not self.summary["holdout"], 0)))
        y, around = Axis.around([least.min(), most.max()], self.written), [*x, *x[::-1]]
        marks = [
            Polygon(np.column_stack([around, [*least, *most[::-1]]]), fc=PALE, lw=0),
            Polygon(np.column_stack([around, [*lower, *upper[::-1]]]), fc=BLUE, ec=BLUE, lw=2),
            strokes([((at, y.start), (at, y.stop))], INK, 1.2, dashed=True),
        ]
        name = f"{self.run.nouns.heading} selected"
        if is_paid:
            name = f"Spent, in{self.run.money.unit}" if self.run.study.money else "Spent"
        return Chart(Axis.around([0, x[-1]], NUMBER), y, marks), name

    def _is_compared(self, policy: PolicyTotal) -> bool:
        assert self.run.study.selection
        return policy.name in self.run.study.selection.compare

    def _against(self, lead: Markup, other: PolicyTotal) -> Markup:
        if not other.units:
            return Markup("{} would reach nobody within the limits.").format(lead)
        cost = f" at a cost of {self.cost(other.cost)}" if other.cost else ""
        reach = self.run.nouns.count(other.units) + cost
        said = Markup("{} ({}) would make {}.").format(lead, reach, self.result(other.gain))
        if not (other.apart and self.ours.units):
            return said
        if other.apart.ci_lower == other.apart.ci_upper == 0:
            return said + " That is the same as the selection."
        gap = quoted(self.run, -other.apart, replace(self.written, signed=False))
        ends = {
            "loses": Markup(" The selection does better, by {}.").format(gap),
            "gains": Markup(" <strong>That is better than the selection.</strong>"),
        }
        return said + ends.get(verdict_on(other.apart), " The data cannot say which is better.")
