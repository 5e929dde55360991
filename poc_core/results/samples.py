"""Which strata and groups rest on too few records. An empty sample gives nothing away."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from poc_core.hashing import IdIndex
from poc_core.results.run import FinishedRun
from poc_core.schemas.tables import arm_name
from poc_core.study.labels import key_of
from poc_core.study.spec import is_unconfounded

_ID, _SAMPLE, _N = pl.col("stratum_id"), pl.col("sample"), pl.col("n")


@dataclass(frozen=True)
class Small:
    questions: Sequence[str] | None
    """Those that rest on these samples. None for all, and for the strata's own rows."""
    strata: pl.Series
    groups: Mapping[str, pl.Series]
    """The ids of the groups, by their `by`."""
    is_everyone: bool

    def __bool__(self) -> bool:
        return bool(len(self.strata))

    @cached_property
    def has_stratum(self) -> pl.Expr:
        """Whether a row is of one of the strata. `is_in` would hash them anew for each file."""
        index = IdIndex(self.strata.to_numpy())
        return _ID.map_batches(
            lambda ids: pl.Series(index.places(ids.to_numpy()) >= 0),
            pl.Boolean,
            is_elementwise=True,
        )


def small_samples(run: FinishedRun, least: int) -> Iterator[Small]:
    """First what every question rests on, and then what only some do."""
    yield _small(run, None, pl.concat(_common(run)), least)
    by_takers: dict[tuple[str, ...], list[str]] = {}
    for name, treatments in run.manifest["takers"].items():
        by_takers.setdefault(tuple(treatments), []).append(name)
    for taken, names in by_takers.items():
        rows = _counted(run).filter(pl.col("treatment").is_in(taken), source="registry")
        yield _small(run, names, _sizes(rows, pl.lit("takers")), least)
    followers = run.scan("followers")
    for name in followers.filter(least > _N).select(pl.col("query").unique()).collect()["query"]:
        yield _small(run, [name], _sizes(followers.filter(query=name), _SAMPLE), least)


def _common(run: FinishedRun) -> Iterator[pl.LazyFrame]:
    """Each source as a whole, the trial's arms, and the registry's if it stands for a trial."""
    for role in ("trial", "registry"):
        totals = run.scan("strata").select(_ID, sample=pl.lit(role).hash(), n=f"n_{role}")
        yield totals.filter(_N > 0)
    study, source = run.manifest["study"], pl.col("source")
    arm = pl.col("treatment")
    if (study["trial"] or {}).get("assigned"):
        arm = pl.when(source == "trial").then(arm_name(run.manifest["strata"])).otherwise(arm)
    is_split = (source == "trial") | any(map(is_unconfounded, study["assume"]))
    rows = _counted(run).filter(is_split, arm.is_not_null())
    yield _sizes(rows, pl.struct(source, arm))


def _sizes(cells: pl.LazyFrame, sample: pl.Expr) -> pl.LazyFrame:
    """The records in each stratum and sample. A sample is known by a hash, which is quicker."""
    return cells.select(_ID, sample=sample.hash(), n=_N).group_by(_ID, _SAMPLE).agg(_N.sum())


def _counted(run: FinishedRun) -> pl.LazyFrame:
    """The cells that count in the answers."""
    is_dropped = pl.col("outcome").is_null() & (run.manifest["study"]["missing"] == "drop")
    return run.scan("counts").filter(~is_dropped)


def _small(
    run: FinishedRun, questions: Sequence[str] | None, samples: pl.LazyFrame, least: int
) -> Small:
    sizes = samples.collect(engine="streaming")
    is_small = _N.is_between(1, least - 1)
    # Sorted first, since a table of hashes would take several times the memory.
    strata = sizes.lazy().filter(is_small).select(_ID).collect().to_series().sort().unique()
    if strata.is_empty():  # a group's samples are sums of its strata's
        return Small(questions, strata, {}, False)
    labels = run.scan("strata").select(_ID, *_labels(run.manifest["strata"]))
    labelled, groups = sizes.lazy().join(labels, on="stratum_id"), {}
    for by, columns in _groupings(run).items():
        keys = [f"label {at}" for at in columns]
        small = labelled.group_by(_SAMPLE, *keys).agg(_N.sum()).filter(is_small)
        rows = run.scan("rollups").filter(by=by).select(_ID, *_labels(run.manifest["strata"]))
        found = rows.join(small, on=keys, how="semi", nulls_equal=True)
        groups[by] = found.select(_ID.unique()).collect().to_series()
    is_everyone = not sizes.group_by(_SAMPLE).agg(_N.sum()).filter(is_small).is_empty()
    return Small(questions, strata, groups, is_everyone)


def _labels(strata: Sequence[str]) -> list[pl.Expr]:
    """The labels, under names that cannot clash with ours."""
    return [pl.nth(1 + at).alias(f"label {at}") for at in range(len(strata))]


def _groupings(run: FinishedRun) -> dict[str, list[int]]:
    """For each `by` but the whole population's, the positions of its strata columns."""
    strata = run.manifest["study"]["strata"]
    keys = [key_of(name) for name in strata]
    wanted = (
        list(dict.fromkeys(keys.index(key_of(name)) for name in by))
        for by in run.manifest["study"]["rollups"]
    )
    return {",".join(strata[at] for at in columns): columns for columns in wanted if columns}
