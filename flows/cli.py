"""The `poc` program: its process, its exit codes and the list of its commands."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer
from typer import Option

from poc_core import __version__
from poc_core.errors import printable
from poc_core.flows import ending, process
from poc_core.flows.commands import running, starting, stored
from poc_core.flows.failures import explained, report_unraisable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_LISTS = {("init", "--strata"), ("init", "--covariates"), ("simulate", "--design")}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"poc-core {__version__}")
        raise typer.Exit


@app.callback()
def _poc(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Bound how many a treatment helps or harms, select units, and evaluate plans.

    Exits with 0 on success, 1 if the machine or a service fails, 2 on wrong input, and 3 if the
    trial and the registry conflict or a scheduled run is held.
    """


for _command in (
    *(running.run, running.check, starting.init),
    *(stored.ask, stored.assign, stored.export, stored.diff, stored.accept),
    *(running.serve, starting.simulate),
):
    app.command()(_command)


def _spread_lists(words: list[str]) -> Iterator[str]:
    """`--strata a b` means `--strata a --strata b`."""
    option = ""
    for before, word in zip(["", *words], words, strict=False):
        option = word if word.startswith("-") else option
        if (words[0], option) in _LISTS and option not in (word, before):
            yield option
        yield word


@contextmanager
def _exit_codes() -> Iterator[None]:
    """Our errors, and the machine's, print one message. Only a fault of ours has a traceback."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except SystemExit as end:
        ending.end_with(int(end.code or 0))
    except Exception as error:
        if not (known := explained(error)):
            raise
        with suppress(OSError):  # standard error may be on the disk that is full
            print(f"Error: {printable(str(known))}", file=sys.stderr)
        ending.end_with(known.exit_code)


def _tune_process() -> None:
    ending.skip_teardown()
    ending.end_on_signals()
    sys.unraisablehook = report_unraisable
    process.tune()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may be in a script that it lacks
        sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    _tune_process()
    with _exit_codes():
        app(list(_spread_lists(sys.argv[1:])), prog_name="poc")
