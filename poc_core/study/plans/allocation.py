"""Plans that leave a trial's arm as it was allocated.

A trial's weights make its arms equally likely. That is harmless where a plan sets the arm, but it
would change the very thing that such a plan leaves alone.
"""

from poc_core.errors import InputError, listed
from poc_core.plans.graph import ancestors, without
from poc_core.study.labels import keys_of
from poc_core.study.plans.graph import StudyGraph
from poc_core.study.plans.questions import Formula, Intervention, PlanQuestion


def is_as_allocated(graph: StudyGraph, question: PlanQuestion) -> bool:
    """Whether the question must be put to the trial without its allocation's weights."""
    study, trial = graph.study, graph.study.trial
    if not (trial and study.graph_source == "trial") or question.is_null:
        return False
    if study.is_modelled:  # the models read the waves, and take no weights from them
        return False
    if not (trial.propensity or (study.treatment and (study.wave_columns or study.chances_known))):
        return False
    if not any(_keeps_arm(graph, formula) for formula in question.formulas):
        return False
    is_drawn = not trial.propensity and graph.names.keys() >= set(keys_of(study.wave_columns))
    if question.steps and not is_drawn:
        raise InputError(
            "the arm as it was allocated affects the outcome under this plan, so the trial cannot "
            "be weighed by its allocation. Set the treatment in the plan, or "
            + (
                "replace `propensity` by `randomized_by`, with its columns as nodes of the graph."
                if trial.propensity
                else f"draw {listed(study.wave_columns)} in the graph, or add it to `strata`."
            )
        )
    return True


def _keeps_arm(graph: StudyGraph, formula: Formula) -> bool:
    study, acts = graph.study, [step for step in formula if isinstance(step, Intervention)]
    fixed = {act.column for act in acts if not act.reads_natural}
    dag = without(graph.causal.dag, into=fixed)
    dag.add_edges_from((name, act.column) for act in acts for name in act.inputs)
    natural = ancestors(dag, [study.outcome.column]) - fixed
    if not study.treatment:  # a propensity then weighs some action, and any could be the one
        return not acts or len(fixed) < len(acts)
    return study.pair[0] not in dag or not natural.isdisjoint([study.pair[0], study.assigned])
