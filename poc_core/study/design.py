"""A study, compiled: every mistake that needs no record is found here."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from poc_core.bounds.planner import BoundedQuery
from poc_core.bounds.query import Assumption, Setting
from poc_core.errors import InputError, Problems
from poc_core.inference.assumptions import Assumed
from poc_core.lazy import lazy
from poc_core.model import Role
from poc_core.study.queries.compiled import BandedQuery, Compiled, compiled
from poc_core.study.queries.meaning import Vocabulary
from poc_core.study.queries.merged import WIDE, Merged
from poc_core.study.queries.parse import MOST_QUERIES, parse_assumptions, parse_queries
from poc_core.study.selection import Campaign, campaign_of
from poc_core.study.spec import UNCONFOUNDED, Study, is_unconfounded

if TYPE_CHECKING:
    from poc_core.study.plans.compile import PlanSet


@dataclass(frozen=True)
class Design:
    study: Study
    assumed: Assumed | None = None
    """None in a study of plans alone, which has no treatment."""
    queries: list[Compiled] = field(default_factory=list)
    actions: list[BoundedQuery] = field(default_factory=list)
    """The query of each of the campaign's offers."""
    campaign: Campaign | None = None
    plans: "PlanSet | None" = None
    may_merge: bool = True

    @property
    def merges(self) -> bool:
        """Whether each query gets tables of only the levels that it tells apart."""
        study, setting = self.study, self.assumed and self.assumed.setting
        if not (self.may_merge and setting and setting.layout.cells > WIDE):
            return False
        reads_all = study.is_modelled or study.selection or study.method != "sharp"
        return not (reads_all or setting.k or setting.is_banded or study.outcome.range)

    @lazy
    def merged(self) -> dict[str, Merged]:
        keeps_arms = self.study.chances_known
        queries = self.queries if self.merges else ()
        return {query.name: Merged.of(query, keeps_arms=keeps_arms) for query in queries}

    @property
    def is_listed(self) -> bool:
        """Whether not even the tests need tables of all the levels: see `inference.listed`."""
        study, assumed = self.study, self.assumed
        if not (self.merges and assumed) or (self.plans and study.chances_known):
            return False
        if not (study.trial and study.registry):
            return True
        is_clustered = study.trial.cluster or study.registry.cluster
        is_censored = study.outcome.censoring == "independent"
        return not (assumed.setting.unconfounded or is_clustered or is_censored)

    @property
    def alpha(self) -> float | None:
        return self.study.alpha

    @property
    def columns(self) -> dict[Role, list[str]]:
        return columns_to_count(self.study, self.plans)

    @property
    def spare(self) -> list[str]:
        """The nodes that are counted only to test the graph."""
        if not (self.plans and self.plans.questions):
            return []
        return self.plans.graph.spare([name for each in self.columns.values() for name in each])

    @property
    def means_only(self) -> bool:
        """Whether no question reads the order of a numeric outcome's values."""
        return not (self.plans or any(isinstance(each, BandedQuery) for each in self.queries))

    @property
    def summed(self) -> list[Compiled]:
        """The queries, and the actions whose net gain is one."""
        offers = zip(self.actions, self.campaign.offers if self.campaign else (), strict=False)
        return self.queries + [action for action, offer in offers if not offer.is_per_unit]

    @property
    def takers(self) -> dict[str, list[str]]:
        """For each question with a condition on the treatment taken, those treatments."""
        labels = self.study.variable(self.study.pair[0]).labels if self.study.treatment else ()
        return {
            each.name: [labels[at] for at in sorted(condition.taken)]
            for each in (*self.queries, *self.actions)
            if (condition := each.query.condition) and condition.taken
        }

    @property
    def names(self) -> list[str]:
        """Every question that is rolled up, in order."""
        return [*(each.name for each in self.summed), *(self.plans.questions if self.plans else ())]


def columns_to_count(study: Study, plans: "PlanSet | None") -> dict[Role, list[str]]:
    """For each source, besides the strata."""
    pair = [*study.pair] if study.treatment else []
    columns = {role: [] if role == "population" else pair for role in study.sources}
    if study.assigned:
        columns["trial"] = [*study.axes]
    if plans and plans.questions and plans.source in columns:
        columns[plans.source] = list(dict.fromkeys([*columns[plans.source], *plans.columns]))
    if study.wave_columns:
        columns["trial"] = list(dict.fromkeys([*columns["trial"], *study.wave_columns]))
    return columns


def compile_study(study: Study, *, is_stored: bool = False) -> Design:
    """With `is_stored`, the assumptions are a finished run's, and mean what they did in it."""
    problems, plans = Problems(), None
    for problem in _setting_problems(study):
        problems.add(problem)
    if study.graph:
        from poc_core.study.plans.compile import compile_plans  # networkx is slow to import

        with problems.at():
            plans = compile_plans(study)
    design = Design(study, plans=plans)
    if study.treatment:
        with problems.at():
            design = _with_questions(design, problems, is_stored=is_stored)
    seen: set[str] = set()
    asked = (each.name for each in (*design.queries, *design.actions))
    for name in (*asked, *(plans.questions if plans else ())):
        if name in seen:
            problems.add(f"Two queries, actions or plans are called {name!r}. Rename one.")
        seen.add(name)
    problems.raise_any()
    return design


def _setting_problems(study: Study) -> Iterator[str]:
    if not (study.trial or study.registry):
        yield "A study needs a [trial], a [registry] or both."
    elif study.method == "li-pearl" and study.assigned:
        yield 'method = "li-pearl" needs full compliance, so it takes no `assigned`. Use "sharp".'
    elif study.method == "li-pearl" and not (study.trial and study.registry):
        yield 'method = "li-pearl" needs both a trial and a registry. Use "sharp".'
    elif study.is_unconfounded and not study.registry:
        yield f"assume: {UNCONFOUNDED!r} speaks of the registry, and the study has none."
    if study.method == "li-pearl" and (study.assume or study.selection):
        yield 'method = "li-pearl" takes no assumptions and no [selection]. Use "sharp".'
    if study.registry and study.registry.tolerance:
        if study.method == "li-pearl":
            yield 'method = "li-pearl" trusts the registry, with no `tolerance`. Use "sharp".'
        if study.graph and study.graph_source == "registry" and (study.plans or study.effects):
            yield (
                "registry.tolerance widens queries and actions, and not the plans or effects of a "
                "graph that reads the registry. Ask those in a study without it."
            )
    if study.treatment is None and not study.plans:
        yield "A study needs a [treatment], or [plans]."
    if study.outcome.utility and study.outcome.better == "lower":
        yield (
            'outcome: a higher `utility` is always better, so `better = "lower"` contradicts it. '
            "Remove `better`, and give costs or harms negative utilities."
        )
    if study.population and study.population.id and study.population.count:
        yield "population: with an `id` each row is one unit, so it takes no `count`."


def _with_questions(design: Design, problems: Problems, *, is_stored: bool) -> Design:
    study, vocabulary = design.study, Vocabulary.of(design.study)
    assumed = _assumed(study, Vocabulary.of(study, is_stored=is_stored), problems)
    queries: list[Compiled] = []
    actions: list[BoundedQuery] = []
    for name, text in study.queries.items():
        with problems.at(f"queries.{name}"):
            asked = parse_queries(name, text, vocabulary)
            queries += [
                compiled(each.name, each.query, assumed.setting, study.method) for each in asked
            ]
        if len(queries) > MOST_QUERIES:
            raise InputError(f"A study may have {MOST_QUERIES:,} queries. Split it in two.")
    campaign = campaign_of(study, is_stored=is_stored) if study.selection else None
    for offer in campaign.offers if campaign else ():
        with problems.at(f"selection.actions.{offer.stem}"):
            actions.append(BoundedQuery(offer.name, offer.query, assumed.setting))
    return Design(study, assumed, queries, actions, campaign, design.plans)


def _assumed(study: Study, vocabulary: Vocabulary, problems: Problems) -> Assumed:
    unconfounded = study.is_unconfounded
    assumptions: list[Assumption] = []
    for text in (text for text in study.assume if not is_unconfounded(text)):
        with problems.at(f"assume {text[:60]!r}"):
            parsed = parse_assumptions(text, vocabulary)
            if unconfounded and any(each.is_factual for each in parsed):
                raise InputError(f"beside {UNCONFOUNDED!r}, assumptions may speak of Y[x] only.")
            events = [event for each in parsed for event in each.events]
            if not any(event.is_factual or event.treatments or event.arms for event in events):
                raise InputError("this says nothing of any treatment or outcome.")
            assumptions += parsed
    bare = Setting(*vocabulary.shape, k=len(vocabulary.arms.labels) if vocabulary.arms else 0)
    if study.registry:
        is_pooled = bool(study.trial and unconfounded and not bare.k)
        bare = replace(bare, tolerance=study.registry.tolerance, is_pooled=is_pooled)
    with problems.at("assume"):
        return Assumed.of(replace(bare, assumptions=tuple(assumptions), unconfounded=unconfounded))
    return Assumed(bare, [])
