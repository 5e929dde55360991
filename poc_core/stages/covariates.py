"""What an analysis with covariates needs besides the counts, and how a run keeps it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from poc_core.counts.allocation import Allocation, Waves
from poc_core.model import Role
from poc_core.models.rows import Folded
from poc_core.records import Snapshot, Tally
from poc_core.runner import Runner
from poc_core.stages.fitting import Models
from poc_core.study.spec import Study

FILE = "models.json"

FITTED_ROWS = 100_000
"""Of each source. Rows that are equal count as one."""


@dataclass
class Covariates:
    records: Snapshot
    allocation: Allocation | None
    models: Models
    _samples: dict[Role, tuple[Folded, int]] = field(default_factory=dict, init=False)

    def sample(self, role: Role, arm: str, runner: Runner) -> tuple[Folded, int]:
        """The rows that the models are fitted on, and the greatest key that they could have."""
        if role not in self._samples:
            rows, threshold = self.records.sample(role, FITTED_ROWS, runner)
            arms = rows.cells.codes.get(arm, np.zeros(len(rows))).astype(np.int64)
            self._samples[role] = Folded.dealt(rows, arms), threshold
        return self._samples[role]

    def as_json(self) -> str:
        """The models, and where the lake has the rows. It holds no record."""
        stored: dict[str, Any] = {"models": self.models.stored(), "records": self.records.stored()}
        if allocation := self.allocation:
            stored["allocation"] = {
                "keys": allocation.keys.tolist(),
                "sizes": allocation.sizes.tolist(),
            }
        return json.dumps(stored)

    @classmethod
    def restored(
        cls, path: Path, lake: Path, study: Study, tally: Tally, waves: Waves | None
    ) -> Self:
        stored, models, allocation = json.loads(path.read_bytes()), Models(), None
        models.recall(stored["models"])
        if waves and (kept := stored.get("allocation")):
            allocation = Allocation(
                waves, np.array(kept["keys"], np.uint64), np.array(kept["sizes"])
            )
        return cls(Snapshot.restored(stored["records"], lake, study, tally), allocation, models)
