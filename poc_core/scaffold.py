"""`poc init`: writes a study that runs as it is, from an example or from the user's files."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from textwrap import wrap
from typing import TYPE_CHECKING, Any

from poc_core.errors import InputError, listed, printable, suggest
from poc_core.model import Role, Variable
from poc_core.quoting import as_toml

if TYPE_CHECKING:
    from poc_core.records.survey import Survey

STUDY_FILE = "study.toml"

Location = str | os.PathLike[str]

_CONTROL = r"(?i)placebo|controls?|none|untreated|usual[ _-]?care|no[ _-]treatment"
_SUCCESS = r"(?i)cured|recovered|improved|success|alive|survived"
_NO_AND_YES = (("0", "1"), ("no", "yes"), ("n", "y"))
"""As match keys, in which false and true are 0 and 1."""


@dataclass(frozen=True)
class Terms:
    """What a new study's selection is to say."""

    id: str | None = None
    value: float | None = None
    cost: float | None = None
    budget: float | None = None


def example_names() -> list[str]:
    examples = files("poc_core.examples").iterdir()
    return sorted(folder.name for folder in examples if (folder / STUDY_FILE).is_file())


def init_example(folder: Location, name: str) -> Path:
    """Copy an example's study and data into `folder`. Returns the study file."""
    if name not in example_names():
        raise InputError(f"There is no example {name!r}. {suggest(name, example_names())}")
    entries = (files("poc_core.examples") / name).iterdir()
    return _write(Path(folder), {e.name: e.read_bytes() for e in entries if e.is_file()})


def init_from_files(
    folder: Location,
    *,
    trial: Location | None = None,
    registry: Location | None = None,
    treatment: str,
    outcome: str,
    strata: Sequence[str] = (),
    covariates: Sequence[str] = (),
    count: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    population: Location | None = None,
    selection: Terms | None = None,
    advise: Callable[[str], None] = lambda _: None,
) -> Path:
    """Write a study into `folder`, with the levels that the files hold. Returns the study file.

    `advise` hears of each column that predicts the arm, as the study's comments do.
    """
    from poc_core.records.survey import survey
    from poc_core.study.labels import keys_of

    folder = Path(folder)
    _refuse_to_overwrite(folder, [STUDY_FILE])
    named = [treatment, outcome, *strata, *covariates]
    if len(set(keys_of(named))) < len(named):
        raise InputError(
            f"The treatment, outcome, strata and covariates must all differ: {listed(named)}."
        )
    given = {"count": count, "sheet": sheet, "encoding": encoding, "separator": separator}
    options = {key: value for key, value in given.items() if value}
    paths: dict[Role, Location | None] = {"trial": trial, "registry": registry}
    sources = {role: {"path": os.fspath(path), **options} for role, path in paths.items() if path}
    if not sources:
        raise InputError("Name the records with --trial, --registry or both.")
    found = survey(sources, treatment, outcome, strata, covariates)
    for clue in found.clues:
        advise(clue)
    lines = list(_study(found, strata, covariates, folder))
    if population:
        lines += ["[population]  # whom the answers are for"]
        lines += [f"path = {as_toml(_seen_from(folder, os.fspath(population)))}"]
        lines += [
            f"id = {as_toml(selection.id)}\n" if selection and selection.id else '# id = "unit"\n'
        ]
    elif selection and selection.id:
        raise InputError("--id names a column of the population, so give --population too.")
    lines += _selection(found, selection) if selection else []
    return _write(folder, {STUDY_FILE: "\n".join(lines).encode()})


def _refuse_to_overwrite(folder: Path, names: Sequence[str]) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder to write the study into.")
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(f"{folder} already has {listed(taken)}. Name another folder.")


def _write(folder: Path, contents: Mapping[str, bytes]) -> Path:
    _refuse_to_overwrite(folder, sorted(contents))
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        with (folder / name).open("xb") as file:
            file.write(content)
    return folder / STUDY_FILE


def _study(
    found: "Survey", strata: Sequence[str], covariates: Sequence[str], folder: Path
) -> Iterator[str]:
    yield "# `poc check study.toml` checks the records, and `poc run study.toml` gives the answers."
    yield "\n# Every combination of these columns gets its own answers."
    yield f"strata = {as_toml(list(strata))}"
    yield "# What else was known of each unit before treatment. These narrow the answers."
    yield f"covariates = {as_toml(list(covariates))}"
    yield "confidence = 0.95\n"
    yield f"[treatment]\ncolumn = {as_toml(found.treatment.name)}"
    yield f"levels = {as_toml(found.treatment.labels)}\n"
    yield f"[outcome]\ncolumn = {as_toml(found.outcome.name)}"
    if found.outcome.range:
        yield "# The least and the greatest value seen. Widen them to what is possible."
        yield f"range = {as_toml([int(end) for end in found.outcome.range])}\n"
    else:
        yield "# Put these in order, from worst to best, before you use < or > in a query."
        yield f"levels = {as_toml(found.outcome.labels)}\n"
    yield "# New columns, in SQL. They may be used as strata.\n# [derive]"
    yield "# age_band = \"CASE WHEN age < 65 THEN 'under 65' WHEN age >= 65 THEN '65+' END\"\n"
    for role, source in found.sources.items():
        for clue in found.clues if role == "trial" else ():
            yield from (f"# {line}" for line in wrap(printable(clue), 98, break_on_hyphens=False))
        yield from _source(role, source, found.outcome.name, folder)
    yield "# X is the treatment taken, Y the outcome seen, and Y[x] the outcome under treatment x."
    yield "[queries]"
    yield from _queries(found)
    yield ""


def _source(role: Role, source: Mapping[str, Any], outcome: str, folder: Path) -> Iterator[str]:
    how = "was randomized" if role == "trial" else "was chosen, not randomized"
    yield f"[{role}]  # the treatment {how}"
    for key, value in {**source, "path": _seen_from(folder, source["path"])}.items():
        yield f"{key} = {as_toml(value)}"
    if "count" not in source:
        yield '# count = "n"  # if each row stands for several units'
        yield '# id = "patient"  # to check that no unit has two rows'
    if role == "trial":
        yield '# randomized_by = ["wave"]  # what allocation depended on; [] if on nothing'
    yield '# cluster = "household"  # if units come in groups'
    yield '# weight = "sampling_weight"  # in a survey'
    yield "# Nothing tells a missing code, such as 9 or -99, from a real value. List any here,"
    yield "# and take them out of `levels` or `range`."
    yield f"# na = {{ {as_toml(outcome)} = [-99] }}"
    yield '# where = "age >= 18"\n'


def _seen_from(folder: Path, path: str) -> str:
    if "://" in path or Path(path).is_absolute() or path.startswith("~"):
        return path
    if Path(path).resolve().drive != folder.resolve().drive:  # no relative path joins two drives
        return Path(path).resolve().as_posix()
    return Path(os.path.relpath(path, folder.resolve())).as_posix()


def _queries(found: "Survey") -> Iterator[str]:
    """Contrasts, if the labels say what to compare. None depends on the order of the levels."""
    control, target = _named(found.treatment, _CONTROL, 0), _named(found.outcome, _SUCCESS, 1)
    unknown = {"CONTROL": "which arm is the control"} if control is None else {}
    if found.outcome.range:
        yield '# The mean outcome if everyone had each treatment.\n"mean_{x}" = "E(Y[{x}])"'
    elif unknown or target is None:
        yield '# Each outcome\'s share under each treatment.\n"share_{x}" = "P(Y[{x}] = *)"'
        unknown |= {"TARGET": "which outcome is the target"} if target is None else {}
    if unknown:
        yield f"\n# The labels do not say {' or '.join(unknown.values())}."
        yield f"# Below, put a level in place of {' and '.join(unknown)}, and uncomment."
    arms = [arm for arm in map(_quoted, found.treatment.labels) if arm != control]
    x, suffix = (arms[0], "") if len(arms) == 1 else ("{x}", "_{x}")
    for name, meaning, query in _contrasts(found, x, control or "CONTROL", target or "TARGET"):
        key = as_toml(name + suffix) if suffix else name
        yield f"# {meaning}\n{'# ' * bool(unknown)}{key} = {as_toml(query)}"


def _contrasts(found: "Survey", x: str, other: str, y: str) -> Iterator[tuple[str, str, str]]:
    """Each query's name, meaning and text."""
    if found.outcome.range:
        yield (
            "effect",
            f"The mean under {x}, less that under {other}.",
            f"E(Y[{x}]) - E(Y[{other}])",
        )
        return
    yield "pns", f"Who would have {y} under {x}, and not under {other}.", f"PNS({x}, {other}, {y})"
    yield "reverse", "For whom it is the other way round.", f"PNS({other}, {x}, {y})"
    yield "effect", "The difference between the two.", f"P(Y[{x}] = {y}) - P(Y[{other}] = {y})"
    if "registry" in found.sources:
        meaning = f"Of those with {x} and {y}, who would not have had {y} under {other}."
        yield "pn", meaning, f"PN({x}, {other}, {y})"
        meaning = f"Of those with {other} and without {y}, who would have had it under {x}."
        yield "ps", meaning, f"PS({x}, {other}, {y})"


def _selection(found: "Survey", terms: Terms) -> Iterator[str]:
    control, target = _named(found.treatment, _CONTROL, 0), _named(found.outcome, _SUCCESS, 1)
    is_known = control and (found.outcome.range or target)
    y, x = f" = {target or 'TARGET'}" * (not found.outcome.range), control or "CONTROL"
    gain = "{0}(Y[{{x}}]{1}) - {0}(Y[{2}]{1})".format("P" if y else "E", y, x)
    budget = "# budget = 1000" if terms.budget is None else f"budget = {terms.budget:.15g}"
    lines = ["[selection]", f"{budget}  # the most that the costs may add up to"]
    lines += ["# holdout = 0.1  # random actions, so that the next run has a trial"]
    lines += ["# subgroups = 8  # with covariates: act on a rule that a person can read"]
    lines += ["[selection.actions]  # `scale` is the outcome's worth. It and `cost` may be SQL."]
    amounts = (
        f"scale = {1 if terms.value is None else terms.value:.15g}, cost = {terms.cost or 0:.15g}"
    )
    for label in (label for label in found.treatment.labels if _quoted(label) != control):
        own = as_toml(gain.replace("{x}", _quoted(label), 1))
        lines.append(f"{as_toml(f'give_{label}')} = {{ gain = {own}, {amounts} }}")
    if not is_known:
        yield "# Put levels in place of the capitals, drop the control's action, and uncomment."
    yield from (line if is_known or line[0] == "#" else f"# {line}" for line in lines)
    yield ""


def _named(variable: Variable, pattern: str, place: int) -> str | None:
    """The one level that says what it is, quoted. Of just no and yes, it is the one at `place`."""
    if variable.keys in _NO_AND_YES:
        return _quoted(variable.labels[place])
    fitting = [label for label in variable.labels if re.fullmatch(pattern, label)]
    return _quoted(fitting[0]) if len(fitting) == 1 else None


def _quoted(label: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", label) + "'"
