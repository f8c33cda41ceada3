"""Marks columns' names, so that Hydra does not take one for a number, a keyword or an interpolation."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from polytask.config.assignments import is_hydra_key
from polytask.config.overrides import Name, Typed, is_function, map_leaves
from polytask.core.settings import column_names

NAME_LISTS = (
    "targets",
    "drop",
    "categorical",
    "numeric",
    "dates",
    "lists",
    "bias",
    "vectors",
    "text",
    "image_columns",
    "verbatim",
    "molecules",
    "known",
)
# Within a `data.` setting, the keys that hold one name, or SQL that may have names in it.
NAME_KEYS = (
    "task_column",
    "group",
    "column",
    "name",
    "label",
    "where",
    "given",
    "weight",
    "exposure",
    "key",
    "like",
    "event",
)
ENTRY_LISTS = ("tasks", "join", "sequences")
# These are interpolations whatever the config holds: an escaped ${, a resolver or a relative key.
INTERPOLATION = re.compile(r"\\\$\{|\$\{\s*([\w.]+:|\.)")
ABSOLUTE_KEY = re.compile(r"\$\{\s*(\w+)[.}]")


def as_typed(key: str, value: Any, roots: Collection[str]) -> Any:
    """Marks the names in any setting. ${a.b} is an interpolation only if `a` is among the config's `roots`."""
    if is_hydra_key(key):
        return value
    if key.startswith("data.") and key != "data.name":
        value = _with_names(key.rpartition(".")[2], value, lambda name: Name(name) if isinstance(name, Typed) else name)
    return map_leaves(partial(_unless_interpolation, roots), value)


def from_python(key: str, value: Any, frame: Any) -> Any:
    """Marks the names in a `data.` setting of `fit`. A frame may name its columns with numbers, dates or tuples."""
    if key in NAME_LISTS:
        value = column_names(value, frame)
    return _with_names(key, value, Name)


def _with_names(key: str, value: Any, as_name: Callable[[Any], Any]) -> Any:
    if value is None or (isinstance(value, Typed) and value == "null"):
        return value
    if isinstance(value, Mapping) and key in (*ENTRY_LISTS, "split"):
        return {inner_key: _with_names(inner_key, inner, as_name) for inner_key, inner in value.items()}
    if isinstance(value, list | tuple) and key in (*NAME_LISTS, *ENTRY_LISTS):
        return [_with_names(key, entry, as_name) if isinstance(entry, Mapping) else as_name(entry) for entry in value]
    return as_name(value) if key in (*NAME_LISTS, *NAME_KEYS, "tasks") and not is_function(value) else value


def _unless_interpolation(roots: Collection[str], value: Any) -> Any:
    """Makes text a `Name`, unless it is an interpolation or a word whose type Hydra decides."""
    if not isinstance(value, str) or (isinstance(value, Typed) and value != "???"):
        return value
    is_interpolation = INTERPOLATION.search(value) or any(root in roots for root in ABSOLUTE_KEY.findall(value))
    return value if is_interpolation else Name(value)
