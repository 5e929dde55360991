"""Who follows a flow run from its own process. It is no parameter, since Prefect stores those."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from prefect import get_run_logger

from poc_core.flows.failures import tell_in_full
from poc_core.flows.progress import with_progress
from poc_core.result import Result
from poc_core.runner import Runner


class Audience:
    """That of a deployment, or of the user's own flow. `poc run` has one that shows more."""

    def watch(self, runner: Runner) -> Runner:
        return with_progress(runner, get_run_logger().info)

    def published(self, result: Result) -> None:
        """The answers exist. The exports are still to come."""

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around the pipeline, which goes on without the server."""
        try:
            yield
        except Exception as error:
            tell_in_full(error)
            raise


_audience: ContextVar[Audience | None] = ContextVar("audience", default=None)


def current_audience() -> Audience:
    # Read here and not in the flow, which `serve` pickles with every global that it names.
    return _audience.get() or Audience()


@contextmanager
def followed_by(audience: Audience) -> Iterator[None]:
    token = _audience.set(audience)
    try:
        yield
    finally:
        _audience.reset(token)
