"""The SQL functions and types that a study may use: those that look at one row, and at no clock."""

from typing import Literal

Kind = Literal[
    "number",
    "date",
    "interval",
    "boolean",
    "text",
    "label",  # text that is compared with labels that the expression names
    "key",  # text that is compared with another column, or put in order
    "spelled",  # text in which 250.0 is not 250
    "ordered",  # numbers or dates, as the values show
    "any",  # passed on as it is
    "verbatim",  # an option that Polars takes only as it is written
]

_NUMERIC = (
    "abs acos asin atan atan2 cbrt ceil ceiling cos cot degrees div exp floor ln log log10 log1p "
    "log2 mod pi pow power radians sign sin sqrt tan"
)
_DATE_PARTS = "year quarter month week day dayofmonth dayofweek dayofyear hour minute second"

_SIGNATURES: dict[str, tuple[Kind, tuple[Kind, ...]]] = {
    _NUMERIC: ("number", ("number",)),
    "round trunc truncate": ("number", ("number", "verbatim")),
    _DATE_PARTS: ("number", ("date",)),
    "date_part extract datediff date_diff": ("number", ("verbatim", "date")),
    "date_trunc": ("date", ("verbatim", "date")),
    "date timestamp datetime strptime": ("date", ("text", "verbatim")),
    "strftime": ("text", ("date", "verbatim")),
    "concat concat_ws initcap lower replace reverse upper": ("text", ("text",)),
    "left lpad ltrim normalize right rpad rtrim split_part substr substring trim": (
        "text",
        ("text", "verbatim"),
    ),
    "bit_length char_length character_length length octet_length strpos": ("number", ("text",)),
    "ends_with starts_with": ("boolean", ("text",)),
    "regexp_like": ("boolean", ("text", "verbatim")),
}

FUNCTIONS = {name: kinds for names, kinds in _SIGNATURES.items() for name in names.split()}
"""Each function's result, and its arguments; the last kind stands for all further ones."""

CHOOSERS = ("coalesce", "ifnull", "if", "nullif", "greatest", "least")
"""Functions that return one of their arguments."""

CLOCKS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")

_TYPE_NAMES: dict[Kind, str] = {
    "number": "bigint dec decimal double float float4 float8 int int2 int4 int8 integer numeric "
    "real smallint tinyint",
    "date": "date datetime timestamp",
    "interval": "interval",
    "boolean": "bool boolean",
    "text": "char character string text varchar",
}

TYPES = {name: kind for kind, names in _TYPE_NAMES.items() for name in names.split()}
