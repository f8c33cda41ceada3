"""The SQL that users write for `label` and `where`: one expression over one row, and nothing more."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb
import pyarrow as pa

from polytask.core.errors import PolytaskError, first_line
from polytask.data.reading.database import Database, identifier
from polytask.data.reading.table import Table

# A stored model holds these expressions, so they must not be able to read files or other rows.
FORBIDDEN = {"SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE", "PARAMETER"}


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def columns_in(db: Database, sql: str) -> list[str] | None:
    """The columns that an expression reads, or None if it is not one plain expression."""
    parsed = json.loads(db.rows("SELECT json_serialize_sql(?::VARCHAR)", f"SELECT {sql}")[0][0])
    if parsed["error"] or len(parsed["statements"]) != 1:
        return None
    select = parsed["statements"][0]["node"]
    if len(select.get("select_list", ())) != 1 or select["select_list"][0]["alias"]:
        return None
    nodes = list(_nodes(select))
    if select["from_table"]["type"] != "EMPTY" or any(node.get("class") in FORBIDDEN for node in nodes):
        return None
    return [".".join(node["column_names"]) for node in nodes if node.get("class") == "COLUMN_REF"]


def evaluate(table: Table, sql: str, what: str, cast: str = "") -> pa.ChunkedArray:
    """An expression's value in every row, with each column typed by what its cells look like."""
    names = {name.casefold(): name for name in columns_in(table.db, sql) or ()}.values()
    cells = [f"{table.read(name, table.role(name))} AS {identifier(name)}" for name in names] or ["1"]
    try:
        rows = f"SELECT {', '.join(cells)} FROM {table.relation}"
        values = table.db.arrow(f"SELECT ({sql}\n){cast} FROM ({rows})").column(0)
    except duckdb.Error as error:
        raise PolytaskError(f"Cannot compute {what}, {sql!r}: {first_line(error)}. Correct the SQL.") from None
    if len(values) != table.rows:
        raise PolytaskError(f"{what}, {sql!r}, must give one value per row. Remove the aggregate.")
    return values
