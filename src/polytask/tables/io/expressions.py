"""Runs the SQL that users write for `label` and `where`: one expression over one row, and nothing more."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import duckdb

from polytask.core.errors import PolytaskError, first_line
from polytask.tables.io.database import Database, identifier, literal
from polytask.tables.io.table import Table, find_column

# A stored model holds these expressions, so they must not be able to read files or other rows.
FORBIDDEN = {"SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE", "PARAMETER"}


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _parsed(db: Database, sql: str) -> Any:
    return json.loads(db.value("SELECT json_serialize_sql(?::VARCHAR)", f"SELECT {sql}"))


def columns_in(db: Database, sql: str) -> list[str] | None:
    """Returns the columns that an expression reads, or None if it is not one plain expression."""
    parsed = _parsed(db, sql)
    if parsed["error"] or len(parsed["statements"]) != 1:
        return None
    select = parsed["statements"][0]["node"]
    if len(select.get("select_list", ())) != 1 or select["select_list"][0]["alias"]:
        return None
    nodes = list(_nodes(select))
    if select["from_table"]["type"] != "EMPTY" or any(node.get("class") in FORBIDDEN for node in nodes):
        return None
    return [".".join(node["column_names"]) for node in nodes if node.get("class") == "COLUMN_REF"]


def columns_of(tables: Sequence[Table], text: str, key: str) -> list[str]:
    """Returns the columns behind the setting `key`, whose `text` is a column's name or SQL."""
    is_a_name = any(text in table for table in tables)
    names = None if is_a_name else columns_in(tables[0].db, text)
    if names is None and not is_a_name and any(mark in text for mark in "<>=("):
        raise PolytaskError(
            f"{text!r} ({key}) is neither a column nor one SQL expression over a row. "
            "Put column names in double quotes and text in single quotes."
        )
    return [find_column(tables, name, key) for name in names or [text]]


def condition(table: Table, text: str, key: str, refusal: str | None = None) -> str:
    """Returns SQL over `table.extended` for a `where`, which is a column of yes and no, or SQL."""
    if text in table:
        return table.read(text, "flag", refusal)
    columns_of([table], text, key)
    return evaluate(table, text, key, "::BOOLEAN")[0]


def _with_aliases(db: Database, sql: str, aliases: Mapping[str, str]) -> str:
    parsed = _parsed(db, sql)
    for node in _nodes(parsed):
        if node.get("class") == "COLUMN_REF":
            node["column_names"] = [aliases[".".join(node["column_names"])]]
    return str(db.value("SELECT json_deserialize_sql(?::JSON)", json.dumps(parsed))).removeprefix("SELECT ")


def _typed(table: Table, name: str, sql: str) -> str:
    """Returns SQL for a column as what its cells look like. An empty one is NULL, unless `sql` asks for its NA."""
    if (profile := table.profile(name)) and not profile.values:
        markers = table.db.rows(f"SELECT DISTINCT {table.cell(name)} FROM {table.relation}")
        if not any(text and literal(text) in sql for (text,) in markers):
            return "NULL"
    return table.read(name, table.cell_type(name))


def evaluate(table: Table, sql: str, what: str, cast: str = "") -> tuple[str, str]:
    """Adds an expression to `table.extended`, each column typed by what its cells look like.

    Gives the new column and its SQL type.
    """
    db, cell = table.db, f"{table.db.fresh_name()}_value"
    names, expression = list(dict.fromkeys(columns_in(db, sql) or ())), sql
    aliases = dict(zip(names, names, strict=True))
    # SQL would take b and B for one, and the a of a.b for a table.
    if len({name.casefold() for name in names}) < len(names) or any("." in name for name in names):
        aliases = {name: f"{name}_{at}" for at, name in enumerate(names)}
        expression = _with_aliases(db, sql, aliases)
    cells = [f"{_typed(table, name, sql)} AS {identifier(aliases[name])}" for name in names] or ["1"]
    try:
        rows = f"SELECT {', '.join(cells)} FROM {table.relation}"
        values = db.create("TABLE", f"SELECT ({expression}\n){cast} AS {cell} FROM ({rows})")
    except duckdb.Error as error:
        raise PolytaskError(f"Cannot compute {what}, {sql!r}: {first_line(error)}. Correct the SQL.") from None
    if db.value(f"SELECT count(*) FROM {values}") != table.rows:
        raise PolytaskError(f"{what}, {sql!r}, must give one value per row. Remove the aggregate.")
    kind = db.types_in(values)[cell]
    if kind in ("FLOAT", "DOUBLE") and db.rows(f"FROM {values} WHERE isinf({cell}) LIMIT 1"):
        raise PolytaskError(f"Cannot use {what}, {sql!r}: it is infinite in some rows. Give NULL there.")
    table.extended += f" POSITIONAL JOIN {values}"
    return cell, kind
