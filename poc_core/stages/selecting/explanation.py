"""Why a selection takes nobody, or leaves most of its budget."""

from collections.abc import Iterator

import numpy as np

from poc_core.model import Floats
from poc_core.selection.menus import BUDGET, UNITS
from poc_core.stages.selecting.tables import Choice

_LEAST_NAMED = 0.05
_CAUSES = (
    "the records cannot show a gain, since they are absent, lack an arm or disagree",
    "an action seems to gain, but chance could explain it: {advice}",
    "an action might gain, but its lower bound is a loss: covariates or assumptions could raise it",
    "every action seems to lose, or to gain less than it costs",
)


def why(choice: Choice, used: Floats, wanted: float) -> str | None:
    """`used` is of each limit, and `wanted` the units for which some action scores above 0."""
    campaign, selected = choice.campaign, choice.selected.sum()
    budget, lead = campaign.limits[BUDGET], "Nobody is selected"
    if selected and not used[BUDGET] < budget / 2 < np.inf:
        return None
    if selected:
        lead = f"{np.floor(100 * (1 - used[BUDGET] / budget)):.0f}% of the budget is left"
    if wanted >= selected + 1:
        room = zip(campaign.limit_names[UNITS:], (campaign.limits - used)[UNITS:], strict=True)
        reached = " and ".join(name for name, left in room if left < 1)
        cause = f"{reached} is reached" if reached else "the budget buys no further action"
        return f"{lead}, since {cause}."
    if not (causes := "; ".join(_causes(choice))):
        return f"{lead}, since every unit has its best action."
    others = "other " * bool(selected)
    return f"{lead}, since no action scores above 0 for any {others}unit. F{causes[1:]}."


def _causes(choice: Choice) -> Iterator[str]:
    gains, left = choice.gains, np.maximum(choice.units - choice.selected.sum(axis=0), 0)
    cases = np.isnan(choice.score).all(0), (gains.lower > 0).any(0), (gains.upper > 0).any(0)
    cause = np.select(cases, range(len(cases)), len(cases))
    shares = np.bincount(cause, left, len(_CAUSES)) / max(left.sum(), 1)
    advice = "more records could settle it"
    if choice.campaign.keys.rule == "confident":
        advice = 'rule = "learned" is less cautious'
    for at in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares >= _LEAST_NAMED)]:
        yield f"for {shares[at]:.0%} of them, {_CAUSES[at].format(advice=advice)}"
