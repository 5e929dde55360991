"""The query's text: its parameters, and what it may not hold."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, date, datetime
from itertools import pairwise

import sqlglot
from sqlglot import exp

from poc_core.errors import InputError, suggest
from poc_core.quoting import PARAMETER, literal
from poc_core.study.load import parameter_of
from poc_core.study.spec import Parameter

_VARYING = re.compile(
    r"random|setseed|(gen_random_)?uuid(v\d)?|now|today|ago|(next|curr|set)val|txid_current"
    r"|(get_)?current_\w+|transaction_timestamp|getenv|getvariable|sleep_ms|write_log|pg_\w+"
    r"|json_(execute|serialize)_\w+"
)
"""Functions whose value does not follow from the tables, and so could not be cached by them."""

_CLOCKS = (
    exp.CurrentDate,
    exp.CurrentTime,
    exp.CurrentTimestamp,
    exp.Localtime,
    exp.Localtimestamp,
)
_SERIES = (exp.GenerateSeries, exp.Unnest)


def with_parameters(query: str, params: Mapping[str, Parameter]) -> str:
    """As literals, because DuckDB binds none in a PIVOT that takes its columns from the data."""

    def written(found: re.Match[str]) -> str:
        return _literal(parameter_of(params, found["name"])) if found["name"] else found[0]

    return PARAMETER.sub(written, query)


def _literal(value: Parameter) -> str:
    if isinstance(value, datetime):
        moment = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        return f"TIMESTAMP '{moment}'"
    if isinstance(value, date):
        return f"DATE '{value}'"
    return literal(value) if isinstance(value, str) else f"({value})"


def parsed(sql: str, tables: Collection[str]) -> exp.Expr:
    """The tree of a statement that DuckDB can parse, if it only selects from these tables."""
    logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it warns of other statements
    try:
        found = sqlglot.parse(sql, dialect="duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        near = next((each["highlight"] for each in getattr(error, "errors", ())), sql[:20])
        raise InputError(
            f"the SQL near {near!r} cannot be checked. Write it another way."
        ) from None
    trees = [tree for tree in found if tree and not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1 or not isinstance(trees[0], exp.Query | exp.Pivot):
        raise InputError("give one SELECT or PIVOT. Name the steps before it in WITH.")
    if problems := [*_other_sources(trees[0], tables), *_varying(sql, trees[0])]:
        raise InputError(*dict.fromkeys(problems))
    return trees[0]


def _other_sources(tree: exp.Expr, tables: Collection[str]) -> Iterator[str]:
    known = {name.lower() for name in (*tables, *(step.alias for step in tree.find_all(exp.CTE)))}
    named = {table.name.lower() for table in tree.find_all(exp.Table)}
    for source in tree.find_all(exp.Table, exp.Lateral):
        if isinstance(source.this, (*_SERIES, exp.Query)):
            continue
        if not isinstance(source.this, exp.Identifier) or source.args.get("db"):
            yield "it can read only its `tables`. Name each file there, and select from that name."
        elif source.name.lower() not in known:
            yield f"{source.name!r} is not one of its `tables`. {suggest(source.name, tables)}"
    for name in tables:
        if name.lower() not in named:
            yield f"it does not read the table {name!r}. Use it, or take it out of `tables`."


def _varying(sql: str, tree: exp.Expr) -> Iterator[str]:
    words = [token.text.lower() for token in sqlglot.tokenize(sql, dialect="duckdb")]
    called = [word for word, following in pairwise(words) if following == "("]
    found = [f"{name}()" for name in called if _VARYING.fullmatch(name)]
    found = found or [clock.sql("duckdb") for clock in tree.find_all(*_CLOCKS)]
    found += ["SAMPLE" for _ in tree.find_all(exp.TableSample)]
    for call in tree.find_all(exp.Anonymous):
        if (
            call.name.lower() == "age"
            and len(call.expressions) + (call.arg_key == "expression") < 2
        ):
            found.append("age() of one date")
    for name in found:
        yield (
            f"{name} may differ from run to run. Give a date as a parameter such as $as_of, "
            "and draw a sample by hash(id)."
        )
