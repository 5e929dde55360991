"""How well the sources agree, over all strata."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from poc_core.inference.conflict import LEVEL
from poc_core.model import Counts, Ints, Status
from poc_core.results.manifest import Quality
from poc_core.stages.blocks import used, weighing_source
from poc_core.stages.check import Checked, faults
from poc_core.study.design import Design


def assess(
    design: Design, checked: Sequence[Checked], counts: Counts, units: Ints
) -> tuple[Quality, str | None]:
    """The tally, and why there is too much conflict, if there is."""
    status = np.concatenate([block.findings.status for block in checked])
    lacks_arm = np.concatenate([block.lacks_arm for block in checked])
    weights, study = units / max(units.sum(), 1), design.study
    tally = np.bincount(status, minlength=len(Status))
    trial = used(study, counts).totals("trial")
    mix = trial / max(trial.sum(), 1)
    is_weighted_apart = bool(study.trial and study.registry and not study.population)
    distance = round(float(np.abs(mix - weights).sum()) / 2, 12)
    quality = Quality(
        weighted_by=weighing_source(study),
        statuses={each.name: int(tally[each]) for each in Status if tally[each]},
        conflict_share=min(1.0, float(weights[status == Status.conflict].sum())),
        refuted_share=min(1.0, float(weights[status == Status.refuted].sum())),
        p_pooled_conflict=None,
        share_lacking_an_arm=min(1.0, float(weights[lacks_arm].sum())) if study.trial else 0.0,
        trial_share_left_out=min(1.0, float(mix[units == 0].sum())),
        trial_mix_distance=distance if is_weighted_apart else 0.0,
    )
    reason = None
    if study.trial and study.registry and design.setting:
        p, cell = reduce(add, (block.pooled for block in checked if block.pooled)).test()
        quality["p_pooled_conflict"] = p
        if p < LEVEL:
            reason = f"Over all strata together (p = {p:.2g}), {faults(design)[cell]}."
    if quality["conflict_share"] > study.max_conflict_share + 1e-12:
        fault = np.concatenate([block.findings.fault for block in checked])
        cell = int(np.bincount(fault + 1, weights * (status == Status.conflict)).argmax()) - 1
        reason = (
            f"{quality['conflict_share']:.0%} of the population is in conflicting strata, and "
            f"max_conflict_share is {study.max_conflict_share:g}. Mostly, {faults(design)[cell]}."
        )
    return (
        quality,
        reason and f"The trial and the registry cannot describe one population. {reason}",
    )
