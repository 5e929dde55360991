"""Plans and effects in English."""

from typing import Any

from markupsafe import Markup

from poc_core.report.formats import CHANGE, NUMBER, POINTS, SHARE, label, series
from poc_core.report.query_words import level
from poc_core.report.run import Run
from poc_core.report.topic import BLANK, Wording
from poc_core.study.labels import key_of
from poc_core.study.plans.syntax import (
    Best,
    Comparison,
    Contrast,
    DecisionRule,
    Draw,
    Junction,
    parse_condition,
    parse_effect,
    parse_plan,
)

EFFECTS = {
    "TE": ("total effect", "giving {x} instead of {reference}"),
    "CDE": ("controlled direct effect", "giving {x} instead of {reference}, with {held},"),
    "NDE": (
        "direct effect",
        "giving {x} instead of {reference}, with {via} left as under {reference},",
    ),
    "NIE": (
        "pure indirect effect",
        "keeping {reference}, but letting {via} respond as if to {x},",
    ),
    "TNIE": (
        "indirect effect",
        "with {x} given, letting {via} respond to it rather than to {reference}",
    ),
    "contrast": ("difference between plans", "following the plan {x} instead of {reference}"),
}
"""Each kind's name, and the change that it measures."""

_TESTS = {
    "=": "is",
    "!=": "is not",
    "<": "is below",
    "<=": "is at most",
    ">": "is above",
    ">=": "is at least",
}


def plan_wording(run: Run, name: str) -> Wording:
    identification = run.manifest["identification"]
    question, quantity = identification["questions"][name], identification["quantity"]
    is_share = identification["is_probability"]
    if question["table"] == "plans":
        steps = parse_plan(question["text"], str).items()
        claim = Markup("if everyone followed the plan {}, {} would be {}")
        return Wording(
            Markup("{} under the plan {}").format(quantity, label(name)),
            SHARE if is_share else NUMBER,
            claim.format(label(name), quantity, BLANK),
            [_step(action, rule, identification) for action, rule in steps]
            or [Markup("leave everything as it is")],
        )
    kind, change = EFFECTS[question["kind"]][0], _change(run, question)
    return Wording(
        Markup("the {}: how {} changes {}").format(kind, change, quantity),
        POINTS if is_share else CHANGE,
        Markup("{} changes {} by {}").format(change, quantity, BLANK),
        note=Markup("This is the {}.").format(kind) if "treatment" in question else None,
    )


def _change(run: Run, question: dict[str, Any]) -> Markup:
    effect, words = parse_effect(question["text"], str), Markup(EFFECTS[question["kind"]][1])
    if isinstance(effect, Contrast):
        return words.format(x=label(effect.plans[0]), reference=label(effect.plans[1]))
    assert run.study.treatment
    column = run.study.treatment.column
    return words.format(
        x=level(column, effect.level),
        reference=level(column, effect.reference),
        held=series([Markup("{} held at {}").format(*map(label, pair)) for pair in effect.held]),
        via=series([*map(label, question["mediators"])]) or "the mediators",
    )


def _step(action: str, rule: DecisionRule, identification: dict[str, Any]) -> Markup:
    words = Markup("set {} {}").format(label(action), _rule(action, rule))
    for node, text in identification["graph"].get("applies", {}).items():
        if key_of(node) == key_of(action):
            return Markup("where {}, {}").format(_condition(parse_condition(text, str)), words)
    return words


def _rule(action: str, rule: DecisionRule) -> Markup:
    cases = [
        Markup("to {} if {}").format(_draw(draw), _condition(condition, action))
        for draw, condition in zip(rule.draws, rule.conditions, strict=False)
    ]
    return Markup(", otherwise ").join([*cases, "to " + _draw(rule.draws[-1])])


def _option(name: str | None) -> Markup:
    return Markup("what it would have been") if name is None else label(name)


def _draw(draw: Draw | Best) -> Markup:
    if isinstance(draw, Best):
        inputs = series([*map(label, draw.inputs)])
        return Markup("what does best in the records") + (inputs and ", given " + inputs)
    if len(draw) == 1:
        return _option(draw[0][0])
    chances = [Markup("{} ({:.3g}%)").format(_option(name), 100 * chance) for name, chance in draw]
    return series(chances, "or") + " at random"


def _condition(test: Comparison | Junction, action: str = "", *, is_nested: bool = False) -> Markup:
    if isinstance(test, Comparison):
        labels = series([*map(label, test.labels)], "or")
        subject = label(test.column)
        if key_of(test.column) == key_of(action):
            subject = Markup("the {} that would have been given").format(subject)
        return Markup("{} {} {}").format(subject, _TESTS[test.operator], labels)
    words = series([_condition(part, action, is_nested=True) for part in test.parts], test.word)
    return Markup("({})").format(words) if is_nested else words
