"""Describes a model's columns and predictions as JSON Schema, for `/schema` and the API page."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from polytask.columns.base import Role, role_named
from polytask.serving.bodies import Body
from polytask.tables.transform import Transform

JSON_TYPES = {"number": ["number"], "flag": ["boolean"], "time": ["string"], "text": ["string", "number"]}
EXAMPLES = {"number": 0, "flag": False, "time": "2024-01-31", "text": "text"}


def row_schema(transform: Transform, groups: Sequence[str]) -> dict[str, Any]:
    """Describes a row. `groups` are the known values of the task column."""
    cells: dict[str, Any] = {
        name: {
            "type": JSON_TYPES["text"],
            "examples": [groups[0] if name == transform.task_column else EXAMPLES["text"]],
        }
        for name in transform.key_columns
    }
    cells |= {name: _cell_schema(role_named(role), role) for name, role in transform.columns.items()}
    required = transform.lacking_columns()
    example = {name: cells[name]["examples"][0] for name in required}
    return {"type": "object", "properties": cells, "required": required, "examples": [example]}


def _cell_schema(role: Role, title: str) -> dict[str, Any]:
    if role.takes_files:
        return {"type": ["string", "null"], "contentEncoding": "base64", "description": title, "examples": [""]}
    types = [*["array"] * role.takes_lists, *JSON_TYPES[role.cell_type], "null"]
    return {"type": types, "description": title, "examples": [[] if role.takes_lists else EXAMPLES[role.cell_type]]}


def prediction_schema(outputs: pa.Schema) -> dict[str, Any]:
    return {"type": "object", "properties": {field.name: {"type": _json_type(field.type)} for field in outputs}}


def _json_type(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return "number"
    return "boolean" if pa.types.is_boolean(kind) else "string"


def operation(body: type[Body], row: dict[str, Any], answer: str, prediction: dict[str, Any]) -> dict[str, Any]:
    """Builds a route's entry in OpenAPI. A context and its candidates each have only a part of a row."""
    request, part = body.model_json_schema(), {"type": "object", "properties": row["properties"]}
    fields = request["properties"]
    for name, changes in {"rows": {"items": row}, "context": part, "candidates": {"items": part}}.items():
        fields.get(name, {}).update(changes)
    if "rows" in fields:
        request["examples"] = [{"rows": row["examples"]}]
    else:
        request["examples"] = [{"context": {}, "candidates": row["examples"]}]
    lists = {answer: {"type": "array", "items": prediction}, "warnings": {"type": "array", "items": {"type": "string"}}}
    return {
        "requestBody": {"required": True, "content": {"application/json": {"schema": request}}},
        "responses": {
            "200": {"content": {"application/json": {"schema": {"type": "object", "properties": lists}}}},
            "413": {"description": "Too many bytes or rows"},
            "415": {"description": "The header `Content-Type: application/json` is lacking"},
            "422": {"description": "`detail` names the row and the column"},
        },
    }
