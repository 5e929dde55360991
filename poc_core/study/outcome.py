"""What each outcome is worth."""

import numpy as np

from poc_core.errors import InputError, listed, suggest
from poc_core.model import Floats
from poc_core.study.domain import Domain
from poc_core.study.labels import as_number, spell
from poc_core.study.spec import Study


def utilities(study: Study) -> Floats | None:
    """Each level's utility, or the ends of a numeric outcome. None if the study does not say."""
    outcome = Domain.of(study, study.variable(study.outcome.column))
    if outcome.range:
        return np.array(outcome.range)
    if study.outcome.utility is None:
        numbers = np.array([*map(as_number, outcome.keys)])
        return numbers if np.isfinite(numbers).all() else None
    worth: dict[int, float] = {}
    for label, utility in study.outcome.utility.items():
        if (level := outcome.find(spell(label))) is None:
            fix = suggest(spell(label), outcome.labels)
            raise InputError(f"outcome.utility: {label!r} is not one of the levels. {fix}")
        if worth.setdefault(level, utility) != utility:
            raise InputError(f"outcome.utility gives {label!r} two values. Keep one.")
    if absent := [label for level, label in enumerate(outcome.labels) if level not in worth]:
        raise InputError(f"outcome.utility has no value for {listed(absent)}. Give each level one.")
    return np.array([worth[level] for level in sorted(worth)])
