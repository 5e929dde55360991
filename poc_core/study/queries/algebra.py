"""Which sums, products and quotients of queries are queries again."""

from poc_core.bounds.query import Query, Quotient
from poc_core.errors import InputError

Term = Query | Quotient


def plain(term: object, refusal: str) -> Query:
    if not isinstance(term, Query):
        raise InputError(refusal)
    return term


def sums_of(term: Term) -> tuple[Query, ...]:
    return (term.above, term.below) if isinstance(term, Quotient) else (term,)


def added(first: Term, second: Term) -> Term:
    if isinstance(first, Query) and isinstance(second, Query):
        if not _share_a_condition(first, second):
            raise InputError("the terms of a sum must all have the same condition, or none.")
        return first.plus(second)
    for quotient, other in ((first, second), (second, first)):
        if isinstance(quotient, Quotient) and (number := _number(other)) is not None:
            return quotient.shifted(number)
    raise InputError(
        "only a number can be added to a quotient. To divide a whole sum, put it in brackets."
    )


def multiplied(first: Term, second: Term) -> Term:
    for term, other in ((first, second), (second, first)):
        if (number := _number(other)) is not None:
            return term.scaled(number)
    raise InputError("a probability can be multiplied by a number only.")


def divided(above: Term, below: Term) -> Term:
    if (number := _number(below)) == 0:
        raise InputError("this divides by zero.")
    if number is not None:
        return above.scaled(1 / number)
    if isinstance(below, Quotient) and (number := _number(above)) is not None:
        return Quotient(below.below.scaled(number), below.above)
    if isinstance(above, Quotient) or isinstance(below, Quotient):
        raise InputError("a query may have one quotient: a sum over a sum.")
    if not _share_a_condition(above, below):
        raise InputError("both sums of a quotient must have the same condition, or none.")
    return Quotient(Query(above.weights, below.condition), below)


def _number(term: Term) -> float | None:
    return term.constant if isinstance(term, Query) else None


def _share_a_condition(first: Query, second: Query) -> bool:
    return first.condition == second.condition or (first.constant, second.constant) != (None, None)
