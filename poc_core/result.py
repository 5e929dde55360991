"""What Python users get back: a finished run that can also draw and display itself."""

from typing import TYPE_CHECKING, Self

from poc_core.results.run import FinishedRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(FinishedRun):
    """A run's tables, each a Polars frame. One that the study does not ask for has no rows.

    Attributes:
        rollups: The answers for the whole population, where `by` is "", and for its groups.
        bounds: The answers for each stratum.
        tables: The names of all the tables that the run made. Each is an attribute.
        manifest: What was read, assumed and found, as a dict.
        folder: The output folder, or None for a result in memory.

    Example:
        >>> result = poc.load("results")
        >>> surely_helped = result.scan("bounds").filter(pl.col("ci_lower") > 0).collect()
    """

    @classmethod
    def of(cls, run: FinishedRun) -> Self:
        return cls(run.manifest, run.folder, run.frames, covariates=run.covariates, rule=run.rule)

    def plot(self, query: str) -> "Figure":
        """Draw a forest plot of one question's bounds and intervals.

        Args:
            query: The name of a query, an action, a plan or an effect.

        Returns:
            A Matplotlib figure.

        Example:
            >>> poc.load("results").plot("helped").savefig("helped.png")
        """
        from poc_core.report.figures import plot  # the plotting library is slow to import

        return plot(self, query)

    def _repr_html_(self) -> str:
        from poc_core.report import notebook_html

        return notebook_html(self)
