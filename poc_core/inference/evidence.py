"""What queries are put to: a block's tables under some assumptions, whole and in folds."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from poc_core.bounds.polytope import Polytope
from poc_core.bounds.query import Setting
from poc_core.counts.cells import Counts
from poc_core.counts.entries import Entries
from poc_core.counts.folds import FOLDS
from poc_core.counts.layout import BLANK
from poc_core.counts.tables import TOLERANCE, Groups, Tables, flat
from poc_core.inference import repair, shrinkage
from poc_core.model import Flags, Floats, Ints, Role, Status, Statuses, quotient


@dataclass(frozen=True)
class Findings:
    """What the tests found in each stratum."""

    status: Statuses
    p_conflict: Floats
    fault: Ints
    """One of the `m * n` cells, then "unconfounded", then each linked set of assumptions; or -1."""
    mended: Ints
    repairs: Floats
    """(rows, columns, mended) the shares of the strata that were repaired."""

    @classmethod
    def nothing(cls, strata: int) -> "Findings":
        status, fault = np.zeros(strata, dtype=np.uint8), np.full(strata, -1)
        return cls(status, np.ones(strata), fault, fault[:0], np.empty((1, 1, 0)))


@dataclass(frozen=True)
class Samples:
    """A block's counts, placed in tables in each of the ways that are needed."""

    counts: Counts
    pair: tuple[str, str]
    """The treatment and the outcome."""
    drop: bool
    levels: Ints
    """(strata columns, strata) codes of the strata's labels."""
    _placed: dict[object, Entries] = field(default_factory=dict, init=False, repr=False)

    def entries(
        self, *, pooled: bool = False, whole: bool = False, of: Role | None = None
    ) -> Entries:
        """`whole` keeps the blanks in any case, and `of` keeps only one source."""
        drop, sources = self.drop and not whole, self.counts.sources
        if (key := (pooled, drop, of)) not in self._placed:
            counts = replace(self.counts, sources={of: sources[of]} if of else sources)
            self._placed[key] = Entries.of(counts, self.pair, pooled=pooled, drop=drop)
        return self._placed[key]

    def take(self, is_kept: Flags) -> "Samples":
        if is_kept.all():
            return self
        return Samples(self.counts.take(is_kept), self.pair, self.drop, self.levels[:, is_kept])

    @property
    def has_both(self) -> bool:
        return {"trial", "registry"} <= set(self.counts.sources)

    @property
    def as_trials(self) -> tuple[Entries, Entries]:
        """The trial, and the registry as if it were one."""
        return self.entries(of="trial"), self.entries(of="registry", pooled=True)

    @cached_property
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
    _judges: dict[Groups, Floats] = field(default_factory=dict, init=False, repr=False)

    @property
    def entries(self) -> Entries:
        return self.samples.entries(pooled=self.setting.unconfounded)

    @property
    def recorded(self) -> Tables:
        """With their blanks, even where those are dropped."""
        return self.samples.entries(pooled=self.setting.unconfounded, whole=True).tables

    @cached_property
    def repaired(self) -> Tables:
        """The two sources apart, made consistent."""
        tables, findings = self.samples.entries().tables, self.findings
        shares, conflicts = tables.observed, np.flatnonzero(findings.status == Status.conflict)
        if len(findings.mended) or len(conflicts):
            shares = shares.copy()
            shares[..., findings.mended] = findings.repairs
            # Any consistent table will do for a stratum whose answer is withheld.
            even = np.ones((*tables.layout.shape, 1))
            even[BLANK] = even[:, BLANK] = 0
            shares[..., conflicts] = tables.layout.shares(even)
        shares = repair.placeable(shares, tables.layout)
        return tables if shares is tables.observed else tables.with_shares(shares)

    @cached_property
    def tables(self) -> Tables:
        """What a stratum's own row comes from."""
        if not self.setting.unconfounded:
            return self.repaired
        pooled = self.entries.tables
        if not self.samples.has_both:
            return pooled
        # Sources that agree each rule out some placings of the other's blanks.
        (least, differ), fitted = self.samples.least_effects, pooled.observed.copy()
        agreed = np.hstack([least, np.maximum(1 - least.sum(axis=1, keepdims=True), 0)])
        np.copyto(fitted[pooled.layout.arms], agreed, where=~differ)
        return pooled.with_shares(fitted)

    @cached_property
    def training(self) -> Tables:
        """For each fold in turn, all the strata without the records that judge it."""
        return self.entries.tabulated(self.entries.mass[:, None] - self.entries.held_out)

    @cached_property
    def repeated(self) -> Tables:
        """The tables once for each fold."""
        return self.entries.tables.take(np.tile(np.arange(len(self.entries.ids)), FOLDS))

    @cached_property
    def predicted(self) -> Tables:
        """The same, with the shares that each fold's training records predict."""
        shares = shrinkage.predicted(self.training, self.repeated, self.samples.levels)
        return self.repeated.with_shares(shares)

    @cached_property
    def resampled(self) -> Tables:
        """The training tables, scaled up to the size of the whole."""
        training, sample = self.training, self.training.layout.sample
        factor = quotient(self.repeated.sizes, training.sizes)[sample]
        squares = None if training.squares is None else training.squares * factor
        return replace(training, counts=training.counts * factor[:, None], squares=squares)

    @cached_property
    def _held_out(self) -> Tables:
        return self.entries.tabulated(self.entries.held_out)

    def judges(self, polytope: Polytope) -> Floats:
        """(strata, folds, cells) the shares that judge each fold's forms, in a polytope's view.

        Folds differ a little in size, so all are shifted until their mean is the whole. A form
        that every fold chooses then has its value on all the records, exactly.
        """
        groups = polytope.space.groups
        if groups not in self._judges:
            if len(self._judges) > 8:
                self._judges.clear()
            whole = flat(self.entries.tables.narrowed(groups).observed)
            held = flat(self._held_out.narrowed(groups).observed).reshape(len(whole), FOLDS, -1)
            self._judges[groups] = (held + (whole - held.mean(axis=1))[:, None]).T.copy()
        return self._judges[groups]

    def design_effect(self, groups: Groups, forms: Floats, tried: Ints, along: Floats) -> Floats:
        """Of the form that each stratum has `tried`, in narrowed tables and any number of folds."""
        entries = self.entries
        if entries.is_simple:
            return np.ones(len(tried))
        start, end = forms[tried, 0], forms[tried, -1]
        at = start + np.clip(along, 0, 1)[:, None] * (end - start)
        rows = np.pad(at.reshape(len(tried), -1, entries.layout.n + 1), ((0, 0), (0, 1), (0, 0)))
        folds = np.split(rows[:, entries.tables.rows_in(groups)], len(tried) // len(entries.ids))
        return np.concatenate([entries.design_effect(each) for each in folds])
