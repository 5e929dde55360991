"""A selection's tables and its summary."""

from collections.abc import Sequence

from poc_core.model import Estimate, Floats
from poc_core.results.manifest import SelectionSummary
from poc_core.stages.blocks import cuts
from poc_core.stages.selecting import (
    explanation,
    net,
    spool,
    tables,
)
from poc_core.stages.selecting.case import Case
from poc_core.stages.selecting.policies import Entry
from poc_core.stages.selecting.scoring import FINAL, ByLeaf, Scoring
from poc_core.stages.selecting.spool import Spool
from poc_core.stages.selecting.subgroups import Describer, Leaves


def published(
    case: Case,
    scoring: Scoring,
    terms: net.UnitTerms,
    units: Spool,
    given: Floats,
    wanted: float,
    totals: Sequence[tuple[Entry, Estimate]],
) -> SelectionSummary:
    strata, sql, keys = len(case.labels), None, case.campaign.keys
    rows = terms.by_stratum(case.gains.row, case.adjusted)
    tallies = units.everyone[..., :strata], given[..., :strata]
    choice = tables.Choice(case.campaign, case.labels, case.units, rows, *tallies)
    blocks = enumerate(cuts(case.design, strata, least=2**18))
    case.parts["selection"] = [
        case.store.put("selection", n, choice.rows(cut)) for n, cut in blocks
    ]
    points = [totals[0], *(pair for pair in totals if pair[0].name is None)]
    frames = {
        "policies": tables.policy_frame(
            "policies", [pair for pair in totals if pair[0].name is not None]
        ),
        "gain_curve": tables.policy_frame("gain_curve", points).sort("cost", "units"),
    }
    if isinstance(scoring.gains, ByLeaf) and case.adjusted:
        tree, sizes = scoring.gains.trees[FINAL], units.everyone[spool.UNITS, 0, strata:]
        described = Describer.of(case.coding, case.target.features)
        leaves = Leaves(tree, described, case.campaign.names, sizes, given[..., strata:])
        frames["subgroups"], sql = leaves.table(*terms.by_leaf(tree, case.adjusted)), leaves.sql
    case.parts |= {name: [case.store.put(name, 0, frame)] for name, frame in frames.items()}
    singles = zip(case.campaign.names, totals[1::2], strict=False)
    name, best = max(singles, key=lambda it: it[1][1].lower.item())
    return SelectionSummary(
        rule=keys.rule,
        total=tables.gain_of(*totals[0]),
        best_single_action={"action": name, **tables.gain_of(*best)},
        budget=case.campaign.budget,
        max_units=None if keys.max_units is None else int(keys.max_units),
        holdout=round(units.holdout[spool.UNITS, :, :strata].sum()),
        why=explanation.why(choice, totals[0][0].usage.of_limits, wanted),
        sql=sql,
    )
