"""Which subgroups differ from the whole by more than the luckiest of so many would by chance."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal, Self

import polars as pl

Side = Literal["high", "low"]

_ROUNDING, _LITTLE_UNKNOWN = 1e-9, 0.01
_ENDS = {"high": (1, "lower", "upper"), "low": (-1, "upper", "lower")}
"""A subgroup is high by where its range starts, and low by where it ends."""


@dataclass(frozen=True)
class Bonferroni:
    stretch: float
    """How much wider an interval must be, to hold for all comparisons at once (Bonferroni)."""

    @classmethod
    def of(cls, alpha: float | None, comparisons: int) -> Self:
        if alpha is None:
            return cls(1)
        quantile = NormalDist().inv_cdf
        return cls(quantile(alpha / 2 / max(comparisons, 1)) / quantile(alpha / 2))

    def merit(self, side: Side) -> pl.Expr:
        """Ranks the rows without favouring the small ones for their noise. More is further out."""
        sign, near, _ = _ENDS[side]
        return (sign * pl.col(near) - self._margin(side)).fill_nan(None)

    def beyond(self, rows: pl.DataFrame, side: Side, whole: Mapping[str, Any]) -> pl.DataFrame:
        """The rows of one question that stand out from its `whole` population, the best first."""
        sign, near, far = _ENDS[side]
        if whole[near] is None:
            return rows.clear()
        # A range that is only narrower than the whole's is neither high nor low. Where missing
        # records have stretched the whole's, its near end says nothing, and the far one must do.
        rows = rows.filter(sign * pl.col(far) >= sign * whole[far] - _ROUNDING)
        bar = whole[far] if whole["unknown_share"] > _LITTLE_UNKNOWN else whole[near]
        own = self.stretch * (whole[near] - whole[f"ci_{near}"])
        lead = sign * (pl.col(near) - bar) - (self._margin(side) ** 2 + own * own).sqrt()
        found = rows.filter(lead.fill_nan(None) > _ROUNDING * max(1, abs(whole[near])))
        return found.sort(self.merit(side), descending=True, maintain_order=True)

    def _margin(self, side: Side) -> pl.Expr:
        """The lopsided part of a score interval grows with the square of its critical value."""
        _, near, far = _ENDS[side]
        inner, outer = ((pl.col(end) - pl.col(f"ci_{end}")).abs() for end in (near, far))
        lopsided = (inner - outer).fill_nan(0).clip(0)
        return self.stretch * (inner + (self.stretch - 1) * lopsided)
