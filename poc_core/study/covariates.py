"""Mistakes in `covariates` that need no record."""

from collections.abc import Iterable, Iterator

from poc_core.study.labels import key_of, keys_of
from poc_core.study.lineage import origins
from poc_core.study.spec import Study

MOST_COVARIATES = 200


def covariate_problems(study: Study) -> Iterator[str]:
    if not study.covariates:
        return
    if len(study.covariates) > MOST_COVARIATES:
        yield f"there are {len(study.covariates):,}, and the limit is {MOST_COVARIATES}."
        return
    if len(set(keys_of(study.covariates))) < len(study.covariates):
        yield "it names one column twice."
    if study.method == "li-pearl":
        yield 'method = "li-pearl" takes none. Use "sharp".'
    taken = _other_uses(study) | _not_before_treatment(study)
    for name in study.covariates:
        if part := taken.get(key_of(name)):
            yield f"{name!r} is {part}. Take it out of `covariates`."
        elif made_from := later_inputs(study, [name]):
            yield (
                f"{name!r} is derived from {made_from[0]}, and a covariate must be known before "
                "treatment. Take it out of `covariates`."
            )


def later_inputs(study: Study, names: Iterable[str]) -> list[str]:
    """What these columns are, or are made from, that is not known before treatment."""
    later = _not_before_treatment(study)
    return [later[key] for name in names for key in origins(study, name) if key in later]


def _not_before_treatment(study: Study) -> dict[str, str]:
    """By key, under the study's names and the files' own."""
    parts = {
        "the outcome": study.outcome.column,
        "the outcome's `time`": study.outcome.time,
        "the treatment": study.treatment.column if study.treatment else None,
        "the arm that was `assigned`": study.assigned,
    }
    named = {key_of(column): part for part, column in parts.items() if column}
    for source in study.sources.values():
        reused = keys_of(source.rename.values())
        for theirs, ours in source.rename.items():
            if key_of(ours) in named and key_of(theirs) not in reused:
                named.setdefault(key_of(theirs), named[key_of(ours)])
    return named


def _other_uses(study: Study) -> dict[str, str]:
    uses = dict.fromkeys(keys_of(study.strata), "a stratum, which the models read already")
    for role, source in study.sources.items():
        if source.count:
            uses[key_of(source.count)] = f"the {role}'s `count`"
        if source.id and len(source.id) == 1:  # a part of an id, such as a wave, may be one
            uses[key_of(source.id[0])] = f"the {role}'s `id`"
    return uses
