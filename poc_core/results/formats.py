"""A stored run is read by its format: an older manifest is brought up to date as it is loaded."""

from collections.abc import Callable
from datetime import date, datetime
from typing import Any, cast

from poc_core.results.gathering import gathering_of
from poc_core.results.manifest import FORMAT_VERSION, Manifest
from poc_core.study.spec import (
    Action,
    Graph,
    Outcome,
    Registry,
    Section,
    Selection,
    Source,
    Study,
    Table,
    Treatment,
    Trial,
)

Json = dict[str, Any]

_SECTIONS: dict[str, type[Section]] = {
    "treatment": Treatment,
    "outcome": Outcome,
    "trial": Trial,
    "registry": Registry,
    "population": Source,
    "selection": Selection,
    "graph": Graph,
}


_TYPES: dict[str, type[date]] = {"date": date, "datetime": datetime}


def migrated(manifest: Json) -> Manifest:
    """With the current format's keys. `format_version` still says how the tables were written."""
    for version in range(manifest["format_version"], FORMAT_VERSION):
        manifest = _MIGRATIONS[version](manifest)
    return cast(Manifest, manifest)


def _from_format_1(manifest: Json) -> Json:
    roles = (role for role in ("population", "registry", "trial") if manifest["study"][role])
    unmeasured = dict.fromkeys(("refuted_share", "trial_share_left_out", "trial_mix_distance"))
    quality = manifest["quality"] | unmeasured | {"weighted_by": next(roles)}
    if plans := manifest["identification"]:
        plans = plans | {"is_probability": plans["quantity"].startswith("the probability that ")}
    design = gathering_of(stored_study(cast(Manifest, manifest)), {})
    if selection := manifest["selection"]:
        limits = {key: manifest["study"]["selection"][key] for key in ("budget", "max_units")}
        selection = selection | limits | {"holdout": 0, "why": None, "sql": None}
    return manifest | {
        "selection": selection,
        "quality": quality,
        "identification": plans,
        "design": design,
        "models": None,
        "kinds": {},
        "tipping": {},
        "parameter_types": {},
        "overlap": [],
        "takers": {},
        "study_id": None,
        "held": None,
        "accepted_at": None,
        "may_be_latest": True,
        "due_at": manifest["started_at"],
        "changes": None,
    }


_MIGRATIONS: dict[int, Callable[[Json], Json]] = {1: _from_format_1}


def stored_study(manifest: Manifest) -> Study:
    """The study as it ran. It passed the checks of its day, so today's are not put to it."""
    keys: Json = manifest["study"] | {"exports": {}}
    for name, kind in manifest.get("parameter_types", {}).items():
        keys["params"] = keys["params"] | {name: _TYPES[kind].fromisoformat(keys["params"][name])}
    if span := keys["outcome"]["range"]:
        keys["outcome"] = keys["outcome"] | {"range": tuple(span)}
    if selection := keys["selection"]:
        actions = {name: Action.model_construct(**it) for name, it in selection["actions"].items()}
        keys["selection"] = selection | {"actions": actions}
    for role in ("trial", "registry", "population"):
        if keys[role] and isinstance(keys[role]["id"], str):
            keys[role] = keys[role] | {"id": [keys[role]["id"]]}
        if tables := keys[role] and keys[role].get("tables"):
            keys[role] = keys[role] | {"tables": {n: Table(**it) for n, it in tables.items()}}
    keys |= {at: kind.model_construct(**keys[at]) for at, kind in _SECTIONS.items() if keys[at]}
    return Study.model_construct(**keys)
