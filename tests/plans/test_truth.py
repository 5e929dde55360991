"""Whatever is accepted on a random graph equals the truth, and little that could be is refused."""

from itertools import chain, combinations, permutations, product

import networkx as nx
import numpy as np
import pytest

from plans.asking import ask, estimates, identified, study_of
from plans.worlds import World, grammar
from poc_core.errors import InputError

NODES = ["a", "b", "c", "d", "e", "y"]


def random_plan(rng, world, steps):
    """Rules that read earlier nodes, with the actions written in any order."""
    actions = map(str, rng.choice(world.observed[1:-1], steps, replace=False))
    reads, stochastic = rng.choice([0, 0.4]), rng.random() < 0.4
    earlier = {node: world.observed[:index] for index, node in enumerate(world.observed)}
    return {
        action: world.random_rule(
            rng, action, [node for node in earlier[action] if rng.random() < reads], stochastic
        )
        for action in actions
    }


def matches(world, study, truth):
    """False if the study is refused. Otherwise it must give the truth in each stratum."""
    try:
        (estimate,) = estimates(study, world.frame()).values()
    except InputError as error:
        if "not identified" in str(error) or "stratum column" in str(error):
            return False
        raise
    groups = [
        world.solve()[name] == at for name in study.strata for at in range(world.levels[name])
    ]
    expected = [world.mean(truth, group) for group in groups or [True]]
    assert estimate.lower == pytest.approx(expected, abs=1e-9), (world.dag, study.plans)
    assert np.array_equal(estimate.lower, estimate.upper)
    return True


def test_accepted_plans_equal_the_truth():
    rng, accepted = np.random.default_rng(1), 0
    for _ in range(400):
        world = World.random(rng, NODES, rng.integers(1, 3))
        rules = random_plan(rng, world, rng.integers(1, 4))
        strata = [str(rng.choice(NODES[:3]))] if rng.random() < 0.3 else []
        study = study_of(world.dag, {"p": grammar(rules)}, strata=strata)
        accepted += matches(world, study, world.under(rules))
    assert 100 < accepted < 350


def effect_truth(world, kind, x, reference, mediators):
    def y(level, mediators_under):
        other = world.solve(x=mediators_under)
        return world.solve(x=level, **{name: other[name] for name in mediators})["y"]

    held = dict.fromkeys(mediators, 1)
    return {
        "TE": y(x, x) - y(reference, reference),
        "CDE": world.solve(x=x, **held)["y"] - world.solve(x=reference, **held)["y"],
        "NDE": y(x, reference) - y(reference, reference),
        "NIE": y(reference, x) - y(reference, reference),
        "TNIE": y(x, x) - y(x, reference),
    }[kind]


@pytest.mark.parametrize("kind", ["TE", "CDE", "NDE", "NIE", "TNIE"])
def test_accepted_effects_equal_the_truth(kind):
    rng, accepted = np.random.default_rng(list(kind.encode())), 0
    for _ in range(100):
        world = World.random(rng, ["a", "b", "x", "c", "d", "y"], rng.integers(3), density=0.6)
        levels = list(range(world.levels["x"]))
        x, reference = rng.permutation(levels)[:2]
        mediators = [["c"], ["d"], ["c", "d"], ["b", "d"]][rng.integers(4)]
        if kind == "CDE":
            rest = "".join(f", {name} = 1" for name in mediators)
        elif kind != "TE" and rng.random() < 0.6:
            rest = f", via = {{{', '.join(mediators)}}}"
        else:
            rest, mediators = "", [name for name in world.parents["y"] if name != "x"]
        study = study_of(
            world.dag,
            effects={"e": f"{kind}({x}, {reference}{rest})"},
            treatment={"column": "x", "levels": levels},
            strata=["b"] if rng.random() < 0.3 else [],
        )
        accepted += matches(world, study, effect_truth(world, kind, x, reference, mediators))
    assert 35 < accepted < 100


def test_natural_effects_with_default_mediators_are_identified_without_latents():
    rng = np.random.default_rng(2)
    for _ in range(30):
        world = World.random(rng, ["a", "b", "x", "c", "d", "y"], latents=0, density=0.7)
        assert identified(world.dag, effects={"e": "NDE(1, 0)"})["e"]["kind"] == "NDE"


def subsets(items):
    return chain.from_iterable(combinations(items, size) for size in range(len(items) + 1))


def admissible(world, inputs, order, history):
    """The criterion as it is stated, by trying every set at every step."""
    if not order:
        return True
    action, *later = order
    both = nx.DiGraph([*world.arrows, *((name, a) for a in inputs for name in inputs[a])])
    both.add_nodes_from(world.parents)
    affected = set(order).union(*(nx.descendants(both, each) for each in order))
    if affected & history:
        return False
    cut = nx.DiGraph((a, b) for a, b in both.edges if b in later and a in inputs[b])
    cut.update([(a, b) for a, b in world.arrows if b not in later], world.parents)
    cut.remove_edges_from(list(cut.out_edges(action)))
    free = set(world.observed) - affected - history - {"y", *inputs}
    return any(
        set(inputs[action]) <= known
        and nx.is_d_separator(cut, {action}, {"y"}, known)
        and admissible(world, inputs, later, known | {action})
        for known in (history.union(more) for more in subsets(sorted(free)))
    )


def test_the_criterion_accepts_exactly_what_exhaustive_search_accepts():
    rng, verdicts = np.random.default_rng(3), []
    for _ in range(400):
        world = World.random(rng, NODES, latents=3, density=0.4)
        rules = random_plan(rng, world, rng.integers(2, 4))
        inputs = {action: rule[0] for action, rule in rules.items()}
        strata = ["a"] if rng.random() < 0.3 else []
        planned = nx.DiGraph((a, b) for a, b in world.arrows if b not in rules)
        planned.update([(name, action) for action in rules for name in inputs[action]], ["y"])
        inputs = {a: read for a, read in inputs.items() if a in nx.ancestors(planned, "y")}
        exists = any(admissible(world, inputs, order, {*strata}) for order in permutations(inputs))
        try:
            found = bool(identified(world.dag, {"p": grammar(rules)}, strata=strata))
        except InputError:
            found = False
        assert found == exists, (world.dag, inputs, strata)
        verdicts.append(found)
    assert 0.3 < np.mean(verdicts) < 0.9


@pytest.mark.parametrize("better", ["higher", "lower"])
@pytest.mark.parametrize(
    "reads", [([], ["z"]), (["w"], ["z"]), (["w"], []), (["w"], ["x1"]), (["w"], ["w", "x1"])]
)
def test_best_equals_the_best_of_all_rules(reads, better):
    rng, pick = np.random.default_rng(4), max if better == "higher" else min
    order = ["w", "x1", "z", "x2", "y"]
    text = "do(x1 = best({}), x2 = best({}))".format(*map(", ".join, reads))
    for _ in range(3):
        world = World.draw(rng, {node: order[:at] for at, node in enumerate(order)}, (), {"x1": 3})
        rules = product(world.every_rule("x1", reads[0]), world.every_rule("x2", reads[1]))
        optimum = pick(world.mean(world.under({"x1": a, "x2": b})) for a, b in rules)
        outcome = {"column": "y", "levels": [0, 1], "better": better}
        tables, _ = ask(study_of(world.dag, {"p": text}, outcome=outcome), world.frame())
        assert tables["plans"].select("lower", "upper").row(0) == pytest.approx((optimum,) * 2)
        assert world.mean(world.under(read_rules(world, tables, reads))) == pytest.approx(optimum)


def read_rules(world, tables, reads):
    """The rules of the `plan_rules` table. A case that it leaves out gets no action at all."""
    rules = {
        action: (inputs, np.zeros([world.levels[name] for name in (*inputs, action)]))
        for action, inputs in zip(["x1", "x2"], reads, strict=True)
    }
    for action, when, choice in tables["plan_rules"].select("action", "when", "choice").rows():
        case = [int(test.split(" = ")[1]) for test in when.split(" and ") if test]
        rules[action][1][(*case, int(choice))] = 1
    return rules
