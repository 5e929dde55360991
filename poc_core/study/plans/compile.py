"""A study's plans and effects, parsed and identified before any record is read."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from poc_core.bounds.query import Event, Query, collect
from poc_core.errors import InputError, Problems, suggest
from poc_core.model import SIGNS, Floats, Role, Variable
from poc_core.plans.graph import descendants
from poc_core.plans.mediation import identify_mediation
from poc_core.study.domain import Domain
from poc_core.study.outcome import utilities
from poc_core.study.plans.allocation import is_as_allocated
from poc_core.study.plans.formulas import formula_of
from poc_core.study.plans.graph import StudyGraph
from poc_core.study.plans.modelled import modelled
from poc_core.study.plans.questions import Covariate, Formula, Intervention, PlanQuestion
from poc_core.study.plans.rules import Codebook
from poc_core.study.plans.syntax import (
    Condition,
    Contrast,
    DecisionRule,
    Effect,
    parse_effect,
    parse_plan,
)
from poc_core.study.spec import Study


@dataclass(frozen=True)
class PlanSet:
    source: Role
    columns: tuple[str, ...]
    """What to count jointly in that source, besides the strata."""
    identification: dict[str, Any]
    """The graph, and each question's order, sets and formula, as JSON."""
    questions: Mapping[str, PlanQuestion]
    utilities: Floats
    """Each outcome level's utility, or the ends of a numeric outcome."""
    testable: Mapping[str, PlanQuestion]
    """If a trial can test the graph: for each treatment, the plan that gives it to everyone."""
    as_queries: Mapping[str, Query]
    """The questions that only give everyone one treatment, in a trial that randomized it."""
    graph: StudyGraph

    @property
    def applies(self) -> Mapping[str, Condition]:
        return self.graph.applies

    def check_levels(self, study: Study, variables: Mapping[str, Variable]) -> None:
        """Refuse labels that are no levels of these variables, once the records have told them."""
        levels, problems = Codebook(study, variables), Problems()
        for name, question in self.questions.items():
            for action, rule in question.own_rules:
                with problems.at(f"{question.table}.{name}"):
                    levels.check(action, rule)
        for node, condition in self.applies.items():
            with problems.at(f"graph: applies.{node}"):
                levels.check_comparisons(condition.comparisons())
        problems.raise_any()


def compile_plans(study: Study) -> PlanSet:
    assert study.graph is not None
    problems, graph, worth = Problems(), None, np.zeros(0)
    source = study.graph_source
    if study.graph.source and source not in study.sources:
        problems.add(f"graph.source: the study has no [{source}].")
    with problems.at():
        worth = _utilities(study) if study.plans or study.effects else worth
    with problems.at("graph"):
        graph = StudyGraph.of(study)
    questions = _questions(graph, problems) if graph else {}
    if graph and study.treatment:
        with problems.at("graph"):
            graph.refuse_affected([*filter(None, [study.treatment.column, study.assigned])])
    if graph and study.is_modelled:
        questions = modelled(graph, questions, problems)
    problems.raise_any()
    assert graph is not None
    outcome = study.outcome.column
    testable = {} if study.is_modelled else _testable(graph, questions)
    asked = *questions.values(), *testable.values()
    used = [step.column for each in asked for step in (*each.steps, *each.idle)]
    identification = {
        "source": source,
        "graph": graph.describe(),
        "questions": {name: question.describe(outcome) for name, question in questions.items()},
        "quantity": _quantity(study, worth),
        "is_probability": _is_probability(study, worth),
    }
    columns = (*graph.with_conditions(used), outcome)
    return PlanSet(
        source,
        columns,
        identification,
        questions,
        worth,
        testable,
        {} if study.is_modelled else _as_queries(study, questions, worth),
        graph,
    )


def _as_queries(
    study: Study, questions: Mapping[str, PlanQuestion], worth: Floats
) -> dict[str, Query]:
    if not (study.treatment and study.trial) or study.graph_source != "trial" or study.assigned:
        return {}
    treatment, queries = Domain.of(study, study.variable(study.treatment.column)), {}
    for name, question in questions.items():
        steps = (
            s for s in question.steps if isinstance(s, Intervention) and s.column == study.pair[0]
        )
        arms = [treatment.code(step.constant) for step in steps if step.constant is not None]
        if len(arms) == len(question.steps) == len(question.formulas) and not question.confounders:
            terms = product(zip(arms, SIGNS, strict=False), enumerate(worth.tolist()))
            queries[name] = Query(
                collect((Event(((x, frozenset([y])),)), sign * u) for (x, sign), (y, u) in terms)
            )
    return queries


def _testable(graph: StudyGraph, questions: Mapping[str, PlanQuestion]) -> dict[str, PlanQuestion]:
    study = graph.study
    if not (study.trial and study.treatment and study.graph_source == "registry"):
        return {}
    if study.assigned:  # no arm shows what one treatment does to everyone
        return {}
    treatment = study.variable(study.treatment.column)
    if not any(treatment.name in dict(question.rules) for question in questions.values()):
        return {}

    def always(level: str, graph: StudyGraph) -> PlanQuestion:
        formula, idle = formula_of(graph, {treatment.name: DecisionRule.always(level)})
        return PlanQuestion("plan", level, (formula,), (*graph.strata,), idle=idle)

    with suppress(InputError):  # the graph may identify a question, and not the treatment's effect
        return {x: _with_confounders(graph, partial(always, x)) for x in treatment.labels}
    return {}


def _with_confounders(graph: StudyGraph, ask: Callable[[StudyGraph], PlanQuestion]) -> PlanQuestion:
    """A strata column is needed if hiding it changes the formulas. The graph is only taken to hold
    within one that is no node, so that is needed too wherever units choose their treatment."""
    question, study = ask(graph), graph.study
    needed = set(
        study.strata if study.graph_source == "registry" or study.assigned else graph.strata
    )
    for column in graph.strata:
        with suppress(InputError):
            if ask(graph.hiding(column)).formulas == question.formulas:
                graph = graph.hiding(column)
                needed.remove(column)
    return replace(question, confounders=(*question.confounders, *sorted(needed)))


def _questions(graph: StudyGraph, problems: Problems) -> dict[str, PlanQuestion]:
    study, questions = graph.study, dict[str, PlanQuestion]()
    declared = [study.variable(study.treatment.column)] if study.treatment else []
    levels = Codebook(study, {variable.name: variable for variable in declared})
    for table, texts in (("plans", study.plans), ("effects", study.effects)):
        for name, text in texts.items():
            with problems.at(f"{table}.{name}"):
                if name in questions:
                    raise InputError("a plan has this name too. Rename one.")
                ask = _plan if table == "plans" else partial(_effect, plans=questions)
                question = _with_confounders(graph, partial(ask, text=text))
                for action, rule in question.own_rules:
                    levels.check(action, rule)
                questions[name] = replace(question, as_allocated=is_as_allocated(graph, question))
    return questions


def _plan(graph: StudyGraph, text: str) -> PlanQuestion:
    plan, outcome = parse_plan(text, graph.variable), graph.study.outcome
    learns = any(rule.learns for rule in plan.values())
    if learns and outcome.utility is None and outcome.better is None:
        raise InputError(
            'best() must know which outcomes are better. Give [outcome] `better = "higher"`, '
            '`better = "lower"` or a `utility`.'
        )
    formula, idle = formula_of(graph, plan)
    return PlanQuestion("best" if learns else "plan", text, (formula,), (*graph.strata,), idle=idle)


def _effect(graph: StudyGraph, text: str, plans: Mapping[str, PlanQuestion]) -> PlanQuestion:
    study, effect = graph.study, parse_effect(text, graph.variable)
    if isinstance(effect, Contrast):
        formulas = tuple(_named_plan(study, name, plans) for name in effect.plans)
        confounders = tuple(column for name in effect.plans for column in plans[name].confounders)
        idle = tuple(step for name in effect.plans for step in plans[name].idle)
        return PlanQuestion(
            "contrast", text, formulas, (*graph.strata,), confounders=confounders, idle=idle
        )
    if study.treatment is None:
        raise InputError(f"{effect.kind} is an effect of the treatment. Add a [treatment] table.")
    treatment, arms = graph.column(study.treatment.column), (effect.level, effect.reference)
    if len(set(map(Domain.of(study, study.variable(treatment)).code, arms))) == 1:
        raise InputError(f"{effect.level!r} is compared with itself. Name two levels.")
    held = {column: DecisionRule.always(label) for column, label in effect.held}
    if treatment in (*held, *(effect.via or ())):
        raise InputError(f"{treatment!r} is the treatment, so it cannot be a mediator.")
    question = partial(PlanQuestion, effect.kind, text, strata=(*graph.strata,), arms=arms)
    is_cause = study.outcome.column in descendants(graph.causal.dag, [treatment])
    if is_cause and effect.kind not in ("TE", "CDE"):
        formulas, mediators = _natural(graph, treatment, effect)
        return question(formulas, mediators=mediators)
    (first, idle), (second, _) = (
        formula_of(graph, {treatment: DecisionRule.always(arm), **held}) for arm in arms
    )
    return question((first, second), mediators=tuple(held), idle=idle)


def _named_plan(study: Study, name: str, plans: Mapping[str, PlanQuestion]) -> Formula:
    if name not in study.plans:
        fix = suggest(name, study.plans) if study.plans else "Declare it under [plans]."
        raise InputError(f"{name!r} is not a plan. {fix}")
    if name not in plans:
        raise InputError(f"this needs the plan {name!r}, which is refused.")
    return plans[name].formulas[0]


def _natural(
    graph: StudyGraph, treatment: str, effect: Effect
) -> tuple[tuple[Formula, ...], tuple[str, ...]]:
    outcome = graph.study.outcome.column
    graph.refuse_affected([treatment])
    found = identify_mediation(graph.causal, treatment, outcome, effect.via, graph.given)

    def world(level: str, mediators_under: str) -> Formula:
        """E[Y(level, M(mediators_under))]. In one world the mediators sum out."""
        mediators = found.mediators if level != mediators_under else ()
        return (
            *map(Covariate, found.covariates),
            *(Covariate(name, (treatment, mediators_under)) for name in mediators),
            Intervention(treatment, DecisionRule.always(level)),
        )

    x, reference = effect.level, effect.reference
    formulas = {
        "NDE": (world(x, reference), world(reference, reference)),
        "NIE": (world(reference, x), world(reference, reference)),
        "TNIE": (world(x, x), world(x, reference)),
    }
    return formulas[effect.kind], found.mediators


def _utilities(study: Study) -> Floats:
    worth = utilities(study)
    if worth is None:
        raise InputError(
            "outcome.utility: plans and effects need a number for each level of the outcome. "
            "For the probability of one level, give it 1 and the others 0."
        )
    if not 0 < float(worth.max()) - float(worth.min()) < 1e100:
        raise InputError("outcome: the outcome's values must differ, and by less than 1e100.")
    return worth


def _is_probability(study: Study, worth: Floats) -> bool:
    return bool(study.outcome.levels) and set(worth) == {0, 1}


def _quantity(study: Study, worth: Floats) -> str:
    outcome = study.variable(study.outcome.column)
    if _is_probability(study, worth):
        levels = (label for label, one in zip(outcome.labels, worth, strict=True) if one)
        return f"the probability that {outcome.name} = {' or '.join(levels)}"
    return "expected utility" if study.outcome.utility else f"the mean of {outcome.name}"
