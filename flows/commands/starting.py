"""The commands that write a study to start from: init and simulate."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from poc_core.errors import InputError, printable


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
    from poc_core.flows.printing import say, show_table
    from poc_core.simulate import files, paper, scenarios
    from poc_core.simulate.fieldwork import Fieldwork

    if design and out is None:
        raise InputError("--design shapes simulated records, so it needs --out.")
    if out is None:
        study = paper.run_study(treatments, outcomes, query, populations, seed)
        study.draw(figure)
        rows = [(name, f"{wide:.4f}", f"{ok:.1%}") for name, wide, ok in study.summary().rows()]
        title = f"Simulated: {query} in {populations:,} populations"
        show_table(title, ["method", "mean width", "truths inside"], rows)
        say(f"Figure: {figure}")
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
