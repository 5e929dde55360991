"""A study's [selection], with its parameters filled in and its actions parsed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from poc_core.bounds.query import Event, Query, Quotient
from poc_core.errors import InputError, Problems
from poc_core.model import Floats
from poc_core.study.covariates import later_inputs
from poc_core.study.labels import keys_of, spell
from poc_core.study.lineage import columns_in
from poc_core.study.load import parameter_of, validated
from poc_core.study.queries.algebra import plain
from poc_core.study.queries.meaning import Vocabulary
from poc_core.study.queries.parse import parse_queries
from poc_core.study.spec import PARAMETER, Action, Parameter, Selection, Study

SELECTION = "selection"
"""The selection's own name among the policies."""


@dataclass(frozen=True)
class MenuColumn:
    """SQL that gives each unit a scale, a cost, or the action of a policy to compare."""

    place: str
    text: str
    is_policy: bool
    reads: tuple[str, ...]
    """The columns that it reads, apart from the strata."""


@dataclass(frozen=True)
class Offer:
    """An action. Its numbers are in its query, unless SQL gives either of them."""

    name: str
    stem: str
    gain: Query
    scale: float | MenuColumn
    cost: float | MenuColumn
    max_units: float

    @property
    def is_per_unit(self) -> bool:
        return isinstance(self.scale, MenuColumn) or isinstance(self.cost, MenuColumn)

    @property
    def query(self) -> Query:
        if isinstance(self.scale, MenuColumn) or isinstance(self.cost, MenuColumn):
            return self.gain
        return self.gain.scaled(self.scale).plus(Query({Event(): -self.cost}))


@dataclass(frozen=True)
class Campaign:
    keys: Selection
    """With no parameter left in a number."""
    seed: str
    offers: tuple[Offer, ...]
    compared: Mapping[str, MenuColumn]

    @property
    def names(self) -> list[str]:
        return [offer.name for offer in self.offers]

    @property
    def holdout(self) -> float:
        return float(self.keys.holdout)

    @property
    def columns(self) -> list[MenuColumn]:
        """The rows of a *menu*, which is what the records say of each unit."""
        terms = (term for offer in self.offers for term in (offer.scale, offer.cost))
        own = dict.fromkeys(term for term in terms if isinstance(term, MenuColumn))
        return [*own, *self.compared.values()]

    @property
    def limits(self) -> Floats:
        """The budget, the most units, and each action's most."""
        shared = map(_limit, (self.keys.budget, self.keys.max_units))
        return np.array([*shared, *(offer.max_units for offer in self.offers)])

    @property
    def limit_names(self) -> list[str]:
        return ["`budget`", "`max_units`", *(f"`max_units` of {name!r}" for name in self.names)]

    @property
    def budget(self) -> float | None:
        return None if self.keys.budget is None else float(self.keys.budget)

    @property
    def unpaid(self) -> Floats:
        """(actions, 1) 1 where the cost is still to be taken off the query."""
        return np.array([[float(offer.is_per_unit)] for offer in self.offers])

    def scales(self, menu: Floats) -> Floats:
        """(actions, units or 1) what each query is still to be multiplied by."""
        return self._values([o.scale if o.is_per_unit else 1.0 for o in self.offers], menu)

    def costs(self, menu: Floats) -> Floats:
        return self._values([offer.cost for offer in self.offers], menu)

    def _values(self, terms: list[float | MenuColumn], menu: Floats) -> Floats:
        rows = (menu[self.columns.index(t)] if isinstance(t, MenuColumn) else [t] for t in terms)
        return np.array(np.broadcast_arrays(*rows), dtype=np.float64)


def campaign_of(study: Study, *, is_stored: bool = False) -> Campaign:
    assert study.selection
    problems, offers = Problems(), list[Offer]()
    keys = _filled_in(study)
    vocabulary = Vocabulary.of(study, is_stored=is_stored)
    for stem, action in keys.actions.items():
        with problems.at(f"selection.actions.{stem}"):
            offers += _offers(study, stem, action, vocabulary)
    compared = {
        name: _column(study, f"selection.compare.{name}", text, is_policy=True)
        for name, text in keys.compare.items()
    }
    seed = study.name if keys.seed is None else spell(str(keys.seed))
    campaign = Campaign(keys, seed, tuple(offers), compared)
    problems.found += _mismatches(study, campaign)
    problems.raise_any()
    return campaign


def _filled_in(study: Study) -> Selection:
    assert study.selection

    def filled(keys: dict[str, Any], place: str) -> dict[str, Any]:
        return {key: _value(study.params, value, f"{place}.{key}") for key, value in keys.items()}

    keys = filled(study.selection.model_dump(), "selection")
    for name, action in keys["actions"].items():
        keys["actions"][name] = filled(action, f"selection.actions.{name}") | {
            "gain": action["gain"]
        }
    return validated(Selection, keys, within=("selection",))


def _value(params: Mapping[str, Parameter], value: Any, place: str) -> Any:
    if not (isinstance(value, str) and re.fullmatch(PARAMETER, value)):
        return value
    try:
        found = parameter_of(params, value[1:])
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if place != "selection.seed" and (
        isinstance(found, bool) or not isinstance(found, int | float)
    ):
        raise InputError(f"{place}: {value} is {found!r:.60}, and must be a number.")
    return found


def _offers(study: Study, stem: str, action: Action, vocabulary: Vocabulary) -> Iterator[Offer]:
    scale, cost = (
        _column(study, f"selection.actions.{stem}.{key}", term) if isinstance(term, str) else term
        for key, term in (("scale", action.scale), ("cost", action.cost))
    )
    for each in parse_queries(stem, action.gain, vocabulary):
        gain = plain(
            each.query,
            "a gain adds up over units, so it takes no quotient. Write a difference, such as "
            "`E(Y[a]) - E(Y[b])`."
            if isinstance(each.query, Quotient)
            else "a gain takes a numeric outcome's means only. To act on a threshold, band the "
            "outcome with [derive] and give `levels`.",
        )
        if gain.condition:
            raise InputError("a gain is over all of a stratum's units, so it takes no condition.")
        yield Offer(each.name, stem, gain, scale, cost, _limit(action.max_units))


def _column(study: Study, place: str, text: str, *, is_policy: bool = False) -> MenuColumn:
    names, strata = list(dict.fromkeys(columns_in(text))), keys_of(study.strata)
    reads = (name for name, key in zip(names, keys_of(names), strict=True) if key not in strata)
    return MenuColumn(place, text, is_policy, tuple(reads))


def _limit(value: float | str | None) -> float:
    return np.inf if value is None else float(value)


def _mismatches(study: Study, campaign: Campaign) -> Iterator[str]:
    if campaign.holdout and not (study.population and study.population.id):
        yield "selection.holdout: units are drawn by their ids, so give a [population] an `id`."
    if campaign.keys.subgroups and not study.covariates:
        yield "selection.subgroups: a rule is learned from `covariates`. Name some."
    if campaign.keys.subgroups and campaign.keys.rule != "learned":
        yield 'selection.subgroups: this needs rule = "learned".'
    for name in sorted({SELECTION, *campaign.names}.intersection(campaign.compared)):
        yield f"selection.compare: another policy is called {name!r}. Rename this one."
    for column in campaign.columns:
        for part in later_inputs(study, column.reads)[:1]:
            yield f"{column.place}: this reads {part}, which is not known when a unit is selected."
