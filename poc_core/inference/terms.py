"""What an engine hands to the roll-up."""

from dataclasses import dataclass

from poc_core.model import Estimate, Floats


@dataclass(frozen=True)
class Terms:
    """Each stratum's part in a group's lower bound. An upper bound is that of minus the query.

    The first axis has one knot for a plain quantity. A ratio has three: it holds
    `numerator - t * denominator` for `t` at the start, the middle and the end of its range.
    """

    plain: Floats
    """(knots, strata) the bound as reported, which choosing the best form biases upwards."""
    value: Floats
    """(knots, candidates, strata) estimates whose means are at most the true bound."""
    variance: Floats
    """(knots, candidates, strata) unbiased or too large, since these add up over strata."""
    step: Floats
    """(knots, candidates, strata) a single record's largest effect on the value."""


@dataclass(frozen=True)
class Answer:
    """One question over a block of strata. Exact tables need no candidates."""

    estimate: Estimate
    range: tuple[float, float]
    lower: Terms
    upper: Terms
