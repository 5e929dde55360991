"""The search for the tolerance at which a finding is gone."""

from collections.abc import Callable

_GONE = 0.005
"""Of the finding. In a sum over strata, the last of it rests on the luckiest stratum's noise."""

_PRECISION = 0.02
_MOST_TRIES = 12


def tipping_point(left: Callable[[float], float], start: float) -> float:
    """The least tolerance at which none of a finding is `left`: all is at `start`, none at 1.

    Each form loses in proportion to the tolerance, so the curve is made of straight pieces, and the
    line through two points that are short of the answer often lands on it.
    """
    short, past = [(start, 1.0)], 1.0
    guess = start + min(0.01, (1 - start) / 2)
    for _ in range(_MOST_TRIES):
        if (rest := left(guess)) > _GONE:
            short.append((guess, rest))
        else:
            past = guess
        (low, at_low), nearly = short[-1], past * (1 - 0.99 * _PRECISION)
        if past - low <= _PRECISION * past:
            break
        before, at_before = short[-min(2, len(short))]
        guess = low + at_low * (low - before) / (at_before - at_low) if at_before > at_low else 2.0
        if guess >= nearly:  # the line agrees with `past`, which is then checked, or else is no use
            guess = nearly if guess <= past * (1 + _PRECISION) and past < 1 else min(guess, past)
            guess = (low + past) / 2 if guess >= past else guess
    return past
