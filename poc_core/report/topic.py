"""A question, in words."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from markupsafe import Markup

from poc_core.report.formats import Format
from poc_core.report.nouns import Nouns
from poc_core.report.run import Ends

NO_ANSWER = {
    "undefined": "no record meets the condition, or it is 0 divided by 0",
    "refuted": "the data contradict an assumption",
    "conflict": "the samples disagree",
    "withheld": "it is withheld, since it rests on too few records",
}

BLANK = Markup("<output></output>")
"""Where a claim takes its numbers. No label can hold it, since labels are escaped."""


@dataclass(frozen=True)
class Wording:
    subject: Markup
    """What is measured, such as "the share of units that ..."."""
    format: Format
    claim: Markup | None = None
    """A sentence around `BLANK`, where one reads better than "the subject is ..."."""
    terms: list[Markup] = field(default_factory=list)
    """The parts of a sum."""
    note: Markup | None = None

    @property
    def title(self) -> Markup:
        return _capitalized(self.subject)

    def about(self, nouns: Nouns) -> "Wording":
        """With the study's own word for its units."""
        return replace(
            self,
            subject=nouns.reworded(self.subject),
            claim=self.claim and nouns.reworded(self.claim),
            terms=[*map(nouns.reworded, self.terms)],
        )

    def sentence(self, ends: Ends | None, status: str, *, is_exact: bool) -> Markup:
        if ends is None:
            return Markup("{} has no answer: {}.").format(self.title, NO_ANSWER[status])
        claim = self.claim or Markup("{} is {}").format(self.subject, BLANK)
        found = amount(ends, self.format, is_exact=is_exact)
        return _capitalized(claim.replace(BLANK, Markup("<strong>{}</strong>").format(found))) + "."


@dataclass(frozen=True)
class Topic:
    name: str
    table: str
    """Which holds its answer in each stratum."""
    text: str
    """As the study file has it."""
    answer: Mapping[str, Any]
    """The whole population's row."""
    words: Callable[[], Wording]
    is_expanded: bool = False
    """Whether it is one of several that a `*` or an `{x}` stands for."""

    @cached_property
    def wording(self) -> Wording:
        """Written when first read, since a study may have thousands of questions."""
        if self.table == "selection":
            return self.words()
        wording, ends = self.words(), (self.answer["ci_lower"], self.answer["ci_upper"])
        return replace(wording, format=wording.format.fitted(*ends))


def amount(ends: Ends, written: Format, *, is_exact: bool) -> str:
    lower, upper = written(ends.lower), written(ends.upper)
    if math.isinf(ends.lower) or math.isinf(ends.upper):
        return _unbounded(ends, lower, upper)
    if lower != upper:
        return f"between {lower} and {upper}{written.unit}"
    return f"{'' if is_exact and ends.lower == ends.upper else 'about '}{lower}{written.unit}"


def _unbounded(ends: Ends, lower: str, upper: str) -> str:
    if ends.lower == ends.upper:
        return "infinite" if ends.lower > 0 else "infinitely negative"
    if math.isfinite(ends.lower):
        return f"{lower} or more, with no upper limit"
    return f"{upper} or less, with no lower limit" if math.isfinite(ends.upper) else "any number"


def _capitalized(text: Markup) -> Markup:
    """Emphasis is looked through. A user's label, which is in other tags, keeps its case."""
    return Markup(re.sub(r"^(<strong>|\()?(\w)", lambda at: (at[1] or "") + at[2].upper(), text))
