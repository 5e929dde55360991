"""What plans and effects cannot do with models, as far as no record is needed to tell."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from poc_core.errors import Problems
from poc_core.study.labels import key_of, keys_of
from poc_core.study.plans.graph import StudyGraph
from poc_core.study.plans.questions import PlanQuestion
from poc_core.study.spec import Study


def modelled(
    graph: StudyGraph, questions: Mapping[str, PlanQuestion], problems: Problems
) -> dict[str, PlanQuestion]:
    """The same questions, each adjusted for the covariates too."""
    study = graph.study
    for name in study.numeric_nodes:
        with problems.at("graph.numeric"):
            graph.column(name)
    for problem in _numeric_problems(study):
        problems.add(f"graph.numeric: {problem}")
    for problem in _design_problems(study) if questions else ():
        problems.add(problem)
    numeric, covariates = keys_of(study.numeric_nodes), keys_of(study.covariates)
    for name, question in questions.items():
        for action in dict(question.own_rules):
            if key_of(action) in numeric:
                problems.add(
                    f"{question.table}.{name}: {action!r} is `numeric`, and only a node with "
                    "levels can be set. Band it under [derive]."
                )
            elif key_of(action) in covariates:
                problems.add(
                    f"{question.table}.{name}: {action!r} is a covariate, so it cannot be set. "
                    "Take it out of `covariates`, and make it a node."
                )
    for node in filter(graph.applies.__contains__, study.covariates):
        problems.add(f"graph: applies.{node}: a covariate needs none, since a blank is a value.")
    return {
        name: replace(each, strata=(*each.strata, *study.covariates))
        for name, each in questions.items()
    }


def _numeric_problems(study: Study) -> Iterator[str]:
    names = study.numeric_nodes
    if len(set(keys_of(names))) < len(names):
        yield "it names one node twice."
    uses = {
        "the outcome, which is a number if it has a `range`": [study.outcome.column],
        "the treatment, which has levels": [study.treatment.column] if study.treatment else [],
        "the arm that was `assigned`": [study.assigned] if study.assigned else [],
        "a stratum column": study.strata,
        "a covariate, whose kind the records decide": study.covariates,
        "in `randomized_by`, which takes labels": study.wave_columns,
    }
    for use, columns in uses.items():
        for name in (name for name in names if key_of(name) in keys_of(columns)):
            yield f"{name!r} is {use}. Take it out of `numeric`."
    if names and study.selection and not study.covariates:
        yield "beside a [selection] it needs `covariates`. Name some, or make two studies."


def _design_problems(study: Study) -> Iterator[str]:
    source = study.graph_source
    if study.covariates and source != study.target:
        yield (
            f"covariates: plans and effects are for the {source}'s own mix of covariates, but this "
            f"study answers for the {study.target}. Ask them in a study of the {source} alone."
        )
    if source == "trial" and study.trial and study.trial.propensity:
        yield (
            "trial.propensity: with models, plans and effects estimate the chances themselves. "
            "Remove it, and name what the chances depended on in `randomized_by` or `covariates`."
        )
    if study.outcome.censoring == "independent":
        yield (
            'outcome.censoring: with models, plans and effects cannot use "independent". Use '
            '"unknown" for bounds, or make each period\'s censoring an action of the plan.'
        )
