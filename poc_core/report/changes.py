"""What changed since the last run, in the report's own words."""

import re
from dataclasses import dataclass

from markupsafe import Markup

from poc_core.report.formats import Table, clipped
from poc_core.report.run import LONGEST_NAME, WHOLE_POPULATION, Run
from poc_core.report.verdicts import VERDICTS
from poc_core.results.change_words import sentences
from poc_core.results.manifest import Change, Changes


@dataclass(frozen=True)
class ChangesSection:
    run: Run
    changes: Changes

    def sentences(self) -> list[Markup]:
        texts = (re.sub("^Strata:", "Subgroups:", text) for text in sentences(self.changes))
        return [*map(self.run.nouns.reworded, texts)]

    @property
    def total(self) -> int:
        found = self.changes
        return found["answers"]["count"] + found["statuses"]["count"] + found["decisions"]["count"]

    def table(self) -> Table:
        found = self.changes
        kinds = {
            "Decision": found["decisions"],
            "Answer": found["answers"],
            "Status": found["statuses"],
        }
        return [
            {
                "Subgroup": clipped(row["group"], 2 * LONGEST_NAME) or WHOLE_POPULATION,
                "What": clipped(f"{kind}: {row['name']}", LONGEST_NAME) if row["name"] else kind,
                "Was": self._text(row, row["old"]),
                "Is": self._text(row, row["new"]),
            }
            for kind, changed in kinds.items()
            for row in changed["rows"]
        ]

    def _text(self, row: Change, text: str) -> str:
        if row["table"] == "policies":
            return self.run.nouns.reworded(text)
        if row["table"] == "selection":
            return re.sub(r"(?<=\()\w+", lambda code: VERDICTS.get(code[0], code[0]), text)
        return clipped(text, LONGEST_NAME)
