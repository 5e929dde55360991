"""A part is checked by every rule of its table, and Enums are stored as plain text."""

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from pandera.errors import SchemaError

from poc_core.results.store import Store
from poc_core.stages.frames import coded, coded_labels

ROWS = pl.DataFrame(
    {"stratum_id": [1, 2, 3], "town": ["Wells", None, "Ayr"], "query": "q"}
    | {"lower": 0.2, "upper": 0.3, "ci_lower": 0.1, "ci_upper": 0.4}
    | {"status": "ok", "unknown_share": 0.0}
)


def test_enums_are_stored_as_text_with_true_statistics(tmp_path):
    rows = coded_labels(ROWS).with_columns(query=coded(["z", "q", None], np.array([1, 1, 1])))
    path = Store(tmp_path, ["town"]).put("bounds", 0, rows)
    assert pl.read_parquet(path).equals(ROWS)
    assert pl.read_parquet_schema(path) == ROWS.schema
    assert pq.read_table(path).schema == ROWS.to_arrow().schema
    statistics = pq.read_metadata(path).row_group(0).column(1).statistics
    assert (statistics.min, statistics.max, statistics.null_count) == ("Ayr", "Wells", 1)
    assert Store(None, ["town"]).put("bounds", 0, rows).schema == ROWS.schema


@pytest.mark.parametrize(
    "fault",
    [
        {"lower": 0.35},
        {"ci_upper": np.nan},
        {"upper": pl.lit(None, pl.Float64)},
        {"status": pl.lit("conflict")},
        {"status": coded(["fine"], np.zeros(3, int))},
        {"unknown_share": 1.5},
        {"unknown_share": -0.5},
        {"query": pl.lit(None, pl.String)},
        {"stratum_id": coded(["1"], np.zeros(3, int))},
        {"town": 7},
    ],
)
def test_a_row_that_breaks_a_rule_is_refused_and_not_shown(fault):
    with pytest.raises(SchemaError) as error:
        Store(None, ["town"]).put("bounds", 0, ROWS.with_columns(**fault))
    assert "Wells" not in str(error.value)
