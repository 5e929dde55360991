"""Whose runs a place holds. No study writes over another's, even under the same name."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from poc_core.errors import InputError
from poc_core.study.spec import Study


class Listed(NamedTuple):
    """A run in an export. An export lists them in the order in which they were due."""

    run_id: str
    study: str
    study_id: str | None
    may_be_latest: bool = True
    manifest: str | None = None
    """Read only of runs that have no `study_id`."""


class OtherStudyError(InputError):
    """The place holds another study's runs."""


@dataclass(frozen=True)
class Owner:
    study: Study
    study_id: str | None
    """None if the output folder has only runs of format 1."""
    run_ids: Collection[str]
    """Those in the output folder."""
    keys: dict[str, Any]
    """The study's, as a manifest has them."""

    def claim(self, runs: Sequence[Listed]) -> None:
        if others := {run.study for run in runs} - {self.study.name}:
            raise OtherStudyError(
                f"This place belongs to study {min(others)!r}. Use another `path` or `schema`."
            )
        ids = [run.study_id for run in runs if run.study_id]
        if not runs or self.study_id in ids or (not (ids and self.study_id) and self._made(runs)):
            return
        same = f'put id = "{ids[-1]}" at the top of the study file' if ids else None
        raise OtherStudyError(
            f"This place belongs to another study called {self.study.name!r}. Give this one "
            "another `name`, `path` or `schema`. If both are the same study, "
            f"{same or 'run it once in the output folder that it had'}."
        )

    def _made(self, runs: Sequence[Listed]) -> bool:
        """Where ids cannot tell: by a shared run, or else by the treatment and the outcome."""
        if any(run.run_id in self.run_ids for run in runs):
            return True
        if any(run.study_id for run in runs):
            return False
        manifest = runs[-1].manifest
        return not manifest or _columns(json.loads(manifest)["study"]) == _columns(self.keys)


def _columns(study: dict[str, Any]) -> list[str | None]:
    return [(study.get(key) or {}).get("column") for key in ("treatment", "outcome")]
