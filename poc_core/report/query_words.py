"""From a query's algebra to English, in the study's own labels."""

import math
from dataclasses import dataclass, replace
from itertools import groupby, starmap
from typing import NamedTuple

from markupsafe import Markup

from poc_core.bounds.query import FACTUAL, Event, Levels, Query, Quotient
from poc_core.model import Variable
from poc_core.report.formats import CHANGE, NUMBER, POINTS, RATIO, SHARE, label, series
from poc_core.report.topic import BLANK, Wording
from poc_core.study.queries.bands import Banded, Bands, in_bands
from poc_core.study.queries.meaning import Vocabulary
from poc_core.study.queries.parse import Asked

MOST_TERMS = 12

_RELATIONS = {
    ">": "a higher {} {} than {}",
    "<": "a lower {} {} than {}",
    ">=": "at least as high {} {} as {}",
    "<=": "no higher {} {} than {}",
    "=": "the same {} {} as {}",
    "!=": "a different {} {} than {}",
}
_NEARNESS = {
    ">": "an outcome nearer to {} {} than {}",
    "<": "an outcome further from {} {} than {}",
    ">=": "an outcome at least as near to {} {} as {}",
    "<=": "an outcome no nearer to {} {} than {}",
}


class Regime(NamedTuple):
    """Where an outcome is had: under a treatment, as things are, or in an arm that assigns."""

    at: int
    is_arm: bool = False

    def having(self, levels: Levels) -> Event:
        if self.is_arm:
            return Event(assigned=((self.at, Event(seen=levels)),))
        return Event(seen=levels) if self.at == FACTUAL else Event(((self.at, levels),))


def level(column: str, name: str) -> Markup:
    """A label such as 1 or "yes" means nothing without its column."""
    is_word = any(map(str.isalpha, name)) and name.casefold() not in ("yes", "no", "true", "false")
    return label(name if is_word else f"{column} = {name}")


@dataclass(frozen=True)
class Words:
    vocabulary: Vocabulary
    has_utility: bool

    def query(self, query: Asked) -> Wording:
        if isinstance(query, Banded):
            return replace(self, vocabulary=in_bands(self.vocabulary, query.cuts)).query(query.term)
        if isinstance(query, Quotient):
            return self._quotient(query)
        is_mean = self.vocabulary.outcome.range and self._means(query)[0]
        wording = None if is_mean else self._share(query) or self._difference(query)
        wording = wording or self._sum(query)
        events = [*query.weights, query.condition or Event()]
        orders = [("Outcomes", self.vocabulary.outcome)] * any(e.comparisons for e in events)
        orders *= not isinstance(self.vocabulary.outcome, Bands)
        orders += [("Treatments", self.vocabulary.treatment)] * any(e.orders for e in events)
        if orders:
            wording = replace(wording, note=Markup(" ").join(starmap(_order, orders)))
        return self._among(wording, query.condition)

    def _among(self, wording: Wording, condition: Event | None) -> Wording:
        if condition is None:
            return wording
        among = Markup("among units that {}, ").format(self.clause(condition))
        claim = wording.claim and among + wording.claim
        return replace(wording, subject=among + wording.subject, claim=claim)

    def gain(self, action: str, gain: Query, cost: float) -> Wording:
        wording = self._sum(gain)
        terms = wording.terms or [wording.subject] * bool(gain.weights)
        terms += [Markup("{} for every unit, as the cost").format(CHANGE.plain(-cost))] * (cost > 0)
        subject = Markup("the net gain per unit from {}").format(label(action))
        return Wording(subject, CHANGE, terms=terms)

    def clause(self, event: Event) -> Markup:
        """What follows "units that"."""
        treatment, parts = self.vocabulary.treatment, []
        if event.taken is not None:
            parts.append(Markup("received {}").format(self._levels(treatment, event.taken)))
        if event.seen is not None:
            parts.append(self._outcome(event.seen, "had", "did not have"))
        parts += [self._in_arm(arm, shown) for arm, shown in event.assigned]
        parts += [
            "would take " + _related("treatment", relation, self._if(left), self._if(right))
            for left, relation, right in event.orders
        ]
        parts += [
            Markup("{} {}").format(
                self._outcome(levels, "would have", "would not have"), self._under(arm)
            )
            for arm, levels in sorted(event.targets, key=lambda target: len(target[1]))
        ]
        parts += [
            "would have " + self._compared(relation, self._under(left), self._under(right))
            for left, relation, right in event.comparisons
        ]
        return series(parts)

    def _in_arm(self, arm: int, event: Event) -> Markup:
        does = []
        if event.taken is not None:
            does.append(
                Markup("take {}").format(self._levels(self.vocabulary.treatment, event.taken))
            )
        if event.seen is not None:
            does.append(self._outcome(event.seen, "have", "not have"))
        return Markup("would {} {}").format(series(does), self._if(arm))

    def _if(self, arm: int) -> Markup:
        return (
            Markup("by choice")
            if arm == FACTUAL
            else Markup("if assigned {}").format(self._name(Regime(arm, True)))
        )

    def _share(self, query: Query) -> Wording | None:
        if list(query.weights.values()) != [1] or Event() in query.weights:
            return None
        clause = self.clause(next(iter(query.weights)))
        units = "" if query.condition else " of units"
        subject = Markup("the share{} that {}").format(units, clause)
        return Wording(subject, SHARE, Markup("{}{} {}").format(BLANK, units, clause))

    def _difference(self, query: Query) -> Wording | None:
        if sorted(query.weights.values()) != [-1, 1] or Event() in query.weights:
            return None
        less, more = sorted(query.weights, key=query.weights.__getitem__)
        subject = Markup("the share of units that {}, minus the share that {}")
        subject = subject.format(self.clause(more), self.clause(less))
        first, second = _only_target(more), _only_target(less)
        if not (first and second and first[1] == second[1] and first[0].is_arm == second[0].is_arm):
            return Wording(subject, POINTS, Markup("{}, is {}").format(subject, BLANK))
        claim = Markup("{} {} instead of {} changes the share of units {} by {}")
        arms = (
            "assigning" if first[0].is_arm else "giving",
            self._name(first[0]),
            self._name(second[0]),
        )
        return Wording(
            subject, POINTS, claim.format(*arms, self._outcome(first[1], "with", "without"), BLANK)
        )

    def _quotient(self, quotient: Quotient) -> Wording:
        above, below = (Query(each.weights) for each in (quotient.above, quotient.below))
        top, bottom = self.query(above), self.query(below)
        subject = Markup("{}, divided by {}").format(*map(self._part, (above, below)))
        wording = Wording(subject, RATIO, Markup("{}, is {}").format(subject, BLANK))
        if top.terms or bottom.terms:
            terms = [
                Markup("{}: {}").format(side, series(each.terms or [each.subject]))
                for side, each in (("above the line", top), ("below the line", bottom))
            ]
            wording = Wording(Markup("the quotient of two averages per unit"), RATIO, terms=terms)
        return self._among(replace(wording, note=top.note or bottom.note), quotient.below.condition)

    def _part(self, part: Query) -> Markup:
        if part.constant is not None:
            return Markup("{:g}").format(part.constant)
        wording = self.query(part)
        is_difference = len({weight > 0 for weight in part.weights.values()}) > 1
        return Markup("({})" if is_difference else "{}").format(wording.subject)

    def _sum(self, query: Query) -> Wording:
        means, rest = self._means(query)
        if not rest and sorted(means.values()) == [1]:
            return Wording(self._mean(*means), NUMBER)
        if not rest and sorted(means.values()) == [-1, 1]:
            less, more = map(self._mean, sorted(means, key=means.__getitem__))
            subject = Markup("{}, minus {}").format(more, less)
            return Wording(subject, CHANGE, Markup("{}, is {}").format(subject, BLANK))
        terms = [
            Markup("{} times {}").format(CHANGE.plain(weight), self._mean(arm))
            for arm, weight in means.items()
        ]
        for event, weight in list(rest.items())[: MOST_TERMS + 1]:
            who = (
                Markup("each unit that {}").format(self.clause(event)) if event != Event() else None
            )
            terms.append(Markup("{} for {}").format(CHANGE.plain(weight), who or "every unit"))
        if len(terms) > MOST_TERMS:
            terms[MOST_TERMS:] = [Markup("and further terms, as in the formula")]
        return Wording(Markup("the average score per unit"), CHANGE, terms=terms)

    def _means(self, query: Query) -> tuple[dict[Regime, float], dict[Event, float]]:
        """The weight of each `E(Y[x])` that the query's terms spell out, and the other terms."""
        means, rest = dict[Regime, float](), dict(query.weights)
        utilities, is_numeric = self.vocabulary.utilities, bool(self.vocabulary.outcome.range)
        worth = {i: float(u) for i, u in enumerate([] if utilities is None else utilities) if u}
        if len(worth) < 2 and not is_numeric:  # then a mean is plainer as a share
            return means, rest
        named = {Regime(arm) for event in rest for arm in event.treatments}
        named |= {Regime(arm, True) for event in rest for arm in event.arms}
        for arm in (*sorted(named), Regime(FACTUAL)):
            events = {arm.having(frozenset([i])): utility for i, utility in worth.items()}
            first, *others = (rest.get(event, 0) / utility for event, utility in events.items())
            if first and (is_numeric or all(math.isclose(first, other) for other in others)):
                means[arm] = float(f"{first:.12g}")
                rest = {event: weight for event, weight in rest.items() if event not in events}
        return means, rest

    def _mean(self, world: Regime) -> Markup:
        what = "utility" if self.has_utility else label(self.vocabulary.outcome.name)
        return Markup("the average {} {}").format(
            what, (self._if if world.is_arm else self._under)(world.at)
        )

    def _under(self, arm: int) -> Markup:
        if arm == FACTUAL:
            return Markup("under the treatment received")
        return Markup("under {}").format(self._name(Regime(arm)))

    def _name(self, world: Regime) -> Markup:
        variable = self.vocabulary.arms if world.is_arm else self.vocabulary.treatment
        assert variable
        return self._levels(variable, frozenset([world.at]))

    def _outcome(self, levels: Levels, having: str, lacking: str) -> Markup:
        outcome = self.vocabulary.outcome
        if isinstance(outcome, Bands):
            values = _values(outcome.cuts, levels)
            return Markup("{} {} {}").format(having, label(outcome.name), values)
        others = frozenset(range(len(outcome.labels))) - levels
        verb, named = (lacking, others) if len(others) == 1 < len(levels) else (having, levels)
        return Markup("{} the outcome {}").format(verb, self._levels(outcome, named))

    def _compared(self, relation: str, left: Markup, right: Markup) -> Markup:
        """A "higher" outcome could be more health or more disease, so its top level is named."""
        outcome = self.vocabulary.outcome
        if relation not in _NEARNESS:
            return _related("outcome", relation, left, right)
        if outcome.range or isinstance(outcome, Bands):
            return _related(label(outcome.name), relation, left, right)
        top = level(outcome.name, outcome.labels[-1])
        return Markup(_NEARNESS[relation]).format(top, left, right)

    @staticmethod
    def _levels(variable: Variable, levels: Levels) -> Markup:
        return series([level(variable.name, variable.labels[i]) for i in sorted(levels)], "or")


def _values(cuts: tuple[float, ...], levels: Levels) -> Markup:
    """Such as "at least 120 and below 140", for some of a number's bands."""
    shown, runs = [f"{cut:,.12g}" for cut in cuts], []
    for _, run in groupby(enumerate(sorted(levels)), lambda pair: pair[1] - pair[0]):
        first, last = (each := [level for _, level in run])[0], each[-1]
        ends = (
            [f"{'at least' if first % 2 else 'above'} {shown[(first - 1) // 2]}"] if first else []
        )
        if last < 2 * len(cuts):
            ends.append(f"{'at most' if last % 2 else 'below'} {shown[last // 2]}")
        is_one = first == last and first % 2
        runs.append(Markup(f"exactly {shown[first // 2]}" if is_one else " and ".join(ends)))
    return series(runs, "or")


def _related(noun: str, relation: str, left: Markup, right: Markup) -> Markup:
    article = "a " * (relation in (">=", "<="))
    return Markup(_RELATIONS[relation]).format(article + noun, left, right)


def _order(what: str, variable: Variable) -> Markup:
    labels = variable.labels
    shown = labels if len(labels) <= MOST_TERMS else (*labels[:3], "…", labels[-1])
    return Markup("{}, from low to high: {}.").format(what, Markup(", ").join(map(label, shown)))


def _only_target(event: Event) -> tuple[Regime, Levels] | None:
    """If it speaks of one outcome, under a treatment or in an arm, and of nothing else."""
    named = [(Regime(at), levels) for at, levels in event.targets]
    named += [(Regime(at, True), shown.seen) for at, shown in event.assigned if shown.seen]
    return next((each for each in named if each[0].having(each[1]) == event), None)
