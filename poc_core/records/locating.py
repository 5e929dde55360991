"""From a source's keys to its parts: a frame, files, a query's result or a database."""

from functools import partial
from pathlib import Path

from poc_core.errors import InputError
from poc_core.records.cache.copying import copy_of
from poc_core.records.readers.frames import frame_parts
from poc_core.records.recipe import Recipe
from poc_core.records.sources.located import Located
from poc_core.records.sources.parts import file_parts
from poc_core.runner import Runner, Threads
from poc_core.study.spec import Study


def locate(
    study: Study,
    recipe: Recipe,
    frame: object = None,
    lake: Path | None = None,
    runner: Runner | None = None,
    *,
    refresh: bool = False,
) -> Located:
    source, runner = recipe.source, runner or Threads()
    if frame is not None:
        return Located(frame_parts(frame))
    if source.tables:
        from poc_core.records.tables.result import query_result  # sqlglot is slow to import

        return query_result(study, recipe, lake, runner, refresh=refresh)
    if source.url_env:
        from poc_core.records.readers.database import DatabasePart

        part = DatabasePart(source, study.params)
        if recipe.role == "population" and source.id and study.selection:
            return runner.call("copy", partial(copy_of, part, recipe, lake))
        return Located([part])
    if not source.path:
        raise InputError(
            "say where the records are, with `path`, `tables` or `url_env`, or pass a frame."
        )
    return Located(*file_parts(study, source, lake))
