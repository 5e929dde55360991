"""Delimited text as people save it gives the clean file's counts, or a message with the cause."""

import gzip

import pytest
from records.helpers import EXPECTED, TEXT, cells, count, refusal, save

from poc_core.records.readers import text_blocks

COUNTS = "site,arm,result,n\na,drug,ill,{}\na,placebo,ill,20\n"
WIDE = "patient,site,arm,result,age\nP1,a,drug,ill,50\nP2,a,placebo,ill,60\n"

ORDINARY = {
    "semicolons": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "pipes": TEXT.replace(",", "|"),
    "byte-order mark": "\ufeff" + TEXT,
    "windows line ends": TEXT.replace("\n", "\r\n"),
    "old mac line ends": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.strip(),
    "title rows": 'Trial export; site, arm\n"Two\nlines",\n\n' + TEXT,
    "separator line": "sep=;\n" + TEXT.replace(",", ";"),
    "blank rows": TEXT.replace("\n", "\n\n", 2) + ",,\n   \n\n",
    "case and spaces": TEXT.replace("arm", " ARM").replace(",drug", ", Drug "),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in TEXT.splitlines()),
    "spaces before quotes": TEXT.replace(",", ", ").replace("drug", '"drug"'),
    "trailing separator": TEXT.replace("\n", ",\n"),
    "spelled blank": TEXT.replace(",\n", ",N/A\n"),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_files(kind, tmp_path):
    tally = count(save(tmp_path, ORDINARY[kind]))
    assert cells(tally) == EXPECTED
    assert tally.sources["trial"]["rows"] == 6


AMBIGUOUS = {
    "short row": (TEXT + "North,drug\n", "row 8 has 2 field(s), and the header has 3"),
    "long row": (TEXT + "\nNorth,East,drug,ill\n", "row 9 has 4 field(s)"),
    "open quote": (WIDE + 'P3,a,drug,ill,"5\nP4,a,drug,ill,6\n', "row 4 opens a quote"),
    "stray quote": (WIDE + '"P3,a,drug,ill,5\n"P4",a,drug,ill,6\n', "row 4 opens a quote"),
    "totals row": (WIDE + "Total,,,,110\n", "row 4: this row looks like a totals row"),
    "footnote": (WIDE + "Source: the registry,,,,\n", "row 4: this row looks like a footnote"),
    "units row": (WIDE.replace("\n", "\n,,,,years\n", 1), "row 2: this row looks like a second"),
    "repeated header": (TEXT + TEXT, "row 8: in column 'arm', 'arm' is not one of its levels"),
    "doubled column": ("site,arm,result,arm\na,drug,ill,placebo\n", "all match 'arm'"),
    "no header": ("P1,a,drug,ill,50\n", "No row seems to be a header"),
    "spaces": (TEXT.replace(",", " "), 'set separator = " "'),
    "only a header": ("site,arm,result\n", "there are no records"),
    "empty": ("", "the file is empty"),
    "windows encoding": (TEXT.encode("cp1252"), "Set the source's `encoding`"),
    "unicode text": (TEXT.encode("utf-16"), "Set the source's `encoding`"),
}


@pytest.mark.parametrize("kind", AMBIGUOUS)
def test_ambiguous_files(kind, tmp_path):
    text, message = AMBIGUOUS[kind]
    found = refusal(save(tmp_path, text))
    assert message in found
    assert "P1" not in found


def test_a_record_whose_needed_columns_are_all_blank_is_still_a_unit(tmp_path):
    assert cells(count(save(tmp_path, WIDE + "P3,,,,70\n,,,,\n")))[None, None, None] == 1


def test_a_label_may_be_called_total(tmp_path):
    assert cells(count(save(tmp_path, TEXT + "Total,drug,\n")))["Total", "drug", None] == 1


def test_a_totals_row_can_be_left_out(tmp_path):
    path = save(tmp_path, WIDE + "Total,,,,110\n")
    summary = count(path, source={"where": "patient != 'Total'"}).sources["trial"]
    assert (summary["rows"], summary["filtered"], summary["units"]) == (3, 1, 2)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding(encoding, tmp_path):
    path = save(tmp_path, TEXT.encode(encoding))
    assert cells(count(path, source={"encoding": encoding})) == EXPECTED


def test_gzip_whole_and_cut_short(tmp_path):
    packed = gzip.compress(TEXT.encode())
    assert cells(count(save(tmp_path, packed, "a.CSV.gz"))) == EXPECTED
    assert "cut short" in refusal(save(tmp_path, packed[:-12], "a.CSV.gz"))


@pytest.mark.parametrize("written", ["1500", "1500.0", "1.5e3", " 1 500", '"1,500"', '"1,500.00"'])
def test_counts_as_people_write_them(written, tmp_path):
    tally = count(save(tmp_path, COUNTS.format(written)), source={"count": "n"})
    assert cells(tally)["a", "drug", "ill"] == 1500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COUNTS.format("1.500"), "'1.500' is ambiguous"),
        (COUNTS.format("2.000"), "'2.000' is ambiguous"),
        (COUNTS.replace(",", ";").format("1,000"), "'1,000' is ambiguous"),
        (COUNTS.format("about 9"), "is not a number"),
        (COUNTS.format("inf"), "is not a number"),
        (COUNTS.format("NA"), "'NA' is blank"),
        (COUNTS.format("2e15"), "limit"),
        (COUNTS.format(10) + ",,,30\n", "look like totals"),
        (COUNTS.format(10) + "All,drug,ill,10\nAll,placebo,ill,20\n", "look like totals"),
        (COUNTS.format(10) + "a,Total,,30\n", "looks like a totals row"),
        (COUNTS.format(0).replace("20", "0"), "every count is 0"),
    ],
)
def test_doubtful_counts(text, message, tmp_path):
    assert message in refusal(save(tmp_path, text), source={"count": "n"})


def test_decimal_commas_in_a_semicolon_file(tmp_path):
    path = save(tmp_path, "site;arm;result\n0,5;drug;1,25\n1,0;drug;1.000,5\n")
    tally = count(path, outcome={"column": "result", "range": [0, 2000]})
    assert cells(tally) == {("0.5", "drug", 1.25): 1, ("1", "drug", 1000.5): 1}


def test_blank_rows_are_counted_in_a_note(tmp_path):
    path = save(tmp_path, "site,arm,result,age\na,drug,ill,5\n,,,\n,\na,drug,ill,7\n")
    for most in (6, 6, 9):  # from the text, from the cached counts, and from the copy
        tally = count(path, lake=tmp_path / "out/lake", source={"where": f"age < {most}"})
        assert tally.notes == ["trial: 2 wholly blank row(s) were skipped, and count as no units."]


@pytest.mark.parametrize("block", [100_000, 1 << 22])
@pytest.mark.parametrize("note", ["word " * 30_000, "a,drug,ill,line\n" * 40_000], ids=len)
def test_a_long_quoted_value(note, block, tmp_path, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", block)
    text = "site,arm,result,note\n" + f'a,drug,ill,"{note}"\nb,drug,ill,"two\nlines"\n' * 3
    assert cells(count(save(tmp_path, text))) == {("a", "drug", "ill"): 3, ("b", "drug", "ill"): 3}


def test_a_stray_mark_in_a_value_is_text_beside_a_value_that_spans_lines(tmp_path):
    text = 'site,arm,result,note\na,drug,ill,5" nail\na,drug,ill,"x" y\na,drug,ill,"two\nlines"\n'
    assert cells(count(save(tmp_path, text))) == {("a", "drug", "ill"): 3}


def test_strata_whose_names_start_as_totals_do(tmp_path):
    def table(**sizes):
        rows = (
            f"{site},{arm},ill,{n}\n" for site, n in sizes.items() for arm in ("drug", "placebo")
        )
        return save(tmp_path, "site,arm,result,n\n" + "".join(rows).replace("_", " "))

    knees = count(table(Total_knee=5, Partial_knee=5), source={"count": "n"})
    assert knees.sources["trial"]["units"] == 20
    totals = table(Total_patients=9, Men=4, Women=5)
    assert "look like totals" in refusal(totals, source={"count": "n"})
