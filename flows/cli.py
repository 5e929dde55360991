"""The `poc` command. Each command imports what it needs, so that `--help` is instant."""

import gc
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from poc_core import __version__
from poc_core.errors import ConflictError, InputError, printable
from poc_core.flows import ending
from poc_core.flows.failures import explained, report_unraisable

if TYPE_CHECKING:
    from poc_core.result import Result

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyFile = Annotated[Path, Argument(metavar="STUDY", help="The study's TOML file, or its folder.")]
Out = Annotated[Path | None, Option(help="The output folder. [default: results/NAME beside STUDY]")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a parameter.")
]
Json = Annotated[bool, Option("--json", help="Make standard output JSON alone.")]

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


@app.command()
def run(
    study: StudyFile,
    out: Out = None,
    direct: Annotated[bool, Option("--direct", help="Skip Prefect, and its start-up.")] = False,
    as_json: Json = False,
    settings: Settings = None,
    refresh: Annotated[bool, Option("--full-refresh", help="Ignore cached counts.")] = False,
    dask: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster; `local` starts one.")
    ] = None,
    due: Annotated[
        str | None, Option(metavar="TIME", help="Make it the scheduled run of this time, or `now`.")
    ] = None,
    no_latest: Annotated[
        bool, Option("--no-latest", help="Publish the run, but never as the latest.")
    ] = False,
) -> None:
    """Run a study, and publish its tables and its report."""
    if direct and dask:
        raise InputError("--dask runs through Prefect, so leave out --direct.")
    params = _parameters(settings)
    show = partial(_show_run, as_json=as_json)
    try:
        if direct:
            from poc_core.flows.progress import with_progress
            from poc_core.flows.scheduled import study_at, time_of
            from poc_core.pipeline import run_pipeline
            from poc_core.publishing import Occasion
            from poc_core.runner import Threads

            occasion = Occasion(time_of(due) if due else None, not no_latest)
            loaded = study_at(study, params, occasion.due or datetime.now(UTC), None)
            runner = with_progress(Threads())
            result = run_pipeline(
                loaded, out, runner, refresh=refresh, published=show, occasion=occasion
            )
        else:
            from poc_core.flows.run import run_flow

            folder = str(out) if out else None
            result = run_flow(
                str(study),
                folder,
                params=params,
                refresh=refresh,
                dask=dask,
                published=show,
                due=due,
                latest=not no_latest,
            )
    except ConflictError as error:
        from poc_core.flows import terminal
        from poc_core.results.folder import load

        if error.folder and as_json:
            print(json.dumps(json.loads((error.folder / "manifest.json").read_bytes()), indent=2))
        elif error.folder:
            terminal.show_conflicts(load(error.folder))
        raise
    for line in () if as_json else result.exported:
        print(f"Exported {printable(line)}")


def _show_run(result: "Result", *, as_json: bool) -> None:
    from poc_core.flows import terminal

    if as_json:
        print(json.dumps(result.manifest, indent=2), flush=True)
    else:
        terminal.show_run(result)


@app.command()
def check(study: StudyFile, settings: Settings = None) -> None:
    """Report every problem of a study and its sources. Writes nothing."""
    from poc_core.flows import terminal
    from poc_core.flows.progress import with_progress
    from poc_core.inspection import inspect
    from poc_core.runner import Threads
    from poc_core.study.load import load_study

    result = inspect(load_study(study, _parameters(settings)), with_progress(Threads()))
    terminal.show_check(result)
    if conflict := result.manifest["conflict"]:
        raise ConflictError(conflict)


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to write.")] = Path(),
    example: Annotated[str | None, Option(metavar="NAME", help="Copy this example.")] = None,
    trial: Annotated[str | None, Option(metavar="FILE", help="Randomized records.")] = None,
    registry: Annotated[str | None, Option(metavar="FILE", help="Observational records.")] = None,
    treatment: Annotated[str | None, Option(metavar="COLUMN")] = None,
    outcome: Annotated[str | None, Option(metavar="COLUMN")] = None,
    strata: Annotated[list[str] | None, Option(metavar="COLUMN", help="One or more.")] = None,
    covariates: Annotated[list[str] | None, Option(metavar="COLUMN", help="One or more.")] = None,
    count: Annotated[str | None, Option(metavar="COLUMN", help="In count tables.")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="In a workbook.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="[default: utf-8]")] = None,
    separator: Annotated[str | None, Option(metavar="MARK", help="Such as ' '.")] = None,
    select: Annotated[bool, Option("--select", help="Add a selection of whom to treat.")] = False,
    population: Annotated[str | None, Option(metavar="FILE", help="The units to select.")] = None,
    unit: Annotated[str | None, Option("--id", metavar="COLUMN", help="In the population.")] = None,
    value: Annotated[float | None, Option(min=0, help="Of one unit of the outcome.")] = None,
    cost: Annotated[float | None, Option(min=0, help="Of acting on one unit.")] = None,
    budget: Annotated[float | None, Option(min=0)] = None,
) -> None:
    """Write a study that runs as it is: an example, or one for your files. Never overwrites."""
    from poc_core import scaffold

    if example and not (trial or registry or treatment or outcome or strata or covariates):
        path = scaffold.init_example(folder, example)
    elif treatment and outcome and (trial or registry) and not example:
        terms = unit, value, cost, budget
        selects = select or any(each is not None for each in terms)
        path = scaffold.init_from_files(
            folder,
            trial=trial,
            registry=registry,
            treatment=treatment,
            outcome=outcome,
            strata=strata or [],
            covariates=covariates or [],
            count=count,
            sheet=sheet,
            encoding=encoding,
            separator=separator,
            population=population,
            selection=scaffold.Terms(*terms) if selects else None,
            advise=lambda clue: print(f"Note: {printable(clue)}"),
        )
    else:
        raise InputError(
            "Give --trial or --registry, with --treatment and --outcome; or --example alone, with "
            f"one of: {', '.join(scaffold.example_names())}."
        )
    print(f"Wrote {path}. Read its comments. Next: poc run {path}")


@app.command()
def ask(
    folder: Annotated[Path, Argument(metavar="DIR", help="The output folder of a run.")],
    query: Annotated[str, Argument(metavar="QUERY", help='Such as "P(Y[a] > Y[b])".')],
    as_json: Json = False,
) -> None:
    """Put one more query to a run's counts."""
    from poc_core import api
    from poc_core.flows import terminal

    result = api.ask(folder, query)
    if as_json:
        names = ("rollups", "bounds", "trial_alone", "without_covariates")
        tables = (f'"{name}": {terminal.as_json(result.scan(name).collect())}' for name in names)
        print(f"{{{', '.join(tables)}}}")
    else:
        terminal.show_answers(result)


@app.command()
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
    from poc_core.results.folder import load
    from poc_core.runner import Threads
    from poc_core.stages.selecting.new_units import assigned

    rows = write_table(out, assigned(load(folder), units, Threads(), columns))
    print(f"Wrote the actions of {rows:,} units to {out}.")


@app.command()
def export(
    study: StudyFile,
    out: Out = None,
    run_id: Annotated[
        str | None, Option("--run", metavar="ID", help="[default: the latest]")
    ] = None,
) -> None:
    """Repeat the exports of a finished run."""
    from poc_core.exports import export_run
    from poc_core.results.folder import default_folder, load
    from poc_core.study.load import load_study

    loaded = load_study(study)
    if not loaded.exports:
        raise InputError(f"{study} has no exports. Add a table such as [exports.warehouse].")
    for line in export_run(loaded, load(out or default_folder(loaded), run_id)):
        print(f"Exported {line}")


@app.command()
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


@app.command()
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


@app.command()
def serve(
    study: StudyFile,
    cron: Annotated[str, Option(metavar="EXPR", help='Such as "0 2 * * *".')],
    out: Out = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="[default: UTC]")] = None,
    settings: Settings = None,
) -> None:
    """Run a study on a schedule, as a Prefect deployment."""
    from poc_core.flows.serve import serve_study

    folder = str(out) if out else None
    serve_study(str(study), folder, cron=cron, timezone=timezone, params=_parameters(settings))


@app.command()
def simulate(
    out: Annotated[Path | None, Option(help="Write records, a study and the truth here.")] = None,
    scenario: Annotated[
        Literal["random", "clinic", "offers"], Option(help="With --out.")
    ] = "random",
    treatments: Annotated[int, Option("--treatments", "-m", min=2, max=100)] = 2,
    outcomes: Annotated[int, Option("--outcomes", "-n", min=2, max=100)] = 3,
    query: Annotated[str, Option(help="In levels x1, x2, ... and y1, y2, ...")] = (
        "P(Y[x1] = y1, Y[x2] = y1)"
    ),
    populations: Annotated[int, Option(min=1, max=10**6, help="Without --out.")] = 1000,
    figure: Annotated[Path, Option(help="Without --out: the plot.")] = Path("poc-simulation.png"),
    strata: Annotated[int, Option(min=1, max=10**7, help="With --out.")] = 10,
    trial: Annotated[int | None, Option(min=0, help="With --out: trial records.")] = None,
    registry: Annotated[int | None, Option(min=0, help="With --out: registry records.")] = None,
    layout: Annotated[Literal["parquet", "csv", "counts"], Option("--format")] = "parquet",
    seed: Annotated[int, Option(min=0)] = 0,
    design: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="With --out, any of: waves, clusters, weights, noncompliance, censoring.",
        ),
    ] = None,
    clusters: Annotated[int, Option(min=2, max=10**8, help="With --design clusters.")] = 200,
) -> None:
    """Run Li and Pearl's simulation study; with --out, simulate records whose truth is known."""
    from poc_core.flows import terminal
    from poc_core.simulate import files, paper, scenarios
    from poc_core.simulate.fieldwork import Fieldwork

    if design and out is None:
        raise InputError("--design shapes simulated records, so it needs --out.")
    if out is None:
        study = paper.run_study(treatments, outcomes, query, populations, seed)
        study.draw(figure)
        terminal.show_simulation(study.summary(), f"{query} in {populations:,} populations", figure)
        return
    if scenario == "random":
        chosen = scenarios.random(strata, treatments, outcomes, query, seed)
    else:
        chosen = getattr(scenarios, scenario)(seed)
    fieldwork = Fieldwork.of(design or [], clusters)
    path = files.write(
        chosen, out, trial=trial, registry=registry, layout=layout, seed=seed, fieldwork=fieldwork
    )
    print(f"Wrote simulated records, their truth and {path}. Next: poc run {path}")


def _parameters(settings: list[str] | None) -> dict[str, str]:
    if bad := [setting for setting in settings or () if "=" not in setting]:
        raise InputError(f"--set takes KEY=VALUE, not {bad[0]!r}.")
    return dict(setting.split("=", 1) for setting in settings or ())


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
    # Our stages already use every core, and BLAS's idle threads would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make a million objects that never die. Searching them takes much of a short run.
    gc.set_threshold(200_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may be in a script that it lacks
        sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    _tune_process()
    with _exit_codes():
        app(list(_spread_lists(sys.argv[1:])), prog_name="poc")
