"""The design that a run assumed: as the manifest holds it, and in plain text for its readers."""

from collections.abc import Iterator, Mapping
from math import log1p

import numpy as np

from poc_core.counts.cells import BUCKETS, Cells
from poc_core.errors import listed
from poc_core.model import Codes, Role
from poc_core.results.manifest import Allocation, Clusters, FollowUp, Gathering, Manifest
from poc_core.study.spec import Study

_BEYOND_COUNTING = 5000
"""Fewer clusters than this almost never fill every bucket."""


def gathering_of(study: Study, cells: Mapping[Role, Cells]) -> Gathering:
    outcome, follow_up = study.outcome, None
    if outcome.time and outcome.horizon:
        follow_up = FollowUp(
            time=outcome.time, horizon=outcome.horizon, censoring=outcome.censoring
        )
    return Gathering(
        allocation=_allocation(study),
        assigned=study.trial.assigned if study.trial else None,
        clusters={
            role: Clusters(columns=study.sources[role].cluster, about=_about(its.cluster))
            for role, its in cells.items()
            if its.cluster is not None
        },
        weights={role: source.weight for role, source in study.sources.items() if source.weight},
        follow_up=follow_up,
    )


def _allocation(study: Study) -> Allocation | None:
    if study.trial is None:
        return None
    if study.trial.propensity:
        return Allocation(given="propensity", columns=[study.trial.propensity])
    if study.trial.randomized_by is None:
        return Allocation(given="strata", columns=study.strata)
    return Allocation(given="randomized_by", columns=study.trial.randomized_by)


def _about(buckets: Codes) -> int | None:
    """How many clusters fill as many buckets on average, to two digits."""
    filled = np.count_nonzero(np.bincount(buckets)) / BUCKETS
    return None if filled == 1 else round(float(f"{-BUCKETS * log1p(-filled):.2g}"))


def described(manifest: Manifest, stratum: str = "stratum") -> dict[str, str]:
    """A clause for each part of the design, also where it is the default."""
    design, clauses = manifest["design"], {}
    if allocation := design["allocation"]:
        clauses["Allocation"] = _allocation_clause(allocation, stratum)
        clauses["Compliance"] = (
            f"the arm {design['assigned']!r} acts only through the treatment taken"
            if design["assigned"]
            else "full compliance"
        )
    weights = (f"the {role} is weighted by {name!r}" for role, name in design["weights"].items())
    return clauses | {
        "Units": ", and ".join(_unit_clauses(manifest)),
        "Weights": ", and ".join(weights) or "no sampling weights",
        "Follow-up": _follow_up_clause(manifest),
    }


def _allocation_clause(allocation: Allocation, stratum: str) -> str:
    columns = listed(allocation["columns"])
    if allocation["given"] == "propensity":
        return f"each unit's chance of its arm is in {columns}"
    if not columns:
        return "one allocation for all units"
    if allocation["given"] == "strata":
        return f"one allocation within each {stratum}"
    return f"allocation depends only on {columns}"


def _unit_clauses(manifest: Manifest) -> Iterator[str]:
    clustered = manifest["design"]["clusters"]
    if not clustered:
        yield "independent units"
        return
    for role in (role for role in manifest["sources"] if role != "population"):
        if clusters := clustered.get(role):
            many = f"about {n:,}" if (n := clusters["about"]) else f"over {_BEYOND_COUNTING:,}"
            yield f"the {role} has {many} clusters by {listed(clusters['columns'])}"
        else:
            yield f"the {role} has independent units"


def _follow_up_clause(manifest: Manifest) -> str:
    if not (follow_up := manifest["design"]["follow_up"]):
        return "no censoring"
    horizon = f"{follow_up['time']!r} = {follow_up['horizon']:,.12g}"
    return f"the outcome at {horizon}, with {follow_up['censoring']} censoring"


def lacking_an_arm(study: Study) -> str:
    """What such strata cost, and the way out if there may be one."""
    allocation = _allocation(study)
    can_close = study.strata and study.confidence and not study.is_unconfounded
    if can_close and study.chances_known:
        return "That widens their own bounds; a query's roll-ups only if they lack every arm."
    if can_close and allocation and allocation["given"] == "strata":
        return (
            "That widens the roll-ups. If every unit had the same chance of each arm, "
            "`randomized_by = []` in [trial] may close the gap."
        )
    return "That widens the roll-ups." if study.strata else "That widens the bounds."


def blanks_fate(manifest: Manifest) -> str:
    """What became of the units that the manifest counts as blank."""
    return "left out" if manifest["study"]["missing"] == "drop" else "which widen the bounds"


def censored_fate(manifest: Manifest) -> str:
    follow_up = manifest["design"]["follow_up"]
    is_estimated = follow_up and follow_up["censoring"] == "independent"
    return "taken to fare like those followed for longer" if is_estimated else blanks_fate(manifest)


def own_mix(manifest: Manifest) -> str | None:
    """What the trial alone has its own mix of, if it is not for the same units as the answer."""
    if manifest["study"].get("covariates") and "population" not in manifest["sources"]:
        return "covariates"
    return "strata" if manifest["quality"]["trial_mix_distance"] else None


def without_covariates(study: Study) -> str:
    """How to read the answers that ignore the covariates."""
    if study.registry and study.is_unconfounded:
        return (
            "Without the covariates, the answer is not adjusted for them. It shows how much they "
            "confound, and is not one to act on."
        )
    if len(study.sources) > 1:
        return (
            "Without the covariates, the sources are taken to have the same mix of them. If they "
            "do not, that answer is wrong or in conflict; the one with them does not need this."
        )
    if study.missing == "drop" or study.outcome.censoring == "independent":
        return (
            "Without the covariates, outcomes are taken to be lost at random whatever the "
            "covariates. If they are not, that answer is wrong."
        )
    return "Both answers hold. Covariates narrow an answer as far as they predict the outcome."
