"""Every published column, declared once: the source of checks, SQL types and the dictionary."""

from dataclasses import dataclass

import polars as pl

WITHHELD = "withheld"
"""Only in the report and the exports, where the row's other numbers and findings are null."""
STATUSES = ("ok", "repaired", "undefined", "refuted", "conflict", WITHHELD)
EVIDENCES = ("both", "trial", "registry", "partial", "none")
VERDICTS = ("gains", "loses", "need_more_data", "undecided")
REASONS = ("selected", "limit_reached", "no_gain", "no_evidence", "refuted", "conflict", "holdout")


@dataclass(frozen=True)
class ColumnSpec:
    name: str
    dtype: type[pl.DataType]
    description: str
    nullable: bool = False
    least: float | None = None
    most: float | None = None
    values: tuple[str, ...] = ()
    since: int = 1
    """The format that added it. From 2 on, it gives way to a user's column of the same name."""


def _text(
    name: str, text: str, *, nullable: bool = False, values: tuple[str, ...] = ()
) -> ColumnSpec:
    return ColumnSpec(name, pl.String, text, nullable, values=values)


def _count(name: str, text: str, *, nullable: bool = False) -> ColumnSpec:
    return ColumnSpec(name, pl.Int64, text, nullable, least=0)


def _share(name: str, text: str, *, nullable: bool = True) -> ColumnSpec:
    return ColumnSpec(name, pl.Float64, text, nullable, least=0, most=1)


def _end(name: str, text: str) -> ColumnSpec:
    return ColumnSpec(name, pl.Float64, text, nullable=True)


def stratum_column(name: str) -> ColumnSpec:
    return _text(name, "A label of the stratum; null if blank, or rolled up.", nullable=True)


STRATUM_ID = ColumnSpec("stratum_id", pl.Int64, "A hash of the labels, the same in every run.")
RUN_ID = _text("run_id", "The run that wrote the row.")

SOURCE = _text("source", "Which source was counted.", values=("trial", "registry"))
ARM = _text(
    "arm", "With `assigned` only: the arm; null if blank, and in the registry.", nullable=True
)
TREATMENT = _text("treatment", "The treatment; null if blank.", nullable=True)
OUTCOME = _text("outcome", "The outcome; null if blank.", nullable=True)
N = _count("n", "Records in the cell.")
PROBABILITY = _share(
    "probability", "P(y_x | c) in the trial; P(x, y | c) in the registry, or an arm that assigns."
)

TIME = ColumnSpec("time", pl.Float64, "Of the event or the censoring; infinite for neither.", True)
CLUSTER = ColumnSpec("cluster", pl.Int32, "The bucket that the clusters are hashed into.", True)
WEIGHT_SUMS = (
    _end("units", "The sum of the sampling weights; 0 for units in an arm that their wave lacks."),
    _end("mass", "The sum of the weights over the chances of the arm."),
    _end("squares", "The sum of the squares of those."),
)
CELL = (
    _text("source", "Which source was counted.", values=("trial", "registry", "population")),
    *(TREATMENT, OUTCOME, TIME, CLUSTER, N, *WEIGHT_SUMS),
)

N_TRIAL = _count("n_trial", "Records in the trial.")
N_REGISTRY = _count("n_registry", "Records in the registry.")
UNITS = _count("units", "Its size in the first there is of population, registry and trial.")
WEIGHT = _share("weight", "The stratum's share of all units.", nullable=False)
EVIDENCE = _text("evidence", "The sources with records; partial lacks an arm.", values=EVIDENCES)
STATUS = _text("status", "Whether the numbers stand, or why there are none.", values=STATUSES)
P_CONFLICT = _share("p_conflict", "P-value of the test that both sources fit one population.")
DETAIL = _text("detail", "The cell or the assumption at fault.", nullable=True)

QUERY = _text("query", "The name of the query, action, plan or effect.")
BY = _text("by", "The columns that define the group, joined by commas; empty for everyone.")
ANSWER = (
    _end("lower", "Estimate of the lower bound. Each end of a quotient may be infinite."),
    _end("upper", "Estimate of the upper bound."),
    _end("ci_lower", "Lower end of an interval that covers both true bounds."),
    _end("ci_upper", "Upper end of that interval."),
    STATUS,
    _share("unknown_share", "The part of the answer that rests on blank or absent records."),
)
ADJUSTED_FOR = _text("adjusted_for", "The covariates adjusted for, joined by commas.")
FOLLOWERS = (
    _count("sample", "Its number among the samples that the answer rests on."),
    _count("n", "Records in the sample."),
)
RULE_ACTION = _text("action", "The variable that the rule sets.")
RULE_WHEN = _text("when", "The values that the rule reads, if any. With models, SQL.")
RULE_CHOICE = _text("choice", "The level chosen; null where no record can tell.", nullable=True)

ACTION = _text("action", "The name of the action.")
VERDICT = _text("verdict", "What the evidence says of the action's gain.", values=VERDICTS)
CHOSEN = ColumnSpec(
    "chosen", pl.Boolean, "Whether some of its units get it; or none get any, and it pays best."
)
RANK = _count(
    "rank", "By score, or under a budget by score per cost; null unless chosen.", nullable=True
)
UNITS_SELECTED = _count(
    "units_selected", "Units that get the action, within the limits and outside the holdout."
)
ASSIGNED = _text("action", "The action to take; null to leave the unit alone.", nullable=True)
REASON = _text("reason", "Why the unit gets an action, or none.", values=REASONS)

SCORE = ColumnSpec(
    "score",
    pl.Float64,
    "The gain less the cost, as the rule judges it: a stratum's mean, or that of a unit's best "
    "action. Null without evidence.",
    nullable=True,
    since=2,
)
PROPENSITY = ColumnSpec(
    "propensity",
    pl.Float64,
    "The chance that the unit had of what it got.",
    least=0,
    most=1,
    since=2,
)

SPENT = (
    ColumnSpec("units", pl.Int64, "The units that get an action."),
    ColumnSpec("cost", pl.Float64, "What that costs. The answer is the total gain, less this."),
)
POLICY = (
    _text(
        "policy",
        "`selection`, an action for as many as the limits allow, or an entry of `compare`.",
    ),
    _text("against", "If not null, the row is the policy's less this one's.", nullable=True),
    *SPENT,
)
BUDGET = _end("budget", "Null where there is none.")
SUBGROUP = (
    _count("subgroup", "The leaf's number, from 1."),
    _text("description", "Who is in it, in words."),
    _text("sql", "The same, as a condition."),
    _count("units", "Its size."),
)
LEAF_SELECTED = _count(
    "units_selected", "Units that get the action; null for a query.", nullable=True
)
LEAF_RECORDS = _count("records", "The smallest sample behind the answers; empty ones aside.")

BALANCE = (
    _text("covariate", "Its name."),
    _text(
        "level",
        "A label, `(other)` for the rarer ones, or `(blank)`. Null for the mean of a number.",
        nullable=True,
    ),
    _text("sample", "The records that are compared with the units that the answer is for."),
    _end("before", "The sample's mean less theirs, in pooled standard deviations."),
    _end("after", "The same once the sample is weighted, against the units that it overlaps."),
)

FIT = (
    _text(
        "model", "What is predicted. Of several levels, each is among those before it and itself."
    ),
    _count("records", "How many equal records its sample amounts to."),
    _text("loss", "How the fit is measured; less is better.", values=("log", "squared", "Poisson")),
    ColumnSpec("held_out", pl.Float64, "The mean loss on records that the model did not see."),
    ColumnSpec("constant", pl.Float64, "The loss of one number for each arm and source."),
)
