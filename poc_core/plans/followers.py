"""The records that a route's answer rests on."""

from collections.abc import Iterator, Mapping

from poc_core.model import Flags
from poc_core.plans.model import BLANK, Column, Learn, Observe, Route


def samples(route: Route, columns: Mapping[str, Column], is_counted: Flags) -> Iterator[Flags]:
    """Each marks cells: those that followed the route, and those of each choice in a learned rule.

    A mediator that keeps another arm's distribution also rests on that arm.
    """
    follows = is_counted
    for step in route:
        if not isinstance(step, Observe):
            policy, taken = step.policy, columns[step.column].codes[:, None]
            is_drawn = (policy.options[policy.case] == taken) & (policy.chances[policy.case] > 0)
            follows = follows & (policy.case != BLANK) & is_drawn.any(axis=1)
        elif step.among:
            yield is_counted & (columns[step.among[0]].codes == step.among[1])
    yield follows
    for step in route:
        if isinstance(step, Learn):
            is_open = follows & (step.branch != BLANK)
            yield from (is_open & (columns[step.column].codes == at) for at in range(step.choices))
