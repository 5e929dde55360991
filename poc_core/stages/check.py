"""Check a block's tables, and publish its counts and its strata."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from poc_core.counts.layout import BLANK
from poc_core.counts.tables import TOLERANCE
from poc_core.inference.assumptions import Assumed
from poc_core.inference.conflict import effect_limits, least_distance
from poc_core.inference.evidence import Evidence, Findings, Samples
from poc_core.inference.examination import Pooled, examine
from poc_core.model import Flags, Ints, Statuses
from poc_core.results.store import Part, Store
from poc_core.schemas.columns import EVIDENCES
from poc_core.schemas.consistency import consistent
from poc_core.stages.blocks import EVIDENCE, Block, parts_of
from poc_core.stages.counted import count_frames
from poc_core.stages.frames import named, status_names
from poc_core.study.design import UNCONFOUNDED, Design


@dataclass(frozen=True)
class Checked:
    findings: list[Findings]
    """For each of the block's `parts`."""
    pooled: list[Pooled]
    status: Statuses
    fault: Ints
    lacks_arm: Flags
    is_unseen: Flags
    parts: dict[str, Part]


def evidence_of(design: Design, samples: Samples, assumed: Assumed) -> Evidence:
    """Pandera's consistency check decides which strata are tested and repaired."""
    tables = samples.entries().tables
    inconsistent = np.zeros(len(tables), dtype=np.bool_)
    if samples.has_both and not tables.layout.k:
        inconsistent = ~np.asarray(consistent(effect_limits(tables)).all(axis=(0, 1)))
        if tolerance := assumed.setting.tolerance:
            inconsistent &= least_distance(tables) > tolerance + TOLERANCE
    findings = examine(samples, assumed, inconsistent, exact=design.alpha is None)
    return Evidence(samples, assumed.setting, findings)


def check_block(
    design: Design,
    store: Store,
    all_units: float,
    all_strata: int,
    given: Findings | None,
    block: Block,
) -> Checked:
    """With covariates the findings are `given`, since the counts alone could mislead."""
    strata, frames, findings, pooled = len(block.counts), {}, [], []
    n_trial, n_registry = (block.counts.totals(role) for role in EVIDENCE)
    lacks_arm, found = np.zeros(strata, dtype=np.bool_), given or Findings.nothing(strata)
    if design.assumed:
        samples = block.samples(design.study)
        frames = count_frames(design.study, block, samples)
        for is_part, assumed in parts_of(design, block.labels):
            part, layout = samples.take(is_part), assumed.setting.layout
            counts = part.entries(pooled=assumed.setting.unconfounded).tables.counts
            outcomes = layout.per_sample(counts[:, :BLANK].sum(axis=1))
            lacks_arm[is_part] = ~outcomes[layout.trial].all(axis=0)
            if given is None:
                evidence = evidence_of(design, part, assumed)
                findings.append(evidence.findings)
                is_pooled = design.alpha is not None and all_strata > 1
                pooled.append(Pooled.of(evidence, assumed, with_assumptions=is_pooled))
                for name in ("status", "p_conflict", "fault"):
                    getattr(found, name)[is_part] = getattr(evidence.findings, name)
    has_trial, has_registry = n_trial > 0, n_registry > 0
    cases = {
        "partial": has_trial & lacks_arm,
        "both": has_trial & has_registry,
        "trial": has_trial,
        "registry": has_registry,
    }
    codes = np.select(
        list(cases.values()), list(map(EVIDENCES.index, cases)), EVIDENCES.index("none")
    )
    is_tested = has_trial & has_registry & bool(design.assumed)
    if design.assumed and design.study.assigned:
        is_tested = has_trial & bool(design.assumed.instrument)
    frames["strata"] = block.labels.with_columns(
        n_trial=n_trial,
        n_registry=n_registry,
        units=block.units.round().astype(np.int64),
        weight=block.units / all_units,
        evidence=named(EVIDENCES, codes),
        status=status_names(found.status),
        p_conflict=pl.Series(np.where(is_tested, found.p_conflict, np.nan), nan_to_null=True),
        detail=named([None, *faults(design)], found.fault + 1),
    )
    parts = {table: store.put(table, block.number, frame) for table, frame in frames.items()}
    return Checked(
        findings, pooled, found.status, found.fault, lacks_arm, ~has_trial & ~has_registry, parts
    )


def faults(design: Design) -> list[str]:
    """What each code of `Findings.fault` stands for."""
    if design.assumed is None:
        return []
    treatment, outcome = map(design.study.variable, design.study.pair)
    outcomes = outcome.labels or ("low", "high")
    cells = [
        f"P(X = {x}, Y = {y}) in the registry exceeds P(Y[{x}] = {y}) in the trial"
        for x, y in product(treatment.labels, outcomes)
    ]
    if design.study.covariates:
        cells[0] = (
            "given the covariates, P(X = x, Y = y) in the registry exceeds P(Y[x] = y) in the trial"
        )
    joint: list[str] = []
    if design.study.assigned:
        samples = "the arms and the registry" if design.study.registry else "the arms"
        cells = [f"{samples} break the instrumental inequality"]
        joint = [UNCONFOUNDED] * design.assumed.setting.unconfounded
    linked = (
        "; ".join(dict.fromkeys([*joint, *(a.text for a in each.assumptions)]))
        for each in design.assumed.linked
    )
    return [*cells, *(f"contradicts the assumption: {text}" for text in (UNCONFOUNDED, *linked))]
