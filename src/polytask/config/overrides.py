"""Reads values as users type them, and writes any value in Hydra's override grammar.

Without quotes, that grammar takes no non-ASCII text, and no quotes or brackets among words. With them, it takes no key
of a mapping. So a user's words are parsed here, and handed to Hydra quoted.
"""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from itertools import islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from polytask.core.errors import PolytaskError

JSON = "json:"  # Hydra cannot quote a key, nor every name, so those travel as JSON with this prefix
PLAIN = re.compile(r"[\w./+@*?%-]+", re.ASCII)
ALWAYS_TEXT = re.compile(r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z_][\w./-]*", re.ASCII)  # needs no quotes
HYDRA_FUNCTION = re.compile(r"(choice|range|interval|glob|sort|shuffle|tag|int|float)\([\w\s.,=()\[\]*+-]*\)", re.ASCII)
QUOTED = re.compile(r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"")
# A quote opens only after a mark or a space, so that the apostrophe in `owner's age` is a letter.
TOKEN = re.compile(rf"(?<![\w'\"])(?:{QUOTED.pattern})|\\.|.", re.DOTALL)
# In a value with such a path, a backslash parts folders and escapes nothing.
WINDOWS_PATH = re.compile(r"\b[A-Za-z]:\\|(^|[\[,'\"])(\\\\|\.\.?\\)\w|\w\\\w")
BACKSLASH = "\0"  # stands in for one while such a value is parsed
KEY_VALUE = re.compile(rf"\s*({QUOTED.pattern}|[^:]*?)\s*:(.*)", re.DOTALL)


class Typed(str):
    """A word from the command line, whose type is Hydra's to decide."""


class Name(str):
    """Text that must come out of Hydra exactly as it went in."""


def is_function(value: Any) -> bool:
    """Whether the value is a call of one of Hydra's functions, such as range(3)."""
    return isinstance(value, Typed) and "(" in value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies the function to all that nested mappings and lists hold."""
    if isinstance(value, Mapping):
        return {key: map_leaves(function, inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(function, inner) for inner in value]
    return function(value)


def alternatives(text: str) -> list[Any]:
    """Parses the values that `a,b` sweeps over. A comma with nothing beside it is a value."""
    parts = _split_commas(text.replace("\\", BACKSLASH) if WINDOWS_PATH.search(text) else text)
    return [_parse(part) for part in parts] if all(part.strip() for part in parts) else [text]


def _split_commas(text: str) -> list[str]:
    """Splits at the commas outside quotes and brackets."""
    parts, depth = [""], 0
    for token in TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}" and depth > 0)
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def _parse(text: str) -> Any:
    """Parses one value into nested lists, dicts, strings and `Typed` words."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "{}"):
        entries = [entry for entry in _split_commas(text[1:-1]) if entry.strip()]
        if text[0] == "[":
            return [_parse(entry) for entry in entries]
        pairs = [KEY_VALUE.fullmatch(entry) for entry in entries]
        if not all(pairs):
            raise PolytaskError(f"Cannot read {text}. Write {{key: value, key: value}}, and quote values with commas.")
        return {_unquoted(pair[1]): _parse(pair[2]) for pair in pairs if pair}
    return Typed(text) if PLAIN.fullmatch(text) or HYDRA_FUNCTION.fullmatch(text) else _unquoted(text)


def _unquoted(text: str) -> str:
    if QUOTED.fullmatch(text):
        text = text[1:-1].replace("\\" + text[0], text[0])
    else:
        text = re.sub(r"\\([,= \[\]{}()])", r"\1", text)
    return text.replace(BACKSLASH + "${", "/${").replace(BACKSLASH, "\\")  # OmegaConf would read \${ as an escape


def render(value: Any) -> str:
    """Writes a value as Hydra reads it. What Hydra cannot carry is packed, and `unpacked` restores it."""
    if isinstance(value, Typed):
        return str(value)
    if isinstance(value, Name) and ("${" in value or value.lstrip("\\") == "???" or value.startswith(JSON)):
        return _quote(JSON + _json(value))
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) for key in value):
            return "{" + ",".join(f"{key}:{render(inner)}" for key, inner in value.items()) + "}"
        return _quote(JSON + _json(value))
    if isinstance(value, str | os.PathLike):
        return _quote(os.fspath(value))
    if isinstance(value, date | timedelta):
        return _quote(value.isoformat() if isinstance(value, date) else f"{value.total_seconds()}s")
    if hasattr(value, "tolist"):  # NumPy and pandas
        return render(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{','.join(map(render, value))}]"
    if value is None or isinstance(value, int | float):
        return "null" if value is None else str(value)
    raise PolytaskError(f"A setting cannot be a {type(value).__name__}. Use numbers, text, lists and dicts.")


def _json(value: Any) -> str:
    """Writes JSON in which OmegaConf sees no ${ of a key or a `Name`, and still resolves any other."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_json(Name(key))}: {_json(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_json, value))}]"
    text = json.dumps(value, ensure_ascii=False, default=float)
    return text.replace("${", "\\u0024{") if isinstance(value, Name) else text


def unpacked(value: Any) -> Any:
    return json.loads(value.removeprefix(JSON)) if str(value).startswith((JSON + '{"', JSON + '"')) else value


def _quote(text: str) -> str:
    if ALWAYS_TEXT.fullmatch(text):
        return str(text)
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + ("\\'" if found[2] else ""), text) + "'"


def swept_overrides(overrides: Sequence[str], most: int) -> dict[str, list[str]]:
    """Maps each override that sweeps to the first `most` that it stands for. An interval or a glob gets none."""
    swept = {}
    for text, override in zip(overrides, OverridesParser.create().parse_overrides(list(overrides)), strict=True):
        if override.is_sweep_override():
            is_listed = override.is_discrete_sweep() and "glob(" not in text
            values = islice(override.sweep_string_iterator(), most) if is_listed else ()
            swept[text] = [f"{text.partition('=')[0]}={value}" for value in values]
    return swept


def plain_value(text: str) -> Any:
    """Parses one typed value into a Python value, for the commands that compose no config."""
    values = alternatives(text)
    value = values[0] if len(values) == 1 else text
    return OverridesParser.create().parse_override(f"key={render(value)}").value()
