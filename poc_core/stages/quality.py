"""How well the sources agree, over all strata."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from poc_core.counts.cells import Counts
from poc_core.errors import listed
from poc_core.inference.examination import Pooled
from poc_core.model import Floats, Status
from poc_core.results.manifest import Quality
from poc_core.stages.blocks import has_blank
from poc_core.stages.check import Checked, fault_text
from poc_core.study.design import Design
from poc_core.tuning import TEST_LEVEL


def assess(
    design: Design,
    checked: Sequence[Checked],
    pooled: Pooled,
    counts: Counts,
    units: Floats,
) -> tuple[Quality, str | None]:
    """The tally, and why there is too much conflict, if there is."""
    status = np.concatenate([block.status for block in checked])
    lacks_arm = np.concatenate([block.lacks_arm for block in checked])
    weights, study = units / units.sum(), design.study
    tally = np.bincount(status, minlength=len(Status))
    trial = counts.units("trial")
    mix = trial / (trial.sum() or 1)
    is_weighted_apart = bool(study.trial and study.registry and not study.population)
    distance = round(float(np.abs(mix - weights).sum()) / 2, 12)
    quality = Quality(
        weighted_by=study.target,
        statuses={each.name: int(tally[each]) for each in Status if tally[each]},
        conflict_share=min(1.0, float(weights[status == Status.conflict].sum())),
        refuted_share=min(1.0, float(weights[status == Status.refuted].sum())),
        p_pooled_conflict=None,
        share_lacking_an_arm=min(1.0, float(weights[lacks_arm].sum())) if study.trial else 0.0,
        trial_share_left_out=min(1.0, float(mix[units == 0].sum())),
        trial_mix_distance=distance if is_weighted_apart else 0.0,
    )
    reason = None
    if study.trial and (study.registry or study.assigned) and pooled.conflict:
        p, cell = pooled.conflict.test()
        quality["p_pooled_conflict"] = p
        if p < TEST_LEVEL:
            reason = f"Over all strata together (p = {p:.2g}), {fault_text(design, cell)}."
    if quality["conflict_share"] > study.max_conflict_share + 1e-12:
        fault = np.concatenate([block.fault for block in checked])
        cell = int(np.bincount(fault + 1, weights * (status == Status.conflict)).argmax()) - 1
        reason = (
            f"{quality['conflict_share']:.0%} of the population is in conflicting strata, and "
            f"max_conflict_share is {study.max_conflict_share:g}. "
            f"Mostly, {fault_text(design, cell)}."
        )
    if reason and study.assigned:
        return quality, (
            f"The records cannot describe one population. {reason} An arm may act on the outcome "
            "other than through the treatment taken, or the samples may be of different people. "
            f"For the effect of assignment alone, make {study.assigned!r} the treatment column."
        )
    if reason:
        return quality, f"The trial and the registry cannot describe one population. {reason}"
    if design.assumed and (code := pooled.refuted(design.assumed.setting.checks)) is not None:
        reason = (
            f"Over all strata together (p < {TEST_LEVEL:g}), the evidence "
            f"{fault_text(design, code)}. Take it out of `assume`."
        )
    return quality, reason


def blank_confounders(design: Design, labels: pl.DataFrame, units: Floats) -> list[str]:
    """A note, if strata with a blank label have widened an answer that adjusts for the strata."""
    study, plans = design.study, design.plans.questions.values() if design.plans else ()
    needed = {column for question in plans for column in question.confounders}
    if design.assumed and design.assumed.setting.unconfounded:
        needed.update(study.strata)
    blank = [
        name for name in study.strata if name in needed and has_blank(study, labels, [name]).any()
    ]
    if not (count := units[has_blank(study, labels, blank)].sum()):
        return []
    return [
        f"{count:,.0f} of {units.sum():,.0f} units are blank in {listed(blank)}, which may hide a "
        "confounder, so they are bounded instead of adjusted for. If a blank is a level like any "
        "other, give it a label under [derive]."
    ]
