"""What a block of strata returns."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from plans.asking import ADAPTIVE, ask, counts_of, estimates, study_of, table, values
from plans.worlds import World, sampled
from poc_core.errors import InputError
from poc_core.schemas.tables import TABLES
from poc_core.stages.plans.counted import answer_plans
from poc_core.study.plans.compile import compile_plans

CONFOUNDED = "z -> x -> y; z -> y"
PLANS = {"always": "do(x1 = 1, x2 = 1)", "optimal": "do(x1 = best(), x2 = best(z))"}
STUDY = study_of(ADAPTIVE, PLANS, {"gain": "optimal - always"}, strata=["s"], confidence=0.95)


@pytest.fixture(scope="module")
def frame():
    """Forty strata of a dozen records, with blanks."""
    rng = np.random.default_rng(1)
    parents = {"x1": [], "z": ["x1"], "x2": ["x1", "z"], "y": ["x1", "z", "x2"]}
    drawn = sampled(rng, World.draw(rng, parents, (), {"z": 3}).frame(), 12, 40)
    return drawn.with_columns(
        pl.when(pl.Series(rng.random(len(drawn)) > 0.05)).then(name).alias(name) for name in parents
    )


def test_tables_fit_their_schemas_and_run_by_stratum(frame):
    tables, _ = ask(STUDY, frame)
    TABLES["followers"].model(["s"]).validate(tables.pop("followers"))
    assert list(tables) == ["plans", "effects", "plan_outcomes", "plan_rules"]
    for name, rows in tables.items():
        TABLES[name].model(["s"]).validate(rows)
        assert rows["s"].cast(int).is_sorted()
    assert tables["plans"].head(2).select("query", "adjusted_for").rows() == [
        ("always", "z"),
        ("optimal", "z"),
    ]


def test_a_stratum_gets_the_same_rows_alone(frame):
    plans, (counts, labels) = compile_plans(STUDY), counts_of(STUDY, frame)
    together, _ = answer_plans(plans, STUDY, counts, labels)
    apart = [
        answer_plans(plans, STUDY, counts.block(start, start + 4), labels[start : start + 4])[0]
        for start in range(0, 40, 4)
    ]
    for name, rows in together.items():
        assert_frame_equal(rows, pl.concat(part[name] for part in apart), check_exact=True)


def test_a_block_without_records_knows_nothing(frame):
    counts, labels = counts_of(STUDY, frame)
    empty = replace(counts, sources={"registry": counts.sources["registry"].take(slice(0))})
    tables, _ = answer_plans(compile_plans(STUDY), STUDY, empty, labels)
    ends = tables["plans"].select("ci_lower", "lower", "upper", "ci_upper", "unknown_share")
    assert ends.unique().rows() == [(0, 0, 1, 1, 1)]
    TABLES["plan_rules"].model(["s"]).validate(tables["plan_rules"])


def test_the_outcomes_distribution_and_its_utility():
    rng = np.random.default_rng(2)
    world = World.draw(rng, {"z": [], "x": ["z"], "y": ["z", "x"]}, (), {"x": 3, "y": 4})
    outcome = {"column": "y", "levels": [3, 2, 1, 0], "utility": {0: -5, 1: 0, 2: 1, 3: 9}}
    study = study_of(CONFOUNDED, {"p": "do(x = 2)"}, outcome=outcome)
    tables, _ = ask(study, world.frame())
    truth = [world.mean(world.solve(x=2)["y"] == level) for level in (3, 2, 1, 0)]
    assert tables["plan_outcomes"]["outcome"].to_list() == ["3", "2", "1", "0"]
    assert tables["plan_outcomes"]["lower"].to_list() == pytest.approx(truth)
    assert tables["plans"]["upper"].item() == pytest.approx(np.dot(truth, [9, 1, 0, -5]))


@pytest.mark.parametrize(
    ("condition", "treated"),
    [
        ("z = 1.0", 1),
        ("z != 1", 3),
        ("z in {0, 10}", 2),
        ("z not in {0, 1, 2}", 1),
        ("z >= 2", 2),
        ("z < 1.5", 2),
        ("z = 0 or z = 1 and z = 2", 1),
        ("(z = 0 or z = 1) and z > 0", 1),
        ("z = 0 else 0 if z < 2 else 1 if z < 3", 2),
    ],
)
def test_conditions(condition, treated):
    frame = table("z x y n", *((z, x, x, 1) for z in (0, 1, 2, 10) for x in (0, 1)))
    study = study_of(CONFOUNDED, {"p": f"do(x = 1 if {condition} else 0)"})
    assert values(study, frame) == pytest.approx({"p": treated / 4})


def test_a_level_that_no_record_has_is_refused_with_the_nearest():
    frame = table("z x y n", ("mild", "drug", 1, 1), ("severe", "placebo", 0, 1))
    plans = {"a": "do(x = durg)", "b": "do(x = drug if z = sever else placebo)"}
    with pytest.raises(InputError, match=r"(?s)plans.a.*mean 'drug'.*plans.b.*mean 'severe'"):
        ask(study_of(CONFOUNDED, plans), frame)


def test_a_rule_may_read_a_stratum_column():
    frame = table("sex x y n", *((sex, x, x, 1) for sex in (None, "F", "M") for x in (0, 1)))
    study = study_of("x -> y", {"p": "do(x = 1 if Sex = f else 0)"}, strata=["sex"])
    assert estimates(study, frame)["p"].lower == pytest.approx([0, 1, 0])
    with pytest.raises(InputError, match="'sex' has no level 'f'"):
        ask(study, frame.filter(sex="M"))


def test_too_many_rules_are_refused_unless_induction_applies():
    frame = table("z x1 x2 y n", *((z, x, x, 1, 1) for z in range(11) for x in (0, 1)))
    dag = "z -> {x1 x2} -> y"
    with pytest.raises(InputError, match="more than 1,024 rules for 'x1'"):
        ask(study_of(dag, {"p": "do(x1 = best(z), x2 = best(z))"}), frame)
    found = estimates(study_of(dag, {"p": "do(x1 = best(z), x2 = best(z, x1))"}), frame)
    assert found["p"].lower == pytest.approx([1])


def test_memory_follows_the_histories_that_occur():
    """Thirty covariates of 200 levels: the full table would have 10^69 cells."""
    names = [f"z{index}" for index in range(30)]
    frame = pl.DataFrame({name: np.arange(200) for name in names}).with_columns(
        x=pl.col("z0") % 2, y=pl.lit(1), n=pl.lit(2, pl.Int64)
    )
    study = study_of(f"{{{' '.join(names)}}} -> {{x y}}; x -> y", {"p": "do(x = 1)"})
    found = estimates(study, frame)["p"]
    assert (*found.lower, *found.upper) == pytest.approx((0.5, 1))
