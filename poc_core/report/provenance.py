"""What was run, on what. Only named settings appear, so no address or database query can."""

from datetime import datetime
from itertools import islice

from poc_core.report.formats import NUMBER, Table, clipped
from poc_core.report.run import LONGEST_NAME, Run

MOST_INPUTS = 200


def started(run: Run) -> str:
    return f"{datetime.fromisoformat(run.manifest['started_at']):%Y-%m-%d %H:%M} UTC"


def inputs(run: Run) -> Table:
    return [
        {
            "Source": each["source"],
            "Input": clipped(each["path"], 2 * LONGEST_NAME),
            "Rows": NUMBER.cell(each["rows"]),
            "Counts": "reused from an earlier run" if each["reused"] else "read in this run",
        }
        for each in run.manifest["inputs"][:MOST_INPUTS]
    ]


def definitions(run: Run) -> Table:
    study = run.study
    actions = study.selection.actions if study.selection else {}
    kinds = {
        "query": study.queries,
        "action's gain": {name: action.gain for name, action in actions.items()},
        "policy": study.selection.compare if study.selection else {},
        "plan": study.plans,
        "effect": study.effects,
    }
    written = ((kind, *each) for kind, texts in kinds.items() for each in texts.items())
    return [
        {"Name": clipped(name, LONGEST_NAME), "Kind": kind, "Text": clipped(text, 2000)}
        for kind, name, text in islice(written, MOST_INPUTS)
    ]


def settings(run: Run) -> dict[str, str]:
    study = run.study
    found = {
        "Study": study.name,
        "Run": run.manifest["run_id"],
        "Started": started(run),
        "Version": f"poc-core {run.manifest['version']}",
        "Treatment": _variable(run, study.treatment.column) if study.treatment else "",
        "Outcome": _variable(run, study.outcome.column),
        "Utilities": ", ".join(f"{k} = {v:g}" for k, v in (study.outcome.utility or {}).items()),
        "Subgroups by": ", ".join(study.strata),
        "Covariates": ", ".join(study.covariates),
        "Confidence": run.level or "none: the tables are taken as exact",
        "Method": study.method if study.treatment else "",
        "Blanks": "widen the ranges" if study.missing == "bound" else "those records are dropped",
        "Assumptions": "; ".join(study.assume),
        "Parameters": ", ".join(f"{name} = {value}" for name, value in study.params.items()),
    }
    found |= {f"Derived: {name}": sql for name, sql in study.derive.items()}
    for role, source in study.sources.items():
        found |= {f"Derived in the {role}: {name}": sql for name, sql in source.derive.items()}
        found[f"Filter on the {role}"] = source.where or ""
    return {name: clipped(text, 2000) for name, text in found.items() if text}


def _variable(run: Run, column: str) -> str:
    variable = run.study.variable(column)
    values = "from {:g} to {:g}".format(*variable.range) if variable.range else None
    return f"{variable.name}: {values or ', '.join(variable.labels)}"
