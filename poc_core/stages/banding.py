"""A query about a numeric outcome's order, as one of a study whose outcome has levels."""

import math
from dataclasses import dataclass, replace

from poc_core.bounds.query import Setting
from poc_core.counts import bands
from poc_core.counts.bands import Cuts
from poc_core.counts.cells import Counts
from poc_core.errors import InputError
from poc_core.inference.assumptions import Assumed
from poc_core.study.design import Design
from poc_core.study.queries.compiled import BandedQuery, Compiled, plain_parts
from poc_core.tuning import MODELLED_CUTS

_LADDER = (250, 120, 60, 40, 26, 18, 13, 9, 6, 4, 2, 1)
"""The numbers of cuts to try for a comparison, until its program is a small one."""

_MOST_CELLS = 2**21
_MOST_TYPES, _MOST_MODELLED_TYPES = 1500, 400
"""Of that program. With covariates it is solved for every record."""


@dataclass(frozen=True)
class Banding:
    cuts: Cuts
    query: Compiled

    @classmethod
    def of(cls, design: Design, query: BandedQuery, counts: Counts) -> "Banding":
        """Thresholds are exact with no cuts but their own. A comparison takes as many as it can."""
        named = query.query.cuts
        if any(event.comparisons for event in query.query.events):
            histogram, most = bands.histogram(counts), _most_cuts(design, counts, query.setting)
            types = _MOST_MODELLED_TYPES if design.study.covariates else _MOST_TYPES
            for count in dict.fromkeys(min(each, most) for each in _LADDER):
                cuts = tuple(sorted({*named, *bands.spaced(*histogram, count)}))
                if found := _if_quick(query, cuts, types):
                    return cls(cuts, found)
        return cls(named, query.on(named))

    def design(self, whole: Design) -> Design:
        setting = self.query.setting
        levels = {"levels": [*range(setting.n)], "range": None}
        study = whole.study.model_copy(
            update={"outcome": whole.study.outcome.model_copy(update=levels)}
        )
        return replace(whole, study=study, assumed=Assumed.of(setting), queries=[], actions=[])


def _most_cuts(design: Design, counts: Counts, setting: Setting) -> int:
    most = _MOST_CELLS // (2 * setting.layout.shape[0] * len(counts))
    if design.study.trial and design.study.registry:  # sparse cells would be at odds by chance
        records = min(counts.totals("trial").max(), counts.totals("registry").max())
        most = min(most, math.isqrt(records) // 2)
    return max(min(most, MODELLED_CUTS) if design.study.covariates else most, 4)


def _if_quick(query: BandedQuery, cuts: Cuts, types: int) -> Compiled | None:
    try:
        found = query.on(cuts)
    except InputError:  # its program is past the limit
        return None
    is_quick = all(part.split or part.space.size <= types for part in plain_parts([found]))
    return found if is_quick else None
