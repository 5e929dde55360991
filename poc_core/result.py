"""What Python users get back: a finished run that can also draw and display itself."""

from typing import TYPE_CHECKING, Self

from poc_core.results.run import FinishedRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(FinishedRun):
    """Each table is a Polars frame. One that the study does not ask for has no rows."""

    @classmethod
    def of(cls, run: FinishedRun) -> Self:
        return cls(run.manifest, run.folder, run.frames, covariates=run.covariates, rule=run.rule)

    def plot(self, query: str) -> "Figure":
        """The forest plot of a query, action, plan or effect, by its name."""
        from poc_core.report.figures import plot  # the plotting library is slow to import

        return plot(self, query)

    def _repr_html_(self) -> str:
        from poc_core.report import notebook_html

        return notebook_html(self)
