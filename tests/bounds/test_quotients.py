"""Quotients against the linear program, Katz's interval, and outputs that must hold infinity."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog

import poc_core as poc
from poc_core.errors import InputError
from poc_core.flows import terminal
from tests import reference
from tests.reference import Types, table

INF = np.inf


def least(types, above, below, trial, registry):
    """Of a quotient whose denominator is positive somewhere, by Charnes and Cooper's scaling."""
    rows = [np.append(types.all * 1.0, -1)]
    for members, counts, total in ((types.trial, trial, (1,)), (types.registry, registry, (0, 1))):
        if counts is not None:
            shares = counts / counts.sum(axis=total, keepdims=True)
            rows += list(np.column_stack([members.reshape(shares.size, -1), -shares.ravel()]))
    rows = np.array([np.append(below, 0), *rows])
    found = linprog(
        np.append(above, 0), A_eq=rows, b_eq=np.eye(len(rows))[0], options={"presolve": False}
    )
    return {0: found.fun, 2: np.nan, 3: -INF}[found.status]


def quotients(types, random):
    a, b = types.under[:2]
    yield "RR(x1, x2, y1)", a == 0, b == 0
    yield "1 - RR(x1, x2, y1)", 1.0 * (b == 0) - (a == 0), b == 0
    yield "P(Y[x1] > Y[x2]) / P(Y[x1] < Y[x2])", a > b, a < b
    took = types.x == 0
    yield "P(Y[x1] = y1 | X = x1) / P(Y[x2] = y1 | X = x1)", (a == 0) & took, (b == 0) & took
    for _ in range(3):
        above = types.weighted_sum(random, factual=False)
        text, holds = reference.joined(
            [types.target(random, j) for j in range(random.integers(1, 3))]
        )
        yield f"({above.text}) / P({text})", above.payoff, holds


@pytest.mark.parametrize("sources", ["trial", "registry", "both"])
@pytest.mark.parametrize(("m", "n"), [(2, 3), (3, 2)])
def test_quotients_equal_the_program(m, n, sources):
    types, random = Types(m, n), np.random.default_rng(m + len(sources))
    trial, registry = np.stack([types.tables(types.population(random)) for _ in range(8)], axis=1)
    trial, registry = (
        trial if sources != "registry" else None,
        registry if sources != "trial" else None,
    )
    for text, above, below in quotients(types, random):
        found = reference.bound(text, trial, registry)
        for s in range(8):
            given = [each if each is None else each[s] for each in (trial, registry)]
            ends = [
                sign * least(types, sign * 1.0 * above, 1.0 * below, *given) for sign in (1, -1)
            ]
            ours = found.lower[0, s], found.upper[0, s]
            if np.isnan(ends[0]):  # the denominator is 0
                assert not np.isfinite(ours).any(), text
            else:
                assert ours == pytest.approx(ends, rel=1e-7, abs=1e-8), text


def test_an_assumption_narrows_a_quotient_as_in_the_program():
    types, random = Types(2, 3), np.random.default_rng(7)
    allowed = types.under[0] >= types.under[1]
    trial, registry = types.tables(random.integers(1, 30, len(allowed)) * allowed)
    a, b = types.under
    text, above, below = "P(Y[x1] > Y[x2]) / P(Y[x1] = Y[x2])", 1.0 * (a > b), 1.0 * (a == b)
    found = reference.bound(text, trial[None], registry[None], assume=["Y[x1] >= Y[x2]"])
    barred = 1e6 * ~allowed
    ends = [sign * least(types, sign * above + barred, below, trial, registry) for sign in (1, -1)]
    assert (found.lower.item(), found.upper.item()) == pytest.approx(ends, rel=1e-6)


def test_a_denominator_of_either_sign():
    text = "(P(Y[x1] = y1) - P(Y[x3] = y1)) / (P(Y[x2] = y1) - P(Y[x3] = y1))"
    trial = np.vstack([table(f"400,600 / {n},{1000 - n} / 300,700") for n in (500, 100, 310)])
    found = reference.bound(text, trial, confidence=0.95)
    assert found.lower[0].tolist() == found.upper[0].tolist() == [0.5, -0.5, 10]
    assert (found.ci_lower[0] > [0.2, -0.9, -INF]).tolist() == [True, True, False]
    assert (found.ci_upper[0] < [0.8, -0.2, INF]).tolist() == [True, True, False]


@pytest.mark.parametrize("events", [(3000, 2000), (400, 4000), (9000, 500), (700, 690)])
def test_a_risk_ratio_has_katzs_interval_in_large_samples(events):
    a, b = events
    found = reference.bound(
        "RR(x1, x2, y1)", np.array([[[a, 20000 - a], [b, 20000 - b]]]), confidence=0.95
    )
    margin = 1.96 * np.sqrt(1 / a + 1 / b - 2 / 20000)
    assert found.lower.item() == found.upper.item() == pytest.approx(a / b, rel=1e-9)
    assert np.log(found.ci_upper / found.ci_lower).item() == pytest.approx(2 * margin, rel=0.06)


def test_a_rollup_divides_the_sums():
    trial = np.vstack([table("30,70 / 0,100"), table("120,180 / 60,240"), table("0,50 / 0,50")])
    result = reference.analyze({"rr": "RR(x1, x2, y1)"}, trial, None, 2, 2)
    assert result.bounds.select("lower", "upper", "status").rows() == [
        (INF, INF, "ok"), (2, 2, "ok"), (None, None, "undefined"),
    ]  # fmt: skip
    assert 1 < result.bounds["ci_lower"][0] < INF
    row = result.rollups.row(0, named=True)
    assert row["ci_lower"] < row["lower"] == row["upper"] == 2.5 < row["ci_upper"] < 3.5


def test_covariates_adjust_a_risk_ratio():
    random = np.random.default_rng(1)
    z = random.normal(size=6000)
    x = random.random(6000) < 1 / (1 + np.exp(-z))
    y = random.random(6000) < (1 + 0.5 * x) * 0.5 / (1 + np.exp(-1.5 * z))
    study = {
        "covariates": ["z"],
        "assume": ["unconfounded"],
        "treatment": {"column": "x", "levels": [0, 1]},
        "outcome": {"column": "y", "levels": [0, 1]},
        "queries": {"rr": "RR(1, 0, 1)"},
    }
    result = poc.analyze(study, registry=pl.DataFrame({"z": z, "x": x * 1, "y": y * 1}))
    row = result.rollups.row(0, named=True)
    assert 1.2 < row["ci_lower"] < 1.5 < row["ci_upper"] < 1.9
    assert result.without_covariates["ci_lower"][0] > 1.9


def test_every_output_holds_an_infinite_end(tmp_path, capsys):
    import duckdb
    from openpyxl import load_workbook

    reference.frame(table("30,70 / 0,100"), 2, 2).write_csv(tmp_path / "trial.csv")
    kinds = {"csv": "csv", "xlsx": "a.xlsx", "duckdb": "a.duckdb", "delta": "delta"}
    study = reference.study(
        2,
        2,
        trial={"path": str(tmp_path / "trial.csv"), "count": "n"},
        queries={"rr": "RR(x1, x2, y1)", "rd": "P(Y[x1] = y1) - P(Y[x2] = y1)"},
        exports={kind: {"kind": kind, "path": str(tmp_path / at)} for kind, at in kinds.items()},
    )
    result = poc.run(study, tmp_path / "out")
    assert result.manifest["kinds"] == {"rr": "quotient", "rd": "risk_difference"}
    assert pl.read_csv(tmp_path / "csv/study_rollups.csv")["upper"][0] == INF
    assert "inf" in [cell.value for cell in load_workbook(tmp_path / "a.xlsx")["rollups"][2]]
    with duckdb.connect(tmp_path / "a.duckdb") as database:
        assert database.sql("SELECT max(upper) FROM study_rollups").fetchall() == [(INF,)]
    delta = pl.read_delta(str(tmp_path / "delta/study_rollups")).to_arrow()
    assert INF in delta["upper"].to_pylist()
    assert json.loads(terminal.as_json(result.rollups))[0]["upper"] == "Infinity"
    terminal.show_answers(result)
    shown = capsys.readouterr().out
    assert " to infinity" in shown
    assert " 0.3000 " in shown
    assert "0.3000 to 0.3000" not in shown


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("RR(x1, x2, y1) + P(Y[x1] = y1)", "only a number can be added"),
        ("RR(x1, x2, y1) / RR(x1, x2, y2)", "one quotient"),
        ("P(Y = y1 | X = x1) / P(Y = y1 | X = x2)", "same condition"),
        ("P(Y[x1] = y1) / (P(Y[x2] = y1) + P(Y[x2] = y2) - 1)", "divides by zero"),
    ],
)
def test_what_is_no_quotient_is_refused(text, fault):
    with pytest.raises(InputError, match=fault):
        reference.bound(text, table("1,2 / 3,4"))


def test_actions_and_limits_take_no_quotient():
    trial = table("1,2 / 3,4")
    with pytest.raises(InputError, match="takes no quotient"):
        reference.analyze({}, trial, None, 2, 2, selection={"actions": {"a": "RR(x1, x2, y1)"}})
    with pytest.raises(InputError, match="takes no quotient"):
        reference.bound("PNS(x1, x2, y1)", trial, assume=["RR(x1, x2, y1) <= 2"])
