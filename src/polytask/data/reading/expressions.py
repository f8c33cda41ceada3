"""The SQL that users write for `label` and `where`: one expression over one row, and nothing more."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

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


def evaluate(table: Table, sql: str, what: str, cast: str = "") -> tuple[str, bool]:
    """Add an expression to `table.extended`, each column typed by what its cells look like.

    Gives the new column, and whether it holds numbers.
    """
    db, cell = table.db, f"{table.db.fresh_name()}_value"
    names = {name.casefold(): name for name in columns_in(db, sql) or ()}.values()
    cells = [f"{table.read(name, table.role(name))} AS {identifier(name)}" for name in names] or ["1"]
    try:
        rows = f"SELECT {', '.join(cells)} FROM {table.relation}"
        values = db.create("TABLE", f"SELECT ({sql}\n){cast} AS {cell} FROM ({rows})")
    except duckdb.Error as error:
        raise PolytaskError(f"Cannot compute {what}, {sql!r}: {first_line(error)}. Correct the SQL.") from None
    if db.rows(f"SELECT count(*) FROM {values}")[0][0] != table.rows:
        raise PolytaskError(f"{what}, {sql!r}, must give one value per row. Remove the aggregate.")
    kind = db.rows(f"DESCRIBE {values}")[0][1]
    if kind in ("FLOAT", "DOUBLE") and db.rows(f"FROM {values} WHERE isinf({cell}) LIMIT 1"):
        raise PolytaskError(f"Cannot use {what}, {sql!r}: it is infinite in some rows. Give NULL there.")
    table.extended += f" POSITIONAL JOIN {values}"
    return cell, kind.endswith(("INT", "INTEGER", "FLOAT", "DOUBLE")) or kind.startswith("DECIMAL")
