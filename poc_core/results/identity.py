"""What tells a study from another of the same name, wherever its folder is moved or copied."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

from poc_core.study.spec import STUDY_ID, Study


def identify(study: Study, inherited: str | None) -> str:
    """The study's `id`, or the one kept beside it, or that of its earlier runs, or a new one."""
    return study.id or _kept(study) or inherited or _new(study)


def keep_beside(study: Study, study_id: str) -> None:
    """So that the id travels with a folder whose results are elsewhere. Only exports need it."""
    if study.exports and not study.id and (path := _path(study)) and not _kept(study):
        with suppress(OSError):  # a folder that cannot be written gives the same new id again
            path.write_text(f"{study_id}\n", encoding="utf-8")


def _path(study: Study) -> Path | None:
    return study.file and study.file.with_name(f"{study.file.stem}.poc-id")


def _kept(study: Study) -> str | None:
    if not (path := _path(study)) or not path.is_file():
        return None
    text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    return text if re.fullmatch(STUDY_ID, text) else None


def _new(study: Study) -> str:
    """Not random, so that a container that starts afresh each night stays one study."""
    place = (study.file or study.folder).resolve()
    sources = [(it.path, it.url_env, it.table) for it in study.sources.values()]
    columns = study.treatment and study.treatment.column, study.outcome.column
    traits = json.dumps([str(place), study.name, columns, sources])
    return hashlib.sha256(traits.encode()).hexdigest()[:16]
