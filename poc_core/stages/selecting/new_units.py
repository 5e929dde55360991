"""`poc assign`: a stored run's rule, applied to units that it never saw."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import polars as pl

from poc_core.errors import InputError
from poc_core.model import Role
from poc_core.records import count_records
from poc_core.records.cleaning.binding import bind
from poc_core.records.recipe import recipe_for
from poc_core.records.units import ROW
from poc_core.results.formats import stored_study
from poc_core.results.run import FinishedRun
from poc_core.results.store import Store
from poc_core.runner import Runner
from poc_core.schemas.tables import published_id
from poc_core.stages.selecting.assignments import Assigner
from poc_core.stages.selecting.rule import FILE, Rule
from poc_core.stages.selecting.spool import candidates_in
from poc_core.study.design import compile_study
from poc_core.study.labels import key_of, keys_of
from poc_core.study.spec import Source, Study


def assigned(
    run: FinishedRun, units: object, runner: Runner, id: list[str] | None
) -> Iterator[pl.DataFrame]:
    """In batches, in the order of the units. They are all checked before the first."""
    rule, is_file = _rule_of(run), isinstance(units, str | PathLike)
    study = _with_population(run, [fspath(units)] if isinstance(units, str | PathLike) else [], id)
    design, kinds = compile_study(study, is_stored=True), rule.coding.kinds if rule.coding else {}
    assert design.campaign
    assert study.population
    frames: dict[Role, object] = {} if is_file else {"population": units}
    tally = count_records(
        study, {"population": []}, runner=runner, frames=frames, keep_rows=False, kinds=kinds
    )
    names = run.manifest["strata"]
    labels = tally.labels.rename(dict(zip(study.strata, names, strict=True)))
    known = pl.Series(tally.counts.ids).replace_strict(
        rule.ids, np.arange(len(rule.ids)), default=-1
    )
    store = Store(None, names, published_id(study.population.id or [ROW], names))
    assigner = Assigner(design.campaign, rule.allotment, rule.scoring.bars, labels, store)
    for part in tally.population:
        for each, ids in candidates_in(part, tally.counts.ids, rule.coding):
            menus = rule.scoring.menus(
                design, replace(each, stratum=known.to_numpy()[each.stratum])
            )
            yield store.checked("assignments", assigner.rows(menus, ids, each.stratum))


def _rule_of(run: FinishedRun) -> Rule:
    if run.rule:
        return run.rule  # type: ignore[no-any-return]
    if not run.manifest["selection"]:
        raise InputError("This run has no [selection], so it has no rule to apply.")
    if run.manifest["status"] != "ok":
        raise InputError("This run has too much conflict to act on. It is kept to inspect.")
    if (path := run.own_folder / FILE).is_file():
        return Rule.load(path)
    if run.manifest["format_version"] == 1:
        raise InputError("A run of format 1 did not keep its rule. Run the study again.")
    raise InputError(
        "This run's models came from an estimator of your own, so its rule was not stored. "
        "Pass the result that `poc.run` returns."
    )


def _with_population(run: FinishedRun, path: list[str], id: list[str] | None) -> Study:
    """The new units are read as the run's population was, or else as its target."""
    study = stored_study(run.manifest)
    assert study.selection
    old = study.sources[study.target]
    kept = {"rename", "na", "derive"} | (
        {"id", "where", "sheet", "encoding", "separator"} if study.population else set()
    )
    keys = {key: getattr(old, key) for key in kept} | {"path": path} | ({"id": id} if id else {})
    if old.tables:  # whose `na` may name columns that only the query reads
        read = keys_of(bind(recipe_for(study, study.target, []), ()).lacking)
        read += keys_of([*old.rename, *old.derive, *study.derive])
        keys["na"] = {name: blanks for name, blanks in old.na.items() if key_of(name) in read}
    selection = study.selection.model_copy(update={"compare": {}})
    asked: dict[str, object] = {
        "queries": {},
        "graph": None,
        "plans": {},
        "effects": {},
        "selection": selection,
    }
    outcome = study.outcome.model_copy(update={"better": None})
    return study.model_copy(
        update={
            "population": Source.model_validate(keys),
            "folder": Path.cwd(),
            "outcome": outcome,
            **asked,
        }
    )
