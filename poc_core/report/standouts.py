"""Which subgroups differ from the whole by more than the luckiest of so many would by chance."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, Self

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

    def is_beyond(self, side: Side) -> pl.Expr:
        """Whether a row stands out from the whole population's, which is `beside` it."""
        sign, near, far = _ENDS[side]
        whole_near, whole_far = pl.col(f"{near} of all"), pl.col(f"{far} of all")
        # A range that is only narrower than the whole's is neither high nor low. Where missing
        # records have stretched the whole's, its near end says nothing, and the far one must do.
        reaches = sign * pl.col(far) >= sign * whole_far - _ROUNDING
        is_stretched = pl.col("unknown_share of all") > _LITTLE_UNKNOWN
        bar = pl.when(is_stretched).then(whole_far).otherwise(whole_near)
        own = self.stretch * (whole_near - pl.col(f"ci_{near} of all"))
        lead = sign * (pl.col(near) - bar) - (self._margin(side) ** 2 + own * own).sqrt()
        return reaches & (lead.fill_nan(None) > _ROUNDING * whole_near.abs().clip(1))

    def beyond(self, rows: pl.DataFrame, side: Side, wholes: pl.DataFrame) -> pl.DataFrame:
        """The rows that stand out from their question's row in `wholes`, the best first."""
        found = beside(rows.lazy(), wholes).filter(self.is_beyond(side))
        best_first = found.sort(self.merit(side), descending=True, maintain_order=True)
        return best_first.select(rows.columns).collect()

    def _margin(self, side: Side) -> pl.Expr:
        """The lopsided part of a score interval grows with the square of its critical value."""
        _, near, far = _ENDS[side]
        inner, outer = ((pl.col(end) - pl.col(f"ci_{end}")).abs() for end in (near, far))
        lopsided = (inner - outer).fill_nan(0).clip(0)
        return self.stretch * (inner + (self.stretch - 1) * lopsided)


def beside(rows: pl.LazyFrame, wholes: pl.DataFrame) -> pl.LazyFrame:
    """The rows of the questions in `wholes`, each with the whole population's answer."""
    return rows.join(wholes.lazy(), on="query", suffix=" of all", maintain_order="left")


def may_stand_out(wholes: pl.DataFrame) -> pl.Expr:
    """A first test that needs no join: the plain interval must be past some question's whole."""
    lowest, highest = wholes.select(pl.min("lower"), pl.max("upper")).row(0)
    return (pl.col("ci_lower") > pl.lit(lowest)) | (pl.col("ci_upper") < pl.lit(highest))
