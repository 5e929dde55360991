"""What queries are put to: a block's tables under some assumptions, whole and in folds."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from poc_core.bounds.query import Setting
from poc_core.counts.cells import UNITS, Counts
from poc_core.counts.folds import FOLDS
from poc_core.counts.layout import BLANK, REGISTRY
from poc_core.counts.placement import Axes
from poc_core.counts.tables import TOLERANCE, Groups, Tables, flat
from poc_core.inference import repair, shrinkage
from poc_core.inference.variance import Influence, Linearized
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Ints, Role, Status, Statuses, quotient, sums


@dataclass(frozen=True)
class Findings:
    """What the tests found in each stratum."""

    status: Statuses
    p_conflict: Floats
    fault: Ints
    """One of `Setting.checks`, then "unconfounded", then each linked set of assumptions; or -1."""
    mended: Ints
    """The strata whose sources differ by chance, so that their tables need repair."""

    @classmethod
    def nothing(cls, strata: int) -> "Findings":
        status, fault = np.zeros(strata, dtype=np.uint8), np.full(strata, -1)
        return cls(status, np.ones(strata), fault, fault[:0])


@dataclass(frozen=True)
class Samples:
    """A block's counts, placed in tables in each of the ways that are needed."""

    counts: Counts
    pair: Axes
    drop: bool
    levels: Ints
    """(strata columns, strata) codes of the strata's labels."""
    chances_known: bool = False
    """Whether each trial record's chance of its arm is known, whatever arms its stratum got."""
    _placed: dict[object, Linearized] = field(default_factory=dict, init=False, repr=False)

    def entries(
        self, *, pooled: bool = False, whole: bool = False, of: Role | None = None
    ) -> Linearized:
        """`whole` keeps the blanks in any case, and `of` keeps only one source."""
        drop, sources = self.drop and not whole, self.counts.sources
        if (key := (pooled, drop, of)) not in self._placed:
            counts = replace(self.counts, sources={of: sources[of]} if of else sources)
            self._placed[key] = Linearized.of(counts, self.pair, pooled=pooled, drop=drop)
        return self._placed[key]

    def take(self, is_kept: Flags) -> "Samples":
        if is_kept.all():
            return self
        return replace(self, counts=self.counts.take(is_kept), levels=self.levels[:, is_kept])

    @property
    def has_both(self) -> bool:
        return {"trial", "registry"} <= set(self.counts.sources)

    @property
    def as_trials(self) -> tuple[Linearized, Linearized]:
        """The trial, and the registry as if it were one."""
        return self.entries(of="trial"), self.entries(of="registry", pooled=True)

    @lazy
    def least_effects(self) -> tuple[Floats, Flags]:
        """(m, n, strata) what either of those shows of `P(y_x)`, and where they cannot agree."""
        shown = (each.tables.observed[each.layout.arms, :BLANK] for each in self.as_trials)
        least = np.maximum(*shown)
        return least, (least.sum(axis=1) > 1 + TOLERANCE).any(axis=0)


@dataclass(frozen=True)
class Evidence:
    samples: Samples
    setting: Setting
    findings: Findings
    with_errors: bool = True
    """Whether sums over strata need the variance that the design gives them, or only values."""
    _views: dict[Groups, tuple[Floats, Flags]] = field(default_factory=dict, init=False, repr=False)

    @property
    def entries(self) -> Linearized:
        return self.samples.entries(pooled=self.setting.unconfounded)

    @property
    def recorded(self) -> Tables:
        """With their blanks, even where those are dropped."""
        return self.samples.entries(pooled=self.setting.unconfounded, whole=True).tables

    @lazy
    def repaired(self) -> Tables:
        """The two sources apart, made consistent."""
        tables, findings = self.samples.entries().tables, self.findings
        shares, conflicts = tables.observed, np.flatnonzero(findings.status == Status.conflict)
        if len(findings.mended) or len(conflicts):
            shares = shares.copy()
            if len(findings.mended):
                shares[..., findings.mended] = repair.repaired(tables.take(findings.mended))
            # Any consistent table will do for a stratum whose answer is withheld.
            even = np.ones((*tables.layout.shape, 1))
            even[tables.layout.untold] = even[:, BLANK] = 0
            shares[..., conflicts] = tables.layout.shares(even)
        shares = repair.placeable(shares, tables.layout)
        return tables if shares is tables.observed else tables.with_shares(shares)

    @lazy
    def tables(self) -> Tables:
        """What a stratum's own row comes from."""
        if not self.setting.unconfounded:
            return self.repaired
        pooled = self.entries.tables
        if self.setting.tolerance or not self.samples.has_both:
            return pooled
        # Sources that agree each rule out some placings of the other's blanks.
        (least, differ), fitted = self.samples.least_effects, pooled.observed.copy()
        agreed = np.hstack([least, np.maximum(1 - least.sum(axis=1, keepdims=True), 0)])
        np.copyto(fitted[pooled.layout.arms], agreed, where=~differ)
        return pooled.with_shares(fitted)

    @lazy
    def is_augmented(self) -> bool:
        """Whether sums take a stratum's arms as predicted, and add its records' weighted residuals.

        A stratum that lacks an arm by chance then leaves no hole.
        """
        return self.samples.chances_known and not self.setting.unconfounded

    @lazy
    def _is_fixed(self) -> Flags:
        """The entries that judge every fold. A blank may be an arm that was never given."""
        entries = self.entries
        return np.asarray(
            entries.is_trial & (entries.column == entries.layout.n) & self.is_augmented
        )

    @lazy
    def _folds(self) -> tuple[Floats, Floats]:
        entries = self.entries
        sample = np.where(entries.is_trial & self.is_augmented, entries.stratum, entries.sample)
        return entries.folds(sample, (entries.mass > 0) & ~self._is_fixed)

    @lazy
    def training(self) -> Tables:
        """For each fold in turn, all the strata without the records that judge it."""
        mass = self.entries.mass * ~self._is_fixed
        return self.entries.tabulated(mass[:, None] * (1 - self._folds[1]))

    @lazy
    def repeated(self) -> Tables:
        """The tables once for each fold."""
        return self.entries.tables.repeated(FOLDS)

    @lazy
    def predicted(self) -> Tables:
        """The same, with the shares that each fold's training records predict."""
        has_records = self.repeated.sizes > 0
        if self.is_augmented:  # every arm is predicted, in a stratum that has any
            has_records[:REGISTRY] = has_records[:REGISTRY].any(axis=0)
        shares = shrinkage.predicted(self.training, has_records, self.samples.levels)
        return self.repeated.with_shares(shares)

    @lazy
    def resampled(self) -> Tables:
        """The training tables, scaled up to the size of the whole."""
        training, sample = self.training, self.training.layout.sample
        factor = quotient(self.repeated.sizes, training.sizes)[sample]
        squares = None if training.squares is None else training.squares * factor
        return replace(training, counts=training.counts * factor[:, None], squares=squares)

    @lazy
    def _judges(self) -> Floats:
        """(rows, columns, folds, strata) the shares that judge each fold's forms.

        Folds differ a little in size, so all are shifted until their mean is the whole. A form
        that every fold chooses then has its value on all the records, exactly.
        """
        entries, layout = self.entries, self.entries.layout
        held = entries.tabulated(self._judging_masses()).counts
        by_fold, whole = held.reshape(*layout.shape, FOLDS, -1), entries.tables.observed
        if self.is_augmented:
            self._augment(held)
            trial, units = slice(layout.registry.start), self._fold_units
            sizes = units + ~units.any(axis=0)
            mean = np.einsum("rcks,ks->rcs", by_fold[trial], sizes / sizes.sum(axis=0))
            whole = np.concatenate([mean, whole[layout.registry]])
        layout.shares(held, in_place=True)
        for folds, shares in zip(by_fold, whole, strict=True):  # a row at a time stays in the cache
            folds += (shares - folds.mean(axis=1))[:, None]
        return by_fold

    def _units_by_fold(self, parts: Floats) -> Floats:
        """(folds, strata) the trial's units in these (entries, folds) parts."""
        entries = self.entries
        units = entries.cells.sums(UNITS) * entries.is_trial
        return np.array([sums(entries.stratum, units * f, len(entries.ids)) for f in parts.T])

    @lazy
    def _fold_units(self) -> Floats:
        return self._units_by_fold(self._folds[0])

    def _judging_masses(self) -> Floats:
        """(entries, folds). In augmented arms, a record's weight over its fold's units."""
        entries, judges = self.entries, self._folds[1]
        if not self.is_augmented:
            return entries.mass[:, None] * judges
        scale = quotient(self._fold_units.sum(axis=0), self._units_by_fold(judges))
        parts = np.where(self._is_fixed[:, None], 1, judges * scale.T[entries.stratum])
        own = quotient(entries.weight, entries.trial_units[entries.stratum])[:, None] * parts
        return np.where(entries.is_trial[:, None], own, entries.mass[:, None] * judges)

    def _augment(self, held: Floats) -> None:
        """Turn the trial's masses `a`, (rows, columns, folds * strata), into its shares:

        shares = predicted + sum over records of a * (the record's own cell - predicted)
        """
        layout = self.entries.layout
        for start, stop in pairwise(layout.edges[:REGISTRY]):
            rows = held[start:stop]
            rows += (1 - rows.sum(axis=(0, 1))) * self.predicted.shares[start:stop]

    def judges(self, groups: Groups) -> tuple[Floats, Flags]:
        """The same in narrowed tables, as (cells, folds, strata); and the cells that have any."""
        if groups not in self._views:
            if len(self._views) > 8:
                self._views.clear()
            shares = self._judges.reshape(*self._judges.shape[:2], -1)
            narrow = self.repeated.with_shares(shares).narrowed(groups)
            by_fold = flat(narrow.shares).reshape(narrow.layout.cells, FOLDS, -1)
            self._views[groups] = np.ascontiguousarray(by_fold), narrow.is_live
        return self._views[groups]

    def influence(self, groups: Groups, forms: Floats, *, in_sums: bool = False) -> Influence:
        """On a form for each stratum, (strata, cells), of tables that are narrowed to `groups`."""
        entries, centres = self.entries, None
        full = entries.tables.widened(forms, groups)
        if in_sums and self.is_augmented:
            shares = self.predicted.shares.reshape(*full.shape[1:], FOLDS, -1)
            means = entries.layout.per_sample(np.einsum("src,rcks->rks", full, shares))
            means = means[entries.layout.sample[entries.row], :, entries.stratum]
            own = (
                self._folds[0]
                + self._is_fixed[:, None] / FOLDS
                + (entries.mass == 0)[:, None] / FOLDS
            )
            centres = quotient((means * own).sum(axis=1), own.sum(axis=1))
        return entries.influence(full, 1e-11 * np.abs(full).max(initial=0), centres)

    def design_effect(
        self, groups: Groups, forms: Floats, tried: Ints, along: Floats, z: Floats
    ) -> Floats:
        """Of the form that each stratum has `tried`, in narrowed tables and any number of folds."""
        if self.entries.is_simple:
            return np.ones(len(tried))
        start, end = forms[tried, 0], forms[tried, -1]
        at, copies = (
            start + np.clip(along, 0, 1)[:, None] * (end - start),
            len(tried) // len(self.entries.ids),
        )
        folds = zip(np.split(at, copies), np.split(z, copies), strict=True)
        return np.concatenate([self.influence(groups, each).design_effect(z) for each, z in folds])
