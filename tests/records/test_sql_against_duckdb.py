"""Seeded random expressions give what DuckDB gives, and the differences are the documented ones."""

import random
import re
from datetime import datetime, timedelta

import duckdb
import polars as pl
import pytest
from records.helpers import count, save

ROWS = 24
_chance = random.Random(0)


def _drawn(values):
    return [_chance.choice([*values, None]) for _ in range(ROWS)]


_DAYS = [datetime(2023, 12, 31) + timedelta(days=31 * n, hours=5 * n) for n in range(16)]
TABLE = pl.DataFrame(
    {
        "row": range(ROWS),
        "i": _drawn([-7.0, 0.0, 1.0, 2.0, 49.0, 100.0, 40_000.0]),
        "x": _drawn([-2.5, 0.5, 1.25, 2.5, 3.75, 1e6]),
        "s": _drawn(["a", "ab", "b.c", "cab", "e11.9", "né"]),
        "t": _drawn(["a", "b", "ab"]),
        "p": _drawn([True, False]),
        "d": _drawn(_DAYS),
        "e": _drawn(_DAYS),
    }
).with_columns(arm=pl.lit("drug"), result=pl.lit("ill"))

# N is a number, T text, B true or false, and D a date. Where DuckDB is to get something else, that
# follows `=>`: its numbers are made doubles, and what is no finite number a blank.
ATOMS = {
    "N": ["i", "x", *(f"{n} => {n}::DOUBLE" for n in (0, 1, 2, 10, 49, 2.5, -3, 100000))],
    "T": ["s", "t", "'a'", "'b.c'", "'ab'"],
    "B": ["p", "p", "true", "false"],
    "D": ["d", "e", "DATE '2024-02-29'", "TIMESTAMP '2024-06-30 12:00:00'"],
}
_ANY = ["COALESCE(?, ?)", "NULLIF(?, ?)", "IF(B, ?, ?)", "CASE WHEN B THEN ? WHEN B THEN ? END"]
_ANY += ["CASE t WHEN 'a' THEN ? WHEN 'b' THEN ? ELSE ? END", "IF(B, ?, NULL)"]
FORMS = {
    "N": [
        *["(N + N)", "(N - N * N)", "(- N)", "ABS(N)", "SIGN(N) => SIGN(N)::DOUBLE", "CEIL(N)"],
        *["FLOOR(N)", "ROUND(N)", "TRUNC(N)", "ROUND(N, -1)", "ROUND(x * i, 1)", "LEAST(N, N, N)"],
        *["GREATEST(N, N)", "CAST(N AS DOUBLE)", "CAST(x AS DECIMAL(12, 1))::DOUBLE"],
        *[
            "(N / N) => fin(N / N)",
            "(N + N % N) => (N + fin(N % N))",
            "SQRT(N) => fin(SQRT(N))",
        ],
        *["POWER(N, 2)", "POWER(10, i) => fin(POWER(10, i))", "LN(N) => fin(LN(N))"],
        *["LOG(2, N) => fin(LOG2(N))", "LOG10(N) => fin(LOG10(N))", "CAST(B AS INT)::DOUBLE"],
        *(f"{f}::DOUBLE" for f in ["LENGTH(T)", "POSITION(T IN T)", "STRPOS(T, 'b')", "YEAR(D)"]),
        *(f"{f}::DOUBLE" for f in ["WEEK(D)", "DAYOFWEEK(D)", "EXTRACT(quarter FROM D)"]),
        *(f"DATEDIFF('{part}', D, D)::DOUBLE" for part in ("day", "month", "year", "hour")),
    ],
    "T": [
        *["(T || T)", "CONCAT(T, T, 'b')", "REVERSE(T)", "LOWER(UPPER(T))", "LPAD(T, 4, 'z')"],
        *["REPLACE(T, 'a', 'bb')", "LEFT(T, 2)", "RIGHT(T, -1)", "LEFT(s, LENGTH(t))"],
        *["SUBSTR(T, 2)", "SUBSTR(T, -1)", "SUBSTRING(T FROM 0 FOR 3)", "SUBSTR(s, -1, 1)"],
        *["SUBSTR(T, 1, POSITION('.' IN s) - 1)", "SPLIT_PART(T, '.', 2)", "TRIM(T, 'ac')"],
        *["TRIM(BOTH 'a' FROM T)", "TRIM(LEADING 'a' FROM T)", "TRIM(TRAILING t FROM T)"],
        *["STRFTIME(D, 'y%Ym%m')", "GREATEST(T, 'b')"],
    ],
    "B": [
        *(f"({k} {test} {k})" for k in "ND" for test in ("=", "<>", "<", ">=")),
        *["(T = T)", "(T <> T)", "(T < 'b')", "(T BETWEEN 'ab' AND T)"],
        *(f"({k} {test})" for k in "NTD" for test in ("IS NULL", f"IS DISTINCT FROM {k}")),
        *(f"({k} NOT BETWEEN {k} AND {k})" for k in "ND"),
        *(f"({k} {test})" for k in "NT" for test in (f"IN ({k}, {k})", f"NOT IN ({k}, NULL)")),
        *["(B AND B OR B)", "(B OR NOT B AND B)", "(B IS NOT TRUE)", "(N < N IS NULL)", "(B = B)"],
        *["(T LIKE '_b%')", "(T NOT ILIKE 'A%')", "(T LIKE t || '%')", "STARTS_WITH(T, T)"],
        "(D - d > INTERVAL '40 days')",
    ],
    "D": [
        *["(D + INTERVAL '1 month')", "(D - INTERVAL 36 hour)", "DATE_TRUNC('month', D)"],
        *["CAST(D AS DATE)", "GREATEST(D, D)"],
    ],
}


def expression(chance, kind, depth):
    """As a study has it, and as DuckDB gets it."""
    forms = FORMS[kind] * 3 + [form.replace("?", kind) for form in _ANY] if depth else ATOMS[kind]
    ours, _, theirs = chance.choice(forms).partition(" => ")
    slot = r"\b[NTBD]\b"
    parts = [expression(chance, k, chance.randrange(depth)) for k in re.findall(slot, ours)]
    return tuple(
        re.sub(slot, "{}", form).format(*(part[side] for part in parts))
        for side, form in enumerate((ours, theirs or ours))
    )


def derived(source, texts):
    """Each expression's labels, row by row."""
    derive = {f"v{at}": text for at, text in enumerate(texts)}
    labels = count(source, strata=["row", *derive], derive=derive).labels
    return [labels[name].to_list() for name in derive]


READ = {"N": float, "T": str, "B": "true".__eq__, "D": datetime.fromisoformat}


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as database:
        database.register("records", TABLE)
        database.sql("CREATE MACRO fin(v) AS CASE WHEN isfinite(v) THEN v END")
        yield database


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", "NTBD")
def test_random_expressions(kind, seed, database, tmp_path):
    chance = random.Random(f"{kind}{seed}")
    pairs = [expression(chance, kind, 3) for _ in range(30)]
    source = save(tmp_path, TABLE.write_csv()) if seed % 2 else TABLE
    for (ours, theirs), labels in zip(pairs, derived(source, [p[0] for p in pairs]), strict=True):
        cast = "::TIMESTAMP" if kind == "D" else ""
        rows = database.sql(f"SELECT ({theirs}){cast} FROM records ORDER BY row").fetchall()
        expected = [None if value == "" else value for (value,) in rows]
        found = [label and READ[kind](label) for label in labels]
        assert found == (pytest.approx(expected) if kind == "N" else expected), ours
        if kind == "B" and any(expected):
            kept = count(source, strata=["row"], source={"where": ours}).labels["row"]
            assert [*map(int, kept)] == [row for row, holds in enumerate(expected) if holds]


def test_rounding_follows_the_written_decimal(database):
    written = [f"{n / 1000:.3f}" for n in range(-1200, 3000, 5)]
    frame = pl.DataFrame({"row": range(len(written)), "v": written, "arm": "drug", "result": "ill"})
    database.register("decimals", frame.select("row", pl.col("v").cast(pl.Decimal(9, 3))))
    texts = ["ROUND(v)", "ROUND(v, 2)", "TRUNC(v, 2)", "CAST(v AS DECIMAL(9, 1))"]
    for text, labels in zip(texts, derived(pl.concat([frame] * 2), texts), strict=True):
        rows = database.sql(f"SELECT {text} FROM decimals ORDER BY row").fetchall()
        assert [*map(float, labels)] == [float(value) for (value,) in rows]


@pytest.mark.parametrize(
    ("text", "ours", "theirs"),
    [
        ("POWER(10, 10)", "10000000000", "10000000000.0"),
        ("LOG(2, 8)", "3", "3.0"),
        ("ROUND(2.5)", "3", "3"),
        ("CAST(100 AS SMALLINT) * CAST(1000 AS SMALLINT)", "100000", None),
        ("CAST(2.7 AS INT)", "2", "3"),
        ("7.5 // 2", "3", "3.75"),
        ("0.1 + 0.2 = 0.3", "false", "true"),
        ("ROUND(2.675::DOUBLE, 2)", "2.68", "2.67"),
        ("1 / 0", None, "inf"),
        ("'F' = ' f'", "true", "false"),
        ("DATEDIFF('week', DATE '2026-01-04', DATE '2026-01-05')", "1", "0"),
        ("UPPER('ß')", "SS", "ẞ"),
    ],
)
def test_the_documented_differences(text, ours, theirs, database):
    assert derived(TABLE[:1], [text]) == [[ours]]
    assert database.sql(f"SELECT TRY(({text})::VARCHAR)").fetchall() == [(theirs,)]
