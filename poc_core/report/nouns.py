"""What a study calls its units."""

import re
from dataclasses import dataclass
from typing import Self

from markupsafe import Markup, escape

_IRREGULAR = {"people": "person", "children": "child", "women": "woman", "men": "man"}
_ENDINGS = {r"(?<=..)ies$": "y", r"(ss|x|ch|sh)es$": r"\1", r"(?<!s)s$": ""}
_OURS = re.compile(r"<(bdi|code)>.*?</\1>|\b(units?)\b", re.DOTALL)


@dataclass(frozen=True)
class Nouns:
    one: str = "unit"
    many: str = "units"

    @classmethod
    def of(cls, names: list[str]) -> Self:
        """From the study's `units`: the plural, or the singular and then the plural."""
        if len(names) != 1:
            return cls(*names)
        head, space, last = names[0].rpartition(" ")
        regular = (re.sub(end, to, last) for end, to in _ENDINGS.items() if re.search(end, last))
        return cls(head + space + (_IRREGULAR.get(last) or next(regular, last)), names[0])

    @property
    def heading(self) -> str:
        return self.many[0].upper() + self.many[1:]

    def count(self, number: int) -> str:
        return f"{number:,} {self.one if number == 1 else self.many}"

    def reworded(self, text: str) -> Markup:
        """One of our sentences about units. Users' labels in it stay as they are."""
        words = {"unit": escape(self.one), "units": escape(self.many)}
        return Markup(_OURS.sub(lambda found: words.get(found[2], found[0]), escape(text)))
