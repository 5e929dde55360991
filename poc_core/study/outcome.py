"""What each outcome is worth."""

import numpy as np

from poc_core.errors import InputError, listed, suggest
from poc_core.model import Floats
from poc_core.study.labels import key_of, spell
from poc_core.study.spec import Study


def utilities(study: Study) -> Floats | None:
    """Each level's utility, or the ends of a numeric outcome. None if the study does not say."""
    outcome = study.variable(study.outcome.column)
    if outcome.range:
        return np.array(outcome.range)
    if study.outcome.utility is None:
        return _as_numbers(outcome.keys)
    keep_case = study.keeps_case(outcome.name)
    worth: dict[str, float] = {}
    for label, utility in study.outcome.utility.items():
        key = key_of(label, keep_case=keep_case)
        if key not in outcome.keys:
            fix = suggest(spell(label), outcome.labels)
            raise InputError(f"outcome.utility: {label!r} is not one of the levels. {fix}")
        if worth.setdefault(key, utility) != utility:
            raise InputError(f"outcome.utility gives {label!r} two values. Keep one.")
    levels = zip(outcome.labels, outcome.keys, strict=True)
    if absent := [label for label, key in levels if key not in worth]:
        raise InputError(f"outcome.utility has no value for {listed(absent)}. Give each level one.")
    return np.array([worth[key] for key in outcome.keys])


def _as_numbers(keys: tuple[str, ...]) -> Floats | None:
    try:
        numbers = np.array([{"false": 0, "true": 1}.get(key, key) for key in keys], dtype=float)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None
