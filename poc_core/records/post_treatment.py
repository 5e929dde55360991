"""Finds a `where` or a stratum that selects on what came after treatment.

Such a group holds different units under different treatments, so its arms are not comparable. Each
part of the SQL that reads one later column alone is tried on that column's valid values. If it
tells some of them apart, it is refused. If not, it only weeds out blanks and codes, and is noted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from poc_core.errors import InputError
from poc_core.model import Range, Variable
from poc_core.records.cleaning.binding import Binding, Field, bind
from poc_core.records.cleaning.reading import Account, read_part
from poc_core.records.expressions.expression import compile_sql
from poc_core.records.readers.frames import FramePart
from poc_core.records.recipe import Formula, Recipe
from poc_core.study.labels import as_number, key_of, keys_of
from poc_core.study.spec import ODDS_BAND, Source, Study

if TYPE_CHECKING:
    from poc_core.study.sql import Node

_TRIED = "\x01tried"
_FIX = (
    "Use only what was known before treatment. Name a code that means a blank in `na`, and set "
    'missing = "drop" to leave out blanks.'
)


def post_treatment_notes(study: Study, recipe: Recipe) -> list[str]:
    """Raises `InputError` for what is surely wrong."""
    binding, notes, problems = bind(recipe, ()), list[str](), list[str]()
    for later in _later_columns(study, binding):
        for place, chooser in _choosers(binding):
            if not (later.is_read_by(chooser) or later.shares_its_source(chooser)):
                continue
            subject = f"{place} depends on {later.part}, {later.variable.name!r}"
            if later.is_like_an_arm:
                notes += [
                    f"{subject}, together with other columns. If it takes different kinds of units "
                    "from different arms, as a per-protocol analysis does, every effect is biased."
                ] * later.is_mixed_in(chooser)
            elif later.must_be_ignored and later.is_told_apart_by(chooser):
                problems.append(f"{subject}, so it compares unlike units. {later.advice}{_FIX}")
            else:
                notes.append(
                    f"{subject}. The answers hold for the whole population only if the units that "
                    "it sets apart are like the rest."
                )
    if problems:
        raise InputError(*problems)
    return notes


def _choosers(binding: Binding) -> Iterator[tuple[str, Field]]:
    role = binding.recipe.role
    if binding.where:
        yield f"{role}.where: it", binding.where
    yield from ((f"strata: in the {role}, {each.name!r}", each) for each in binding.strata)
    for each, variable in binding.variables:
        if variable.name in binding.recipe.blocks and variable.name != ODDS_BAND:
            yield f"trial.randomized_by: {each.name!r}", each


def _later_columns(study: Study, binding: Binding) -> Iterator["_Later"]:
    """Bounds from a lone registry, with no claim that it is unconfounded, hold in any group."""
    is_trial = binding.recipe.role == "trial"
    compares = bool(study.trial or study.population or study.plans or study.effects)
    compares |= study.is_unconfounded
    found = {key_of(variable.name): (each, variable) for each, variable in binding.variables}
    if pair := found.get(key_of(study.outcome.column)):
        later = _Later(study, binding, *pair, "the outcome", compares)
        weight = binding.quantities.get("weight")  # as where only the non-cases are sampled
        yield replace(later, must_be_ignored=compares and not (weight and later.is_read_by(weight)))
    if horizon := binding.recipe.horizon:
        times = Variable(horizon.time, range=(min(1, horizon.at / 100), 10 * horizon.at))
        part = "the outcome's `time`"
        yield _Later(study, binding, binding.quantities["time"], times, part, compares)
    if study.treatment and (pair := found.get(key_of(study.treatment.column))):
        is_like_an_arm = not (study.assigned if is_trial else study.trial)
        advice = "For those who take what they are assigned, ask for CACE. " * is_trial
        yield _Later(study, binding, *pair, "the treatment taken", True, is_like_an_arm, advice)
    if is_trial and study.assigned and (pair := found.get(key_of(study.assigned))):
        yield _Later(study, binding, *pair, "the arm", is_like_an_arm=True)


@dataclass(frozen=True)
class _Later:
    """A column that was not known before treatment."""

    study: Study
    binding: Binding
    column: Field
    variable: Variable
    part: str
    must_be_ignored: bool = False
    is_like_an_arm: bool = False
    """Whether leaving out whole levels of it does no harm."""
    advice: str = ""
    _known: dict[Field, set[str]] = field(default_factory=dict, init=False)

    def is_read_by(self, chooser: Field) -> bool:
        return _TRIED in self._sources(chooser)

    def shares_its_source(self, chooser: Field) -> bool:
        """Whether it is derived from one column alone, which the chooser reads too."""
        own = set().union(*map(self._sources, self.column.inputs))
        return len(own) == 1 and own <= self._sources(chooser)

    def is_mixed_in(self, chooser: Field) -> bool:
        """Whether one condition reads both it and what the comparison is not held fixed at."""
        from sqlglot import exp

        from poc_core.study.sql import operands, parse_sql

        if not chooser.formula:
            return False
        held = [*self.binding.strata, *self.binding.covariates.values()]
        fixed = {_TRIED}.union(*(self._sources(each) for each in held if each is not chooser))
        fixed.update(keys_of(self.binding.recipe.randomized_by or ()))
        tree = parse_sql(chooser.formula.expression.text)
        conditions = operands(tree) if isinstance(tree, exp.And) else [tree]
        read = (self._sources_in(chooser, condition) for condition in conditions)
        return any(_TRIED in each and not each <= fixed for each in read)

    def is_told_apart_by(self, chooser: Field) -> bool:
        from poc_core.study.sql import parse_sql

        if not chooser.formula:
            return self.is_read_by(chooser)
        return self._is_told_apart_in(chooser, parse_sql(chooser.formula.expression.text))

    def _is_told_apart_in(self, chooser: Field, node: "Node") -> bool:
        from sqlglot import exp

        from poc_core.study.sql import operands

        if _TRIED not in (sources := self._sources_in(chooser, node)):
            return False
        if len(sources) == 1 and not isinstance(node, exp.If):  # a branch of CASE is no expression
            return self._varies(node)
        if isinstance(node, exp.Column):
            return self.is_told_apart_by(_inputs(chooser)[node.name])
        return any(self._is_told_apart_in(chooser, part) for part in operands(node))

    def _sources(self, given: Field) -> set[str]:
        """The keys of the stored columns that it is made from, with `_TRIED` for this one."""
        if given not in self._known:
            is_stored = not (given.formula or self.column.formula)
            if given is self.column or (is_stored and key_of(given.name) in self._names):
                self._known[given] = {_TRIED}
            else:
                inputs = set().union(*map(self._sources, given.inputs))
                self._known[given] = inputs if given.formula else {key_of(given.name)}
        return self._known[given]

    def _sources_in(self, chooser: Field, node: "Node") -> set[str]:
        from sqlglot import exp

        inputs = _inputs(chooser)
        return set().union(*(self._sources(inputs[c.name]) for c in node.find_all(exp.Column)))

    @property
    def _names(self) -> list[str]:
        """Its key, and that of the files' own name for it, unless another column took that."""
        rename, key = self.binding.recipe.source.rename, key_of(self.variable.name)
        theirs = {key_of(old) for old, new in rename.items() if key_of(new) == key}
        return [key, *theirs.difference(keys_of(rename.values()))]

    def _varies(self, node: "Node") -> bool:
        """False also where it cannot read the levels, as when it names a file's codes for them."""
        given, variable = self.binding.recipe, self.variable
        values = variable.labels or _probes(variable.range, _numbers_in(node, self.study))
        own, shared = (
            tuple(each for each in table if key_of(each.name) != self._names[0])
            for table in (given.own, given.shared)
        )
        tried = Formula(_TRIED, "", compile_sql(node, self.study.params, "any", given.keep_case))
        recipe = Recipe(given.role, Source(), (_TRIED,), (), (), given.keep_case, own, shared)
        frame, account = pl.DataFrame(dict.fromkeys(self._names, values)), Account("")
        found = list(read_part(replace(recipe, own=(*own, tried)), FramePart(frame), account))
        return not account.failed and len(found[0].columns[0].expanded().unique()) > 1


def _inputs(derived: Field) -> dict[str, Field]:
    uses = derived.formula.expression.uses if derived.formula else ()
    return {use.column: each for use, each in zip(uses, derived.inputs, strict=True)}


def _numbers_in(node: "Node", study: Study) -> list[float]:
    from sqlglot import exp

    texts = [*(each.name for each in node.find_all(exp.Literal)), *map(str, study.params.values())]
    return [*map(as_number, texts)]


def _probes(span: Range | None, numbers: Sequence[float]) -> list[float]:
    """Valid values from all over the range, and the thresholds that lie in it."""
    assert span
    values = np.concatenate([np.linspace(*span, 101), numbers, np.negative(numbers)])
    return [float(value) for value in values if span[0] <= value <= span[1]]
