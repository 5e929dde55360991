"""Runs that meet an accident, each in a process of its own."""

import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path

from adbc_driver_manager.dbapi import Connection, Cursor

from poc_core.flows.cli import main

_IMPORTS = [
    *("adbc_driver_postgresql.dbapi", "pandas", "pytest", "scipy.linalg"),
    *(
        "poc_core.pipeline",
        "poc_core.flows.cli",
        "poc_core.flows.progress",
        "poc_core.flows.terminal",
    ),
]
_CHANGES = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink")


def exit_code(accident, *arguments):
    context = multiprocessing.get_context("forkserver")  # pays for the imports only once
    context.set_forkserver_preload(_IMPORTS)
    process = context.Process(target=accident, args=(dict(os.environ), *arguments))
    process.start()
    process.join(300)
    process.kill()
    return process.exitcode


def killed(environment, study, moment, diary):
    """SIGKILL at the numbered moment. A moment is the eve of any change to a file or a table."""
    moments = []

    def reach(name):
        moments.append(name)
        if len(moments) - 1 == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_audit(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in _CHANGES) and str(study.parent) in str(arguments):
            reach(f"{event} {arguments[event == 'os.rename']}")

    def around(method):
        def watched(*arguments, **options):
            reach(f"before {method.__name__}")
            method(*arguments, **options)
            reach(f"after {method.__name__}")

        return watched

    sys.addaudithook(on_audit)
    Cursor.adbc_ingest, Connection.commit = around(Cursor.adbc_ingest), around(Connection.commit)
    try:
        _run(environment, study)
    finally:
        Path(diary).write_text("\n".join(moments))


def out_of_space(environment, study, most_bytes):
    """The kernel refuses to let any file grow past `most_bytes`."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    _run(environment, study)


def _run(environment, study):
    os.environ.update(environment)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    sys.argv = ["poc", "run", str(study), "--direct"]
    main()
