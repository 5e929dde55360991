"""The page's first sentences: who is helped and harmed most, the best plan, and the effects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from poc_core.report.answers import headline, needed_to_treat, quoted
from poc_core.report.formats import label, series
from poc_core.report.plans import PlansSection
from poc_core.report.run import Ends, Run
from poc_core.report.standouts import Side
from poc_core.report.subgroups import Subgroups
from poc_core.report.topic import Topic

MOST_QUERIES, MOST_EFFECTS = 3, 2

_SIDES: tuple[Side, Side] = "high", "low"


@dataclass(frozen=True)
class Finding:
    heading: str
    sentence: Markup
    details: list[Markup]


@dataclass(frozen=True)
class FindingsSection:
    run: Run
    topics: Sequence[Topic]
    subgroups: Subgroups
    plans: PlansSection

    def __iter__(self) -> Iterator[Finding]:
        yield from self._queries()
        yield from self._best_plan()
        yield from self._effects()

    def _answered(self, table: str) -> list[Topic]:
        return [it for it in self.topics if it.table == table and it.answer["lower"] is not None]

    def _queries(self) -> list[Finding]:
        """Those written one by one come first, and among them those where a subgroup stands out."""
        asked = [(topic, self._standouts(topic)) for topic in self._answered("bounds")]
        told = sorted(asked, key=lambda it: (it[0].is_expanded, not it[1]))[:MOST_QUERIES]
        alike = [Markup("No subgroup stands out by more than chance could explain.")]
        alike *= bool(self.run.level) and len(self.run.strata) > 1
        return [
            Finding(it.name, headline(self.run, it), (who or alike) + needed_to_treat(self.run, it))
            for it, who in told
        ]

    def _standouts(self, topic: Topic) -> list[Markup]:
        """Of a share, such as those helped, the subgroup with most; of a change, both extremes."""
        say = Markup("It stands out as {} for {}, at {}.")
        is_share = topic.wording.format.suffix and topic.table == "bounds"
        found = [(side, row) for side in _SIDES if (row := self.subgroups.standout(topic, side))]
        return [
            say.format(side, label(row["subgroup"]), quoted(self.run, ends, topic.wording.format))
            for side, row in (found[:1] if is_share else found)
            if (ends := Ends.of(row))
        ]

    def _best_plan(self) -> Iterator[Finding]:
        outcome, plans = self.run.study.outcome, self._answered("plans")
        plans = [plan for plan in plans if plan.name not in self.run.twins]
        if not plans:
            return
        sign, end = outcome.aim, "lower" if outcome.aim > 0 else "upper"
        best, *others = sorted(plans, key=lambda plan: -sign * plan.answer[end])
        said = headline(self.run, best)
        details = [Markup("That plan is: {}.").format(Markup("; ").join(best.wording.terms))]
        if others:
            verb = "does best" if outcome.better or outcome.utility else "gives the highest figure"
            said = Markup("The plan {} {}. {}").format(label(best.name), verb, said)
            details.append(self._lead(best, others, sign))
        yield Finding("The plans", said, details + self._standouts(best))

    def _lead(self, best: Topic, others: Sequence[Topic], sign: int) -> Markup:
        if close := [label(it.name) for it in others if not self._is_ahead(best, it, sign)]:
            return Markup("The data do not show that it is ahead of {}.").format(
                series(close, "or")
            )
        size = quoted(self.run, _ends(others[0]), others[0].wording.format)
        return Markup("It is clearly ahead of the next, {}, at {}.").format(
            label(others[0].name), size
        )

    def _is_ahead(self, best: Topic, other: Topic, sign: int) -> bool:
        """By their contrast if the study asks for it, or else by intervals that do not meet."""
        high, low = (best, other)[::sign]
        if apart := self.plans.contrast(high.name, low.name):
            return apart.ci_lower > 0
        return _ends(high).ci_lower > _ends(low).ci_upper

    def _effects(self) -> Iterator[Finding]:
        effects = [it for it in self._answered("effects") if it.name not in self.plans.technical]
        totals = [it for it in effects if self.plans.questions[it.name]["kind"] == "TE"]
        for topic in (totals or effects)[:MOST_EFFECTS]:
            details = self._parts(topic) + self._standouts(topic)
            yield Finding(topic.name, headline(self.run, topic), details)

    def _parts(self, total: Topic) -> list[Markup]:
        """Of a total effect: the direct part and the indirect."""
        found = []
        for topic in self._answered("effects"):
            part = self.plans.questions[topic.name]
            if self.plans.total_of(part) == total.name and topic.name not in self.plans.technical:
                way = "bypasses" if part["kind"] == "NDE" else "goes through"
                via = series([*map(label, part["mediators"])]) or "the mediators"
                size = quoted(self.run, _ends(topic), topic.wording.format)
                found.append(Markup("The part that {} {} is {}.").format(way, via, size))
        return found


def _ends(topic: Topic) -> Ends:
    ends = Ends.of(topic.answer)
    assert ends
    return ends
