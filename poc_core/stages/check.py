"""Check a block's tables, and publish its counts and its strata."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from poc_core.counts.entries import Entries
from poc_core.counts.tables import TOLERANCE
from poc_core.inference.assumptions import Assumed
from poc_core.inference.conflict import Excess, effect_limits, least_distance
from poc_core.inference.evidence import Evidence, Findings, Samples
from poc_core.inference.examination import Pooled, examine, judged
from poc_core.inference.listed import ListedCells
from poc_core.model import Flags, Ints, Status, Statuses, sums
from poc_core.results.store import Part, Store
from poc_core.schemas.columns import EVIDENCES
from poc_core.schemas.consistency import consistent
from poc_core.stages.blocks import EVIDENCE, Block, parts_of
from poc_core.stages.counted import count_frames
from poc_core.stages.frames import named, status_names
from poc_core.study.design import Design
from poc_core.study.queries.merged import merged_setting
from poc_core.study.spec import UNCONFOUNDED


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
    if design.is_listed:
        findings, _ = _examine(design, samples, assumed, with_assumptions=False)
        return Evidence(samples, assumed.setting, findings)
    tables = samples.entries().tables if samples.has_both and not assumed.setting.k else None
    inconsistent = np.zeros(len(samples.entries().tables), dtype=np.bool_)
    if tables is not None:
        inconsistent = ~np.asarray(consistent(effect_limits(tables)).all(axis=(0, 1)))
        if tolerance := assumed.setting.tolerance:
            inconsistent &= least_distance(tables) > tolerance + TOLERANCE
    findings = examine(samples, assumed, inconsistent, exact=design.alpha is None)
    return Evidence(samples, assumed.setting, findings)


def _examine(
    design: Design, samples: Samples, assumed: Assumed, *, with_assumptions: bool
) -> tuple[Findings, Pooled]:
    """`with_assumptions` says whether those are tested over all strata too."""
    if not design.is_listed:
        evidence = evidence_of(design, samples, assumed)
        return evidence.findings, Pooled.of(evidence, assumed, with_assumptions=with_assumptions)
    findings, excess = Findings.nothing(len(samples.counts)), None
    if samples.has_both:
        findings, excess = _listed_conflicts(design, samples, assumed.setting.tolerance)
    if not assumed.linked:
        return findings, Pooled(excess, None, [])
    merging, fewer = merged_setting(assumed.setting, keeps_arms=design.study.chances_known)
    samples = replace(samples, counts=merging.applied(samples.counts, samples.pair))
    evidence = evidence_of(replace(design, may_merge=False), samples, fewer)
    status, beyond = evidence.findings.status, evidence.findings.fault - fewer.setting.checks
    is_worse = (beyond >= 0) & (status > findings.status)
    findings.status[is_worse] = status[is_worse]
    findings.fault[is_worse] = assumed.setting.checks + beyond[is_worse]
    np.maximum(status, findings.status, out=status)
    pooled = Pooled.of(evidence, fewer, with_assumptions=with_assumptions)
    return findings, replace(pooled, conflict=excess)


def _listed_conflicts(
    design: Design, samples: Samples, tolerance: float
) -> tuple[Findings, Excess]:
    cells = ListedCells.of(samples.entries())
    inconsistent = sums(cells.stratum, ~consistent(cells.effect_limits()), len(samples.counts)) > 0
    if tolerance:
        inconsistent &= cells.least_distance() > tolerance + TOLERANCE
    findings = judged(inconsistent, partial(cells.test, tolerance), exact=design.alpha is None)
    return findings, cells.excess(tolerance, findings.status != Status.conflict)


def _lacks_arm(entries: Entries) -> Flags:
    layout = entries.layout
    is_seen = np.zeros(entries.samples, dtype=np.bool_)
    is_seen[entries.sample[(entries.column < layout.n) & (entries.mass > 0)]] = True
    return np.asarray(~is_seen.reshape(layout.samples, -1)[layout.trial].all(axis=0))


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
            part = samples.take(is_part)
            lacks_arm[is_part] = _lacks_arm(part.entries(pooled=assumed.setting.unconfounded))
            if given is None:
                is_pooled = design.alpha is not None and all_strata > 1
                own, summed = _examine(design, part, assumed, with_assumptions=is_pooled)
                findings.append(own)
                pooled.append(summed)
                for name in ("status", "p_conflict", "fault"):
                    getattr(found, name)[is_part] = getattr(own, name)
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
        detail=_details(design, found.fault),
    )
    parts = {table: store.put(table, block.number, frame) for table, frame in frames.items()}
    return Checked(
        findings, pooled, found.status, found.fault, lacks_arm, ~has_trial & ~has_registry, parts
    )


def _details(design: Design, faults: Ints) -> pl.Series:
    occurs = np.bincount(faults + 1) > 0
    texts = [fault_text(design, int(at) - 1) if at else None for at in np.flatnonzero(occurs)]
    return named(texts, (np.cumsum(occurs) - 1)[faults + 1])


def fault_text(design: Design, code: int) -> str:
    """What a code of `Findings.fault` stands for."""
    study, assumed = design.study, design.assumed
    assert assumed
    if (beyond := code - assumed.setting.checks) >= 0:
        is_joint = bool(study.assigned) and assumed.setting.unconfounded
        texts = [UNCONFOUNDED] * (is_joint or not beyond)
        texts += [each.text for each in assumed.linked[beyond - 1].assumptions] if beyond else []
        return f"contradicts the assumption: {'; '.join(dict.fromkeys(texts))}"
    if study.assigned:
        samples = "the arms and the registry" if study.registry else "the arms"
        return f"{samples} break the instrumental inequality"
    given, x, y = "given the covariates, ", "x", "y"
    if code or not study.covariates:
        treatment, outcome = map(study.variable, study.pair)
        row, column = divmod(code, assumed.setting.n)
        given, x, y = "", treatment.labels[row], (outcome.labels or ("low", "high"))[column]
    return f"{given}P(X = {x}, Y = {y}) in the registry exceeds P(Y[{x}] = {y}) in the trial"
