"""From users' files to counts.

find the parts -> read batches -> rename, na, derive, where -> count -> cache -> match labels
"""

from poc_core.records.counting.strata import id_terms
from poc_core.records.counting.tally import Tally, count_records
from poc_core.records.rows.coding import Coding
from poc_core.records.rows.row_parts import RowPart
from poc_core.records.rows.snapshot import Snapshot
from poc_core.records.units import UnitPart, Units, read_units

__all__ = [
    "Coding",
    "RowPart",
    "Snapshot",
    "Tally",
    "UnitPart",
    "Units",
    "count_records",
    "id_terms",
    "read_units",
]
