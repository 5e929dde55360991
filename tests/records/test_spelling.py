"""A file's counts, or its refusal, depend neither on its rows' order nor on how it is cut up."""

import random
import re
from collections import Counter
from datetime import date

import polars as pl
import pytest
from records.helpers import cells, count, refusal, save

from poc_core.errors import InputError
from poc_core.records import read_units
from poc_core.records.readers import table, text_blocks
from poc_core.records.sources import parts

MEASURE = {"outcome": {"column": "result", "range": [0, 10**7]}}
BY_MONTH = {"strata": ["month"], "derive": {"month": "strftime(day, '%m')"}}

COMMON = {"result": ["1.500", "1,500", "7"], "day": ["05/01/2026", "2026-03-01"], "n": ["2"]}
RARE = {
    "result": ["2,5", "2.5", "1.234.567", "1,234.5", "NA", "1 234,567", "many"],
    "day": ["25/01/2026", "01/25/2026", "20260401", ""],
    "n": ["1.000", "1,000", "1.000.000", "2.0", "6e14"],
    "note": ['two\nlines, "quoted"', "x" * 300],
}


@pytest.fixture
def cut_up(monkeypatch):
    def cut(rows, *, shares=False):
        monkeypatch.setattr(table, "BATCH_ROWS", rows)
        monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 30 * rows)
        monkeypatch.setattr(text_blocks, "WINDOW", 30)
        monkeypatch.setattr(parts, "SPLIT_FROM_BYTES", 1 if shares else 1 << 30)

    return cut


def outcome_of(path, **keys):
    """The counts, or each refusal's column and rule."""
    try:
        return cells(count(path, **keys))
    except InputError as error:
        return {re.sub(r"row \d+: |, '.*?'| \(\d+ rows.*?\)", "", text) for text in error.problems}


@pytest.mark.parametrize("seed", range(40))
def test_order_and_batches_change_no_count_and_no_refusal(seed, tmp_path, cut_up):
    draw = random.Random(seed)
    usual = {name: draw.choice(values) for name, values in COMMON.items()}
    rows = [{"site": "a", "arm": "drug", "note": "none", **usual} for _ in range(60)]
    for name in draw.choices(list(RARE), k=5):
        draw.choice(rows)[name] = draw.choice(RARE[name])
    separator = draw.choice([",", ";", "\t", None])
    path = tmp_path / ("a.csv" if separator else "a.parquet")
    keys = MEASURE | (BY_MONTH if seed % 2 else {"source": {"count": "n"}})

    found = []
    for size, shares, lake in [(1000, 0, None), (9, 0, None), (13, 1, tmp_path / "out/lake")]:
        frame = pl.DataFrame(draw.sample(rows, len(rows)))
        if separator:
            frame.write_csv(path, separator=separator)
        else:
            frame.write_parquet(path, row_group_size=20)
        cut_up(size, shares=shares)
        found += [outcome_of(path, lake=lake, **keys) for _ in range(2 if lake else 1)]
    assert found[1:] == found[:-1]


@pytest.mark.parametrize("at", [0, 100])
def test_one_value_anywhere_decides_for_its_file_and_for_no_other(at, tmp_path, cut_up):
    cut_up(10, shares=True)
    rows = ["a\tdrug\t1.500\t5\n"] * 100
    save(tmp_path, "site\tarm\tresult\tage\n" + "".join(rows), "points.tsv")
    rows.insert(at, "a\tdrug\t2,5\t5\n")
    save(tmp_path, "site\tarm\tresult\tage\n" + "".join(rows), "commas.tsv")
    # Read from the text, from the cached counts, and from the copy.
    for most, reused in [(9, False), (9, True), (8, False)]:
        source = {"where": f"age < {most}"}
        tally = count(tmp_path, lake=tmp_path / "out/lake", source=source, **MEASURE)
        found = {cell[2]: n for cell, n in cells(tally).items()}
        assert found == {1.5: 100, 1500: 100, 2.5: 1}
        assert [entry["reused"] for entry in tally.inputs] == [reused] * 2


@pytest.mark.parametrize("lake", [None, "out/lake"])
def test_units_are_read_as_they_were_counted(lake, tmp_path, cut_up):
    cut_up(10, shares=True)
    lake = lake and tmp_path / lake
    days = ["05/01/2026"] * 50 + ["25/02/2026"]
    people = pl.DataFrame({"day": days}).with_row_index("person")
    people.write_csv(path := tmp_path / "people.csv")
    keys = BY_MONTH | {"population": {"path": path, "id": "person"}}
    trial = pl.DataFrame({"day": date(2026, 1, 5), "arm": "drug", "result": "ill"})
    tally = count(trial, lake=lake, **keys)
    shares = tally.population
    strata = [s for part in shares for u in read_units(part, tally.counts.ids) for s in u.stratum]
    assert Counter(tally.labels["month"].gather(strata)) == {"01": 50, "02": 1}


def test_a_repeated_id_is_found_among_rows_that_a_late_date_decides(tmp_path, cut_up):
    cut_up(10)
    rows = [f"{id},a,drug,ill,05/01/2026\n" for id in (0, *range(50))] + ["x,a,drug,ill,25/01/2026"]
    path = save(tmp_path, "id,site,arm,result,day\n" + "".join(rows))
    assert "repeat an id" in refusal(path, source={"id": "id", "where": "day < DATE '2026-02-01'"})


def test_a_column_that_shows_both_marks_leaves_its_ambiguous_values_unread(tmp_path):
    text = "site\tarm\tresult\n" + "a\tdrug\t{}\n" * 3
    mixed = cells(count(save(tmp_path, text.format("2,5", "2.5", "1 234,567")), **MEASURE))
    assert mixed == {("a", "drug", 2.5): 2, ("a", "drug", 1234.567): 1}
    message = refusal(save(tmp_path, text.format("2,5", "2.5", "1.500")), **MEASURE)
    assert "row 4: in column 'result', '1.500' is ambiguous" in message


def test_a_stored_number_never_becomes_thousands(tmp_path):
    line = '{{"site": "a", "arm": "drug", "result": {}}}\n'
    path = save(tmp_path, line.format(1.125) + line.format('"2,5"'), "a.jsonl")
    assert "'1.125' is ambiguous" in refusal(path, **MEASURE)
    save(tmp_path, line.format('"1.250"') + line.format('"2,5"'), "a.jsonl")
    assert cells(count(path, **MEASURE)) == {("a", "drug", 1250): 1, ("a", "drug", 2.5): 1}


def test_two_columns_are_compared_in_one_way_in_every_batch(cut_up):
    frame = pl.DataFrame({"a": ["20260101", "2026-01-01"], "b": ["20260301", "2026-03-01"]})
    frame = frame.with_columns(site=0, arm=pl.lit("drug"), result=pl.lit("ill"))
    whole = outcome_of(frame, source={"where": "a < b"})
    cut_up(1)
    assert outcome_of(frame.reverse(), source={"where": "a < b"}) == whole
