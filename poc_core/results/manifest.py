"""What a run records about itself."""

from typing import Any, Literal, NotRequired, TypedDict

FORMAT_VERSION = 2


class Input(TypedDict):
    source: str
    path: str
    rows: int
    reused: bool


class SourceSummary(TypedDict):
    """Rows read, and then units: a count table's row stands for several."""

    rows: int
    filtered: int
    """Rows that `where` left out."""
    units: int
    blank: dict[str, int]
    """Units with a blank, by column. The censored are not among them."""
    censored: NotRequired[int]
    """With an outcome at a horizon: units whose follow-up ended before it, with no event."""
    binned: NotRequired[bool]
    """Whether a numeric outcome's values gave way to fewer, with the same means and variances."""
    merged: dict[str, dict[str, list[str]]]
    """By column and label, the spellings that were read as one."""


class Gain(TypedDict):
    action: NotRequired[str]
    units: int
    cost: float
    lower: float
    upper: float
    ci_lower: float
    ci_upper: float


class SelectionSummary(TypedDict):
    rule: str
    total: Gain
    best_single_action: Gain
    """The best one action, for as many as the limits allow. In format 1, for everyone."""
    budget: float | None
    max_units: int | None
    holdout: int
    """The units that got an action at random."""
    why: str | None
    """Why nobody is selected, or most of the budget is left."""
    sql: str | None
    """With `subgroups`: each unit's action."""


class Quality(TypedDict):
    """A share is None in a run whose format did not record it."""

    weighted_by: str
    """The source whose units weigh the strata."""
    statuses: dict[str, int]
    """Strata, by status."""
    conflict_share: float
    refuted_share: float | None
    p_pooled_conflict: float | None
    share_lacking_an_arm: float
    trial_share_left_out: float | None
    """Of the trial's units, those in strata that have weight 0."""
    trial_mix_distance: float | None
    """Total variation between the weights of `trial_alone` and those of `rollups`."""


class Allocation(TypedDict):
    given: Literal["strata", "randomized_by", "propensity"]
    """What gives each unit's chance of its arm."""
    columns: list[str]


class Clusters(TypedDict):
    columns: list[str]
    about: int | None
    """Estimated from the buckets that they fill. None if they fill them all."""


class FollowUp(TypedDict):
    time: str
    horizon: float
    censoring: Literal["unknown", "independent"]


class Gathering(TypedDict):
    """How the records were taken to be gathered. What is None or absent has its default."""

    allocation: Allocation | None
    """None without a trial."""
    assigned: str | None
    clusters: dict[str, Clusters]
    weights: dict[str, str]
    """Like `clusters`, by source."""
    follow_up: FollowUp | None


class Overlap(TypedDict):
    sample: str
    share: float
    """Of the units that the answer is for, those that the sample has next to none like."""
    who: str | None
    """What sets them apart, if one or two covariates do."""


class Withheld(TypedDict):
    min_records: int
    strata: int
    groups: int
    all_units: int
    """The sum of `units` over the strata, withheld or not."""


class Change(TypedDict):
    table: str
    group: str
    """The stratum's or the group's labels. Empty for the whole population."""
    name: str
    old: str
    new: str


class Changed(TypedDict):
    count: int
    rows: list[Change]
    """The first few."""


class SourceChange(TypedDict):
    source: str
    rows: list[int]
    units: list[int]
    """Like `rows`: the old number and the new."""
    added: int
    removed: int
    resized: int
    """Like `added` and `removed`, in files."""


class Changes(TypedDict):
    since: str
    settings: list[str]
    sources: list[SourceChange]
    strata_added: int
    strata_removed: int
    answers: Changed
    statuses: Changed
    decisions: Changed
    units_reassigned: int | None
    """Of the units in both runs. None unless both have ids."""
    left_out: list[str]
    """Tables that were not compared: too large, or by other strata."""


class Independence(TypedDict):
    """Two nodes that the graph makes independent, given others."""

    left: str
    right: str
    given: list[str]
    text: str
    """The same, in words."""
    status: Literal["consistent", "contradicted", "untested"]
    p: float | None
    """Adjusted for the number of tests."""
    blanks_could_explain: bool
    """Whether the units that were left out for a blank could undo a contradiction."""


class Independences(TypedDict):
    level: float
    implied: list[Independence]
    """The contradicted come first."""
    nodes_left_out: list[str]
    """Recorded nodes that were not counted, so that nothing was tested of them."""


class Tipping(TypedDict):
    """The registry's `tolerance` at which a finding about the whole population is gone."""

    kind: Literal["narrowing", "null"]
    """The registry no longer narrows the bounds; or the interval reaches `null`."""
    tolerance: float
    null: float | None
    """0, or a quotient's value where no treatment has an effect."""


class Manifest(TypedDict):
    format_version: int
    run_id: str
    """Sorts by starting time."""
    version: str
    study_id: str | None
    """None in format 1, and in a run that is not stored."""
    status: Literal["ok", "conflict", "held"]
    conflict: str | None
    """Why the status is `conflict`."""
    held: str | None
    """Why the status is `held`, or was until `accepted_at`."""
    accepted_at: str | None
    may_be_latest: bool
    due_at: str
    """Its place among the runs: the time that it was scheduled for, or else when it began."""
    started_at: str
    finished_at: str
    study: dict[str, Any]
    parameter_types: dict[str, str]
    """Of the parameters that JSON holds as text: `date` or `datetime`."""
    assumptions: list[str]
    design: Gathering
    strata: list[str]
    """The strata columns, under their published names."""
    unit_id: str | list[str] | None
    """The published name of the id in `assignments`."""
    inputs: list[Input]
    sources: dict[str, SourceSummary]
    quality: Quality
    overlap: list[Overlap]
    """With covariates, an entry for each sample that is weighted."""
    selection: SelectionSummary | None
    identification: dict[str, Any]
    """The graph, and for each plan and effect its order, adjustment sets and formula."""
    takers: dict[str, list[str]]
    """For each query or action with a condition on the treatment taken, those treatments."""
    changes: Changes | None
    """Since the good run that was due before it."""
    withheld: NotRequired[Withheld]
    """Only as the report and the exports see the run."""
    independences: NotRequired[Independences | None]
    kinds: dict[str, Literal["risk_difference", "quotient"]]
    """Of the queries that are one of these."""
    tipping: dict[str, Tipping]
    notes: list[str]
    timings: dict[str, float]
    report: str | None
    models: str | None
    tables: dict[str, list[str]]
