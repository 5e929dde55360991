"""Mistakes among the keys that say how the records were gathered."""

from collections.abc import Iterator

from poc_core.errors import suggest
from poc_core.study.labels import key_of, keys_of, spell
from poc_core.study.spec import Study


def gathering_problems(study: Study) -> Iterator[str]:
    yield from _combinations(study)
    yield from _columns(study)
    outcome, event_free = study.variable(study.outcome.column), study.outcome.event_free
    keep_case = study.keeps_case(outcome.name)
    if event_free is not None and key_of(event_free, keep_case=keep_case) not in outcome.keys:
        fix = suggest(spell(event_free), outcome.labels)
        yield f"outcome.event_free: {event_free!r} is not one of the outcome's `levels`. {fix}"


def _combinations(study: Study) -> Iterator[str]:
    trial, population = study.trial, study.population
    if trial and trial.randomized_by is not None:
        if trial.propensity:
            yield "trial: `propensity` and `randomized_by` each give the allocation. Keep one."
        if not study.treatment:
            yield "trial.randomized_by: this says how a [treatment] was allocated. Declare one."
    if population and population.cluster:
        yield "population.cluster: a population has no outcomes to be correlated. Remove it."
    if population and population.weight and population.id and study.selection:
        yield (
            "population: with an `id` and a [selection], each row is one unit that gets an action, "
            "so it takes no `weight`. Remove `weight`, or remove `id` to choose whole strata."
        )


def _columns(study: Study) -> Iterator[str]:
    taken = {key_of(study.outcome.column): "the outcome"}
    if study.treatment:
        taken[key_of(study.treatment.column)] = "the treatment"
    for place, columns in _named(study).items():
        if len(set(keys_of(columns))) < len(columns):
            yield f"{place}: it names one column twice."
        for column in columns:  # in a crossover trial, a unit is a patient under one treatment
            if not place.endswith(".id") and (part := taken.get(key_of(column))):
                yield f"{place}: {column!r} is {part}. Name a column of its own."
    for role, source in study.sources.items():
        if source.weight and source.count and key_of(source.weight) == key_of(source.count):
            yield f"{role}: {source.weight!r} is both `count` and `weight`. Keep one of them."


def _named(study: Study) -> dict[str, list[str]]:
    """The columns that each key names."""
    named: dict[str, list[str] | list[str | None]] = {"outcome.time": [study.outcome.time]}
    for role, source in study.sources.items():
        named[f"{role}.weight"] = [source.weight]
        named[f"{role}.cluster"] = source.cluster
        named[f"{role}.id"] = source.id or []
    if study.trial:
        named["trial.propensity"] = [study.trial.propensity]
        named["trial.randomized_by"] = study.trial.randomized_by or []
    return {place: list(filter(None, columns)) for place, columns in named.items()}
