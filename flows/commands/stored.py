"""The commands that work on a stored run: ask, assign, export, diff and accept."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from poc_core.errors import InputError, printable
from poc_core.flows.commands.options import Json, Out, StudyFile


def ask(
    folder: Annotated[Path, Argument(metavar="DIR", help="The output folder of a run.")],
    query: Annotated[str, Argument(metavar="QUERY", help='Such as "P(Y[a] > Y[b])".')],
    as_json: Json = False,
) -> None:
    """Put one more query to a run's counts."""
    from poc_core import api
    from poc_core.flows import terminal
    from poc_core.flows.progress import with_progress
    from poc_core.runner import Threads

    result = api.asked(api.load(folder), query, with_progress(Threads()))
    if as_json:
        names = ("rollups", "bounds", "trial_alone", "without_covariates")
        tables = (f'"{name}": {terminal.as_json(result.scan(name).collect())}' for name in names)
        print(f"{{{', '.join(tables)}}}")
    else:
        terminal.show_answers(result)


def assign(
    folder: Annotated[Path, Argument(metavar="RESULTS", help="The output folder of a run.")],
    units: Annotated[str, Argument(metavar="FILE", help="New units, in any format that is read.")],
    out: Annotated[Path, Option(metavar="FILE", help="A new .parquet or .csv file.")],
    columns: Annotated[
        list[str] | None, Option("--id", metavar="COLUMN", help="[default: the population's]")
    ] = None,
) -> None:
    """Give new units their actions by a run's rule, at that run's threshold."""
    from poc_core.exports.single import write_table
    from poc_core.flows.progress import with_progress
    from poc_core.results.folder import load
    from poc_core.runner import Threads
    from poc_core.stages.selecting.new_units import assigned

    rows = write_table(out, assigned(load(folder), units, with_progress(Threads()), columns))
    print(f"Wrote the actions of {rows:,} units to {out}.")


def export(
    study: StudyFile,
    out: Out = None,
    run_id: Annotated[
        str | None, Option("--run", metavar="ID", help="[default: the latest]")
    ] = None,
) -> None:
    """Repeat the exports of a finished run."""
    from poc_core.exports import export_run
    from poc_core.flows.progress import with_progress
    from poc_core.results.folder import default_folder, load
    from poc_core.runner import Threads
    from poc_core.study.load import load_study

    loaded = load_study(study)
    if not loaded.exports:
        raise InputError(f"{study} has no exports. Add a table such as [exports.warehouse].")
    work = partial(export_run, loaded, load(out or default_folder(loaded), run_id))
    for line in with_progress(Threads()).call("export", work):
        print(f"Exported {printable(line)}")


def diff(
    folder: Annotated[Path, Argument(metavar="RESULTS", help="An output folder.")],
    runs: Annotated[
        list[str] | None,
        Argument(metavar="[OLD_RUN NEW_RUN]", help="One alone is compared with the run before it."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Say what changed between two runs; by default, the last two good ones."""
    from poc_core.flows.diff import show_diff

    show_diff(folder, runs or [], as_json=as_json)


def accept(
    study: StudyFile,
    out: Out = None,
    run_id: Annotated[
        str | None, Option("--run", metavar="ID", help="[default: the last that was due]")
    ] = None,
) -> None:
    """Accept a run that was held for a fall in rows, and export it."""
    from poc_core import publishing
    from poc_core.results.folder import default_folder
    from poc_core.study.load import load_study

    loaded = load_study(study)
    accepted = publishing.accept(loaded, out or default_folder(loaded), run_id)
    print(f"Accepted run {accepted.manifest['run_id']}")
    for line in accepted.exported:
        print(f"Exported {printable(line)}")
