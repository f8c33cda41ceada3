"""Gives a column of objects a further column for each field, such as `user.age` for `user`."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from polytask.core.errors import PolytaskError, listing, warn
from polytask.core.text import MISSING, fold
from polytask.tables.io.database import identifier, stacked
from polytask.tables.io.frames import library_of
from polytask.tables.io.raw import Loading, Raw
from polytask.tables.io.typed import read_frame, read_relation

LOOKED_AT = 1_000  # rows, for text that spells an object
MOST_FIELDS = 1_000  # an object with more has ids for keys, and stays one column


def with_fields(loading: Loading, raw: Raw, title: str, frame: Any = None) -> Raw:
    """Adds the fields after the source's own columns. `frame` is the source, if that is a frame."""
    if not loading.rules.object_fields:
        return raw
    db, whole = loading.db, raw
    typed = db.types_in(raw.typed) if raw.typed else {}
    structs = {
        at: name for at, (name, kind) in enumerate(typed.items()) if kind.startswith("STRUCT") and kind[-1] == ")"
    }
    if typed and all(kind.startswith('STRUCT("0" ') for kind in typed.values()):
        raise PolytaskError(f"{title} has an object for each column. Save one for each row: to_json(orient='records').")
    trained = set(map(fold, loading.conventions.fields.values()))
    known = {at for at, name in enumerate(raw.names) if fold(name) in trained}
    for at in sorted({*structs, *known, *_starting_with_a_brace(loading, raw)}):
        name, cells = raw.names[at], None
        inner: Raw | None
        if at in structs:
            inner = read_relation(
                loading, db.create("TABLE", f"SELECT unnest({identifier(structs[at])}) FROM {raw.typed}")
            )
        else:
            cells = _fields_of(_objects(loading, raw, at, title, frame, at in known))
            inner = None if cells is None else read_frame(loading, cells)
        if inner and len(inner.names) <= MOST_FIELDS:
            inner = replace(inner, names=[f"{name}.{field}" for field in inner.names])
            whole = _beside(loading, whole, name, with_fields(loading, inner, title, cells))
        if at in known:
            whole = _with_absent_fields(loading, whole, at, title)
    return whole


def _starting_with_a_brace(loading: Loading, raw: Raw) -> list[int]:
    texts = [cell for cell, kind in loading.db.types_in(raw.relation).items() if kind == "VARCHAR"]
    head = stacked(f"(FROM {raw.relation} LIMIT {LOOKED_AT})", texts)
    places = loading.db.rows(f"SELECT DISTINCT place::INT FROM {head} WHERE starts_with(x, '{{')") if texts else []
    return [int(texts[place][1:]) for (place,) in places]


def _objects(loading: Loading, raw: Raw, at: int, title: str, frame: Any, required: bool) -> list[Mapping[Any, Any]]:
    """Returns an object for each row, empty where the cell is. Returns none at all if a cell holds something else."""
    texts = loading.db.column(f"SELECT c{at}::VARCHAR FROM {raw.relation}").to_pylist()
    cells = frame.iloc[:, at] if library_of(frame) == "pandas" else texts
    objects: list[Mapping[Any, Any]] = []
    for cell, text in zip(cells, texts, strict=True):
        found = cell if isinstance(cell, Mapping) else _parsed(text)
        if found is None:
            problem = f"{title}: column {raw.names[at]!r} has {text[:60]!r} in data row {len(objects) + 1:,}"
            if required:
                raise PolytaskError(f"{problem}, where training had objects. Give an object, or leave the cell empty.")
            if any(objects):
                warn(f"{problem}, among objects. It is read as text; mend that cell to have a column for each field.")
            return []
        objects.append(found)
    return objects


def _parsed(text: str | None) -> Mapping[Any, Any] | None:
    """Reads JSON, or a dict as pandas writes it to a CSV file."""
    if text is None or (not text.startswith("{") and fold(text) in (*MISSING, "none")):
        return {}
    for parse in (json.loads, ast.literal_eval) if text.startswith("{") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return found if isinstance(found := parse(text), dict) else None
    return None


def _fields_of(objects: Sequence[Mapping[Any, Any]]) -> Any:
    """Returns a frame of Python's values, or None if there are no fields or too many."""
    import pandas as pd

    fields = {key for found in objects for key in found}
    return pd.DataFrame(list(objects), dtype=object) if 0 < len(fields) <= MOST_FIELDS else None


def _with_absent_fields(loading: Loading, raw: Raw, at: int, title: str) -> Raw:
    """Adds an empty column for each field that training had and no object here has."""
    name, present = raw.names[at], set(map(fold, raw.names))
    of_training = [field for field, parent in loading.conventions.fields.items() if fold(parent) == fold(name)]
    if not (absent := [field for field in of_training if fold(field) not in present]):
        return raw
    rows, filled = loading.db.row(f"SELECT count(*), count(c{at}) FROM {raw.relation}")
    if filled:
        warn(f"{title}: no object in column {name!r} has {listing(map(repr, absent), 5)}. Read as missing.")
    empty = read_frame(loading, pa.table({field: pa.nulls(rows, pa.string()) for field in absent}))
    return _beside(loading, raw, name, with_fields(loading, empty, title))


def _beside(loading: Loading, raw: Raw, name: str, inner: Raw) -> Raw:
    """Adds the fields of the column `name` to `raw`, but for those that it has as columns already."""
    width, present = len(raw.names), set(raw.names)
    new = [at for at, field in enumerate(inner.names) if field not in present]
    if not new:
        return raw
    loading.db.make_room(width + len(new))
    cells = ", ".join(f"c{own} AS c{at}" for at, own in enumerate(new, width))
    names = [inner.names[own] for own in new]
    return replace(
        raw,
        relation=loading.db.create(
            "VIEW", f"FROM {raw.relation} POSITIONAL JOIN (SELECT {cells} FROM {inner.relation})"
        ),
        names=[*raw.names, *names],
        original=lambda at: raw.original(at) if at < width else inner.original(new[at - width]),
        declared={
            **raw.declared,
            **{at: inner.declared[own] for at, own in enumerate(new, width) if own in inner.declared},
        },
        fields={**raw.fields, **{field: inner.fields.get(field, name) for field in names}},
    )
