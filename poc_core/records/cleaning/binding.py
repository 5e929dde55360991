"""Which columns of a table supply what a recipe wants: `rename`, and the order of `derive`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from poc_core.errors import InputError, listed, suggest
from poc_core.records.expressions.expression import Use
from poc_core.records.recipe import Formula, Recipe
from poc_core.study.labels import key_of, keys_of, spell
from poc_core.study.selection import MenuColumn


@dataclass(frozen=True, eq=False)
class Field:
    """A column under the study's name: stored in the table, or derived from other fields."""

    name: str
    keep_case: bool = False
    na: tuple[str, ...] = ()
    stored: str | None = None
    """Its name in the table."""
    formula: Formula | None = None
    inputs: tuple["Field", ...] = ()
    """One for each use in the formula."""
    lacking: tuple[str, ...] = ()
    """The columns that it needs and the table has not."""

    @property
    def origin(self) -> str:
        return f"of {self.formula.place}" if self.formula else f"in {self.stored}"


class Binding:
    """A recipe's fields, in a table with this header."""

    def __init__(self, recipe: Recipe, header: Sequence[str]) -> None:
        self.recipe, self.header = recipe, header
        self.fields: dict[tuple[str, str | None], Field] = {}
        self.doubled: dict[str, list[str]] = {}
        self.by_key = _columns_by_key(header, recipe.source.rename)
        self.strata = [self._find(name) for name in recipe.strata]
        self.variables = [(self._find(variable.name), variable) for variable in recipe.variables]
        self.counted = [*self.strata, *(field for field, _ in self.variables)]
        self.quantities = {key: self._find(name) for key, name in recipe.quantities.items()}
        self.count = self.quantities.get("count")
        self.cluster = [self._find(name) for name in recipe.cluster]
        self.ids = [self._find(name) for name in recipe.source.id or ()]
        self.covariates = {name: self._find(name) for name in recipe.covariates}
        self.numeric = [self._find(name) for name in recipe.numeric]
        self.where = self._derived(recipe.where, ()) if recipe.where else None
        self.menu = [self._of_menu(*pair) for pair in recipe.menu]
        design = (*self.quantities.values(), *self.cluster, *self.covariates.values(), *self.menu)
        self.wanted = [
            f for f in (*self.counted, *design, *self.numeric, *self.ids, self.where) if f
        ]
        needed = [*self.wanted, *map(self._find, recipe.nodes)]
        self.lacking = list(dict.fromkeys(name for field in needed for name in field.lacking))

    @cached_property
    def uses(self) -> dict[Field, list[Use | None]]:
        """Each field that is needed, and how: in a formula, or (None) for itself."""
        uses: dict[Field, list[Use | None]] = {field: [None] for field in self.wanted}
        pending = list(uses)
        for field in pending:
            ways = field.formula.expression.uses if field.formula else ()
            for given, use in zip(field.inputs, ways, strict=True):
                pending += [] if given in uses else [given]
                uses.setdefault(given, []).append(use)
        return uses

    @cached_property
    def columns(self) -> dict[str, bool]:
        """The table's columns to read, each with whether its values are likely to repeat."""
        varied = {*self.ids, *self.cluster, *self.quantities.values()} - {*self.counted, self.count}
        varied |= {*self.numeric} - {*self.counted}
        varied |= {*self.covariates.values()}  # so that a dictionary is the file's own
        return {f.stored: f not in varied for f in self.uses if f.stored is not None}

    @cached_property
    def of_one_type(self) -> set[Field]:
        """The stored fields that are read only as numbers, only as dates, or only as flags."""
        measures = {field for field, variable in self.variables if variable.range}
        labels = {*self.counted, *self.cluster, *self.ids} - measures
        labels |= {*self.covariates.values()}
        numeric = {*measures, *self.quantities.values(), *self.numeric} - labels
        kinds: dict[str | None, set[str]] = {}
        for field, uses in self.uses.items():
            itself = "number" if field in numeric else "text"
            kinds.setdefault(field.stored, set()).update(
                use.kind if use else itself for use in uses
            )
        typed = ({"number"}, {"date"}, {"boolean"})
        return {field for field in self.uses if field.stored and kinds[field.stored] in typed}

    @cached_property
    def unmatched(self) -> list[str]:
        """The entries of `rename` and `na` that name no column here."""
        source, stored = self.recipe.source, keys_of(self.header)
        derived = keys_of(formula.name for formula in (*self.recipe.own, *self.recipe.shared))
        return [f"rename.{name}" for name in source.rename if key_of(name) not in stored] + [
            f"na.{name}" for name in source.na if key_of(name) not in (*self.by_key, *derived)
        ]

    def declared(self, field: Field) -> tuple[str, ...]:
        """The keys of the field's levels, if it is the treatment or the outcome."""
        return next((variable.keys for other, variable in self.variables if other is field), ())

    def levels_made_from(self, field: Field) -> tuple[str, ...]:
        """The keys of the levels that a formula may hand the field on to."""
        made = (variable for other, variable in self.variables if field in other.inputs)
        return tuple(key for variable in made for key in variable.keys)

    def check(self) -> None:
        problems = [f"there is no column {name!r}. {self._fix(name)}" for name in self.lacking] + [
            f"the columns {listed(columns)} all match {name!r}. Remove or rename all but one."
            for name, columns in self.doubled.items()
        ]
        if problems:
            raise InputError(*problems)

    def _fix(self, name: str) -> str:
        names = [name for name in self.header if name.strip()]
        if len(names) == 1 and key_of(name) in keys_of(names[0].replace('"', "").split()):
            return 'If spaces separate the columns, set separator = " ".'
        # A row with numbers in it is more likely a record than a header, so it is not shown.
        if not names or (not self.columns and any(re.fullmatch(r"[-\d.,/ ]+", n) for n in names)):
            return "No row seems to be a header: add one that names the columns."
        latent = " Mark a node that is not recorded as [latent]." * (name in self.recipe.nodes)
        if any(column.is_policy and name in column.reads for column, _ in self.recipe.menu):
            latent = " A policy in [selection.compare] is judged on the records of every source."
        return f"{suggest(name, names)} `rename` gives a column the study's name.{latent}"

    def _find(self, name: str, within: tuple[Formula, ...] = ()) -> Field:
        """A source's own formula, else the study's if its inputs are here, else the column."""
        key = key_of(name)
        for formula in self._visible(within):
            if key_of(formula.name) == key:
                field = self._derived(formula, within)
                if not field.lacking or formula in self.recipe.own or key not in self.by_key:
                    return field
        if (key, None) not in self.fields:
            self.fields[key, None] = self._stored(name)
        return self.fields[key, None]

    def _of_menu(self, column: MenuColumn, formula: Formula) -> Field | None:
        """A policy is judged on every source, but only the target must have costs and scales."""
        field = self._derived(formula, ())
        return field if column.is_policy or self.recipe.is_target or not field.lacking else None

    def _visible(self, within: tuple[Formula, ...]) -> Iterator[Formula]:
        """A formula sees those above it in its table, and those of the other table."""
        for table in (self.recipe.own, self.recipe.shared):
            for formula in table:
                if formula in within:
                    break
                yield formula

    def _derived(self, formula: Formula, within: tuple[Formula, ...]) -> Field:
        key = key_of(formula.name)
        if (key, formula.place) not in self.fields:
            inner = (*within, formula)
            inputs = tuple(self._find(use.column, inner) for use in formula.expression.uses)
            absent = tuple(dict.fromkeys(name for field in inputs for name in field.lacking))
            na = () if key in self.by_key else self._na([formula.name])
            keep_case = self.recipe.keeps_case(formula.name)
            field = Field(formula.name, keep_case, na, None, formula, inputs, absent)
            self.fields[key, formula.place] = field
        return self.fields[key, formula.place]

    def _stored(self, name: str) -> Field:
        columns = self.by_key.get(key_of(name), [])
        if not columns:
            return Field(name, lacking=(name,))
        exact = [column for column in columns if column == name] or columns
        if len(exact) > 1:
            self.doubled[name] = columns
        aliases = [key for key, others in self.by_key.items() if others == columns]
        return Field(name, self.recipe.keeps_case(name), self._na(aliases), exact[0])

    def _na(self, names: Sequence[str]) -> tuple[str, ...]:
        given = self.recipe.source.na.items()
        keys = keys_of(names)
        return tuple(spell(label) for name, na in given if key_of(name) in keys for label in na)


def _columns_by_key(header: Sequence[str], rename: Mapping[str, str]) -> dict[str, list[str]]:
    """The columns that each name may mean. A renamed column takes the place of any other."""
    stored: dict[str, list[str]] = {}
    for column, key in zip(header, keys_of(header), strict=True):
        stored.setdefault(key, []).append(column)
    renamed: dict[str, list[str]] = {}
    for theirs, ours in rename.items():
        if columns := stored.get(key_of(theirs)):
            renamed.setdefault(key_of(ours), []).extend([theirs] if theirs in columns else columns)
    return stored | renamed


@lru_cache(maxsize=256)
def bind(recipe: Recipe, header: tuple[str, ...]) -> Binding:
    return Binding(recipe, header)


def lacking(recipe: Recipe, header: tuple[str, ...]) -> int:
    return len(bind(recipe, header).lacking)
