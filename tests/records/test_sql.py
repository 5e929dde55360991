"""`derive` and `where`: the same answer whatever the format, and only row by row."""

import pickle
import random
from datetime import date
from unittest import mock

import duckdb
import polars as pl
import pytest
from records.helpers import cells, count, refusal, save

from poc_core.errors import InputError
from poc_core.records.expressions import operations
from poc_core.records.expressions.expression import compile_sql

PEOPLE = pl.DataFrame(
    {
        "row": range(6),
        "age": [9, 49, 64, 65, 100, None],
        "limit": [10.5, 7, 100, 9, 20, 1],
        "sex": ["F", "M", "F", None, "M", "F"],
        "smoker": [True, False, None, True, False, True],
        "Visit day": [date(2025, month, 13) for month in (1, 2, 3, 10, 11, 12)],
        "born": [date(2025, 2, 1)] * 6,
    }
).with_columns(arm=pl.lit("drug"), result=pl.lit("ill"))


def derived(source, expression, **keys):
    tally = count(source, strata=["row", "value"], derive={"value": expression}, **keys)
    return tally.labels["value"].to_list()


@pytest.mark.parametrize(
    "expression",
    [
        "CASE WHEN age < 65 THEN 'young' WHEN age >= 65 THEN 'old' END",
        "age < '65'",
        'age < "limit"',
        'age + "limit" > 60',
        "age BETWEEN 10 AND 65 AND NOT smoker",
        "age IN (9, 100) OR sex IS NULL",
        "CAST(FLOOR(age / 49) AS INT)",
        "CAST(COALESCE(age, 0) % 7 AS INT)",
        "CASE sex WHEN 'F' THEN 'woman' ELSE lower(sex) END",
        "sex || '-' || CAST(age AS VARCHAR)",
        "sex LIKE 'F%' AND smoker = true",
        "GREATEST(age, 50) > 60",
        "NULLIF(sex, 'M')",
        "\"Visit day\" < '2025-10-13'",
        '"Visit day" > born',
        "\"Visit day\" >= DATE '2025-01-01' + INTERVAL '2 months'",
        "\"Visit day\" - born > INTERVAL '30 days' AND false",
        'EXTRACT(month FROM "Visit day") -- a comment',
        "'all'",
    ],
)
def test_text_and_typed_files_both_agree_with_duckdb(expression, tmp_path):
    people = PEOPLE.cast({"born": pl.Datetime}) if "- born" in expression else PEOPLE
    with duckdb.connect() as database:
        database.register("people", people)
        rows = database.sql(f"SELECT ({expression}\n)::VARCHAR FROM people ORDER BY row").fetchall()
    expected = [value for (value,) in rows]
    assert derived(PEOPLE, expression) == expected
    assert derived(save(tmp_path, PEOPLE.write_csv()), expression) == expected


def test_labels_and_names_in_an_expression_match_as_they_do_elsewhere():
    people = PEOPLE.with_columns(sex=pl.Series([" f", "M", "F", "NA", "", "f"]))
    assert derived(people, "SEX = 'F'") == ["true", "false", "true", None, None, "true"]
    assert derived(people, "sex = 'NA'")[3] == "true"
    assert derived(people, "upper(sex)")[3] == "NA"


def test_the_order_is_rename_na_derive_where():
    source = {
        "rename": {"limit": "age"},
        "na": {"age": [100]},
        "derive": {"age": "age * 2"},
        "where": "band != 'mid'",
    }
    derive = {
        "unused": "absent + 1",
        "tens": "FLOOR(age / 10)",
        "band": "CASE WHEN tens = 1 THEN 'mid' WHEN tens >= 0 THEN 'end' END",
    }
    tally = count(PEOPLE, strata=["tens"], source=source, derive=derive)
    assert tally.labels["tens"].to_list() == ["0", "2", "4"]
    assert tally.sources["trial"]["filtered"] == 3
    assert "left out 1 row(s) because a value that it tests is blank" in tally.notes[0]


def test_a_source_that_has_the_derived_column_and_not_its_inputs_keeps_its_own():
    tally = count(PEOPLE, strata=["smoker"], derive={"smoker": "cigarettes > 0"})
    assert tally.labels["smoker"].to_list() == ["false", "true", None]


def test_a_parameter_is_a_value_and_never_sql():
    params = {"who": "F' OR 'a' = 'a", "day": date(2025, 3, 13), "most": 64}
    assert "true" not in derived(PEOPLE, "sex = $who OR sex LIKE $who", params=params)
    found = derived(PEOPLE, '"Visit day" <= $day AND age < $most', params=params)
    assert found.count("true") == 2


def test_rows_that_are_left_out_are_not_checked():
    frame = pl.DataFrame({"arm": ["drug", "other"], "result": "ill", "n": ["2", "many"]})
    tally = count(frame, strata=[], source={"count": "n", "where": "arm != 'other'"})
    assert cells(tally) == {("drug", "ill"): 2}


@pytest.mark.parametrize(
    "days",
    [
        ["2025-02-01", "2025-02-13"],
        ["2025-02-01T10:00:00Z", "2025/02/13"],
        ["01/02/2025", "13/02/2025"],
        ["2/1/2025", "2/13/2025 9:30 AM"],
        ["1.2.2025", "13 Feb 2025"],
        ["01FEB2025", "February 13, 2025"],
    ],
)
def test_dates_as_people_write_them(days):
    people = PEOPLE[:2].with_columns(day=pl.Series(days))
    assert derived(people, "strftime(day, '%d %b')") == ["01 Feb", "13 Feb"]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("age > median(age)", "aggregates"),
        ("ntile(4) OVER (ORDER BY age)", "windows"),
        ("age IN (SELECT 1)", "subqueries"),
        ("born < CURRENT_DATE", "clock"),
        ("random() < 0.5", "random"),
        ("CASE WHEN age > 65 THEN 'over 65'", "a CASE has no END"),
        ("sex IN ('F' 'M')", "not an SQL expression"),
        ("LOG(age)", "databases differ on LOG"),
        ("LOG(age, 2)", "databases differ on LOG"),
        ("age <", "not an SQL expression"),
        ("age) FROM self; --", "not an SQL expression"),
        ("agee > 1", "Did you mean 'age'?"),
        ("age > $limit", "no parameter 'limit'"),
        ("sex > 1", "in column 'sex', 'F' is not a number"),
        ("born < '01/02/2025'", "is not a date"),
        ("born + 30 < DATE '2025-01-01'", "INTERVAL"),
        ("DATE '2025-01-01' - born > 30", "INTERVAL"),
        ("day < '2025-01-01'", "'01/02/2025' is ambiguous"),
        ("sqrt(age, 1)", "derive.value: Polars cannot compute this"),
        ("round(age, 1, 2, 3)", "derive.value: round() does not take 4"),
        ("-" * 1 + "(-" * 200 + "1" + ")" * 200, "nest"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(expression, message):
    people = PEOPLE.with_columns(day=pl.lit("01/02/2025"))
    assert message in refusal(people, strata=["value"], derive={"value": expression})


def test_any_expression_gives_counts_or_our_own_error():
    chance = random.Random(0)
    atoms = [
        "age",
        "sex",
        "smoker",
        "born",
        "1",
        "2.5",
        "'F'",
        "'2025-01-01'",
        "NULL",
        "true",
        "$p",
        "INTERVAL'1day'",
    ]
    forms = [
        *(
            f"({{}} {operator} {{}})"
            for operator in ["+", "-", "/", "%", "||", "=", "<", "AND", "LIKE"]
        ),
        *(f"{name}({{}}, {{}})" for name in ["coalesce", "nullif", "least", "round", "left"]),
        *["CASE WHEN {} THEN {} END", "CAST({} AS DATE)", "year({})", "({} IN ({}, 1))", "if()"],
    ]

    def expression(depth):
        if not depth or chance.random() < 0.2:
            return chance.choice(atoms)
        return chance.choice(forms).format(expression(depth - 1), expression(depth - 1))

    computed = 0
    for text in [expression(2) for _ in range(300)]:
        try:
            compile_sql(text[: chance.randrange(len(text))], {})
        except InputError as error:
            assert error.problems  # noqa: PT017
        try:
            computed += len(derived(PEOPLE, text, params={"p": 1})) == PEOPLE.height
        except InputError:
            continue
    assert computed > 50


def kept(source, where, **keys):
    return list(
        map(int, count(source, strata=["row"], source={"where": where}, **keys).labels["row"])
    )


def with_values(values):
    return PEOPLE.head(len(values)).with_columns(v=pl.Series(values))


LONG = [2**53, 2**53 + 1]
CODES = ["250.0", "250.00", "250", "250.1", "250.10"]


@pytest.mark.parametrize(
    ("values", "where", "rows"),
    [
        ([0, 1, 2], "v / v > 0", [1, 2]),
        ([0, 1, 2], "(v + 1) / (v) > 0", [1, 2]),
        ([0, 1, 2], "1 % v >= 0 /* a comment */", [1, 2]),
        ([-1, 100], "SQRT(v) > 5", [1]),
        (["01234", "1234", "99"], "v IN ('01234', 99)", [0, 2]),
        (["01", "1", "2"], "v = 1", [0, 1]),
        (LONG, "v = 9007199254740993", [1]),
        (LONG, "v != $long", [0]),
        (CODES, "v = '250.1'", [3]),
        (CODES, "v = 250.1", [3, 4]),
        (CODES, "v LIKE '250.0%'", [0, 1]),
        (["E11", "e12", "F1"], "v BETWEEN 'E10' AND 'E14'", [0, 1]),
        (["E11", "e12", "F1"], "LEFT(v, 1) = 'E'", [0, 1]),
        (["Y ", None, "n"], "COALESCE(v, 'y') = 'Y'", [0, 1]),
        (["2.50", "7"], "v = GREATEST(v, row)", [0, 1]),
        ([1, None], "v <=> NULL", [1]),
        ([20260131, 7], "TRY_CAST(v AS DATE) > '2026-01-01'", [0]),
        ([35, 70], "FLOOR(v / 10) * 10 || 's' = '30s'", [0]),
        (["2026-01-01 09:00", "2026-01-02 00:00"], "DATE(v) = '2026-01-01'", [0]),
        (["2025-12-31 23:30:00 UTC", "2026-01-01 00:30:00 UTC"], "v < '2026-01-01'", [0]),
        (["2025-12-31T23:30Z", "2025-12-31T23:30-05:00"], "v < '2026-01-01'", [0]),
        (["31DEC2025:23:30:00", "01JAN2026:10:00:00"], "v < '2026-01-01'", [0]),
    ],
)
def test_where_keeps_exactly_these_rows(values, where, rows, tmp_path):
    frame = with_values(values)
    for source in (frame, save(tmp_path, frame.write_csv())):
        assert kept(source, where, params={"long": LONG[1]}) == rows


def test_a_cast_reads_computed_text_by_no_other_row():
    frame = with_values(["x2026-01-31", "x13/01/2026", "x7", None])
    days = derived(frame, "TRY_CAST(SUBSTR(v, 2) AS DATE)")
    assert days == ["2026-01-31", None, None, None]
    assert derived(frame, "TRY_CAST(SUBSTR(v, 2) AS INT)") == [None, None, "7", None]
    assert "TRY_CAST" in refusal(frame, strata=["n"], derive={"n": "CAST(SUBSTR(v, 2) AS INT)"})


@pytest.mark.parametrize("name", ["group", "limit", "interval", "date", "left", "over", "order"])
def test_a_word_of_sql_may_name_a_column(name):
    frame = with_values([4, 7]).select("row", "arm", "result", pl.col("v").alias(name))
    assert kept(frame, f"{name} - 1 > $end AND {name} * 2 > 0", params={"end": 3}) == [1]


DIAGNOSES = [f"E{n // 10:03}.{n % 10}" for n in range(10_000)]
PATIENTS = pl.DataFrame({"code": [*DIAGNOSES[::5], " e000.1", "Z1", None]}).with_columns(
    arm=pl.lit("drug"), result=pl.lit("ill")
)


def computed(text):
    """The expression on PATIENTS, and how often a column was read or compared for it."""
    expression = pickle.loads(pickle.dumps(compile_sql(text, {})))
    with mock.patch.object(operations, "alike", wraps=operations.alike) as steps:
        found = expression.evaluate([PATIENTS["code"]], PATIENTS.height)
    return found.to_list(), (len(expression.uses), steps.call_count)


def test_a_list_of_ten_thousand_codes_takes_the_steps_of_ten():
    (_, few), (found, many) = (computed(f"code IN {(*DIAGNOSES[:n],)}") for n in (10, 10_000))
    assert found == [True] * 2001 + [False, None]
    assert many == few


@pytest.mark.parametrize(
    "form", ["CASE code {} END|WHEN '{}' THEN '{}'", "CASE {} END|WHEN code IN ('{}') THEN '{}'"]
)
def test_a_case_of_thousands_of_codes_takes_the_steps_of_ten(form):
    whole, branch = form.split("|")
    branches = [branch.format(code, code[:4]) for code in DIAGNOSES[:2000]]
    branches.append(branch.format(DIAGNOSES[0], "never reached"))
    (_, few), (found, many) = (computed(whole.format(" ".join(branches[:n]))) for n in (10, 2001))
    assert found == [code[:4] for code in DIAGNOSES[:2000:5]] + [None] * 1600 + ["E000", None, None]
    assert many == few


def test_the_first_branch_that_holds_is_taken():
    text = "CASE WHEN v = 'a' THEN 1 WHEN v LIKE 'b%' THEN 2 WHEN v IN ('A', 'b', 'c') THEN 3 END"
    assert derived(with_values(["a", "b", "C", "d"]), text) == ["1", "2", "3", None]


def test_a_column_that_is_only_handed_on_keeps_its_digits():
    assert derived(with_values(LONG), "v") == [*map(str, LONG)]


def test_computed_text_minds_keep_case():
    frame = with_values(["E11", "e12"])
    assert kept(frame, "LEFT(v, 1) = 'E'", keep_case=["v"]) == [0]
    assert kept(frame, "v >= 'e'", keep_case=["v"]) == [1]


def test_a_code_is_not_compared_with_a_number_that_may_have_lost_its_zeros():
    frame = with_values([1234, 90210])
    assert "stored as a number" in refusal(frame, strata=[], source={"where": "v != '01234'"})
    assert kept(frame, "LPAD(v, 5, '0') = '01234'") == [0]
    assert kept(frame, "v IN ('05555', '90210')") == [1]


def test_the_study_may_spell_a_decimal_comma_as_the_file_does(tmp_path):
    path = save(tmp_path, with_values(["1,5", "-9,9"]).write_csv(separator=";"))
    assert kept(path, "v = '1,5'") == kept(path, "v = '1.5'") == [0]
    source = {"na": {"v": "-9,9"}, "where": "v IS NULL"}
    assert count(path, strata=["row"], source=source).labels["row"].to_list() == ["1"]
