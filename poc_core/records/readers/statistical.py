"""Stata, SAS and SPSS files, through ReadStat."""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

import polars as pl
import pyarrow as pa
import pyreadstat

from poc_core.records.readers.table import Columns, Request, SourceTable, numbered
from poc_core.records.sources.files import damaged

_READERS = {
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".sav": pyreadstat.read_sav,
    ".xpt": pyreadstat.read_xport,
    ".zsav": pyreadstat.read_sav,
}
_ROWS = 1 << 19
_TRANSPORT_RECORD = 80

# A date is a number that only its display format marks, and pyreadstat knows few of those.
_DATE_FORMATS = {
    pyreadstat.read_dta: (r"%-?t?d.*", r"%-?t[cC].*(YY|DD|dd|Mon).*|%-t[cC]"),
    pyreadstat.read_sav: (r"(MOYR|QYR|WKYR)\d*", r"(DATETIME|YMDHMS)[\d.]*"),
}
_SAS_DATE_FORMATS = (
    r"(DAY|DOWNAME|JUL(DAY|IAN)|MON(NAME|TH|YY)|QTRR?|WEEK(DAY|[UVW])|WORDDAT[EX]|YEAR|YYMON"
    r"|(MMYY|YYMM|YYQR?)[CDNPS]?|NLDATE[A-Z]*|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX))[\d.]*",
    r"(DT(MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NXZ]|LX)|NLDATM[A-Z]*|EURDFDT)[\d.]*",
)


def open_table(request: Request) -> SourceTable:
    file, encoding, reader = request.file, request.source.encoding, _READERS[request.file.suffix]

    def load(**options: Any) -> Any:
        options |= {"user_missing": True} if reader is pyreadstat.read_sav else {}
        try:
            with file.open() as stream:
                return reader(stream, output_format="polars", encoding=encoding, **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            unreadable = "encoding" in str(error)
            raise UnicodeError() if unreadable else damaged(file.suffix) from None

    def pieces(columns: Columns) -> Iterator[pa.RecordBatch]:
        for offset in count(0, _ROWS):
            frame, _ = load(usecols=list(columns), row_offset=offset, row_limit=_ROWS, **dated)
            # ReadStat widens Stata's usual type, and its 0.1 would be 0.10000000149.
            single = (name for name in columns if metadata.readstat_variable_types[name] == "float")
            frame = frame.cast({n: pl.Float32 for n in single if frame.schema[n] == pl.Float64})
            yield from frame.to_arrow().to_batches()
            if frame.height < _ROWS:
                return

    # A transport file does not say how many rows it has, so only its size can show a cut.
    with file.open() as stream:
        if file.suffix == ".xpt" and stream.size() % _TRANSPORT_RECORD:
            raise damaged(file.suffix)
    _, metadata = load(metadataonly=True)
    formats = set(filter(None, metadata.original_variable_types.values()))
    days, moments = (
        [shown for shown in formats if re.fullmatch(pattern, shown)]
        for pattern in _DATE_FORMATS.get(reader, _SAS_DATE_FORMATS)
    )
    dated = {"extra_date_formats": days, "extra_datetime_formats": moments}
    header = tuple(metadata.column_names)
    marks = {"captions": metadata.variable_value_labels, "missing": metadata.missing_ranges}
    return SourceTable(header, lambda columns: numbered(pieces(columns)), **marks)
