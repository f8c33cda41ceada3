"""A column's name is only a name: Hydra must not take it for a number, a keyword or an interpolation."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from polytask.config.assignments import is_hydra_key
from polytask.config.overrides import Name, Typed, plain_value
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
)
# Within a `data.` setting, the keys that hold one name, or SQL that may have names in it.
NAME_KEYS = ("task_column", "group", "column", "name", "label", "where", "given", "weight", "exposure", "key", "like")
ENTRY_LISTS = ("tasks", "join", "sequences")
# Hydra's whatever the config holds: an escaped ${, a resolver or a relative key.
INTERPOLATION = re.compile(r"\\\$\{|\$\{\s*([\w.]+:|\.)")
ABSOLUTE_KEY = re.compile(r"\$\{\s*(\w+)[.}]")


def as_typed(key: str, value: Any, roots: Collection[str]) -> Any:
    """A setting from the command line or a file. ${a.b} is an interpolation if `a` is among the config's `roots`."""
    if is_hydra_key(key):
        return value
    if key.startswith("data.") and key != "data.name":
        value = _with_names(key.rpartition(".")[2], value, _typed_name)
    return _without_false_interpolations(value, roots)


def from_python(key: str, value: Any, frame: Any) -> Any:
    """A `data.` setting of `fit`. A frame may name its columns with numbers, dates or tuples."""
    if key in NAME_LISTS:
        value = column_names(value, frame)
    return _with_names(key, value, lambda name: Name(str(name)))


def _with_names(key: str, value: Any, as_name: Callable[[Any], Any]) -> Any:
    if value is None or (isinstance(value, Typed) and value.text == "null"):
        return value
    if isinstance(value, Mapping) and key in (*ENTRY_LISTS, "split"):
        return {inner: _with_names(inner, each, as_name) for inner, each in value.items()}
    if isinstance(value, list | tuple) and key in (*NAME_LISTS, *ENTRY_LISTS):
        return [_with_names(key, each, as_name) if isinstance(each, Mapping) else as_name(each) for each in value]
    is_sweep = isinstance(value, Typed) and "(" in value.text
    return as_name(value) if key in (*NAME_LISTS, *NAME_KEYS, "tasks") and not is_sweep else value


def _typed_name(name: Any) -> Any:
    """Hydra would read 1.10 as 1.1, and true as a truth value."""
    if not isinstance(name, Typed):
        return name
    read = None if "(" in name.text else plain_value(name.text)
    return name if type(read) in (str, int) and str(read) == name.text else Name(name.text)


def _without_false_interpolations(value: Any, roots: Collection[str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_false_interpolations(each, roots) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_false_interpolations(each, roots) for each in value]
    if isinstance(value, Typed) and value.text == "???":
        return Name(value.text)
    if not isinstance(value, str):
        return value
    is_interpolation = INTERPOLATION.search(value) or any(root in roots for root in ABSOLUTE_KEY.findall(value))
    return value if is_interpolation else Name(value)
