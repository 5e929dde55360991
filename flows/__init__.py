"""The command line, and the pipeline as a Prefect flow: `run_study`."""

import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from poc_core.flows.flow import run_study

__all__ = ["run_study"]

# Prefect reads these when it is imported. The user's own values win.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
    # One write for each task is too slow for a temporary server, which then loses some at exit.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000",
}.items():
    os.environ.setdefault(_name, _value)
if _context := sys.modules.get("prefect.context"):  # it was imported first, and must read again
    _context.refresh_global_settings_context()


def __getattr__(name: str) -> Any:
    """Import Prefect only for those who ask for the flow, since it takes seconds."""
    if name != "run_study":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from poc_core.flows.flow import run_study

    return run_study
