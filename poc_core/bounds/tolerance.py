"""What a form loses if the registry may be off, by up to `tolerance` in total variation.

Moving that share of a sample from a form's greatest coefficient to its least is the worst that can
happen, so the form loses the tolerance times their distance, its *spread* in that sample.

- By default it is the registry's table that may be off, from the population's.
- Under "unconfounded" the table is right. But the outcomes under `x` of those who took another
  treatment may be off, from the takers', so an arm is off by that for a share `1 - P(x)` of units.
"""

from dataclasses import replace

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.forms import Bound
from poc_core.bounds.query import Setting
from poc_core.counts.layout import REGISTRY, Layout
from poc_core.counts.tables import Tables
from poc_core.model import Floats, Range


def loosened(forms: Floats, layout: Layout, setting: Setting) -> Floats:
    """(forms, knots, cells) less what each loses, which goes on the registry's rows."""
    if not (setting.tolerance and len(forms)):
        return forms
    spreads = linear.ranges(forms, layout)
    loss = np.zeros((*forms.shape[:2], layout.shape[0]))
    if setting.unconfounded:
        loss[..., layout.registry] = spreads[..., layout.arms].sum(axis=-1, keepdims=True)
        loss[..., layout.takers] -= spreads[..., layout.arms]
    else:
        loss[..., layout.registry] = spreads[..., [REGISTRY]]
    return np.asarray(forms - setting.tolerance * loss.repeat(layout.shape[1], axis=-1))


def among_takers(forms: Floats, x: int, layout: Layout, setting: Setting) -> Floats:
    """The same under "unconfounded", for forms that speak only of those who took `x`.

    A trial's records in an arm are of all kinds of taker, who may be off the other way.
    """
    times = 1.0 * (np.arange(layout.m) != x) + setting.is_pooled
    loss = setting.tolerance * linear.ranges(forms, layout)[..., layout.arms] @ times
    return linear.less(forms, loss, layout)


def tolerant(bound: Bound, tables: Tables, span: Range, setting: Setting) -> Bound:
    """With every form loosened. One that spreads less may then be the best."""
    forms = loosened(bound.forms, tables.layout, setting)
    is_hit = (forms != bound.forms).any(axis=(1, 2))[bound.best] & np.isfinite(bound.value)
    if not is_hit.any():
        return replace(bound, forms=forms)
    value, best = linear.best_of(forms[: bound.shared], tables, span)
    strata = np.flatnonzero(bound.best >= bound.shared)
    own = linear.own_scores(forms[bound.best[strata]], tables.shares[..., strata], span)
    wins = strata[own >= value[strata]]
    value[strata], best[wins] = np.maximum(own, value[strata]), bound.best[wins]
    value, best = np.where(is_hit, value, bound.value), np.where(is_hit, best, bound.best)
    return replace(bound, value=value, best=best, forms=forms)
