"""How well each weighted sample stands for the target: its balance, and whom it leaves out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from poc_core.counts.cells import UNITS
from poc_core.inference.balance import Spread, standardized
from poc_core.inference.ledger import Ledger
from poc_core.inference.profile import LEAST_RECORDS, Condition, Trait, profile
from poc_core.inference.scores import Scorer
from poc_core.inference.weighting import Weighed
from poc_core.model import Flags, Floats, Ints, sums
from poc_core.models.features import Features
from poc_core.results.manifest import Overlap
from poc_core.schemas.columns import BALANCE
from poc_core.stages.adjusted import Adjusted
from poc_core.stages.columns import BLANK, OTHER, Column, columns_of

MOST_LEVELS = 20
"""Of one covariate, in `balance`."""

LEAST_NOTED = 0.001
"""A smaller share without overlap is in the manifest, and gets no note."""

UNBALANCED, _STANDARD_ERRORS = 0.25, 4
"""A difference that remains gets a note if it exceeds the first by this many of the second."""

_LONGEST_LABEL = 60


def diagnose(adjusted: Adjusted) -> tuple[pl.DataFrame, list[Overlap], list[str]]:
    """The table `balance`, each sample's overlap, and notes on that. All from the fit sample."""
    batches = [each for batch in adjusted.sample for _, each in adjusted.adjustment.weighed(batch)]
    features = Features.joined([each.batch.rows.features for each in batches])
    columns = columns_of(adjusted.covariates.records.coding, features)
    weights = _Weights.joined([_Weights.of(adjusted, each) for each in batches])
    samples = _samples(adjusted)
    order = adjusted.design.study.covariates
    covariates = sorted((c for c in columns if c.name in order), key=lambda c: order.index(c.name))
    rows = [row for column in covariates for row in _balance(column, weights, samples)]
    balance = pl.DataFrame(rows, {column.name: column.dtype for column in BALANCE}, orient="row")
    overlap = [
        _overlap(name, columns, weights, weights.is_left_out[at]) for at, name in samples.items()
    ]
    target = adjusted.adjustment.weighting.nuisance.sampling.target
    balance, clusters = balance.fill_nan(None), _clusters(batches)
    sizes = {name: min(weights.size(at), clusters) for at, name in samples.items()}
    return balance, overlap, [*_notes(overlap, target), *_unbalanced(balance, sizes, target)]


@dataclass(frozen=True)
class _Weights:
    """Each array has the records of every source last."""

    records: Floats
    target: Floats
    """The units that each has in the target."""
    before: Floats
    """(samples, records)"""
    after: Floats
    is_left_out: Flags
    """(samples, records) whether the sample is taken as empty for it."""

    @classmethod
    def of(cls, adjusted: Adjusted, each: Weighed) -> Self:
        adjustment, layout = adjusted.adjustment, each.sampling.layout
        scale = 1 / adjustment.weighting.census[each.role].fitted
        scorer = Scorer(each, adjustment.calibration, adjustment.extremes, Ledger(), scale)
        before = after = np.zeros((layout.samples, len(each.stratum)))
        if each.role != "population":
            entries = each.entries
            index = layout.sample[entries.row] * len(each.stratum) + entries.unit
            before, after = (
                sums(index, weights, before.size).reshape(before.shape)
                for weights in (entries.cells.sums(UNITS) * scale, each.presence * scorer.factor)
            )
        records = each.batch.rows.cells.n.astype(np.float64)
        return cls(records, scorer.units, before, after, ~each.overlap[0])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(each, axis=-1) for each in arrays))

    def size(self, sample: int) -> float:
        """How many equal records a weighted sample amounts to (Kish)."""
        weights = self.after[sample]
        return float(weights.sum() ** 2 / ((weights**2 / self.records).sum() or 1))


def _clusters(batches: Sequence[Weighed]) -> float:
    """Infinite if there are none."""
    found = [c for each in batches if (c := each.batch.rows.cells.cluster) is not None]
    return len(np.unique(np.concatenate(found))) if found else np.inf


def _samples(adjusted: Adjusted) -> dict[int, str]:
    """Those that are weighted to stand for the target, by their place in the layout."""
    study, sampling = adjusted.design.study, adjusted.adjustment.weighting.nuisance.sampling
    layout, assumed, names = sampling.layout, adjusted.design.assumed, {}
    roles = ["trial"] * bool(study.trial and not layout.k)
    roles += ["registry"] * bool(assumed and assumed.setting.unconfounded and study.registry)
    for first, name, sources in (
        (0, study.pair[0], " and ".join(roles)),
        (layout.m, study.assigned, "trial"),
    ):
        for at, label in enumerate(study.variable(name).labels if name and sources else ()):
            names[first + at] = f"{sources}, {name} = {label}"
    if study.registry and sampling.target != "registry":
        names[layout.samples - 1] = "registry"
    return names


def _balance(
    column: Column, weights: _Weights, samples: dict[int, str]
) -> Iterator[tuple[str, str | None, str, float, float]]:
    codes, levels = _levels(column, weights.records)
    terms: list[tuple[Sequence[str | None], Callable[[Floats], Spread]]] = []
    if column.kind != "label":
        terms.append(([None], partial(Spread.of_number, column.values)))
    if levels:
        terms.append((levels, partial(Spread.of_levels, codes, len(levels))))
    for names, spread in terms:
        target, found = spread(weights.target), []
        for at in samples:
            is_left_out = weights.is_left_out[at]
            covered = spread(weights.target * ~is_left_out) if is_left_out.any() else target
            pairs = (spread(weights.before[at]), target), (spread(weights.after[at]), covered)
            found.append(standardized(*pairs).round(6) + 0.0)
        for term, level in enumerate(names):
            for sample, (before, after) in zip(samples.values(), found, strict=True):
                yield column.name, level, sample, before[term], after[term]


def _levels(column: Column, records: Floats) -> tuple[Ints, list[str]]:
    """Codes, and the names of those that get a row. No rare label is named."""
    if column.kind != "label":
        return 1 - column.is_blank, [BLANK] * bool(column.is_blank.any())
    sizes = sums(column.values, records, len(column.levels))
    commonest = np.argsort(-sizes[:-2], kind="stable")[:MOST_LEVELS]
    named = np.sort(commonest[sizes[commonest] >= LEAST_RECORDS])
    codes = np.full(len(sizes), len(sizes) - 1)
    codes[named], codes[-2] = named, len(sizes) - 2
    kept = np.unique(codes[sizes > 0])
    return np.searchsorted(kept, codes)[column.values], [column.levels[code] for code in kept]


def _overlap(sample: str, columns: list[Column], weights: _Weights, is_left_out: Flags) -> Overlap:
    is_target, who = weights.target > 0, None
    share = round(float(weights.target[is_left_out].sum() / weights.target.sum()), 6)
    if LEAST_NOTED <= share < 1:
        traits = [
            Trait(values) if column.levels else Trait.of_number(values + column.origin)
            for column in columns
            for values in [column.values[is_target]]
        ]
        given = (each[is_target] for each in (weights.target, weights.records))
        if found := profile(traits, is_left_out[is_target], *given):
            clauses = (_clause(c, columns[c.trait], traits[c.trait]) for c in found.conditions)
            who = f" {found.joined_by} ".join(clauses)
    return Overlap(sample=sample, share=share, who=who)


def _clause(condition: Condition, column: Column, trait: Trait) -> str:
    name, relation = column.name, condition.relation
    if relation == "is" or trait.steps is None:
        level = column.levels[condition.code] if column.levels else BLANK
        words = {BLANK: f"{name} blank", OTHER: f"a rare label of {name}"}
        return words.get(level, f"{name} = {level[:_LONGEST_LABEL]!r}")
    value = trait.steps[condition.code]
    if column.kind == "date":
        word = "after" if relation == "above" else "up to"
        return f"{name} {word} about {np.datetime64(int(value), 'D')}"
    return f"{name} {relation} about {value:,.10g}"


def _notes(overlap: Sequence[Overlap], target: str) -> Iterator[str]:
    """Samples of which the same can be said share a note."""
    alike: dict[tuple[str, str | None], list[str]] = {}
    for each in overlap:
        if each["share"] >= LEAST_NOTED:
            alike.setdefault((f"{each['share']:.1%}", each["who"]), []).append(each["sample"])
    for (share, who), samples in alike.items():
        yield (
            f"For {share} of the {target}, there are next to no similar units in the sample"
            f"{'s' * (len(samples) > 1)} {' and '.join(f'[{name}]' for name in samples)}. "
            + (f"What sets them apart most: {who}. " if who else "")
            + "Nothing is extrapolated to them, so the bounds widen."
        )


def _unbalanced(balance: pl.DataFrame, sizes: dict[str, float], target: str) -> Iterator[str]:
    """This needs no model, so it shows a lack of overlap that the models have missed."""
    limits = {name: UNBALANCED + _STANDARD_ERRORS / max(n, 1) ** 0.5 for name, n in sizes.items()}
    gap, limit = pl.col("after").abs(), pl.col("sample").replace_strict(limits, default=np.inf)
    if len(beyond := balance.filter(gap > limit).sort(-gap, maintain_order=True)):
        name, _, sample, _, after = beyond.row(0)
        yield (
            f"Even weighted, the sample [{sample}] differs from the {target} in {name!r}, by "
            f"{abs(after):.1f} standard deviations. There the answers rest on a model of the "
            "outcome, and may be wrong. The table `balance` has every difference."
        )
