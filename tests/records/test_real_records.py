"""Published counts, from untouched files. They are not ours to ship, so these may be skipped."""

from pathlib import Path

import polars as pl
import pytest
from records.helpers import cells, count

from poc_core.errors import InputError

DATA = Path(__file__).parents[3] / "shared/data"

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the real records are not here")


def counted(path, treatment, arms, outcome, levels, **keys):
    return cells(
        count(
            DATA / path,
            treatment={"column": treatment, "levels": arms},
            outcome={"column": outcome} | levels,
            **{"strata": []} | keys,
        )
    )


def share(found, arm, outcome):
    return found[arm, outcome], sum(n for (taken, _), n in found.items() if taken == arm)


def test_training():
    levels = {"levels": ["low", "middle", "high"]}
    path = "training/trial.csv"
    found = counted(path, "training", ["math", "vocab"], "math_score", levels, strata="likes_math")
    groups = pl.read_csv(DATA / path, infer_schema=False).group_by(
        "likes_math", "training", "math_score"
    )
    assert found == {row[:3]: row[3] for row in groups.len().iter_rows()}


@pytest.mark.parametrize(
    ("file", "expected"), [("nsw_dw", (42, 260)), ("psid_controls", (1928, 2490))]
)
def test_lalonde(file, expected):
    levels, derive = {"levels": [False, True]}, {"earns": "re78 > 10000"}
    found = counted(f"lalonde/{file}.dta", "treat", [0, 1], "earns", levels, derive=derive)
    assert share(found, "0", "true") == expected


def test_streptomycin():
    found = counted(
        "streptomycin/tb_trial.xlsx",
        "arm",
        ["Streptomycin", "Control"],
        "died",
        {"levels": [False, True]},
        derive={"died": "radiologic_6m LIKE '%Death'"},
        source={"sheet": "A participants"},
    )
    assert [share(found, arm, "true") for arm in ("Streptomycin", "Control")] == [(4, 55), (14, 52)]


def test_indomethacin():
    arms = ["indomethacin", "placebo"]
    found = counted("indomethacin", "group", arms, "outcome", {"levels": ["no", "yes"]})
    assert [share(found, arm, "yes") for arm in arms] == [(27, 295), (52, 307)]


def test_cdisc():
    found = counted("cdisc/adsl.xpt", "TRT01PN", [0, 54, 81], "COMP24FL", {"levels": ["N", "Y"]})
    assert (sum(found.values()), share(found, "0", "Y")[1]) == (254, 86)


def test_codiacs():
    found = counted("codiacs", "A2", [0, 1], "Y", {"range": [-100, 100]}, strata=["A1", "O2"])
    by_cell = pl.DataFrame([(*key[:3], n) for key, n in found.items()], list("abcn"), orient="row")
    sizes = by_cell.group_by("a", "b", "c").sum()["n"]
    assert (sizes.sum(), (sizes == 2).sum()) == (108, 2)


def test_nhefs_has_codes_that_are_other_values_labels():
    def units(file, where):
        source = {"where": where}
        found = counted(file, "qsmk", [0, 1], "death", {"levels": [0, 1]}, source=source)
        return sum(found.values())

    with pytest.raises(InputError, match="'sex' is ambiguous"):
        units("nhefs/nhefs.dta", "sex = 1")
    assert units("nhefs/nhefs.dta", "LABEL(sex) = 1") == 830
    assert units("nhefs/nhefs.dta", "sex + 0 = 1") == 799
