"""Check a block's tables, and publish its counts and its strata."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from poc_core.bounds.tables import Tables
from poc_core.inference.conflict import Pooled, effect_limits
from poc_core.inference.evidence import Findings, examine
from poc_core.model import Cells, Flags, Floats, Role, Status
from poc_core.results.store import Part, Store
from poc_core.schemas.columns import EVIDENCES
from poc_core.schemas.consistency import consistent
from poc_core.stages.blocks import EVIDENCE, Block, tables_of, used
from poc_core.stages.frames import named, status_names
from poc_core.study.design import UNCONFOUNDED, Design


@dataclass(frozen=True)
class Checked:
    findings: Findings
    pooled: Pooled | None
    """Over the strata that are not in conflict by themselves."""
    lacks_arm: Flags
    is_unseen: Flags
    parts: dict[str, Part]


def find(design: Design, tables: Tables) -> Findings:
    """Pandera's consistency check decides which strata are tested and repaired."""
    assert design.setting
    inconsistent = ~np.asarray(consistent(effect_limits(tables)).all(axis=(0, 1)))
    return examine(
        tables,
        inconsistent,
        design.linked,
        unconfounded=design.setting.unconfounded,
        exact=design.alpha is None,
    )


def check_block(design: Design, store: Store, all_units: int, block: Block) -> Checked:
    strata, frames, pooled = len(block.counts), {}, None
    counts = used(design.study, block.counts)
    n_trial, n_registry = (counts.totals(role) for role in EVIDENCE)
    lacks_arm = np.zeros(strata, dtype=np.bool_)
    findings = Findings.nothing(strata)
    if design.setting:
        frames["counts"] = _counts_frame(design, block)
        tables = tables_of(design.study, counts)
        findings = find(design, tables)
        lacks_arm = _lacks_arm(design, tables)
        pooled = Pooled.of(tables.take(np.flatnonzero(findings.status != Status.conflict)))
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
    is_tested = has_trial & has_registry & bool(design.setting)
    frames["strata"] = block.labels.with_columns(
        n_trial=n_trial,
        n_registry=n_registry,
        units=block.units,
        weight=block.units / max(all_units, 1),
        evidence=named(EVIDENCES, codes),
        status=status_names(findings.status),
        p_conflict=pl.Series(np.where(is_tested, findings.p_conflict, np.nan), nan_to_null=True),
        detail=named([None, *faults(design)], findings.fault + 1),
    )
    parts = {table: store.put(table, block.number, frame) for table, frame in frames.items()}
    return Checked(findings, pooled, lacks_arm, ~has_trial & ~has_registry, parts)


def _lacks_arm(design: Design, tables: Tables) -> Flags:
    assert design.setting
    recorded = tables.counts[: tables.m, :-1].sum(axis=1)
    if design.setting.unconfounded:
        recorded = recorded + tables.counts[tables.m : -1, :-1].sum(axis=1)
    return np.asarray((recorded == 0).any(axis=0))


def faults(design: Design) -> list[str]:
    """What each code of `Findings.fault` stands for."""
    if design.setting is None:
        return []
    treatment, outcome = map(design.study.variable, design.study.pair)
    outcomes = outcome.labels or ("low", "high")
    cells = [
        f"P(X = {x}, Y = {y}) in the registry exceeds P(Y[{x}] = {y}) in the trial"
        for x, y in product(treatment.labels, outcomes)
    ]
    linked = ("; ".join(dict.fromkeys(a.text for a in each.assumptions)) for each in design.linked)
    return [*cells, *(f"contradicts the assumption: {text}" for text in (UNCONFOUNDED, *linked))]


def _counts_frame(design: Design, block: Block) -> pl.DataFrame:
    sources = block.counts.sources
    rows = [_cell_rows(design, role, sources[role]) for role in EVIDENCE if role in sources]
    frame = pl.concat(rows).sort("stratum", maintain_order=True)
    return block.labels[frame["stratum"]].hstack(frame.drop("stratum"))


def _cell_rows(design: Design, role: Role, cells: Cells) -> pl.DataFrame:
    """A row for each cell that has units. Probabilities are among the records that are used."""
    (x, y), cells = design.study.pair, cells.marginal(design.study.pair)
    treatment, arm = cells.variables[x], cells.codes[x]
    is_used = ~cells.is_blank(design.study.pair) | (design.study.missing != "drop")
    sample = cells.stratum
    if role == "trial":
        sample, is_used = sample * (treatment.blank + 1) + arm, is_used & (arm != treatment.blank)
    sizes: Floats = np.bincount(sample, cells.n * is_used)[sample].astype(np.float64)
    if cells.values is None:
        outcome = named([*cells.variables[y].labels, None], cells.codes[y])
    else:
        outcome = pl.Series(cells.values, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
    probability = np.where(is_used, cells.n / np.maximum(sizes, 1), np.nan)
    return pl.DataFrame(
        {
            "stratum": cells.stratum,
            "source": pl.repeat(role, len(arm), dtype=pl.String, eager=True),
            "treatment": named([*treatment.labels, None], arm),
            "outcome": outcome,
            "n": cells.n,
            "probability": pl.Series(probability, nan_to_null=True),
        }
    )
