"""`poc run`: the flow, with a server to record it and without Prefect's own output.

Nothing slow is imported here before the temporary server has been started.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poc_core.flows.temporary import temporary_server

if TYPE_CHECKING:
    from poc_core.result import Result
    from poc_core.study.spec import Study

_RETRY_DELAYS = (1, 3)
"""Short, since someone is watching."""


def run_flow(
    study: str,
    out: str | None,
    *,
    params: dict[str, str],
    published: Callable[["Result"], None],
    **options: Any,
) -> "Result":
    """`published` is called as soon as there are answers. The options are the flow's."""
    with ExitStack() as stack:
        own = None if os.environ.get("PREFECT_API_URL") else stack.enter_context(temporary_server())
        from poc_core.flows.scheduled import study_at

        loaded = study_at(study, params, datetime.now(UTC), None)  # a typo waits for no server
        from poc_core.flows.server import is_configured

        if own and is_configured():  # in a profile
            own.stop()
            own = None
        elif own:
            own.go_on()
        from poc_core.flows.attended import attended
        from poc_core.flows.flow import run_study

        if own:
            _warm_up(loaded)
        with attended(own, published):
            path = str(Path(study).absolute())
            result: Result = run_study(path, out, params, retry_delays=_RETRY_DELAYS, **options)
    return result


def _warm_up(study: "Study") -> None:
    """What the run would load on the way is loaded while the server starts."""
    from poc_core.jit import load_compiler

    load_compiler()
    import_module("fastapi.encoders")  # with which Prefect writes the flow's parameters
    if study.report:
        import_module("poc_core.report")
