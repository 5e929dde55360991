"""What is said of modelled plans besides their values: the learned rules as SQL, and caveats."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
import polars as pl

from poc_core.counts.cells import UNITS
from poc_core.model import Flags, Ints
from poc_core.models.sequential import FittedFormula
from poc_core.models.units import Units
from poc_core.quoting import literal, quoted
from poc_core.schemas import columns as c
from poc_core.stages.columns import columns_of
from poc_core.stages.frames import named
from poc_core.stages.plans.modelled.nodes import ModelledNodes
from poc_core.stages.plans.modelled.policies import LearnedTree, RulePolicy
from poc_core.stages.screening import MANY_BLANKS
from poc_core.stages.selecting.subgroups import Describer
from poc_core.study.design import Design
from poc_core.study.labels import as_number, key_of
from poc_core.study.plans.syntax import Comparison, Condition


def published_rules(plan: str, formula: FittedFormula, units: Units) -> Iterator[pl.DataFrame]:
    """Rows of `plan_rules`: for each stratum, every leaf that a unit of it could fall in."""
    strata, witness = np.unique(units.cells.stratum, return_index=True)
    for policy in (stage.policy for stage in formula.stages):
        if not isinstance(policy, RulePolicy):
            continue
        nodes, action = policy.nodes, policy.step.column
        for at, (*_, learned) in policy.trees.items():
            features = units.features.only(learned.inputs)
            described, reached = (
                Describer.of(nodes.only(learned.inputs), features),
                _reached(policy, at),
            )
            tests = [
                " AND ".join([*reached, *[described(leaf)[1]] * bool(leaf or not reached)])
                for leaf in learned.tree.leaves
            ]
            row, leaf = np.nonzero(_may_hold(learned, nodes, units, witness))
            choices = named([None, *nodes.domain(action).labels], learned.published[leaf] + 1)
            yield pl.DataFrame({"row": strata[row]}).with_columns(
                pl.lit(plan).alias(c.QUERY.name),
                pl.lit(action).alias(c.RULE_ACTION.name),
                named(tests, leaf).alias(c.RULE_WHEN.name),
                choices.alias(c.RULE_CHOICE.name),
            )


def _may_hold(learned: LearnedTree, nodes: ModelledNodes, units: Units, witness: Ints) -> Flags:
    """(witnesses, leaves) by the conditions on the strata columns alone."""
    features, tree = units.features.take(witness).only(learned.inputs), learned.tree
    found = np.ones((len(witness), len(tree.leaves)), np.bool_)
    for at, leaf in enumerate(tree.leaves):
        for each in leaf:
            if features.names[each.column] in nodes.study.strata:
                found[:, at] &= each.holds(features, tree.origins)
    return found


def _reached(policy: RulePolicy, branch: int) -> list[str]:
    """The tests that lead to a branch of the rule."""
    step, nodes = policy.step, policy.nodes
    tests = [_sql(step.applies, nodes)] if step.applies else []
    tests += [f"({_sql(each, nodes)}) IS NOT TRUE" for each in step.rule.conditions[:branch]]
    return tests + [_sql(each, nodes) for each in step.rule.conditions[branch : branch + 1]]


def _sql(condition: Condition, nodes: ModelledNodes) -> str:
    if not isinstance(condition, Comparison):
        joint = f" {condition.word.upper()} "
        return f"({joint.join(_sql(part, nodes) for part in condition.parts)})"
    name, operator = quoted(condition.column), condition.operator
    if condition.column not in nodes.codebook.variables:
        numbers = ", ".join(f"{as_number(key_of(label)):.15g}" for label in condition.labels)
        word = {"=": "IN", "!=": "NOT IN"}.get(operator)
        return f"{name} {word} ({numbers})" if word else f"{name} {operator} {numbers}"
    meets = nodes.codebook.meets(condition)
    labels = ", ".join(map(literal, compress(nodes.domain(condition.column).labels, meets)))
    among = f"{name} IN ({labels})" if labels else "FALSE"
    is_met_by_blank = meets[-1] and condition.column in nodes.study.strata
    return f"({among} OR {name} IS NULL)" if is_met_by_blank else among


def caveats(design: Design, nodes: ModelledNodes, units: Units) -> Iterator[str]:
    study, weights = design.study, units.cells.sums(UNITS)
    if study.graph_source != "registry":
        return
    if study.trial:
        yield "With models, the trial does not test the graph that plans and effects rely on."
    for column in columns_of(nodes.only(study.covariates), units.features.only(study.covariates)):
        if (share := weights[column.is_blank].sum() / weights.sum()) >= MANY_BLANKS:
            yield (
                f"The covariate {column.name!r} is blank for {share:.0%} of the registry. A blank "
                "is taken as a value, so plans also assume that what it hides swayed no action."
            )
