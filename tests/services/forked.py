"""A program in a process of its own, forked from a parent that has done the imports.

A test of how the command starts, or of what it does as it exits, needs `Project.start` instead.
"""

import multiprocessing
import os
import sys
import tempfile
from functools import cache
from importlib.metadata import entry_points
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

_PROGRAMS = entry_points(group="console_scripts")


def users_environment(env=None):
    """With as many threads as a user's command has."""
    return {key: value for key, value in (env or os.environ).items() if key != "POLARS_MAX_THREADS"}


@cache
def warm_parent():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["services.warm"])
    with patch.dict(os.environ, users_environment(), clear=True):
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # Python 3.11 does not pass it on
        forkserver.ensure_running()
    return context


class Forked:
    """The part of `Popen` that `finish` needs. `accident` is called first, in the new process."""

    def __init__(self, words, folder, env=None, accident=None):
        self.outputs = tempfile.TemporaryDirectory(prefix="poc-output-")
        self.paths = [Path(self.outputs.name, name) for name in ("stdout", "stderr")]
        given = words, folder, users_environment(env), self.paths, accident
        self.process = warm_parent().Process(target=_run, args=given)
        self.process.start()

    def communicate(self, timeout):
        self.process.join(timeout)
        with self.outputs:
            return [path.read_text() for path in self.paths]

    def kill(self):
        self.process.kill()

    @property
    def returncode(self):
        return self.process.exitcode


def _run(words, folder, env, paths, accident):
    from prefect.context import refresh_global_settings_context

    for descriptor, path in enumerate(paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    if "--direct" not in words:
        refresh_global_settings_context()
    if accident:
        accident()
    sys.argv = words
    _PROGRAMS[words[0]].load()()
