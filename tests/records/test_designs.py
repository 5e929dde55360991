"""Weights, clusters, blocks and horizons, against sums and rules worked out record by record."""

import math
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from records.helpers import FRAME, STUDY, count, refusal, save

import poc_core as poc
from poc_core.counts.cells import BUCKETS
from poc_core.flows.check import show_check
from poc_core.records.cleaning import clusters
from poc_core.records.counting import grid
from poc_core.records.text_hash import hash_text
from poc_core.study.design import compile_study
from poc_core.study.labels import BLANK_KEYS, match_keys
from poc_core.study.load import load_study

KEYS = ["site", "arm", "result"]
WEIGHTED = {"weight": "w", "propensity": "p"}
HORIZON = {
    "column": "result",
    "levels": ["ill", "cured", "well"],
    "time": "days",
    "horizon": 100,
    "event_free": "well",
}


def simulated(rows, *, sites=3, decades=2, seed=0):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "site": random.integers(sites, size=rows).astype(str),
            "arm": random.choice(["drug", "placebo"], rows),
            "result": random.choice(["ill", "cured"], rows),
            "w": 10 ** random.uniform(-decades, decades, rows),
            "p": random.uniform(0.01, 1, rows),
            "n": random.integers(4, size=rows),
            "home": random.integers(rows // 3, size=rows),
        }
    )


def table(tally, role="trial"):
    """A row for each cell."""
    found = tally.counts.sources[role]
    columns = {
        name: pl.Series([*found.variables[name].labels, None]).gather(codes)
        for name, codes in found.codes.items()
    }
    columns |= {"time": found.time, "cluster": found.cluster, "n": found.n}
    if found.weights is not None:
        columns |= dict(zip(["units", "mass", "squares"], found.weights, strict=True))
    given = {name: column for name, column in columns.items() if column is not None}
    return tally.labels.drop("stratum_id")[found.stratum].with_columns(**given)


@pytest.mark.parametrize("decades", [0, 2, 90])
@pytest.mark.parametrize("sites", [3, 150])
@pytest.mark.parametrize("keys", ["w", "p", "wp", "wpn"])
def test_weights_are_the_exact_sums(keys, sites, decades):
    frame = simulated(900, sites=sites, decades=decades)
    source = {k: c for k, c in (WEIGHTED | {"count": "n"}).items() if c in keys}
    terms = defaultdict(list)
    for row in frame.filter(pl.col("home") > 9).iter_rows(named=True):
        w, p, n = (row[column] if column in keys else 1 for column in "wpn")
        terms[tuple(row[key] for key in KEYS)] += [(1, w, w / p, (w / p) ** 2)] * n
    found = table(count(frame, source=source | {"where": "home > 9"}))
    assert len(found) == sum(map(bool, terms.values()))
    for row in found.iter_rows():  # each term and each digit is rounded once
        expected = list(map(math.fsum, zip(*terms[row[:3]], strict=True)))
        assert row[3:] == pytest.approx(expected, rel=1e-15, abs=0)


@pytest.mark.parametrize("cluster", [[], "home"])
def test_sums_are_bit_equal_however_the_records_arrive(tmp_path, monkeypatch, cluster):
    frame, source = simulated(6000, decades=25), WEIGHTED | {"cluster": cluster}
    expected = table(count(frame, source=source))
    shuffled = frame.sample(fraction=1, shuffle=True, seed=1)
    (folder := tmp_path / "trial").mkdir()
    shuffled[:1000].sort("w").write_csv(folder / "a.csv")
    shuffled[1000:1001].write_ndjson(folder / "b.jsonl")
    shuffled[1001:].write_parquet(folder / "c.parquet")
    monkeypatch.setattr("poc_core.records.readers.table.BATCH_ROWS", 700)
    monkeypatch.setattr(grid, "_LEAST_BACKLOG", 500)
    assert table(count(frame.sort("w"), source=source)).equals(expected)
    lake = tmp_path / "lake"
    for is_reused in (False, True):
        tally = count(folder, source=source, lake=lake)
        assert [entry["reused"] for entry in tally.inputs] == [is_reused] * 3
        assert table(tally).equals(expected)
    for entry in lake.glob("counts/*"):  # which leaves the copies of the text
        entry.unlink()
    assert table(count(folder, source=source, lake=lake)).equals(expected)


def buckets(labels, **study):
    frame = pl.DataFrame({"site": range(len(labels)), "home": labels, "n": 9}, strict=False)
    frame = frame.with_columns(arm=pl.lit("drug"), result=pl.lit("ill"))
    source = {"cluster": "home", "count": "n"}
    return table(count(frame, source=source, **study))["cluster"].to_list()


def test_a_cluster_has_one_bucket_however_it_is_stored_or_spelled():
    expected = buckets([1, 0, -70, 12345678901])
    assert len(set(expected)) == 4
    assert buckets([1.0, -0.0, -70.0, 12345678901.0]) == expected
    assert buckets(["1", "0", "-70", "12345678901"]) == expected
    assert buckets(["TRUE", "-0", " -70.00", "12345678901.0"]) == expected
    assert buckets([True, False]) == expected[:2]
    assert len(set(buckets(["Elm Straße", "ELM  STRASSE ", "elm strasse", "elm\tstrasse"]))) == 1
    assert len(set(buckets(["a", "A", "01", "1"], keep_case=["home"]))) == 4


@pytest.mark.parametrize("keep_case", [False, True])
def test_the_compiled_hash_is_that_of_the_match_key(monkeypatch, keep_case):
    monkeypatch.setattr(clusters, "COMPILED_FROM", 0)
    pieces = [
        *"01 .-aNZ#/\té\u2212\u200b",
        "TRUE",
        "false",
        "NA",
        "NULL",
        ".0",
        "household",
        "12345",
    ]
    random = np.random.default_rng(0)
    texts = pl.Series(["".join(random.choice(pieces, size)) for size in [*range(7)] * 3000])
    hashes, is_blank = clusters.hash_labels(texts.to_arrow()[3:], keep_case=keep_case, na=True)
    keys = match_keys(texts[3:], keep_case=keep_case)
    np.testing.assert_equal(hashes, hash_text(keys))
    assert is_blank.tolist() == [key.lower() in BLANK_KEYS for key in keys]


def test_clusters_spread_over_the_buckets_and_match_between_sources(tmp_path):
    frame = simulated(30_000).with_columns(street=pl.col("home") // 100, door=pl.col("home") % 100)
    frame.cast({"door": pl.Float64}).reverse().write_csv(path := tmp_path / "registry.csv")
    registry = {"path": path, "cluster": ["Door", "street"]}
    tally = count(frame, source={"cluster": ["street", "door"]}, registry=registry)
    found = table(tally)
    assert found.equals(table(tally, "registry"))
    assert found.group_by(KEYS).agg(pl.sum("n")).sort(KEYS).rows() == sorted(
        (*key, n) for key, n in Counter(frame[KEYS].rows()).items()
    )
    sizes = np.bincount(found["cluster"], found["n"], BUCKETS)
    assert len(sizes) == BUCKETS
    assert 9 < sizes.std() < 12.5  # at random, the root of 10,000 / 1,024 * E(size^2) = 10.8
    assert found["site"].is_sorted()


def test_blocks_may_be_many_or_blank():
    frame = simulated(9000).with_columns(
        pair=pl.col("home").cast(pl.String).replace({"0": None, "1": "NA"}), wave=None
    )
    source = {"randomized_by": ["Pair", "SITE", "wave"]}
    columns = compile_study(load_study(STUDY | {"trial": source})).columns["trial"]
    assert columns == ["arm", "result", "Pair", "wave"]
    found = table(count(frame, source=source, columns=columns))
    assert found["Pair"].n_unique() > 2000
    expected = Counter(frame[[*KEYS, "pair", "wave"]].rows())
    assert {row[:-1]: row[-1] for row in found.rows()} == expected


def test_rounded_weights_that_are_given_as_counts_get_a_note():
    survey = simulated(900).with_columns(n=pl.col("home") * 10)
    (note,) = count(survey, source={"count": "n"}).notes
    assert "name it in `weight`" in note
    assert not count(survey, source={"weight": "w", "count": "n"}).notes
    assert not count(survey.group_by(KEYS).agg(pl.sum("n")), source={"count": "n"}).notes


def test_a_repeated_id_is_a_repeat_of_all_its_columns():
    frame = FRAME.with_columns(
        who=pl.Series(["1", "11", "1", "2", "1", "1.0"]), wave=pl.Series([11, 1, 2, 1, 1, 2])
    )
    source = {"id": ["who", "wave"]}
    assert count(frame[:5], source=source).sources["trial"]["units"] == 5
    said = "row 6: the id in columns 'who', 'wave' is that of the frame, row 3 (1 row(s)"
    assert said in refusal(frame, source=source)


FOLLOWED = [
    ("ill", 101, "well", math.inf),
    (None, 101, "well", math.inf),
    ("moved away", 101, "well", math.inf),
    ("ill", 100, "ill", 100),
    ("cured", 0, "cured", 0),
    (" WELL", 100, "well", math.inf),
    ("well", 99.5, None, 99.5),
    ("NA", 50, None, math.nan),
    (None, 100, None, math.nan),
    ("ill", None, None, math.nan),
    ("well", None, None, math.nan),
]


@pytest.mark.parametrize("censoring", ["unknown", "independent"])
def test_the_outcome_is_the_state_at_the_horizon(tmp_path, censoring):
    status, days, states, times = zip(*FOLLOWED, strict=True)
    frame = pl.DataFrame({"site": range(len(days)), "result": status, "days": days}, strict=False)
    path = save(tmp_path, frame.with_columns(arm=pl.lit("drug"), n=2).write_csv())
    options = {"source": {"count": "n"}, "registry": {"path": path}, "lake": tmp_path / "lake"}
    for _ in range(2):
        tally = count(path, outcome=HORIZON | {"censoring": censoring}, **options)
        for role, each in (("trial", 2), ("registry", 1)):
            assert tuple(table(tally, role)["result"]) == states
            found, summary = tally.counts.sources[role].time, tally.sources[role]
            np.testing.assert_equal(found, times if censoring == "independent" else None)
            assert (summary["censored"], summary["blank"]) == (each, {"result": 4 * each})


def test_the_censored_are_shown_apart_from_the_blanks(tmp_path, capsys):
    path = save(tmp_path, FRAME.with_columns(days=50).write_csv().replace("ill", "well"))
    result = poc.run(STUDY | {"outcome": HORIZON, "trial": {"path": path}}, tmp_path / "out")
    show_check(result)
    shown = capsys.readouterr().out
    assert "1 in result; 2 censored" in shown
    assert "Censored in the trial, which widen the bounds: 2" in shown
    assert "Units censored" in next(tmp_path.rglob("report.html")).read_text()


def test_a_new_horizon_or_time_is_not_served_from_the_lake(tmp_path):
    path = save(tmp_path, FRAME[:1].with_columns(days=50, weeks=7).write_csv())
    changes = [
        ({}, "cured"),
        ({"horizon": 10}, "well"),
        ({"horizon": 10, "time": "weeks"}, "cured"),
    ]
    for change, state in changes:
        tally = count(path, outcome=HORIZON | change, lake=tmp_path / "lake")
        assert table(tally)["result"].item() == state


@pytest.mark.parametrize(
    ("column", "value", "said"),
    [
        ("p", "0", "'0' is not above 0 and at most 1. Give each unit's chance"),
        ("p", "25", "'25' is not above 0 and at most 1"),
        ("p", "", "is blank"),
        ("w", "-1", "is negative. A weight is a positive number. To leave such rows out, set wh"),
        ("w", "0", "is zero. A weight is a positive number. To leave such rows out"),
        (
            "w",
            "NA",
            'is blank. A weight is a positive number. To leave such rows out, set where = "w > 0"',
        ),
        ("w", "inf", "is infinite"),
        ("w", "1e-200", "Multiply or divide all weights"),
        ("home", " ", "is a blank cluster"),
        ("home", "NA", "is a blank cluster"),
        ("days", "-1", "is negative"),
        ("result", "moved", "is not one of its levels"),
        ("n", "1.5", "name the column in `weight`"),
        ("n", "2e15", "name the column in `weight`"),
        ("n", "2e20", "name the column in `weight`"),
    ],
)
def test_a_bad_value_is_named_unless_where_leaves_it_out(tmp_path, column, value, said):
    good = {"w": "2", "p": "1", "home": "h", "days": "5", "n": "1"}
    frame = FRAME.with_row_index().with_columns(**{k: pl.lit(v) for k, v in good.items()})
    frame[1, column] = value
    path, source = save(tmp_path, frame.write_csv()), WEIGHTED | {"cluster": "home", "count": "n"}
    message = refusal(path, source=source, outcome=HORIZON)
    assert f"trial.csv, row 3: in column {column!r}" in message
    assert said in message
    assert "\n" not in message
    kept = count(path, source=source | {"where": "index <> 1"}, outcome=HORIZON)
    assert table(kept)["squares"].sum() == 5 * 4


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"source": {"propensity": "p", "randomized_by": []}}, "Keep one"),
        ({"source": {"randomized_by": "wave"}, "treatment": None}, "how a [treatment] was"),
        ({"population": {"cluster": "home"}}, "population.cluster"),
        (
            {"population": {"id": "i", "weight": "w"}, "selection": {"actions": {"a": "1"}}},
            "takes no `weight`",
        ),
        ({"outcome": HORIZON | {"horizon": None}}, "together"),
        ({"outcome": HORIZON | {"levels": None, "range": [0, 1]}}, "not `range`"),
        ({"outcome": STUDY["outcome"] | {"censoring": "independent"}}, "`censoring` needs"),
        ({"outcome": HORIZON | {"event_free": "wel"}}, "'wel' is not one of the outcome's"),
        ({"outcome": HORIZON | {"time": "Result"}}, "outcome.time: 'Result' is the outcome"),
        ({"source": {"cluster": ["home", "arm"]}}, "trial.cluster: 'arm' is the treatment"),
        ({"source": {"randomized_by": ["wave", "Wave"]}}, "one column twice"),
        ({"source": {"weight": "n", "count": "n"}}, "both `count` and `weight`"),
    ],
)
def test_keys_that_do_not_fit_together_are_refused(keys, said):
    assert said in refusal(FRAME, **keys)
