"""Conditions back in the words of the study file."""

from poc_core.study.plans.syntax import Best, Comparison, Condition, DecisionRule


def branch_texts(rule: DecisionRule) -> list[str]:
    """When each `best()` of a rule is reached. The text is empty if it always is."""
    failed = [f"not ({spelt(each)})" for each in rule.conditions]
    met = [[spelt(each, is_nested=True)] for each in rule.conditions] + [[]]
    reached = (at for at, draw in enumerate(rule.draws) if isinstance(draw, Best))
    return [" and ".join(failed[:at] + met[at]) for at in reached]


def spelt(condition: Condition, *, is_nested: bool = False) -> str:
    if isinstance(condition, Comparison):
        if len(condition.labels) == 1:
            return f"{condition.column} {condition.operator} {condition.labels[0]}"
        word = "in" if condition.operator == "=" else "not in"
        return f"{condition.column} {word} {{{', '.join(condition.labels)}}}"
    text = f" {condition.word} ".join(spelt(part, is_nested=True) for part in condition.parts)
    return f"({text})" if is_nested and condition.word == "or" else text
